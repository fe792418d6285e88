"""The `LeaseService` of a worker."""

import contextlib
import functools
import os
from typing import Any, NoReturn

from msgspec.structs import replace

from simlease.contract import messages as m
from simlease.contract import records
from simlease.contract.driver import RotatingDriver
from simlease.contract.errors import SimleaseError, cannot_rotate, id_was_used
from simlease.contract.fleet import worker_id_of
from simlease.contract.records import (
    Caller,
    Catalog,
    Device,
    LeaseFile,
    LeaseRequest,
    Notice,
    Status,
    Want,
)
from simlease.contract.service import DaemonReport
from simlease.core.matching import lacks_required, merge_ports, names_of, wants_of
from simlease.core.outcome import Moment
from simlease.core.state import DriverKey, StoredRequest
from simlease.core.views import catalog_view
from simlease.runtime.admission_command import AdmissionCommand
from simlease.runtime.host import this_host
from simlease.runtime.live_view import LiveView
from simlease.runtime.overview.service import OverviewService
from simlease.runtime.request_service import RequestService
from simlease.system.identity import ProcessId
from simlease.system.machine import host_name
from simlease.worker import tunnels
from simlease.worker.baseline_copies import BaselineCopies
from simlease.worker.cdp_filter import filter_for, filtered
from simlease.worker.commands import lease_variables, run_command, timed_out
from simlease.worker.components import ComponentService
from simlease.worker.control import Control
from simlease.worker.doctor import Doctor
from simlease.worker.driver_results import as_failure
from simlease.worker.host_header import retry_with_own_host
from simlease.worker.pool.by_key import PoolRecords
from simlease.worker.pool.state import StoredDevice, StoredLease
from simlease.worker.recording.recorder import Recorder
from simlease.worker.recording.service import RecordingService
from simlease.worker.request_downloads import RequestDownloads
from simlease.worker.resources import LeaseResources
from simlease.worker.runtime import CLEANUP_SECONDS, WorkerRuntime
from simlease.worker.screen_capture import find_screen
from simlease.worker.seeding import prepare_seed
from simlease.worker.stream_calls import answer_call

_FIRST_OFFERS_SECONDS = 2


