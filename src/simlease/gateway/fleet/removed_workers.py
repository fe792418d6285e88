"""The abandoned dispatches of removed workers, which may come back and still have their leases.

They are stored under a kind of their own, since every other dispatch names a known worker.
"""

from collections.abc import Iterable

from simlease.core.outcome import Moment, Outcome
from simlease.core.timers import Timers
from simlease.gateway.fleet.state import REMOVED_DISPATCH, Effect, StoredDispatch


class RemovedDispatches:
    def __init__(self, outcome: Outcome[Effect], timers: Timers) -> None:
        self.by_id: dict[str, StoredDispatch] = {}
        self._outcome = outcome
        self._timers = timers

    def restore(self, dispatches: Iterable[StoredDispatch], until: int) -> None:
        for dispatch in dispatches:
            self.by_id[dispatch.id] = dispatch
            self._timers.set(self._forget, dispatch.id, until)

    def keep(self, dispatch: StoredDispatch, until: int) -> None:
        self.restore([dispatch], until)
        self._outcome.store(REMOVED_DISPATCH, dispatch.id, dispatch)

    def take(self, worker_id: str, now: Moment) -> list[StoredDispatch]:
        """Those of a worker that has joined again."""
        own = [dispatch for dispatch in self.by_id.values() if dispatch.worker_id == worker_id]
        for dispatch in own:
            self._timers.clear(self._forget, dispatch.id)
            self._forget(dispatch.id, now)
        return own

    def _forget(self, dispatch_id: str, now: Moment) -> None:
        del self.by_id[dispatch_id]
        self._outcome.store(REMOVED_DISPATCH, dispatch_id, None)
