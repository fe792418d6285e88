"""The `LeaseService` of a worker."""

import contextlib
import os
from typing import NoReturn

from msgspec.structs import replace

from simlease.contract import messages as m
from simlease.contract import records
from simlease.contract.driver import Kind, PhoneDriver
from simlease.contract.errors import SimleaseError
from simlease.contract.fleet import worker_id_of
from simlease.contract.records import (
    Caller,
    Catalog,
    Device,
    Lease,
    LeaseFile,
    LeaseRequest,
    Notice,
    Status,
    Waiting,
)
from simlease.contract.service import DaemonReport
from simlease.pool import views
from simlease.pool.matching import want_of
from simlease.pool.outcome import Moment
from simlease.pool.state import Source, StoredDevice, StoredLease, StoredRequest
from simlease.serving.desk import Desk
from simlease.serving.host import host_name, this_host
from simlease.system.identity import ProcessId
from simlease.system.ids import new_id
from simlease.worker import tunnels
from simlease.worker.commands import lease_variables, run_command, timed_out
from simlease.worker.core import CLEANUP_SECONDS, Core
from simlease.worker.doctor import Doctor
from simlease.worker.driver_results import as_failure, checked, checked_handle
from simlease.worker.holdings import Holding

_STATUS_PATIENCE_SECONDS = 2


