"""The state machine that a worker's pool and a gateway's fleet both are."""

from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from simlease.contract.durations import format_duration
from simlease.contract.errors import SimleaseError
from simlease.contract.messages import AskForLease
from simlease.contract.policy import LeasePolicy, TeamPolicy
from simlease.contract.records import Want
from simlease.core import admission
from simlease.core.lease_index import Indexable, LeaseIndex
from simlease.core.matching import want_of
from simlease.core.outcome import Moment, Outcome
from simlease.core.placement import Admitted, Blocked, ChangeLog, Placement, Refusal
from simlease.core.requests import Requests
from simlease.core.state import DriverKey, StoredRequest
from simlease.core.timers import Timers
from simlease.core.views import RequestViews

E = TypeVar("E")
L = TypeVar("L", bound=Indexable)

_PLAN_LIFETIME_MS = 1_000
"""Time alone can change a plan, as when a reset becomes overdue or a worker stays away."""


class Scheduler(ABC, Generic[E, L]):
    """Admits requests, and offers them in order to a `Placement`. `E` is an effect, `L` a lease.

    The state is private: it changes only through the public methods of this class and its
    subclass, which are the inputs. Call `advance` before each input, and `conclude` after it.
    """

    _placement: Placement[Any]

    def __init__(self, policy: LeasePolicy, new_id: Callable[[str], str]) -> None:
        self._limits = policy
        self._new_id = new_id
        self._outcome = Outcome[E]()
        self._timers = Timers()
        self._changes: ChangeLog = []
        self._requests = Requests(policy, self._outcome, self._timers, self._changes)
        self._index = LeaseIndex[L]()
        self._watchers: Counter[str] = Counter()
        self._blocked: set[Want | DriverKey] = set()
        self._to_refuse: deque[tuple[StoredRequest, Refusal]] = deque()
        self._planned_at = 0

    @property
    def leases(self) -> Mapping[str, L]:
        return self._index.by_id

    @property
    def requests(self) -> RequestViews:
        return RequestViews(self._requests, self._placement)

    def hosted_leases(self, owner: str) -> list[L]:
        return self._index.hosted_by(owner)

    def check_ttl(self, ttl_ms: int) -> int:
        return admission.check_ttl(ttl_ms, self._limits)

    def advance(self, now: Moment) -> None:
        self._timers.fire(now)

    def conclude(self, now: Moment) -> Outcome[E]:
        self._plan(now)
        return self._outcome.take()

    def ask(
        self,
        owner: str,
        ask: AskForLease,
        now: Moment,
        unserved: SimleaseError | None = None,
        id_taken: SimleaseError | None = None,
    ) -> StoredRequest:
        """Queue a request, or raise why not. The last two are refusals that took I/O to find."""
        new = StoredRequest(
            id=self._new_id("req"),
            arrival=self._requests.last_arrival + 1,
            owner=owner,
            requester=ask.requester_id or owner,
            want=want_of(ask),
            ttl_ms=self.check_ttl(ask.ttl_ms or self._limits.default_ttl_ms),
            created_at=now.wall,
            asked=now.ms,
            timeout_ms=ask.timeout_ms,
            no_wait=ask.no_wait,
            chosen_id=ask.lease_id,
            label=ask.label,
            key=ask.idempotency_key,
        )
        if earlier := self._requests.with_same_key(new):
            admission.check_replay(earlier, new)
            return earlier
        if unserved:
            self._emit_rejected(new, "unresolvable-spec")
            raise unserved
        return self._admit(new, id_taken, now)

    def cancel(self, request_id: str, now: Moment, reason: str = "cancelled") -> None:
        request = self._requests.by_id[request_id]
        if request.state == "granted":
            raise SimleaseError(
                "REQUEST_NOT_CANCELLABLE",
                f"Request {request.id} was granted already.",
                hint=f"Run `simlease release {request.lease_id}`.",
                leaseId=request.lease_id,
            )
        if request.state == "waiting":
            self._reject(request, reason, now, state="cancelled")

    def cancel_all(self, now: Moment) -> None:
        for request in self._requests.in_order():
            self.cancel(request.id, now, "killed")

    def watch(self, request_id: str, now: Moment) -> None:
        """The request's caller is polling or streaming it, until `unwatch`."""
        self._watchers[request_id] += 1
        self._timers.clear(self._caller_gone, request_id)
        if request_id in self._requests.waiting and self._requests.by_id[request_id].away:
            request = self._requests.update(self._requests.by_id[request_id], away=False)
            queued = request in self._requests.queue
            if queued and (refusal := self._placement.unsatisfiable(request.want, now)):
                self._fail(request, refusal, now)

    def unwatch(self, request_id: str, now: Moment, *, hung_up: bool) -> None:
        """A caller that hung up keeps its place, and is passed over until it is back."""
        self._watchers[request_id] -= 1
        if self._watchers[request_id] > 0:
            return
        del self._watchers[request_id]
        waiting = request_id in self._requests.waiting
        if waiting or request_id in self._requests.uncollected:
            self._expect_caller(request_id, now)
        if waiting and hung_up:
            self._requests.update(self._requests.by_id[request_id], away=True)

    def collect(self, request_id: str) -> None:
        """The caller has shown that it knows of its lease, so the grant is not taken back."""
        if request_id in self._requests.uncollected:
            self._timers.clear(self._caller_gone, request_id)
            self._requests.collect(request_id)

    def _set_limits(self, policy: LeasePolicy, teams: Mapping[str, TeamPolicy]) -> None:
        self._limits = self._requests.policy = policy
        self._changes.append(policy)

    @abstractmethod
    def _take_back(self, request: StoredRequest, now: Moment) -> None:
        """End the lease of a granted request whose caller never came for it."""

    def _has_work(self) -> bool:
        return bool(self._requests.queue)

    def _restore_requests(self, requests: Sequence[StoredRequest], now: Moment) -> None:
        waiting = self._requests.restore(requests, now)
        time_outs = {r.id: r.asked + r.timeout_ms for r in waiting if r.timeout_ms is not None}
        self._timers.set_all(self._time_out, time_outs)
        due = now.ms + self._limits.abandon_after_ms
        self._timers.set_all(self._caller_gone, {r.id: due for r in waiting if not r.dispatched})
        # The agent-device calls that waited for these ended with the last process.
        for request in [request for request in waiting if request.want.hosted]:
            self.cancel(request.id, now, "daemon-restarted")

    def _admit(
        self, new: StoredRequest, id_taken: SimleaseError | None, now: Moment
    ) -> StoredRequest:
        verdict = (
            self._placement.unsatisfiable(new.want, now)
            or (Refusal("lease-id-taken", id_taken) if id_taken else None)
            or admission.admit(new, self._requests, self._index, self._limits)
        )
        if isinstance(verdict, Refusal):
            self._emit_rejected(new, verdict.reason)
            raise verdict.error
        for replaced in verdict:
            self.cancel(replaced.id, now)
        self._requests.add(new)
        if new.timeout_ms is not None:
            self._timers.set(self._time_out, new.id, new.asked + new.timeout_ms)
        if not new.dispatched:
            self._expect_caller(new.id, now)
            self._outcome.emit(
                "lease.requested",
                requestId=new.id,
                requestSpec=new.want,
                platform=new.want.platform,
                requester=new.requester,
                waitPolicy="no-wait" if new.no_wait else "wait",
            )
        self._plan(now)
        request = self._requests.by_id.get(new.id, new)
        if request.error is not None:
            raise SimleaseError.from_wire(request.error)
        if request.id in self._requests.waiting and (
            position := self._placement.progress(request, now).position
        ):
            self._outcome.emit("lease.queued", requestId=request.id, queuePosition=position)
        return request

    def _plan(self, now: Moment) -> None:
        """Plan if the change log has entries, or if the last plan is a second old."""
        expired = now.ms - self._planned_at >= _PLAN_LIFETIME_MS and self._has_work()
        while self._changes or expired:
            changes = list(self._changes)
            if expired or not self._continue_plan(changes, now):
                self._blocked, self._planned_at, expired = set(), now.ms, False
                self._placement.begin_plan(changes, now)
                for request in self._requests.queue.walk(self._blocked):
                    self._place(request, now)
                self._placement.end_plan(self._blocked, now)
            self._changes.clear()  # The plan knows of the changes that it made itself.
            # These come last and cause another plan, since this one may have kept room for them.
            while self._to_refuse:
                self._fail(*self._to_refuse.popleft(), now)
            for request_id in sorted(self._placement.unplaced(self._requests.no_wait)):
                request = self._requests.by_id[request_id]
                why = self._placement.why_waiting(request)
                self._fail(request, _no_wait(request, why), now)

    def _continue_plan(self, changes: list[object], now: Moment) -> bool:
        """Go on with the last plan, if no change can alter who is served first.

        Otherwise a burst of requests would look at every booting device again for each of them.
        """
        newest = None
        match changes:
            case [Admitted(request)] if self._requests.queue.ends_with(request):
                newest, changes = request, []
        actions = self._placement.continue_plan(changes, self._blocked)
        if actions is None:
            return False
        for request, action in actions:
            self._apply(request, action, now)
        if newest and self._blocked.isdisjoint((newest.want, DriverKey.of(newest.want))):
            self._place(newest, now)
        return True

    def _place(self, request: StoredRequest, now: Moment) -> None:
        match answer := self._placement.plan(request, now):
            case Blocked(scope, park):
                self._blocked.add(scope)
                if park:
                    self._requests.queue.park(request.want)
            case Refusal():
                self._to_refuse.append((request, answer))
            case _:
                self._apply(request, answer, now)

    def _apply(self, request: StoredRequest, action: object, now: Moment) -> None:
        if lease_id := self._placement.apply(request, action, now):
            self._grant(request, lease_id, now)

    def _grant(self, request: StoredRequest, lease_id: str, now: Moment) -> None:
        self._timers.clear(self._time_out, request.id)
        self._requests.grant(request, lease_id, now)

    def _fail(self, request: StoredRequest, refusal: Refusal, now: Moment) -> None:
        self._reject(request, refusal.reason, now, state="failed", error=refusal.error.to_wire())

    def _time_out(self, request_id: str, now: Moment) -> None:
        request = self._requests.by_id[request_id]
        self._fail(request, _timed_out(request, self._placement.why_waiting(request)), now)

    def _expect_caller(self, request_id: str, now: Moment) -> None:
        self._timers.set(self._caller_gone, request_id, now.ms + self._limits.abandon_after_ms)

    def _caller_gone(self, request_id: str, now: Moment) -> None:
        if request_id in self._requests.uncollected:
            self._take_back(self._requests.by_id[request_id], now)
            self._requests.collect(request_id)
        elif request_id in self._requests.waiting:
            self.cancel(request_id, now, "abandoned")

    def _reject(self, request: StoredRequest, reason: str, now: Moment, **to: Any) -> None:
        self._emit_rejected(request, reason)
        self._timers.clear(self._caller_gone, request.id)
        self._timers.clear(self._time_out, request.id)
        self._requests.settle(request, now, **to)
        self._placement.withdraw(request)

    def _emit_rejected(self, request: StoredRequest, reason: str) -> None:
        self._outcome.emit(
            "lease.declined" if request.dispatched else "lease.rejected",
            requestId=request.id,
            requester=request.requester,
            platform=request.want.platform,
            reason=reason,
        )


def _no_wait(request: StoredRequest, why: str) -> Refusal:
    message = f"No {request.want.platform} device is free: {why}."
    hint = "Leave out --no-wait to join the queue."
    return Refusal("no-wait", SimleaseError("NO_CAPACITY", message, hint=hint))


def _timed_out(request: StoredRequest, why: str) -> Refusal:
    waited = format_duration(request.timeout_ms or 0)
    message = f"No {request.want.platform} device within {waited}: {why}."
    hint = "Give a longer --timeout; `simlease status` shows who holds what."
    return Refusal("timeout", SimleaseError("QUEUE_TIMEOUT", message, hint=hint))
