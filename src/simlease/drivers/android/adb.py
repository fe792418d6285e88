"""Calls to one adb server, and to one of its devices."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from simlease.contract.errors import SimleaseError
from simlease.drivers.android import output
from simlease.drivers.android.output import Attached
from simlease.drivers.android.ports import LOOPBACK
from simlease.drivers.android.sdk import tool_environment
from simlease.drivers.running import describe_failure, failing_as, run_tool, tail
from simlease.system.backoff import ExponentialDelay
from simlease.system.clocks import ListeningClock
from simlease.system.ledger import Completed, Scope
from simlease.system.tools import LISTING_BYTES, MESSAGE_BYTES

PROBE_TIMEOUT_MS = 10_000
_REQUEST_TIMEOUT_S = 5
_READINESS = "getprop sys.boot_completed; getprop init.svc.bootanim; pm path android"


@dataclass(frozen=True)
class Adb:
    program: Path
    port: int
    scope: Scope
    timeout_ms: int
    serial: str = ""

    @property
    def argv(self) -> list[str]:
        # adb takes a numeric host for a remote one, and so never starts a server by itself. That
        # server would lack our settings, and would end with the scope that ran the call.
        device = ["-s", self.serial] if self.serial else []
        return [str(self.program), "-H", LOOPBACK, "-P", str(self.port), *device]

    @property
    def variables(self) -> dict[str, str]:
        """What points a holder's own adb at the device."""
        return {"ANDROID_SERIAL": self.serial, "ANDROID_ADB_SERVER_PORT": str(self.port)}

    async def run(
        self, *args: str, timeout_ms: int | None = None, keep_last: int | None = LISTING_BYTES
    ) -> Completed:
        done = await run_tool(
            self.scope,
            self._title(*args),
            [*self.argv, *args],
            timeout_ms=timeout_ms or self.timeout_ms,
            env=tool_environment(),
            keep_last=keep_last,
        )
        if done.truncated:  # Part of a list must not be taken for the whole.
            message = f"{self._title(*args)} printed more than {len(done.stdout) >> 20} MiB."
            raise SimleaseError("TOOL_FAILED", message)
        return done

    async def shell(self, command: str) -> str:
        return "\n".join(output.lines((await self.run("shell", command)).stdout))

    async def devices(self) -> dict[str, Attached]:
        done = await self.run("devices", "-l")
        if (found := output.attached(done.stdout)) is None:
            raise self.unexpected(done, "devices", "-l")
        return found

    async def why_not_ready(self) -> str | None:
        """Why the device cannot be used yet, if it cannot."""
        timeout_ms = min(self.timeout_ms, PROBE_TIMEOUT_MS)
        with failing_as("adb"):
            done = await self.scope.run(
                [*self.argv, "shell", _READINESS],
                timeout_ms=timeout_ms,
                env=tool_environment(),
                keep_last=MESSAGE_BYTES,
            )
        said = [line for line in output.lines(done.stdout) if not line.startswith("WARNING")]
        if not said and not done.ok:
            return describe_failure(self._title("shell"), done, timeout_ms).rstrip(".")
        if said[:1] != ["1"]:
            return "Android has not finished booting"
        if "running" in said or "restarting" in said:
            return "the boot animation is running"
        return None if said[-1].startswith("package:") else "the package manager does not answer"

    async def drop_connections(self) -> None:
        """End every stream, forward and reverse forward of the device, which then reconnects."""
        for local in output.forwards((await self.run("forward", "--list")).stdout, self.serial):
            await self.run("forward", "--remove", local)
        try:
            await self.run("reconnect")
        except SimleaseError:
            # A device that the server does not have has no connections either.
            if self.serial in await self.devices():
                raise

    async def screenshot(self) -> bytes:
        done = await self.run("exec-out", "screencap", "-p", keep_last=None)
        if (image := output.png(done.stdout)) is None:
            raise self.unexpected(done, "exec-out", "screencap", "-p")
        return image

    def unexpected(self, done: Completed, *args: str) -> SimleaseError:
        said = tail(done.stdout + done.stderr) or "nothing"
        return SimleaseError("TOOL_FAILED", f"{self._title(*args)} exited 0 but said: {said}")

    def _title(self, *args: str) -> str:
        return f"`{' '.join(['adb', *(['-s', self.serial] if self.serial else []), *args])}`"


async def server_version(port: int) -> int | None:
    """The protocol version of the adb server on `port`, or None if none answers."""
    with contextlib.suppress(OSError, ValueError):
        reply = await _request(port, "host:version", 12)
        if reply.startswith(b"OKAY0004"):
            return int(reply[8:], 16)
    return None


async def announce(port: int, emulator_port: int) -> None:
    """Tell a server of an emulator, which does that itself only once. Repeating it is safe."""
    with contextlib.suppress(OSError):
        await _request(port, f"host:emulator:{emulator_port + 1}", 0)


async def _request(port: int, request: str, reply_bytes: int) -> bytes:
    async with asyncio.timeout(_REQUEST_TIMEOUT_S):
        reader, writer = await asyncio.open_connection(LOOPBACK, port)
        try:
            writer.write(f"{len(request):04x}{request}".encode())
            await writer.drain()
            return await reader.readexactly(reply_bytes)
        except asyncio.IncompleteReadError as error:
            return error.partial
        finally:
            writer.close()


async def attempts(timeout_ms: int) -> AsyncIterator[None]:
    """Yields at once, then at growing intervals. Time asleep is not counted."""
    clock = ListeningClock(max_gap_ms=6 * PROBE_TIMEOUT_MS)
    delay = ExponentialDelay(first=0.05, longest=1, factor=1.5)
    yield
    while clock.now() < timeout_ms:
        await asyncio.sleep(delay.next())
        yield
