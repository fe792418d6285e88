"""Joins a TCP connection on this machine to a stream.

Each side is read only when the other has taken what came before, so a slow reader slows the
writer and nothing piles up.
"""

from __future__ import annotations

import select
import socket
import struct
from contextlib import suppress
from typing import TYPE_CHECKING

from simlease.client.plain_tunnel import PlainTunnel
from simlease.client.streams import Stream
from simlease.client.websocket import BLOCK_BYTES

if TYPE_CHECKING:
    from simlease.client.cdp_stream import CdpStream

_DRAIN_SECONDS = 1


class _ProgramGone(Exception):
    """The local connection is lost. Not an OSError, which would be taken for the network's."""


def reset_on_close(local: socket.socket) -> None:
    """Unless a pipe ends in order, the program sees an error. That holds if this process dies."""
    local.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    local.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


class Pipe:
    def __init__(
        self, local: socket.socket, stream: Stream | PlainTunnel | CdpStream, first: bytes = b""
    ) -> None:
        """`first` is what has been read from the stream already."""
        local.setblocking(False)
        self._local, self._stream = local, stream
        self._to_local, self._to_stream = bytearray(first), bytearray()
        self._local_ended = self._end_written = False

    def run(self, *, half_close: bool = False) -> None:
        """Returns when the other end has ended or the local program has gone. Otherwise it raises.

        With `half_close`, the program may go on sending after the other end has ended.
        """
        try:
            while not self._move():
                self._wait()
            self._shut_down()
            while half_close and not self._stream.delivered:
                self._wait()
                self._move()
            self._close_in_order()
        except _ProgramGone:
            pass

    def _move(self) -> bool:
        """Move all that needs no waiting. True once the program has all that it will get."""
        while self._to_local or (data := self._stream.read()):
            if not self._to_local:
                self._to_local += data
            if not self._send_local():
                break
        if not (self._to_stream or self._local_ended):
            self._receive_local()
        if self._to_stream:
            del self._to_stream[: self._stream.write(self._to_stream)]
        if self._local_ended and not (self._to_stream or self._end_written):
            self._end_written = True
            self._stream.write_end()
        return not self._to_local and self._stream.at_end

    def _wait(self) -> None:
        reads = not (self._to_stream or self._local_ended)
        events = (select.POLLIN if reads else 0) | (select.POLLOUT if self._to_local else 0)
        can_write = bool(self._to_stream and self._stream.room)
        self._stream.wait({self._local.fileno(): events}, block=not can_write)

    def _send_local(self) -> bool:
        try:
            del self._to_local[: self._local.send(self._to_local)]
        except BlockingIOError:
            pass
        except OSError:
            raise _ProgramGone from None
        return not self._to_local

    def _receive_local(self) -> None:
        try:
            data = self._local.recv(BLOCK_BYTES)
        except BlockingIOError:
            return
        except OSError:
            raise _ProgramGone from None
        self._to_stream += data
        self._local_ended = not data

    def _shut_down(self) -> None:
        # If the program has closed already, what it sent may still be there to read.
        with suppress(OSError):
            self._local.shutdown(socket.SHUT_WR)

    def _close_in_order(self) -> None:
        try:
            self._local.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 0, 0))
            # Closing over unread input would reset the connection, and lose the end of the answer.
            self._local.settimeout(_DRAIN_SECONDS)
            for _ in range(64):
                if not self._local.recv(BLOCK_BYTES):
                    return
        except OSError:
            raise _ProgramGone from None
