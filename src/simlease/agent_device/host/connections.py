"""HTTP/1.1 to one daemon on loopback. A general client would cost more than the whole relay."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import cast

import httptools

from simlease.system.tasks import wake

# Node closes a connection that was idle for 5 s. A request that raced with that close could not
# safely be retried, so a connection is reused only well before it.
_REUSE_SECONDS = 1.0
_READ_AHEAD_BYTES = 256 << 10


class ConnectionDropped(Exception):
    """The reply was incomplete. The request may have been carried out."""


class Connection(asyncio.Protocol):
    """One request at a time."""

    _transport: asyncio.Transport

    def __init__(self) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self.complete = False
        self.idle_since = 0.0
        self._parser = httptools.HttpResponseParser(self)
        self._chunks: list[bytes] = []
        self._buffered = 0
        self._sent = self._keep_alive = False
        self._failure: Exception | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._writable = asyncio.Event()
        self._writable.set()

    @property
    def reusable(self) -> bool:
        return self.complete and self._sent and self._keep_alive and self._failure is None

    def send(self, request: bytes, *, whole: bool) -> None:
        self.status, self.headers, self.complete, self._sent = 0, {}, False, whole
        self._transport.write(request)

    async def send_body(self, chunks: AsyncIterator[bytes]) -> None:
        """Run this while reading the reply, since a daemon may answer before the body ends."""
        try:
            async for chunk in chunks:
                if self._failure:
                    return
                if chunk:
                    self._transport.writelines((b"%x\r\n" % len(chunk), chunk, b"\r\n"))
                    await self._writable.wait()
            if not self._failure:
                self._transport.write(b"0\r\n\r\n")
                self._sent = True
        except Exception as error:
            self._fail(error)

    async def head(self) -> None:
        while not self.status:
            await self._progress()

    async def read(self) -> bytes:
        """What has come of the body. `complete` then says whether that was the last of it."""
        while not (self._chunks or self.complete):
            await self._progress()
        data = b"".join(self._chunks)
        self._chunks.clear()
        if self._buffered > _READ_AHEAD_BYTES and not self._failure:
            self._transport.resume_reading()
        self._buffered = 0
        return data

    def close(self) -> None:
        self._fail(ConnectionDropped("the connection was closed"))

    async def _progress(self) -> None:
        if self._failure:
            raise self._failure
        self._waiter = asyncio.get_running_loop().create_future()
        await self._waiter

    def _fail(self, error: Exception) -> None:
        if self._failure is None:
            self._failure = error
            self._transport.abort()
            self._writable.set()
            wake(self._waiter)

    # The event loop calls these.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast("asyncio.Transport", transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.close()

    def eof_received(self) -> None:
        self.close()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail(ConnectionDropped("its reply was not HTTP"))
        if self._buffered > _READ_AHEAD_BYTES and not self._failure:
            self._transport.pause_reading()
        wake(self._waiter)

    # The parser calls these.

    def on_message_begin(self) -> None:
        if self.complete:
            raise ConnectionDropped("it answered twice")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()
        self._keep_alive = self._parser.should_keep_alive()

    def on_body(self, body: bytes) -> None:
        self._chunks.append(body)
        self._buffered += len(body)

    def on_message_complete(self) -> None:
        self.complete = True


class ConnectionPool:
    """A pool of connections to one daemon. The lease's limit on calls bounds its size."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._idle: list[Connection] = []

    async def acquire(self) -> Connection:
        while self._idle:
            connection = self._idle.pop()
            if connection.reusable and time.monotonic() - connection.idle_since < _REUSE_SECONDS:
                return connection
            connection.close()
        loop = asyncio.get_running_loop()
        try:
            return (await loop.create_connection(Connection, "127.0.0.1", self._port))[1]
        except OSError as error:
            raise ConnectionDropped(f"it could not be reached ({error.strerror})") from error

    def release(self, connection: Connection, *, drained: bool) -> None:
        """Closing a connection whose request still runs is what cancels that request."""
        if drained and connection.reusable:
            connection.idle_since = time.monotonic()
            self._idle.append(connection)
        else:
            connection.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
