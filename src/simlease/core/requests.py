"""The table of requests, from admission until they are forgotten."""

from collections import Counter, deque
from collections.abc import Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from simlease.contract.policy import LeasePolicy
from simlease.contract.records import Want
from simlease.core.holders import team_of
from simlease.core.lease_index import IdsByKey
from simlease.core.outcome import Moment, Outcome
from simlease.core.placement import Admitted, ChangeLog
from simlease.core.queue import Queue
from simlease.core.state import DriverKey, StoredRequest
from simlease.core.teams import Teams
from simlease.core.timers import Timers


class _Lookups:
    """Of the waiting requests."""

    def __init__(self) -> None:
        self.by_requester = IdsByKey[tuple[str, str]]()
        self.by_owner_and_driver = IdsByKey[tuple[str, DriverKey]]()
        self.by_holding = IdsByKey[tuple[str, str]]()
        """By the owner, and a lease that its caller holds."""
        self.by_chosen_id: dict[str, str] = {}
        self.count_by_team: Counter[str] = Counter()

    def add(self, request: StoredRequest) -> None:
        self.by_requester.add((request.owner, request.requester), request.id)
        self.by_owner_and_driver.add((request.owner, DriverKey.of(request.want)), request.id)
        for lease_id in request.holding:
            self.by_holding.add((request.owner, lease_id), request.id)
        self.count_by_team[team_of(request)] += not request.dispatched
        if request.chosen_id is not None:
            self.by_chosen_id[request.chosen_id] = request.id

    def remove(self, request: StoredRequest) -> None:
        self.by_requester.remove((request.owner, request.requester), request.id)
        self.by_owner_and_driver.remove((request.owner, DriverKey.of(request.want)), request.id)
        for lease_id in request.holding:
            self.by_holding.remove((request.owner, lease_id), request.id)
        self.count_by_team[team_of(request)] -= not request.dispatched
        if not self.count_by_team[team_of(request)]:
            del self.count_by_team[team_of(request)]
        self.by_chosen_id.pop(request.chosen_id or "", None)


