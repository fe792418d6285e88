"""The recordings on this machine: their folders, who may read them, and when they are removed."""

import asyncio
import contextlib
import errno
import logging
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from simlease.contract.events import PendingEvent
from simlease.contract.fleet import THROUGH_GATEWAY
from simlease.contract.journal import Journal
from simlease.contract.policy import ArtifactPolicy
from simlease.contract.recordings import (
    CONSOLE,
    FAILED_REQUESTS,
    SCREENSHOT,
    VIDEO,
    Artifact,
    Recording,
)
from simlease.contract.records import Caller, Record
from simlease.system import disk
from simlease.system.clocks import wall_ms
from simlease.system.private_files import write_private
from simlease.worker.recording.spool import FRAMES
from simlease.worker.recording.threads import in_thread

_log = logging.getLogger(__name__)

_FOLDER = "artifacts.v1"
_DESCRIPTION = "recording.json"
_FOLDER_BYTES = 16 << 10
"""What a recording counts for beyond its files, so that empty ones are bounded too."""
_MAX_NOTES = 16
_SPARE_DISK_BYTES = 256 << 20
"""Left free for the devices and the database, which matter more than a recording."""
_SHARES = {
    FRAMES: 1 / 2,
    VIDEO: 5 / 16,
    SCREENSHOT: 1 / 8,
    CONSOLE: 1 / 32,
    FAILED_REQUESTS: 1 / 32,
}
"""Of `maxBytes`. The frames are removed once they have become the video."""

RemovalReason = Literal["deleted", "age", "size"]


class StoredRecording(Record, frozen=True):
    """`recording.json`. It may gain fields with defaults; any other change needs a new folder."""

    recording: Recording
    owner_prefix: str = ""
    """That of the gateway through which the lease was taken."""


