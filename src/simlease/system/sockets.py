"""Copies bytes between TCP connections, and passes on how each of them ends."""

import asyncio
import contextlib
import socket
import struct
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_CHUNK_BYTES = 256 << 10
_CONNECT_SECONDS = 10


async def connect_to_localhost(port: int) -> Connection:
    """Tries both loopback addresses, since a server for `localhost` may listen on either."""
    async with asyncio.timeout(_CONNECT_SECONDS):
        try:
            return await asyncio.open_connection("127.0.0.1", port, limit=_CHUNK_BYTES)
        except OSError:
            return await asyncio.open_connection("::1", port, limit=_CHUNK_BYTES)


async def copy(chunks: AsyncIterable[bytes], writer: asyncio.StreamWriter) -> None:
    """Write all of them, and then the end of input. Raises OSError if the connection is lost."""
    try:
        async for chunk in chunks:
            writer.write(chunk)
            await writer.drain()
        writer.write_eof()
    except RuntimeError as error:  # uvloop raises this once the connection is closed.
        raise ConnectionResetError(str(error)) from None


async def splice(
    one: Connection,
    other: Connection,
    *,
    before_answer: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """Join two connections until both have ended. If either is lost, the other is reset.

    `before_answer` may read the start of what `other` sends, while `one` is already being copied.
    """
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(copy(_chunks(one[0]), other[1]))
            if before_answer:
                await before_answer()
            tasks.create_task(copy(_chunks(other[0]), one[1]))
    except BaseException as error:
        reset(one[1])
        reset(other[1])
        if not isinstance(error, ExceptionGroup) or error.split(OSError)[1]:
            raise
    else:
        one[1].close()
        other[1].close()


def reset(writer: asyncio.StreamWriter) -> None:
    """Close so that the other end sees an error, and cannot take half an answer for a whole one."""
    if not writer.transport.is_closing():
        with contextlib.suppress(OSError):
            linger = struct.pack("ii", 1, 0)
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    writer.transport.abort()


async def _chunks(reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    while chunk := await reader.read(_CHUNK_BYTES):
        yield chunk
