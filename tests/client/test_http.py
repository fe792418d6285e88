import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simlease.client.http import BadReply, Exchange


class Drip:
    """A socket that hands over its reply in the pieces it was given."""

    def __init__(self, pieces):
        self.pieces, self.sent = [piece for piece in pieces if piece], b""

    def settimeout(self, seconds):
        pass

    def send(self, data):
        self.sent += bytes(data[:7])
        return len(data[:7])

    def recv(self, size):
        return self.pieces.pop(0) if self.pieces else b""


def ask(*pieces, body=b""):
    exchange = Exchange(Drip(pieces), on_silence=None)
    exchange.send_request("GET", "/", {}, body)
    return exchange


def chunked(*parts):
    chunks = b"".join(b"%x;note\r\n%b\r\n" % (len(part), part) for part in parts)
    return b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunks + b"0\r\n\r\n"


def cut(data, points):
    edges = [0, *sorted(point % len(data) for point in points), len(data)]
    return [data[a:b] for a, b in zip(edges, edges[1:], strict=False)]  # noqa: RUF007


@settings(deadline=None, database=None)
@given(st.lists(st.integers(0, 999)), st.lists(st.integers(0, 999)))
def test_events_are_the_same_however_chunks_and_packets_cut_them(chunk_cuts, packet_cuts):
    events = (
        ": keepalive\n\nevent: a\ndata: é\n\nid: 3\r\nevent: b\r\ndata:1\r\ndata: 2\r\n\r\n"
        "data: x\n\nevent: cut off\ndata: y\n"
    ).encode()
    wire = chunked(*filter(None, cut(events, chunk_cuts)))
    assert list(ask(*cut(wire, packet_cuts)).events()) == [
        ("a", "é".encode()),
        ("b", b"1\n2"),
        ("message", b"x"),
    ]


@pytest.mark.parametrize(
    "wire",
    [
        b"HTTP/1.1 200 OK\r\ncontent-LENGTH: 2\r\n\r\nhi and more",
        b"HTTP/1.0 200 OK\r\n\r\nhi",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi",
        chunked(b"h", b"i"),
    ],
)
def test_each_way_of_framing_a_body_is_read(wire):
    assert ask(wire).read() == b"hi"


@pytest.mark.parametrize(
    "wire",
    [
        b"",
        b"SSH-2.0-OpenSSH\r\n",
        b"HTTP/1.1 two OK\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort",
        b"HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n",
        b"HTTP/1.1 200 OK\r\n" + b"A: b\r\n" * 20_000 + b"\r\n",
        chunked(b"no last chunk")[:-5],
    ],
    ids=lambda wire: repr(wire[:40]),
)
def test_a_reply_that_is_cut_short_or_not_http_is_an_error(wire):
    with pytest.raises(BadReply):
        ask(wire).read()


def test_a_body_in_parts_is_sent_chunked_and_an_empty_part_does_not_end_it():
    peer = Drip([b"HTTP/1.1 204 No Content\r\n\r\n"])
    Exchange(peer, None).send_request("PUT", "/", {}, iter([b"ab", b"", b"c"]))
    assert peer.sent.endswith(b"chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n")


def test_a_header_cannot_smuggle_another():
    with pytest.raises(ValueError, match="printable"):
        Exchange(Drip([]), None).send_request("GET", "/", {"A": "b\r\nC: d"}, b"")


def test_a_refusal_is_read_even_if_the_server_hung_up_on_the_body():
    ours, theirs = socket.socketpair()
    with theirs:
        theirs.sendall(b"HTTP/1.1 413 Too Large\r\nContent-Length: 3\r\n\r\nwhy")
    with Exchange(ours, None) as exchange:
        exchange.send_request("PUT", "/", {}, bytes(1 << 22))
        assert (exchange.status, exchange.read()) == (413, b"why")


def test_silence_is_reported_and_loses_no_part_of_the_reply():
    ours, theirs = socket.socketpair()
    theirs.sendall(b"HTTP/1.1 200 OK\r\nContent-Le")
    with theirs, Exchange(ours, lambda ms: theirs.sendall(b"ngth: 2\r\n\r\nhi")) as exchange:
        exchange.send_request("GET", "/", {}, b"")
        assert exchange.read() == b"hi"
