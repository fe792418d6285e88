"""Ways for a holder to leave a mark on a device, and to look for it again."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from simlease.contract.driver import Driver, Handle
from simlease.contract.errors import SimleaseError
from simlease.drivers.running import describe_failure
from simlease.drivers.web.devtools import call_browser
from simlease.system.ledger import Completed, Scope
from simlease.system.process_settings import inherited_environment

_TIMEOUT_MS = 120_000


class HeldDevice:
    """A running device as its holder has it. The suite makes these."""

    def __init__(self, handle: Handle, driver: Driver, scope: Scope, folder: Path) -> None:
        self.handle = handle
        self.folder = folder
        """Where its commands run."""
        self._driver = driver
        self._scope = scope

    async def run(self, tool: str, *args: str, unless: str | None = None) -> str:
        """The output of one of the driver's tools, which must succeed `unless` it says this."""
        command = self._driver.command(self.handle, tool, args, confine_to=None)
        done = await self._run(command.argv, command.env)
        if unless is not None and unless.encode() in done.stdout + done.stderr:
            return ""
        return _output(f"`{tool} {' '.join(args)}`", done)

    async def _run(self, argv: Sequence[str], env: Mapping[str, str]) -> Completed:
        env = {
            **env,
            "SIMLEASE_DEVICE": self.handle.name,
            "SIMLEASE_DEVICE_ADDRESS": self.handle.address or "",
        }
        return await self._scope.run(argv, timeout_ms=_TIMEOUT_MS, env=env, cwd=self.folder)


class Probe(Protocol):
    async def plant(self, device: HeldDevice, mark: str) -> None:
        """Store `mark`, which is letters and digits, where a holder's state would be."""

    async def read(self, device: HeldDevice) -> str:
        """What is stored there, or "" if nothing is. Raise if the device cannot be asked."""


class ShellProbe:
    """Two commands, which get what `simlease run` gives its own, and SIMLEASE_MARK."""

    def __init__(self, plant: str, read: str) -> None:
        self._plant, self._read = plant, read

    async def plant(self, device: HeldDevice, mark: str) -> None:
        await self._shell("--plant", self._plant, device, {"SIMLEASE_MARK": mark})

    async def read(self, device: HeldDevice) -> str:
        return await self._shell("--read", self._read, device, {})

    async def _shell(self, flag: str, line: str, device: HeldDevice, more: dict[str, str]) -> str:
        env = inherited_environment() | device.handle.environment | more
        return _output(f"The {flag} command", await device._run(["/bin/sh", "-c", line], env))


class _Cookie:
    async def plant(self, device: HeldDevice, mark: str) -> None:
        # Without an expiry it would be a session cookie, which no restart keeps.
        cookie = {"name": "mark", "value": mark, "domain": "simlease.invalid", "path": "/"}
        cookies = [{**cookie, "expires": time.time() + 86_400}]
        await self._call(device, "Storage.setCookies", cookies=cookies)

    async def read(self, device: HeldDevice) -> str:
        cookies = (await self._call(device, "Storage.getCookies"))["cookies"]
        return " ".join(cookie["value"] for cookie in cookies)

    async def _call(self, device: HeldDevice, method: str, **params: object) -> Any:
        address = device.handle.address or ""
        return await call_browser(address, method, timeout_s=_TIMEOUT_MS / 1000, **params)


class _AndroidFile:
    _PATH = "/data/local/tmp/simlease-mark"

    async def plant(self, device: HeldDevice, mark: str) -> None:
        (device.folder / "mark").write_text(mark)
        await device.run("adb", "push", "mark", self._PATH)

    async def read(self, device: HeldDevice) -> str:
        return await device.run("adb", "shell", f"cat {self._PATH}; true")


class _IosDefault:
    _KEY = ("simlease.conformance", "mark")

    async def plant(self, device: HeldDevice, mark: str) -> None:
        await device.run("simctl", "spawn", "defaults", "write", *self._KEY, mark)

    async def read(self, device: HeldDevice) -> str:
        words = ("spawn", "defaults", "read", *self._KEY)
        return await device.run("simctl", *words, unless="does not exist")


BUILT_IN: Mapping[str, Probe] = {"web": _Cookie(), "android": _AndroidFile(), "ios": _IosDefault()}


def _output(what: str, done: Completed) -> str:
    if not done.ok:
        raise SimleaseError("TOOL_FAILED", describe_failure(what, done, _TIMEOUT_MS))
    return done.stdout.decode(errors="replace")
