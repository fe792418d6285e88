"""Runs a driver's tools, and turns their failures into errors."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from simlease.contract.durations import format_duration
from simlease.contract.errors import SimleaseError
from simlease.system.ledger import Completed, Scope

_TAIL_CHARS = 600
_CONTROLS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x1f\x7f-\x9f]")


async def run_tool(
    scope: Scope,
    what: str,
    argv: Sequence[str],
    *,
    timeout_ms: int,
    env: Mapping[str, str],
    cwd: Path | None = None,
    keep_last: int | None = None,
) -> Completed:
    """Run a tool that must succeed. `what` names it at the start of TOOL_FAILED's message."""
    with failing_as(what):
        done = await scope.run(argv, timeout_ms=timeout_ms, env=env, cwd=cwd, keep_last=keep_last)
    if not done.ok:
        raise SimleaseError("TOOL_FAILED", describe_failure(what, done, timeout_ms))
    return done


def describe_failure(what: str, done: Completed, timeout_ms: int) -> str:
    if done.timed_out:
        outcome = f"{what} did not finish within {format_duration(timeout_ms)}"
    else:
        outcome = f"{what} exited with code {done.code}"
    printed = tail(done.stderr) or tail(done.stdout)
    return f"{outcome}: {printed}" if printed else f"{outcome}."


def tail(output: bytes) -> str:
    """The end of a tool's output, as one line that is safe in a terminal."""
    text = " ".join(_CONTROLS.sub(" ", output[-8 * _TAIL_CHARS :].decode(errors="replace")).split())
    return text if len(text) <= _TAIL_CHARS else f"...{text[-_TAIL_CHARS:]}"


@contextlib.contextmanager
def failing_as(what: str) -> Iterator[None]:
    """Turn an OSError, such as a full disk or a process that will not die, into TOOL_FAILED."""
    try:
        yield
    except OSError as error:
        raise SimleaseError("TOOL_FAILED", f"{what} failed: {error}.") from error
