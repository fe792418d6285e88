"""An owner for background tasks that come and go."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_FATAL = "simlease_fatal"


def on_task_failure(stop: Callable[[Exception], object]) -> None:
    """Call `stop` with the exception of any task on this event loop that `Tasks` supervises."""

    def handle(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if context.pop(_FATAL, False):
            stop(RuntimeError(f"a background task failed: {context['exception']!r}"))
        # Python 3.14 reports these when a waiter has left, though their owner expects them.
        if not context["message"].endswith("exception in shielded future"):
            loop.default_exception_handler(context)

    asyncio.get_running_loop().set_exception_handler(handle)


class Tasks:
    """Supervises tasks. A task must handle the failures that it expects.

    Any other exception is logged and, in a daemon, ends the process: whatever the task was
    meant to keep doing would otherwise stop without anyone noticing.
    """

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def start(self, work: Coroutine[Any, Any, T], *, awaited: bool = False) -> asyncio.Task[T]:
        """With `awaited`, a failure is for the caller to report."""
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._forget if awaited else self._report)
        return task

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    async def close(self) -> None:
        """Cancel every task, and wait until each has cleaned up."""
        while running := [task for task in self._running if not task.done()]:
            self.cancel()
            await asyncio.wait(running)

    def _forget(self, task: asyncio.Task[Any]) -> BaseException | None:
        self._running.discard(task)
        return None if task.cancelled() else task.exception()

    def _report(self, task: asyncio.Task[Any]) -> None:
        if error := self._forget(task):
            context = {"message": "a background task failed", "exception": error, _FATAL: True}
            task.get_loop().call_exception_handler(context)


def wake(waiter: asyncio.Future[None] | None) -> None:
    """Resume whoever awaits `waiter`, if anyone still does."""
    if waiter is not None and not waiter.done():
        waiter.set_result(None)


async def first_of(*waits: Awaitable[Any]) -> Any:
    """The result of whichever ends first, preferring the earlier argument."""
    tasks = [asyncio.ensure_future(wait) for wait in waits]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return next(task for task in tasks if task in done).result()
