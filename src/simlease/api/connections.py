"""Accepts connections, and keeps them from using up the daemon's descriptors and memory.

A TCP connection is anonymous until it has shown a token. Anonymous connections time out, and the
oldest makes room for a new one. The event loop's own server would not do, because it hides a
connection until its TLS handshake is done.
"""

import asyncio
import contextlib
import functools
import socket
import ssl
import struct
import sys
from collections.abc import Callable

from aiohttp import web

from simlease.api.call_limiter import Client
from simlease.contract import limits
from simlease.contract.records import LOCAL
from simlease.system.process_settings import descriptor_limit
from simlease.system.tasks import Tasks

BACKLOG = 4096

_MAX_ANONYMOUS = 8192
_MAX_ANONYMOUS_WITH_TLS = 1024
_UNFINISHED_HEADS_BYTES = 16 << 20
_ORDINARY_HEAD_BYTES = 4 << 10
_UNSENT_BYTES = 256 << 10
_RETRY_SECONDS = 0.02
_SOL_LOCAL, _LOCAL_PEERPID = 0, 2  # From macOS's <sys/un.h>.

TlsSource = Callable[[], ssl.SSLContext]


class Connection(web.RequestHandler):
    def __init__(self, owner: "Connections", server: web.Server, sock: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(server, loop=loop, access_log=None)  # type: ignore[arg-type]
        self.client: Client | None = None
        self.is_local = sock.family == socket.AF_UNIX
        self.pid = _peer_pid(sock) if self.is_local else 0
        self.head_bytes = 0
        """The bytes so far of a request whose headers have not all arrived."""
        self._owner = owner
        self._socket = sock
        # Kept for `drop`: aiohttp forgets it on close, which hangs if the peer does not read.
        self._open_transport: asyncio.Transport | None = None

    @property
    def is_idle(self) -> bool:
        """Whether it waits for a request. aiohttp has no public way to ask."""
        return self._waiter is not None and not self._waiter.done()

    def identify(self, principal: str | None) -> None:
        """Record whose token the latest request had. None is for a missing or bad one."""
        if principal != (self.client and self.client.principal) and not self.is_local:
            self._owner.assign(self, Client(principal) if principal else None)

    def drop(self) -> None:
        self._owner.forget(self)
        if self._open_transport is not None:
            self._open_transport.abort()
        else:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # This fails the handshake.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._open_transport = self.transport

    def connection_lost(self, exc: BaseException | None) -> None:
        self._owner.forget(self)
        self._open_transport = None
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        was_idle = self.is_idle
        super().data_received(data)
        if self.is_idle:
            self._owner.count_head(self, len(data))
        elif was_idle:
            if self.head_bytes:
                self._owner.count_head(self, -self.head_bytes)
            if self.client is None:
                self._owner.assign(self, None)  # A whole request restarts the timeout.


class Connections:
    def __init__(self) -> None:
        self.server: web.Server | None = None
        """The server for connections that are accepted from now on."""
        self._loop = asyncio.get_running_loop()
        # The last quarter of the descriptors is for hooks, commands, files and the database.
        self._max_open = descriptor_limit() * 3 // 4
        self._all: set[Connection] = set()
        self._anonymous: dict[Connection, tuple[float, asyncio.TimerHandle]] = {}
        """Since when each has been waiting, and its timeout. The oldest is first."""
        self._by_client: dict[Client, dict[Connection, None]] = {}
        self._head_bytes = 0
        self._opening: set[Connection] = set()
        self._listening: set[socket.socket] = set()
        self._tasks = Tasks()

    def accept_on(self, listener: socket.socket, tls: TlsSource | None) -> None:
        listener.setblocking(False)
        listener.listen(BACKLOG)
        # Or the kernel would keep megabytes for each slow reader. Accepted sockets inherit it.
        with contextlib.suppress(OSError, AttributeError):
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
        self._listening.add(listener)
        self._resume(listener, tls)

    def drop_unopened(self) -> None:
        """aiohttp does not know of these yet, so it would not close them with their server."""
        for connection in list(self._opening):
            connection.drop()

    async def close(self) -> None:
        """Stop accepting. Connections that are open are for their server to close."""
        while self._listening:
            self._loop.remove_reader(self._listening.pop().fileno())
        self.drop_unopened()
        await self._tasks.close()

    def assign(self, connection: Connection, client: Client | None) -> None:
        if connection not in self._all:
            return
        self._unassign(connection)
        connection.client = client
        if client is None:
            timeout = self._loop.call_later(limits.ANONYMOUS_SECONDS, connection.drop)
            self._anonymous[connection] = self._loop.time(), timeout
        else:
            self._by_client.setdefault(client, {})[connection] = None

    def forget(self, connection: Connection) -> None:
        if connection in self._all:
            self._all.remove(connection)
            self._unassign(connection)
            # Not at once: a dropped connection keeps its headers until the loop's next pass, and
            # every other connection may be read before then.
            self._loop.call_soon(self._uncount_head, connection.head_bytes)

    def _uncount_head(self, size: int) -> None:
        self._head_bytes -= size

    def count_head(self, connection: Connection, size: int) -> None:
        """aiohttp allows each request 1 MiB of headers, which is too much for thousands."""
        if connection in self._all:
            connection.head_bytes += size
            self._head_bytes += size
            is_large = connection.head_bytes > _ORDINARY_HEAD_BYTES
            if is_large and self._head_bytes > _UNFINISHED_HEADS_BYTES:
                connection.drop()

    def _unassign(self, connection: Connection) -> None:
        if connection.client is not None:
            del self._by_client[connection.client][connection]
            if not self._by_client[connection.client]:
                del self._by_client[connection.client]
        elif connection in self._anonymous:
            self._anonymous.pop(connection)[1].cancel()

    def _resume(self, listener: socket.socket, tls: TlsSource | None) -> None:
        if listener in self._listening:
            self._loop.add_reader(listener.fileno(), self._accept, listener, tls)

    def _pause(self, listener: socket.socket, tls: TlsSource | None) -> None:
        """New connections wait in the kernel's backlog meanwhile."""
        self._loop.remove_reader(listener.fileno())
        self._loop.call_later(_RETRY_SECONDS, self._resume, listener, tls)

    def _accept(self, listener: socket.socket, tls: TlsSource | None) -> None:
        assert self.server is not None
        max_anonymous = min(self._max_open // 2, _MAX_ANONYMOUS_WITH_TLS if tls else _MAX_ANONYMOUS)
        # A new connection gets time to show its token before it can be dropped. That time is
        # short enough to clear a full backlog of silent connections within a second.
        grace = min(max_anonymous / BACKLOG, 1)
        is_tcp = listener.family != socket.AF_UNIX
        # A few at a time, because the descriptor of a dropped connection is closed a little later.
        for _ in range(min(self._max_open // 32 + 1, 128)):
            is_full = is_tcp and len(self._anonymous) >= max_anonymous
            to_drop = self._oldest_anonymous(grace) if is_full else None
            if is_full and to_drop is None:
                self._pause(listener, tls)
                return
            try:
                sock, _ = listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError:  # Out of descriptors or memory, which trying again at once cannot cure.
                self._pause(listener, tls)
                return
            if to_drop is None and len(self._all) >= self._max_open:
                to_drop = self._oldest_anonymous(grace) or self._connection_to_evict()
            if to_drop is not None:
                to_drop.drop()
            connection = Connection(self, self.server, sock)
            self._all.add(connection)
            self._opening.add(connection)
            self.assign(connection, None if is_tcp else Client(LOCAL.principal, connection.pid))
            task = self._tasks.start(self._open(connection, sock, tls() if tls else None))
            task.add_done_callback(functools.partial(self._opened, connection))

    async def _open(
        self, connection: Connection, sock: socket.socket, tls: ssl.SSLContext | None
    ) -> bool:
        try:
            await self._loop.connect_accepted_socket(lambda: connection, sock, ssl=tls)
        except OSError:
            return False
        return True

    def _opened(self, connection: Connection, task: asyncio.Task[bool]) -> None:
        self._opening.remove(connection)
        if task.cancelled() or task.exception() or not task.result():
            self.forget(connection)

    def _oldest_anonymous(self, grace: float) -> Connection | None:
        for connection, (since, _) in self._anonymous.items():
            return connection if self._loop.time() - since >= grace else None
        return None

    def _connection_to_evict(self) -> Connection:
        """Of the client with the most: an idle one, or else the newest, which loses least work."""
        connections = max(self._by_client.values(), key=len, default=None) or self._anonymous
        return next((each for each in connections if each.is_idle), next(reversed(connections)))


def _peer_pid(sock: socket.socket) -> int:
    """0 if the system does not report it."""
    try:
        if sys.platform == "linux":
            answer = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
        else:
            answer = sock.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID, struct.calcsize("i"))
    except OSError:
        return 0
    return int(struct.unpack_from("i", answer)[0])
