"""Lets Ctrl-C end a run of checks, but not its clean-up."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any


async def until_signalled(work: Coroutine[Any, Any, object]) -> int | None:
    """Runs `work`, and cancels it at the first signal, whose number it then returns."""
    signals: list[int] = []

    def interrupt(signum: int) -> None:
        if not signals:  # A second signal must not interrupt the clean-up.
            task.cancel()
        signals.append(signum)

    task = asyncio.create_task(work)
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signum) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(signum, interrupt, signum)
    await asyncio.wait([task])
    if task.cancelled():
        return signals[0]
    task.result()
    return None
