"""Boots, resets and stops one emulator.

Each reset checks that the clean snapshot was really loaded. The snapshot has a system property with
a random value, the mark, which is overwritten before anyone gets the device. After a cold boot the
property is missing, and after a load that did nothing it is still overwritten.
"""

import asyncio
import contextlib
import logging
import os
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from simlease.config.settings import Android
from simlease.contract.durations import format_duration
from simlease.contract.errors import SimleaseError
from simlease.drivers.android import console, output, ports
from simlease.drivers.android.adb import PROBE_TIMEOUT_MS, Adb, announce, attempts
from simlease.drivers.android.avd import Avd, Baseline
from simlease.drivers.android.private_server import PrivateServer
from simlease.drivers.android.sdk import Sdk
from simlease.system.exits import exited
from simlease.system.identity import ProcessId
from simlease.system.ledger import Scope

_log = logging.getLogger(__name__)

_SNAPSHOT = "simlease_clean"
_MARK = "debug.simlease.baseline"
_EXIT_TIMEOUT_S = 20
_STOP_GRACE_MS = 5_000
_SETTLE_TIMEOUT_MS = 60_000
_POWER_OFF_TIMEOUT_MS = 60_000
_HINTS = {
    "hardware acceleration": "On Linux, give this user access to /dev/kvm. "
    "`emulator -accel-check` says what is wrong.",
    "Not enough space": "An emulator needs about 8 GB; `simlease cleanup` removes idle ones.",
    "unknown option": "Correct android.args.",
}


def serial_of(port: int | None) -> str:
    return f"emulator-{port}"


