"""The state machine that a worker's pool and a gateway's fleet both are."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from simlease.contract.errors import SimleaseError
from simlease.contract.messages import AskForLease
from simlease.contract.policy import LeasePolicy, TeamPolicy
from simlease.contract.records import Caller
from simlease.core import admission
from simlease.core.baseline_inputs import BaselineInputs, Copies
from simlease.core.baselines import Baselines
from simlease.core.gauges import Gauges
from simlease.core.holders import holder_fields
from simlease.core.lease_index import Indexable, LeaseIndex
from simlease.core.long_waits import LongWaits
from simlease.core.matching import wants_of
from simlease.core.outcome import Moment, Outcome
from simlease.core.placement import ChangeLog, Placement, Refusal
from simlease.core.planner import Planner
from simlease.core.requests import Requests
from simlease.core.state import Download, StoredRequest
from simlease.core.teams import Teams, Use
from simlease.core.timers import Timers
from simlease.core.views import RequestViews
from simlease.core.waits import Waits

E = TypeVar("E")
L = TypeVar("L", bound=Indexable)

_PLAN_LIFETIME_MS = 1_000
"""Time alone can change a plan, as when a reset becomes overdue or a worker stays away."""
_UNSERVED_REASONS = {"ADMISSION_DENIED": "admission-denied", "ADMISSION_FAILED": "admission-failed"}


class Scheduler(ABC, Generic[E, L]):
    """Admits requests, and offers them in order to a `Placement`. `E` is an effect, `L` a lease.

    The state is private: it changes only through the public methods of this class and its
    subclass, which are the inputs. Call `advance` before each input, and `conclude` after it.
    """

    _placement: Placement[Any]
    _copies: Copies

    def __init__(
        self, policy: LeasePolicy, teams: Mapping[str, TeamPolicy], new_id: Callable[[str], str]
    ) -> None:
        self._limits = policy
        self._new_id = new_id
        self._outcome = Outcome[E]()
        self._timers = Timers()
        self._changes: ChangeLog = []
        self._teams = Teams(teams)
        self._requests = Requests(policy, self._teams, self._outcome, self._timers, self._changes)
        self._long_waits = LongWaits(
            self._requests, self._timers, self._outcome, lambda each: self._waits.why(each)
        )
        self._gauges = Gauges(self._outcome)
        self._gauges.add("queue.changed", lambda: {"depth": len(self._requests.waiting)})
        self._index = LeaseIndex[L]()
        self._baselines = Baselines(self._outcome, lambda each: self._copies.why_stale(each))
        self._watchers: Counter[str] = Counter()

    @property
    def leases(self) -> Mapping[str, L]:
        return self._index.by_id

    @cached_property
    def requests(self) -> RequestViews:
        return RequestViews(self._requests, self._placement, self._waits, self._teams)

    @cached_property
    def baselines(self) -> BaselineInputs:
        return BaselineInputs(
            self._baselines, self._copies, self._requests, self._index, self._placement, self._fail
        )

    @cached_property
    def _planner(self) -> Planner:
        return Planner(self._requests.queue, self._teams, self._placement, self._grant)

    @cached_property
    def _waits(self) -> Waits:
        return Waits(self._requests, self._index, self._teams, self._placement)

    def hosted_leases(self, owner: str) -> list[L]:
        return self._index.hosted_by(owner)

    def check_ttl(self, ttl_ms: int) -> int:
        return admission.check_ttl(ttl_ms, self._limits)

    def advance(self, now: Moment) -> None:
        self._teams.now = now.ms
        self._timers.fire(now)

    def conclude(self, now: Moment) -> Outcome[E]:
        self._plan(now)
        self._gauges.emit_changes(now)
        return self._outcome.take()

    def is_new(
        self,
        caller: Caller,
        ask: AskForLease,
        now: Moment,
        unserved: SimleaseError | None = None,
        id_taken: SimleaseError | None = None,
        downloads: tuple[Download, ...] = (),
    ) -> bool:
        """Raises as `ask` would, but queues nothing. False if the request is a repeat."""
        new, earlier = self._draft(caller, ask, now, unserved)
        if earlier is None:
            self._check(replace(new, downloads=downloads), id_taken, now)
        return earlier is None

    def ask(
        self,
        caller: Caller,
        ask: AskForLease,
        now: Moment,
        unserved: SimleaseError | None = None,
        id_taken: SimleaseError | None = None,
        priority: int | None = None,
        downloads: tuple[Download, ...] = (),
    ) -> StoredRequest:
        """Queue a request, or raise why not.

        The last four took I/O to find: two refusals, the admission command's priority, and what
        must be downloaded first.
        """
        new, earlier = self._draft(caller, ask, now, unserved)
        if priority is not None:
            new = replace(new, priority=priority)
        if downloads:
            new = replace(new, downloads=downloads)
        return earlier or self._admit(new, id_taken, now)

    def cancel(self, request_id: str, now: Moment, reason: str = "cancelled") -> None:
        request = self._requests.by_id[request_id]
        if request.state == "granted":
            raise SimleaseError(
                "REQUEST_NOT_CANCELLABLE",
                f"Request {request.id} was granted already.",
                hint=f"Run `simlease release` on {', '.join(request.lease_ids)}.",
                leaseId=request.lease_id,
                leaseIds=list(request.lease_ids),
            )
        if request.state == "waiting":
            self._reject(request, reason, now, state="cancelled")

    def cancel_all(self, now: Moment) -> None:
        for request in self._requests.in_order():
            self.cancel(request.id, now, "killed")

    def cancel_run(self, caller: Caller, run_id: str, now: Moment) -> list[str]:
        """Cancel the waiting requests of that run which the caller may change."""
        waiting = [self._requests.by_id[key] for key in self._requests.waiting]
        own = [r for r in waiting if r.run_id == run_id and caller.may_change(r.owner)]
        for request in sorted(own, key=self._requests.queue.rank):
            self.cancel(request.id, now)
        return sorted(request.id for request in own)

    def give_up(self, request_id: str, now: Moment) -> None:
        """Take back a grant that its caller has not collected, and never will."""
        if request_id in self._requests.uncollected:
            self._take_back(self._requests.by_id[request_id], now)
            self.collect(request_id)

    def watch(self, request_id: str, now: Moment) -> None:
        """The request's caller is polling or streaming it, until `unwatch`."""
        self._watchers[request_id] += 1
        self._timers.clear(self._caller_gone, request_id)
        if request_id in self._requests.waiting and self._requests.by_id[request_id].away:
            request = self._requests.update(self._requests.by_id[request_id], away=False)
            queued = request in self._requests.queue
            if queued and (refusal := self._placement.unsatisfiable(request, now)):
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
        former, self._limits = self._limits, policy
        self._requests.policy = policy
        if policy.long_wait_ms != former.long_wait_ms:
            self._long_waits.watch_all(self._requests.in_order())
        queue = self._requests.queue
        if (teams, policy.priority_step_ms) != (self._teams.policies, queue.step_ms):
            self._teams.recount(teams, self._uses())
            queue.reorder(policy.priority_step_ms)
        self._changes.append(policy)

    @abstractmethod
    def _uses(self) -> Iterable[Use]:
        """Every device that counts against a team's limit."""

    @abstractmethod
    def _take_back(self, request: StoredRequest, now: Moment) -> None:
        """End the leases of a granted request whose caller never came for it."""

    def _has_work(self) -> bool:
        return bool(self._requests.queue)

    def _restore_requests(self, requests: Sequence[StoredRequest], now: Moment) -> None:
        """Call it last, when the leases are known."""
        waiting = self._requests.restore(requests, now)
        self._teams.recount(self._teams.policies, self._uses())
        self._gauges.start_from_here()
        time_outs = {r.id: r.asked + r.timeout_ms for r in waiting if r.timeout_ms is not None}
        self._timers.set_all(self._time_out, time_outs)
        self._long_waits.watch_all(waiting)
        due = now.ms + self._limits.abandon_after_ms
        self._timers.set_all(self._caller_gone, {r.id: due for r in waiting if not r.dispatched})
        # The agent-device calls that waited for these ended with the last process.
        for request in [request for request in waiting if request.want.hosted]:
            self.cancel(request.id, now, "daemon-restarted")

    def _draft(
        self, caller: Caller, ask: AskForLease, now: Moment, unserved: SimleaseError | None
    ) -> tuple[StoredRequest, StoredRequest | None]:
        """The new request, and the earlier one that it repeats, if any."""
        wants = wants_of(ask, partial(self._baselines.with_baseline, caller))
        new = admission.new_request(caller, ask, wants, self._limits, self._teams, now)
        new = replace(new, id=self._new_id("req"), arrival=self._requests.last_arrival + 1)
        if earlier := self._requests.with_same_key(new):
            admission.check_replay(earlier, new)
        elif unserved:
            self._emit_rejected(new, _UNSERVED_REASONS.get(unserved.code, "unresolvable-spec"))
            raise unserved
        return new, earlier

    def _check(
        self, new: StoredRequest, id_taken: SimleaseError | None, now: Moment
    ) -> list[StoredRequest]:
        """Raises if the request is refused. Returns the earlier ones that it replaces."""
        team = self._teams.policy_of(new)
        verdict = (
            (None if new.downloads else self._placement.unsatisfiable(new, now))
            or (Refusal("lease-id-taken", id_taken) if id_taken else None)
            or admission.admit(new, self._requests, self._index, self._limits, team)
        )
        if isinstance(verdict, Refusal):
            self._emit_rejected(new, verdict.reason)
            raise verdict.error
        return verdict

    def _admit(
        self, new: StoredRequest, id_taken: SimleaseError | None, now: Moment
    ) -> StoredRequest:
        for replaced in self._check(new, id_taken, now):
            self.cancel(replaced.id, now)
        if self._teams.policies:
            waiting = self._requests.queue.teams_waiting(new.want.platform)
            if self._teams.name_of(new) not in waiting:
                self._teams.begins_to_wait(new, alone=not waiting)
        self._requests.add(new)
        if new.timeout_ms is not None:
            self._timers.set(self._time_out, new.id, new.asked + new.timeout_ms)
        if not new.dispatched:
            self._expect_caller(new.id, now)
            self._outcome.emit(
                "lease.requested",
                **new.event_fields,
                waitPolicy="no-wait" if new.no_wait else "wait",
                **holder_fields(new),
            )
        self._plan(now)
        request = self._requests.by_id.get(new.id, new)
        if request.error is not None:
            raise SimleaseError.from_wire(request.error)
        if request.id in self._requests.waiting:
            self._long_waits.watch(request)
        is_queued = request.id in self._requests.waiting and not request.downloads
        if is_queued and (position := self._placement.progress(request, now).position):
            self._outcome.emit(
                "lease.queued",
                requestId=request.id,
                queuePosition=position,
                cause=self._waits.why(request).cause,
                **holder_fields(request),
            )
        return request

    def _plan(self, now: Moment) -> None:
        """Plan if the change log has entries, or if the last plan is a second old."""
        planner = self._planner
        expired = now.ms - planner.planned_at >= _PLAN_LIFETIME_MS and self._has_work()
        while self._changes or expired:
            self._gauges.may_have_changed |= bool(self._changes)
            self._waits.begin_plan()
            refusals, expired = planner.plan(list(self._changes), now, afresh=expired), False
            self._changes.clear()  # The plan knows of the changes that it made itself.
            # These come last and cause another plan, since this one may have kept room for them.
            for request, refusal in refusals:
                self._fail(request, refusal, now)
            for request_id in sorted(self._placement.unplaced(self._requests.no_wait)):
                request = self._requests.by_id[request_id]
                self._fail(request, self._waits.not_waiting(request), now)

    def _grant(self, request: StoredRequest, lease_ids: Sequence[str], now: Moment) -> None:
        self._timers.clear(self._time_out, request.id)
        self._long_waits.forget(request.id)
        self._requests.grant(request, lease_ids, now)

    def _fail(self, request: StoredRequest, refusal: Refusal, now: Moment) -> None:
        self._reject(request, refusal.reason, now, state="failed", error=refusal.error.to_wire())

    def _time_out(self, request_id: str, now: Moment) -> None:
        request = self._requests.by_id[request_id]
        self._fail(request, self._waits.timed_out(request), now)

    def _expect_caller(self, request_id: str, now: Moment) -> None:
        self._timers.set(self._caller_gone, request_id, now.ms + self._limits.abandon_after_ms)

    def _caller_gone(self, request_id: str, now: Moment) -> None:
        self.give_up(request_id, now)
        if request_id in self._requests.waiting:
            self.cancel(request_id, now, "abandoned")

    def _reject(self, request: StoredRequest, reason: str, now: Moment, **to: Any) -> None:
        self._emit_rejected(request, reason)
        self._timers.clear(self._caller_gone, request.id)
        self._timers.clear(self._time_out, request.id)
        self._long_waits.forget(request.id)
        self._requests.settle(request, now, **to)
        self._placement.withdraw(request)

    def _emit_rejected(self, request: StoredRequest, reason: str) -> None:
        self._outcome.emit(
            "lease.declined" if request.dispatched else "lease.rejected",
            requestId=request.id,
            requestSpec=request.want.shown(),
            platform=request.want.platform,
            reason=reason,
            **holder_fields(request),
        )
