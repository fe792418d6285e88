"""The `LeaseService` of a gateway."""

import contextlib
import functools

from msgspec.structs import replace

from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.journal import Journal
from simlease.contract.records import (
    Caller,
    Catalog,
    Device,
    Lease,
    LeaseFile,
    Status,
    Waiting,
    Want,
    Worker,
)
from simlease.contract.service import DaemonReport
from simlease.gateway import views
from simlease.gateway.chores import Chores
from simlease.gateway.fleet import Fleet
from simlease.gateway.links import Links
from simlease.gateway.routing import route, was_placed
from simlease.gateway.workers import WorkerView
from simlease.pool.outcome import Moment
from simlease.pool.state import StoredRequest
from simlease.serving.desk import Desk
from simlease.serving.host import this_host
from simlease.uplink.calls import Remote

_ROUND_TRIP_SECONDS = 0.25


class Gateway:
    def __init__(self, fleet: Fleet, links: Links, journal: Journal, daemon: DaemonReport) -> None:
        self._fleet = fleet
        self._links = links
        self._turns = links.turns
        self._journal = journal
        self._daemon = daemon
        self._desk = Desk(links.turns, fleet.requests, functools.partial(views.request_view, fleet))
        self._chores = Chores(fleet, links)
        """They take no turn, so ask `admit` first: a thawed gateway may have been replaced."""

    async def status(self, caller: Caller, params: m.Params) -> Status:
        async with self._turns as now:
            leases = self._leases(caller, now)
            own = {lease.id for lease in leases if lease.owner_id == caller.principal}
            return Status(
                daemon=self._daemon.describe(),
                host=this_host(),
                capacity=views.capacity_view(self._fleet),
                devices=[device.shown_to(caller, own) for device in self._devices()],
                leases=leases,
                queue_depth=len(self._fleet.requests.queue),
                waiting=self._waiting(caller),
                capabilities=views.capabilities_view(self._fleet),
                workers=self._workers(now),
            )

    async def catalog(self, caller: Caller, params: m.ByPlatform) -> Catalog:
        platform = params.platform and params.platform.strip().lower()
        async with self._turns:
            sources = [s for s in self._fleet.placer.sources() if platform in (None, s.platform)]
            if platform and not sources:
                raise self._fleet.placer.why_none_is_able(Want(platform))
            phones = [
                d for d in self._devices() if d.physical and platform in (None, d.spec.platform)
            ]
            return Catalog(
                [views.catalog_view(self._fleet, s) for s in sources if not s.physical],
                [phone.shown_to(caller) for phone in phones],
            )

    async def request_lease(self, caller: Caller, params: m.AskForLease) -> m.OneRequest:
        def ask(now: Moment) -> StoredRequest:
            chosen = params.lease_id
            ended = was_placed(self._fleet, self._journal, chosen) if chosen else None
            return self._fleet.ask(caller.principal, params, now, ended=ended)

        answer = await self._desk.submit(ask)
        if answer.request.state != "provisioning":
            return answer
        # It was dispatched, and a warm device or a refusal is only one round trip away.
        return await self._desk.poll(caller, m.PollRequest(answer.request.id, _ROUND_TRIP_SECONDS))

    async def list_requests(self, caller: Caller, params: m.Params) -> m.Requests:
        async with self._turns:
            return m.Requests(self._waiting(caller))

    async def poll_request(self, caller: Caller, params: m.PollRequest) -> m.OneRequest:
        return await self._desk.poll(caller, params)

    def watch_request(self, caller: Caller, params: m.ById) -> m.Frames:
        return self._desk.watch(caller, params)

    async def cancel_request(self, caller: Caller, params: m.ById) -> None:
        await self._desk.cancel(caller, params)

    async def list_leases(self, caller: Caller, params: m.Params) -> m.Leases:
        async with self._turns as now:
            return m.Leases(self._leases(caller, now))

    async def release_all(self, caller: Caller, params: m.Params) -> m.ReleasedAll:
        self._journal.admit()
        released = await self._chores.release_all()
        async with self._turns:
            return released

    async def get_lease(self, caller: Caller, params: m.ById) -> m.OneLease:
        worker, remote = await self._route(caller, params.id, change=False)
        answer = await remote.ask("get_lease", caller, params, m.OneLease)
        return m.OneLease(self._as_ours(answer.lease, worker))

    async def renew(self, caller: Caller, params: m.Renew) -> m.Renewed:
        worker, remote = await self._route(caller, params.id)
        if params.ttl_ms:
            self._fleet.requests.check_ttl(params.ttl_ms)
        renewed = await remote.ask("renew", caller, params, m.Renewed)
        lease = self._as_ours(renewed.lease, worker)
        return replace(renewed, expires_at=lease.expires_at, lease=lease)

    def watch_lease(self, caller: Caller, params: m.ById) -> m.Frames:
        return self._frames("watch_lease", caller, params, change=False)

    async def release(self, caller: Caller, params: m.ById) -> m.Released:
        worker, remote = await self._route(caller, params.id)
        released = await remote.ask("release", caller, params, m.Released)
        return replace(released, device=views.device_view(released.device, worker))

    def exec(self, caller: Caller, params: m.Exec) -> m.Frames:
        return self._frames("exec", caller, params, change=True)

    async def attach_process(self, caller: Caller, params: m.AttachProcess) -> None:
        raise SimleaseError(
            "UNSUPPORTED_IN_GATEWAY_MODE", "Only a worker can end a process with a lease."
        )

    async def screenshot(self, caller: Caller, params: m.ById) -> m.Blob:
        _, remote = await self._route(caller, params.id)
        return (await remote.blob("screenshot", caller, params))._replace(media_type="image/png")

    async def tunnel(self, caller: Caller, params: m.ById, body: m.Blob) -> m.Blob:
        _, remote = await self._route(caller, params.id)
        return await remote.blob("tunnel", caller, params, body)

    async def list_files(self, caller: Caller, params: m.ById) -> m.Files:
        _, remote = await self._route(caller, params.id)
        return await remote.ask("list_files", caller, params, m.Files)

    async def put_file(self, caller: Caller, params: m.PutFile, body: m.Blob) -> LeaseFile:
        _, remote = await self._route(caller, params.id)
        return await remote.ask("put_file", caller, params, LeaseFile, body)

    async def get_file(self, caller: Caller, params: m.ByFile) -> m.Blob:
        _, remote = await self._route(caller, params.id)
        return await remote.blob("get_file", caller, params)

    async def delete_file(self, caller: Caller, params: m.ByFile) -> None:
        _, remote = await self._route(caller, params.id)
        await remote.tell("delete_file", caller, params)

    async def list_devices(self, caller: Caller, params: m.Params) -> m.Devices:
        async with self._turns:
            return m.Devices([device.shown_to(caller) for device in self._devices()])

    async def add_device(self, caller: Caller, params: m.Enrol) -> Device:
        self._journal.admit()
        return await self._chores.enrol(caller, params)

    async def remove_device(self, caller: Caller, params: m.ById) -> Device:
        self._journal.admit()
        return await self._chores.forget(caller, params)

    async def doctor(self, caller: Caller, params: m.Diagnose) -> m.Findings:
        self._journal.admit()
        return m.Findings(await self._daemon.findings() + await self._chores.doctor(caller, params))

    async def cleanup(self, caller: Caller, params: m.CleanUp) -> m.CleanedUp:
        self._journal.admit()
        return await self._chores.clean_up(caller, params)

    async def nuke(self, caller: Caller, params: m.Nuke) -> m.Nuked:
        async with self._turns as now:
            for request in self._fleet.requests.queue:
                self._fleet.requests.cancel(request, now, "killed")
        released = await self._chores.release_all()
        deleting = params.delete_devices
        deleted, errors = await self._chores.delete_idle_devices() if deleting else ([], [])
        return m.Nuked(released.lease_ids, deleted, released.unreachable, errors)

    async def list_workers(self, caller: Caller, params: m.Params) -> m.Workers:
        async with self._turns as now:
            return m.Workers(self._workers(now))

    async def drain(self, caller: Caller, params: m.ById) -> m.Drained:
        async with self._turns:
            return m.Drained(self._fleet.drain(params.id, True).id, True)

    async def undrain(self, caller: Caller, params: m.ById) -> m.Drained:
        async with self._turns:
            return m.Drained(self._fleet.drain(params.id, False).id, False)

    async def remove_worker(self, caller: Caller, params: m.ById) -> m.Removed:
        async with self._turns as now:
            try:
                worker = self._fleet.roster.find(params.id)
            except SimleaseError:
                return m.Removed(params.id, False)
            self._fleet.remove(worker, now)
            return m.Removed(worker.id, True)

    async def _route(
        self, caller: Caller, lease_id: str, *, change: bool = True
    ) -> tuple[WorkerView, Remote]:
        async with self._turns as now:
            worker = route(self._fleet, self._journal, caller, lease_id, now, change=change)
            return worker, self._links.remote(worker)

    async def _frames(self, name: str, caller: Caller, params: m.ById, *, change: bool) -> m.Frames:
        _, remote = await self._route(caller, params.id, change=change)
        async with contextlib.aclosing(remote.frames(name, caller, params)) as frames:
            async for frame in frames:
                yield frame

    def _as_ours(self, lease: Lease, worker: WorkerView) -> Lease:
        return views.lease_view(lease, worker, lease.owner_id.removeprefix(self._links.prefix))

    def _devices(self) -> list[Device]:
        workers = self._fleet.workers.values()
        return [views.device_view(d, worker) for worker in workers for d in worker.devices.values()]

    def _leases(self, caller: Caller, now: Moment) -> list[Lease]:
        entries = self._fleet.index.entries.values()
        return [views.entry_view(self._fleet, e, now) for e in entries if caller.may_read(e.owner)]

    def _waiting(self, caller: Caller) -> list[Waiting]:
        queue = self._fleet.requests.queue
        return [views.waiting_view(self._fleet, x) for x in queue if caller.may_read(x.owner)]

    def _workers(self, now: Moment) -> list[Worker]:
        workers = [views.worker_view(worker, now) for worker in self._fleet.workers.values()]
        return sorted(workers, key=lambda worker: (worker.label, worker.id))
