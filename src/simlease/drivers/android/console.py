"""Commands to an emulator's console.

They go to its socket, because `adb emu` swallows the reply when authentication is turned off.
"""

import asyncio
from pathlib import Path

from simlease.contract.durations import format_duration
from simlease.contract.errors import SimleaseError
from simlease.drivers.android import output
from simlease.drivers.android.ports import LOOPBACK
from simlease.drivers.running import failing_as, tail

_MAX_REPLY_LINES = 1_000


def _token_file() -> Path:
    """The emulator makes it at its first start. An empty one turns authentication off."""
    return Path.home() / ".emulator_console_auth_token"


async def ask(port: int, *words: str, timeout_ms: int) -> list[str]:
    """The lines of the reply, before its OK."""
    what = f"`{' '.join(words)}` on the console of emulator-{port}"
    with failing_as(what):
        try:
            async with asyncio.timeout(timeout_ms / 1000):
                return await _exchange(port, " ".join(words))
        except TimeoutError:
            message = f"{what} did not finish within {format_duration(timeout_ms)}."
        except ValueError as error:
            message = f"{what} failed: {error}"
    raise SimleaseError("TOOL_FAILED", message)


async def _exchange(port: int, command: str) -> list[str]:
    reader, writer = await asyncio.open_connection(LOOPBACK, port)
    try:
        if any("Authentication required" in line for line in await _reply(reader)):
            writer.write(b"auth " + _token_file().read_bytes().strip() + b"\n")
            await _reply(reader)
        writer.write(f"{command}\n".encode())
        return await _reply(reader)
    finally:
        writer.close()


async def _reply(reader: asyncio.StreamReader) -> list[str]:
    said = b""
    for _ in range(_MAX_REPLY_LINES):
        said += (line := await reader.readline())
        if not line or line.strip() == b"OK" or line.startswith((b"OK:", b"KO")):
            break
    if (reply := output.console_reply(said)) is None:
        raise ValueError(tail(said) or "it hung up.")
    return reply
