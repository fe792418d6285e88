"""The leases that workers have reported. Each worker is the authority on its own.

That a lease exists is stored, and its renewals are not. So after a restart, the leases of a worker
that is not back yet are unreachable rather than unknown.
"""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from simlease.contract import limits
from simlease.contract.fleet import LeaseReport
from simlease.contract.overview import device_key
from simlease.contract.records import BaselineVersion, EndReason, Lease
from simlease.core.lease_index import LeaseIndex
from simlease.core.outcome import Moment, Outcome
from simlease.core.placement import ChangeLog
from simlease.core.state import StoredRequest
from simlease.core.teams import Teams
from simlease.core.timers import Timers
from simlease.gateway.fleet.state import (
    Effect,
    LeaseLocation,
    Stored,
    StoredDispatch,
    StoredLeaseReport,
    request_of,
)
from simlease.gateway.fleet.workers import KnownWorker

_REASONS_KEPT = 10_000
_RECENT_MS = 60_000


class FleetLease(NamedTuple):
    id: str
    worker_id: str
    owner: str
    requester: str
    hosted: bool
    deadline: int
    """On our own listening clock, from the time left that the worker reported."""
    report: LeaseReport

    @property
    def request_id(self) -> str:
        return request_of(self.report.lease.request_id)

    @property
    def team(self) -> str | None:
        return self.report.lease.team

    @property
    def baseline(self) -> BaselineVersion | None:
        return self.report.lease.baseline

    @property
    def run_id(self) -> str | None:
        return self.report.lease.run_id


def with_holder(report: LeaseReport, source: Lease | StoredRequest) -> LeaseReport:
    return replace(report, lease=held_as(report.lease, source))


def held_as(lease: Lease, source: Lease | StoredRequest) -> Lease:
    """The gateway's own word on who holds a lease counts. A 0.1.0 worker does not report it."""
    return replace(lease, team=source.team, token_label=source.token_label, run_id=source.run_id)


class FleetLeases:
    def __init__(
        self,
        index: LeaseIndex[FleetLease],
        teams: Teams,
        outcome: Outcome[Effect],
        changes: ChangeLog,
        timers: Timers,
        keep_ms: int,
    ) -> None:
        self.locations: dict[str, LeaseLocation] = {}
        self.reasons: OrderedDict[str, EndReason] = OrderedDict()
        """Why the most recent leases ended."""
        self.just_dropped: dict[str, LeaseLocation] = {}
        """Former locations that may not be in the store yet."""
        self._index = index
        self._teams = teams
        self._outcome = outcome
        self._changes = changes
        self._timers = timers
        self.keep_ms = keep_ms

    def restore(self, stored: Stored, workers: Mapping[str, KnownWorker], now: Moment) -> None:
        for location in stored.locations:
            self.locations[location.lease_id] = location
            workers[location.worker_id].lease_ids.add(location.lease_id)
        for each in stored.leases:
            worker, lease_id = workers.get(each.worker_id), each.report.lease.id
            if worker is not None and self.may_report(worker, lease_id):
                self._add(worker, each.report, each.owner, now)
            else:  # An older version, which does not update these records, has served in between.
                self._outcome.store("held", lease_id, None)

    def locate(self, dispatch: StoredDispatch, request: StoredRequest) -> None:
        """Record which worker has a lease whose id its caller chose."""
        location = LeaseLocation(dispatch.lease_id, dispatch.worker_id, request.owner)
        if request.want.hosted:
            self._store(replace(location, unconfirmed=dispatch))
        else:
            self._store(replace(location, plain=request.requester == dispatch.lease_id))

    def locate_again(self, former: LeaseLocation) -> None:
        """Its worker was removed, and has come back with the lease still live."""
        self._store(replace(former, reason=None, worker_removed=False))

    def amend(self, lease_id: str, **to: Any) -> None:
        location = self.locations.get(lease_id)
        if location is not None and (amended := replace(location, **to)) != location:
            self._store(amended)

    def worker_of(self, lease_id: str) -> str | None:
        location = self.locations.get(lease_id)
        return location.worker_id if location else worker_in(lease_id)

    def may_report(self, worker: KnownWorker, lease_id: str) -> bool:
        """No worker can speak for a lease that was not placed on it."""
        return self.worker_of(lease_id) == worker.id

    def put(self, worker: KnownWorker, report: LeaseReport, owner: str, now: Moment) -> None:
        if known := self._index.by_id.get(report.lease.id):
            report = with_holder(report, known.report.lease)
            self._index.put(known._replace(deadline=_deadline(report, now), report=report))
            return
        if location := self.locations.get(report.lease.id):
            owner = location.owner
        self._add(worker, report, owner, now)
        self._teams.lease_began(
            report.lease.id, self._index.by_id[report.lease.id], report.lease.platform
        )
        stored = StoredLeaseReport(worker.id, owner, replace(report, environment={}))
        self._outcome.store("held", report.lease.id, stored)
        self._outcome.touched.add(device_key(worker.id, report.lease.device_id))

    def drop(
        self,
        worker: KnownWorker,
        lease_id: str,
        reason: EndReason | None,
        now: Moment,
        *,
        worker_removed: bool = False,
    ) -> None:
        if lease_id not in worker.lease_ids:
            return
        worker.lease_ids.remove(lease_id)
        self._outcome.touched.add(lease_id)
        if lease := self._index.by_id.get(lease_id):
            self._index.remove(lease)
            self._outcome.store("held", lease_id, None)
            shown = lease.report.lease
            self._outcome.touched.add(device_key(worker.id, shown.device_id))
            held_ms = min(max(now.wall - worker.shift - shown.granted_at, 0), limits.DURATION_MS)
            # With no reason, it ended at some unknown time while its worker was away.
            self._teams.lease_ended(lease_id, shown.platform, held_ms if reason else None)
            self._changes.append(lease_id)
        if location := self.locations.pop(lease_id, None):
            self._outcome.store("placed", lease_id, None)
            # A 0.1.0 gateway that shares the store could not read the newer reason.
            stored = "expired" if reason == "max-hold" else reason
            was = replace(location, reason=stored, unconfirmed=None, worker_removed=worker_removed)
            self._outcome.store("was-placed", lease_id, was, self.keep_ms)
            self.just_dropped[lease_id] = was
            self._timers.set(self._forget, lease_id, now.ms + _RECENT_MS)
        if reason is not None:
            self.reasons[lease_id] = reason
            if len(self.reasons) > _REASONS_KEPT:
                self.reasons.popitem(last=False)

    def _add(self, worker: KnownWorker, report: LeaseReport, owner: str, now: Moment) -> None:
        lease_id, requester = report.lease.id, report.lease.requester_id
        location = self.locations.get(lease_id)
        hosted = location is not None and not location.plain and requester == lease_id
        deadline = _deadline(report, now)
        self._index.put(FleetLease(lease_id, worker.id, owner, requester, hosted, deadline, report))
        worker.lease_ids.add(lease_id)

    def _store(self, location: LeaseLocation) -> None:
        self.locations[location.lease_id] = location
        self._outcome.store("placed", location.lease_id, location)

    def _forget(self, lease_id: str, now: Moment) -> None:
        del self.just_dropped[lease_id]


def _deadline(report: LeaseReport, now: Moment) -> int:
    return now.ms + min(max(report.lease.remaining_ms, 0), limits.DURATION_MS)


def worker_in(lease_id: str) -> str | None:
    """The worker that a lease's id names. A chosen id has no dot, and names none."""
    worker_id, dot, _ = lease_id.partition(".")
    return worker_id if dot else None
