"""Reads the machine's processes, with the tag that each inherited from its launch.

A tag is a random number that travels in the environment. On Linux it also travels as the soft
RLIMIT_LOCKS, which the kernel has not enforced since 2.4: unlike the environment, that outlasts
`env -i` and servers that overwrite theirs with a title, and can be read in the middle of an exec.
"""

import contextlib
import hashlib
import os
import secrets
import sys
from collections.abc import Collection
from typing import NamedTuple

from simlease.system.identity import ProcessId, boot_id, identify

RUN_TAGS = "SIMLEASE_RUN_TAG"
"""Holds the tag of each `simlease run` that a process is under, with spaces between them."""

MAX_PASSES = 8


Listed = tuple[int, int | None]
"""A pid and, on Linux, the inode of its folder in /proc, which changes if the pid is reused."""


class Row(NamedTuple):
    process: ProcessId
    parent: int
    session: int
    tags: frozenset[str]
    launch: str | None = None
    """The tag of the launch that it descends from, if both forms of the tag agree on that."""


def new_tag() -> str:
    return str(1 << 61 | secrets.randbits(61))


def tag_of(process: ProcessId) -> str:
    """The tag of `run`'s command. The daemon works it out too, so `run` need not send it."""
    digest = hashlib.sha256(f"{process.pid}:{process.started}".encode()).digest()
    return str(1 << 61 | int.from_bytes(digest[:8]) >> 3)


def scan(tag_variable: str, launched: Collection[ProcessId]) -> list[Row]:
    """The live processes, except some that are too old to descend from `launched`. Blocks.

    Raises OSError rather than leave out a process that it could not inspect.
    """
    since = min(map(start_order, launched))
    seen: set[Listed] = set()
    rows: list[Row] = []
    for _ in range(MAX_PASSES):
        # A process may fork and exit after it is listed and before it is read, so list again.
        fresh = list_processes() - seen
        if not fresh:
            break
        seen |= fresh
        rows += filter(None, (read_row(pid, tag_variable, since) for pid, _ in fresh))
    return rows


if sys.platform == "linux":
    import resource

    from simlease.system.identity import read_proc, stat_fields

    _RLIMIT_LOCKS = 10
    _ENVIRON_BYTES = 2 << 20
    _PF_FORKNOEXEC = 0x40

    def set_limit_tag(pid: int, tag: str) -> None:
        """Store the tag in the RLIMIT_LOCKS of a process that has not started its program yet."""
        with contextlib.suppress(OSError, ValueError):
            _, hard = resource.prlimit(pid, _RLIMIT_LOCKS)
            resource.prlimit(pid, _RLIMIT_LOCKS, (int(tag), hard))

    def clear_limit_tag() -> None:
        """Remove the tag from this process's RLIMIT_LOCKS."""
        with contextlib.suppress(OSError, ValueError):
            _, hard = resource.getrlimit(_RLIMIT_LOCKS)
            resource.setrlimit(_RLIMIT_LOCKS, (hard, hard))

    def start_order(process: ProcessId) -> int:
        boot, _, ticks = process.started.rpartition(":")
        return int(ticks) if boot == boot_id() and ticks.isdecimal() else sys.maxsize

    def list_processes() -> set[Listed]:
        with os.scandir("/proc") as folders:
            return {(int(f.name), f.inode()) for f in folders if f.name.isdecimal()}

    def read_row(pid: int, tag_variable: str, since: int) -> Row | None:
        fields = stat_fields(pid)
        if not fields or int(fields[19]) < since:
            return None
        in_limit = []
        with contextlib.suppress(OSError):
            in_limit = [str(resource.prlimit(pid, _RLIMIT_LOCKS)[0])]
        environ = b"\0" + read_proc(pid, "environ", _ENVIRON_BYTES)
        in_variable = _words_of(tag_variable, environ)
        tags = frozenset(in_limit + in_variable + _words_of(RUN_TAGS, environ))
        # A server that forks for a client, as Gradle's does, passes on the client's tag at exec.
        has_own_environ = not int(fields[6]) & _PF_FORKNOEXEC
        launch = in_limit[0] if has_own_environ and in_limit and in_limit == in_variable else None
        # Identified last, so that all of the above is known to be about one process.
        process = identify(pid)
        if process is None or start_order(process) != int(fields[19]):
            return None
        return Row(process, int(fields[1]), int(fields[3]), tags, launch)

    def _words_of(variable: str, environ: bytes) -> list[str]:
        value = environ.partition(f"\0{variable}=".encode())[2].partition(b"\0")[0]
        return value.decode(errors="replace").split()

else:
    import psutil

    def set_limit_tag(pid: int, tag: str) -> None:
        """Only Linux has an unused limit that can hold a tag."""

    def clear_limit_tag() -> None:
        """There is none to remove."""

    def start_order(process: ProcessId) -> int:
        # Start times here are times of day, which may have been set back.
        return 0 if process.started.startswith(boot_id()) else sys.maxsize

    def list_processes() -> set[Listed]:
        return {(pid, None) for pid in psutil.pids()}

    def read_row(pid: int, tag_variable: str, since: int) -> Row | None:
        process = identify(pid)
        if process is None or start_order(process) < since:
            return None
        try:
            details = psutil.Process(pid)
            parent, session = details.ppid(), os.getsid(pid)
        except (psutil.Error, ProcessLookupError, PermissionError):
            return None
        tags: list[str] = []
        # psutil 7.2.2 raises SystemError for a process that is exiting.
        with contextlib.suppress(psutil.Error, OSError, SystemError):
            environ = details.environ()
            tags = f"{environ.get(tag_variable, '')} {environ.get(RUN_TAGS, '')}".split()
        return Row(process, parent, session, frozenset(tags)) if process.is_alive() else None
