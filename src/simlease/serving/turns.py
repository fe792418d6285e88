"""The shell around pure decisions: decide, store, and only then answer or act."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Generic, Protocol, TypeVar

from simlease.contract.errors import SimleaseError
from simlease.contract.events import Fact
from simlease.contract.journal import Journal
from simlease.pool.outcome import Moment, Outcome
from simlease.system.clocks import ListeningClock, wall_ms

E = TypeVar("E")

_TICK_SECONDS = 0.25
_WAKE_MS = 3_000
_DRIFT_MS = 250


class Decider(Protocol[E]):
    def advance(self, now: Moment) -> None: ...

    def conclude(self, now: Moment) -> Outcome[E]: ...


class Bell:
    """Rings when something about one request, lease or device has changed."""

    def __init__(self) -> None:
        self.rung = asyncio.Event()

    async def wait(self, seconds: float | None = None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.rung.wait()
        self.rung.clear()


class Turns(Generic[E]):
    """`async with turns as now:` runs one decision or read, and must not await inside.

    Leaving the block, with an answer or an error, waits until all that it could show is stored.
    Any exception but a `SimleaseError` may have left a decision half made, so it fences the
    journal: nothing of that decision is stored, and the daemon exits.
    """

    def __init__(
        self,
        decider: Decider[E],
        journal: Journal,
        clock: ListeningClock,
        perform: Callable[[E], None],
    ) -> None:
        self.closing = False
        """The daemon is stopping, so it is not the caller who ends a connection."""
        self.observer: Callable[[Outcome[E], Moment], Callable[[], None] | None] | None = None
        """Sees each outcome, and may return something to call once it is stored."""
        self._decider = decider
        self._journal = journal
        self._clock = clock
        self._perform = perform
        self._offset = wall_ms() - clock.now()
        self._latest = self.now()
        self._bells: dict[str, dict[Bell, None]] = {}
        self._flush_due = False

    async def __aenter__(self) -> Moment:
        self._journal.admit()
        try:
            now = self._advance()
            self._conclude(now)
        except Exception as error:
            self._check(error)
            raise
        return now

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._check(error):
            return
        try:
            self._conclude(self._latest)
        except Exception as failure:
            self._check(failure)
            raise
        await self._journal.settled()

    def now(self) -> Moment:
        reading = self._clock.now()
        offset = wall_ms() - reading
        # Kept steady, so that a deadline is shown as the same time of day on every read.
        if abs(offset - self._offset) > _DRIFT_MS:
            self._offset = offset
        return Moment(reading, self._offset)

    @contextlib.contextmanager
    def background(self) -> Iterator[Moment]:
        """A turn for an input that nobody awaits. Those that come together share one plan."""
        if not self._flush_due:
            self._flush_due = True
            asyncio.get_running_loop().call_soon(self._flush)
        with self.guard():
            yield self._advance()

    @contextlib.contextmanager
    def bell(self, key: str) -> Iterator[Bell]:
        bell = Bell()
        self._bells.setdefault(key, {})[bell] = None
        try:
            yield bell
        finally:
            del self._bells[key][bell]
            if not self._bells[key]:
                del self._bells[key]

    async def keep_time(self) -> None:
        while True:
            self._clock.mark_responsive()
            await asyncio.sleep(_TICK_SECONDS)
            with self.guard():
                self._conclude(self._advance())
            # A holder waits for its renewal to be stored, so a slow disk is a stall too.
            with contextlib.suppress(SimleaseError):
                await self._journal.settled()

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        """Around any change of the decider's state, so that a failure midway is never stored."""
        try:
            yield
        except Exception as error:
            self._check(error)
            raise

    def _check(self, error: BaseException | None) -> bool:
        """Fence the journal if `error` is unexpected. Returns whether it was."""
        if error is None or isinstance(error, SimleaseError):
            return False
        self._journal.fence(RuntimeError(f"a decision failed midway: {error!r}"))
        return True

    def _advance(self) -> Moment:
        now = self._latest = self.now()
        if (gap := self._clock.take_skipped()) >= _WAKE_MS:
            self._journal.commit((), [Fact("daemon.woke", {"gapMs": gap})])
        self._decider.advance(now)
        return now

    def _flush(self) -> None:
        self._flush_due = False
        with self.guard():
            self._conclude(self.now())

    def _conclude(self, now: Moment) -> None:
        outcome = self._decider.conclude(now)
        tell = self.observer(outcome, now) if self.observer else None
        if outcome.effects or tell:
            then = functools.partial(self._act, outcome.effects, tell)
            self._journal.commit(outcome.changes.values(), outcome.facts, then)
        elif outcome.changes or outcome.facts:
            self._journal.commit(outcome.changes.values(), outcome.facts)
        if outcome.touched:
            # In an order that no hash seed changes, so that a simulated run can be replayed.
            for key in sorted(self._bells.keys() & outcome.touched):
                for bell in self._bells[key]:
                    bell.rung.set()

    def _act(self, effects: list[E], tell: Callable[[], None] | None) -> None:
        with self.guard():
            if tell is not None:
                tell()
            for effect in effects:
                self._perform(effect)
