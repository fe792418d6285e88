"""Places requests on workers: each goes to the best worker that has room for it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from simlease.contract.errors import SimleaseError
from simlease.contract.policy import FleetPolicy
from simlease.contract.records import Want
from simlease.core.outcome import Moment
from simlease.core.placement import Blocked, Progress, Refusal
from simlease.core.requests import Requests
from simlease.core.state import DriverKey, StoredRequest
from simlease.core.timers import Timers
from simlease.gateway.fleet.candidates import CandidateIndex, Candidates
from simlease.gateway.fleet.dispatches import Dispatches
from simlease.gateway.fleet.state import StoredDispatch
from simlease.gateway.fleet.workers import KnownWorker, Tier

_FULL_MS = 2_000
_COOLDOWN_MS = 30_000
_WORKERS_TRIED = 2
_REASONS: dict[Tier, str] = {"warm": "warm-hit", "free": "free-capacity", "soon": "no-wait"}


class Choice(NamedTuple):
    worker_id: str
    tier: Tier


class WorkerPlacement:
    def __init__(
        self,
        policy: FleetPolicy,
        workers: Mapping[str, KnownWorker],
        candidates: CandidateIndex,
        dispatches: Dispatches,
        requests: Requests,
        timers: Timers,
    ) -> None:
        self.policy = policy
        self._workers = workers
        self._candidates = candidates
        self._dispatches = dispatches
        self._requests = requests
        self._timers = timers
        self._closed: set[str] = set()
        """In this plan: workers whose shared capacity an earlier request is waiting for."""
        self._waiting_earlier: list[Candidates] = []

    def unsatisfiable(self, want: Want, now: Moment) -> Refusal | None:
        """Why no worker that is here, or likely to be back, could ever serve `want`."""
        candidates = self._candidates.of(want)
        for worker_id in candidates.able:
            broken = worker_id in candidates.tiers["broken"]
            if self._is_expected(self._workers[worker_id], now) and not broken:
                return None
        if any(self._may_be_able(worker, want, now) for worker in self._workers.values()):
            return None
        if broken_id := candidates.first("broken", ()):
            error = _all_quarantined(self._workers[broken_id], candidates)
        elif candidates.able or not any(worker.profile for worker in self._workers.values()):
            error = self._nobody_takes_requests(candidates)
        else:
            error = self._candidates.why_none_is_able(want)
        return Refusal("no-worker", error)

    def begin_plan(self, changes: Sequence[object], now: Moment) -> None:
        self._closed, self._waiting_earlier = set(), []

    def plan(self, request: StoredRequest, now: Moment) -> Choice | Blocked | Refusal:
        """A request stays here until a worker has room, since any worker may be the first."""
        candidates = self._candidates.of(request.want)
        barred = {key for key in self._closed if self._shares_capacity(key, candidates.driver)}
        for tier in ("warm", "free"):
            if worker_id := candidates.first(tier, barred):
                return Choice(worker_id, tier)
        if refusal := self.unsatisfiable(request.want, now):
            return refusal
        if not request.no_wait:
            self._waiting_earlier.append(candidates)
        elif worker_id := candidates.first("soon", barred | self._owed(candidates.driver)):
            return Choice(worker_id, "soon")
        if crowded := candidates.first("crowded", self._closed):
            self._closed.add(crowded)
        return Blocked(request.want)

    def apply(self, request: StoredRequest, action: Choice, now: Moment) -> None:
        self._requests.dequeue(request)
        worker = self._workers[action.worker_id]
        self._dispatches.send(request, worker, _REASONS[action.tier], now.ms)

    def end_plan(self, blocked: set[Want | DriverKey], now: Moment) -> None:
        self._candidates.trim(blocked)

    def continue_plan(self, changes: Sequence[object], blocked: set[Want | DriverKey]) -> None:
        """Never: dispatched requests have left the queue, so a new plan is cheap."""

    def unplaced(self, request_ids: set[str]) -> Iterable[str]:
        return request_ids

    def withdraw(self, request: StoredRequest) -> None:
        if dispatch := self._dispatches.by_request.get(request.id):
            self._dispatches.abandon(dispatch)

    def progress(self, request: StoredRequest, now: Moment) -> Progress:
        dispatch = self._dispatches.by_request.get(request.id)
        worker_id = dispatch.worker_id if dispatch else None
        if request in self._requests.queue:
            return Progress("queued", self._requests.queue.ahead_of(request) + 1, None, worker_id)
        reported = self._dispatches.progress.get(dispatch.id) if dispatch else None
        if reported is None or reported.state == "queued":
            return Progress("provisioning", None, None, worker_id)
        return Progress(reported.state, None, reported.eta_seconds, worker_id)

    def why_waiting(self, request: StoredRequest) -> str:
        if dispatch := self._dispatches.by_request.get(request.id):
            worker = self._workers[dispatch.worker_id]
            doing = "is preparing a device" if worker.reachable else "is not connected"
            return f"worker {worker.stored.label} {doing}"
        if any(self._able_now(request.want)):
            return "every worker that has one is busy"
        return "no worker that has one is connected"

    def refused(
        self, dispatch: StoredDispatch, error: SimleaseError | None, now: Moment
    ) -> Refusal | None:
        """A worker refused a waiting request, or dropped it with no error. Retry it, or fail it."""
        worker = self._workers[dispatch.worker_id]
        request = self._requests.by_id[dispatch.request_id]
        # A worker that cannot store exits. That says nothing about the request or its devices.
        if error is None or error.code in ("NO_CAPACITY", "STORE_FAILED"):
            worker.full.add(dispatch.driver)
            self._timers.set(self._end_full, worker.id, now.ms + _FULL_MS)
        elif self._another_could(request, worker, error):
            # Otherwise a worker whose devices never start would always have room, and get all.
            worker.in_cooldown.add(dispatch.driver)
            self._timers.set(self._end_cooldown, worker.id, now.ms + _COOLDOWN_MS)
            self._requests.update(request, failures=request.failures + 1)
        else:
            wire = {**error.to_wire(), "workerId": worker.id}
            return Refusal("worker-failed", SimleaseError.from_wire(wire))
        self._candidates.room_changed(worker)
        self._requests.enqueue(request.id)
        return None

    def _shares_capacity(self, worker_id: str, driver: DriverKey) -> bool:
        offer = self._workers[worker_id].offers.get(driver)
        return bool(offer and offer.memory_bytes)

    def _owed(self, driver: DriverKey) -> set[str]:
        """Workers whose next free device an earlier request could use.

        A worker that creates its devices can turn any of them into any other.
        """
        owed: set[str] = set()
        for earlier in self._waiting_earlier:
            if earlier.driver == driver:
                owed.update(earlier.tiers["soon"])
                owed.update(
                    w for w in earlier.able if self._workers[w].offers[driver].fixed is None
                )
        return owed

    def _is_expected(self, worker: KnownWorker, now: Moment) -> bool:
        here = worker.reachable or now.ms - worker.since < self.policy.away_ms
        return here and not worker.stored.drained

    def _may_be_able(self, worker: KnownWorker, want: Want, now: Moment) -> bool:
        """It has not yet said what it lends."""
        if not self._is_expected(worker, now):
            return False
        if worker.profile is not None:
            return not worker.profile.complete
        return worker.connection == "connecting" or want.platform in worker.stored.platforms

    def _able_now(self, want: Want) -> Iterable[KnownWorker]:
        able = (self._workers[worker_id] for worker_id in self._candidates.of(want).able)
        return (worker for worker in able if worker.reachable and not worker.stored.drained)

    def _another_could(self, request: StoredRequest, but: KnownWorker, why: SimleaseError) -> bool:
        if request.failures + 1 >= _WORKERS_TRIED or why.category == "conflict":
            return False
        return any(worker is not but for worker in self._able_now(request.want))

    def _nobody_takes_requests(self, candidates: Candidates) -> SimleaseError:
        if not self._workers:
            hint = "`simlease --gateway token create --role worker` shows how to add one."
            return SimleaseError("NO_CAPACITY", "No worker has joined this gateway.", hint=hint)
        return SimleaseError(
            "NO_CAPACITY",
            f"Every worker that could lend such a {candidates.driver.platform} device is drained "
            "or has been away for too long.",
            hint="`simlease --gateway worker list` shows them.",
        )

    def _end_full(self, worker_id: str, now: Moment) -> None:
        if worker := self._workers.get(worker_id):
            worker.full.clear()
            self._candidates.room_changed(worker)

    def _end_cooldown(self, worker_id: str, now: Moment) -> None:
        if worker := self._workers.get(worker_id):
            worker.in_cooldown.clear()
            self._candidates.room_changed(worker)


def _all_quarantined(worker: KnownWorker, candidates: Candidates) -> SimleaseError:
    cause = worker.fitting(candidates.able[worker.id])[0].quarantine_cause
    return SimleaseError(
        "PROVISION_FAILED",
        f"Every device that would do is quarantined. On {worker.stored.label}: {cause}",
        hint="Mend it, then run `simlease doctor --fix` on that worker.",
        workerId=worker.id,
    )
