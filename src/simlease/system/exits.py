"""Waits for a process to exit, or for a file descriptor to be ready."""

import asyncio
import contextlib
import os
import select
import sys
from collections.abc import Iterator
from typing import Any

from simlease.system.identity import ProcessId, identify

_FALLBACK_POLL_S = 0.05


async def exited(process: ProcessId) -> None:
    """Return once `process` is gone. It need not be a child, and it is not reaped."""
    with contextlib.suppress(OSError, AttributeError), _exit_fd(process.pid) as fd:
        # Checked after opening, because until then the pid could have been reused.
        if identify(process.pid) == process:
            await readable(fd)
        return
    # It is gone already, no file descriptor is left, or the kernel has no pidfd.
    while process.is_alive():  # noqa: ASYNC110
        await asyncio.sleep(_FALLBACK_POLL_S)


async def readable(*fds: int, or_done: asyncio.Future[Any] | None = None) -> None:
    """Return once one of `fds` can be read, or `or_done` is done."""
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()

    def wake(_: object = None) -> None:
        ready.set()

    for fd in fds:
        loop.add_reader(fd, wake)
    if or_done is not None:
        or_done.add_done_callback(wake)
    try:
        await ready.wait()
    finally:
        for fd in fds:
            loop.remove_reader(fd)
        if or_done is not None:
            or_done.remove_done_callback(wake)


async def writable(fd: int) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_writer(fd, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_writer(fd)


if sys.platform == "linux":

    @contextlib.contextmanager
    def _exit_fd(pid: int) -> Iterator[int]:
        fd = os.pidfd_open(pid)
        try:
            yield fd
        finally:
            os.close(fd)

else:

    @contextlib.contextmanager
    def _exit_fd(pid: int) -> Iterator[int]:
        with contextlib.closing(select.kqueue()) as queue:
            event = select.kevent(pid, select.KQ_FILTER_PROC, select.KQ_EV_ADD, select.KQ_NOTE_EXIT)
            queue.control([event], 0)
            yield queue.fileno()
