"""The records of the baselines whose files are on this machine."""

from collections.abc import Callable

from simlease.contract.errors import SimleaseError
from simlease.contract.records import BaselineVersion, Want
from simlease.core.baselines import Baselines, starting_from
from simlease.core.matching import why_stale
from simlease.core.outcome import Moment, Outcome
from simlease.core.placement import Refusal
from simlease.core.requests import Requests
from simlease.core.state import DriverKey, StoredBaseline, StoredRequest
from simlease.worker.pool.inventory import Inventory
from simlease.worker.pool.lifecycle import Lifecycle
from simlease.worker.pool.state import DeleteCopy, Effect, StoredCopy


class LocalCopies:
    def __init__(
        self,
        baselines: Baselines,
        inventory: Inventory,
        lifecycle: Lifecycle,
        requests: Requests,
        outcome: Outcome[Effect],
        fail: Callable[[StoredRequest, Refusal, Moment], None],
    ) -> None:
        self._baselines = baselines
        self._inventory = inventory
        self._lifecycle = lifecycle
        self._requests = requests
        self._outcome = outcome
        self._fail = fail

    def add(self, copy: StoredCopy) -> None:
        self._inventory.copies[copy.copy.id] = copy
        self._outcome.store("baseline-copy", copy.copy.id, copy)

    def drop(self, baseline_id: str, now: Moment) -> None:
        self._inventory.drop_copy(baseline_id)
        self._outcome.store("baseline-copy", baseline_id, None)
        self._outcome.effects.append(DeleteCopy(baseline_id))
        for request in self._requests.in_order():
            if (baseline := request.want.baseline) and baseline.id == baseline_id:
                self._fail(request, Refusal("unresolvable-spec", no_copy(baseline)), now)
        for device in list(self._inventory.by_id.values()):
            if (baseline := device.handle.setup.baseline) and baseline.id == baseline_id:
                self._lifecycle.lose_baseline(device, now)

    def drop_unused(self, now: Moment) -> None:
        """Of the worker's own baselines. A gateway says when to drop one of its."""
        own = {key for key, each in self._inventory.copies.items() if not each.owner_prefix}
        for baseline_id in sorted(own - self._baselines.ids_in_use()):
            self.drop(baseline_id, now)

    def why_stale(self, baseline: StoredBaseline) -> str | None:
        spec = baseline.copy.spec
        offer = self._inventory.offer(DriverKey.of(spec))
        want = starting_from(Want(spec.platform), baseline)
        return why_stale(want, offer, baseline.copy.build) if offer else None

    def workers_having(self, baseline_id: str) -> list[str]:
        return []


def no_copy(baseline: BaselineVersion) -> SimleaseError:
    """For a dispatch. On NO_CAPACITY its gateway tries again, with the version that is current."""
    message = f"This worker has no copy of version {baseline.version} of {baseline.name}."
    return SimleaseError("NO_CAPACITY", message)
