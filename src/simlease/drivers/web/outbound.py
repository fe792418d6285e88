"""Carries a browser's connections through its holder's proxy, or its operator's."""

import asyncio
import functools
import logging
import ssl
from collections.abc import Awaitable, Callable

from simlease.drivers.web import http_proxy, socks
from simlease.drivers.web.addresses import Proxy, authority
from simlease.system.sockets import Connection, reset, splice

_log = logging.getLogger(__name__)

_CONNECT_SECONDS = 30
# Chromium opens connections ahead of need, and keeps an unused one for a minute.
_UNUSED_SECONDS = 120


class ProxyClient:
    """One browser's use of proxies."""

    def __init__(self, connect: Callable[[str, int], Awaitable[Connection]]) -> None:
        self._connect = connect
        self._has_warned = False

    async def carry(self, browser: Connection, proxy: Proxy, host: str, port: int) -> None:
        """Answer the browser's SOCKS request, and serve the connection until it ends."""
        try:
            server = await self._open(proxy)
        except OSError as error:
            self._warn(proxy, error)
            raise
        try:
            if proxy.scheme == "socks5":
                await self._step(proxy, socks.connect(server, host, port, proxy.login))
                browser[1].write(socks.SUCCEEDED)
                await splice(browser, server)
            else:
                await self._carry_http(browser, server, proxy, authority(host, port))
        except BaseException:
            reset(server[1])
            raise

    async def _open(self, proxy: Proxy) -> Connection:
        async with asyncio.timeout(_CONNECT_SECONDS):
            server = await self._connect(proxy.host, proxy.port)
            try:
                if proxy.scheme == "https":
                    context = await asyncio.to_thread(_tls_context)
                    await server[1].start_tls(context, server_hostname=proxy.host)
            except BaseException:
                reset(server[1])
                raise
        return server

    async def _carry_http(
        self, browser: Connection, server: Connection, proxy: Proxy, to: str
    ) -> None:
        browser[1].write(socks.SUCCEEDED)
        async with asyncio.timeout(_UNUSED_SECONDS):
            start = await http_proxy.read_start(browser[0])
        if http_proxy.needs_tunnel(start):
            await self._step(proxy, http_proxy.open_tunnel(server, proxy, to))
            server[1].write(start)
            await splice(browser, server)
            return
        server[1].write(http_proxy.for_proxy(start, proxy, to))

        async def pass_head() -> None:
            try:
                await http_proxy.pass_answer_head(server[0], browser[1])
            except (OSError, EOFError, asyncio.LimitOverrunError) as error:
                self._warn(proxy, error)
                raise ConnectionResetError from None
            except RuntimeError:  # uvloop raises this once the browser's connection is closed.
                raise ConnectionResetError from None

        await splice(browser, server, before_answer=pass_head)

    async def _step(self, proxy: Proxy, handshake: Awaitable[None]) -> None:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                await handshake
        except (OSError, EOFError) as error:
            self._warn(proxy, error)
            raise

    def _warn(self, proxy: Proxy, error: Exception) -> None:
        """Only once, because a page decides how many connections fail."""
        if not self._has_warned:
            self._has_warned = True
            _log.warning("a browser's proxy %s failed: %s", proxy, str(error) or "no answer")


@functools.cache
def _tls_context() -> ssl.SSLContext:
    return ssl.create_default_context()