@dataclass(frozen=True)
class Emulator:
    avd: Avd
    scope: Scope
    sdk: Sdk
    server: PrivateServer
    settings: Android

    @property
    def process(self) -> ProcessId | None:
        return next(iter(self.scope.spawned()), None)

    async def connect(self) -> Adb:
        """Make sure that the server runs and has heard of this emulator."""
        server_port, port = await self.server.ensure(self.sdk.adb), self.avd.state.port
        if port and self.process:
            await announce(server_port, port)
        timeout_ms = self.settings.tool_timeout_ms
        return Adb(self.sdk.adb, server_port, self.scope, timeout_ms, serial_of(port))

    async def start(self, flags: Sequence[str], avoid: Collection[int]) -> None:
        if self.avd.state.blank:
            await self.reset(flags, avoid)
        elif self.process:
            await self._await_boot()
        else:
            # Never from the snapshot: that would undo the holder's work.
            await self._boot([*flags, "-no-snapshot-load"], avoid)

    async def reset(self, flags: Sequence[str], avoid: Collection[int]) -> None:
        if not await self.load_snapshot(flags, avoid):
            await self._rebuild(flags, avoid)

    async def load_snapshot(self, flags: Sequence[str], avoid: Collection[int]) -> bool:
        """Whether it now runs its snapshot."""
        # The emulator outlasts the lease, and what it logged for that holder may fill the disk.
        with contextlib.suppress(FileNotFoundError):
            os.truncate(self.avd.log, 0)
        if (baseline := self.avd.snapshot(self.sdk, self.settings)) is None:
            return False
        try:
            await self._restore(baseline, flags, avoid)
        except SimleaseError as error:
            _log.warning("The snapshot of %s did not load: %s", self.avd.name, error)
            return False
        if self.avd.state.blank:
            self.avd.update(blank=False)
        return True

    async def snapshot_disk(self, flags: Sequence[str], avoid: Collection[int]) -> Baseline | None:
        """Boot the disk as it is, and save that in place of the snapshot."""
        self.avd.update(baseline=None)
        return await self._save_snapshot(await self._boot([*flags, "-no-snapshot-load"], avoid))

    async def power_off(self) -> None:
        """Have Android shut down. `stop` would lose what apps have not yet written."""
        if process := self.process:
            adb = await self.connect()
            await self._require_own(adb)
            await adb.run("shell", "sync")
            with contextlib.suppress(SimleaseError):  # The connection may end before it answers.
                await adb.run("shell", "reboot -p")
            timeout_ms = min(_POWER_OFF_TIMEOUT_MS, self.settings.snapshot_timeout_ms)
            try:
                await asyncio.wait_for(exited(process), timeout_ms / 1000)
            except TimeoutError:
                message = f"{adb.serial} did not power off within {format_duration(timeout_ms)}."
                raise SimleaseError("TOOL_FAILED", message) from None

    async def stop(self) -> None:
        if process := self.process:
            with contextlib.suppress(SimleaseError, TimeoutError):
                adb = await self.connect()
                await self._require_own(adb)
                with contextlib.suppress(SimleaseError):
                    await adb.run("shell", "sync", timeout_ms=PROBE_TIMEOUT_MS)
                with contextlib.suppress(SimleaseError):  # It may exit before it has answered.
                    await self._console("kill")
                await asyncio.wait_for(exited(process), _EXIT_TIMEOUT_S)
        await self.scope.end(grace_ms=_STOP_GRACE_MS)

    async def _restore(
        self, baseline: Baseline, flags: Sequence[str], avoid: Collection[int]
    ) -> None:
        if self.process:
            adb = await self.connect()
            await self._require_own(adb)
            # Before the load, so that the last holder's streams cannot write to the clean device.
            await adb.drop_connections()
            await self._snapshot("load")
            # After it too, because the guest has forgotten any connection made meanwhile.
            await adb.drop_connections()
            adb = await self._await_ready(self.settings.snapshot_timeout_ms)
        else:
            adb = await self._boot([*flags, "-snapshot", _SNAPSHOT], avoid)
        if await adb.shell(f"getprop {_MARK}") != baseline.mark:
            raise SimleaseError("TOOL_FAILED", "The emulator does not run the clean snapshot.")
        await _set_mark(adb, "used")

    async def _rebuild(self, flags: Sequence[str], avoid: Collection[int]) -> None:
        self.avd.update(blank=True, baseline=None)
        adb = await self._boot([*flags, "-wipe-data", "-no-snapshot-load"], avoid)
        self.avd.update(blank=False, baseline=await self._save_snapshot(adb))

    async def _save_snapshot(self, adb: Adb) -> Baseline | None:
        await self._settle(adb)
        mark, baseline = secrets.token_hex(8), None
        try:
            await _set_mark(adb, mark)
            await self._snapshot("save")
            if _SNAPSHOT not in output.snapshots(await self._console("avd", "snapshot", "list")):
                raise SimleaseError("TOOL_FAILED", "The emulator does not list the snapshot.")
            baseline = Baseline(mark, self.avd.inputs(self.sdk, self.settings))
        except SimleaseError as error:
            # The device is usable all the same. Its next reset is just the slow one.
            _log.warning("%s has no snapshot: %s", self.avd.name, error)
        adb = await self._await_ready(self.settings.boot_timeout_ms)
        if baseline:
            await _set_mark(adb, "used")
        return baseline

    async def _settle(self, adb: Adb) -> None:
        """Apps go on working after a boot, and would do that work again after every load."""
        timeout_ms = min(_SETTLE_TIMEOUT_MS, self.settings.snapshot_timeout_ms)
        try:
            await adb.run("shell", "am wait-for-broadcast-idle", timeout_ms=timeout_ms)
        except SimleaseError as error:  # Old images lack the command, and some are never idle.
            _log.info("%s did not settle: %s", self.avd.name, error)

    async def _snapshot(self, verb: str) -> None:
        timeout_ms = self.settings.snapshot_timeout_ms
        await self._console("avd", "snapshot", verb, _SNAPSHOT, timeout_ms=timeout_ms)

    async def _console(self, *words: str, timeout_ms: int = PROBE_TIMEOUT_MS) -> list[str]:
        return await console.ask(self.avd.state.port or 0, *words, timeout_ms=timeout_ms)

    async def _boot(self, flags: Sequence[str], avoid: Collection[int]) -> Adb:
        await self.scope.end(grace_ms=0)
        await asyncio.to_thread(self.avd.prepare_launch, wipe="-wipe-data" in flags)
        server_port = await self.server.ensure(self.sdk.adb)
        env = self.sdk.environment(self.avd.home) | {"ANDROID_ADB_SERVER_PORT": str(server_port)}
        # Emulators find their radio daemon, netsimd, through these folders. A shared one would
        # end with the scope of the emulator that started it, and take the others down.
        env |= dict.fromkeys(("XDG_RUNTIME_DIR", "TMPDIR"), str(self.avd.runtime))
        # In the user's own database it would find their crash dumps, and ask about sending them.
        env["ANDROID_EMU_CRASH_REPORTING_DATABASE"] = str(self.avd.runtime / "crashes")
        with ports.reserved_for_emulator(self.avd.state.port, avoid) as port:
            self.avd.update(port=port)
            argv = [str(self.sdk.emulator), "-avd", self.avd.name, "-port", str(port)]
            try:
                await self.scope.spawn(
                    [*argv, "-no-snapshot-save", *flags, *self.settings.args],
                    env=env,
                    cwd=self.avd.home,
                    log=self.avd.log,
                )
                return await self._await_boot()
            except BaseException:
                await self.scope.end(grace_ms=0)
                raise

    async def _await_boot(self) -> Adb:
        adb = await self._await_ready(self.settings.boot_timeout_ms)
        await self._require_own(adb)
        return adb

    async def _await_ready(self, timeout_ms: int) -> Adb:
        reason = None
        async for _ in attempts(timeout_ms):
            if self.process is None:
                raise self._exit_error()
            adb = await self.connect()
            if not (reason := await adb.why_not_ready()):
                return adb
        raise SimleaseError(
            "TOOL_FAILED",
            f"The emulator was not ready within {format_duration(timeout_ms)}: {reason}.",
            hint="On a slow machine, raise android.bootTimeoutMs.",
        )

    async def _require_own(self, adb: Adb) -> None:
        """The console is that of whichever emulator has the port, so check that it is this one."""
        try:
            paths = await self._console("avd", "path")
            own = os.path.realpath(self.avd.content) in map(os.path.realpath, paths)
        except SimleaseError:
            # Older emulators know only their name.
            own = (await self._console("avd", "name"))[-1:] == [self.avd.name]
        if not own:
            raise SimleaseError("TOOL_FAILED", f"{adb.serial} is somebody else's emulator.")

    def _exit_error(self) -> SimleaseError:
        said = self.avd.log_errors()
        hint = next((hint for text, hint in _HINTS.items() if text in said), None)
        code = "INSUFFICIENT_DISK_SPACE" if "Not enough space" in said else "TOOL_FAILED"
        message = f"The emulator exited before it was ready: {said or 'it said nothing.'}"
        return SimleaseError(code, message, hint=hint)


async def _set_mark(adb: Adb, value: str) -> None:
    if (said := await adb.shell(f"setprop {_MARK} {value}; getprop {_MARK}")) != value:
        raise SimleaseError("TOOL_FAILED", f"{adb.serial} did not set {_MARK}: {said[:200]!r}")
