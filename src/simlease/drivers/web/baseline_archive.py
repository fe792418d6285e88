"""The one file that holds a browser's baseline. Everything here blocks.

It is a line with the format's version, and then a gzip stream: a line of JSON with the cookies
and a list of files, followed by those files' bytes. Unlike tar or zip it cannot describe a link,
and every name and size is known before anything is written.
"""

import gzip
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from io import BufferedIOBase
from pathlib import Path
from typing import Annotated

import msgspec

from simlease.contract.errors import SimleaseError
from simlease.contract.records import Record

VERSION = 1
MAX_BYTES = 1 << 30
MAX_FILES = 20_000

_TITLE = b"simlease browser baseline "
_CONTENTS_BYTES = 32 << 20
_CHUNK_BYTES = 256 << 10
_MAX_DEPTH = 8
# WebStorage has the IndexedDB of embedded sites and of storage buckets, beside their caches.
_KEPT = re.compile(
    r"(?:Local Storage|IndexedDB|WebStorage/[0-9]+/IndexedDB)/.+"
    r"|(?:LocalStorage|WebStorage/QuotaManager)(?:-wal|-journal)?"
)
_SEARCHED = re.compile(
    r"(?:Local Storage|IndexedDB|WebStorage/[0-9]+/IndexedDB)(?:/.+)?|WebStorage(?:/[0-9]+)?"
)
_LEVELDB_NOTES = ("LOCK", "LOG", "LOG.old")


class Partition(Record, frozen=True, omit_defaults=False):
    top_level_site: str
    has_cross_site_ancestor: bool


class Cookie(Record, frozen=True, kw_only=True):
    """As DevTools gives and takes it."""

    name: str
    value: str
    domain: str
    path: str
    expires: float | None = None
    """In seconds since 1970. A session cookie has none."""
    http_only: bool = False
    secure: bool = False
    same_site: str | None = None
    priority: str | None = None
    partition_key: Partition | None = None


class File(Record, frozen=True):
    path: str
    size: Annotated[int, msgspec.Meta(ge=0)]


class Contents(Record, frozen=True):
    browser: str
    """The version of the browser that wrote the files."""
    cookies: Sequence[Cookie]
    files: Sequence[File]


def storage_files(user_data: Path, profile: str) -> list[File]:
    """The files of local storage and IndexedDB, of a browser that has no process left.

    Its holder may have written anything there, so only real folders and plain files count.
    """
    found: list[File] = []
    folder = user_data / profile
    entries = _entries(folder, "") if folder.is_dir() and not folder.is_symlink() else ()
    for seen, (path, entry) in enumerate(entries):
        if seen > 2 * MAX_FILES:
            raise _too_large()
        if entry.is_file(follow_symlinks=False) and _is_kept(path):
            found.append(File(path, entry.stat(follow_symlinks=False).st_size))
    _check_limits(found)
    return sorted(found, key=lambda file: file.path)


def has_stored_data(files: Sequence[File], folder: Path) -> bool:
    """False only if that is certain. A browser makes some of the files before it stores a thing."""
    for file in files:
        if "IndexedDB/" in file.path:
            return True
        if file.path.endswith((".log", ".ldb")) or file.path.startswith("LocalStorage"):
            with (folder / file.path).open("rb") as data:
                # Each item's key has its origin.
                if file.size > _CHUNK_BYTES or b"://" in data.read(_CHUNK_BYTES):
                    return True
    return False


def write(path: Path, contents: Contents, folder: Path) -> None:
    listing = msgspec.json.encode(contents) + b"\n"
    if len(listing) > _CONTENTS_BYTES:
        raise _too_large()
    with open(path, "xb", opener=_private) as archive:
        archive.write(b"%s%d\n" % (_TITLE, VERSION))
        with gzip.GzipFile("", "wb", compresslevel=1, fileobj=archive, mtime=0) as stream:
            stream.write(listing)
            for file in contents.files:
                with open(folder / file.path, "rb", opener=_private) as source:
                    _copy(source, stream, file.size)


def unpack(path: Path, folder: Path) -> Contents:
    """Write its files into `folder`, which must not exist yet. It may come from another worker."""
    with path.open("rb") as archive:
        _check_version(archive.readline(len(_TITLE) + 10))
        try:
            with gzip.GzipFile(fileobj=archive) as stream:
                contents = msgspec.json.decode(stream.readline(_CONTENTS_BYTES), type=Contents)
                _check_limits(contents.files)
                if not all(_is_kept(file.path) for file in contents.files):
                    raise ValueError("it lists a file that is no part of a browser's storage")
                folder.mkdir(parents=True)
                for file in contents.files:
                    (folder / file.path).parent.mkdir(parents=True, exist_ok=True)
                    with open(folder / file.path, "xb", opener=_private) as target:
                        _copy(stream, target, file.size)
                if stream.read(1):  # Reading to the end also compares gzip's checksum.
                    raise ValueError("it has more bytes than it lists")
        except (FileExistsError, NotADirectoryError):
            raise _damaged("it lists a name twice") from None
        except (ValueError, EOFError, RecursionError, gzip.BadGzipFile, zlib.error) as error:
            raise _damaged(str(error)[:200]) from None
    return contents


def _entries(folder: Path, prefix: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            yield (path := prefix + entry.name), entry
            is_searched = _SEARCHED.fullmatch(path) and path.count("/") < _MAX_DEPTH
            if is_searched and entry.is_dir(follow_symlinks=False):
                yield from _entries(folder / entry.name, f"{path}/")


def _is_kept(path: str) -> bool:
    parts = path.split("/")
    return (
        bool(_KEPT.fullmatch(path))
        and len(parts) <= _MAX_DEPTH
        and parts[-1] not in _LEVELDB_NOTES
        and all(
            part.isprintable() and part.strip(".") and len(part.encode()) <= 255 for part in parts
        )
    )


def _check_version(line: bytes) -> None:
    if not (version := re.fullmatch(_TITLE + rb"([1-9][0-9]*)\n", line)):
        raise _damaged("it does not begin as a browser's baseline does")
    if int(version[1]) > VERSION:
        raise SimleaseError(
            "BASELINE_STALE",
            f"The baseline has format {int(version[1])}, and this worker reads only {VERSION}.",
            hint="Upgrade simlease on this worker, or save the baseline again on it.",
        )


def _check_limits(files: Sequence[File]) -> None:
    if len(files) > MAX_FILES or sum(file.size for file in files) > MAX_BYTES:
        raise _too_large()


def _copy(source: BufferedIOBase, target: BufferedIOBase, size: int) -> None:
    while size:
        if not (chunk := source.read(min(size, _CHUNK_BYTES))):
            raise EOFError("a file is shorter than it was listed")
        target.write(chunk)
        size -= len(chunk)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


def _too_large() -> SimleaseError:
    return SimleaseError(
        "TOO_LARGE",
        f"A browser's baseline holds at most {MAX_BYTES >> 30} GiB in {MAX_FILES:,} files, and "
        f"{_CONTENTS_BYTES >> 20} MiB of cookies.",
        hint="Clear the storage of sites that it does not need.",
    )


def _damaged(why: str) -> SimleaseError:
    return SimleaseError("TOOL_FAILED", f"The baseline is damaged: {why}.", hint="Save it again.")
