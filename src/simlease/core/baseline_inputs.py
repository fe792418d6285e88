"""A scheduler's inputs that change baselines, and what follows for the requests that wait."""

from collections.abc import Callable
from typing import Any, Protocol

from msgspec.structs import replace

from simlease.contract.errors import SimleaseError
from simlease.contract.fleet import BaselineCopy
from simlease.contract.messages import NewBaseline
from simlease.contract.records import Baseline, BaselineVersion, Caller
from simlease.core.baselines import Baselines
from simlease.core.holders import team_of
from simlease.core.lease_index import LeaseIndex
from simlease.core.outcome import Moment
from simlease.core.placement import Placement, Refusal
from simlease.core.requests import Requests
from simlease.core.state import StoredBaseline, StoredRequest


class Copies(Protocol):
    """Where the files of baselines are: on a worker itself, or on a gateway's workers."""

    def why_stale(self, baseline: StoredBaseline) -> str | None: ...

    def workers_having(self, baseline_id: str) -> list[str]: ...

    def drop_unused(self, now: Moment) -> None:
        """Have the files deleted that belong to no baseline's latest version."""


class BaselineInputs:
    def __init__(
        self,
        baselines: Baselines,
        copies: Copies,
        requests: Requests,
        leases: LeaseIndex[Any],
        placement: Placement[Any],
        fail: Callable[[StoredRequest, Refusal, Moment], None],
    ) -> None:
        self.check_room = baselines.check_room
        self._baselines = baselines
        self._copies = copies
        self._requests = requests
        self._leases = leases
        self._placement = placement
        self._fail = fail

    def listing(self, caller: Caller) -> list[Baseline]:
        return list(map(self._view, self._baselines.readable(caller)))

    def begin_saving(self, baseline_id: str) -> None:
        """Until `end_saving`, files with this id are kept although no baseline has them."""
        self._baselines.being_saved.add(baseline_id)

    def end_saving(self, baseline_id: str, now: Moment) -> None:
        self._baselines.being_saved.discard(baseline_id)
        self._copies.drop_unused(now)

    def save(self, caller: Caller, new: NewBaseline, copy: BaselineCopy, now: Moment) -> Baseline:
        saved = self._baselines.add(caller, new, copy, now)
        self._changed(now)
        return self._view(saved)

    def share(self, caller: Caller, name: str, shared: bool, now: Moment) -> Baseline:
        found = self._baselines.find(caller, name, to_change=True)
        changed = self._baselines.put(replace(found, shared=shared))
        self._changed(now)
        return self._view(changed)

    def remove(self, caller: Caller, name: str, now: Moment) -> BaselineVersion:
        found = self._baselines.find(caller, name, to_change=True)
        self._baselines.remove_unless_used(found, self._leases.by_id.values())
        self._changed(now)
        return found.latest

    def remove_all(self, now: Moment) -> None:
        for baseline in list(self._baselines.by_key.values()):
            self._baselines.remove(baseline)
        self._changed(now)

    def _view(self, baseline: StoredBaseline) -> Baseline:
        ids = self._copies.workers_having(baseline.copy.id)
        shown = self._baselines.view(baseline)
        return replace(shown, worker_id=min(ids, default=None), worker_ids=sorted(ids))

    def _changed(self, now: Moment) -> None:
        """Those who wait get the latest version, or fail if they can no longer have any."""
        for request in self._requests.in_order():
            if request.dispatched or not any(want.baseline for want in request.wants):
                continue
            try:
                want, *others = self._baselines.up_to_date(request.wants, team_of(request))
            except SimleaseError as error:
                self._fail(request, Refusal("unresolvable-spec", error), now)
                continue
            if (want, *others) != request.wants:
                self._placement.withdraw(request)
                self._requests.change_wants(request, want, tuple(others))
        self._copies.drop_unused(now)
