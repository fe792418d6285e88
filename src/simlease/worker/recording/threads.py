"""Disk work for recordings, which is kept off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

# Not the event loop's own, which slow writes could fill while a device's reset waits for a thread.
_THREADS = ThreadPoolExecutor(4, "recordings")


async def in_thread(work: Callable[[], T]) -> T:
    """If it is cancelled it first waits for `work`, which might else write in a removed folder."""
    running = asyncio.get_running_loop().run_in_executor(_THREADS, work)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.gather(running, return_exceptions=True)
        raise
