"""Requests from admission until they are forgotten: limits, idempotency, time-outs, presence."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any, Protocol

from msgspec.structs import replace

from simlease.contract.durations import format_duration
from simlease.contract.errors import SimleaseError
from simlease.contract.fleet import Dispatch
from simlease.contract.messages import AskForLease
from simlease.contract.policy import LeasePolicy
from simlease.contract.records import Want
from simlease.pool.outcome import Moment, Outcome
from simlease.pool.queue import Queue
from simlease.pool.state import Source, StoredRequest
from simlease.pool.timers import Timers

_RESERVED_FRACTION = 100


class Lender(Protocol):
    """Whoever serves the queue."""

    def queue_changed(self) -> None: ...

    def why_waiting(self, request: StoredRequest) -> str: ...

    def settled(self, request: StoredRequest) -> None:
        """The request has left the queue."""

    def take_back(self, request: StoredRequest, now: Moment) -> None:
        """The request was granted, but its caller never came for the lease."""


class Requests:
    def __init__(
        self,
        policy: LeasePolicy,
        outcome: Outcome[Any],
        timers: Timers,
        lender: Lender,
        new_id: Callable[[str], str],
    ) -> None:
        self.queue = Queue()
        self.away: set[str] = set()
        """Waiters that hung up. They keep their places, and are passed over."""
        self._policy = policy
        self._outcome = outcome
        self._timers = timers
        self._lender = lender
        self._new_id = new_id
        self._by_id: dict[str, StoredRequest] = {}
        self._by_chosen_id: dict[str, str] = {}
        self._settled: deque[StoredRequest] = deque()
        """In the order in which to forget them, so one timer does for all."""
        self._watchers: Counter[str] = Counter()
        # Not stored: after a restart every grant counts as collected, which ends no lease.
        self._uncollected: set[str] = set()
        self._kept_until_collected: set[str] = set()
        self._tickets = 0

    def restore(self, requests: Sequence[StoredRequest], now: Moment) -> None:
        """What `_index` and `_settle` would have left, made in bulk since a start waits for it."""
        waiting = [r for r in requests if r.settled is None]
        settled = [r for r in requests if r.settled is not None]
        self._tickets = max(map(attrgetter("ticket"), requests), default=0)
        self._by_id = {r.id: r for r in requests}
        self._by_chosen_id = {r.chosen_id: r.id for r in waiting if r.chosen_id is not None}
        self._settled = deque(sorted(settled, key=attrgetter("settled")))
        self._timers.set(self._forget_old, "", now.ms)
        self.queue.restore(waiting)
        for request in [r for r in waiting if r.away]:
            self.away.add(request.id)
            self.queue.step_aside(request)
        time_outs = {r.id: r.asked + r.timeout_ms for r in waiting if r.timeout_ms is not None}
        self._timers.set_all(self._time_out, time_outs)
        due = now.ms + self._policy.abandon_after_ms
        self._timers.set_all(self._abandon, {r.id: due for r in waiting if not r.dispatched})

    def find(self, request_id: str) -> StoredRequest | None:
        return self._by_id.get(request_id)

    def check_ttl(self, ttl_ms: int) -> int:
        most = self._policy.max_ttl_ms
        if ttl_ms > most:
            raise SimleaseError(
                "BAD_REQUEST",
                f"`ttlMs` of {format_duration(ttl_ms, exact=True)} is over the maximum, "
                f"{format_duration(most, exact=True)}.",
                hint="Ask for less and renew, or raise lease.maxTtlMs.",
                maxTtlMs=most,
            )
        return ttl_ms

    def draft(self, owner: str, ask: AskForLease, want: Want, now: Moment) -> StoredRequest:
        return StoredRequest(
            id=self._new_id("req"),
            ticket=self._tickets + 1,
            owner=owner,
            requester=ask.requester_id or owner,
            want=want,
            ttl_ms=self.check_ttl(ask.ttl_ms or self._policy.default_ttl_ms),
            created_at=now.wall,
            asked=now.ms,
            timeout_ms=ask.timeout_ms,
            no_wait=ask.no_wait,
            chosen_id=ask.lease_id,
            label=ask.label,
            key=ask.idempotency_key,
        )

    def draft_dispatched(self, owner: str, dispatch: Dispatch, now: Moment) -> StoredRequest:
        return StoredRequest(
            id=dispatch.id,
            ticket=self._tickets + 1,
            owner=owner,
            requester=dispatch.requester,
            want=dispatch.want,
            ttl_ms=self.check_ttl(dispatch.ttl_ms),
            created_at=now.wall,
            asked=now.ms,
            no_wait=True,
            chosen_id=dispatch.lease_id,
            label=dispatch.label,
            dispatched=True,
        )

    def replay(self, draft: StoredRequest) -> StoredRequest | None:
        """The earlier request with the draft's idempotency key."""
        earlier_id = self._by_key.get((draft.owner, draft.requester, draft.key or ""))
        if earlier_id is None:
            return None
        earlier = self._by_id[earlier_id]
        if (earlier.want, earlier.chosen_id) != (draft.want, draft.chosen_id):
            raise SimleaseError(
                "IDEMPOTENCY_CONFLICT",
                f"This Idempotency-Key belongs to request {earlier.id}, for something else.",
                hint="Use a new key for each distinct request.",
            )
        return earlier

    def admit(self, draft: StoredRequest, held: list[str], id_is_live: bool, now: Moment) -> None:
        """Queue the draft, whose requester has the leases `held`, or raise."""
        waiting = set(self._by_requester.get((draft.owner, draft.requester), ()))
        # An agent that was killed while waiting, and asks again, is not held up by its old self.
        superseded = sorted(waiting & self.away)
        count = len(held) + len(waiting) - len(superseded)
        if count >= self._policy.max_per_requester and not draft.dispatched:
            present = sorted(waiting - self.away)
            raise self.refuse(draft, "already-leased", _over_limit(draft, held, present))
        namesake = self._by_chosen_id.get(draft.chosen_id or "")
        if id_is_live or (namesake is not None and namesake not in superseded):
            taken = f"The lease id {draft.chosen_id} is in use."
            error = SimleaseError("LEASE_ID_TAKEN", taken, hint="Choose another, or leave it out.")
            raise self.refuse(draft, "lease-id-taken", error)
        if self._is_full_for(draft, len(superseded)):
            full = f"The queue is full: {self._policy.max_waiting} requests are waiting."
            error = SimleaseError("NO_CAPACITY", full, hint="Try later, or raise lease.maxWaiting.")
            raise self.refuse(draft, "queue-full", error)
        for request_id in superseded:
            self.cancel(self._by_id[request_id], now)
        self._tickets = draft.ticket
        self._index(draft, now)
        self._outcome.store("request", draft.id, draft)
        if not draft.dispatched:
            self._outcome.tell(
                "lease.requested",
                requestId=draft.id,
                requestSpec=draft.want,
                platform=draft.want.platform,
                requester=draft.requester,
                waitPolicy="no-wait" if draft.no_wait else "wait",
            )
        self._lender.queue_changed()

    def refuse(self, request: StoredRequest, reason: str, error: SimleaseError) -> SimleaseError:
        self._tell_rejected(request, reason)
        return error

    def update(self, request: StoredRequest) -> None:
        """Store a new version of a request that goes on waiting."""
        self._by_id[request.id] = request
        self.queue.put(request)
        self._outcome.store("request", request.id, request)

    def grant(self, request: StoredRequest, lease_id: str, now: Moment) -> None:
        if not request.dispatched:
            self._uncollected.add(request.id)
        self._settle(replace(request, state="granted", lease_id=lease_id), now)

    def fail(self, request: StoredRequest, reason: str, error: SimleaseError, now: Moment) -> None:
        self._tell_rejected(request, reason)
        self._settle(replace(request, state="failed", error=error.to_wire()), now)

    def fail_no_wait(self, request: StoredRequest, now: Moment) -> None:
        error = SimleaseError(
            "NO_CAPACITY",
            f"No {request.want.platform} device is free: {self._lender.why_waiting(request)}.",
            hint="Leave out --no-wait to join the queue.",
        )
        self.fail(request, "no-wait", error, now)

    def cancel(self, request: StoredRequest, now: Moment, reason: str = "cancelled") -> None:
        if request.state == "granted":
            raise SimleaseError(
                "REQUEST_NOT_CANCELLABLE",
                f"Request {request.id} was granted already.",
                hint=f"Run `simlease release {request.lease_id}`.",
                leaseId=request.lease_id,
            )
        if request.state == "waiting":
            self._tell_rejected(request, reason)
            self._settle(replace(request, state="cancelled"), now)

    def cancel_hosted(self, now: Moment) -> None:
        """After a restart: the allocates that were waiting have lost their callers."""
        for request in [r for r in self._by_id.values() if r.want.hosted]:
            if request.state == "waiting":
                self.cancel(request, now, "daemon-restarted")

    def arrive(self, request_id: str) -> None:
        """The caller polls or streams its request, until it leaves."""
        self._watchers[request_id] += 1
        self._timers.clear(self._abandon, request_id)
        if request_id in self.away:
            self.away.remove(request_id)
            self.update(replace(self._by_id[request_id], away=False))
            self.queue.step_back(self._by_id[request_id])
            self._lender.queue_changed()

    def leave(self, request_id: str, now: Moment, *, hung_up: bool) -> None:
        self._watchers[request_id] -= 1
        if self._watchers[request_id] > 0:
            return
        del self._watchers[request_id]
        request = self._by_id.get(request_id)
        waiting = request is not None and request.state == "waiting"
        if waiting or request_id in self._uncollected:
            self._timers.set(self._abandon, request_id, now.ms + self._policy.abandon_after_ms)
        if waiting and hung_up:
            self.away.add(request_id)
            self.update(replace(self._by_id[request_id], away=True))
            self.queue.step_aside(self._by_id[request_id])
            self._lender.queue_changed()

    def collect(self, request_id: str) -> None:
        """The caller has shown that it knows of its lease."""
        if request_id in self._uncollected:
            self._uncollected.remove(request_id)
            self._timers.clear(self._abandon, request_id)
        if request_id in self._kept_until_collected:
            self._kept_until_collected.remove(request_id)
            self._forget(self._by_id[request_id])

    def _is_full_for(self, draft: StoredRequest, leaving: int) -> bool:
        """Past the limit each token keeps a few places for each platform, up to twice the limit.

        Otherwise one token could fill the queue and shut everyone else out.
        """
        most, waiting = self._policy.max_waiting, len(self.queue) - leaving
        if waiting < most:
            return False
        own = self._waiting_counts[draft.owner, Source.of(draft.want)]
        return own >= max(most // _RESERVED_FRACTION, 1) or waiting >= 2 * most

    @cached_property
    def _waiting_counts(self) -> Counter[tuple[str, Source]]:
        """By owner and driver. Change it before the queue."""
        return Counter((request.owner, Source.of(request.want)) for request in self.queue)

    # These two are made at their first use, which spares the holders who wait for a start.
    @cached_property
    def _by_key(self) -> dict[tuple[str, str, str], str]:
        return {(r.owner, r.requester, r.key): r.id for r in self._by_id.values() if r.key}

    @cached_property
    def _by_requester(self) -> dict[tuple[str, str], list[str]]:
        """Those that wait. Change it before the queue."""
        waiting: dict[tuple[str, str], list[str]] = {}
        for request in self.queue:
            waiting.setdefault((request.owner, request.requester), []).append(request.id)
        return waiting

    def _index(self, request: StoredRequest, now: Moment) -> None:
        self._by_id[request.id] = request
        if request.key is not None:
            self._by_key[request.owner, request.requester, request.key] = request.id
        self._by_requester.setdefault((request.owner, request.requester), []).append(request.id)
        self._waiting_counts[request.owner, Source.of(request.want)] += 1
        self.queue.put(request)
        if request.chosen_id is not None:
            self._by_chosen_id[request.chosen_id] = request.id
        if request.timeout_ms is not None:
            self._timers.set(self._time_out, request.id, request.asked + request.timeout_ms)
        if not request.dispatched:
            self._timers.set(self._abandon, request.id, now.ms + self._policy.abandon_after_ms)

    def _settle(self, request: StoredRequest, now: Moment) -> None:
        request = replace(request, settled=now.ms)
        self.away.discard(request.id)
        self._by_chosen_id.pop(request.chosen_id or "", None)
        requester = request.owner, request.requester
        self._by_requester[requester].remove(request.id)
        if not self._by_requester[requester]:
            del self._by_requester[requester]
        share = request.owner, Source.of(request.want)
        self._waiting_counts[share] -= 1
        if not self._waiting_counts[share]:
            del self._waiting_counts[share]
        self.queue.remove(request)
        self._timers.clear(self._time_out, request.id)
        self._by_id[request.id] = request
        self._settled.append(request)
        self._outcome.store("request", request.id, request)
        self._lender.settled(request)
        self._lender.queue_changed()
        self._forget_old("", now)

    def _time_out(self, request_id: str, now: Moment) -> None:
        request = self._by_id[request_id]
        error = SimleaseError(
            "QUEUE_TIMEOUT",
            f"No {request.want.platform} device within {format_duration(request.timeout_ms or 0)}"
            f": {self._lender.why_waiting(request)}.",
            hint="Give a longer --timeout; `simlease status` shows who holds what.",
        )
        self.fail(request, "timeout", error, now)

    def _abandon(self, request_id: str, now: Moment) -> None:
        request = self._by_id[request_id]
        if request.state == "granted":
            self.collect(request_id)
            self._lender.take_back(request, now)
        else:
            self.cancel(request, now, "abandoned")

    def _forget_old(self, _: str, now: Moment) -> None:
        while self._settled:
            due = (self._settled[0].settled or 0) + self._policy.request_retention_ms
            if due > now.ms and len(self._settled) <= self._policy.max_request_records:
                self._timers.set(self._forget_old, "", due)
                return
            request = self._settled.popleft()
            if request.id in self._uncollected:
                # Its caller has yet to read the lease from it, or to be found gone.
                self._kept_until_collected.add(request.id)
            else:
                self._forget(request)

    def _forget(self, request: StoredRequest) -> None:
        del self._by_id[request.id]
        self._by_key.pop((request.owner, request.requester, request.key or ""), None)
        self._timers.clear(self._abandon, request.id)
        self._outcome.store("request", request.id, None)

    def _tell_rejected(self, request: StoredRequest, reason: str) -> None:
        self._outcome.tell(
            "lease.declined" if request.dispatched else "lease.rejected",
            requestId=request.id,
            requester=request.requester,
            platform=request.want.platform,
            reason=reason,
        )


def _over_limit(draft: StoredRequest, held: list[str], waiting: list[str]) -> SimleaseError:
    has = f"holds lease {held[0]}" if held else f"is waiting with request {waiting[0]}"
    return SimleaseError(
        "REQUESTER_ALREADY_LEASED",
        f"Requester {draft.requester} already {has}.",
        hint="Release it, give each agent its own --agent-id, or raise lease.maxPerRequester.",
        **({"leaseId": held[0]} if held else {"requestId": waiting[0]}),
    )
