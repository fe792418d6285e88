"""Starts a process that runs nothing until its ledger entry is written."""

import errno
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from simlease.system.identity import identify
from simlease.system.ledger_entries import Entry, Role
from simlease.system.process_table import new_tag, set_limit_tag

# The shell waits for a line from the daemon. If the daemon dies first, the program never runs.
_WAIT_THEN_EXEC = 'read -r _ && exec "$@"'
_WAIT_THEN_EXEC_WITH_STDIN = 'read -r _ && exec <"$1" && shift && exec "$@"'


class Child(NamedTuple):
    entry: Entry
    popen: subprocess.Popen[bytes]
    """Not asyncio's subprocess, which is reaped at once and waits for its pipes to close."""


def launch(
    folder: Path,
    tag_variable: str,
    argv: Sequence[str],
    role: Role,
    env: Mapping[str, str],
    cwd: Path | None,
    stdin: Path | None,
    stdout: IO[bytes] | int = subprocess.PIPE,
    stderr: IO[bytes] | int = subprocess.PIPE,
) -> Child:
    """Start `argv` in a session of its own. With no `stdin`, `popen.stdin` is left open."""
    program = _find_program(argv[0], env, cwd)
    if stdin is None:
        wrapper = [_WAIT_THEN_EXEC, "simlease"]
    else:
        stdin.open("rb").close()
        wrapper = [_WAIT_THEN_EXEC_WITH_STDIN, "simlease", str(stdin.absolute())]
    tag = new_tag()
    popen = subprocess.Popen(
        ["/bin/sh", "-c", *wrapper, program, *argv[1:]],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=stderr,
        cwd=cwd,
        env={**env, tag_variable: tag},
        start_new_session=True,
    )
    assert popen.stdin is not None
    try:
        process = identify(popen.pid)
        if process is None:
            raise ProcessLookupError(errno.ESRCH, "Ended before it could start", argv[0])
        set_limit_tag(popen.pid, tag)
        entry = Entry(folder, tag, role, process)
        entry.write()
        popen.stdin.write(b"\n")
    except BaseException:
        with popen:
            raise
    if stdin is not None:
        popen.stdin.close()
    return Child(entry, popen)


def _find_program(name: str, env: Mapping[str, str], cwd: Path | None) -> str:
    """Checked first, because the wrapping shell would report it only as an exit code."""
    if "/" in name:
        path = os.path.join(os.path.abspath(cwd or "."), name)
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
        if os.path.exists(path):
            raise PermissionError(errno.EACCES, "Not an executable file", name)
    elif found := shutil.which(name, path=env.get("PATH", os.defpath)):
        return os.path.abspath(found)
    raise FileNotFoundError(errno.ENOENT, "No such program", name)