@dataclass(eq=False)
class Entry:
    recording: Recording
    owner_prefix: str
    folder: Path
    size: int = _FOLDER_BYTES
    is_new: bool = False
    """No former daemon has written any of it."""
    task: asyncio.Task[None] | None = None
    """Whatever is recording or finishing it."""
    settled: asyncio.Event = field(default_factory=asyncio.Event)
    """It is finished or removed."""

    def update(self, **to: Any) -> None:
        self.recording = replace(self.recording, **to)

    def note(self, sentence: str) -> None:
        if sentence not in (notes := self.recording.notes) and len(notes) < _MAX_NOTES:
            self.update(notes=[*notes, sentence])

    def save(self, recording: Recording) -> None:
        """Blocks."""
        self.folder.parent.mkdir(mode=0o700, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        stored = StoredRecording(recording, self.owner_prefix)
        write_private(self.folder / _DESCRIPTION, msgspec.json.encode(stored), sync=True)

    def seal(self, names: Sequence[str]) -> None:
        """Blocks. Keep the files of these names and no others, and store it as finished."""
        kept = [path for name in names if (path := self.folder / name).is_file()]
        self.update(files=[Artifact(path.name, path.stat().st_size) for path in kept])
        for path in kept:
            disk.fsync_path(path)
        for path in set(self.folder.glob("*")) - {*kept, self.folder / _DESCRIPTION}:
            path.unlink()
        self.save(replace(self.recording, state="finished"))

    def size_of_files(self) -> int:
        return _FOLDER_BYTES + sum(file.size for file in self.recording.files)

    def measure(self) -> int:
        """Blocks."""
        sizes = (path.stat().st_size for path in self.folder.glob("*") if path.name != _DESCRIPTION)
        return _FOLDER_BYTES + sum(sizes)

    def is_readable_by(self, caller: Caller) -> bool:
        """A team's name counts only where it was given out: on this worker, or on one gateway."""
        prefix = owner_prefix_of(caller.principal)
        if caller.role == "operator":
            return prefix in ("", self.owner_prefix)
        team = caller.team or caller.principal.removeprefix(prefix)
        return caller.role == "agent" and (prefix, team) == (self.owner_prefix, self.recording.team)


class RecordingStore:
    def __init__(self, home: Path, journal: Journal, policy: Callable[[], ArtifactPolicy]) -> None:
        self.by_id: dict[str, Entry] = {}
        """Oldest first."""
        self.size = 0
        self._folder = home / _FOLDER
        self._journal = journal
        self._policy = policy

    async def load(self) -> None:
        try:
            entries = await in_thread(lambda: list(self._read_all()))
        except OSError as error:
            _log.warning("the recordings in %s cannot be read: %s", self._folder, error)
            return
        for entry in sorted(entries, key=lambda entry: entry.recording.started_at):
            self._index(entry)

    def add(self, recording: Recording, owner_prefix: str) -> Entry:
        folder = self._folder / recording.id.rpartition(".")[2]
        return self._index(Entry(recording, owner_prefix, folder, is_new=True))

    def resized(self, entry: Entry, size: int) -> None:
        if self.by_id.get(entry.recording.id) is entry:
            self.size += size - entry.size
        entry.size = size

    def readable(self, caller: Caller, named: str | None) -> Iterator[Entry]:
        """Newest first. `named` is a recording's id or a lease's."""
        exact = self.by_id.get(named or "")
        if exact is not None and exact.is_readable_by(caller):
            return iter([exact])
        return (
            entry
            for entry in reversed(self.by_id.values())
            if named in (None, entry.recording.lease_id) and entry.is_readable_by(caller)
        )

    async def remove(self, entries: Iterable[Entry], reason: RemovalReason) -> None:
        removed = [each for each in entries if self.by_id.pop(each.recording.id, None)]
        if not removed:
            return
        tasks = [entry.task for entry in removed if entry.task and entry.task.cancel()]
        events = []
        for entry in removed:
            self.size -= entry.size
            entry.settled.set()
            ids = {"recordingId": entry.recording.id, "leaseId": entry.recording.lease_id}
            events.append(PendingEvent("recording.removed", {**ids, "reason": reason}))
        try:
            if tasks:
                await asyncio.wait(tasks)
        finally:
            try:
                await in_thread(lambda: _remove_folders([entry.folder for entry in removed]))
            finally:  # They are gone even if the lease that needed the room has just ended.
                self._journal.commit((), events)

    async def make_room(self, size: int) -> bool:
        """Whether `size` more bytes fit, after the oldest recordings were removed if need be."""
        limit = self._policy().max_total_bytes
        if self.size + size > limit:
            await self.prune(wall_ms(), size + limit // 100)  # More, or each write would prune.
        return self.size + size <= limit

    async def prune(self, now: int, room: int = 0) -> None:
        """Remove finished recordings that are too old, then the oldest until `room` is free."""
        policy = self._policy()
        finished = [each for each in self.by_id.values() if each.recording.state == "finished"]
        due = now - policy.retention_ms
        await self.remove([x for x in finished if (x.recording.ended_at or 0) <= due], "age")
        excess, oldest = self.size + room - policy.max_total_bytes, []
        for entry in finished:
            if excess > 0 and entry.recording.id in self.by_id:
                oldest.append(entry)
                excess -= entry.size
        await self.remove(oldest, "size")

    def _index(self, entry: Entry) -> Entry:
        self.by_id[entry.recording.id] = entry
        self.size += entry.size
        return entry

    def _read_all(self) -> Iterator[Entry]:
        for folder in self._folder.glob("rec_*"):
            try:
                text = (folder / _DESCRIPTION).read_bytes()
                stored = msgspec.json.decode(text, type=StoredRecording)
                entry = Entry(stored.recording, stored.owner_prefix, folder)
                entry.size = entry.measure()
            except FileNotFoundError:  # A crash came while it was being made or removed.
                _remove_folders([folder])
            except (OSError, ValueError, msgspec.DecodeError, RecursionError) as error:
                _log.warning("the recording in %s cannot be read: %s", folder, error)
                # A later release may be able to read it, so it is kept as long as any other.
                with contextlib.suppress(OSError):
                    if folder.stat().st_mtime * 1000 <= wall_ms() - self._policy().retention_ms:
                        _remove_folders([folder])
            else:
                yield entry


def share_of(name: str, policy: ArtifactPolicy) -> int:
    """The most bytes that one part of a recording may have."""
    return int(min(policy.max_bytes, policy.max_total_bytes) * _SHARES[name])


def check_free_space(folder: Path, size: int) -> None:
    if not disk.can_spare(folder, size + _SPARE_DISK_BYTES):
        raise OSError(errno.ENOSPC, "the disk is nearly full")


def owner_prefix_of(owner: str) -> str:
    found = re.match(rf"{THROUGH_GATEWAY}[^:]*:", owner)
    return found[0] if found else ""


def _remove_folders(folders: list[Path]) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            (folder / _DESCRIPTION).unlink()  # First, so that a crash leaves no half a recording.
        shutil.rmtree(folder, ignore_errors=True)
