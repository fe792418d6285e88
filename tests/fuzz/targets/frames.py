"""Uplink messages, against a second reader and by packing them again."""

import io

from fuzz.harness import Target

from simlease.uplink.frames import MAX_BATCH_BYTES, Kind, ProtocolError, pack, pack_batch, unpack


def reference(message):
    """The frames, or None for a message that is garbled."""
    packed = [message]
    if message[:1] == bytes([Kind.BATCH]):
        if not 9 <= len(message) <= MAX_BATCH_BYTES:
            return None
        packed, rest = [], io.BytesIO(message[9:])
        while length := rest.read(4):
            packed.append(rest.read(int.from_bytes(length)))
            if len(length) < 4 or len(packed[-1]) < int.from_bytes(length):
                return None
    if any(len(frame) < 9 for frame in packed):
        return None
    return [(frame[0], int.from_bytes(frame[1:9]), frame[9:]) for frame in packed]


def read(message):
    try:
        return [(kind, channel, bytes(payload)) for kind, channel, payload in unpack(message)]
    except ProtocolError:
        return None


def check(data):
    found = read(data)
    assert found == reference(data)
    if found and all(kind != Kind.BATCH for kind, _, _ in found):
        assert read(pack_batch([pack(*frame) for frame in found])) == found


TARGET = Target(
    check,
    covers=["uplink.frames"],
    seeds=[
        pack(Kind.PING, 0),
        pack(Kind.DATA, 2**64 - 1, b"bytes"),
        pack_batch([pack(Kind.HEAD, 1, b"{}"), pack(Kind.DATA, 1, b"a"), pack(Kind.DONE, 1)]),
    ],
    findings=[
        b"\n\x01\x00",
    ],
)
