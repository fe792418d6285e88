"""The `LeaseService` of a gateway."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partialmethod
from typing import Any

from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.fleet import CheckOptions
from simlease.contract.journal import Journal
from simlease.contract.operations import SERVICE_OPERATIONS
from simlease.contract.records import Caller, Catalog, LeaseRequest, Status
from simlease.contract.screens import WatchScreen
from simlease.contract.service import DaemonReport
from simlease.core.matching import wants_of
from simlease.core.outcome import Moment
from simlease.gateway.admin import FleetAdmin
from simlease.gateway.components import FleetComponents, explain_no_download
from simlease.gateway.fleet.by_key import FleetRecords
from simlease.gateway.fleet.fleet import Fleet
from simlease.gateway.forwarding import Forwarder
from simlease.gateway.recordings import FleetRecordings
from simlease.gateway.routing import former_location
from simlease.gateway.screens import FleetScreens
from simlease.gateway.uplinks import GATEWAY, Uplinks
from simlease.runtime.admission_command import AdmissionCommand
from simlease.runtime.host import this_host
from simlease.runtime.live_view import LiveView
from simlease.runtime.overview.service import OverviewService
from simlease.runtime.request_service import RequestService

_ROUND_TRIP_SECONDS = 0.25
_CHECK_SECONDS = 2


class Gateway(RequestService):
    """The methods for calls on one lease come from the table of operations."""

    get_lease: Callable[[Caller, m.ById], Coroutine[Any, Any, m.OneLease]]
    live: Callable[[Caller, WatchScreen, m.Blob], Coroutine[Any, Any, m.Blob]]
    renew: Callable[[Caller, m.Renew], Coroutine[Any, Any, m.Renewed]]
    expose: Callable[[Caller, m.Expose], Coroutine[Any, Any, m.Exposed]]
    release: Callable[[Caller, m.ById], Coroutine[Any, Any, m.Released]]
    watch_lease: Callable[[Caller, m.ById], m.Frames]
    tunnel: Callable[[Caller, m.ById, m.Blob], Coroutine[Any, Any, m.Blob]]

    def __init__(
        self,
        fleet: Fleet,
        uplinks: Uplinks,
        journal: Journal,
        daemon: DaemonReport,
        admission: AdmissionCommand | None = None,
    ) -> None:
        super().__init__(uplinks.engine, fleet, admission)
        self._fleet = fleet
        self._views = fleet.views
        self._lease_view = self._views.lease
        self._journal = journal
        self._daemon = daemon
        self._admin = admin = FleetAdmin(fleet, uplinks, journal)
        self.add_device, self.remove_device = admin.add_device, admin.remove_device
        self.cleanup, self.seed = admin.cleanup, admin.seed
        self.forget_learned = admin.forget_learned
        self._components = components = FleetComponents(fleet, uplinks, admin)
        self.list_components = components.list_components
        self.install_component = components.install_component
        self.remove_component = components.remove_component
        recordings = FleetRecordings(fleet, uplinks, journal, admin)
        self.list_recordings = recordings.list_recordings
        self.get_recording, self.get_artifact = recordings.get_recording, recordings.get_artifact
        self.delete_recording = recordings.delete_recording
        forwarder = Forwarder(fleet, uplinks, journal)
        for operation in SERVICE_OPERATIONS:
            if operation.scope == "lease":
                setattr(self, operation.name, forwarder.method(operation))
        # Viewers share one forwarded stream, in place of one each.
        view = LiveView(FleetScreens(self.get_lease, self.live).find)
        self.screen, self.live = view.screen, view.live
        self._uplinks = uplinks
        records = FleetRecords(fleet.workers, fleet.leases, fleet.views)
        overview = OverviewService(uplinks.engine, fleet, records, journal, daemon)
        self.overview, self.history = overview.overview, overview.history
        self._serve_baselines(uplinks.baseline_copies, self.release)

    async def status(self, caller: Caller, params: m.Params) -> Status:
        async with self._engine.transaction() as now:
            leases = self._leases(caller, now)
            own = {lease.id for lease in leases if lease.owner_id == caller.principal}
            return Status(
                daemon=self._daemon.describe(),
                host=this_host(),
                capacity=self._views.capacity(),
                devices=[device.shown_to(caller, own) for device in self._views.devices()],
                leases=leases,
                queue_depth=self._fleet.requests.queue_depth,
                installs=self._components.installs(),
                physical_queue_depth=self._fleet.requests.physical_queue_depth,
                waiting=self._fleet.requests.waiting(caller, now),
                capabilities=self._views.capabilities(),
                workers=self._views.workers(now),
            )

    async def catalog(self, caller: Caller, params: m.ByPlatform) -> Catalog:
        platform = params.platform and params.platform.strip().lower()
        async with self._engine.transaction():
            phones = [
                device.shown_to(caller)
                for device in self._views.devices()
                if device.physical and platform in (None, device.spec.platform)
            ]
            return Catalog(self._views.catalog(platform), phones)

    async def request_lease(self, caller: Caller, params: m.AskForLease) -> m.OneRequest:
        try:
            answer = await self._submit(caller, params, await self._bad_options(caller, params))
        except SimleaseError as error:
            if params.allow_download and error.code == "RUNTIME_MISSING":
                explain_no_download(error)
            raise
        if answer.request.state != "provisioning":
            return answer
        # It was dispatched, and a warm device or a refusal is only one round trip away.
        return await self.poll_request(
            caller, m.PollRequest(answer.request.id, _ROUND_TRIP_SECONDS)
        )

    async def release_all(self, caller: Caller, params: m.Params) -> m.ReleasedAll:
        """Only the gateway's own leases: those of a worker's local callers are left alone."""
        return await self._release_each(GATEWAY, list(self._fleet.leases))

    async def attach_process(self, caller: Caller, params: m.AttachProcess) -> None:
        raise SimleaseError(
            "UNSUPPORTED_IN_GATEWAY_MODE", "Only a worker can end a process with a lease."
        )

    async def list_devices(self, caller: Caller, params: m.Params) -> m.Devices:
        async with self._engine.transaction():
            return m.Devices([device.shown_to(caller) for device in self._views.devices()])

    async def doctor(self, caller: Caller, params: m.Diagnose) -> m.Findings:
        self._journal.admit()  # First, since the probe of the store may take long.
        return m.Findings(await self._daemon.findings() + await self._admin.doctor(caller, params))

    async def nuke(self, caller: Caller, params: m.Nuke) -> m.Nuked:
        async with self._engine.transaction() as now:
            self._fleet.cancel_all(now)
            if params.delete_devices:
                self._fleet.baselines.remove_all(now)
        admin = self._admin
        released = await self.release_all(caller, m.Params())
        await admin.forget_learned(caller, m.ForgetLearned())
        deleted, errors = await admin.delete_idle_devices() if params.delete_devices else ([], [])
        return m.Nuked(released.lease_ids, deleted, released.unreachable, errors)

    async def list_workers(self, caller: Caller, params: m.Params) -> m.Workers:
        async with self._engine.transaction() as now:
            return m.Workers(self._views.workers(now))

    async def drain(self, caller: Caller, params: m.ById, *, drained: bool = True) -> m.Drained:
        async with self._engine.transaction():
            worker = self._views.find_worker(params.id)
            self._fleet.drain(worker.id, drained)
            return m.Drained(worker.id, drained)

    undrain = partialmethod(drain, drained=False)

    async def remove_worker(self, caller: Caller, params: m.ById) -> m.Removed:
        async with self._engine.transaction() as now:
            try:
                worker = self._views.find_worker(params.id)
            except SimleaseError:
                return m.Removed(params.id, False)
            self._fleet.remove(worker.id, now)
            return m.Removed(worker.id, True)

    async def _bad_options(self, caller: Caller, params: m.AskForLease) -> SimleaseError | None:
        """Only a driver can check a value. If none answers now, the dispatch is refused later."""
        for want in dict.fromkeys(want for want in wants_of(params) if want.options):
            async with self._engine.transaction():
                worker = self._views.connected_worker_for(want)
            try:
                if worker is not None:
                    async with asyncio.timeout(_CHECK_SECONDS):
                        check = CheckOptions(want)
                        await self._uplinks.remote(worker).tell("check_options", caller, check)
            except (SimleaseError, TimeoutError) as error:
                if isinstance(error, SimleaseError) and error.code == "BAD_REQUEST":
                    return error
        return None

    async def _release_each(self, caller: Caller, lease_ids: list[str]) -> m.ReleasedAll:
        leases = filter(None, map(self._fleet.leases.get, lease_ids))
        released = await self._admin.release(caller, leases)
        async with self._engine.transaction():  # Wait until the endings are stored here too.
            return released

    def _why_id_is_taken(self, lease_id: str) -> SimleaseError | None:
        former = former_location(self._fleet, self._journal, lease_id)
        return self._views.why_id_is_taken(lease_id, former)

    def _with_lease(self, request: LeaseRequest, lease_id: str, now: Moment) -> LeaseRequest:
        former = former_location(self._fleet, self._journal, lease_id)
        return self._views.grant(request, lease_id, now, former)
