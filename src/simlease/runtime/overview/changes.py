"""Keeps an index up to date, for as long as somebody reads it."""

import asyncio
import contextlib
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any, Generic, Protocol, TypeVar

from simlease.core.outcome import Moment
from simlease.runtime.engine import Engine

KEPT_UNREAD_MS = 300_000
_KEYS_PER_SLICE = 50


class Changes:
    """The keys whose records have changed since they were last indexed, oldest first."""

    def __init__(self) -> None:
        self._keys: OrderedDict[str, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self._keys)

    def add(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._keys[key] = None

    def take(self) -> str:
        return self._keys.popitem(last=False)[0]


class Index(Protocol):
    changes: Changes

    def refresh(self, key: str, now: Moment) -> None: ...


T = TypeVar("T", bound=Index)


class OnDemand(Generic[T]):
    """Builds an index at its first read, and drops it when unread. Until then it costs nothing."""

    def __init__(self, engine: Engine[Any], build: Callable[[], T]) -> None:
        self._engine = engine
        self._build = build
        self._index: T | None = None
        self._read_at = 0
        self._reading = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def reading(self) -> AsyncIterator[T]:
        """One reader at a time, since a reader changes the index and pauses in between."""
        async with self._reading:
            self._read_at = self._engine.now().ms
            if self._index is None:
                with self._engine.guard():
                    self._index = self._build()
                self._engine.listeners.append(self._touched)
            yield self._index

    @contextlib.asynccontextmanager
    async def current(self, index: T) -> AsyncIterator[Moment]:
        """A transaction in which the index agrees with the records.

        A backlog is indexed first, in slices between which renewals are served. A slice is at
        least as long as what came in the pause before it, so no load can make this go on for ever.
        """
        arrived = 0
        while index.changes:
            with self._engine.unsettled_read() as now:
                _refresh(index, _KEYS_PER_SLICE + arrived, now)
            if left := len(index.changes):
                await asyncio.sleep(0)
                arrived = len(index.changes) - left
        async with self._engine.transaction() as now:
            while index.changes:  # Opening it has run the timers that were due.
                _refresh(index, _KEYS_PER_SLICE, now)
            yield now

    def _touched(self, keys: set[str], now: Moment) -> None:
        assert self._index is not None
        if now.ms - self._read_at < KEPT_UNREAD_MS or self._reading.locked():
            self._index.changes.add(keys)
        else:
            self._index = None
            self._engine.listeners.remove(self._touched)


def _refresh(index: Index, most: int, now: Moment) -> None:
    for _ in range(most):
        if not index.changes:
            return
        index.refresh(index.changes.take(), now)
