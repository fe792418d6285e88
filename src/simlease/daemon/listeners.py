"""The daemon's sockets, and the application that answers on them, which can be replaced."""

import socket

from aiohttp import web

from simlease.api.connections import Connections, TlsSource

_LAST_REPLIES_SECONDS = 0.1


class Listeners:
    def __init__(self) -> None:
        self._sockets: list[tuple[socket.socket, TlsSource | None]] = []
        self._connections = Connections()
        self._runner: web.AppRunner | None = None

    async def add(self, sock: socket.socket, tls: TlsSource | None = None) -> None:
        self._sockets.append((sock, tls))
        if self._runner is not None:
            self._connections.accept_on(sock, tls)

    async def answer_with(self, app: web.Application) -> None:
        """No connection is refused meanwhile. Those of the former application are closed."""
        runner = web.AppRunner(
            app, handler_cancellation=True, shutdown_timeout=_LAST_REPLIES_SECONDS
        )
        await runner.setup()
        former, self._runner = self._runner, runner
        self._connections.server = runner.server
        if former is None:
            for sock, tls in self._sockets:
                self._connections.accept_on(sock, tls)
        else:
            self._connections.drop_unopened()
            await former.cleanup()

    async def close(self) -> None:
        await self._connections.close()
        for sock, _ in self._sockets:
            sock.close()
        if self._runner is not None:
            await self._runner.cleanup()
