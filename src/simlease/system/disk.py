"""How full a disk is and what fills it; allocating blocks in advance, and syncing them."""

import contextlib
import ctypes
import errno
import os
import sys
import time
from typing import NamedTuple

NO_SPACE = (errno.ENOSPC, errno.EDQUOT)

_FULL_BYTES = 1 << 20
_HEADROOM_BYTES = 16 << 20
_SEARCH_SECONDS = 2.0


def is_full(folder: str | os.PathLike[str]) -> bool:
    return _free_bytes(folder) < _FULL_BYTES


def can_spare(folder: str | os.PathLike[str], size: int = 0) -> bool:
    """Whether `size` bytes can go to a reserve, and still leave room for ordinary use."""
    return _free_bytes(folder) >= size + _HEADROOM_BYTES


def _free_bytes(folder: str | os.PathLike[str]) -> float:
    """Infinite if the disk cannot be queried, so that it does not count as full."""
    try:
        disk = os.statvfs(folder)
    except OSError:
        return float("inf")
    return disk.f_bavail * disk.f_frsize


def grow_file(path: str, size: int) -> None:
    """Lengthen a file to `size` with allocated zeros, if the disk can spare them."""
    with contextlib.suppress(OSError):
        if os.path.getsize(path) >= size:
            return  # The usual case, which an idle daemon checks every second.
    with contextlib.suppress(OSError), open(path, "ab", opener=open_private) as file:
        missing = size - file.tell()
        if missing > 0 and can_spare(os.path.dirname(path), missing):
            if sys.platform == "linux":
                os.posix_fallocate(file.fileno(), file.tell(), missing)
            else:
                file.write(bytes(missing))


def fsync_path(path: str | os.PathLike[str]) -> None:
    """Make a file's content, or a folder's list of names, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def open_private(path: str, flags: int) -> int:
    """An `opener` for a file that only its owner can read."""
    return os.open(path, flags, 0o600)


def allocate_past_end(path: str, size: int) -> None:
    """On Linux, allocate room for `size` more bytes to be appended. The file's length stays."""
    if sys.platform == "linux" and can_spare(os.path.dirname(path), size):
        # The os module has no fallocate that takes flags.
        keep_size, offset = 1, ctypes.c_int64
        with contextlib.suppress(OSError), open(path, "ab", opener=open_private) as file:
            ctypes.CDLL(None).fallocate(file.fileno(), keep_size, offset(file.tell()), offset(size))


class LargestFile(NamedTuple):
    path: str
    size: int

    def __str__(self) -> str:
        return f"{self.path} ({self.size / (1 << 20):,.1f} MiB)"


def largest_file(folder: str | os.PathLike[str]) -> LargestFile | None:
    """The file under `folder` that has the most blocks, of those found in two seconds. Blocks.

    It looks at the upper levels first, where logs usually are, and follows no link.
    """
    deadline = time.monotonic() + _SEARCH_SECONDS
    largest = LargestFile("", 0)
    folders = [os.fspath(folder)]
    for current in folders:
        with contextlib.suppress(OSError), os.scandir(current) as entries:
            for entry in entries:
                if time.monotonic() > deadline:
                    return largest if largest.size else None
                with contextlib.suppress(OSError):
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif (size := entry.stat(follow_symlinks=False).st_blocks * 512) > largest.size:
                        largest = LargestFile(entry.path, size)
    return largest if largest.size else None
