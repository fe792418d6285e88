"""The tasks, processes and files of each lease, tracked so that they can be ended with it.

Leases are keyed by fence here. Unlike a chosen id, it is never reused and is safe in a path.
"""

import asyncio
import shutil
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Coroutine
from pathlib import Path
from typing import Any, TypeVar

from simlease.contract import limits
from simlease.contract.driver import Handle
from simlease.contract.errors import SimleaseError
from simlease.contract.hosting import HostedDaemon
from simlease.runtime.shared_screen import SharedScreen
from simlease.system.ledger import Ledger, Scope
from simlease.system.tasks import Tasks, wake
from simlease.worker.exposed_ports import ExposedPorts
from simlease.worker.files import LeaseFolder
from simlease.worker.streams import Streams

T = TypeVar("T")

_SCOPE_PREFIX = "lease-"
_GRACE_MS = 2_000
_READ_AHEAD = 4


class LeaseResources:
    """One live lease's tasks, processes and files."""

    def __init__(self, scope: Scope, folder: LeaseFolder, refusal: Callable[[], Exception]) -> None:
        self.scope = scope
        self.folder = folder
        self.daemon: HostedDaemon | None = None
        self.screen: SharedScreen | None = None
        self.on_end: Callable[[], Awaitable[None]] | None = None
        """Runs when the lease has ended, and returns before its device is reset."""
        self.streams = Streams()
        self.exposed = ExposedPorts()
        self._open = True
        self._refusal = refusal
        self._tasks = Tasks()
        self._tunnels = Tasks()
        self._watchers = Tasks()
        self._callers: set[asyncio.Task[Any]] = set()
        self._caller_left: asyncio.Event | None = None

    def enforce_file_limits(self) -> None:
        """For a device that writes in the lease's folder by itself."""
        self._watchers.start(self.folder.enforce_limits())

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work`, unless the lease ends first. In the caller's task, which is quicker."""
        self._admit(work)
        task = asyncio.current_task()
        assert task is not None
        self._callers.add(task)
        try:
            return await work
        except asyncio.CancelledError:
            if self._open or task.uncancel():
                raise
            raise self._refusal() from None
        finally:
            self._callers.remove(task)
            if self._caller_left is not None:
                self._caller_left.set()

    async def close(self, refusal: Callable[[], Exception] | None = None) -> None:
        """Refuse new work, cancel what is running, and wait until it has cleaned up.

        `refusal` is for a cause other than the lease's stored ending.
        """
        if self._open:
            self._refusal = refusal or self._refusal
            self._open, self._caller_left = False, asyncio.Event()
            for task in self._callers:
                task.cancel()
        self._tunnels.cancel()
        if self.screen is not None:
            await self.screen.close(self._refusal())
        await self.streams.close()
        await self._tasks.close()
        await self._tunnels.close()
        await self._watchers.close()
        while self._callers and self._caller_left is not None:
            self._caller_left.clear()
            await self._caller_left.wait()
        await self.exposed.close()

    async def relay(
        self, items: AsyncGenerator[T, None], timeout: float | None = None, *, tunnel: bool = False
    ) -> AsyncGenerator[T, None]:
        """Pass `items` on. The lease's end or `timeout` closes them even if the reader stalls."""
        loop, ready = asyncio.get_running_loop(), deque[T]()
        arrived = taken = loop.create_future()

        async def pump() -> None:
            nonlocal taken
            try:
                async for item in items:
                    ready.append(item)
                    wake(arrived)
                    if len(ready) >= _READ_AHEAD:
                        await (taken := loop.create_future())
            finally:
                await items.aclose()

        self._admit(work := pump() if timeout is None else _within(timeout, pump), tunnel=tunnel)
        task = (self._tunnels if tunnel else self._tasks).start(work, awaited=True)
        task.add_done_callback(lambda _: wake(arrived))
        try:
            while ready or not task.done():
                if ready:
                    wake(taken)
                    yield ready.popleft()
                else:
                    await (arrived := loop.create_future())
            if task.cancelled():
                raise self._refusal()
            task.result()
        finally:
            task.cancel()

    def _admit(self, work: Coroutine[Any, Any, Any], *, tunnel: bool = False) -> None:
        if tunnel:
            count, limit, what = len(self._tunnels), limits.TUNNELS_PER_LEASE, "tunnels open"
        else:
            count = len(self._tasks) + len(self._callers)
            limit, what = limits.COMMANDS_PER_LEASE, "commands and transfers running"
        if self._open and count < limit:
            return
        work.close()
        if not self._open:
            raise self._refusal()
        raise SimleaseError(
            "DEVICE_BUSY",
            f"This lease already has {limit} {what}.",
            hint="Wait for one of them to end.",
        )


async def _within(seconds: float, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    async with asyncio.timeout(seconds):
        await work()


def _stopping() -> SimleaseError:
    return SimleaseError(
        "DAEMON_STOPPING",
        "The daemon is stopping, which ends commands and transfers but not the lease.",
        hint="Try again once it is back.",
    )


class ResourceTracker:
    def __init__(self, ledger: Ledger, directory: Path) -> None:
        self._ledger = ledger
        self._directory = directory
        self._open: dict[int, LeaseResources] = {}
        self._ending: dict[int, asyncio.Task[None]] = {}
        self._tasks = Tasks()

    def of(self, fence: int, device: Handle, refusal: Callable[[], Exception]) -> LeaseResources:
        """Call it in the transaction that found the lease live. `refusal` says why it ended."""
        if fence not in self._open:
            folder = LeaseFolder(self._directory / str(fence), device.files)
            self._open[fence] = LeaseResources(self._scope(fence), folder, refusal)
            if device.files and device.setup.by_token:
                self._open[fence].enforce_file_limits()
        return self._open[fence]

    def holder_called(self, fence: int) -> None:
        if fence in self._open:
            self._open[fence].streams.holder_called()

    def end_soon(self, fence: int) -> asyncio.Task[None]:
        if fence not in self._ending:
            task = self._ending[fence] = self._tasks.start(self._end(fence), awaited=True)
            task.add_done_callback(lambda _: self._ending.pop(fence))
        return self._ending[fence]

    async def end(self, fence: int) -> None:
        """Returns once nothing of that lease's holder is left. Raises OSError if something is."""
        await asyncio.shield(self.end_soon(fence))

    def sweep(self, live: Collection[int]) -> None:
        """At start: finish what a crash interrupted."""
        folders = [path.name for path in self._directory.glob("*")]
        scopes = [name.removeprefix(_SCOPE_PREFIX) for name in self._ledger.names()]
        for fence in {int(name) for name in folders + scopes if name.isdecimal()}:
            if fence in live:
                LeaseFolder(self._directory / str(fence)).drop_partial_uploads()
            else:
                self.end_soon(fence)

    async def stop_commands(self) -> None:
        """The daemon is stopping. Leases go on, and so do their files and background processes."""
        for resources in list(self._open.values()):
            await resources.close(_stopping)

    async def close(self) -> None:
        await self.stop_commands()
        await self._tasks.close()

    def _scope(self, fence: int) -> Scope:
        return self._ledger.scope(f"{_SCOPE_PREFIX}{fence}")

    async def _end(self, fence: int) -> None:
        if resources := self._open.pop(fence, None):
            if resources.on_end is None:
                await resources.close()
            else:
                await asyncio.gather(resources.close(), resources.on_end())
            if resources.daemon is not None:
                await resources.daemon.close()
        await self._scope(fence).end(grace_ms=_GRACE_MS)
        folder = self._directory / str(fence)
        if folder.exists():
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
