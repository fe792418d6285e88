"""A two-way stream of bytes between a holder and its worker that outlives its connections.

Both ends use this class, which does no I/O. Whatever lies between them only copies bytes. Each
frame has a kind, an offset and the length of its payload:

- DATA: bytes that start at that offset in the sender's direction.
- END: the sender has no more. It takes up one offset, so that it can be acknowledged. The payload
  is empty, or the error that ended the sender's work, as JSON.
- ACK: the reader has taken everything before that offset. It is repeated as a heartbeat.
- RESET: the stream is given up in both directions, and what is on its way does not matter.

A sender keeps what is not acknowledged, and sends it again on a new connection. The receiver drops
what it already has, so no byte is lost or repeated.
"""

import json
import struct

from simlease.contract.errors import SimleaseError

WINDOW_BYTES = 1 << 20
"""The most that may be unacknowledged, which bounds the buffers at both ends."""
HEARTBEAT_SECONDS = 3
"""A worker that has sent nothing for this long sends an ACK."""
SILENCE_SECONDS = 10
"""A holder that has heard nothing for this long makes a new connection."""

_DATA, _END, _ACK, _RESET = range(4)
_HEADER = struct.Struct("!BQI")
_FRAME_BYTES = 256 << 10


class ResumableStream:
    def __init__(self) -> None:
        self.is_reset = False
        self.peer_error: SimleaseError | None = None
        """The error with which the other end ended its bytes. It counts once `at_end` is true."""
        self._unacknowledged = bytearray()
        self._written = self._sent = self._acknowledged = 0
        self._end: bytes | None = None
        self._awaits_ack = False
        self._unread = bytearray()
        self._taken = self._reported = 0
        self._peer_ended = self._end_taken = False
        self._arriving = bytearray()
        self._ack_due = self._reset_due = False

    @property
    def room(self) -> int:
        """How many more bytes `write` takes now."""
        return WINDOW_BYTES - len(self._unacknowledged)

    @property
    def delivered(self) -> bool:
        """The other end has read all that was written, and its end."""
        return self._acknowledged > self._written

    @property
    def at_end(self) -> bool:
        """`read` has returned all that the other end will ever send."""
        return self._end_taken

    def write(self, data: bytes | bytearray | memoryview) -> int:
        """Returns how many bytes there was room for."""
        assert self._end is None
        part = data[: self.room]
        self._unacknowledged += part
        self._written += len(part)
        return len(part)

    def write_end(self, error: SimleaseError | None = None) -> None:
        """Only the first call counts."""
        if self._end is None:
            self._end = json.dumps(error.to_wire()).encode() if error else b""

    def read(self) -> bytes:
        """What has arrived, which may be nothing. Read only when it can be passed on."""
        data = bytes(self._unread[:_FRAME_BYTES])
        del self._unread[:_FRAME_BYTES]
        self._taken += len(data)
        if self._peer_ended and not (self._unread or self._end_taken):
            self._end_taken = self._ack_due = True
        self._ack_due |= self._taken - self._reported >= WINDOW_BYTES // 4
        return data

    def reset(self) -> None:
        if not self.is_reset:
            self.is_reset = self._reset_due = True

    def reconnected(self) -> None:
        """Call it before a new connection is used, and use the old one no more."""
        self._arriving.clear()
        # The other end starts by saying how far it got, which saves sending that part again.
        self._awaits_ack = self._sent > self._acknowledged
        self._sent, self._ack_due = self._acknowledged, True

    def heartbeat(self) -> None:
        self._ack_due = True

    def to_send(self) -> bytes:
        """The next bytes for the connection. Call it until it returns none."""
        if self.is_reset:
            is_due, self._reset_due = self._reset_due, False
            return _HEADER.pack(_RESET, 0, 0) if is_due else b""
        frames: list[bytes | bytearray] = []
        if not self._awaits_ack:
            start = self._sent - self._acknowledged
            if data := self._unacknowledged[start : start + _FRAME_BYTES]:
                frames += _HEADER.pack(_DATA, self._sent, len(data)), data
                self._sent += len(data)
            if self._end is not None and self._sent == self._written:
                frames += _HEADER.pack(_END, self._sent, len(self._end)), self._end
                self._sent += 1
        if self._ack_due or (frames and self._taken > self._reported):
            self._ack_due, self._reported = False, self._taken
            frames.insert(0, _HEADER.pack(_ACK, self._taken + self._end_taken, 0))
        return b"".join(frames)

    def receive(self, data: bytes) -> None:
        """Bytes from the connection. If they break the protocol, the stream is reset."""
        arriving = self._arriving
        arriving += data
        while not self.is_reset and len(arriving) >= _HEADER.size:
            kind, offset, length = _HEADER.unpack_from(arriving)
            payload = arriving[_HEADER.size : _HEADER.size + length]
            if length > _FRAME_BYTES or offset >> 62:
                self.reset()
            elif len(payload) == length:
                del arriving[: _HEADER.size + length]
                self._handle(kind, offset, payload)
            else:
                if kind == _DATA:
                    # On a slow link a frame takes seconds, so its reader gets what has come.
                    arriving[:] = _HEADER.pack(kind, offset + len(payload), length - len(payload))
                    self._handle(kind, offset, payload)
                return

    def _handle(self, kind: int, offset: int, payload: bytearray) -> None:
        """A kind from a later version is ignored."""
        received = self._taken + len(self._unread)
        if kind == _DATA and offset <= received:
            new = payload[received - offset :] if offset < received else payload
            if new and (self._peer_ended or len(self._unread) + len(new) > WINDOW_BYTES):
                self.reset()
            else:
                self._unread += new
        elif kind == _END and offset == received:
            self._peer_ended = True
            self.peer_error = _decode_error(payload) if payload else None
        elif kind == _ACK and offset <= self._written + (self._end is not None):
            self._awaits_ack = False
            if offset > self._acknowledged:
                del self._unacknowledged[: offset - self._acknowledged]
                self._acknowledged, self._sent = offset, max(self._sent, offset)
        elif kind == _RESET:
            self.is_reset = True
        elif kind in (_DATA, _END, _ACK):
            self.reset()


def stream_closed() -> SimleaseError:
    return SimleaseError(
        "STREAM_CLOSED",
        "The connection cannot be resumed: the worker has restarted, or has given it up.",
        hint="The lease has not ended; try again.",
    )


def _decode_error(payload: bytearray) -> SimleaseError:
    try:
        wire = json.loads(payload)
    except (ValueError, RecursionError):
        return stream_closed()
    return SimleaseError.from_peer(wire) if isinstance(wire, dict) else stream_closed()
