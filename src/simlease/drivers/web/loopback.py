"""Carries the connections that a browser makes through the daemon.

Those to an exposed port go to the holder. With a SOCKS server, the others to localhost arrive here
too, and go on to this machine's own ports. With the option `proxy` or `allow`, all of them do.
"""

import asyncio
import contextlib
import functools
import socket
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, NamedTuple

from simlease.contract.driver import PortTarget
from simlease.drivers.web import socks
from simlease.drivers.web.addresses import Origin, Proxy, is_localhost, is_loopback, parse_host
from simlease.drivers.web.operator_routes import OperatorRoutes
from simlease.drivers.web.outbound import ProxyClient
from simlease.drivers.web.ports import RESERVED
from simlease.system.sockets import Connection, connect_to_localhost, reset, splice
from simlease.system.tasks import Tasks

_CHUNK_BYTES = 256 << 10
_MAX_CONNECTIONS = 1_000
_CONNECT_SECONDS = 10

_Handler = Callable[[Connection], Coroutine[Any, Any, None]]


class Relay(NamedTuple):
    """Where the connections go, for a browser that makes all of them through the daemon."""

    operator: OperatorRoutes
    proxy: Proxy | None
    allow: tuple[Origin, ...] | None


class LoopbackProxy:
    """Serves one browser until its next reset."""

    def __init__(self, exposed: Iterable[int], relay: Relay | None = None) -> None:
        """Connections to `exposed` wait for their target, and never reach this machine's port."""
        self._has_target = {port: asyncio.Event() for port in exposed}
        self._targets: dict[int, PortTarget] = {}
        self._servers: dict[int, asyncio.Server] = {}
        self._tasks = Tasks()
        self._relay = relay
        self._proxy_client = ProxyClient(self._connect_to_proxy)

    def expose(self, port: int, target: PortTarget) -> None:
        self._targets[port] = target
        self._has_target.setdefault(port, asyncio.Event()).set()

    async def listen_for_socks(self, port: int) -> None:
        await self._listen(port, self._serve_socks)

    async def listen_for_exposed(self, port: int, exposed: int) -> None:
        self._has_target.setdefault(exposed, asyncio.Event())
        await self._listen(port, functools.partial(self._serve_exposed, exposed))

    async def close(self) -> None:
        for server in self._servers.values():
            server.close()
        self._servers.clear()
        await self._tasks.close()

    async def _listen(self, port: int, handler: _Handler) -> None:
        """Does nothing if it listens there already. Raises OSError if the port is taken."""

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            if port in self._servers and len(self._tasks) < _MAX_CONNECTIONS:
                self._tasks.start(_reset_on_failure(handler, (reader, writer)))
            else:
                reset(writer)

        if port not in self._servers:
            server = await asyncio.start_server(
                accept, "127.0.0.1", port, limit=_CHUNK_BYTES, backlog=_MAX_CONNECTIONS
            )
            self._servers[port] = server

    async def _serve_exposed(self, port: int, browser: Connection) -> None:
        (await self._target(port)).serve(*browser)

    async def _serve_socks(self, browser: Connection) -> None:
        writer = browser[1]
        async with asyncio.timeout(_CONNECT_SECONDS):
            host, port = await socks.read_request(*browser)
        host = parse_host(host)
        if self._is_exposed(host, port):
            target = await self._target(port)
            writer.write(socks.SUCCEEDED)
            target.serve(*browser)
            return
        try:
            route = self._route(host, port)
            server = route if isinstance(route, Proxy) else await _connect(*route)
        except OSError:
            writer.write(socks.REFUSED)
            writer.close()
            return
        if isinstance(server, Proxy):
            await self._proxy_client.carry(browser, server, host, port)
        else:
            with contextlib.closing(server[1]):
                writer.write(socks.SUCCEEDED)
                await splice(browser, server)

    def _is_exposed(self, host: str, port: int) -> bool:
        return port in self._has_target and (is_localhost(host) or host in ("127.0.0.1", "::1"))

    def _route(self, host: str, port: int) -> Proxy | tuple[str, int]:
        """The proxy to use or the address to connect to. Raises OSError if there is neither."""
        if port in RESERVED:  # On any host, because a proxy may run on this machine.
            raise PermissionError("it may be another browser's port")
        if self._relay is None:
            if not is_loopback(host):
                raise PermissionError("it is another machine")
            return host, port
        operator, proxy, allow = self._relay
        origins = [origin for origin in allow or () if origin.admits(host, port)]
        if allow is not None and not origins:
            raise PermissionError("it is not allowed")
        if is_loopback(host):
            return operator.resolve(host, port)
        proxy = proxy or operator.proxy_for(host, port, is_secure=origins[0].is_secure)
        return proxy or operator.resolve(host, port)

    async def _connect_to_proxy(self, host: str, port: int) -> Connection:
        """A holder's proxy at an exposed port is on the holder's machine."""
        assert self._relay is not None
        if not (self._relay.proxy and self._is_exposed(host, port)):
            return await _connect(*self._relay.operator.resolve(host, port))
        target = await self._target(port)
        ours, theirs = socket.socketpair()
        target.serve(*await asyncio.open_connection(sock=theirs, limit=_CHUNK_BYTES))
        return await asyncio.open_connection(sock=ours, limit=_CHUNK_BYTES)

    async def _target(self, port: int) -> PortTarget:
        async with asyncio.timeout(_CONNECT_SECONDS):
            await self._has_target[port].wait()
        return self._targets[port]


async def _reset_on_failure(handler: _Handler, browser: Connection) -> None:
    try:
        await handler(browser)
    # uvloop raises RuntimeError once a connection is closed.
    except (OSError, EOFError, ValueError, RuntimeError, asyncio.LimitOverrunError):
        reset(browser[1])
    except asyncio.CancelledError:
        reset(browser[1])
        raise


async def _connect(host: str, port: int) -> Connection:
    if is_localhost(host):
        return await connect_to_localhost(port)
    async with asyncio.timeout(_CONNECT_SECONDS):
        return await asyncio.open_connection(host, port, limit=_CHUNK_BYTES)
