"""Places requests on workers: each goes to the best worker that has room for it.

A group is sent only when there is room for all of its members. Until then the room that it has
found is set aside in each plan, and no worker knows of it.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from simlease.contract.errors import SimleaseError
from simlease.contract.records import Want
from simlease.core.groups import Machine, Slot, assign, give_back
from simlease.core.matching import Fit
from simlease.core.outcome import Moment
from simlease.core.placement import BEHIND_GROUP, Blocked, Progress, Refusal, Scope, Wait
from simlease.core.requests import Requests
from simlease.core.state import Demand, DriverKey, StoredRequest
from simlease.core.timers import Timers
from simlease.gateway.fleet import machines
from simlease.gateway.fleet.candidates import CandidateIndex, Candidates
from simlease.gateway.fleet.dispatches import Choice, Dispatches
from simlease.gateway.fleet.prospects import Prospects
from simlease.gateway.fleet.state import StoredDispatch
from simlease.gateway.fleet.workers import KnownWorker, Tier

_FULL_MS = 2_000
_COOLDOWN_MS = 30_000
_WITH_ROOM: tuple[Tier, ...] = ("warm", "free", "pressed")


class _Gathered(NamedTuple):
    found: int
    missing: Want


class WorkerPlacement:
    def __init__(
        self,
        workers: Mapping[str, KnownWorker],
        candidates: CandidateIndex,
        prospects: Prospects,
        dispatches: Dispatches,
        requests: Requests,
        timers: Timers,
    ) -> None:
        self._workers = workers
        self._candidates = candidates
        self._prospects = prospects
        self._dispatches = dispatches
        self._requests = requests
        self._timers = timers
        self.leases_in_the_way = prospects.leases_in_the_way
        self.begin_plan((), Moment(0))

    def unsatisfiable(self, request: StoredRequest, now: Moment) -> Refusal | None:
        return self._prospects.unsatisfiable(request.wants, now)

    def begin_plan(self, changes: Sequence[object], now: Moment) -> None:
        self._closed: set[str] = set()
        """Workers whose shared capacity an earlier request is waiting for."""
        self._waiting_earlier: list[Candidates] = []
        self._partly_set_aside: dict[str, Machine] = {}
        """What is left of each worker on which a group has room set aside."""
        self._gathered: dict[str, _Gathered] = {}
        self._waits: dict[Demand, Wait] = {}

    def plan(self, request: StoredRequest, now: Moment) -> list[Choice] | Blocked | Refusal:
        """A request stays here until a worker has room, since any worker may be the first."""
        if not all(map(self._prospects.has_baseline_at_hand, request.wants)):
            return self.unsatisfiable(request, now) or Blocked(request.demand)
        if request.others:
            return self._plan_group(request, now)
        candidates = self._candidates.of(request.want)
        barred = self._barred(candidates.driver)
        left = [m for key, m in self._partly_set_aside.items() if key not in barred]
        barred.update(self._partly_set_aside)
        for tier in _WITH_ROOM:
            if worker_id := candidates.first(tier, barred):
                return [Choice(worker_id, tier)]
        options = [(each, candidates.able[each.id]) for each in left if each.id in candidates.able]
        if options and (slot := assign([request.want], lambda want: options)[0]):
            return [self._choice(request.want, slot, named=True)]
        if refusal := self.unsatisfiable(request, now):
            return refusal
        if not request.no_wait:
            self._waiting_earlier.append(candidates)
        elif worker_id := candidates.first("soon", barred | self._owed(candidates.driver)):
            return [Choice(worker_id, "soon")]
        self._close_crowded(candidates)
        return Blocked(request.want)

    def apply(self, request: StoredRequest, action: list[Choice], now: Moment) -> Sequence[str]:
        if action:  # Setting room aside takes no action.
            self._requests.dequeue(request)
            self._dispatches.send(request, action, now.ms)
        return ()

    def end_plan(self, blocked: set[Scope], now: Moment) -> None:
        members = (scope for scope in blocked if type(scope) is tuple)
        self._candidates.trim(blocked.union(*members))

    def continue_plan(self, changes: Sequence[object], blocked: set[Scope]) -> None:
        """Never: dispatched requests have left the queue, so a new plan is cheap."""

    def unplaced(self, request_ids: set[str]) -> Iterable[str]:
        return request_ids

    def withdraw(self, request: StoredRequest) -> None:
        self._dispatches.abandon_all(request.id)

    def requeue(self, request_id: str) -> None:
        """A group gives up its other members, since two that each kept some could deadlock."""
        if request_id in self._requests.waiting and self._requests.by_id[request_id].others:
            self._dispatches.abandon_all(request_id)
        self._requests.enqueue(request_id)

    def progress(self, request: StoredRequest, now: Moment) -> Progress:
        dispatch = self._dispatches.awaited(request.id)
        worker_id = dispatch.worker_id if dispatch else None
        if request in self._requests.queue:
            return Progress("queued", self._requests.queue.ahead_of(request) + 1, None, worker_id)
        reported = self._dispatches.progress.get(dispatch.id) if dispatch else None
        if reported is None or reported.state == "queued":
            return Progress("provisioning", None, None, worker_id)
        return Progress(reported.state, None, reported.eta_seconds, worker_id)

    def why_waiting(self, request: StoredRequest) -> Wait:
        if dispatch := self._dispatches.awaited(request.id):
            worker = self._workers[dispatch.worker_id]
            if worker.reachable:
                return Wait("starting", f"worker {worker.stored.label} is preparing a device")
            return Wait("away", f"worker {worker.stored.label} is not connected")
        if gathered := self._gathered.get(request.id):
            wait = self._prospects.why_waiting(gathered.missing)
            has = f"{gathered.found} of its {request.size} devices are set aside; "
            return wait._replace(reason=has + wait.reason) if gathered.found else wait
        if request.demand not in self._waits:
            self._waits[request.demand] = self._why_queued(request)
        return self._waits[request.demand]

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
        elif self._another_could(request, dispatch, error):
            # Otherwise a worker whose devices never start would always have room, and get all.
            worker.in_cooldown.add(dispatch.driver)
            self._timers.set(self._end_cooldown, worker.id, now.ms + _COOLDOWN_MS)
            self._requests.update(request, failures=request.failures + 1)
        else:
            wire = {**error.to_wire(), "workerId": worker.id}
            return Refusal("worker-failed", SimleaseError.from_wire(wire))
        self._candidates.room_changed(worker)
        self.requeue(request.id)
        return None

    def _plan_group(self, group: StoredRequest, now: Moment) -> list[Choice] | Blocked | Refusal:
        wants, seen = group.wants, dict(self._partly_set_aside)
        owed = None
        if group.no_wait:
            owed = set().union(*(self._owed(DriverKey.of(want)) for want in wants))
        slots = assign(wants, lambda want: self._options(want, seen, owed))
        found = [slot for slot in slots if slot]
        if len(found) == group.size:
            # Each worker picks a device by itself, and might pick one that is meant for another.
            mixed = len(set(wants)) > 1
            return [
                self._choice(want, slot, named=mixed or slot.machine.id in self._partly_set_aside)
                for want, slot in zip(wants, found, strict=True)
            ]
        # Room is not kept idle for a group that has to wait for a drain or a repair anyway.
        if group.no_wait or not self._prospects.fits_in_service(wants):
            give_back(slots)
            return self.unsatisfiable(group, now) or Blocked(wants)
        self._partly_set_aside.update({slot.machine.id: slot.machine for slot in found})
        missing = dict.fromkeys(want for want, slot in zip(wants, slots, strict=True) if not slot)
        for candidates in map(self._candidates.of, missing):
            self._waiting_earlier.append(candidates)
            self._close_crowded(candidates)
        self._gathered[group.id] = _Gathered(len(found), next(iter(missing)))
        return Blocked(wants, set_aside=[] if found else None)

    def _options(
        self, want: Want, seen: dict[str, Machine], owed: set[str] | None
    ) -> Iterator[tuple[Machine, Fit]]:
        """Given `owed`, devices that are being reset on other workers than those count too."""
        candidates = self._candidates.of(want)
        barred = self._barred(candidates.driver)
        tiers = _WITH_ROOM if owed is None else (*_WITH_ROOM, "soon")
        for key in itertools.chain.from_iterable(candidates.tiers[tier] for tier in tiers):
            if key not in barred:
                if key not in seen:
                    soon = owed is not None and key not in owed
                    seen[key] = machines.as_it_is(self._workers[key], soon=soon)
                yield seen[key], candidates.able[key]

    def _choice(self, want: Want, slot: Slot, *, named: bool) -> Choice:
        key, tiers = slot.machine.id, self._candidates.of(want).tiers
        name = slot.device.name if named and slot.device else None
        return Choice(key, "warm" if key in tiers["warm"] else "free", name)

    def _why_queued(self, request: StoredRequest) -> Wait:
        for want in request.wants:
            if not self._prospects.has_baseline_at_hand(want):
                return self._prospects.why_waiting(want)
        if request.others and not self._prospects.fits_in_service(request.wants):
            return self._prospects.why_out_of_service(request.wants)
        tiers = [self._candidates.of(want).tiers for want in request.wants]
        with_room = [set().union(*(each[tier] for tier in _WITH_ROOM)) for each in tiers]
        member = min(range(request.size), key=lambda member: len(with_room[member]))
        wait = self._prospects.why_waiting(request.wants[member])
        if with_room[member] & self._partly_set_aside.keys():
            return Wait("group", BEHIND_GROUP, wait.slots)
        return wait

    def _close_crowded(self, candidates: Candidates) -> None:
        """Later requests for other platforms must not take the shared capacity as it comes free."""
        if crowded := candidates.first("crowded", self._closed):
            self._closed.add(crowded)
        for key, machine in self._partly_set_aside.items():
            if fit := candidates.able.get(key):
                wanted = candidates.driver, fit.best.spec
                if machine.slots_left(*wanted) > 0 and machine.is_crowded(*wanted):
                    self._closed.add(key)

    def _barred(self, driver: DriverKey) -> set[str]:
        offers = ((key, self._workers[key].offers.get(driver)) for key in self._closed)
        return {key for key, offer in offers if offer and offer.memory_bytes}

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

    def _another_could(
        self, request: StoredRequest, failed: StoredDispatch, why: SimleaseError
    ) -> bool:
        """A request gets one more try for each of its devices."""
        if request.failures >= request.size or why.category == "conflict":
            return False
        able = self._prospects.able_now(request.wants[failed.member or 0])
        return any(worker.id != failed.worker_id for worker in able)

    def _end_full(self, worker_id: str, now: Moment) -> None:
        if worker := self._workers.get(worker_id):
            worker.full.clear()
            self._candidates.room_changed(worker)

    def _end_cooldown(self, worker_id: str, now: Moment) -> None:
        if worker := self._workers.get(worker_id):
            worker.in_cooldown.clear()
            self._candidates.room_changed(worker)
