"""Every process that the daemon starts, recorded on disk before it runs.

Processes belong to scopes, such as a device or a lease. Ending a scope ends them and their
descendants, whichever daemon started them, and signals nothing else.
"""

import asyncio
import contextlib
import functools
import hashlib
import logging
import os
import subprocess
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from simlease.system.clocks import ListeningClock
from simlease.system.disk import open_private
from simlease.system.exits import exited
from simlease.system.identity import ProcessId
from simlease.system.launch import Child, launch
from simlease.system.ledger_entries import Entry, folder_name, read_entries, scope_names
from simlease.system.process_scans import Scanner
from simlease.system.process_table import tag_of
from simlease.system.process_trees import ProcessTree, end_trees, refresh_members
from simlease.system.tasks import Tasks
from simlease.system.tools import Capture, Completed, Tool, feed

__all__ = ["Completed", "Ledger", "Scope", "Tool"]

_log = logging.getLogger(__name__)

_NO_INPUT = Path(os.devnull)
_TICK_MS = 1_000
_REAP_POLL_S = 0.02
_REAP_TIMEOUT_MS = 10_000
# Discards what is written to a pipe, whose read end it is given as its stdout. It ignores SIGTERM
# so that it outlives the writers.
_DRAIN = ("/bin/sh", "-c", "trap '' TERM; exec cat <&1 >/dev/null")


class _Watched(NamedTuple):
    child: Child
    reaped: asyncio.Task[int]
    """Gives the exit code once the child is reaped and what it left is recorded."""


OnToolFailure = Callable[[Sequence[str], Completed], None]
"""Is told the command and the result of each `Scope.run` that fails."""


class Ledger:
    def __init__(self, directory: Path, on_failure: OnToolFailure | None = None) -> None:
        self._on_failure = on_failure
        self._directory = directory.resolve()
        # One variable for each home, so that a process under two daemons carries both tags.
        digest = hashlib.sha256(os.fsencode(self._directory)).hexdigest()
        self._tag_variable = f"_SIMLEASE_TAG_{digest[:12].upper()}"
        self._children: dict[str, _Watched] = {}
        self._scanner = Scanner(self._tag_variable, self._unreaped_pids)
        self._tasks = Tasks()

    def scope(self, name: str) -> "Scope":
        folder = self._directory / folder_name(name)
        return Scope(
            folder, self._tag_variable, self._scanner, self._children, self._tasks, self._on_failure
        )

    def names(self) -> list[str]:
        """The scopes that have records."""
        return scope_names(self._directory)

    async def end_tools(self) -> None:
        """Kill the tools that a former daemon was running, with their children."""
        entries = [
            entry
            for name in self.names()
            for entry in read_entries(self._directory / folder_name(name))
            if entry.role == "tool" and entry.tag not in self._children
        ]
        await end_trees([ProcessTree(entry) for entry in entries], self._scanner, grace_ms=0)
        for entry in entries:
            entry.remove()

    def _unreaped_pids(self) -> set[int]:
        popens = (watched.child.popen for watched in self._children.values())
        return {popen.pid for popen in popens if popen.returncode is None}


