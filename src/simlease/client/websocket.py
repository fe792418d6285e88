"""Carries one local connection over one WebSocket, on one thread: a TLS socket needs that.

Each side is read only when the other has accepted the previous data, so a slow reader slows the
writer and the buffers stay small.
"""

from __future__ import annotations

import select
import socket
import ssl
from collections.abc import Callable

from wsproto.connection import CLIENT, Connection
from wsproto.events import BytesMessage, CloseConnection, Ping, TextMessage
from wsproto.frame_protocol import CloseReason

from simlease.client.http import BadReply
from simlease.contract.errors import SimleaseError
from simlease.system.clocks import ListeningClock

_FAILED = 4000
"""The close status with which the daemon gives an error code as the reason."""
_BLOCK = 1 << 18
_SILENCE_MS = 45_000
"""Three of the daemon's keepalives."""
_SLICE_MS = 250
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Pipe:
    def __init__(self, local: socket.socket, remote: socket.socket, received: bytearray) -> None:
        """`received` is what has already arrived from `remote` after the handshake."""
        local.setblocking(False)
        remote.setblocking(False)
        self._local, self._remote = local, remote
        self._websocket = Connection(CLIENT, trailing_data=bytes(received))
        self._to_local, self._to_remote = bytearray(), bytearray()
        self._local_is_open = True
        self._close: CloseConnection | None = None

    def run(self, tick: Callable[[], None]) -> None:
        """Returns when the device or the local program has closed. Otherwise it raises."""
        clock = ListeningClock()
        last_heard = clock.now()
        while True:
            tick()
            if self._close is None:
                self._handle_events()
            if self._close is not None and not self._to_local:
                return _raise_unless_normal(self._close)
            listening = not self._to_local
            if not (
                listening and isinstance(self._remote, ssl.SSLSocket) and self._remote.pending()
            ):
                self._wait()
            if not self._exchange_with_local():
                return None
            self._send_remote()
            if not listening or self._read_remote():
                last_heard = clock.now()
            elif clock.now() - last_heard > _SILENCE_MS:
                raise TimeoutError(f"no answer in {_SILENCE_MS // 1000} s")

    def _wait(self) -> None:
        poll = select.poll()
        for sock, reads, writes in (
            (self._local, self._local_is_open and not self._to_remote, self._to_local),
            (self._remote, not self._to_local, self._to_remote),
        ):
            if events := (select.POLLIN if reads else 0) | (select.POLLOUT if writes else 0):
                poll.register(sock, events)
        poll.poll(_SLICE_MS)

    def _exchange_with_local(self) -> bool:
        """False once the local program has gone."""
        try:
            if self._to_local:
                del self._to_local[: self._local.send(self._to_local)]
        except BlockingIOError:
            pass
        except OSError:
            return False
        try:
            if self._local_is_open and not self._to_remote:
                block = self._local.recv(_BLOCK)
                self._local_is_open = bool(block)
                if self._close is None:  # An empty message ends the input.
                    self._to_remote += self._websocket.send(BytesMessage(block))
        except BlockingIOError:
            pass
        except OSError:
            return False
        return True

    def _send_remote(self) -> None:
        try:
            if self._to_remote:
                del self._to_remote[: self._remote.send(self._to_remote)]
        except _WOULD_BLOCK:
            pass
        except OSError:  # Keep reading: what it sent before it closed gives the reason.
            self._to_remote.clear()
            self._local_is_open = False

    def _read_remote(self) -> bool:
        try:
            block = self._remote.recv(_BLOCK)
        except _WOULD_BLOCK:
            return False
        if not block:
            raise BadReply("it closed the connection")
        self._websocket.receive_data(block)
        return True

    def _handle_events(self) -> None:
        # wsproto reports a malformed frame as a close, with the status of a protocol error.
        for event in self._websocket.events():
            if isinstance(event, BytesMessage):
                self._to_local += event.data
            elif isinstance(event, Ping) and not self._to_remote:
                self._to_remote += self._websocket.send(event.response())
            elif isinstance(event, CloseConnection):
                self._close = event
            elif isinstance(event, TextMessage):
                raise BadReply("the reply is not a tunnel")


def _raise_unless_normal(close: CloseConnection) -> None:
    if close.code == _FAILED:
        raise SimleaseError(close.reason or "", f"The daemon closed it with {close.reason}.")
    if close.code not in (CloseReason.NORMAL_CLOSURE, CloseReason.NO_STATUS_RCVD):
        raise BadReply(f"it closed the tunnel with status {close.code:d}")
