"""The client's reading of a reply and its events: whole, in pieces, and against llhttp."""

import contextlib
import re

import httptools
from fuzz.harness import Target, pieces

from simlease.client.http import BadReply, Exchange


class Connection:
    def __init__(self, blocks):
        self._blocks = iter(blocks)

    def settimeout(self, seconds):
        pass

    def send(self, data):
        return len(data)

    def recv(self, most):
        return next(self._blocks, b"")


def read(blocks, how):
    """The status and the body, or None."""
    exchange = Exchange(Connection(blocks), None)
    try:
        exchange.send_request("GET", "/", {}, b"")
        return exchange.status, how(exchange)
    except BadReply:
        return None


class Reference:
    """The first final reply that llhttp finds complete, if any."""

    def __init__(self, data):
        self.found, self._body = None, []
        self._parser = httptools.HttpResponseParser(self)
        with contextlib.suppress(httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._parser.feed_data(data)

    def on_body(self, body):
        self._body.append(body)

    def on_message_complete(self):
        if self.found is None and (status := self._parser.get_status_code()) >= 200:
            self.found = status, b"".join(self._body)


def events_in(body):
    """As the HTML standard has it, but for a bare CR, which no simlease sends."""
    found, name, data = [], b"message", []
    for line in re.findall(rb"(?m)^(.*)\n", body[: body.rfind(b"\n") + 1]):
        field, _, value = line.removesuffix(b"\r").partition(b":")
        if line in (b"", b"\r"):
            found += [(name.decode(errors="replace"), b"\n".join(data))] if data else []
            name, data = b"message", []
        elif field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.strip()
    return found


def check(data):
    found = read([data], Exchange.read)
    if len(data) < 32 << 10:  # A limit is noticed a little later in a large block.
        assert read(pieces(data), Exchange.read) == found
    if found is None:
        return
    if expected := Reference(data).found:
        assert found == expected
    events = read(pieces(data), lambda exchange: list(exchange.events()))
    assert events is None or events[1] == events_in(found[1])


EVENTS = b"event: a\r\ndata: 1\ndata:2\n\n: keepalive\n\ndata: cut"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
TARGET = Target(
    check,
    covers=["client.http"],
    seeds=[
        b"HTTP/1.1 404 Not Found\r\nContent-Length: 2\r\n\r\n{}",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\n" + EVENTS,
        CHUNKED + b"1;a=b\r\n\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(EVENTS), EVENTS),
    ],
    words=["\r\n", "Content-Length: 1\r\n", "Transfer-Encoding: chunked\r\n", "data:", "0x", "_"],
)
