"""Finds the worker that can answer for a lease."""

from simlease.contract.errors import lease_of_another, unknown_lease, worker_unreachable
from simlease.contract.fleet import Report
from simlease.contract.journal import Journal
from simlease.contract.records import Caller
from simlease.core.outcome import Moment
from simlease.gateway.fleet.fleet import Fleet
from simlease.gateway.fleet.leases import worker_in
from simlease.gateway.fleet.state import LeaseLocation
from simlease.gateway.fleet.workers import KnownWorker


def former_location(fleet: Fleet, journal: Journal, lease_id: str) -> LeaseLocation | None:
    """Where a lease with a chosen id was, if it has left the index."""
    if worker_in(lease_id) is not None or lease_id in fleet.views.locations:
        return None
    recent = fleet.views.just_dropped.get(lease_id)
    return recent or journal.find("was-placed", lease_id, LeaseLocation)


def former_locations(fleet: Fleet, journal: Journal, report: Report) -> list[LeaseLocation]:
    """For each reported lease that has left the index, as when its worker was removed."""
    found = (former_location(fleet, journal, each.lease.id) for each in report.leases)
    return [location for location in found if location is not None]


def route(
    fleet: Fleet, journal: Journal, caller: Caller, lease_id: str, now: Moment, *, change: bool
) -> KnownWorker:
    """It never says that a lease has ended, since only its worker can."""
    lease = fleet.leases.get(lease_id)
    known = (
        lease or fleet.views.locations.get(lease_id) or former_location(fleet, journal, lease_id)
    )
    if known is not None:
        if change and not caller.may_change(known.owner):
            raise lease_of_another(lease_id)
        if not caller.may_read(known.owner):
            raise unknown_lease(lease_id)
    if lease is not None and caller.principal == lease.owner:
        fleet.collect(lease.request_id)
    worker = fleet.workers.get(known.worker_id if known else worker_in(lease_id) or "")
    if worker is not None:
        return worker
    raise worker_unreachable() if fleet.is_in_grace(now) else unknown_lease(lease_id)
