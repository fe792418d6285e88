"""Finds processes that a driver started outside the ledger and left running."""

import asyncio
import contextlib
import os
from collections.abc import Collection

import psutil

_POLLS = 60
_POLL_S = 0.05


class LeakFinder:
    """Make it before the driver starts anything."""

    def __init__(self) -> None:
        self._before = set(psutil.process_iter())

    async def end(self, markers: Collection[str]) -> list[str]:
        """Reports new processes that mention a marker. Only our own descendants are killed."""
        for _ in range(_POLLS):
            if not (found := await asyncio.to_thread(self._find, markers)):
                return []
            await asyncio.sleep(_POLL_S)
        for process in found.keys() & set(psutil.Process().children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                process.kill()
        return [f"Process {process.pid} was left: {line[:200]}" for process, line in found.items()]

    def _find(self, markers: Collection[str]) -> dict[psutil.Process, str]:
        found = {}
        for process in set(psutil.process_iter()) - self._before:
            # On macOS, psutil 7.2.2 raises SystemError for a process that is exiting.
            with contextlib.suppress(psutil.Error, OSError, SystemError):
                if process.uids().real == os.getuid():
                    line = " ".join(process.cmdline())
                    words = [line, process.cwd(), *process.environ().values()]
                    if any(marker in word for marker in markers for word in words):
                        found[process] = line
        return found
