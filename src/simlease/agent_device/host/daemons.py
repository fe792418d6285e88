"""Starts a lease's daemon, relays calls to it, and clears up after it."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

from simlease.agent_device.host.confinement import confine, environment
from simlease.agent_device.host.connections import Connection, ConnectionDropped, ConnectionPool
from simlease.agent_device.host.folder import DaemonFolder
from simlease.agent_device.host.translation import Edit, Swapper, Translator, returned_headers
from simlease.config.agent_device import Installation, find_installation
from simlease.config.settings import AgentDevice
from simlease.contract.errors import SimleaseError
from simlease.contract.hosting import HostCall, HostedDaemon, HostedDevice, ReplyHead
from simlease.contract.messages import Blob
from simlease.system.clocks import ListeningClock
from simlease.system.exits import exited
from simlease.system.identity import ProcessId
from simlease.system.ledger import Scope
from simlease.system.tasks import Tasks

_log = logging.getLogger(__name__)

_START_MS = 60_000
_START_POLL_SECONDS = 0.01
_GRACE_MS = 2_000
_EXIT_NOTICE_SECONDS = 0.5
_LEASE_END_SECONDS = 10
_EDITED_BYTES = 1 << 20


class AgentDeviceHost:
    def __init__(self, settings: AgentDevice, home: Path, android_sdk: Callable[[], Path]) -> None:
        self._settings = settings
        self._home = home
        self._android_sdk = android_sdk
        self._folders = home / "hosted"
        self._leftovers = [path for path in self._folders.glob("*") if path.name.isdecimal()]
        self._installation: Installation | None = None

    def reconfigure(self, settings: AgentDevice) -> None:
        """For the leases whose daemons have not started yet."""
        if settings != self._settings:
            self._settings, self._installation = settings, None

    async def check(self) -> None:
        if not self._settings.enabled:
            hint = "Run `simlease config set agentDevice.enabled true`."
            raise SimleaseError("CAPABILITY_MISSING", "agent-device is switched off.", hint=hint)
        self._installation = None
        await self._installed()

    def open(self, held: HostedDevice, scope: Scope, died: Callable[[], None]) -> HostedDaemon:
        folder = DaemonFolder(self._folders / str(held.lease.fence))
        return _Daemon(held, scope, folder, died, self._installed, self._android_sdk)

    async def sweep(self, end_processes: Callable[[int], Awaitable[None]]) -> None:
        """Remove the folders left from before a restart, each once its processes are gone."""
        while self._leftovers:
            path = self._leftovers.pop()
            try:
                await end_processes(int(path.name))
            except OSError as error:
                _log.warning("%s is kept until the next start: %s", path, error)
            else:
                await asyncio.to_thread(DaemonFolder(path).remove)

    async def _installed(self) -> Installation:
        settings = self._settings
        if self._installation is None:
            self._installation = await asyncio.to_thread(
                find_installation, str(self._home), settings.node, settings.packages
            )
        return self._installation


class _Listening(NamedTuple):
    connections: ConnectionPool
    translator: Translator
    watcher: asyncio.Task[None]


class _Daemon:
    def __init__(
        self,
        held: HostedDevice,
        scope: Scope,
        folder: DaemonFolder,
        died: Callable[[], None],
        installed: Callable[[], Awaitable[Installation]],
        android_sdk: Callable[[], Path],
    ) -> None:
        self._held = held
        self._scope = scope
        self._folder = folder
        self._died = died
        self._installed = installed
        self._android_sdk = android_sdk
        self._tasks = Tasks()
        self._starting: asyncio.Task[_Listening] | None = None
        self._listening: _Listening | None = None

    async def call(
        self, call: HostCall, body: Blob | None
    ) -> AsyncGenerator[ReplyHead | bytes, None]:
        connection = sending = None
        drained = False
        try:
            daemon = self._listening or await self._started()
            request = daemon.translator.request(call, has_body=body is not None)
            connection = await daemon.connections.acquire()
            connection.send(request.data, whole=body is None)
            if body is not None:
                sending = self._tasks.start(connection.send_body(body.chunks))
            await connection.head()
            status, headers = connection.status, returned_headers(connection.headers)
            swapper = Swapper(request.swaps)
            if connection.complete or request.edit:
                whole = swapper.feed(await _read_whole(connection, request.edit), last=True)
                drained = True
                yield ReplyHead(status, headers, len(whole), whole)
                return
            size = connection.headers.get("content-length") if call.rpc is None else None
            yield ReplyHead(status, headers, int(size) if size else None)
            while not drained:
                chunk = await connection.read()
                drained = connection.complete
                if chunk := swapper.feed(chunk, last=drained):
                    yield chunk
        except ConnectionDropped as error:
            raise await self._explain(error) from error
        finally:
            if connection is not None:
                daemon.connections.release(connection, drained=drained)
            if sending is not None and sending.cancel():
                await asyncio.wait([sending])
            if body is not None:
                await body.chunks.aclose()

    async def close(self) -> None:
        await self._tasks.close()
        if self._listening:
            self._listening.connections.close()
        # Before the files go, or the daemon would write more of them as it stops.
        await self._scope.end(grace_ms=_GRACE_MS)
        await asyncio.to_thread(self._folder.remove)

    async def _started(self) -> _Listening:
        """All callers share one start, which continues if one of them hangs up."""
        if self._starting is None:
            self._starting = self._tasks.start(self._start(), awaited=True)
        return await asyncio.shield(self._starting)

    async def _start(self) -> _Listening:
        installation, confinement = await self._installed(), confine(self._held)
        sdk = self._android_sdk() if "ANDROID_ADB_SERVER_PORT" in self._held.environment else None
        try:
            own = self._folder.make(confinement, installation.packages)
            process = await self._scope.spawn(
                [installation.node, installation.daemon],
                env=environment(confinement, os.environ, own, sdk),
                cwd=Path(own["HOME"]),
                log=self._folder.log,
            )
        except OSError as error:
            raise self._not_started(f"could not be started ({error})") from error
        clock = ListeningClock(max_gap_ms=5_000)
        while not (announced := self._folder.announced(process.pid)):
            if not process.is_alive():
                raise self._not_started("exited as it started")
            if clock.now() > _START_MS:
                raise self._not_started(f"was not ready in {_START_MS // 1000} s")
            await asyncio.sleep(_START_POLL_SECONDS)
        port, token = announced
        self._listening = _Listening(
            ConnectionPool(port),
            Translator(confinement, port, token, self._held.lease.ttl_ms),
            self._tasks.start(self._watch(process, token)),
        )
        return self._listening

    async def _watch(self, process: ProcessId, token: str) -> None:
        await exited(process)
        tail = self._folder.log_tail().replace(token, "*")
        _log.warning("the agent-device daemon of lease %s exited: %s", self._held.lease.id, tail)
        self._died()

    async def _explain(self, error: ConnectionDropped) -> SimleaseError:
        """If the daemon died, the lease's end cancels this wait and tells the caller more."""
        assert self._listening is not None
        if (await asyncio.wait([self._listening.watcher], timeout=_EXIT_NOTICE_SECONDS))[0]:
            await asyncio.sleep(_LEASE_END_SECONDS)
        return SimleaseError(
            "TOOL_FAILED",
            f"This lease's agent-device daemon did not answer: {error}.",
            hint="The command may have run. Look at the device before you repeat it.",
        )

    def _not_started(self, how: str) -> SimleaseError:
        tail = self._folder.log_tail()
        return SimleaseError(
            "TOOL_FAILED",
            f"The agent-device daemon {how}." + (f" Its log ends: {tail}" if tail else ""),
            hint="Run `simlease doctor` on the worker.",
        )


async def _read_whole(connection: Connection, edit: Edit | None) -> bytes:
    body = await connection.read()
    while not connection.complete:
        if len(body) > _EDITED_BYTES:
            raise ConnectionDropped("its reply was too long")
        body += await connection.read()
    return edit(body) if edit else body
