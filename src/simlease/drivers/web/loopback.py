"""Carries the connections that a token's browser makes to localhost.

Those to an exposed port go to the holder. With a SOCKS server, the others arrive here too, and go
on to this machine's own ports.
"""

import asyncio
import contextlib
import functools
import ipaddress
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from simlease.contract.driver import PortTarget
from simlease.drivers.web import socks
from simlease.drivers.web.ports import RESERVED
from simlease.system.sockets import Connection, connect_to_localhost, reset, splice
from simlease.system.tasks import Tasks

_CHUNK_BYTES = 256 << 10
_MAX_CONNECTIONS = 1_000
_CONNECT_SECONDS = 10

_Handler = Callable[[Connection], Coroutine[Any, Any, None]]


class LoopbackProxy:
    """Serves one browser until its next reset."""

    def __init__(self, exposed: Iterable[int]) -> None:
        """Connections to `exposed` wait for their target, and never reach this machine's port."""
        self._has_target = {port: asyncio.Event() for port in exposed}
        self._targets: dict[int, PortTarget] = {}
        self._servers: dict[int, asyncio.Server] = {}
        self._tasks = Tasks()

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
        if port in self._has_target and (_is_localhost(host) or host in ("127.0.0.1", "::1")):
            target = await self._target(port)
            writer.write(socks.SUCCEEDED)
            target.serve(*browser)
        elif server := await _connect_to_this_machine(host, port):
            with contextlib.closing(server[1]):
                writer.write(socks.SUCCEEDED)
                await splice(browser, server)
        else:
            writer.write(socks.REFUSED)
            writer.close()

    async def _target(self, port: int) -> PortTarget:
        async with asyncio.timeout(_CONNECT_SECONDS):
            await self._has_target[port].wait()
        return self._targets[port]


async def _reset_on_failure(handler: _Handler, browser: Connection) -> None:
    try:
        await handler(browser)
    except (OSError, EOFError, ValueError, RuntimeError):  # uvloop raises the last once closed.
        reset(browser[1])
    except asyncio.CancelledError:
        reset(browser[1])
        raise


async def _connect_to_this_machine(host: str, port: int) -> Connection | None:
    """None for a port that is closed or may be another browser's, and for any other machine."""
    with contextlib.suppress(OSError, ValueError):
        if port in RESERVED:
            return None
        if _is_localhost(host):
            return await connect_to_localhost(port)
        address = ipaddress.ip_address(host)
        if (getattr(address, "ipv4_mapped", None) or address).is_loopback:
            async with asyncio.timeout(_CONNECT_SECONDS):
                return await asyncio.open_connection(host, port, limit=_CHUNK_BYTES)
    return None


def _is_localhost(host: str) -> bool:
    return f".{host.lower().removesuffix('.')}".endswith(".localhost")
