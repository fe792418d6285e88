"""What one end of a resumable stream receives, against a second reader of frames."""

import io
import struct

from fuzz.harness import Target, pieces

from simlease.contract.errors import SimleaseError
from simlease.contract.streams import ResumableStream

DATA, END, ACK, RESET = range(4)
HEADER = struct.Struct("!BQI")
FRAME_BYTES = 256 << 10
WRITTEN = b"0123456789"


def frame(kind, offset, payload=b""):
    return HEADER.pack(kind, offset, len(payload)) + payload


def reference(data):
    """What may be read, whether it has ended, how much is acknowledged, and whether it is reset."""
    rest, got, has_ended, acknowledged = io.BytesIO(data), bytearray(), False, 0
    while len(head := rest.read(HEADER.size)) == HEADER.size:
        kind, offset, length = HEADER.unpack(head)
        if length > FRAME_BYTES or offset >= 1 << 62:
            return got, has_ended, acknowledged, True
        payload = rest.read(length)
        if len(payload) < length and kind != DATA:
            break
        new = payload[max(len(got) - offset, 0) :]
        is_broken = {
            DATA: offset > len(got) or (has_ended and new),
            END: offset != len(got),
            ACK: offset > len(WRITTEN) + 1,
            RESET: True,
        }
        if is_broken.get(kind):
            return got, has_ended, acknowledged, True
        got += new if kind == DATA else b""
        has_ended |= kind == END
        acknowledged = max(acknowledged, offset if kind == ACK else 0)
    return got, has_ended, acknowledged, False


def check(data):
    expected, has_ended, acknowledged, is_reset = reference(data)
    for parts in ([data], pieces(data)):
        stream, got = ResumableStream(), bytearray()
        stream.write(WRITTEN)
        stream.write_end()
        for part in parts:
            stream.to_send()
            stream.receive(part)
            while block := stream.read():
                got += block
        assert (got, stream.at_end, stream.is_reset) == (expected, has_ended, is_reset)
        assert stream.delivered == (acknowledged > len(WRITTEN))
        if stream.peer_error:
            SimleaseError.from_wire(stream.peer_error.to_wire())
        # What it sends again is exactly what was not acknowledged.
        stream.reconnected()
        stream.receive(frame(ACK, 0))
        if not is_reset and (unsent := WRITTEN[acknowledged:]):
            assert frame(DATA, acknowledged, unsent) in stream.to_send()


TARGET = Target(
    check,
    covers=[
        "contract.streams:ResumableStream.receive",
        "contract.streams:ResumableStream._handle",
        "contract.streams:_decode_error",
    ],
    seeds=[
        frame(DATA, 0, b"abc") + frame(ACK, 4) + frame(DATA, 1, b"bcdef") + frame(END, 6),
        frame(ACK, 11) + frame(END, 0, b'{"code": "TOOL_FAILED", "message": "It broke."}'),
        frame(END, 0, b"[") + frame(DATA, 0, b"late"),
        frame(9, 0, b"from a later version") + frame(DATA, 0, b"a" * 60)[:-5],
        frame(DATA, 0, b"a") + frame(RESET, 0),
        frame(DATA, 5, b"gap"),
        frame(DATA, 1 << 62),
        b"<<<" + frame(ACK, 1) + b">>>",
    ],
)
