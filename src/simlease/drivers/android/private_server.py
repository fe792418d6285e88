"""The adb server of one home's emulators. It runs only while one of them does."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path

from simlease.contract.errors import SimleaseError
from simlease.drivers.android import ports
from simlease.drivers.android.adb import attempts, server_version
from simlease.drivers.android.json_files import JsonFile, load, store
from simlease.drivers.android.sdk import tool_environment
from simlease.drivers.running import tail
from simlease.system.identity import ProcessId
from simlease.system.ledger import Scope

_START_TIMEOUT_MS = 30_000
_ATTEMPTS = 3
# It must leave phones and the user's emulators to the user's server.
_SETTINGS = {
    "ADB_USB": "0",
    "ADB_MDNS": "0",
    "ADB_MDNS_AUTO_CONNECT": "0",
    "ADB_EMU": "0",
    "ADB_LOCAL_TRANSPORT_MAX_PORT": "5554",
    "ADB_REJECT_KILL_SERVER": "1",
}


class _Record(JsonFile, frozen=True):
    port: int


class PrivateServer:
    def __init__(self, folder: Path, scope: Scope, configured_port: int | None) -> None:
        self._file = folder / "adb-server.json"
        self._log = folder / "adb-server.log"
        self._scope = scope
        self._configured_port = configured_port
        self._lock = asyncio.Lock()
        self._verified: ProcessId | None = None

    def share_lock_with(self, former: "PrivateServer") -> None:
        self._lock = former._lock

    @property
    def port(self) -> int | None:
        """Where it runs, or last ran."""
        record = load(self._file, _Record)
        return record.port if record else None

    async def ensure(self, adb: Path) -> int:
        """Adopt the server or start it, and return its port."""
        async with self._lock:
            port = self.port
            for process in self._scope.spawned():
                if port and (
                    process == self._verified or await self._await_listening(process, port)
                ):
                    return port
            for _ in range(_ATTEMPTS):
                await self._scope.end(grace_ms=0)
                port = self._choose_port(port)
                if await self._await_listening(await self._launch(adb, port), port):
                    return port
                if ports.is_free(port):
                    break
            await self._scope.end(grace_ms=0)
            said = tail(self._log.read_bytes()) or "it did not answer"
            raise SimleaseError("TOOL_FAILED", f"The adb server did not start on {port}: {said}")

    async def end_if_unresponsive(self) -> None:
        """The next `ensure` then starts another."""
        async with self._lock:
            if (port := self.port) and self._scope.spawned():
                answers = [await server_version(port) for _ in range(_ATTEMPTS)]
                if not any(answers):
                    await self._scope.end(grace_ms=0)

    async def end_unless(self, needed: Callable[[], bool]) -> None:
        async with self._lock:
            if not needed():
                await self._scope.end(grace_ms=0)

    def _choose_port(self, last: int | None) -> int:
        if not self._configured_port:
            return last if last and ports.is_free(last) else ports.any_free()
        if not ports.is_free(self._configured_port):
            raise SimleaseError(
                "TOOL_FAILED",
                f"Port {self._configured_port}, which android.adbServerPort names, is taken by "
                "a program that this simlease did not start.",
                hint="Stop that program, or remove the setting so that a free port is chosen.",
            )
        return self._configured_port

    async def _launch(self, adb: Path, port: int) -> ProcessId:
        store(self._file, _Record(port))
        self._log.unlink(missing_ok=True)
        return await self._scope.spawn(
            [str(adb), "-P", str(port), "nodaemon", "server"],
            env=tool_environment() | _SETTINGS | {"ANDROID_ADB_SERVER_PORT": str(port)},
            cwd=self._file.parent,
            log=self._log,
        )

    async def _await_listening(self, process: ProcessId, port: int) -> bool:
        async for _ in attempts(_START_TIMEOUT_MS):
            if not process.is_alive():
                break
            # An answer alone could be that of a server that took the port first.
            if await asyncio.to_thread(_listens, process.pid, port) and await server_version(port):
                self._verified = process
                return True
        return False


def _listens(pid: int, port: int) -> bool:
    import psutil

    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        return any(
            connection.status == psutil.CONN_LISTEN and connection.laddr[1:2] == (port,)
            for member in (process, *process.children(recursive=True))
            for connection in member.net_connections("tcp")
        )
    return False
