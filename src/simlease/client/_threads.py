"""Awaiting a blocking call."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from simlease.client.calls import Cancelled, Tick

_T = TypeVar("_T")


async def in_thread(work: Callable[[Tick], _T]) -> _T:
    """Cancellation makes the tick raise, and is passed on only once `work` has ended."""
    import asyncio  # A program that is not async does not pay for it.

    cancellation: asyncio.CancelledError | None = None
    outcome: Future[_T] = Future()

    def tick() -> None:
        if cancellation:
            raise Cancelled

    def run() -> None:
        try:
            outcome.set_result(work(tick))
        except BaseException as error:
            outcome.set_exception(error)

    # Not the loop's thread pool: waiting requests could fill it and block the release they need.
    threading.Thread(target=run, name="simlease", daemon=True).start()
    ended = asyncio.wrap_future(outcome)
    while not ended.done():
        try:
            await asyncio.wait([ended])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        ended.exception()  # Or asyncio would log it as never retrieved.
        raise cancellation
    return ended.result()