class Scope:
    """Processes that end together. `env` is always a process's whole environment."""

    def __init__(
        self,
        folder: Path,
        tag_variable: str,
        scanner: Scanner,
        children: dict[str, _Watched],
        tasks: Tasks,
        on_failure: OnToolFailure | None = None,
    ) -> None:
        self._on_failure = on_failure
        self._tasks = tasks
        self._folder = folder
        self._scanner = scanner
        self._children = children
        self._launch = functools.partial(launch, folder, tag_variable)

    async def run(
        self,
        argv: Sequence[str],
        *,
        timeout_ms: int,
        env: Mapping[str, str],
        cwd: Path | None = None,
        stdin: bytes = b"",
        keep_last: int | None = None,
    ) -> Completed:
        """Run a tool to its exit. Raises OSError if it cannot be started or killed.

        What it leaves running joins the scope if it succeeds. If it fails, passes its deadline
        (`timed_out`) or is cancelled, it and its children are dead before this returns.

        The first 64 MiB of stdout are held in memory, or with `keep_last` only that many of its
        last bytes. Pass it unless all of a large output is needed.
        """
        watched = self._watch(self._launch(argv, "tool", env, cwd, None if stdin else _NO_INPUT))
        tool, capture = Tool(*watched), Capture(keep_last)
        assert watched.child.popen.stdin is not None
        reading = asyncio.create_task(capture.read(tool))
        tasks = [reading]
        if stdin:
            tasks.append(asyncio.create_task(feed(watched.child.popen.stdin, stdin)))
        succeeded = False
        try:
            in_time = await _finishes(reading, timeout_ms)
            succeeded = in_time and await tool.wait() == 0
        finally:
            await _uninterrupted(self._finish(watched, tool, tasks, keep=succeeded))
        if in_time:
            reading.result()
        done = capture.completed(await tool.wait(), timed_out=not in_time)
        if self._on_failure and not done.ok:
            self._on_failure(argv, done)
        return done

    @contextlib.asynccontextmanager
    async def stream(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: Path | None = None,
        stdin: Path | None = None,
    ) -> AsyncIterator[Tool]:
        """Run a tool whose output is read as it comes. Raises OSError if it cannot be started.

        Leaving before it has exited kills it and its children. Otherwise they join the scope.
        """
        watched = self._watch(self._launch(argv, "tool", env, cwd, stdin or _NO_INPUT))
        tool = Tool(*watched)
        try:
            yield tool
        finally:
            await _uninterrupted(self._finish(watched, tool, [], keep=not tool.process.is_alive()))

    async def spawn(
        self, argv: Sequence[str], *, env: Mapping[str, str], cwd: Path | None = None, log: Path
    ) -> ProcessId:
        """Start a device's process, which outlives the daemon. Its output is added to `log`."""
        log.parent.mkdir(parents=True, exist_ok=True)
        with open(log, "ab", opener=open_private) as file:  # noqa: ASYNC230
            child = self._launch(argv, "device", env, cwd, _NO_INPUT, file, file)
            return self._watch(child).child.entry.process

    def adopt(self, process: ProcessId) -> None:
        """End someone else's process and its descendants with the scope, but not its session.

        A descendant whose parent has died is found if it has `tag_of(process)` and is still in
        that session.
        """
        if all(entry.process != process for entry in read_entries(self._folder)):
            session = None
            with contextlib.suppress(OSError):
                session = os.getsid(process.pid)
            Entry(self._folder, tag_of(process), "adopted", process, session=session).write()

    def spawned(self) -> list[ProcessId]:
        """The live processes that `spawn` returned, to this daemon or to a former one."""
        entries = read_entries(self._folder)
        return [e.process for e in entries if e.role == "device" and e.process.is_alive()]

    async def is_running(self) -> bool:
        """Whether anything that was spawned, or left by a tool, is alive."""
        entries = [e for e in read_entries(self._folder) if e.role in ("device", "left")]
        if any(entry.is_alive() for entry in entries):
            return True
        trees = [ProcessTree(entry) for entry in entries]
        members = await refresh_members(trees, self._scanner)
        for tree in trees:
            tree.store_members()
        return bool(members)

    async def end(self, *, grace_ms: int) -> None:
        """SIGTERM, then SIGKILL after `grace_ms`. Raises TimeoutError if a process will not die."""
        while entries := read_entries(self._folder):
            await self._end(entries, grace_ms)

    async def _end(self, entries: Sequence[Entry], grace_ms: int) -> None:
        trees = [ProcessTree(entry, unreaped=self._is_unreaped(entry)) for entry in entries]
        await end_trees(trees, self._scanner, grace_ms=grace_ms)
        for entry in entries:
            entry.remove()
        for entry in entries:
            if watched := self._children.get(entry.tag):
                watched.child.popen.poll()

    def _is_unreaped(self, entry: Entry) -> bool:
        watched = self._children.get(entry.tag)
        return watched is not None and watched.child.popen.returncode is None

    def _watch(self, child: Child) -> _Watched:
        watched = _Watched(child, self._tasks.start(self._reap(child)))
        self._children[child.entry.tag] = watched
        return watched

    async def _reap(self, child: Child) -> int:
        await exited(child.entry.process)
        try:
            await self._record_survivors(child.entry)
        except OSError as error:
            # The entry stays, so the scope's end still finds them by their tag.
            _log.warning("cannot record what process %d left: %s", child.popen.pid, error)
        # Poll, because a child that changed its user can be hidden from us while it still runs.
        while (code := child.popen.poll()) is None:  # noqa: ASYNC110
            await asyncio.sleep(_REAP_POLL_S)
        del self._children[child.entry.tag]
        return code if code >= 0 else 128 - code

    async def _record_survivors(self, gone: Entry) -> None:
        """Also drops older entries whose processes have all gone, so that they do not pile up."""
        trees = [
            ProcessTree(entry, unreaped=self._is_unreaped(entry))
            for entry in read_entries(self._folder)
            if entry.tag == gone.tag or not (entry.tag in self._children or entry.is_alive())
        ]
        await refresh_members(trees, self._scanner)
        for tree in trees:
            if tree.members:
                tree.store_members()
            else:
                tree.entry.remove()

    async def _finish(
        self, watched: _Watched, tool: Tool, tasks: Sequence[asyncio.Task[None]], *, keep: bool
    ) -> None:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        with contextlib.ExitStack() as pipes:
            if watched.child.popen.stdin is not None:
                watched.child.popen.stdin.close()
            try:
                if not keep:
                    # If the entry's file is gone, use the copy in memory to end the tool.
                    unreaped = [] if watched.reaped.done() else [watched.child.entry]
                    await self._end(self._stored(watched.child) or unreaped, 0)
                # Not `tool.wait`: a loop that is shutting down has cancelled that task.
                if not await _finishes(watched.reaped, _REAP_TIMEOUT_MS):
                    raise TimeoutError(f"process {tool.process.pid} cannot be killed")
            finally:
                held = [pipes.enter_context(pipe) for pipe in tool.take_open_pipes()]
            for entry in self._stored(watched.child):
                for pipe in held:
                    self._drain(pipe)
                entry._replace(role="left").write()

    def _stored(self, child: Child) -> list[Entry]:
        return [entry for entry in read_entries(self._folder) if entry.tag == child.entry.tag]

    def _drain(self, pipe: IO[bytes]) -> None:
        """Give a background child a reader that outlives the daemon, and ends when it does."""
        os.set_blocking(pipe.fileno(), True)
        env = {"PATH": f"{os.defpath}:{os.environ.get('PATH', '')}"}
        drain = self._launch(_DRAIN, "drain", env, Path("/"), _NO_INPUT, pipe, subprocess.DEVNULL)
        self._watch(drain)


async def _finishes(task: asyncio.Task[Any], timeout_ms: int) -> bool:
    """Time in which this process is asleep or frozen does not count towards the timeout."""
    clock = ListeningClock(max_gap_ms=5 * _TICK_MS)
    while not task.done() and (left_ms := timeout_ms - clock.now()) > 0:
        await asyncio.wait([task], timeout=min(left_ms, _TICK_MS) / 1000)
    return task.done()


async def _uninterrupted(cleanup: Coroutine[Any, Any, None]) -> None:
    """Finish `cleanup` however often the caller is cancelled, then pass the cancellation on."""
    task = asyncio.create_task(cleanup)
    cancelled: asyncio.CancelledError | None = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled is not None:
        raise cancelled from (None if task.cancelled() else task.exception())
    task.result()
