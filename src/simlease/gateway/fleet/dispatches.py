"""Requests that were sent to workers. Each device is asked of one worker, and that is stored."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from simlease.contract import fleet
from simlease.core.baselines import Baselines, key_of
from simlease.core.holders import team_of
from simlease.core.lease_index import IdsByKey
from simlease.core.outcome import Moment, Outcome
from simlease.core.state import DriverKey, StoredRequest
from simlease.core.teams import Teams, request_use_id
from simlease.core.timers import Timers
from simlease.gateway.fleet.candidates import CandidateIndex
from simlease.gateway.fleet.removed_workers import RemovedDispatches
from simlease.gateway.fleet.state import (
    Effect,
    SendAbandon,
    SendDispatch,
    SendRenew,
    StoredDispatch,
)
from simlease.gateway.fleet.workers import KnownWorker, Tier

_REASONS: dict[Tier, str] = {
    "warm": "warm-hit",
    "free": "free-capacity",
    "pressed": "free-capacity",
    "soon": "no-wait",
}


class Choice(NamedTuple):
    worker_id: str
    tier: Tier
    device_name: str | None = None


class Dispatches:
    def __init__(
        self,
        workers: Mapping[str, KnownWorker],
        candidates: CandidateIndex,
        teams: Teams,
        baselines: Baselines,
        max_hold_ms: Callable[[StoredRequest], int | None],
        outcome: Outcome[Effect],
        timers: Timers,
        new_id: Callable[[str], str],
    ) -> None:
        self.by_id: dict[str, StoredDispatch] = {}
        self.by_request = IdsByKey[str]()
        """Those that are not abandoned."""
        self.granted: dict[str, fleet.LeaseReport] = {}
        """Members that their workers have granted. No caller sees them until all are."""
        self.progress: dict[str, fleet.Progress] = {}
        self.sent: dict[str, int] = {}
        """When each was sent, if this process sent it."""
        self.removed = RemovedDispatches(outcome, timers)
        self._workers = workers
        self._candidates = candidates
        self._teams = teams
        self._baselines = baselines
        self._max_hold_ms = max_hold_ms
        self._outcome = outcome
        self._timers = timers
        self._new_id = new_id

    def restore(self, dispatches: Iterable[StoredDispatch]) -> None:
        for dispatch in dispatches:
            self._index(dispatch)

    def on(self, worker: KnownWorker) -> Iterator[StoredDispatch]:
        """Each as it is when it is reached, since what is done to one member affects the rest."""
        return map(self.by_id.__getitem__, sorted(worker.dispatch_ids))

    def find(self, worker: KnownWorker, dispatch_id: str) -> StoredDispatch | None:
        return self.by_id[dispatch_id] if dispatch_id in worker.dispatch_ids else None

    def is_abandoning(self, lease_id: str, worker_id: str | None = None) -> bool:
        """The lease has left the index, but its worker has yet to say that it has ended."""
        return any(
            each.abandoned and each.lease_id == lease_id and worker_id in (None, each.worker_id)
            for each in (*self.by_id.values(), *self.removed.by_id.values())
        )

    def of(self, request_id: str) -> list[StoredDispatch]:
        dispatches = map(self.by_id.__getitem__, self.by_request.of(request_id))
        return sorted(dispatches, key=lambda dispatch: dispatch.member or 0)

    def awaited(self, request_id: str) -> StoredDispatch | None:
        """The first of a request's dispatches that is not granted, or whose worker is away."""
        for dispatch in self.of(request_id):
            if dispatch.id not in self.granted or not self._workers[dispatch.worker_id].reachable:
                return dispatch
        return None

    def send(self, request: StoredRequest, choices: Sequence[Choice], now: int) -> None:
        self.abandon_all(request.id)
        for member, (want, choice) in enumerate(zip(request.wants, choices, strict=True)):
            worker = self._workers[choice.worker_id]
            dispatch = StoredDispatch(
                id=f"{request.id}.{self._new_id('try')}",
                worker_id=worker.id,
                lease_id=request.chosen_id or f"{worker.id}.{self._new_id('lse')}",
                driver=DriverKey.of(want),
                member=member if request.others else None,
            )
            self._put(dispatch)
            self._teams.began(use_id(dispatch), request, want.platform)
            self.sent[dispatch.id] = now
            worker.in_flight[dispatch.id] = dispatch.driver
            self._candidates.room_changed(worker)
            message = fleet.Dispatch(
                id=dispatch.id,
                lease_id=dispatch.lease_id,
                requester=request.requester,
                want=replace(want, model=choice.device_name or want.model),
                ttl_ms=request.ttl_ms,
                label=request.label,
                team=team_of(request),
                token_label=request.token_label,
                run_id=request.run_id,
                max_hold_ms=self._max_hold_ms(request),
            )
            copy = None
            if want.baseline and want.baseline.id not in worker.baselines:
                copy = self._baselines.by_key[key_of(want.baseline)].copy
            effect = SendDispatch(worker.id, worker.link, request.owner, message, copy)
            self._outcome.effects.append(effect)
            reason = _REASONS[choice.tier]
            self._outcome.emit(
                "request.dispatched", requestId=request.id, workerId=worker.id, reason=reason
            )

    def keep(self, dispatch: StoredDispatch, report: fleet.LeaseReport, now: int) -> None:
        """Renew a granted member until its group is complete. Each renewal is reported again."""
        self.granted[dispatch.id] = report
        self._answered(dispatch)
        self._timers.set(self._renew, dispatch.id, now + max(report.lease.remaining_ms // 3, 1))
        self._outcome.touched.add(dispatch.request_id)

    def keeping(self, worker: KnownWorker, lease_id: str) -> StoredDispatch | None:
        kept = (self.by_id[key] for key in worker.dispatch_ids if key in self.granted)
        return next((dispatch for dispatch in kept if dispatch.lease_id == lease_id), None)

    def under_way(self, dispatch: StoredDispatch, progress: fleet.Progress) -> None:
        self.progress[dispatch.id] = progress
        self._answered(dispatch)
        self._outcome.touched.add(dispatch.request_id)

    def abandon(self, dispatch: StoredDispatch) -> None:
        """Have the worker cancel it or release its lease. A gateway ends no lease otherwise."""
        self._no_longer_awaited(dispatch)
        self._put(replace(dispatch, abandoned=True))
        self.send_abandon(dispatch)

    def abandon_all(self, request_id: str) -> None:
        for dispatch in self.of(request_id):
            self.abandon(dispatch)

    def send_abandon(self, dispatch: StoredDispatch) -> None:
        """If the worker is away, this is called again after its next first report."""
        worker = self._workers[dispatch.worker_id]
        if worker.reachable:
            abandon = fleet.Abandon(dispatch.id, dispatch.lease_id)
            self._outcome.effects.append(SendAbandon(worker.id, worker.link, abandon))

    def close(self, dispatch: StoredDispatch) -> None:
        """The worker has granted, refused or dropped it."""
        self._answered(dispatch)
        self._no_longer_awaited(self.by_id.pop(dispatch.id))
        self.progress.pop(dispatch.id, None)
        self.sent.pop(dispatch.id, None)
        self._workers[dispatch.worker_id].dispatch_ids.remove(dispatch.id)
        self._outcome.store(dispatch.kind, dispatch.id, None)
        self._outcome.touched.add(dispatch.request_id)

    def _no_longer_awaited(self, dispatch: StoredDispatch) -> None:
        if dispatch.id in self.by_request.get(dispatch.request_id, ()):
            self.by_request.remove(dispatch.request_id, dispatch.id)
            self._teams.ended(use_id(dispatch))
            self.granted.pop(dispatch.id, None)
            self._timers.clear(self._renew, dispatch.id)

    def _renew(self, dispatch_id: str, now: Moment) -> None:
        dispatch = self.by_id[dispatch_id]
        if (worker := self._workers[dispatch.worker_id]).reachable:
            self._outcome.effects.append(SendRenew(worker.id, worker.link, dispatch.lease_id))

    def _answered(self, dispatch: StoredDispatch) -> None:
        worker = self._workers[dispatch.worker_id]
        if worker.in_flight.pop(dispatch.id, None):
            self._candidates.room_changed(worker)

    def _put(self, dispatch: StoredDispatch) -> None:
        self._index(dispatch)
        self._outcome.store(dispatch.kind, dispatch.id, dispatch)
        self._outcome.touched.add(dispatch.request_id)

    def _index(self, dispatch: StoredDispatch) -> None:
        self.by_id[dispatch.id] = dispatch
        self._workers[dispatch.worker_id].dispatch_ids.add(dispatch.id)
        if not dispatch.abandoned:
            self.by_request.add(dispatch.request_id, dispatch.id)


def use_id(dispatch: StoredDispatch) -> str:
    """By which its device counts for a team. A request for one device counts at most once."""
    return request_use_id(dispatch.request_id) if dispatch.member is None else dispatch.id