class Worker(RequestService):
    def __init__(
        self,
        runtime: WorkerRuntime,
        daemon: DaemonReport,
        exec_timeout_ms: int,
        admission: AdmissionCommand | None = None,
    ) -> None:
        super().__init__(runtime.engine, runtime.pool, admission)
        self._runtime = runtime
        self._pool = runtime.pool
        self._views = runtime.pool.views
        self._lease_view = self._views.lease
        self._drivers = runtime.drivers
        self._daemon = daemon
        self.exec_timeout_ms = exec_timeout_ms
        self._doctor = Doctor(runtime)
        self._downloads, components = RequestDownloads(runtime), ComponentService(runtime)
        self.list_components = components.list_components
        self.install_component = components.install_component
        self.remove_component = components.remove_component
        view = LiveView(functools.partial(find_screen, runtime))
        self.screen, self.live, self.control = view.screen, view.live, Control(runtime).control
        overview = OverviewService(
            runtime.engine,
            runtime.pool,
            PoolRecords(runtime.pool),
            runtime.journal,
            daemon,
            lambda: runtime.uplink,
        )
        self.overview, self.history = overview.overview, overview.history
        self.recorder = Recorder(runtime)
        recordings = RecordingService(self.recorder)
        self.list_recordings = recordings.list_recordings
        self.get_recording, self.get_artifact = recordings.get_recording, recordings.get_artifact
        self.delete_recording = recordings.delete_recording
        self._serve_baselines(BaselineCopies(runtime), self.release)

    async def status(self, caller: Caller, params: m.Params) -> Status:
        await self._drivers.first_reading(_FIRST_OFFERS_SECONDS)
        async with self._engine.transaction() as now:
            leases = self._leases(caller, now)
            own = {lease.id for lease in leases if lease.owner_id == caller.principal}
            return Status(
                daemon=replace(
                    self._daemon.describe(),
                    health="running" if self._drivers.all_read else "starting",
                ),
                host=this_host(),
                capacity=self._views.capacity(),
                devices=[device.shown_to(caller, own) for device in self._devices(now)],
                leases=leases,
                queue_depth=self._pool.requests.queue_depth,
                installs=self._runtime.installs.shown(),
                physical_queue_depth=self._pool.requests.physical_queue_depth,
                warm_pool=self._views.warm_pool(caller),
                waiting=self._pool.requests.waiting(caller, now),
                capabilities=self._drivers.capabilities(),
                uplink=self._runtime.uplink,
            )

    async def catalog(self, caller: Caller, params: m.ByPlatform) -> Catalog:
        platform = params.platform and params.platform.strip().lower()
        keys = [key for key in self._drivers.by_key if platform in (None, key.platform)]
        await self._drivers.refresh(keys)
        offers = {key: offer for key in keys if (offer := self._pool.offer(key))}
        if platform and not offers:
            raise self._drivers.refusal(DriverKey(platform, physical=False))
        async with self._engine.transaction() as now:
            phones = [d for d in self._pool.devices.values() if d.driver.physical]
            return Catalog(
                [catalog_view(key.platform, offers[key]) for key in offers if not key.physical],
                [self._views.device(d, now).shown_to(caller) for d in phones if d.driver in keys],
            )

    async def request_lease(self, caller: Caller, params: m.AskForLease) -> m.OneRequest:
        for want in dict.fromkeys(wants_of(params)):
            if unserved := await self._drivers.prepare(want) or await self._lacks_required(want):
                return await self._submit(caller, params, unserved)
        downloads = await self._downloads.downloads_for(params)
        if isinstance(downloads, SimleaseError):
            return await self._submit(caller, params, downloads)
        try:
            return await self._submit(caller, params, None, downloads)
        finally:
            if downloads:  # Also if its caller has left, since the request may be stored.
                self._runtime.installs.serve_waiters()

    async def release_all(self, caller: Caller, params: m.Params) -> m.ReleasedAll:
        async with self._engine.transaction() as now:
            return m.ReleasedAll(self._pool.end_all_leases(now))

    async def get_lease(self, caller: Caller, params: m.ById) -> m.OneLease:
        async with self._engine.transaction() as now:
            lease = self._runtime.lease(caller, params.id, change=False)
            return m.OneLease(self._views.lease(lease, now).shown_to(caller))

    async def renew(self, caller: Caller, params: m.Renew) -> m.Renewed:
        """Also hands over the notices that no renewal or stream has delivered yet."""
        async with self._engine.transaction() as now:
            self._runtime.lease(caller, params.id, change=True)
            lease = self._pool.renew(params.id, params.ttl_ms, now)
            notices = self._deliver(caller, lease, lease.delivered)
            shown = self._views.lease(lease, now)
            return m.Renewed(lease.id, shown.expires_at, notices, shown)

    async def watch_lease(self, caller: Caller, params: m.ById) -> m.Frames:
        """Notices, each named by its event. `lease_lost` is the last."""
        with self._engine.watch(params.id) as change:
            async with self._engine.transaction():
                lease = self._runtime.lease(caller, params.id, change=False)
            seen = lease.delivered
            yield m.OPEN
            while True:
                async with self._engine.transaction():
                    live = self._pool.leases.get(lease.id)
                    if live is None:
                        ended = self._runtime.ended(lease.id)
                        reason = ended.reason if ended else None
                        notices = [Notice("lease_lost", lease.id, lease.device_id, reason=reason)]
                    else:
                        notices, seen = self._deliver(caller, live, seen), live.noticed
                for notice in notices:
                    yield m.Frame(notice.event, notice)
                if live is None:
                    return
                await change.wait()

    async def release(self, caller: Caller, params: m.ById) -> m.Released:
        async with self._engine.transaction() as now:
            lease = self._runtime.lease(caller, params.id, change=True)
            self._end(caller, lease, now)
            return m.Released(True, self._views.device_of(lease, now))

    async def exec(self, caller: Caller, params: m.Exec) -> m.Frames:
        """`output` frames, then `exit`. The command ends if the stream or the lease does."""
        lease, resources, device = await self._use(caller, params.id)
        local = caller.via == "socket"
        if params.requester_id not in (None, lease.requester):
            raise SimleaseError("FORBIDDEN", f"Lease {lease.id} belongs to another requester.")
        if params.cwd is not None and not local:
            raise SimleaseError("FORBIDDEN", "`cwd` is for the unix socket only; leave it out.")
        if params.stdin is not None and params.stdin_file is not None:
            raise SimleaseError("BAD_REQUEST", "Give `stdin` or `stdinFile`, not both.")
        driver, timeout_ms = self._drivers.of(device), self.exec_timeout_ms
        confine_to = None if local else resources.folder.made()
        command = driver.command(device.handle, params.tool, params.args, confine_to=confine_to)
        variables = resources.exposed.variables | lease_variables(lease, device.handle)
        command = command._replace(env={**command.env, **variables})
        frames = resources.relay(run_command(resources, command, params), timeout_ms / 1000)
        try:
            async with contextlib.aclosing(frames):
                async for frame in frames:
                    yield frame
        except TimeoutError:
            raise timed_out(params.tool, timeout_ms) from None

    async def attach_process(self, caller: Caller, params: m.AttachProcess) -> None:
        process = ProcessId(params.pid, params.started)
        async with self._engine.transaction():
            lease = self._runtime.lease(caller, params.id, change=True)
            if not process.is_alive() or process.pid in (1, os.getpid()):
                raise SimleaseError(
                    "BAD_REQUEST", f"`pid`: {params.pid} is not that process on this machine."
                )
            try:
                self._runtime.resources(lease).scope.adopt(process)
            except OSError as error:
                raise as_failure(error, f"recording process {process.pid}") from error

    async def screenshot(self, caller: Caller, params: m.ById) -> m.Blob:
        _, resources, device = await self._use(caller, params.id)
        png = await resources.run(self._drivers.of(device).screenshot(device.handle))
        return m.Blob.of(png, "image/png")

    async def rotate(self, caller: Caller, params: m.Rotate) -> m.Rotated:
        lease, resources, device = await self._use(caller, params.id)
        driver = self._drivers.of(device)
        if not isinstance(driver, RotatingDriver):
            kind = f"physical {driver.platform}" if device.driver.physical else driver.platform
            raise cannot_rotate(f"simlease has no way to turn {kind} devices.")
        await resources.run(driver.rotate(device.handle, params.orientation))
        return m.Rotated(lease.id, params.orientation)

    async def tunnel(self, caller: Caller, params: m.ById, body: m.Blob) -> m.Blob:
        _, resources, device = await self._use(caller, params.id)
        host, port = tunnels.port_of(device.handle)
        connect = functools.partial(retry_with_own_host, tunnels.connect, host, port)
        cdp = filter_for(device.handle, self._drivers.offer_of(device))
        connection = filtered(connect, body.chunks, cdp) if cdp else connect(body.chunks)
        chunks = resources.relay(connection, tunnel=True)
        await anext(chunks)
        return m.Blob(chunks)

    async def stream(self, caller: Caller, params: m.AttachStream, body: m.Blob) -> m.Blob:
        lease, resources, _ = await self._use(caller, params.id)

        def call(name: str, *arguments: object) -> Any:
            return getattr(self, name)(caller, *arguments)

        answer = functools.partial(answer_call, call, resources.exposed, lease.id, lease.ttl_ms)
        key = caller.principal, params.name
        chunks = resources.streams.attach(key, answer if params.open else None, body.chunks)
        await anext(chunks)
        return m.Blob(chunks)

    async def expose(self, caller: Caller, params: m.Expose) -> m.Exposed:
        lease, resources, device = await self._use(caller, params.id)
        if caller.principal != lease.owner:
            raise SimleaseError("FORBIDDEN", f"Only the holder of {lease.id} can expose ports.")
        ports = merge_ports(lease.exposed, params.ports)
        await self._runtime.expose(lease, resources, device, params.ports)
        if ports != lease.exposed:
            async with self._engine.transaction():
                self._runtime.lease(caller, lease.id, change=True)
                self._pool.exposed(lease.id, ports)
        return m.Exposed(list(ports), resources.exposed.variables)

    async def list_files(self, caller: Caller, params: m.ById) -> m.Files:
        _, resources, _ = await self._use(caller, params.id)
        return m.Files(await resources.run(resources.folder.listing()), resources.folder.on_device)

    async def put_file(self, caller: Caller, params: m.PutFile, body: m.Blob) -> LeaseFile:
        _, resources, _ = await self._use(caller, params.id)
        return await resources.run(
            resources.folder.put(
                params.name, body, executable=params.executable, modified_at=params.modified_at
            )
        )

    async def get_file(self, caller: Caller, params: m.ByFile) -> m.Blob:
        _, resources, _ = await self._use(caller, params.id)
        size = resources.folder.size(params.name)
        return m.Blob(resources.relay(resources.folder.read(params.name, size)), size)

    async def delete_file(self, caller: Caller, params: m.ByFile) -> None:
        _, resources, _ = await self._use(caller, params.id)
        await resources.run(resources.folder.delete(params.name))

    async def list_devices(self, caller: Caller, params: m.Params) -> m.Devices:
        await self._drivers.first_reading(_FIRST_OFFERS_SECONDS)
        async with self._engine.transaction() as now:
            return m.Devices([d.shown_to(caller) for d in self._devices(now)])

    async def add_device(self, caller: Caller, params: m.Enrol) -> Device:
        key = DriverKey(params.platform.strip().lower(), physical=True)
        device = await self._runtime.enrolment.add(key, params.id)
        return self._views.device(device, self._engine.now())

    async def remove_device(self, caller: Caller, params: m.ById) -> Device:
        async with self._engine.transaction() as now:
            return self._views.device(self._runtime.enrolment.remove(params.id, now), now)

    async def seed(self, caller: Caller, params: m.Seed) -> m.Seeded:
        return await prepare_seed(self._runtime, params)

    async def doctor(self, caller: Caller, params: m.Diagnose) -> m.Findings:
        findings = await self._daemon.findings() + await self._doctor.examine(params)
        findings += self.recorder.findings()
        if self._runtime.uplink and not self._runtime.uplink.connected:
            message = f"There is no link to the gateway: {self._runtime.uplink.reason}."
            findings.append(records.Finding(kind="uplink", severity="warning", message=message))
        return m.Findings(findings)

    async def cleanup(self, caller: Caller, params: m.CleanUp) -> m.CleanedUp:
        async with self._engine.transaction() as now:
            actions = self._pool.clean_up(params.rule, now, dry_run=params.dry_run)
        await self._runtime.until_at_rest([a.target for a in actions], CLEANUP_SECONDS)
        return m.CleanedUp(actions)

    async def forget_learned(self, caller: Caller, params: m.ForgetLearned) -> m.Forgotten:
        async with self._engine.transaction():
            return m.Forgotten(self._pool.forget_learned(params))

    async def nuke(self, caller: Caller, params: m.Nuke) -> m.Nuked:
        async with self._engine.transaction() as now:
            self._pool.cancel_all(now)
            released = self._pool.end_all_leases(now)
            self._pool.forget_learned(m.ForgetLearned())
            if params.delete_devices:
                self._pool.baselines.remove_all(now)
            destroying = self._pool.delete_idle(now) if params.delete_devices else []
        return m.Nuked(released, await self._runtime.deleted(destroying))

    async def list_workers(self, caller: Caller, params: m.Params) -> m.Workers:
        async with self._engine.transaction() as now:
            itself = records.Worker(
                id=worker_id_of(self._runtime.key),
                label=host_name(),
                connection="connected",
                drained=False,
                last_seen_at=now.wall,
                platforms=sorted(
                    {key.platform for key in self._drivers.by_key if self._pool.offer(key)}
                ),
                lease_count=len(self._pool.leases),
                version=self._daemon.describe().version,
                host=this_host(),
                capacity=self._views.capacity(),
                capabilities=self._drivers.capabilities(),
                tags=list(self._pool.tags),
            )
            return m.Workers([itself])

    async def drain(self, caller: Caller, params: m.ById) -> NoReturn:
        raise SimleaseError(
            "UNSUPPORTED_IN_WORKER_MODE",
            "Only a gateway drains or removes workers.",
            hint="Pass --gateway, or the gateway's --url.",
        )

    undrain = remove_worker = drain

    async def _use(
        self, caller: Caller, lease_id: str
    ) -> tuple[StoredLease, LeaseResources, StoredDevice]:
        await self.recorder.until_listening(lease_id)
        async with self._engine.transaction():
            lease = self._runtime.lease(caller, lease_id, change=True)
            return lease, self._runtime.resources(lease), self._pool.devices[lease.device_id]

    async def _until_recording(self, lease_id: str) -> None:
        await self.recorder.until_listening(lease_id)

    def _deliver(self, caller: Caller, lease: StoredLease, seen: int) -> list[Notice]:
        """The notices after the first `seen`. An operator who reads them does not use them up."""
        if caller.principal == lease.owner and lease.delivered < lease.noticed:
            self._pool.notices_delivered(lease.id)
        notices = lease.notices_after(seen)
        return [replace(n, address=None) for n in notices] if caller.role == "viewer" else notices

    def _devices(self, now: Moment) -> list[Device]:
        devices = [self._views.device(device, now) for device in self._pool.devices.values()]
        return sorted(devices, key=lambda d: (d.spec.platform, d.driver_device_id, d.id))

    async def _lacks_required(self, want: Want) -> SimleaseError | None:
        if self._lacks_required_now(want):
            await self._drivers.first_reading(_FIRST_OFFERS_SECONDS)
            await self._drivers.read_host()
        return self._lacks_required_now(want)

    def _lacks_required_now(self, want: Want) -> SimleaseError | None:
        if not want.requires:
            return None
        names = names_of(self._pool.tags, self._drivers.capabilities())
        return None if names.issuperset(want.requires) else lacks_required(want, names)

    def _why_no_longer_served(self, params: m.AskForLease) -> SimleaseError | None:
        for want in dict.fromkeys(wants_of(params)):
            if self._pool.offer(key := DriverKey.of(want)) is None:
                return self._drivers.refusal(key)
            if lacking := self._lacks_required_now(want):
                return lacking
        return None

    async def _release_each(self, caller: Caller, lease_ids: list[str]) -> m.ReleasedAll:
        async with self._engine.transaction() as now:
            live = [key for key in lease_ids if key in self._pool.leases]
            for lease_id in live:
                self._end(caller, self._pool.leases[lease_id], now)
            return m.ReleasedAll(live)

    def _end(self, caller: Caller, lease: StoredLease, now: Moment) -> None:
        own = caller.principal == lease.owner
        self._pool.end_lease(lease.id, "released" if own else "killed", now)

    def _why_id_is_taken(self, lease_id: str) -> SimleaseError | None:
        ended = self._runtime.ended(lease_id)
        return id_was_used(ended.id, ended.reason) if ended else None

    def _view(self, caller: Caller, request: StoredRequest, now: Moment) -> LeaseRequest:
        shown = super()._view(caller, request, now)
        is_downloading = shown.state == "downloading"
        return self._downloads.with_progress(shown, request) if is_downloading else shown

    def _with_lease(self, request: LeaseRequest, lease_id: str, now: Moment) -> LeaseRequest:
        ended = None if lease_id in self._pool.leases else self._runtime.ended(lease_id)
        return self._views.grant(request, lease_id, ended, now)