class Worker:
    def __init__(self, core: Core, daemon: DaemonReport, exec_timeout_ms: int) -> None:
        self._core = core
        self._pool = core.pool
        self._turns = core.turns
        self._offers = core.offers
        self._daemon = daemon
        self._exec_timeout_ms = exec_timeout_ms
        self._desk = Desk(core.turns, core.pool.requests, self._request_view)
        targets = core.policy.warm_pool.targets
        self._doctor = Doctor(core.pool, core.turns, core.offers, core.journal, targets, core.home)

    async def status(self, caller: Caller, params: m.Params) -> Status:
        await self._offers.first_reading(_STATUS_PATIENCE_SECONDS)
        async with self._turns as now:
            leases = self._leases(caller, now)
            own = {lease.id for lease in leases if lease.owner_id == caller.principal}
            return Status(
                daemon=replace(
                    self._daemon.describe(),
                    health="running" if self._offers.all_read else "starting",
                ),
                host=this_host(),
                capacity=views.capacity_view(self._pool),
                devices=[device.shown_to(caller, own) for device in self._devices(now)],
                leases=leases,
                queue_depth=len(self._pool.requests.queue),
                waiting=self._waiting(caller),
                capabilities=self._offers.capabilities(),
                uplink=self._core.uplink,
            )

    async def catalog(self, caller: Caller, params: m.ByPlatform) -> Catalog:
        platform = params.platform and params.platform.strip().lower()
        sources = [s for s in self._offers.drivers if platform in (None, s.platform)]
        await self._offers.refresh(sources)
        shelves = [self._pool.inventory.shelf(source) for source in sources]
        if platform and not any(shelf.offer for shelf in shelves):
            raise self._offers.refusal(Source(platform, physical=False))
        async with self._turns as now:
            return Catalog(
                [
                    views.catalog_view(shelf.source.platform, shelf.offer)
                    for shelf in shelves
                    if shelf.offer and not shelf.source.physical
                ],
                [
                    views.device_view(self._pool, device, now).shown_to(caller)
                    for shelf in shelves
                    for device in shelf.devices()
                    if shelf.source.physical
                ],
            )

    async def request_lease(self, caller: Caller, params: m.AskForLease) -> m.OneRequest:
        unserved = await self._offers.prepare(want_of(params))

        def ask(now: Moment) -> StoredRequest:
            ended = self._core.ended(params.lease_id) if params.lease_id else None
            return self._pool.ask(caller.principal, params, now, ended=ended, unserved=unserved)

        return await self._desk.submit(ask)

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
        async with self._turns as now:
            leases = list(self._pool.leases.live.values())
            for lease in leases:
                self._pool.leases.end(lease, "killed", now)
            return m.ReleasedAll([lease.id for lease in leases])

    async def get_lease(self, caller: Caller, params: m.ById) -> m.OneLease:
        async with self._turns as now:
            lease = self._core.lease(caller, params.id, change=False)
            return m.OneLease(views.lease_view(self._pool, lease, now))

    async def renew(self, caller: Caller, params: m.Renew) -> m.Renewed:
        async with self._turns as now:
            lease = self._core.lease(caller, params.id, change=True)
            ttl_ms = self._pool.requests.check_ttl(params.ttl_ms) if params.ttl_ms else lease.ttl_ms
            notices = lease.notices_after(lease.delivered)
            lease = self._pool.leases.renew(self._delivered(caller, lease), ttl_ms, now)
            shown = views.lease_view(self._pool, lease, now)
            return m.Renewed(lease.id, shown.expires_at, notices, shown)

    async def watch_lease(self, caller: Caller, params: m.ById) -> m.Frames:
        with self._turns.bell(params.id) as bell:
            async with self._turns:
                lease = self._core.lease(caller, params.id, change=False)
            seen = lease.delivered
            yield m.OPEN
            while True:
                async with self._turns:
                    live = self._pool.leases.live.get(lease.id)
                    if live is None:
                        ended = self._core.ended(lease.id)
                        reason = ended.reason if ended else None
                        notices = [Notice("lease_lost", lease.id, lease.device_id, reason=reason)]
                    else:
                        notices, seen = live.notices_after(seen), live.noticed
                        self._delivered(caller, live)
                for notice in notices:
                    yield m.Frame(notice.event, notice)
                if live is None:
                    return
                await bell.wait()

    async def release(self, caller: Caller, params: m.ById) -> m.Released:
        async with self._turns as now:
            lease = self._core.lease(caller, params.id, change=True)
            own = caller.principal == lease.owner
            self._pool.leases.end(lease, "released" if own else "killed", now)
            return m.Released(True, views.device_view(self._pool, self._device(lease), now))

    async def exec(self, caller: Caller, params: m.Exec) -> m.Frames:
        lease, holding, device = await self._hold(caller, params.id)
        local = caller.via == "socket"
        if params.requester_id not in (None, lease.requester):
            raise SimleaseError("FORBIDDEN", f"Lease {lease.id} belongs to another requester.")
        if params.cwd is not None and not local:
            raise SimleaseError("FORBIDDEN", "`cwd` is for the unix socket only; leave it out.")
        if params.stdin is not None and params.stdin_file is not None:
            raise SimleaseError("BAD_REQUEST", "Give `stdin` or `stdinFile`, not both.")
        driver = self._offers.driver(device.source)
        confine_to = None if local else holding.folder.made()
        command = driver.command(device.handle, params.tool, params.args, confine_to=confine_to)
        command = command._replace(env={**command.env, **lease_variables(lease, device.handle)})
        frames = holding.relay(run_command(holding, command, params), self._exec_timeout_ms / 1000)
        try:
            async with contextlib.aclosing(frames):
                async for frame in frames:
                    yield frame
        except TimeoutError:
            raise timed_out(params.tool, self._exec_timeout_ms) from None

    async def attach_process(self, caller: Caller, params: m.AttachProcess) -> None:
        process = ProcessId(params.pid, params.started)
        async with self._turns:
            lease = self._core.lease(caller, params.id, change=True)
            if not process.is_alive() or process.pid in (1, os.getpid()):
                raise SimleaseError(
                    "BAD_REQUEST", f"`pid`: {params.pid} is not that process on this machine."
                )
            try:
                self._core.holding(lease).scope.adopt(process)
            except OSError as error:
                raise as_failure(error, f"recording process {process.pid}") from error

    async def screenshot(self, caller: Caller, params: m.ById) -> m.Blob:
        _, holding, device = await self._hold(caller, params.id)
        png = await holding.run(self._offers.driver(device.source).screenshot(device.handle))
        return m.Blob.of(png, "image/png")

    async def tunnel(self, caller: Caller, params: m.ById, body: m.Blob) -> m.Blob:
        _, holding, device = await self._hold(caller, params.id)
        connection = tunnels.connect(*tunnels.port_of(device.handle), body.chunks)
        chunks = holding.relay(connection, tunnel=True)
        await anext(chunks)
        return m.Blob(chunks)

    async def list_files(self, caller: Caller, params: m.ById) -> m.Files:
        _, holding, _ = await self._hold(caller, params.id)
        return m.Files(await holding.run(holding.folder.listing()))

    async def put_file(self, caller: Caller, params: m.PutFile, body: m.Blob) -> LeaseFile:
        _, holding, _ = await self._hold(caller, params.id)
        return await holding.run(
            holding.folder.put(params.name, body, executable=params.executable)
        )

    async def get_file(self, caller: Caller, params: m.ByFile) -> m.Blob:
        _, holding, _ = await self._hold(caller, params.id)
        size = holding.folder.size(params.name)
        return m.Blob(holding.relay(holding.folder.read(params.name, size)), size)

    async def delete_file(self, caller: Caller, params: m.ByFile) -> None:
        _, holding, _ = await self._hold(caller, params.id)
        await holding.run(holding.folder.delete(params.name))

    async def list_devices(self, caller: Caller, params: m.Params) -> m.Devices:
        await self._offers.first_reading(_STATUS_PATIENCE_SECONDS)
        async with self._turns as now:
            return m.Devices([d.shown_to(caller) for d in self._devices(now)])

    async def add_device(self, caller: Caller, params: m.Enrol) -> Device:
        source = Source(params.platform.strip().lower(), physical=True)
        driver = self._offers.driver(source)
        assert isinstance(driver, PhoneDriver)
        await self._offers.refresh([source])
        device_id = new_id("dev")
        handle, kind = await driver.enrol(device_id, params.id)
        handle, kind = checked_handle(handle, device_id), checked(kind, Kind)
        async with self._turns as now:
            self._offers.revision += 1
            return views.device_view(self._pool, self._pool.enrol(handle, kind, now), now)

    async def remove_device(self, caller: Caller, params: m.ById) -> Device:
        async with self._turns as now:
            removed = self._pool.remove(params.id, now)
            self._offers.revision += 1
            self._core.steps.cancel(removed.id)
            return views.device_view(self._pool, removed, now)

    async def doctor(self, caller: Caller, params: m.Diagnose) -> m.Findings:
        findings = await self._daemon.findings() + await self._doctor.examine(params)
        if self._core.uplink and not self._core.uplink.connected:
            message = f"There is no link to the gateway: {self._core.uplink.reason}."
            findings.append(records.Finding(kind="uplink", severity="warning", message=message))
        return m.Findings(findings)

    async def cleanup(self, caller: Caller, params: m.CleanUp) -> m.CleanedUp:
        async with self._turns as now:
            actions = self._pool.clean_up(params.rule, now, dry_run=params.dry_run)
        await self._core.until_at_rest([a.target for a in actions], CLEANUP_SECONDS)
        return m.CleanedUp(actions)

    async def nuke(self, caller: Caller, params: m.Nuke) -> m.Nuked:
        async with self._turns as now:
            released, doomed = self._pool.nuke(now, delete_devices=params.delete_devices)
        return m.Nuked(released, await self._core.deleted(doomed))

    async def list_workers(self, caller: Caller, params: m.Params) -> m.Workers:
        async with self._turns as now:
            shelves = self._pool.inventory.shelves.values()
            itself = records.Worker(
                id=worker_id_of(self._core.key),
                label=host_name(),
                connection="connected",
                drained=False,
                last_seen_at=now.wall,
                platforms=sorted({shelf.source.platform for shelf in shelves if shelf.offer}),
                lease_count=len(self._pool.leases.live),
                version=self._daemon.describe().version,
                host=this_host(),
                capacity=views.capacity_view(self._pool),
                capabilities=self._offers.capabilities(),
            )
            return m.Workers([itself])

    async def drain(self, caller: Caller, params: m.ById) -> NoReturn:
        raise SimleaseError(
            "UNSUPPORTED_IN_WORKER_MODE",
            "Only a gateway drains or removes workers.",
            hint="Pass --gateway, or the gateway's --url.",
        )

    undrain = remove_worker = drain

    async def _hold(
        self, caller: Caller, lease_id: str
    ) -> tuple[StoredLease, Holding, StoredDevice]:
        async with self._turns:
            lease = self._core.lease(caller, lease_id, change=True)
            return lease, self._core.holding(lease), self._device(lease)

    def _device(self, lease: StoredLease) -> StoredDevice:
        return self._pool.inventory.by_id[lease.device_id]

    def _delivered(self, caller: Caller, lease: StoredLease) -> StoredLease:
        return self._pool.leases.mark_delivered(lease) if caller.principal == lease.owner else lease

    def _devices(self, now: Moment) -> list[Device]:
        devices = [
            views.device_view(self._pool, device, now)
            for device in self._pool.inventory.by_id.values()
        ]
        return sorted(devices, key=lambda d: (d.spec.platform, d.driver_device_id, d.id))

    def _leases(self, caller: Caller, now: Moment) -> list[Lease]:
        leases = self._pool.leases.live.values()
        return [views.lease_view(self._pool, x, now) for x in leases if caller.may_read(x.owner)]

    def _waiting(self, caller: Caller) -> list[Waiting]:
        queue = self._pool.requests.queue
        return [views.waiting_view(self._pool, x) for x in queue if caller.may_read(x.owner)]

    def _request_view(self, request: StoredRequest, now: Moment) -> LeaseRequest:
        over = request.lease_id is not None and request.lease_id not in self._pool.leases.live
        ended = self._core.ended(request.lease_id or "") if over else None
        return views.request_view(self._pool, request, ended, now)
