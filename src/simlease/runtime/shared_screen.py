"""One source of a lease's frames, shared by all who watch it in this process.

On a worker the source is the device, and on a gateway it is the worker. Only the latest frame is
kept, and the source is asked for another only while a subscriber waits for one. So a slow
subscriber skips frames, and if all are slow, those frames are never made.
"""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, NamedTuple

from simlease.contract.errors import SimleaseError, presentable
from simlease.contract.screens import VIEWERS_PER_LEASE, ScreenState
from simlease.system.tasks import Tasks

_TIMER_SECONDS = 0.002
"""The event loop's timers are no finer than this."""


class Frame(NamedTuple):
    jpeg: bytes
    at: float
    """When it arrived, by the event loop's clock."""
    url: str | None = None
    """On a worker: the address of the browser's tab that it shows."""


class SharedScreen:
    def __init__(self, source: Callable[["SharedScreen"], Coroutine[Any, Any, None]]) -> None:
        """`source` runs while there are subscribers. What it raises ends their subscriptions."""
        self.frame: Frame | None = None
        self.state: ScreenState | None = None
        self._source = source
        self._running: asyncio.Task[None] | None = None
        self._subscribers: set[Subscription] = set()
        self._demand = asyncio.Event()
        self._pace = _Pace()
        self._closed: Exception | None = None
        self._tasks = Tasks()

    @property
    def fps(self) -> float:
        """The highest rate that is asked for, or 0 if nobody subscribes."""
        return max((each.fps for each in self._subscribers), default=0)

    @contextlib.asynccontextmanager
    async def subscribe(
        self, fps: float, *, is_viewer: bool = True
    ) -> AsyncIterator["Subscription"]:
        """Only viewers are limited in number, so that they cannot crowd out a recording."""
        if self._closed is not None:
            raise self._closed
        if is_viewer and sum(each.is_viewer for each in self._subscribers) >= VIEWERS_PER_LEASE:
            message = f"This lease already has {VIEWERS_PER_LEASE} viewers."
            raise SimleaseError("DEVICE_BUSY", message, hint="Close one of them.")
        self._subscribers.add(subscription := Subscription(self, fps, is_viewer))
        if self._running is None:
            self._running = self._tasks.start(self._run())
        try:
            yield subscription
        finally:
            self._subscribers.discard(subscription)
            if not self._subscribers:
                self._stop()

    async def close(self, error: Exception) -> None:
        """End every subscription with `error`, and wait until the source has cleaned up."""
        self._closed = self._closed or error
        self._fail(error)
        await self._tasks.close()

    async def wanted(self) -> None:
        """For the source: returns when it is time for another frame."""
        while True:
            self._demand.clear()
            is_awaited = any(each.is_waiting for each in self._subscribers)
            left = self._pace.left(self.fps) if is_awaited else None
            if left == 0:
                return self._pace.step(self.fps)
            # A newcomer cuts the pause short, since it may want a higher rate.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await self._demand.wait()

    def show(self, jpeg: bytes, url: str | None = None) -> None:
        if self.frame is None or jpeg != self.frame.jpeg:
            self.frame = Frame(jpeg, asyncio.get_running_loop().time(), url)
            for each in self._subscribers:
                each._new_frame.set()

    def tell(self, state: ScreenState) -> None:
        self.state = state
        for each in self._subscribers:
            each._new_state.set()

    async def _run(self) -> None:
        try:
            await self._source(self)
        except Exception as error:
            # A source that was stopped may fail as it cleans up, after its successor has begun.
            if self._running is asyncio.current_task():
                self._running = None
                self._fail(presentable(error))

    def _fail(self, error: Exception) -> None:
        for each in self._subscribers:
            each._error = error
            each._new_frame.set()
            each._new_state.set()
        self._subscribers.clear()
        self._stop()

    def _stop(self) -> None:
        if self._running is not None:
            self._running.cancel()
        self._running = self.frame = self.state = None


class Subscription:
    """One task may wait for frames while another waits for states.

    Both methods raise what ended the subscription, such as LEASE_ENDED, and may be cancelled.
    """

    def __init__(self, screen: SharedScreen, fps: float, is_viewer: bool) -> None:
        self.fps = fps
        self.is_viewer = is_viewer
        self._screen = screen
        self._new_frame, self._new_state = asyncio.Event(), asyncio.Event()
        self._error: Exception | None = None
        self._asking = False
        self._pace = _Pace()
        if screen.frame is not None:
            self._new_frame.set()
        if screen.state is not None:
            self._new_state.set()

    @property
    def is_waiting(self) -> bool:
        return self._asking and not self._new_frame.is_set()

    async def next_frame(self) -> Frame:
        """The latest frame, once that is not the one that it last returned."""
        # The source keeps the highest rate itself. Waiting here as well would only add delay.
        if self.fps < self._screen.fps:
            await asyncio.sleep(self._pace.left(self.fps))
        self._asking = True
        self._screen._demand.set()
        try:
            await self._take(self._new_frame)
        finally:
            self._asking = False
        self._pace.step(self.fps)
        assert self._screen.frame is not None
        return self._screen.frame

    async def next_state(self) -> ScreenState:
        """There is one at each change, and otherwise every few seconds."""
        await self._take(self._new_state)
        assert self._screen.state is not None
        return self._screen.state

    async def _take(self, news: asyncio.Event) -> None:
        await news.wait()
        if self._error is not None:
            raise self._error
        news.clear()


class _Pace:
    """Keeps a rate on average: a step that comes a little late does not delay the next."""

    def __init__(self) -> None:
        self._last = -math.inf

    def left(self, fps: float) -> float:
        left = self._last + 1 / fps - asyncio.get_running_loop().time()
        return left if left > _TIMER_SECONDS else 0

    def step(self, fps: float) -> None:
        now, due = asyncio.get_running_loop().time(), self._last + 1 / fps
        self._last = due if -_TIMER_SECONDS <= now - due < 1 / fps else now