class Requests:
    def __init__(
        self,
        policy: LeasePolicy,
        teams: Teams,
        outcome: Outcome[Any],
        timers: Timers,
        changes: ChangeLog,
    ) -> None:
        self.by_id: dict[str, StoredRequest] = {}
        self.waiting: set[str] = set()
        self.queue = Queue(teams, policy.priority_step_ms)
        """The waiting requests, except those that a gateway has sent to a worker."""
        self.no_wait: set[str] = set()
        """The queued requests that would rather fail than wait."""
        self.uncollected: set[str] = set()
        """Granted, but the caller has not seen that yet. A restart forgets these."""
        self.last_arrival = 0
        self.policy = policy
        self._outcome = outcome
        self._timers = timers
        self._changes = changes
        self._settled: deque[StoredRequest] = deque()
        """Oldest first, so that one timer can forget them all in turn."""
        self._kept_until_collected: set[str] = set()

    def restore(self, requests: Sequence[StoredRequest], now: Moment) -> list[StoredRequest]:
        """Returns those that are waiting."""
        waiting = [r for r in requests if r.settled is None]
        settled = [r for r in requests if r.settled is not None]
        self.last_arrival = max(map(attrgetter("arrival"), requests), default=0)
        self.by_id = {r.id: r for r in requests}
        self.waiting = {r.id for r in waiting}
        queued = [r for r in waiting if not r.downloads]
        self.no_wait = {r.id for r in queued if r.no_wait}
        self.queue.restore(queued)
        self._settled = deque(sorted(settled, key=attrgetter("settled")))
        self._timers.set(self._forget_old, "", now.ms)
        self._changes.append(waiting)
        return waiting

    def in_order(self) -> list[StoredRequest]:
        return sorted(map(self.by_id.__getitem__, self.waiting), key=self.queue.rank)

    def drivers(self) -> set[DriverKey]:
        """Those that are being waited for."""
        others = (want for key in self.waiting for want in self.by_id[key].others)
        return self.queue.drivers() | set(map(DriverKey.of, others))

    def with_same_key(self, request: StoredRequest) -> StoredRequest | None:
        return self.by_id.get(self._by_key.get(_key_of(request), "")) if request.key else None

    def add(self, request: StoredRequest) -> None:
        self.lookups.add(request)
        if request.key:
            self._by_key[_key_of(request)] = request.id
        self.last_arrival = request.arrival
        self.waiting.add(request.id)
        self._store(request)
        self._enqueue(request)
        self._changes.append(Admitted(request))

    def update(self, request: StoredRequest, **to: Any) -> StoredRequest:
        """Change a request that goes on waiting."""
        self._store(request := replace(request, **to))
        if request in self.queue:
            self.enqueue(request.id)
        return request

    def mark_waited_long(self, request: StoredRequest) -> None:
        """Unlike `update`, it causes no plan, and the request keeps a turn that it was promised."""
        self._store(request := replace(request, waited_long=True))
        self.queue.refresh(request)

    def change_wants(self, request: StoredRequest, want: Want, others: tuple[Want, ...]) -> None:
        """For the same platforms. It is queued again, also if it had been sent to a worker."""
        self.dequeue(request)
        self._store(replace(request, want=want, others=others))
        self.enqueue(request.id)

    def enqueue(self, request_id: str) -> None:
        """Put a request back at its place in the queue, if it is still waiting."""
        if request_id in self.waiting:
            self._enqueue(self.by_id[request_id])
            self._changes.append(request_id)

    def dequeue(self, request: StoredRequest) -> None:
        if request in self.queue:
            self.queue.remove(request)
            self.no_wait.discard(request.id)
            self._changes.append(request.id)

    def grant(self, request: StoredRequest, lease_ids: Sequence[str], now: Moment) -> None:
        if not request.dispatched:
            self.uncollected.add(request.id)
        first, *others = lease_ids
        self.settle(request, now, state="granted", lease_id=first, other_lease_ids=tuple(others))

    def settle(self, request: StoredRequest, now: Moment, **to: Any) -> None:
        self.lookups.remove(request)
        self.dequeue(request)
        self.waiting.remove(request.id)
        self._store(request := replace(request, settled=now.ms, **to))
        self._settled.append(request)
        self._forget_old("", now)

    def collect(self, request_id: str) -> None:
        self.uncollected.discard(request_id)
        if request_id in self._kept_until_collected:
            self._kept_until_collected.remove(request_id)
            self._forget(self.by_id[request_id])

    # These two are built lazily, because renewals after a start never need them. They are built
    # from the other fields, so a method must use them before it changes those.
    @cached_property
    def lookups(self) -> _Lookups:
        lookups = _Lookups()
        for request in self.by_id.values():
            if request.id in self.waiting:
                lookups.add(request)
        return lookups

    @cached_property
    def _by_key(self) -> dict[tuple[str, str, str | None], str]:
        return {_key_of(request): request.id for request in self.by_id.values() if request.key}

    def _store(self, request: StoredRequest) -> None:
        self.by_id[request.id] = request
        self._outcome.store(request.kind, request.id, request)

    def _enqueue(self, request: StoredRequest) -> None:
        if request.downloads:
            return
        self.queue.put(request)
        if request.no_wait:
            self.no_wait.add(request.id)

    def _forget_old(self, _: str, now: Moment) -> None:
        while self._settled:
            due = (self._settled[0].settled or 0) + self.policy.request_retention_ms
            if due > now.ms and len(self._settled) <= self.policy.max_request_records:
                self._timers.set(self._forget_old, "", due)
                return
            request = self._settled.popleft()
            if request.id in self.uncollected:
                # Its caller has yet to read the lease from it, or to be found gone.
                self._kept_until_collected.add(request.id)
            else:
                self._forget(request)

    def _forget(self, request: StoredRequest) -> None:
        self._by_key.pop(_key_of(request), None)
        del self.by_id[request.id]
        self._outcome.store(request.kind, request.id, None)


def _key_of(request: StoredRequest) -> tuple[str, str, str | None]:
    return request.owner, request.requester, request.key
