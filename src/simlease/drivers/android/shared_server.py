"""The user's own adb server. Only one process can hold a USB device, so phones are lent from it."""

import asyncio
import contextlib
import os
import re
import subprocess
from pathlib import Path

from simlease.contract.errors import SimleaseError
from simlease.drivers.android import ports
from simlease.drivers.android.adb import Adb, server_version
from simlease.drivers.android.output import Attached
from simlease.drivers.android.sdk import tool_environment
from simlease.drivers.running import failing_as


class SharedServer:
    """It is started if it is absent, and never stopped."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._begun = 0
        self._latest: tuple[int, dict[str, Attached] | SimleaseError] = (0, {})
        self._client: tuple[object, int] | None = None

    async def devices(self, adb: Adb) -> dict[str, Attached]:
        """A listing that began after this call. Calls that wait together share one."""
        needed = self._begun + 1
        async with self._lock:
            if self._latest[0] < needed:
                self._begun += 1
                try:
                    with failing_as("adb"):
                        await self._ensure(adb)
                    self._latest = (self._begun, await adb.devices())
                except SimleaseError as error:
                    self._latest = (self._begun, error)
            if isinstance(listing := self._latest[1], SimleaseError):
                raise SimleaseError.from_wire(listing.to_wire())
            return listing

    async def _ensure(self, adb: Adb) -> None:
        if ports.is_free(adb.port):
            await _start(adb)
        if (version := await server_version(adb.port)) is None:
            raise SimleaseError(
                "TOOL_FAILED",
                f"No adb server answers on port {adb.port}.",
                hint=f"`{adb.program} -P {adb.port} start-server` says why.",
            )
        # Any call would kill a server of another version.
        if version != (own := await self._client_version(adb)):
            raise SimleaseError(
                "TOOL_FAILED",
                f"The adb server on port {adb.port} is version {version}, "
                f"and {adb.program} is version {own}.",
                hint="Run `adb kill-server`, or point android.sdk at the SDK that started it.",
            )

    async def _client_version(self, adb: Adb) -> int:
        key = (adb.program, adb.program.stat().st_ctime_ns)
        if self._client is None or self._client[0] != key:
            done = await adb.run("version")
            if not (version := re.search(rb"version [0-9]+\.[0-9]+\.([0-9]{1,9})", done.stdout)):
                raise adb.unexpected(done, "version")
            self._client = (key, int(version[1]))
        return self._client[1]


async def _start(adb: Adb) -> None:
    """Bypasses the ledger and its tags, so that ending a scope never ends this server."""
    env = {k: v for k, v in tool_environment().items() if not k.startswith("_SIMLEASE_")}
    starter = await asyncio.create_subprocess_exec(
        *(adb.program, "-P", str(adb.port), "start-server"),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=env,
        cwd=Path(os.sep),
        start_new_session=True,
    )
    try:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(starter.wait(), adb.timeout_ms / 1000)
    finally:
        if starter.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                starter.kill()
            await starter.wait()
