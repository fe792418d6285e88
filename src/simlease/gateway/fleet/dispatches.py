"""Requests that were sent to a worker. Each is with one worker at a time, and that is stored."""

from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from simlease.contract import fleet
from simlease.core.outcome import Outcome
from simlease.core.state import DriverKey, StoredRequest
from simlease.gateway.fleet.candidates import CandidateIndex
from simlease.gateway.fleet.state import Effect, SendAbandon, SendDispatch, StoredDispatch
from simlease.gateway.fleet.workers import KnownWorker


class Dispatches:
    def __init__(
        self,
        workers: Mapping[str, KnownWorker],
        candidates: CandidateIndex,
        outcome: Outcome[Effect],
        new_id: Callable[[str], str],
    ) -> None:
        self.by_id: dict[str, StoredDispatch] = {}
        self.by_request: dict[str, StoredDispatch] = {}
        """Those that are not abandoned."""
        self.progress: dict[str, fleet.Progress] = {}
        self.sent: dict[str, int] = {}
        """When each was sent, if this process sent it."""
        self._workers = workers
        self._candidates = candidates
        self._outcome = outcome
        self._new_id = new_id

    def restore(self, dispatches: Iterable[StoredDispatch]) -> None:
        for dispatch in dispatches:
            self._index(dispatch)

    def on(self, worker: KnownWorker) -> list[StoredDispatch]:
        return [self.by_id[dispatch_id] for dispatch_id in sorted(worker.dispatch_ids)]

    def find(self, worker: KnownWorker, dispatch_id: str) -> StoredDispatch | None:
        return self.by_id[dispatch_id] if dispatch_id in worker.dispatch_ids else None

    def is_abandoning(self, lease_id: str, worker_id: str | None = None) -> bool:
        """The lease has left the index, but its worker has yet to say that it has ended."""
        return any(
            each.abandoned and each.lease_id == lease_id and worker_id in (None, each.worker_id)
            for each in self.by_id.values()
        )

    def send(self, request: StoredRequest, worker: KnownWorker, reason: str, now: int) -> None:
        if earlier := self.by_request.get(request.id):
            self.abandon(earlier)
        dispatch = StoredDispatch(
            id=f"{request.id}.{self._new_id('try')}",
            worker_id=worker.id,
            lease_id=request.chosen_id or f"{worker.id}.{self._new_id('lse')}",
            driver=DriverKey.of(request.want),
        )
        self._put(dispatch)
        self.sent[dispatch.id] = now
        worker.in_flight[dispatch.id] = dispatch.driver
        self._candidates.room_changed(worker)
        message = fleet.Dispatch(
            id=dispatch.id,
            lease_id=dispatch.lease_id,
            requester=request.requester,
            want=request.want,
            ttl_ms=request.ttl_ms,
            label=request.label,
        )
        self._outcome.effects.append(SendDispatch(worker.id, worker.link, request.owner, message))
        self._outcome.emit(
            "request.dispatched", requestId=request.id, workerId=worker.id, reason=reason
        )

    def under_way(self, dispatch: StoredDispatch, progress: fleet.Progress) -> None:
        self.progress[dispatch.id] = progress
        self._answered(dispatch)
        self._outcome.touched.add(dispatch.request_id)

    def abandon(self, dispatch: StoredDispatch) -> None:
        """Have the worker cancel it or release its lease. A gateway ends no lease otherwise."""
        if self.by_request.get(dispatch.request_id) == dispatch:
            del self.by_request[dispatch.request_id]
        self._put(replace(dispatch, abandoned=True))
        self.send_abandon(dispatch)

    def send_abandon(self, dispatch: StoredDispatch) -> None:
        """If the worker is away, this is called again after its next first report."""
        worker = self._workers[dispatch.worker_id]
        if worker.reachable:
            abandon = fleet.Abandon(dispatch.id, dispatch.lease_id)
            self._outcome.effects.append(SendAbandon(worker.id, worker.link, abandon))

    def close(self, dispatch: StoredDispatch) -> None:
        """The worker has granted, refused or dropped it."""
        self._answered(dispatch)
        if not self.by_id.pop(dispatch.id).abandoned:
            del self.by_request[dispatch.request_id]
        self.progress.pop(dispatch.id, None)
        self.sent.pop(dispatch.id, None)
        self._workers[dispatch.worker_id].dispatch_ids.remove(dispatch.id)
        self._outcome.store("dispatch", dispatch.id, None)
        self._outcome.touched.add(dispatch.request_id)

    def _answered(self, dispatch: StoredDispatch) -> None:
        worker = self._workers[dispatch.worker_id]
        if worker.in_flight.pop(dispatch.id, None):
            self._candidates.room_changed(worker)

    def _put(self, dispatch: StoredDispatch) -> None:
        self._index(dispatch)
        self._outcome.store("dispatch", dispatch.id, dispatch)
        self._outcome.touched.add(dispatch.request_id)

    def _index(self, dispatch: StoredDispatch) -> None:
        self.by_id[dispatch.id] = dispatch
        self._workers[dispatch.worker_id].dispatch_ids.add(dispatch.id)
        if not dispatch.abandoned:
            self.by_request[dispatch.request_id] = dispatch
