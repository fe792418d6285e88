"""Runs decisions as transactions: decide, store, and only then answer or act."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, Generic, Self, TypeVar

from simlease.contract.errors import SimleaseError
from simlease.contract.events import PendingEvent
from simlease.contract.journal import Journal
from simlease.core.outcome import Moment, Outcome
from simlease.core.scheduler import Scheduler
from simlease.system.clocks import ListeningClock, wall_ms

E = TypeVar("E")

_TICK_SECONDS = 0.25
_WAKE_MS = 3_000
_DRIFT_MS = 250


class ChangeWaiter:
    """Wakes when one request, lease or device changes."""

    def __init__(self) -> None:
        self.changed = asyncio.Event()

    async def wait(self, seconds: float | None = None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.changed.wait()
        self.changed.clear()


class Engine(Generic[E]):
    """The scheduler is read and changed only inside one of the blocks that this class offers.

    Any exception there but a `SimleaseError` may have left a decision half made. It fences the
    journal, so nothing of that decision is stored and the daemon exits.
    """

    def __init__(
        self,
        scheduler: Scheduler[E, Any],
        journal: Journal,
        clock: ListeningClock,
        run_effect: Callable[[E], None],
    ) -> None:
        self.stopping = False
        """The daemon is stopping, so a closed connection does not mean that its caller hung up."""
        self.observer: Callable[[Outcome[E], Moment], Callable[[], None] | None] | None = None
        """Sees each outcome, and may return a function to call once that is stored."""
        self.listeners: list[Callable[[set[str], Moment], None]] = []
        """Each is told which keys a decision has touched, before that is stored."""
        self._scheduler = scheduler
        self._journal = journal
        self._clock = clock
        self._run_effect = run_effect
        self._offset = wall_ms() - clock.now()
        self._latest = self.now()
        self._waiters: dict[str, dict[ChangeWaiter, None]] = {}
        self._flush_due = False

    def transaction(self) -> Self:
        """`async with engine.transaction() as now:` runs one decision or read, with no `await`.

        Leaving the block, with an answer or an error, waits until all that it could show is stored.
        """
        return self

    async def __aenter__(self) -> Moment:
        self._journal.admit()
        self._commit(now := self._advance())
        return now

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None or isinstance(error, SimleaseError):
            self._commit(self._latest)
            await self._journal.settled()
        else:
            self._fence(error)

    @contextlib.contextmanager
    def deferred(self) -> Iterator[Moment]:
        """For an input that nobody awaits. Those that come together share a plan and a commit."""
        if not self._flush_due:
            self._flush_due = True
            asyncio.get_running_loop().call_soon(self._flush)
        with self.guard():
            yield self._advance()

    @contextlib.contextmanager
    def unsettled_read(self) -> Iterator[Moment]:
        """A read that does not wait for storage. Show its result only after a `transaction`."""
        self._commit(now := self._advance())
        with self.guard():
            yield now

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        """For an input that needs no time, and can be stored with the next transaction."""
        try:
            yield
        except SimleaseError:
            raise
        except Exception as error:
            self._fence(error)
            raise

    def now(self) -> Moment:
        reading = self._clock.now()
        offset = wall_ms() - reading
        # Small drifts are ignored, so that a deadline shows as the same time of day on every read.
        if abs(offset - self._offset) > _DRIFT_MS:
            self._offset = offset
        return Moment(reading, self._offset)

    @contextlib.contextmanager
    def watch(self, item_id: str) -> Iterator[ChangeWaiter]:
        waiter = ChangeWaiter()
        self._waiters.setdefault(item_id, {})[waiter] = None
        try:
            yield waiter
        finally:
            del self._waiters[item_id][waiter]
            if not self._waiters[item_id]:
                del self._waiters[item_id]

    async def run_timers(self) -> None:
        while True:
            self._clock.mark_responsive()
            await asyncio.sleep(_TICK_SECONDS)
            self._commit(self._advance())
            # A holder waits for its renewal to be stored, so a slow disk is a stall too.
            with contextlib.suppress(SimleaseError):
                await self._journal.settled()

    def _fence(self, error: BaseException) -> None:
        self._journal.fence(RuntimeError(f"a decision failed midway: {error!r}"))

    def _advance(self) -> Moment:
        now = self._latest = self.now()
        if (gap := self._clock.take_skipped()) >= _WAKE_MS:
            self._journal.commit((), [PendingEvent("daemon.woke", {"gapMs": gap})])
        try:
            self._scheduler.advance(now)
        except Exception as error:
            self._fence(error)
            raise
        return now

    def _flush(self) -> None:
        self._flush_due = False
        self._commit(self.now())

    def _commit(self, now: Moment) -> None:
        try:
            outcome = self._scheduler.conclude(now)
            report = self.observer(outcome, now) if self.observer else None
        except Exception as error:
            self._fence(error)
            raise
        if outcome.effects or report:
            then = functools.partial(self._after_commit, outcome.effects, report)
            self._journal.commit(outcome.changes.values(), outcome.events, then)
        elif outcome.changes or outcome.events:
            self._journal.commit(outcome.changes.values(), outcome.events)
        if outcome.touched:
            for listener in tuple(self.listeners):  # A listener may remove itself.
                listener(outcome.touched, now)
            # Sorted, so that a simulated run can be replayed whatever the hash seed is.
            for key in sorted(self._waiters.keys() & outcome.touched):
                for waiter in self._waiters[key]:
                    waiter.changed.set()

    def _after_commit(self, effects: list[E], report: Callable[[], None] | None) -> None:
        with self.guard():
            if report is not None:
                report()
            for effect in effects:
                self._run_effect(effect)
