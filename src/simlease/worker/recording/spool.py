"""The files to which a recording is appended while its lease lasts. All of this blocks."""

import contextlib
import os
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from simlease.contract.recordings import LATEST_MS
from simlease.system.disk import open_private

FRAMES = "frames"

_FRAME_HEADER = struct.Struct("<IQ")
"""A JPEG's size, and its time in milliseconds. This is how the video format IVF has them."""
_TAIL_BYTES = 1 << 20


class Spool:
    """Two files. When the newer is full it replaces the older, so the end is what is kept."""

    def __init__(self, folder: Path, name: str) -> None:
        self.newer = folder / f"{name}.newer"
        self.older = folder / f"{name}.older"

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.older, self.newer) if path.exists()]

    def append(self, records: list[bytes], max_bytes: int) -> bool:
        """Returns whether anything was dropped to stay within `max_bytes`."""
        room, has_dropped = max_bytes // 2, False
        size = self.newer.stat().st_size if self.newer.exists() else 0
        batch: list[bytes] = []
        for record in records:
            if len(record) > room:
                has_dropped = True
                continue
            if size + len(record) > room:
                self._write(batch)
                has_dropped |= self.older.exists()
                self.newer.replace(self.older)
                batch, size = [], 0
            batch.append(record)
            size += len(record)
        self._write(batch)
        return has_dropped

    def remove(self) -> None:
        for path in self.paths:
            path.unlink()

    def _write(self, records: list[bytes]) -> None:
        with open(self.newer, "ab", buffering=0, opener=open_private) as file:
            size, rest = file.tell(), memoryview(b"".join(records))
            try:
                while rest:
                    rest = rest[file.write(rest) :]
            except OSError:
                file.truncate(size)  # Half a record would spoil all later ones.
                raise


class LineSpool(Spool):
    def repair(self) -> list[bytes]:
        """Cut off a line that a crash left unfinished. Returns the last lines, the newest first."""
        for path in reversed(self.paths):
            with path.open("r+b") as file:
                start = file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
                whole = file.read().rpartition(b"\n")[0]
                file.truncate(start + len(whole) + bool(whole))
            if whole:
                return whole.split(b"\n")[::-1]
        return []

    def join_into(self, target: Path) -> None:
        """After a crash at any point it can be repeated. With one file it needs no free space."""
        if len(paths := self.paths) == 1 and not target.exists():
            paths[0].replace(target)
        elif paths and not target.exists():
            draft = target.with_suffix(".draft")
            with open(draft, "wb", opener=open_private) as joined:
                for path in paths:
                    with path.open("rb") as part:
                        shutil.copyfileobj(part, joined)
            draft.replace(target)
        self.remove()


class FrameSpool(Spool):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, FRAMES)

    def repair(self) -> int:
        """Cut off a frame that a crash left unfinished. Returns the time of the last whole one."""
        latest = 0
        for path in self.paths:
            with path.open("r+b") as file:
                end = 0
                for at, size in _walk(file):
                    latest, end = at, file.tell() + size
                file.truncate(end)
        return latest

    def frames(self) -> Iterator[tuple[int, bytes]]:
        for path in self.paths:
            with path.open("rb") as file:
                for at, size in _walk(file):
                    yield at, file.read(size)


def frame_record(at: int, jpeg: bytes) -> bytes:
    return _FRAME_HEADER.pack(len(jpeg), at) + jpeg


def _walk(file: BinaryIO) -> Iterator[tuple[int, int]]:
    """Each whole frame's time and size, with the file at its first byte."""
    length, offset = os.fstat(file.fileno()).st_size, 0
    with contextlib.suppress(struct.error):
        while True:
            file.seek(offset)
            size, at = _FRAME_HEADER.unpack(file.read(_FRAME_HEADER.size))
            offset += _FRAME_HEADER.size + size
            # After a power cut, a file may end in zeros or in what its blocks had before.
            if not size or offset > length or at > LATEST_MS:
                return
            yield at, size
