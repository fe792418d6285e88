"""Which workers belong to the fleet: joining, leaving, draining and being forgotten."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from simlease.contract.errors import SimleaseError
from simlease.contract.fleet import JoiningWorker
from simlease.contract.journal import FURTHEST_CURSOR
from simlease.core.outcome import Moment, Outcome
from simlease.core.placement import ChangeLog
from simlease.gateway.fleet.candidates import CandidateIndex
from simlease.gateway.fleet.state import Effect, StoredWorker
from simlease.gateway.fleet.workers import KnownWorker

_TOKENS_KEPT = 16


class WorkerRegistry:
    def __init__(self, outcome: Outcome[Effect], changes: ChangeLog) -> None:
        self.workers: dict[str, KnownWorker] = {}
        self.candidates = CandidateIndex(self.workers, changes)
        self._outcome = outcome
        self._by_token: dict[str, str] = {}
        self._links = 0

    def restore(self, workers: Iterable[StoredWorker], now: Moment) -> None:
        for stored in workers:
            self.workers[stored.id] = KnownWorker(stored, now.ms)
            self._by_token.update(dict.fromkeys(stored.token_ids, stored.id))

    def find(self, id_or_label: str) -> KnownWorker:
        if worker := self.workers.get(id_or_label):
            return worker
        named = [worker for worker in self.workers.values() if worker.stored.label == id_or_label]
        if len(named) == 1:
            return named[0]
        problem = "Several workers are labelled" if named else "There is no worker"
        hint = "`simlease --gateway worker list` shows their ids."
        raise SimleaseError("UNKNOWN_WORKER", f"{problem} {id_or_label}.", hint=hint)

    def check_token(self, joining: JoiningWorker) -> None:
        bound = self._by_token.get(joining.token_id, joining.id)
        if bound != joining.id:
            self._outcome.emit("worker.rejected", workerId=joining.id, reason="token-bound")
            raise SimleaseError(
                "FORBIDDEN",
                f"That token belongs to worker {bound}.",
                hint="Make one for each worker with `token create --role worker`.",
            )

    def connect(self, joining: JoiningWorker, now: Moment) -> KnownWorker:
        worker = self.workers.get(joining.id)
        if worker is None:
            stored = StoredWorker(id=joining.id, label="", token_ids=(), seen_at=now.wall)
            worker = self.workers[joining.id] = KnownWorker(stored, now.ms)
        tokens = tuple(dict.fromkeys([*worker.stored.token_ids, joining.token_id]))
        self._by_token[joining.token_id] = worker.id
        self.update(worker, label=joining.label, token_ids=tokens[-_TOKENS_KEPT:])
        self._links += 1
        worker.link, worker.connection = self._links, "connecting"
        self._outcome.touched.add(worker.id)
        return worker

    def disconnect(self, worker: KnownWorker, why: str, now: Moment) -> None:
        if worker.reachable:
            worker.since = now.ms
            self.update(worker, seen_at=now.wall)
            self._outcome.emit("worker.disconnected", workerId=worker.id, reason=why)
        worker.connection = "disconnected"
        worker.in_flight.clear()
        self.candidates.room_changed(worker)
        self._outcome.touched.add(worker.id)

    def set_drained(self, worker: KnownWorker, drained: bool) -> None:
        if worker.stored.drained != drained:
            self.update(worker, drained=drained)
            self.candidates.room_changed(worker)
            self._outcome.emit(
                "worker.drain-started" if drained else "worker.drain-ended", workerId=worker.id
            )

    def update(self, worker: KnownWorker, **to: Any) -> None:
        stored = replace(worker.stored, **to)
        if stored != worker.stored:
            worker.stored = stored
            self._outcome.store("worker", worker.id, stored)

    def remove(self, worker: KnownWorker) -> None:
        del self.workers[worker.id]
        self._by_token = {token: w for token, w in self._by_token.items() if w != worker.id}
        self.candidates.gone(worker.id)
        self._outcome.store("worker", worker.id, None)
        self._outcome.store("cursor", worker.id, None)
        self._outcome.store(FURTHEST_CURSOR, worker.id, None)
        self._outcome.emit("worker.removed", workerId=worker.id)
