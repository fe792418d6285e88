"""Finds the worker that can answer for a lease."""

from simlease.contract.errors import lease_of_another, unknown_lease, worker_unreachable
from simlease.contract.fleet import Report
from simlease.contract.journal import Journal
from simlease.contract.records import Caller
from simlease.gateway.fleet import Fleet
from simlease.gateway.index import worker_in
from simlease.gateway.state import Placement, request_of
from simlease.gateway.workers import WorkerView
from simlease.pool.outcome import Moment


def was_placed(fleet: Fleet, journal: Journal, lease_id: str) -> Placement | None:
    """Where a lease with a chosen id was, if it has left the index."""
    if worker_in(lease_id) is not None or lease_id in fleet.index.placements:
        return None
    return fleet.index.just_dropped.get(lease_id) or journal.find("was-placed", lease_id, Placement)


def formerly_placed(fleet: Fleet, journal: Journal, report: Report) -> list[Placement]:
    """For each reported lease that has left the index, as when its worker was removed."""
    found = (was_placed(fleet, journal, holding.lease.id) for holding in report.holdings)
    return [was for was in found if was is not None]


def route(
    fleet: Fleet, journal: Journal, caller: Caller, lease_id: str, now: Moment, *, change: bool
) -> WorkerView:
    """It never says that a lease has ended: only its worker does."""
    index = fleet.index
    entry = index.entries.get(lease_id)
    known = entry or index.placements.get(lease_id) or was_placed(fleet, journal, lease_id)
    if known is not None:
        if change and not caller.may_change(known.owner):
            raise lease_of_another(lease_id)
        if not caller.may_read(known.owner):
            raise unknown_lease(lease_id)
    if entry is not None and caller.principal == entry.owner:
        fleet.requests.collect(request_of(entry.holding.lease.request_id))
    worker = fleet.workers.get(known.worker_id if known else worker_in(lease_id) or "")
    if worker is not None:
        return worker
    if now.ms - fleet.began < fleet.policy.grace_ms:
        raise worker_unreachable()
    raise unknown_lease(lease_id)
