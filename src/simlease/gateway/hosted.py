"""The host link of a gateway, which relays to the worker that holds the lease."""

from msgspec.structs import replace

from simlease.contract import messages as m
from simlease.contract.hosting import Ended, HostCall, LeaseStatus, Live, Unreachable
from simlease.contract.journal import Journal
from simlease.contract.records import Caller
from simlease.core.outcome import Moment
from simlease.gateway.fleet.fleet import Fleet
from simlease.gateway.fleet.leases import FleetLease
from simlease.gateway.routing import former_location, route
from simlease.gateway.uplinks import Uplinks


class RelayedHostLink:
    def __init__(self, fleet: Fleet, uplinks: Uplinks, journal: Journal) -> None:
        self._fleet = fleet
        self._uplinks = uplinks
        self._engine = uplinks.engine
        self._journal = journal

    async def lease_status(self, caller: Caller, lease_id: str) -> LeaseStatus:
        fleet = self._fleet
        # Every command asks this. A live lease is one that its worker has stored and reported, so
        # that answer need not wait for this gateway's writes.
        self._journal.admit()
        lease = fleet.leases.get(lease_id)
        if lease is not None and lease.owner == caller.principal:
            status = self._status(lease, self._engine.now())
            if isinstance(status, Live):
                return status
        async with self._engine.transaction() as now:
            if lease := fleet.leases.get(lease_id):
                if lease.owner != caller.principal:
                    return "foreign"
                # After the grace period, an agent stops retrying for a worker that never came back.
                heard = fleet.workers[lease.worker_id].profile is not None
                return self._status(lease, now) if heard or fleet.is_in_grace(now) else "overdue"
            was = former_location(fleet, self._journal, lease_id)
            worker = fleet.workers.get(was.worker_id) if was else None
            if was is None or worker is None:
                return Unreachable() if fleet.is_in_grace(now) else "foreign"
            if was.owner != caller.principal:
                return "foreign"
            if not worker.reachable:
                return Unreachable()  # Only the worker can say that a lease has ended.
            return (
                "foreign"
                if fleet.views.is_abandoning(lease_id, worker.id)
                else Ended(self._fleet.views.end_reason(was))
            )

    async def held(self, caller: Caller) -> dict[str, Live | Unreachable]:
        async with self._engine.transaction() as now:
            leases = self._fleet.hosted_leases(caller.principal)
            return {lease.id: self._status(lease, now) for lease in leases}

    async def confirm(self, caller: Caller, lease_id: str, *, retained: bool) -> None:
        async with self._engine.transaction():
            self._fleet.confirm_hosted(lease_id, retained=retained)

    def is_retained(self, lease_id: str) -> bool:
        location = self._fleet.views.locations.get(lease_id)
        return location is not None and location.retained

    async def closed(self, lease_id: str) -> None:
        async with self._engine.transaction():
            self._fleet.close_hosted(lease_id)

    async def abandon(self, caller: Caller, lease_id: str) -> None:
        async with self._engine.transaction() as now:
            location = self._fleet.views.locations.get(lease_id)
            if location is not None and location.owner == caller.principal:
                self._fleet.abandon_unconfirmed(lease_id, now)

    async def relay(self, caller: Caller, call: HostCall, body: m.Blob | None) -> m.Blob:
        # This needs no transaction: it shows nothing stored here, and the worker checks the lease.
        self._journal.admit()
        worker = route(self._fleet, self._journal, caller, call.id, self._engine.now(), change=True)
        remote = self._uplinks.remote(worker)
        return await remote.blob("relay" if body is None else "relay_body", caller, call, body)

    def _status(self, lease: FleetLease, now: Moment) -> Live | Unreachable:
        worker = self._fleet.workers[lease.worker_id]
        device = worker.devices.get(lease.report.lease.device_id)
        if device is None or not worker.reachable:
            return Unreachable()
        remaining_ms = max(lease.deadline - now.ms, 0)
        return Live(replace(lease.report.lease, remaining_ms=remaining_ms), device, lease.hosted)
