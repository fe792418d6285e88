"""Writes small files and makes folders on a full disk, from a reserve that was made earlier.

Deleting a large file to make room would not work, because the process that filled the disk takes
each freed block at once. A reserved file keeps its block: it is renamed into place and overwritten,
and while the disk is short of room it is renamed back instead of being deleted.
"""

import contextlib
import os
from pathlib import Path

from simlease.system.disk import NO_SPACE, can_spare

FOLDER = "spares.v1"

_WANTED = {"file": 128, "folder": 64}
# The deepest user is devices/POOL/DEVICE/state.json.
_LEVELS_BELOW_HOME = 4


def refill(home: Path) -> None:
    """Top up the reserve, if the disk has room. Blocks."""
    reserve = home / FOLDER
    if not can_spare(home):
        return
    with contextlib.suppress(OSError):
        reserve.mkdir(mode=0o700, exist_ok=True)
        for _ in range(_WANTED["file"] - len(_listing(reserve, "file"))):
            (reserve / "draft").write_bytes(b" ")
            (reserve / "draft").rename(_new_name(reserve, "file"))
        for _ in range(_WANTED["folder"] - len(_listing(reserve, "folder"))):
            _new_name(reserve, "folder").mkdir(mode=0o700)


def make_folder(path: Path) -> None:
    """Make a private folder and its parents, unless it exists."""
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        if error.errno not in NO_SPACE:
            raise
        make_folder(path.parent)
        if not _take_from_reserve("folder", path):
            raise


def replace_file(path: Path, data: bytes) -> None:
    """Put `data` at `path` in one step. On a full disk it must fit one block, usually 4 KiB."""
    make_folder(path.parent)
    draft = path.with_suffix(".draft")
    try:
        try:
            draft.write_bytes(data)
        except OSError as error:
            if error.errno not in NO_SPACE or not _take_from_reserve("file", draft):
                raise
            with draft.open("r+b") as file:
                file.write(data)
                file.truncate()
        # A hard link keeps the block of the file that is about to be replaced.
        old, keeps_old = path.with_suffix(".old"), False
        if not can_spare(path.parent):
            with contextlib.suppress(OSError):
                old.unlink(missing_ok=True)
                os.link(path, old)
                keeps_old = True
        draft.replace(path)
        if keeps_old:
            remove_file(old)
    except OSError:
        remove_file(draft)
        raise


def remove_file(path: Path) -> None:
    """Remove a file that `replace_file` wrote, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        if not (path.lstat().st_size and _return_to_reserve("file", path)):
            path.unlink()


def remove_folder_if_empty(path: Path) -> None:
    with contextlib.suppress(OSError):
        if not os.listdir(path) and not _return_to_reserve("folder", path):
            path.rmdir()


def _take_from_reserve(kind: str, path: Path) -> bool:
    if reserve := _find_reserve(path):
        for name in _listing(reserve, kind):
            with contextlib.suppress(OSError):
                (reserve / name).rename(path)
                return True
    return False


def _return_to_reserve(kind: str, path: Path) -> bool:
    reserve = None if can_spare(path.parent) else _find_reserve(path)
    if reserve and len(_listing(reserve, kind)) < _WANTED[kind]:
        with contextlib.suppress(OSError):
            path.rename(_new_name(reserve, kind))
            return True
    return False


def _find_reserve(path: Path) -> Path | None:
    for parent in path.parents[:_LEVELS_BELOW_HOME]:
        with contextlib.suppress(OSError):
            if (parent / FOLDER).lstat().st_uid == os.geteuid():
                return parent / FOLDER
    return None


def _listing(reserve: Path, kind: str) -> list[str]:
    return [name for name in os.listdir(reserve) if name.startswith(kind)]


def _new_name(reserve: Path, kind: str) -> Path:
    return reserve / f"{kind}-{os.urandom(6).hex()}"
