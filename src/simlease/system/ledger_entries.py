"""The ledger on disk: a folder for each scope, and in it a file for each launch.

Nothing is synced to disk: a crash that loses the page cache also ends the processes.
"""

import contextlib
import json
import os
import string
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import unquote

from simlease.system import preallocated
from simlease.system.identity import ProcessId

_VERSION = 1
_PLAIN = frozenset((string.ascii_lowercase + string.digits + "_-").encode())

Role = Literal["tool", "left", "device", "drain", "adopted"]
"""A `tool` becomes `left` when it exits and leaves processes. A `drain` reads their output."""


class Entry(NamedTuple):
    folder: Path
    tag: str
    role: Role
    process: ProcessId
    descendants: frozenset[ProcessId] = frozenset()
    """Those that a scan has traced to `process`, which a later scan may be unable to do."""
    session: int | None = None
    """For an adopted process, the session that it was in at that time."""

    @property
    def path(self) -> Path:
        return self.folder / f"{self.tag}.json"

    def is_alive(self) -> bool:
        """Whether a process that it names is alive. If none is, a scan may still find others."""
        return any(process.is_alive() for process in (self.process, *self.descendants))

    def write(self) -> None:
        fields = {
            "version": _VERSION,
            "role": self.role,
            "process": self.process,
            "descendants": sorted(self.descendants),
            "session": self.session,
        }
        try:
            preallocated.replace_file(self.path, json.dumps(fields).encode())
        except OSError:
            preallocated.remove_folder_if_empty(self.folder)
            raise

    def update(self) -> None:
        """Write, unless the scope has ended meanwhile."""
        if self.path.exists():
            self.write()

    def remove(self) -> None:
        _remove(self.path)


def folder_name(scope: str) -> str:
    """Escapes capitals too, because folders on macOS ignore case."""
    if not scope:
        raise ValueError("a scope needs a name")
    return "".join(chr(byte) if byte in _PLAIN else f"%{byte:02x}" for byte in scope.encode())


def scope_names(directory: Path) -> list[str]:
    return sorted(unquote(name) for name in _listing(directory) if _listing(directory / name))


def read_entries(folder: Path) -> list[Entry]:
    """Also removes what a crash or a power cut left half written."""
    return [entry for name in _listing(folder) if (entry := _read(folder / name))]


def _read(path: Path) -> Entry | None:
    if path.suffix == ".json":
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            fields = json.loads(path.read_bytes())
            if fields["version"] > _VERSION:
                raise OSError(f"{path} was written by a newer simlease; upgrade to use this home")
            descendants = frozenset(ProcessId(*pair) for pair in fields["descendants"])
            process = ProcessId(*fields["process"])
            session = fields.get("session")
            return Entry(path.parent, path.stem, fields["role"], process, descendants, session)
    _remove(path)
    return None


def _listing(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _remove(path: Path) -> None:
    preallocated.remove_file(path)
    preallocated.remove_folder_if_empty(path.parent)
