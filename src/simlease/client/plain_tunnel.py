"""A connection to a device through a 0.1.0 gateway or worker, which an outage ends."""

from __future__ import annotations

from wsproto.frame_protocol import CloseReason

from simlease.client.calls import Tick
from simlease.client.http import BadReply
from simlease.client.websocket import BLOCK_BYTES, Waits, WebSocket
from simlease.contract.errors import SimleaseError

_REFUSED = 4000


class PlainTunnel:
    """Has the methods of a `Stream` that a pipe uses."""

    delivered = True

    def __init__(self, websocket: WebSocket, tick: Tick) -> None:
        self._websocket = websocket
        self._tick = tick
        self._unread = b""

    @property
    def room(self) -> int:
        return 0 if self._websocket.is_sending else BLOCK_BYTES

    @property
    def at_end(self) -> bool:
        if self._unread or self._websocket.closed_with is None:
            return False
        status, reason = self._websocket.closed_with
        if status == _REFUSED:
            raise SimleaseError(reason, f"The daemon closed it with {reason}.")
        if status not in (CloseReason.NORMAL_CLOSURE, CloseReason.NO_STATUS_RCVD):
            raise BadReply(f"it closed the tunnel with status {status}")
        return True

    def write(self, data: bytes | bytearray | memoryview) -> int:
        if part := bytes(data[: self.room]):
            self._websocket.send(part)
        return len(part)

    def write_end(self) -> None:
        self._websocket.send(b"")

    def read(self) -> bytes:
        data, self._unread = self._unread, b""
        return data

    def wait(self, others: Waits, *, block: bool = True) -> None:
        self._tick()
        reading = not (self._unread or self._websocket.closed_with)
        self._unread += self._websocket.exchange(others, reading=reading, block=block)
