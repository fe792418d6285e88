"""The leases that workers have reported. Each worker is the truth about its own.

That a lease exists is stored, and its renewals are not. So after a restart the leases of a worker
that is not back yet are unreachable, as after any other silence, and not unknown.
"""

from collections import OrderedDict
from typing import Any, NamedTuple

from msgspec.structs import replace

from simlease.contract import fleet, limits
from simlease.contract.records import EndReason
from simlease.gateway.state import Effect, LastHeard, Placement, Stored, StoredDispatch
from simlease.gateway.workers import WorkerView
from simlease.pool.outcome import Moment, Outcome
from simlease.pool.state import StoredRequest
from simlease.pool.timers import Timers

_REASONS_KEPT = 10_000
_RECENT_MS = 60_000


class Entry(NamedTuple):
    worker_id: str
    owner: str
    requester: str
    deadline: int
    """On our own listening clock, from the time left that the worker reported."""
    holding: fleet.Holding

    @property
    def id(self) -> str:
        return self.holding.lease.id


class Index:
    def __init__(self, outcome: Outcome[Effect], timers: Timers, keep_ms: int) -> None:
        self.entries: dict[str, Entry] = {}
        self.placements: dict[str, Placement] = {}
        self.reasons: OrderedDict[str, EndReason] = OrderedDict()
        """Of the leases that ended last."""
        self.just_dropped: dict[str, Placement] = {}
        """Covers the time until the store can answer for them."""
        self._outcome = outcome
        self._timers = timers
        self._keep_ms = keep_ms
        self._self_named: dict[str, dict[str, None]] = {}
        self._by_requester: dict[tuple[str, str], list[str]] = {}

    def restore(self, stored: Stored, workers: dict[str, WorkerView], now: Moment) -> None:
        for placement in stored.placements:
            self.placements[placement.lease_id] = placement
            workers[placement.worker_id].lease_ids.add(placement.lease_id)
        for heard in stored.leases:
            worker, lease_id = workers.get(heard.worker_id), heard.holding.lease.id
            if worker is not None and self.may_report(worker, lease_id):
                self._add(worker, heard.holding, heard.owner, now)
            else:  # An older version, which keeps no such record, has served in between.
                self._outcome.store("held", lease_id, None)

    def held_by(self, owner: str, requester: str) -> list[str]:
        return self._by_requester.get((owner, requester), [])

    def place(self, dispatch: StoredDispatch, request: StoredRequest) -> None:
        placement = Placement(dispatch.lease_id, dispatch.worker_id, request.owner)
        if request.want.hosted:
            self._store(replace(placement, unconfirmed=dispatch))
        else:
            self._store(replace(placement, plain=request.requester == dispatch.lease_id))

    def place_again(self, was: Placement) -> None:
        """Its worker was removed, and has come back with the lease still live."""
        self._store(replace(was, reason=None, worker_removed=False))

    def amend(self, lease_id: str, **to: Any) -> None:
        placement = self.placements.get(lease_id)
        if placement is not None and (amended := replace(placement, **to)) != placement:
            self._store(amended)

    def self_named(self, owner: str) -> list[str]:
        """The owner's hosted leases."""
        return list(self._self_named.get(owner, ()))

    def may_report(self, worker: WorkerView, lease_id: str) -> bool:
        """No worker can speak for a lease that was not placed on it."""
        placement = self.placements.get(lease_id)
        return placement.worker_id == worker.id if placement else worker_in(lease_id) == worker.id

    def put(self, worker: WorkerView, holding: fleet.Holding, owner: str, now: Moment) -> None:
        lease = holding.lease
        if known := self.entries.get(lease.id):
            deadline = _deadline(holding, now)
            self.entries[lease.id] = known._replace(deadline=deadline, holding=holding)
            return
        if placement := self.placements.get(lease.id):
            owner = placement.owner
        self._add(worker, holding, owner, now)
        heard = LastHeard(worker.id, owner, replace(holding, environment={}))
        self._outcome.store("held", lease.id, heard)

    def drop(
        self,
        worker: WorkerView,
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
        if entry := self.entries.pop(lease_id, None):
            self._outcome.store("held", lease_id, None)
            if lease_id in self._self_named.get(entry.owner, ()):
                del self._self_named[entry.owner][lease_id]
                if not self._self_named[entry.owner]:
                    del self._self_named[entry.owner]
            requester = entry.owner, entry.requester
            self._by_requester[requester].remove(lease_id)
            if not self._by_requester[requester]:
                del self._by_requester[requester]
        if placement := self.placements.pop(lease_id, None):
            self._outcome.store("placed", lease_id, None)
            was = replace(placement, reason=reason, unconfirmed=None, worker_removed=worker_removed)
            self._outcome.store("was-placed", lease_id, was, self._keep_ms)
            self.just_dropped[lease_id] = was
            self._timers.set(self._forget, lease_id, now.ms + _RECENT_MS)
        if reason is not None:
            self.reasons[lease_id] = reason
            if len(self.reasons) > _REASONS_KEPT:
                self.reasons.popitem(last=False)

    def _add(self, worker: WorkerView, holding: fleet.Holding, owner: str, now: Moment) -> None:
        lease, deadline = holding.lease, _deadline(holding, now)
        self.entries[lease.id] = Entry(worker.id, owner, lease.requester_id, deadline, holding)
        self._by_requester.setdefault((owner, lease.requester_id), []).append(lease.id)
        placement = self.placements.get(lease.id)
        if placement and not placement.plain and lease.requester_id == lease.id:
            self._self_named.setdefault(owner, {})[lease.id] = None
        worker.lease_ids.add(lease.id)

    def _store(self, placement: Placement) -> None:
        self.placements[placement.lease_id] = placement
        self._outcome.store("placed", placement.lease_id, placement)

    def _forget(self, lease_id: str, now: Moment) -> None:
        del self.just_dropped[lease_id]


def _deadline(holding: fleet.Holding, now: Moment) -> int:
    return now.ms + min(max(holding.lease.remaining_ms, 0), limits.DURATION_MS)


def worker_in(lease_id: str) -> str | None:
    """The worker that a lease's id names. A chosen id has no dot, and names none."""
    worker_id, dot, _ = lease_id.partition(".")
    return worker_id if dot else None
