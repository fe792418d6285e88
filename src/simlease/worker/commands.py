"""Runs a holder's command on its device, and turns the output into frames."""

import base64
import codecs
import contextlib
from collections.abc import Iterator
from pathlib import Path

from simlease.contract import messages as m
from simlease.contract.driver import Command, Handle
from simlease.contract.durations import format_duration
from simlease.contract.errors import SimleaseError
from simlease.system.tools import Channel
from simlease.worker.pool.state import StoredLease
from simlease.worker.resources import LeaseResources


def lease_variables(lease: StoredLease, device: Handle) -> dict[str, str]:
    return {
        "SIMLEASE_LEASE_ID": lease.id,
        "SIMLEASE_DEVICE": device.name,
        "SIMLEASE_DEVICE_ADDRESS": device.address or "",
        "SIMLEASE_FENCE": str(lease.fence),
    }


async def run_command(resources: LeaseResources, command: Command, params: m.Exec) -> m.Frames:
    cwd = Path(params.cwd) if params.cwd else resources.folder.made()
    channels = {"stdout": _Chunker("stdout"), "stderr": _Chunker("stderr")}
    try:
        with _standard_input(resources, params) as stdin:
            async with resources.scope.stream(
                command.argv, env=command.env, cwd=cwd, stdin=stdin
            ) as tool:
                yield m.OPEN
                async for channel, data in tool.output():
                    for frame in channels[channel].frames(data):
                        yield frame
                code = await tool.wait()
    except OSError as error:
        raise SimleaseError(
            "TOOL_FAILED",
            f"Cannot run {params.tool} ({error.filename or command.argv[0]}): "
            f"{error.strerror or error}.",
            hint="`simlease doctor` checks the tools on the worker.",
        ) from error
    finally:
        resources.folder.changed()
    for chunker in channels.values():
        for frame in chunker.frames(b"", last=True):
            yield frame
    yield m.Frame("exit", m.Exit(code))


def timed_out(tool: str, timeout_ms: int) -> SimleaseError:
    return SimleaseError(
        "EXEC_TIMEOUT",
        f"{tool} was stopped after {format_duration(timeout_ms)}.",
        hint="Raise exec.timeoutMs on the worker if it needs longer.",
    )


@contextlib.contextmanager
def _standard_input(resources: LeaseResources, params: m.Exec) -> Iterator[Path | None]:
    if params.stdin_file is not None:
        resources.folder.size(params.stdin_file)
        yield resources.folder.path(params.stdin_file)
    elif params.stdin:
        with resources.folder.scratch() as path:
            path.write_bytes(params.stdin.encode())
            yield path
    else:
        yield None


class _Chunker:
    """Sends text as text, also when a read splits a character, and anything else as base64."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._held = b""

    def frames(self, data: bytes, *, last: bool = False) -> list[m.Frame]:
        data, self._held = self._held + data, b""
        try:
            text, used = codecs.utf_8_decode(data, "strict", last)
        except UnicodeDecodeError:
            output = m.Output(self._channel, base64.b64encode(data).decode(), "base64")
        else:
            output, self._held = m.Output(self._channel, text), data[used:]
        return [m.Frame("output", output)] if output.chunk else []
