"""The WebSocket to a CDP client.

aiohttp's own would assemble each message in memory, and a message can have hundreds of megabytes.
So this takes over the connection after the handshake, and passes messages on in pieces.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Mapping

from aiohttp import web
from wsproto import ConnectionType, events
from wsproto.connection import Connection, ConnectionState
from wsproto.frame_protocol import CloseReason
from wsproto.utilities import generate_accept_token

from simlease.contract.errors import SimleaseError, bad_request

REFUSED = 4000

_UNREAD_CHARS = 1 << 20
_PIECE_CHARS = 100
"""What a piece costs besides its text, so that empty ones cannot pile up."""
_UNSENT_BYTES = 1 << 20
_REASON_BYTES = 123
_PING_SECONDS = 15
_CLOSING_SECONDS = 1


def is_upgrade(request: web.Request) -> bool:
    return request.headers.get("Upgrade", "").strip().lower() == "websocket"


class ClientSocket:
    def __init__(self, request: web.Request, headers: Mapping[str, str]) -> None:
        if not (web.WebSocketResponse().can_prepare(request).ok and request.transport):
            raise bad_request("That is not a valid WebSocket handshake.")
        accept = generate_accept_token(request.headers["Sec-WebSocket-Key"].encode()).decode()
        upgrade = {"Connection": "upgrade", "Upgrade": "websocket", "Sec-WebSocket-Accept": accept}
        self.response = web.StreamResponse(status=101, headers={**headers, **upgrade})
        self.response.force_close()
        self.is_mid_message = False
        """Part of a message has been sent, so only the rest of it or a close may follow."""
        self._request, self._transport = request, request.transport
        self._websocket = Connection(ConnectionType.SERVER)
        self._unread: deque[events.TextMessage] = deque()
        self._unread_chars = 0
        self._is_paused = False
        self._silent_seconds = 0.0
        self._arrived, self._left = asyncio.Event(), asyncio.Event()

    async def open(self) -> None:
        await self.response.prepare(self._request)
        self._request.protocol.set_parser(self)  # type: ignore[arg-type]

    @property
    def has_unread(self) -> bool:
        return bool(self._unread)

    @property
    def has_left(self) -> bool:
        return self._left.is_set()

    async def receive(self) -> events.TextMessage | None:
        """None once the client has left and all that it sent has been read."""
        while not self._unread:
            if self._left.is_set():
                return None
            self._arrived.clear()
            await self._arrived.wait()
        piece = self._unread.popleft()
        self._unread_chars -= len(piece.data) + _PIECE_CHARS
        if self._is_paused and self._unread_chars < _UNREAD_CHARS:
            self._is_paused = False
            if not self._transport.is_closing():
                self._transport.resume_reading()
        return piece

    async def send(self, piece: events.TextMessage) -> None:
        self.is_mid_message = not piece.message_finished
        self._write(piece)
        await self._request.writer.drain()

    async def until_gone(self) -> None:
        await self._left.wait()

    async def watch(self, ttl_ms: int) -> None:
        """Ping the client, and raise once it has been silent for a TTL."""
        interval = min(_PING_SECONDS, ttl_ms / 4000)
        # Intervals are counted and no clock is read, so time that this machine slept is left out.
        while self._silent_seconds * 1000 <= ttl_ms:
            await asyncio.sleep(interval)
            self._write(events.Ping())
            self._silent_seconds = 0 if self._is_paused else self._silent_seconds + interval
        raise SimleaseError("STREAM_CLOSED", "The client answered no ping for a whole TTL.")

    def start_closing(self, error: SimleaseError | None) -> None:
        if error is None:
            self._write(events.CloseConnection(CloseReason.NORMAL_CLOSURE))
            return
        reason = f"{error.code}: {error.message}".encode(errors="replace")[:_REASON_BYTES]
        self._write(events.CloseConnection(REFUSED, reason.decode(errors="ignore")))

    async def wait_closed(self) -> None:
        """Closing before the client has answered could reset the connection and lose the reason."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_SECONDS):
                await self._left.wait()
        if not self._left.is_set() or self._transport.get_write_buffer_size():
            self._transport.abort()

    def feed_data(self, data: bytes) -> tuple[bool, bytes]:
        """aiohttp calls this and `feed_eof`."""
        self._silent_seconds = 0
        if not self._left.is_set():
            self._websocket.receive_data(data)
            for event in self._websocket.events():
                self._handle(event)
                if self._left.is_set():
                    break
        if self._unread_chars >= _UNREAD_CHARS and not self._is_paused:
            self._is_paused = True
            self._transport.pause_reading()
        return False, b""

    def feed_eof(self) -> None:
        self._left.set()
        self._arrived.set()

    def _handle(self, event: events.Event) -> None:
        if isinstance(event, events.TextMessage):
            self._unread.append(event)
            self._unread_chars += len(event.data) + _PIECE_CHARS
            self._arrived.set()
        elif isinstance(event, events.Ping):
            if self._transport.get_write_buffer_size() < _UNSENT_BYTES:
                self._write(event.response())
        elif isinstance(event, events.CloseConnection):
            self._write(event.response())
            self.feed_eof()
        elif isinstance(event, events.BytesMessage):
            self._write(events.CloseConnection(CloseReason.UNSUPPORTED_DATA, "CDP is text."))
            self.feed_eof()

    def _write(self, event: events.Event) -> None:
        state = self._websocket.state
        is_reply = state is ConnectionState.REMOTE_CLOSING and isinstance(
            event, events.CloseConnection
        )
        if (state is ConnectionState.OPEN or is_reply) and not self._transport.is_closing():
            self._transport.write(self._websocket.send(event))
