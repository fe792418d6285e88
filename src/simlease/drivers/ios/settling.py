"""Waits for the work that a simulator goes on with after its first boot has completed."""

import asyncio
import contextlib
from pathlib import Path

import psutil

from simlease.system.clocks import elapsed_ms

_IDLE_CORES = 0.15
_LONGEST_QUIET_MS = 30_000
# psutil can raise SystemError on macOS for a process that is ending.
_GONE = (psutil.Error, SystemError)


async def settle(folder: Path, timeout_ms: int) -> bool:
    """Whether the simulator in `folder` was seen to become idle within the time."""
    root = await asyncio.to_thread(_launchd, folder) if timeout_ms else None
    if root is None:
        return False
    quiet_ms = min(timeout_ms // 6 + 1, _LONGEST_QUIET_MS)
    deadline = elapsed_ms() + timeout_ms
    before = await asyncio.to_thread(_cpu_seconds, root)
    while elapsed_ms() + quiet_ms <= deadline:
        await asyncio.sleep(quiet_ms / 1000)
        after = await asyncio.to_thread(_cpu_seconds, root)
        used = sum(max(0, seconds - before.get(pid, 0)) for pid, seconds in after.items())
        if used < _IDLE_CORES * quiet_ms / 1000:
            return True
        before = after
    return False


def _launchd(folder: Path) -> psutil.Process | None:
    """The parent of all of a simulator's processes, whose argument is a file in its folder."""
    for process in psutil.process_iter():
        with contextlib.suppress(*_GONE):
            command = " ".join(process.cmdline())
            if "launchd_sim" in command and f"/{folder.name}/" in command:
                return process
    return None


def _cpu_seconds(root: psutil.Process) -> dict[int, float]:
    found = {}
    with contextlib.suppress(*_GONE):
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(*_GONE):
                times = process.cpu_times()
                found[process.pid] = times.user + times.system
    return found
