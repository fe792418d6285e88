"""A WebSocket to the daemon that never blocks, for use from one thread, as TLS requires."""

from __future__ import annotations

import binascii
import os
import select
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from wsproto.frame_protocol import FrameProtocol, Opcode, ParseFailed

from simlease.client.calls import Client, RetryPolicy
from simlease.client.http import BadReply
from simlease.system.clocks import ListeningClock

Waits = Mapping[int, int]
"""The `poll` events to wait for, by file descriptor."""

BLOCK_BYTES = 1 << 18
_POLL_MS = 250
_NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


def wait_for(waits: Waits) -> None:
    """Until one of the events happens, but no longer than a caller may go without its tick."""
    poll = select.poll()
    for descriptor, events in waits.items():
        if events:
            poll.register(descriptor, events)
    poll.poll(_POLL_MS)


@contextmanager
def open_websocket(client: Client, path: str, policy: RetryPolicy) -> Iterator[WebSocket]:
    """As with `Client.open`, an `OSError` inside the block counts as the network's."""
    headers = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": binascii.b2a_base64(os.urandom(16), newline=False).decode(),
    }
    with client.open("GET", path, None, headers, policy) as reply:
        yield WebSocket(*reply.upgraded(), policy.silence_ms)


class WebSocket:
    def __init__(self, connection: socket.socket, received: bytearray, silence_ms: int) -> None:
        """`received` is what arrived behind the handshake."""
        connection.setblocking(False)
        self.closed_with: tuple[int, str] | None = None
        """The status and reason, once the daemon has closed."""
        self._socket = connection
        self._frames = FrameProtocol(client=True, extensions=[])
        self._received = bytes(received)
        self._unsent = bytearray()
        self._silence_ms = silence_ms
        self._clock = ListeningClock()
        self._heard = self._clock.now()

    @property
    def is_sending(self) -> bool:
        """Send more only when this is false, so that nothing piles up here."""
        return bool(self._unsent)

    def send(self, message: bytes) -> None:
        self._unsent += self._frames.send_data(message)
        self._flush()

    def exchange(self, others: Waits, *, reading: bool = True, block: bool = True) -> bytes:
        """Wait a moment for this socket or `others`, then send and receive what is possible.

        Raises OSError if the connection is lost, or silent for too long.
        """
        is_buffered = isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()
        if block and not (reading and (self._received or is_buffered)):
            own = (select.POLLIN if reading else 0) | (select.POLLOUT if self._unsent else 0)
            wait_for({**others, self._socket.fileno(): own})
        self._flush()
        data = self._receive() if reading else b""
        if data or not reading:
            self._heard = self._clock.now()
        elif self._clock.now() - self._heard > self._silence_ms:
            raise TimeoutError(f"no answer in {self._silence_ms // 1000} s")
        return self._decode(data) if data else b""

    def _flush(self) -> None:
        try:
            if self._unsent:
                del self._unsent[: self._socket.send(self._unsent)]
        except _NOT_YET:
            pass
        except OSError:  # What the daemon sent before it closed is still to be read, and says why.
            self._unsent.clear()

    def _receive(self) -> bytes:
        if self._received:
            data, self._received = self._received, b""
            return data
        try:
            data = self._socket.recv(BLOCK_BYTES)
        except _NOT_YET:
            return b""
        if not data:
            raise BadReply("it closed the connection")
        return data

    def _decode(self, data: bytes) -> bytes:
        self._frames.receive_bytes(data)
        parts: list[bytes] = []
        try:
            for frame in self._frames.received_frames():
                if isinstance(frame.payload, tuple):
                    self.closed_with = frame.payload
                    break
                if isinstance(frame.payload, str):
                    raise BadReply("the reply is not a tunnel")
                if frame.opcode == Opcode.BINARY:
                    parts.append(frame.payload)
                elif frame.opcode == Opcode.PING and not self._unsent:
                    self._unsent += self._frames.pong(frame.payload)
        except ParseFailed as error:
            raise BadReply(f"the reply is not a WebSocket ({error})") from None
        return b"".join(parts)
