"""Scans the process table for a ledger, at a cost that does not grow with its other launches.

Every tool's exit needs a scan. Callers that ask together share one, and a scan does not read a
process again if an earlier one showed that it cannot be what the callers are looking for.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from simlease.system.identity import ProcessId, identify
from simlease.system.ledger_entries import Entry
from simlease.system.process_table import (
    MAX_PASSES,
    Listed,
    Row,
    list_processes,
    read_row,
    start_order,
)
from simlease.system.tasks import Tasks

# About twenty times what it costs to list a process.
_PAUSE_SECONDS_PER_PROCESS = 50e-6
_LONGEST_PAUSE_SECONDS = 0.1
_STUCK_SECONDS = 1


class Rows:
    """A scan's result, indexed once for all the callers that share it."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self.by_process: dict[ProcessId, Row] = {}
        self.by_parent: dict[int, list[Row]] = defaultdict(list)
        self.by_session: dict[int, list[Row]] = defaultdict(list)
        self.by_tag: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            self.by_process[row.process] = row
            self.by_parent[row.parent].append(row)
            self.by_session[row.session].append(row)
            for tag in row.tags:
                self.by_tag[tag].append(row)


class _Origin(NamedTuple):
    """What stays true of a process for as long as it lives."""

    start_order: int
    launch: str | None


class _Search:
    """What the callers of one scan are looking for."""

    def __init__(self, entries: Sequence[Entry], members: Iterable[ProcessId]) -> None:
        self.since = min(start_order(entry.process) for entry in entries)
        self.pids = {member.pid for member in members}
        self._tags = {entry.tag for entry in entries}
        # Someone else started an adopted process, perhaps from within one of our launches.
        self._any_launch = any(entry.role == "adopted" for entry in entries)

    def rules_out(self, origin: _Origin) -> bool:
        if origin.start_order < self.since:
            return True
        return not (origin.launch is None or origin.launch in self._tags or self._any_launch)


class Scanner:
    def __init__(self, tag_variable: str, own_children: Callable[[], Collection[int]]) -> None:
        """`own_children` gives the pids of the launches that this process has not reaped yet."""
        self._tag_variable = tag_variable
        self._own_children = own_children
        self._origins: dict[Listed, _Origin] = {}
        self._entries: list[Entry] = []
        self._members: list[ProcessId] = []
        self._next: asyncio.Task[Rows] | None = None
        """The scan that has not begun, and so can still take on `_entries` and `_members`."""
        self._latest: asyncio.Task[Rows] | None = None
        self._pause_seconds = 0.0
        self._tasks = Tasks()

    async def scan(self, entries: Iterable[Entry], members: Iterable[ProcessId]) -> Rows:
        """The live processes, except some that are not `members` and descend from no entry.

        All are read after this call began. Raises OSError rather than leave out a process that it
        could not inspect.
        """
        self._entries += entries
        self._members += members
        if self._next is None or self._next.cancelled():
            self._next = self._tasks.start(self._scan_next(), awaited=True)
        return await asyncio.shield(self._next)

    async def _scan_next(self) -> Rows:
        if self._latest is not None and not self._latest.done():
            # With a deadline, so that one process whose read hangs does not hold up every scope.
            await asyncio.wait([self._latest], timeout=_STUCK_SECONDS)
            # Callers come faster than scans end, so let more of them share this one.
            await asyncio.sleep(self._pause_seconds)
        search = _Search(self._entries, self._members)
        self._entries, self._members = [], []
        self._latest, self._next = self._next, None
        return Rows(await self._find(search))

    async def _find(self, search: _Search) -> list[Row]:
        seen: set[Listed] = set()
        rows: list[Row] = []
        for _ in range(MAX_PASSES):
            # A process may fork and exit after it is listed and before it is read, so list again.
            # Listing stays on the loop, because a thread would wait for the GIL at every name.
            listed = list_processes()
            unread = self._worth_reading(listed - seen, search)
            if not unread:
                break
            seen |= listed
            found, origins = await asyncio.to_thread(self._read, unread, search.since)
            rows += found
            self._origins |= origins
        for gone in self._origins.keys() - listed:
            del self._origins[gone]
        self._pause_seconds = min(len(listed) * _PAUSE_SECONDS_PER_PROCESS, _LONGEST_PAUSE_SECONDS)
        return rows

    def _worth_reading(self, listed: Iterable[Listed], search: _Search) -> list[Listed]:
        own_children, unread = self._own_children(), []
        for pid, inode in listed:
            origin = self._origins.get((pid, inode))
            is_unrelated = pid in own_children or (origin and search.rules_out(origin))
            if pid in search.pids or not is_unrelated:
                unread.append((pid, inode))
        return unread

    def _read(self, unread: list[Listed], since: int) -> tuple[list[Row], dict[Listed, _Origin]]:
        """Blocks: reading a process's environment waits while that process is stuck on a disk."""
        rows: list[Row] = []
        origins: dict[Listed, _Origin] = {}
        for pid, inode in unread:
            if (process := identify(pid)) is None:
                continue
            started = start_order(process)
            row = read_row(pid, self._tag_variable, since) if started >= since else None
            if row is not None:
                rows.append(row)
            if inode is not None:
                origins[pid, inode] = _Origin(started, row.launch if row else None)
        return rows, origins
