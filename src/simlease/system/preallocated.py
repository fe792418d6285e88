"""Writes small files and makes folders on a full disk, from spare ones that were made earlier.

Deleting a large file to make room would not do, because the process that filled the disk takes
each freed block at once. A spare keeps its block: it is renamed into place and overwritten, and
while the disk is short of room it is renamed back instead of being deleted.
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
    """Make the spares that are missing, if the disk has room. Blocks."""
    spares = home / FOLDER
    if not can_spare(home):
        return
    with contextlib.suppress(OSError):
        spares.mkdir(mode=0o700, exist_ok=True)
        for _ in range(_WANTED["file"] - len(_listing(spares, "file"))):
            (spares / "draft").write_bytes(b" ")
            (spares / "draft").rename(_new_name(spares, "file"))
        for _ in range(_WANTED["folder"] - len(_listing(spares, "folder"))):
            _new_name(spares, "folder").mkdir(mode=0o700)


def make_folder(path: Path) -> None:
    """Make a private folder and its parents, unless it exists."""
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        if error.errno not in NO_SPACE:
            raise
        make_folder(path.parent)
        if not _take("folder", path):
            raise


def replace_file(path: Path, data: bytes) -> None:
    """Put `data` at `path` in one step. On a full disk it must fit one block, usually 4 KiB."""
    make_folder(path.parent)
    draft = path.with_suffix(".draft")
    try:
        try:
            draft.write_bytes(data)
        except OSError as error:
            if error.errno not in NO_SPACE or not _take("file", draft):
                raise
            with draft.open("r+b") as file:
                file.write(data)
                file.truncate()
        # A second name keeps the block of the file that is about to be replaced.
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
        if not (path.lstat().st_size and _give_back("file", path)):
            path.unlink()


def remove_folder_if_empty(path: Path) -> None:
    with contextlib.suppress(OSError):
        if not os.listdir(path) and not _give_back("folder", path):
            path.rmdir()


def _take(kind: str, path: Path) -> bool:
    if spares := _spares_above(path):
        for name in _listing(spares, kind):
            with contextlib.suppress(OSError):
                (spares / name).rename(path)
                return True
    return False


def _give_back(kind: str, path: Path) -> bool:
    spares = None if can_spare(path.parent) else _spares_above(path)
    if spares and len(_listing(spares, kind)) < _WANTED[kind]:
        with contextlib.suppress(OSError):
            path.rename(_new_name(spares, kind))
            return True
    return False


def _spares_above(path: Path) -> Path | None:
    for parent in path.parents[:_LEVELS_BELOW_HOME]:
        with contextlib.suppress(OSError):
            if (parent / FOLDER).lstat().st_uid == os.geteuid():
                return parent / FOLDER
    return None


def _listing(spares: Path, kind: str) -> list[str]:
    return [name for name in os.listdir(spares) if name.startswith(kind)]


def _new_name(spares: Path, kind: str) -> Path:
    return spares / f"{kind}-{os.urandom(6).hex()}"
