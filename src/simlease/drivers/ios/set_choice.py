"""Which device set new simulators go in, and what `doctor` says about that."""

import re
from pathlib import Path

from simlease.config.agent_device import check_packages, packages_folder
from simlease.config.settings import AgentDevice
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Finding
from simlease.drivers.findings import finding
from simlease.drivers.host import DriverHost
from simlease.drivers.ios.xcrun import PLATFORM, Xcrun

# From this Xcode on, the XCTest runner finds a simulator in a private set.
_SEES_PRIVATE_SETS = 27
_USE_DEFAULT = "Run `simlease config set ios.deviceSet default`."


class SetChoice:
    def __init__(
        self, setting: str, agent_device: AgentDevice, host: DriverHost, timeout_ms: int
    ) -> None:
        self._setting = setting
        self._agent_device = agent_device
        self._home: Path = host.home
        self._xcodebuild = Xcrun("xcodebuild", host, timeout_ms)
        self._major: int | None = None

    async def wants_default(self, *, read_again: bool = False) -> bool:
        if self._setting != "auto":
            return self._setting == "default"
        if not self._hosts_agent_device():
            return False
        if read_again or self._major is None:
            await self._read_version()
        return self._major is not None and self._major < _SEES_PRIVATE_SETS

    async def findings(self, in_private_set: int) -> list[Finding]:
        await self._read_version()
        if self._major is not None and self._major >= _SEES_PRIVATE_SETS:
            return []
        problem = f"Xcode {self._major} cannot run UI tests on simulators in a private set"
        if self._major is None:
            problem = (
                "`xcodebuild -version` gave no version. Before Xcode 27, UI tests cannot run on "
                "simulators in a private set"
            )
        if await self.wants_default():
            if not in_private_set:
                return []
            message = f"{problem}, and {in_private_set} from earlier are still there."
            hint = "Each moves at its next reset. `simlease daemon restart` moves the idle ones."
            return [finding(PLATFORM, "warning", message, hint)]
        if self._hosts_agent_device():
            message = f"{problem}, so agent-device cannot tap or read the screen."
            return [finding(PLATFORM, "warning", message, _USE_DEFAULT)]
        message = f"{problem}, which matters to XCUITest and agent-device."
        return [finding(PLATFORM, "info", message, _USE_DEFAULT)]

    def _hosts_agent_device(self) -> bool:
        try:
            check_packages(packages_folder(str(self._home), self._agent_device.packages))
        except SimleaseError:
            return False
        return self._agent_device.enabled

    async def _read_version(self) -> None:
        """A call that fails leaves the last answer, so that simulators do not change sets."""
        done = await self._xcodebuild.run("`xcodebuild -version`", "-version")
        if done.ok and (found := re.search(rb"^Xcode (\d{1,9})", done.stdout, re.MULTILINE)):
            self._major = int(found[1])
