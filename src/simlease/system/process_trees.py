"""Finds and ends the processes that descend from a ledger entry."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Collection, Iterable, Sequence

from simlease.system.clocks import ListeningClock
from simlease.system.identity import ProcessId
from simlease.system.ledger_entries import Entry
from simlease.system.process_scans import Rows, Scanner
from simlease.system.process_table import Row

_KILL_TIMEOUT_MS = 10_000
_RESCAN_MS = 100
_POLL_S = 0.002


class ProcessTree:
    """A launched process and its descendants, which are found by tag, parent and session."""

    def __init__(self, entry: Entry, *, unreaped: bool = False) -> None:
        self.entry = entry
        self.members = frozenset({entry.process, *entry.descendants})
        # A session's id is its leader's pid. The kernel cannot reuse it while the leader is
        # unreaped or the session has a member, so the id is trusted only that long.
        self._sessions = {entry.process.pid} if unreaped else set()

    def update(self, rows: Rows) -> None:
        own_pid = os.getpid()
        found = [rows.by_process[member] for member in self.members if member in rows.by_process]
        found += filter(self._is_tagged, rows.by_tag[self.entry.tag])
        for session in self._sessions:
            found += rows.by_session[session]

        members: set[ProcessId] = set()
        sessions: set[int] = set()
        while found:
            row = found.pop()
            if row.process in members:
                continue
            # This daemon may have been started by a process of the tree, and so carry its tag.
            # Neither it nor anything that it started for others belongs to the tree.
            if row.process.pid == own_pid or (row.parent == own_pid and not self._owns_child(row)):
                continue
            members.add(row.process)
            found += rows.by_parent[row.process.pid]
            if row.session not in sessions and self._owns_session_of(row):
                sessions.add(row.session)
                found += rows.by_session[row.session]
        self.members, self._sessions = frozenset(members), sessions

    def _is_tagged(self, row: Row) -> bool:
        """A server that left an adopted process's session, as Gradle's does, may be shared."""
        entry = self.entry
        return entry.tag in row.tags and (entry.role != "adopted" or row.session == entry.session)

    def _owns_child(self, child: Row) -> bool:
        """Whether a child of this daemon is the tree's root, or an orphan that it got as pid 1.

        A former daemon may have recorded other launches as members, but they have their own tags.
        """
        entry = self.entry
        marked = child.process == entry.process or entry.tag in child.tags
        return child.process in self.members and (marked or entry.role == "adopted")

    def _owns_session_of(self, member: Row) -> bool:
        if member.session == self.entry.process.pid:
            return self.entry.role != "adopted"
        return member.session == member.process.pid or member.session in self._sessions

    def store_members(self) -> None:
        """Record the members now, because a later scan may not be able to trace them."""
        descendants = self.members - {self.entry.process}
        if not descendants <= self.entry.descendants:
            self.entry = self.entry._replace(descendants=descendants)
            self.entry.update()


async def refresh_members(trees: Sequence[ProcessTree], scanner: Scanner) -> set[ProcessId]:
    """Bring each tree's members up to date, and return them all."""
    if not trees:
        return set()
    known = [member for tree in trees for member in tree.members]
    rows = await scanner.scan([tree.entry for tree in trees], known)
    for tree in trees:
        tree.update(rows)
    return {member for tree in trees for member in tree.members}


async def end_trees(trees: Sequence[ProcessTree], scanner: Scanner, *, grace_ms: int) -> None:
    """Return when a scan finds no member, or raise TimeoutError."""
    clock = ListeningClock()
    terminated: set[ProcessId] = set()
    while members := await refresh_members(trees, scanner):
        if clock.now() > grace_ms + _KILL_TIMEOUT_MS:
            pids = ", ".join(str(member.pid) for member in sorted(members))
            raise TimeoutError(f"process {pids} is still there after SIGKILL")
        for tree in trees:
            # A full disk must not keep a process alive.
            with contextlib.suppress(OSError):
                tree.store_members()
        pause_ms = _RESCAN_MS
        if clock.now() >= grace_ms:
            _signal(members, signal.SIGKILL)
        else:
            pause_ms = min(pause_ms, grace_ms - clock.now())
            # While a signalled process lives, let the children that it starts do its cleanup.
            if terminated.isdisjoint(members):
                terminated = members
                _signal(members, signal.SIGTERM)
                _signal(members, signal.SIGCONT)
        await _wait_until_gone(members, clock, until=clock.now() + pause_ms)


def _signal(processes: Collection[ProcessId], signum: int) -> None:
    # In pid order parents mostly come first, so they cannot restart a child that dies.
    for process in sorted(processes):
        with contextlib.suppress(PermissionError):
            process.send(signum)


async def _wait_until_gone(
    processes: Iterable[ProcessId], clock: ListeningClock, *, until: int
) -> None:
    for process in processes:
        while process.is_alive() and clock.now() < until:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_S)
