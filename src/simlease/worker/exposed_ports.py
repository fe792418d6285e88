"""The ports of a lease's device that lead to its holder's machine.

A holder on another machine accepts no connections. It keeps a few streams open, and each one waits
here for the device's next connection to an exposed port.
"""

import asyncio
import contextlib
import errno
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from simlease.contract import limits
from simlease.contract.driver import ExposingDriver, Handle
from simlease.contract.errors import SimleaseError
from simlease.contract.records import ExposedPort
from simlease.system.sockets import connect_to_localhost, copy, reset, splice
from simlease.system.tasks import Tasks
from simlease.worker.streams import Chunks, Stream

_UNSERVED_SECONDS = 10
"""How long a connection waits for a holder that has no stream open for its port."""
_CHUNK_BYTES = 256 << 10


class _Connection(NamedTuple):
    port: int
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    finished: asyncio.Event


class ExposedPorts:
    def __init__(self) -> None:
        self.variables: dict[str, str] = {}
        """What the driver wants the lease's commands to know."""
        self._targets: dict[int, _Target] = {}
        self._exposed: set[int] = set()
        self._exposing = asyncio.Lock()
        self._waiting: list[_Connection] = []
        self._arrived = asyncio.Event()
        self._streams_by_port: Counter[int] = Counter()
        self._tasks = Tasks()

    async def expose(
        self, driver: ExposingDriver, device: Handle, ports: Sequence[ExposedPort], *, local: bool
    ) -> None:
        """Has the driver expose those that are new. `local` holders need no stream."""
        async with self._exposing:
            for port in ports:
                if port.port not in self._exposed:
                    target = self._targets.setdefault(port.port, _Target(self, port, local))
                    target.port = port
                    variables: Mapping[str, str] = await driver.expose(device, port.port, target)
                    self.variables.update(variables)
                    self._exposed.add(port.port)

    def device_restarted(self) -> None:
        """The driver has to expose each port again."""
        self._exposed.clear()

    async def accept(self, ports: Collection[int], stream: Stream, incoming: Chunks) -> None:
        """Carry the next connection to one of `ports`, after two bytes with its port's number."""
        self._streams_by_port.update(ports)
        try:
            connection = await self._next(ports, stream)
            try:
                await stream.write(connection.port.to_bytes(2))
                await _carry(connection, stream, incoming)
            except BaseException:
                reset(connection.writer)
                raise
            finally:
                connection.finished.set()
        finally:
            self._streams_by_port.subtract(ports)

    async def close(self) -> None:
        for target in self._targets.values():
            for server in target.servers:
                server.close()
        self._targets.clear()
        await self._tasks.close()

    async def _next(self, ports: Collection[int], stream: Stream) -> _Connection:
        while True:
            # A detached stream may belong to a program that has died.
            await stream.until_attached()
            for connection in self._waiting:
                if connection.port in ports:
                    self._waiting.remove(connection)
                    return connection
            self._arrived.clear()
            await self._arrived.wait()

    def _start(
        self, target: "_Target", reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        is_open = self._targets.get(target.port.port) is target
        if not is_open or len(self._tasks) >= limits.EXPOSED_CONNECTIONS:
            reset(writer)
        elif target.is_local:
            self._tasks.start(_forward(target.port.to, reader, writer))
        else:
            connection = _Connection(target.port.port, reader, writer, asyncio.Event())
            self._tasks.start(self._offer(connection))

    async def _offer(self, connection: _Connection) -> None:
        self._waiting.append(connection)
        self._arrived.set()
        try:
            while not connection.finished.is_set():
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_UNSERVED_SECONDS):
                        await connection.finished.wait()
                # A holder that is cut off still has its streams, so the connection waits on.
                if not self._streams_by_port[connection.port]:
                    return
        finally:
            if connection in self._waiting:
                self._waiting.remove(connection)
                reset(connection.writer)


class _Target:
    """The `PortTarget` that a driver is given."""

    def __init__(self, owner: ExposedPorts, port: ExposedPort, is_local: bool) -> None:
        self.port = port
        self.is_local = is_local
        self.servers: list[asyncio.Server] = []
        self._owner = owner

    @property
    def local_port(self) -> int | None:
        return self.port.to if self.is_local else None

    def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._owner._start(self, reader, writer)

    async def listen(self, port: int = 0) -> int:
        if self.is_local and port in (0, self.port.to):
            return self.port.to
        if not self.servers:
            if port:
                await _refuse_if_in_use(port)
            try:
                self.servers.append(await self._listen("127.0.0.1", port))
            except OSError as error:
                raise _cannot_listen(port, error) from None
            if port:
                with contextlib.suppress(OSError):  # This machine may have no IPv6.
                    self.servers.append(await self._listen("::1", port))
        number: int = self.servers[0].sockets[0].getsockname()[1]
        return number

    async def _listen(self, host: str, port: int) -> asyncio.Server:
        return await asyncio.start_server(self.serve, host, port, limit=_CHUNK_BYTES)


async def _refuse_if_in_use(port: int) -> None:
    """macOS lets a listener on 127.0.0.1 take the connections of one on all addresses."""
    try:
        _, writer = await connect_to_localhost(port)
    except OSError:
        return
    writer.close()
    raise _cannot_listen(port, OSError(errno.EADDRINUSE, "in use"))


def _cannot_listen(port: int, error: OSError) -> SimleaseError:
    if error.errno == errno.EADDRINUSE:
        return SimleaseError(
            "PORT_IN_USE",
            f"This device shares its worker's ports, and port {port} is in use there, by a "
            "program or by another lease.",
            hint=f"Let the device use another one, as in --expose {port % 65535 + 1}:{port}.",
            port=port,
        )
    message = f"The worker cannot listen on port {port}: {error.strerror}."
    return SimleaseError("TOOL_FAILED", message, hint="A port from 1024 up needs no privilege.")


async def _carry(connection: _Connection, stream: Stream, incoming: Chunks) -> None:
    async def from_device() -> None:
        while chunk := await connection.reader.read(_CHUNK_BYTES):
            await stream.write(chunk)
        stream.write_end()

    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(from_device())
            tasks.create_task(copy(incoming, connection.writer))
    except* (OSError, SimleaseError):
        raise SimleaseError("STREAM_CLOSED", "The connection was reset.") from None
    connection.writer.close()


async def _forward(port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        other = await connect_to_localhost(port)
    except BaseException as error:
        reset(writer)
        if not isinstance(error, OSError):
            raise
    else:
        await splice((reader, writer), other)
