"""A gateway's records as callers see them. Workers' times of day are shown as ours."""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from simlease.contract.errors import SimleaseError, id_in_use, id_was_used, lease_ended
from simlease.contract.records import (
    Capability,
    Device,
    EndReason,
    HeldBy,
    Lease,
    LeaseRequest,
    PlatformCatalog,
    Want,
    Worker,
    WorkerName,
    iso_time,
)
from simlease.core.outcome import Moment
from simlease.core.state import DriverKey
from simlease.core.views import CAPACITY_KEYS, CRASHED, catalog_view
from simlease.gateway.fleet.dispatches import Dispatches
from simlease.gateway.fleet.leases import FleetLease, FleetLeases
from simlease.gateway.fleet.registry import WorkerRegistry
from simlease.gateway.fleet.state import LeaseLocation, StoredDevice, request_of
from simlease.gateway.fleet.workers import KnownWorker

_LATEST_MS = 2**47


def lease_view(lease: Lease, worker: KnownWorker, owner: str) -> Lease:
    def ours(time: int) -> int:
        return min(max(time + worker.shift, 0), _LATEST_MS)

    return replace(
        lease,
        state="live" if worker.reachable else "unreachable",
        time_left_unknown=worker.profile is None,
        request_id=request_of(lease.request_id),
        owner_id=owner,
        team=lease.team or owner,
        granted_at=ours(lease.granted_at),
        last_renewed_at=ours(lease.last_renewed_at),
        ttl_deadline=ours(lease.ttl_deadline),
        created_at=iso_time(ours(lease.granted_at)),
        expires_at=iso_time(ours(lease.ttl_deadline)),
        worker_id=worker.id,
        worker=WorkerName(worker.id, worker.stored.label),
    )


def device_view(device: Device, worker: KnownWorker) -> Device:
    is_ours = device.lease_id in worker.lease_ids
    held_by: HeldBy | None = None
    crash_cause = device.crash_cause
    if device.state == "leased":
        # A worker reports no lease id for its own callers' leases.
        held_by = None if is_ours else "group" if device.lease_id else "local"
        if device.step and not crash_cause:  # A 0.1.0 worker reports only the restart.
            crash_cause = CRASHED
    return replace(
        device,
        worker_id=worker.id,
        lease_id=device.lease_id if is_ours else None,
        address=device.address if is_ours else None,
        crash_cause=crash_cause,
        held_by=held_by,
        drained=worker.stored.drained,
        unreachable=not worker.reachable,
    )


def _unknown_device(stored: StoredDevice, lease_id: str | None) -> Device:
    return Device(
        id=stored.id,
        driver_device_id=stored.name,
        spec=stored.spec,
        state="unknown",
        physical=stored.spec.physical,
        lease_id=lease_id,
    )


