"""One listing of devices for many health checks."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from simlease.system.clocks import elapsed_ms
from simlease.system.tasks import Tasks

T = TypeVar("T")


class SharedListing(Generic[T]):
    def __init__(self, read: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._read = read
        self._tasks = Tasks()
        self._latest: asyncio.Task[T] | None = None
        self._began_ms = 0

    async def get(self, *, max_age_ms: int = 0) -> T:
        """Join the listing that is running, or reuse a good one that is recent enough."""
        latest = self._latest
        if latest is None or (latest.done() and not self._usable(latest, max_age_ms)):
            self._began_ms = elapsed_ms()
            latest = self._latest = self._tasks.start(self._read(), awaited=True)
        return await asyncio.shield(latest)

    def invalidate(self) -> None:
        """A device has changed, so no listing begun until now may answer a later caller."""
        self._latest = None

    async def close(self) -> None:
        await self._tasks.close()

    def _usable(self, done: asyncio.Task[T], max_age_ms: int) -> bool:
        good = not done.cancelled() and done.exception() is None
        return good and elapsed_ms() - self._began_ms < max_age_ms
