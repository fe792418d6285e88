"""Carries one of a browser's connections through an HTTP proxy, and adds the password."""

import asyncio
import base64
import re

from simlease.drivers.web.addresses import Proxy
from simlease.system.sockets import Connection

_END = b"\r\n\r\n"
_STATUS = re.compile(rb"HTTP/1\.[01] ([0-9]{3})")
_PER_CONNECTION = (b"connection:", b"proxy-connection:", b"keep-alive:", b"proxy-authorization:")


async def read_start(browser: asyncio.StreamReader) -> bytes:
    """The browser's first bytes: a whole request head, unless it speaks TLS."""
    first = await browser.readexactly(1)
    return first + await browser.readuntil(_END) if first.isalpha() else first


def needs_tunnel(start: bytes) -> bool:
    """Plain HTTP gets no tunnel, because many proxies allow CONNECT only to port 443."""
    return not start.endswith(_END) or b"\r\nupgrade:" in start.lower()


async def open_tunnel(server: Connection, proxy: Proxy, authority: str) -> None:
    """Raises OSError or EOFError."""
    lines = [f"CONNECT {authority} HTTP/1.1".encode(), f"Host: {authority}".encode()]
    server[1].write(b"\r\n".join([*lines, *_login(proxy)]) + _END)
    if (status := _status(await server[0].readuntil(_END))) // 100 != 2:
        raise _refusal(status)


def for_proxy(head: bytes, proxy: Proxy, authority: str) -> bytes:
    """A request as a proxy takes it. It is its connection's last, so each gets the password."""
    line, *headers = _closing(head)
    method, path, version = line.split(b" ")
    if not path.startswith(b"/"):
        raise ValueError("not a browser's request")
    url = f"http://{authority.removesuffix(':80')}".encode() + path
    return b"\r\n".join([b" ".join([method, url, version]), *headers, *_login(proxy)]) + _END


async def pass_answer_head(server: asyncio.StreamReader, browser: asyncio.StreamWriter) -> None:
    """Tells the browser not to use the connection again, whatever the proxy says."""
    while (status := _status(head := await server.readuntil(_END))) < 200:
        browser.write(head)
        await browser.drain()
    if status == 407:
        raise _refusal(status)
    browser.write(b"\r\n".join(_closing(head)) + _END)


def _closing(head: bytes) -> list[bytes]:
    lines = head.removesuffix(_END).split(b"\r\n")
    kept = [line for line in lines if not line.lower().startswith(_PER_CONNECTION)]
    return [*kept, b"Connection: close"]


def _login(proxy: Proxy) -> list[bytes]:
    if proxy.login is None:
        return []
    return [b"Proxy-Authorization: Basic " + base64.b64encode(b":".join(proxy.login))]


def _status(head: bytes) -> int:
    if not (match := _STATUS.match(head)):
        raise OSError("it does not speak HTTP")
    return int(match[1])


def _refusal(status: int) -> OSError:
    return OSError("it wants another user or password" if status == 407 else f"it said {status}")
