"""A running tool's input, output and exit."""

import array
import asyncio
import contextlib
import fcntl
import os
import termios
from collections.abc import AsyncIterator
from typing import IO, Literal, NamedTuple

from simlease.system.exits import readable, writable
from simlease.system.launch import Child

STDOUT_BYTES = 64 << 20
STDERR_BYTES = 64 << 10
MESSAGE_BYTES = 64 << 10
"""Enough of a stdout that is used only to explain a failure, or that is a line or two."""
LISTING_BYTES = 4 << 20
"""Enough of a stdout that is parsed, such as a list of packages."""
_CHUNK_BYTES = 64 << 10

Channel = Literal["stdout", "stderr"]


class Completed(NamedTuple):
    code: int
    """128+n if signal n ended it."""
    stdout: bytes
    """The first STDOUT_BYTES, or the last bytes that the caller asked for."""
    stderr: bytes
    """The last STDERR_BYTES."""
    timed_out: bool = False
    truncated: bool = False
    """Whether some of stdout was dropped."""

    @property
    def ok(self) -> bool:
        return self.code == 0 and not self.timed_out


class Tool:
    """What `Scope.stream` yields."""

    def __init__(self, child: Child, reaped: asyncio.Task[int]) -> None:
        assert child.popen.stdout is not None
        assert child.popen.stderr is not None
        self.process = child.entry.process
        self._reaped = reaped
        self._pipes: dict[Channel, IO[bytes]] = {
            "stdout": child.popen.stdout,
            "stderr": child.popen.stderr,
        }
        for pipe in self._pipes.values():
            os.set_blocking(pipe.fileno(), False)

    async def output(self) -> AsyncIterator[tuple[Channel, bytes]]:
        """Reads only when asked, so a slow reader slows the tool."""
        while not self._reaped.done():
            for channel in list(self._pipes):
                if chunk := self._read(channel, _CHUNK_BYTES):
                    yield channel, chunk
            await readable(*(pipe.fileno() for pipe in self._pipes.values()), or_done=self._reaped)
        # All that the tool wrote is in the pipes by now. Anything later is a background child's.
        for channel, size in [(name, _buffered(pipe)) for name, pipe in self._pipes.items()]:
            if size and (chunk := self._read(channel, size)):
                yield channel, chunk

    async def wait(self) -> int:
        """The exit code, or 128+n if signal n ended it."""
        return await asyncio.shield(self._reaped)

    def take_open_pipes(self) -> list[IO[bytes]]:
        """Close the pipes that nobody writes to any more, and hand the others to the caller."""
        for channel in list(self._pipes):
            if size := _buffered(self._pipes[channel]):
                self._read(channel, size)
            self._read(channel, 1)
        pipes, self._pipes = list(self._pipes.values()), {}
        return pipes

    def _read(self, channel: Channel, size: int) -> bytes:
        if channel not in self._pipes:
            return b""
        try:
            chunk = os.read(self._pipes[channel].fileno(), size)
        except BlockingIOError:
            return b""
        if not chunk:
            self._pipes.pop(channel).close()
        return chunk


class Capture:
    """A tool's output, bounded."""

    def __init__(self, keep_last: int | None) -> None:
        self._keep_last = keep_last
        self._stdout = bytearray()
        self._stderr = bytearray()
        self._truncated = False

    async def read(self, tool: Tool) -> None:
        async for channel, chunk in tool.output():
            if channel == "stderr":
                self._stderr += chunk
                del self._stderr[:-STDERR_BYTES]
            elif self._keep_last is None:
                room = STDOUT_BYTES - len(self._stdout)
                self._stdout += chunk[:room]
                self._truncated |= len(chunk) > room
            else:
                self._stdout += chunk
                if (excess := len(self._stdout) - self._keep_last) > 0:
                    del self._stdout[:excess]
                    self._truncated = True

    def completed(self, code: int, *, timed_out: bool) -> Completed:
        return Completed(code, bytes(self._stdout), bytes(self._stderr), timed_out, self._truncated)


async def feed(pipe: IO[bytes], data: bytes) -> None:
    """Write `data` and close the pipe. A tool need not read it all."""
    with pipe, contextlib.suppress(BrokenPipeError):
        os.set_blocking(pipe.fileno(), False)
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(pipe.fileno(), rest) :]
            except BlockingIOError:
                await writable(pipe.fileno())


def _buffered(pipe: IO[bytes]) -> int:
    size = array.array("i", [0])
    fcntl.ioctl(pipe, termios.FIONREAD, size)
    return size[0]
