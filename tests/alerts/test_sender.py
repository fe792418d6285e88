"""One try at a real server."""

import asyncio
import socket
import threading
from types import SimpleNamespace
from unittest import mock

import pytest
from aiohttp import StreamReader
from aiohttp.http_exceptions import TransferEncodingError
from support.proxies import Proxy
from support.waiting import eventually
from support.webhooks import HANG, PATH

from simlease.alerts.formats import Message
from simlease.alerts.sender import HttpSender
from simlease.contract.alerts import Destination


async def send(url, seconds=10):
    sender = HttpSender(Destination("ops", url, secret="hush"), seconds)
    try:
        result = await sender.send(Message(b"{}", {}))
    finally:
        await sender.close()
    assert not any(part in repr(result) for part in ("pathsecret", "127.0.0.1", "hush"))
    return result


async def test_a_status_is_a_delivery_a_refusal_or_a_reason_to_try_again(receiver):
    server = receiver(204)
    assert await send(server.url) == 204
    refusals = []
    for server.status in (400, 401, 404, 408, 410, 429, 500, 503):
        refusals += [server.status] if (await send(server.url)).is_refusal else []
    assert refusals == [400, 401, 404, 410]


async def test_the_path_the_query_and_a_password_are_sent_as_written(receiver):
    server, query = receiver(), "?sp=%2Ftriggers%2Frun&sig=a%3D"
    assert await send(server.url.replace("//", "//ana:p%40ss@") + query) == 200
    [post] = server.posts
    assert (post.path, post.headers["Authorization"]) == (PATH + query, "Basic YW5hOnBAc3M=")


async def test_a_redirect_is_not_followed(receiver):
    server, other = receiver(307), receiver()
    server.reply_headers = {"Location": other.url}
    failure = await send(server.url)
    assert (failure.is_refusal, "redirect" in failure.cause, other.posts) == (True, True, [])


async def test_retry_after_is_read_as_seconds_or_as_a_date_on_the_receivers_clock(receiver):
    server, found = receiver(429), []
    for value in ("120", "Sun, 06 Nov 1994 08:50:07 GMT", "soon", "-5", "1 Jan 99999999999 0:0"):
        server.reply_headers = {"Retry-After": value, "Date": "Sun, 06 Nov 1994 08:49:37 GMT"}
        found.append((await send(server.url)).retry_after_ms)
    assert found == [120_000, 30_000, 0, 0, 0]


async def test_of_a_reply_only_an_error_code_is_shown(receiver):
    server, found = receiver(404), []
    for server.reply in (b"no_service", f"Cannot POST {PATH}".encode(), b"pathsecret", b"\xff"):
        found.append((await send(server.url)).cause.removeprefix("it answered HTTP 404"))
    assert found == [" (no_service)", "", "", ""]


@pytest.mark.parametrize("status", [200, 500])
async def test_a_reply_that_never_ends_is_not_waited_for(receiver, status):
    server = receiver(status)
    server.reply_headers, server.reply = {"Content-Length": 1 << 40}, b"x" * 100_000
    result = await send(server.url)
    assert result == 200 or result.cause == "it answered HTTP 500"


@pytest.mark.parametrize("error", [TransferEncodingError("zz"), RuntimeError("Connection closed.")])
async def test_a_broken_body_leaves_the_status(receiver, monkeypatch, error):
    """aiohttp raises the first for a bad chunk where its parser is not compiled."""
    monkeypatch.setattr(StreamReader, "read", mock.AsyncMock(side_effect=error))
    server = receiver(500)
    server.reply = b"no_service"
    assert (await send(server.url)).cause == "it answered HTTP 500"


async def test_a_server_that_hangs_is_closed_or_lacks_tls_is_named_as_such(receiver):
    assert "did not answer within 0.1 s" in (await send(receiver(HANG).url, 0.1)).cause
    assert "TLS handshake" in (await send(receiver().url.replace("http", "https"))).cause
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        failure = await send(f"http://127.0.0.1:{closed.getsockname()[1]}{PATH}")
    assert (failure.cause, failure.is_refusal) == ("cannot connect: Connection refused", False)


async def test_a_proxy_is_the_second_route_and_its_password_is_not_shown(
    receiver, certificate, monkeypatch
):
    def not_found(*_):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    server, real = receiver(tls=certificate[0]), socket.getaddrinfo
    monkeypatch.setattr(
        socket,
        "getaddrinfo",
        lambda host, *more: (real if host[0] == "1" else not_found)(host, *more),
    )
    with Proxy(SimpleNamespace(port=server.server_port), "ana", "hush") as proxy:
        monkeypatch.setenv("https_proxy", f"http://ana:hush@127.0.0.1:{proxy.port}")
        sender = HttpSender(Destination("ops", f"https://hooks.invalid{PATH}"))
        failure = await sender.send(Message(b"{}", {}))
        await sender.close()
    assert proxy.requests == ["CONNECT hooks.invalid:443"]
    assert failure.cause.startswith(
        f"its host's name was not found; through the proxy http://127.0.0.1:{proxy.port} "
        "(https_proxy): its certificate is not trusted"
    )
    assert ("SSL_CERT_FILE" in failure.fix, "hooks.invalid" in failure.cause) == (True, False)


async def test_look_ups_that_hang_hold_up_no_other(receiver, monkeypatch):
    real, answered, asked = socket.getaddrinfo, threading.Event(), []

    def look_up(host, *args):
        if host == "localhost":
            return real("127.0.0.1", *args)
        asked.append(host)
        answered.wait(60)
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    dead = [asyncio.create_task(send(f"http://dead{n}.invalid/", 60)) for n in range(40)]
    try:
        await eventually(lambda: len(asked) == 40)
        assert await send(receiver().url.replace("127.0.0.1", "localhost")) == 200
    finally:
        answered.set()
    assert {each.cause for each in await asyncio.gather(*dead)} == {"its host's name was not found"}