class FleetViews:
    def __init__(
        self,
        registry: WorkerRegistry,
        leases: FleetLeases,
        live: Mapping[str, FleetLease],
        dispatches: Dispatches,
    ) -> None:
        self.find_worker = registry.find
        self.is_abandoning = dispatches.is_abandoning
        self.locations: Mapping[str, LeaseLocation] = leases.locations
        self.just_dropped: Mapping[str, LeaseLocation] = leases.just_dropped
        self._workers = registry.workers
        self._candidates = registry.candidates
        self._leases = leases
        self._live = live
        self._dispatches = dispatches
        self.having = self._candidates.having

    def is_awaited(self, dispatch_id: str) -> bool:
        dispatch = self._dispatches.by_id.get(dispatch_id)
        return dispatch is not None and not dispatch.abandoned

    def connected_worker_for(self, want: Want) -> KnownWorker | None:
        able = (self._workers[key] for key in self._candidates.of(want).able)
        return next((worker for worker in able if worker.reachable), None)

    def lease(self, lease: FleetLease, now: Moment) -> Lease:
        shown = lease_view(lease.report.lease, self._workers[lease.worker_id], lease.owner)
        left_ms, hold_ms = lease.deadline - now.ms, shown.hold_remaining_ms
        if hold_ms is not None:
            hold_ms = max(hold_ms - shown.remaining_ms + left_ms, 0)
        return replace(shown, remaining_ms=max(left_ms, 0), hold_remaining_ms=hold_ms)

    def grant(
        self, request: LeaseRequest, lease_id: str, now: Moment, former: LeaseLocation | None = None
    ) -> LeaseRequest:
        """A granted request with its lease, or with the reason why that cannot be shown."""
        if lease := self._live.get(lease_id):
            worker = self._workers[lease.worker_id]
            if device := worker.devices.get(lease.report.lease.device_id):
                report = replace(lease.report, lease=self.lease(lease, now))
                return report.added_to(request, device_view(device, worker))
        elif self.is_abandoning(lease_id):
            return replace(request, state="cancelled")
        removed_from = former.worker_id if former and former.worker_removed else None
        worker_id = self._leases.worker_of(lease_id) or removed_from
        home, reason = self._workers.get(worker_id or ""), self._leases.reasons.get(lease_id)
        if reason is None and worker_id and home is None:
            return replace(
                request, state="failed", error=_on_removed(lease_id, worker_id).to_wire()
            )
        if reason is None and home is not None and home.profile is None:
            waiting = f"it was granted by worker {home.stored.label}, which is not connected"
            return replace(request, state="queued", queue_position=1, reason=waiting)
        return replace(request, state="failed", error=lease_ended(lease_id, reason).to_wire())

    def why_id_is_taken(self, lease_id: str, former: LeaseLocation | None) -> SimleaseError | None:
        """For a chosen id that no live lease in the index has."""
        if former is None:
            unreported = lease_id in self.locations and lease_id not in self._live
            return id_in_use(lease_id) if unreported else None
        worker = self._workers.get(former.worker_id)
        if former.worker_removed and not (worker and worker.profile):
            return SimleaseError(
                "LEASE_ID_TAKEN",
                f"The lease id {lease_id} may still be in use on worker {former.worker_id}, "
                "which was removed while it held that lease.",
                hint="Choose another, or leave it out.",
            )
        if self.is_abandoning(lease_id, former.worker_id):
            return id_in_use(lease_id)
        return id_was_used(lease_id, self.end_reason(former))

    def end_reason(self, former: LeaseLocation) -> EndReason | None:
        """The stored reason says `expired` for `max-hold` too."""
        return self._leases.reasons.get(former.lease_id, former.reason)

    def devices(self) -> list[Device]:
        workers = self._workers.values()
        found = (self.device(w, key) for w in workers for key in (*w.devices, *w.unreported))
        return list(filter(None, found))

    def device(self, worker: KnownWorker, device_id: str) -> Device | None:
        device = worker.devices.get(device_id)
        if stored := worker.unreported.get(device_id):
            device = _unknown_device(stored, worker.restored_leases.get(device_id))
        return device_view(device, worker) if device else None

    def workers(self, now: Moment) -> list[Worker]:
        workers = [worker_view(worker, now) for worker in self._workers.values()]
        return sorted(workers, key=lambda worker: (worker.label, worker.id))

    def capacity(self) -> dict[str, dict[str, int]]:
        """Of the workers that are connected."""
        zeros = dict.fromkeys(CAPACITY_KEYS, 0)
        totals = {
            "global": Counter(zeros),
            "ramBudget": Counter(limitBytes=0, usedBytes=0, overLimit=0),
        }
        for worker in self._workers.values():
            for name, row in worker.capacity.items() if worker.reachable else ():
                if name not in totals:
                    totals[name] = Counter(zeros)
                totals[name].update(row)
        return {name: dict(row) for name, row in totals.items()}

    def capabilities(self) -> list[Capability]:
        """A capability is available if any worker has it."""
        merged: dict[str, Capability] = {}
        for worker in self._workers.values():
            for capability in worker.profile.capabilities if worker.profile else ():
                if capability.state == "available" or capability.name not in merged:
                    merged[capability.name] = capability
        return [merged[name] for name in sorted(merged)]

    def catalog(self, platform: str | None) -> list[PlatformCatalog]:
        """Of one platform or of all. Raises if no worker lends that platform."""
        drivers = [key for key in self._candidates.drivers() if platform in (None, key.platform)]
        if platform and not drivers:
            raise self._candidates.why_none_is_able(Want(platform))
        return [self._catalog_of(driver) for driver in drivers if not driver.physical]

    def _catalog_of(self, driver: DriverKey) -> PlatformCatalog:
        merged = self._candidates.merged_offer(driver)
        assert merged is not None
        by_model: dict[str, list[str]] = {}
        by_runtime: dict[str, list[str]] = {}
        for worker in self._workers.values():
            kinds = worker.offers[driver].kinds if driver in worker.offers else ()
            for model in {kind.spec.model for kind in kinds}:
                by_model.setdefault(model, []).append(worker.id)
            for runtime in {kind.spec.os_version for kind in kinds} - {""}:
                by_runtime.setdefault(runtime, []).append(worker.id)
        shown = catalog_view(driver.platform, merged)
        return replace(shown, model_workers=by_model, runtime_workers=by_runtime)


def worker_view(worker: KnownWorker, now: Moment) -> Worker:
    profile = worker.profile
    return Worker(
        id=worker.id,
        label=worker.stored.label,
        connection=worker.connection,
        drained=worker.stored.drained,
        last_seen_at=now.wall if worker.reachable else worker.stored.seen_at,
        platforms=list(worker.stored.platforms),
        lease_count=len(worker.lease_ids),
        version=profile.version if profile else None,
        host=profile.host if profile else None,
        capacity=worker.capacity,
        capabilities=profile.capabilities if profile else [],
        tags=list(profile.tags) if profile else [],
    )


def _on_removed(lease_id: str, worker_id: str) -> SimleaseError:
    """Only its worker could say that the lease has ended."""
    return SimleaseError(
        "UNKNOWN_LEASE",
        f"Lease {lease_id} was granted by worker {worker_id}, which has been removed.",
        hint="Ask for a new lease.",
        leaseId=lease_id,
    )
