"""The client's end of a tunnel, over real sockets, against a second reader of frames."""

import contextlib
import io
import socket

from fuzz.harness import Target, pieces

from simlease.client.http import BadReply
from simlease.client.pipe import Pipe
from simlease.client.plain_tunnel import PlainTunnel
from simlease.client.websocket import WebSocket
from simlease.contract.errors import SimleaseError

CONTINUATION, BINARY, CLOSE, PING, PONG = 0, 2, 8, 9, 10


def reference(data):
    """What the local program may get, and how the tunnel ends, by RFC 6455 without text."""
    rest, passed, in_message = io.BytesIO(data), b"", False
    while len(head := rest.read(2)) == 2 and head[1] < 128:
        is_final, kind = head[0] >= 128, head[0] & 127  # A reserved bit makes the kind unknown.
        width, least = {126: (2, 126), 127: (8, 1 << 16)}.get(head[1], (0, 0))
        length = rest.read(width)
        size = int.from_bytes(length) if width else head[1]
        is_data = kind == (CONTINUATION if in_message else BINARY)
        is_control = kind in (CLOSE, PING, PONG) and is_final and not width
        if len(length) < width or not least <= size < 1 << 63 or not (is_data or is_control):
            break
        payload = rest.read(size)
        if is_data:
            passed, in_message = passed + payload, not is_final
        if len(payload) < size:
            break
        if kind == CLOSE:
            endings = {b"": None, (1000).to_bytes(2): None, (4000).to_bytes(2): SimleaseError}
            is_utf8 = payload[2:].decode(errors="replace").encode() == payload[2:]
            return passed, endings.get(payload[:2], BadReply) if is_utf8 else BadReply
    return passed, BadReply


def check(data):
    (program, local), (remote, daemon) = socket.socketpair(), socket.socketpair()
    coming, got, ending = iter(pieces(data)), bytearray(), None

    def tick():
        with contextlib.suppress(BlockingIOError):
            got.extend(program.recv(1 << 20, socket.MSG_DONTWAIT))
        with contextlib.suppress(BlockingIOError):
            daemon.recv(1 << 20, socket.MSG_DONTWAIT)
        if piece := next(coming, None):
            daemon.sendall(piece)
        else:
            daemon.shutdown(socket.SHUT_WR)

    with program, local, remote, daemon:
        try:
            program.shutdown(socket.SHUT_WR)
            Pipe(local, PlainTunnel(WebSocket(remote, bytearray(), 45_000), tick)).run()
        except (BadReply, SimleaseError) as error:
            ending = type(error)
        local.shutdown(socket.SHUT_WR)
        while block := program.recv(1 << 20):
            got += block
    expected, expected_ending = reference(data)
    assert ending == expected_ending
    assert expected.startswith(got) if ending is BadReply else got == expected


TARGET = Target(
    check,
    covers=["client.websocket", "client.plain_tunnel", "client.pipe"],
    seeds=[
        b"\x02\x02ab\x89\x01p\x80\x01c\x88\x02\x03\xe8",
        b"\x82\x7e\x00\x80" + b"a" * 128 + b"\x88\x0d\x0f\xa0LEASE_ENDED",
        b"\x82\x01a\x88\x00",
        b"\x82\x7f\0\0\0\0\0\0\0\1a\x88\x00",
    ],
)
