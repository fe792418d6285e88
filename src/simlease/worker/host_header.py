"""Lets a tunnel reach HTTP servers that accept only their own port in `Host`, as Firefox does.

A holder's program puts the tunnel's port in `Host`. Rewriting that every time would break servers
that build URLs from it, as Chromium does. So every byte passes unchanged, and only if the server
refuses a connection's first request is that request sent again with the server's own address.
"""

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator, Callable

from simlease.contract.errors import SimleaseError

Chunks = AsyncGenerator[bytes, None]

_REQUEST_BYTES = 1 << 20
_REFUSAL_BYTES = 64 << 10
_END_OF_HEAD = b"\r\n\r\n"
_REQUEST_LINE = re.compile(rb"([A-Z]+) \S+ HTTP/1\.[01]\r\n")
_STATUS_LINE = re.compile(rb"HTTP/1\.[01] (\d{3})")
_SHORTEST_STATUS_LINE = len(b"HTTP/1.1 200")
# Any other name is left to be refused: that is how a server defends itself from DNS rebinding.
_TUNNEL_ADDRESS = re.compile(rb"(?:127\.0\.0\.1|localhost|\[::1\]):\d+", re.IGNORECASE)
_SAFE_METHODS = (b"GET", b"HEAD", b"OPTIONS")
_REFUSALS = (400, 403, 421, 500)


async def retry_with_own_host(
    connect: Callable[[str, int, Chunks], Chunks], host: str, port: int, incoming: Chunks
) -> Chunks:
    """`connect(host, port, incoming)`, whose first chunk says only that it has connected."""
    own_host = (f"[{host}]:{port}" if ":" in host else f"{host}:{port}").encode()
    async with contextlib.aclosing(_RecordedInput(incoming)) as recorded:
        async with contextlib.aclosing(connect(host, port, recorded.chunks())) as replies:
            yield await anext(replies)
            reply = await anext(replies, b"")
            is_refused = False
            if method := _method_if_misaddressed(recorded.sent, own_host):
                reply, is_whole = await _read_refusal(reply, replies, method)
                is_refused = is_whole and _may_be_about_host(reply, method)
            if not is_refused:
                recorded.sent = None
                if reply:
                    yield reply
                async for chunk in replies:
                    yield chunk
                return
        # The first connection is closed by now, since some servers serve only one at a time.
        if recorded.sent is not None:
            request, recorded.sent = _readdressed(bytes(recorded.sent), own_host), None
            async with contextlib.aclosing(
                connect(host, port, recorded.chunks(request))
            ) as replies:
                second = b""
                with contextlib.suppress(SimleaseError):
                    second = await _read_status(second, replies)
                if _status(second) not in (None, _status(reply)):
                    yield second
                    async for chunk in replies:
                        yield chunk
                    return
        yield _with_header(reply, b"Connection", b"close")


class _RecordedInput:
    """What the holder sends, for one connection to the device after another."""

    def __init__(self, incoming: Chunks) -> None:
        self.sent: bytearray | None = bytearray()
        """All of it so far. None once it is too long, or no longer needed."""
        self._incoming = incoming
        self._reading: asyncio.Future[bytes | None] | None = None

    async def chunks(self, first: bytes = b"") -> Chunks:
        if first:
            yield first
        while self.sent is not None or self._reading:
            # Shielded, because cancelling a read would end the input for the next connection too.
            self._reading = self._reading or asyncio.ensure_future(anext(self._incoming, None))
            chunk, self._reading = await asyncio.shield(self._reading), None
            if chunk is None:
                return
            if self.sent is not None and len(self.sent) + len(chunk) <= _REQUEST_BYTES:
                self.sent += chunk
            else:
                self.sent = None
            yield chunk
        async for chunk in self._incoming:
            yield chunk

    async def aclose(self) -> None:
        if self._reading:
            self._reading.cancel()
            await asyncio.gather(self._reading, return_exceptions=True)
        await self._incoming.aclose()


def _method_if_misaddressed(sent: bytearray | None, own_host: bytes) -> bytes | None:
    """The method, if `sent` starts with an HTTP request that names a tunnel in `Host`."""
    if sent and (line := _REQUEST_LINE.match(request := bytes(sent))) and _END_OF_HEAD in request:
        host = _header(request, b"Host")
        if host != own_host and _TUNNEL_ADDRESS.fullmatch(host):
            return line[1]
    return None


async def _read_status(reply: bytes, replies: Chunks) -> bytes:
    """`reply`, with as much more as it takes to tell its status, if it has one."""
    while len(reply) < _SHORTEST_STATUS_LINE and b"HTTP/1.".startswith(reply[:7]):
        if (chunk := await anext(replies, None)) is None:
            break
        reply += chunk
    return reply


async def _read_refusal(reply: bytes, replies: Chunks, method: bytes) -> tuple[bytes, bool]:
    """What has been read, and whether that is a whole refusal. Other replies are not held up."""
    reply = await _read_status(reply, replies)
    while _status(reply) in _REFUSALS and len(reply) <= _REFUSAL_BYTES:
        if _is_whole(reply, method) or (chunk := await anext(replies, None)) is None:
            return reply, _END_OF_HEAD in reply
        reply += chunk
    return reply, False


def _is_whole(reply: bytes, method: bytes) -> bool:
    _, head_has_ended, body = reply.partition(_END_OF_HEAD)
    if not head_has_ended or method == b"HEAD":
        return bool(head_has_ended)
    if _header(reply, b"Transfer-Encoding"):
        return reply.endswith(b"\r\n0\r\n\r\n")
    length = _header(reply, b"Content-Length")[:20]
    return length.isdigit() and len(body) >= int(length)


def _may_be_about_host(refusal: bytes, method: bytes) -> bool:
    """A request that may have changed something is repeated only if the server names the cause."""
    if _status(refusal) == 421 or b"invalid host header" in refusal.lower():
        return True
    return method in _SAFE_METHODS and _status(refusal) != 500


def _readdressed(request: bytes, own_host: bytes) -> bytes:
    if _header(request, b"Origin") == b"http://" + _header(request, b"Host"):
        request = _with_header(request, b"Origin", b"http://" + own_host)
    if not _header(request, b"Upgrade"):
        # Only a connection's first request is readdressed, so the next needs a new connection.
        request = _with_header(request, b"Connection", b"close")
    return _with_header(request, b"Host", own_host)


def _status(reply: bytes) -> int | None:
    return int(line[1]) if (line := _STATUS_LINE.match(reply)) else None


def _header(message: bytes, name: bytes) -> bytes:
    for line in message.partition(_END_OF_HEAD)[0].split(b"\r\n")[1:]:
        if line.lower().startswith(name.lower() + b":"):
            return line[len(name) + 1 :].strip()
    return b""


def _with_header(message: bytes, name: bytes, value: bytes) -> bytes:
    head, _, body = message.partition(_END_OF_HEAD)
    lines = [
        line for line in head.split(b"\r\n") if not line.lower().startswith(name.lower() + b":")
    ]
    return b"\r\n".join([*lines, name + b": " + value]) + _END_OF_HEAD + body
