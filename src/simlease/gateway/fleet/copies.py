"""Which workers have the files of this gateway's baselines, as far as they have reported."""

from collections.abc import Iterable, Mapping

from simlease.contract.records import Want
from simlease.core.baselines import Baselines, starting_from
from simlease.core.matching import why_stale
from simlease.core.outcome import Moment, Outcome
from simlease.core.state import DriverKey, StoredBaseline
from simlease.gateway.fleet.candidates import CandidateIndex
from simlease.gateway.fleet.state import DropBaseline, Effect
from simlease.gateway.fleet.workers import KnownWorker


class WorkerCopies:
    def __init__(
        self,
        baselines: Baselines,
        workers: Mapping[str, KnownWorker],
        candidates: CandidateIndex,
        outcome: Outcome[Effect],
    ) -> None:
        self._baselines = baselines
        self._workers = workers
        self._candidates = candidates
        self._outcome = outcome

    def drop_unused(self, now: Moment) -> None:
        """A worker that is away is told when it next reports what it has."""
        self.drop_unused_on(self._workers.values())

    def drop_unused_on(self, workers: Iterable[KnownWorker]) -> None:
        having = [worker for worker in workers if worker.baselines and worker.reachable]
        in_use = self._baselines.ids_in_use() if having else set()
        for worker in having:
            for baseline_id in sorted(set(worker.baselines) - in_use):
                self._outcome.effects.append(DropBaseline(worker.id, worker.link, baseline_id))

    def why_stale(self, baseline: StoredBaseline) -> str | None:
        spec, having = baseline.copy.spec, self._candidates.having(baseline.copy.id)
        if not having:
            all_known = all(worker.profile for worker in self._workers.values())
            return "no worker has a copy" if all_known else None
        offer = having[0].offers.get(DriverKey.of(spec))
        if baseline.latest.portable or offer is None:
            return None
        return why_stale(starting_from(Want(spec.platform), baseline), offer, baseline.copy.build)

    def workers_having(self, baseline_id: str) -> list[str]:
        return [worker.id for worker in self._candidates.having(baseline_id)]
