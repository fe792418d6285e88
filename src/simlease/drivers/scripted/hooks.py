"""Runs a pool's hooks for one device."""

import asyncio
import os
from pathlib import Path
from typing import Literal

from simlease.config.settings import Pool
from simlease.contract.driver import Handle
from simlease.contract.durations import format_duration
from simlease.contract.errors import SimleaseError
from simlease.drivers.host import DriverHost
from simlease.drivers.running import describe_failure, failing_as
from simlease.drivers.scripted.state import DeviceFolder
from simlease.system import preallocated
from simlease.system.backoff import ExponentialDelay
from simlease.system.clocks import ListeningClock
from simlease.system.ledger import Completed
from simlease.system.process_settings import descriptor_limit, inherited_environment
from simlease.system.tools import MESSAGE_BYTES

Hook = Literal[
    "create", "destroy", "start", "reset", "check", "stop", "screenshot", "save", "restore"
]

_REPORTING = ("create", "start", "reset", "restore")


def exposed_variables(ports: dict[int, int]) -> dict[str, str]:
    return {f"SIMLEASE_EXPOSED_{port}": f"127.0.0.1:{here}" for port, here in ports.items()}


class Hooks:
    def __init__(self, name: str, pool: Pool, host: DriverHost) -> None:
        self._name = name
        self._pool = pool
        self._host = host
        self._launching = asyncio.Lock()
        # A running hook holds three descriptors, and connections need the rest.
        self._running = asyncio.Semaphore(descriptor_limit() // 8)

    def folder(self, device_id: str) -> DeviceFolder:
        return DeviceFolder(self._host.folder(self._name) / device_id)

    def environment(self, device: Handle) -> dict[str, str]:
        return {
            **inherited_environment(),
            **self._pool.env,
            **device.environment,
            **({"SIMLEASE_DEVICE_ADDRESS": device.address} if device.address else {}),
            **exposed_variables(self.folder(device.id).exposed()),
            "SIMLEASE_HOME": str(self._host.home),
            "SIMLEASE_POOL": self._name,
            "SIMLEASE_DEVICE": device.name,
            "SIMLEASE_DEVICE_ID": device.id,
            "SIMLEASE_DEVICE_DIR": str(self.folder(device.id).scratch),
        }

    async def attempt(
        self, hook: Hook, device: Handle, *, within_ms: int = 0, baseline: Path | None = None
    ) -> Completed:
        """Run a hook that the pool defines. A non-zero exit is returned, not raised."""
        async with self._running:
            # Starting a process blocks the event loop, so a pool's hooks start one at a time, and
            # renewals and other pools are served in between. They still run side by side.
            async with self._launching:
                await asyncio.sleep(0)
            return await self._execute(hook, device, within_ms, baseline)

    async def _execute(
        self, hook: Hook, device: Handle, within_ms: int, baseline: Path | None
    ) -> Completed:
        folder = self.folder(device.id)
        # The other hooks get the variable too, so that one script can serve as several.
        report = str(folder.report) if hook in _REPORTING else os.devnull
        env = self.environment(device) | {"SIMLEASE_OUTPUT": report}
        if baseline:
            env["SIMLEASE_BASELINE_DIR"] = str(baseline)
        with failing_as(self._title(hook, device)):
            preallocated.make_folder(folder.scratch)
            if hook in _REPORTING:
                folder.report.unlink(missing_ok=True)
                folder.report.touch(mode=0o600)
            return await self._host.ledger.scope(device.id).run(
                ["/bin/sh", "-c", getattr(self._pool, hook)],
                timeout_ms=within_ms or self._timeout_ms(hook),
                env=env,
                cwd=self._host.home,
                keep_last=None if hook == "screenshot" else MESSAGE_BYTES,
            )

    async def run(self, hook: Hook, device: Handle, *, baseline: Path | None = None) -> Handle:
        """Run a hook, if the pool has it, and return the device with what the hook reported."""
        if getattr(self._pool, hook) is None:
            return device
        done = await self.attempt(hook, device, baseline=baseline)
        if not done.ok:
            raise SimleaseError("TOOL_FAILED", self.describe(hook, device, done))
        if hook not in _REPORTING:
            return device
        try:
            return self.folder(device.id).apply_report(device, may_rename=hook == "create")
        except ValueError as error:
            raise SimleaseError("TOOL_FAILED", f"{self._title(hook, device)} {error}.") from error

    async def await_ready(self, device: Handle, *, after: Hook) -> None:
        """Poll the check hook for as long as the hook `after` was itself allowed."""
        if self._pool.check is None:
            return
        clock = ListeningClock(max_gap_ms=self._timeout_ms(after) + 5_000)
        timeout_ms, last_failure = self._timeout_ms(after), ""
        delay = ExponentialDelay(first=0.02, longest=1, factor=1.5)
        while (left_ms := timeout_ms - clock.now()) > 0:
            limit_ms = min(left_ms, self._timeout_ms("check"))
            done = await self.attempt("check", device, within_ms=limit_ms)
            if done.ok:
                return
            # A last try that the deadline cut short says less than the one before it.
            if not (last_failure and done.timed_out):
                last_failure = describe_failure("Its check hook", done, limit_ms)
            await asyncio.sleep(min(delay.next(), left_ms / 1000))
        raise SimleaseError(
            "TOOL_FAILED",
            f"{device.name} of pool {self._name} was not ready {format_duration(timeout_ms)} "
            f"after its {after}. {last_failure}",
        )

    def describe(self, hook: Hook, device: Handle, done: Completed) -> str:
        return describe_failure(self._title(hook, device), done, self._timeout_ms(hook))

    def _title(self, hook: Hook, device: Handle) -> str:
        return f"The {hook} hook of pool {self._name} for {device.name}"

    def _timeout_ms(self, hook: Hook) -> int:
        return getattr(self._pool, f"{hook}_timeout_ms", None) or self._pool.timeout_ms
