"""Servers that check `Host`, and all the others, behind the worker's end of a tunnel."""

import asyncio
import contextlib

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from simlease.worker import tunnels
from simlease.worker.host_header import retry_with_own_host

TUNNEL = "127.0.0.1:1"


class Holder:
    """One connection through a tunnel to `port`."""

    def __init__(self, port, *chunks):
        self._queue = asyncio.Queue()
        self.send(*chunks)
        self.replies = retry_with_own_host(tunnels.connect, "127.0.0.1", port, self._chunks())

    def send(self, *chunks):
        for chunk in chunks:
            self._queue.put_nowait(chunk)

    async def read(self, ending=None):
        """Up to `ending`, or else to the end."""
        data = b""
        async with asyncio.timeout(30):
            async for chunk in self.replies:
                data += chunk
                if ending and data.endswith(ending):
                    break
        return data

    async def _chunks(self):
        while (chunk := await self._queue.get()) is not None:
            yield chunk


def request(method="GET", host=TUNNEL, more="", body=""):
    head = f"{method} / HTTP/1.1\r\nhost: {host}\r\n{more}Content-Length: {len(body)}\r\n\r\n"
    return (head + body).encode()


@contextlib.asynccontextmanager
async def serving(status=400, text="Bad request", *, accepts_own=True, chunked=False):
    """A server that refuses another's Host. `hosts` has that of each request."""

    async def handle(request):
        server.hosts.append(request.host)
        body = await request.text()
        if accepts_own and request.host == server.own:
            return web.Response(text=f"{request.headers.get('Origin')} {body}")
        refusal = web.Response(status=status, text=f"{text} {request.host}.")
        if chunked:
            refusal.enable_chunked_encoding()
        return refusal

    async with RawTestServer(handle) as server:
        server.hosts, server.own = [], f"127.0.0.1:{server.port}"
        yield server


@pytest.mark.parametrize(
    ("method", "status", "text", "chunked"),
    [
        ("GET", 400, "Bad request", False),
        ("GET", 403, "Forbidden", True),
        ("POST", 421, "Misdirected", False),
        ("POST", 500, "Invalid Host header", False),
    ],
)
async def test_a_refused_request_is_sent_again_with_the_servers_address(
    method, status, text, chunked
):
    async with serving(status, text, chunked=chunked) as server:
        sent = request(method, more=f"Origin: http://{TUNNEL}\r\n", body="payload")
        reply = await Holder(server.port, sent[:2], sent[2:-3], sent[-3:]).read()
    assert reply.startswith(b"HTTP/1.1 200")
    assert reply.endswith(f"\r\n\r\nhttp://{server.own} payload".encode())


async def test_another_sites_origin_is_left_for_the_server_to_judge():
    async with serving() as server:
        reply = await Holder(server.port, request(more="Origin: http://localhost:2\r\n")).read()
    assert reply.endswith(b"\r\n\r\nhttp://localhost:2 ")


@pytest.mark.parametrize(
    ("method", "host", "status", "body"),
    [
        ("GET", TUNNEL, 200, ""),
        ("GET", TUNNEL, 500, ""),
        ("POST", TUNNEL, 403, ""),
        ("GET", "rebound.example:1", 400, ""),
        pytest.param("POST", TUNNEL, 421, "x" * ((1 << 20) - 10), id="too-long-to-keep"),
    ],
)
async def test_other_requests_are_sent_once_and_keep_their_connection(method, host, status, body):
    async with serving(status) as server:
        holder = Holder(server.port)
        async with contextlib.aclosing(holder.replies):
            for _ in range(2):
                holder.send(request(method, host, body=body))
                assert (await holder.read(f"{host}.".encode())).startswith(b"HTTP/1.1 %d" % status)
    assert server.hosts == [host, host]


async def test_a_refusal_with_another_cause_arrives_as_it_was_first_given():
    async with serving(403, accepts_own=False) as server:
        reply = await Holder(server.port, request()).read()
    assert server.hosts == [TUNNEL, server.own]
    assert reply.endswith(f"Connection: close\r\n\r\nBad request {TUNNEL}.".encode())


async def test_a_server_that_speaks_first_or_waits_for_the_end_of_input_gets_every_byte():
    async def greet(reader, writer):
        writer.write(b"H")
        await echo(reader, writer)

    async def echo(reader, writer):
        writer.write(await reader.read())
        writer.close()

    for serve, greeting in ((greet, b"H"), (echo, b"")):
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            holder = Holder(server.sockets[0].getsockname()[1])
            if greeting:
                assert await holder.read(greeting) == greeting
            holder.send(request(), b"\0\xff", None)
            assert await holder.read() == request() + b"\0\xff"
