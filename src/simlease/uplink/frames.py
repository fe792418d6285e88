"""The uplink's wire format: each WebSocket message is a kind, a channel and a payload.

The gateway opens a channel with CALL. The worker ends it with DONE or FAIL, or the gateway with
CANCEL. In between either may send DATA, as far as the other has given CREDIT.
Small frames that are ready together travel as one BATCH, which saves a system call for each.

Each side starts with a PING whose payload is `PACES`. Version 0.1.0 does not, and is never sent
PART, MARK or ACK.
"""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

MAX_MESSAGE_BYTES = 64 << 20
MAX_BATCH_BYTES = 256 << 10
SMALL_BYTES = 4 << 10
"""Up to this size, a body travels in one frame with its head."""
CHUNK_BYTES = 256 << 10
MAX_DATA_BYTES = 8 << 20
"""A 0.1.0 worker may send a whole pipe's 1 MiB of output as one frame, at six bytes for each."""
MAX_HELD_BYTES = 128 << 20
"""The limit on large calls and answers that wait to be written, or have partly arrived."""
WINDOW_BYTES = 1 << 20
DATA_OVERHEAD = 256
"""Charged for every DATA frame, so that credit bounds their number too."""

PACES = b"paces"

_HEADER = struct.Struct("!BQ")
HEADER_BYTES = _HEADER.size
_CREDIT = _LENGTH = struct.Struct("!I")
_MICROSECONDS = struct.Struct("!Q")


class Kind(IntEnum):
    PING = 0
    REPORT = 1
    CALL = 2
    HEAD = 3
    """The worker has accepted the call, and DATA follows."""
    DATA = 4
    END = 5
    """The gateway has no more DATA."""
    DONE = 6
    """In place of HEAD and DATA it may carry both: the head, a newline, and a small body."""
    FAIL = 7
    CANCEL = 8
    CREDIT = 9
    BATCH = 10
    """Its payload is frames, each after its length."""
    PART = 11
    """Its payload goes in front of that of the channel's next CALL, HEAD, DATA, DONE or FAIL."""
    MARK = 12
    """Asks for an ACK. In both, the mark's number stands in place of a channel."""
    ACK = 13
    """Says how long after the start of the link a MARK arrived."""


class ProtocolError(Exception):
    """The other side broke the protocol, so the link is closed."""


class Frame(NamedTuple):
    kind: int
    """A `Kind`, or one from a later version, which is ignored."""
    channel: int
    payload: bytes


def pack(kind: Kind, channel: int, payload: bytes = b"") -> bytes:
    return _HEADER.pack(kind, channel) + payload


def pack_batch(packed: list[bytes]) -> bytes:
    if len(packed) == 1:
        return packed[0]
    return pack(Kind.BATCH, 0, b"".join([_LENGTH.pack(len(frame)) + frame for frame in packed]))


def unpack(message: bytes) -> Iterator[Frame]:
    if not message or message[0] != Kind.BATCH:
        yield _frame(message, 0, len(message))
        return
    if len(message) > MAX_BATCH_BYTES:
        raise ProtocolError("a batch is too large")
    if len(message) < _HEADER.size:
        raise ProtocolError("a frame is cut short")
    end = _HEADER.size
    while end < len(message):
        start = end + _LENGTH.size
        end = start + int.from_bytes(message[end:start])
        yield _frame(message, start, end)


def _frame(message: bytes, start: int, end: int) -> Frame:
    if not start + _HEADER.size <= end <= len(message):
        raise ProtocolError("a frame is cut short")
    kind, channel = _HEADER.unpack_from(message, start)
    return Frame(kind, channel, message[start + _HEADER.size : end])


def pack_ack(mark: int, seconds: float) -> bytes:
    return pack(Kind.ACK, mark, _MICROSECONDS.pack(int(seconds * 1e6)))


def unpack_ack(payload: bytes) -> float:
    if len(payload) < _MICROSECONDS.size:
        raise ProtocolError("an acknowledgement has no time")
    return int(_MICROSECONDS.unpack_from(payload)[0]) / 1e6


def pack_credit(amount: int) -> bytes:
    return _CREDIT.pack(amount)


def unpack_credit(payload: bytes) -> int:
    if len(payload) < _CREDIT.size:
        raise ProtocolError("a credit frame has no amount")
    return int(_CREDIT.unpack_from(payload)[0])
