"""Makes a copy of a simulator's data name its own folders. Everything here blocks.

A simulator that has booted stores absolute paths to its data and its logs, and a copy would
write through them into the original. They are in files of every format, so they are replaced
byte for byte, which works only if the length stays. A source is searched once, and each copy
changes only the files that were found.
"""

import contextlib
import logging
import mmap
import os
import sqlite3
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

_log = logging.getLogger(__name__)

# A binary property list stores a path in UTF-16 once any part of it is not ASCII.
_ENCODINGS = ("utf-8", "utf-16-be")
_SQLITE_HEADER = b"SQLite format 3\0"
_WAL = "-wal"


class Index(msgspec.Struct, frozen=True):
    """Where a source's data names simulators. The paths start at its `data` folder."""

    origins: tuple[str, ...]
    """The folders, `SET/UDID`, of the simulators that it may name."""
    files: tuple[str, ...]
    links: dict[str, str]
    """With their targets."""


def prepare_source(data: Path, origins: Sequence[Path]) -> Index:
    """`data` is a copy that never boots."""
    # Each app's record in it points at the original. The next boot builds it again.
    for database in (data / "var/db/lsd").glob("com.apple.LaunchServices-*.csstore*"):
        database.unlink()
    paths = list(_walk(data))
    for path in paths:
        if path.name.endswith(_WAL):
            _checkpoint(path.with_name(path.name.removesuffix(_WAL)))
    names = [f"/{origin.name}" for origin in origins]
    needles = [name.encode(encoding) for name in names for encoding in _ENCODINGS]
    files, links = [], {}
    for path in paths:
        relative = str(path.relative_to(data))
        if path.is_symlink():
            target = os.readlink(path)
            if any(name in target for name in names):
                links[relative] = target
        elif path.is_file() and any(_offsets(path, needle) for needle in needles):
            if path.name.endswith(_WAL):
                _log.warning("%s names another simulator, and cannot be changed", path)
            else:
                files.append(relative)
    return Index(tuple(map(str, origins)), tuple(files), links)


def repair_copy(folder: Path, index: Index) -> None:
    """`folder` is the `SET/UDID` of a copy that has not booted. Raises OSError or ValueError."""
    data, swaps = folder / "data", list(_swaps(index.origins, folder))
    for relative, target in index.links.items():
        for old, new in swaps:
            target = target.replace(old, new)
        (data / relative).unlink(missing_ok=True)
        (data / relative).symlink_to(target)
    for relative in index.files:
        if (path := data / relative).is_file():
            for old, new in swaps:
                for encoding in _ENCODINGS:
                    _replace(path, old.encode(encoding), new.encode(encoding))


def _swaps(origins: Sequence[str], own: Path) -> Iterator[tuple[str, str]]:
    for origin in origins:
        if Path(origin).parent != own.parent:
            # macOS spells /private/var as /var too, and Apple's JSON has a \ before each slash.
            old, new = origin.removeprefix("/private"), str(own).removeprefix("/private")
            yield old, new
            yield old.replace("/", "\\/"), new.replace("/", "\\/")
        # This covers the log folder, and the same set in any spelling.
        yield f"/{Path(origin).name}", f"/{own.name}"


def _replace(path: Path, old: bytes, new: bytes) -> None:
    if not (offsets := _offsets(path, old)):
        return
    if len(old) != len(new):
        raise ValueError(f"{path} names a folder whose path has another length than its own")
    before = path.stat()
    path.chmod(before.st_mode | stat.S_IWUSR)
    with path.open("r+b") as file:
        for offset in offsets:
            file.seek(offset)
            file.write(new)
    path.chmod(before.st_mode)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def _offsets(path: Path, needle: bytes) -> list[int]:
    found: list[int] = []
    if path.stat().st_size:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            while (offset := content.find(needle, found[-1] + 1 if found else 0)) >= 0:
                found.append(offset)
    return found


def _checkpoint(database: Path) -> None:
    """Move a write-ahead log into its database, because a swap would break its checksums."""
    if database.is_symlink() or not database.is_file():
        return
    with database.open("rb") as file:
        if file.read(len(_SQLITE_HEADER)) != _SQLITE_HEADER:
            return  # An app's encrypted database, whose log SQLite might throw away.
    try:
        with contextlib.closing(sqlite3.connect(database)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    except sqlite3.Error as error:
        _log.warning("cannot checkpoint %s: %s", database, error)


def _walk(folder: Path) -> Iterator[Path]:
    """All but the folders, without following links. Each becomes readable and removable."""
    for path in folder.iterdir():
        mode = path.lstat().st_mode
        needed = stat.S_IRWXU if stat.S_ISDIR(mode) else stat.S_IRUSR
        if not stat.S_ISLNK(mode) and mode & needed != needed:
            path.chmod(mode | needed)
        if stat.S_ISDIR(mode):
            yield from _walk(path)
        else:
            yield path
