"""The small JSON files that the emulator driver keeps."""

from pathlib import Path
from typing import TypeVar

import msgspec

from simlease.system.disk import fsync_path
from simlease.system.private_files import write_private

VERSION = 1


class JsonFile(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    version: int = VERSION


S = TypeVar("S", bound=JsonFile)


def load(path: Path, kind: type[S]) -> S | None:
    """None if the file is absent, damaged or of another version."""
    try:
        value = msgspec.json.decode(path.read_bytes(), type=kind)
    except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
        return None
    return value if value.version == VERSION else None


def store(path: Path, value: JsonFile) -> None:
    """A crash leaves the old file or the new one."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private(path, msgspec.json.encode(value), sync=True)
    fsync_path(path.parent)
