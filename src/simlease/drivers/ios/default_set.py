"""Xcode's default device set, in which only the simulators that this home made are visible.

A name proves nothing, so each simulator has a claim: an empty file in the home, called `KEY.NAME`.
The claim is written before the simulator is made, with a random key that also ends the
simulator's real name, and once the UDID is known, that becomes the key.
"""

import contextlib
import secrets
from pathlib import Path

from msgspec.structs import replace

from simlease.config.settings import Ios
from simlease.drivers.ios.device_set import DeviceSet, SimctlError
from simlease.drivers.ios.simctl_output import Simulator, is_udid
from simlease.drivers.ios.xcrun import Xcrun
from simlease.drivers.running import failing_as
from simlease.system.clocks import wall_ms

# CoreSimulator's service may still make a simulator after the call for it was cut short.
_UNMET_CLAIM_KEPT_MS = 86_400_000


def default_folder() -> Path:
    return Path.home() / "Library/Developer/CoreSimulator/Devices"


class DefaultSet(DeviceSet):
    def __init__(self, claims: Path, simctl: Xcrun, settings: Ios) -> None:
        super().__init__(default_folder(), simctl, settings)
        self._claims = claims

    async def simulators(self) -> tuple[Simulator, ...]:
        """Under the names that they were asked for, even if someone has renamed them."""
        if not self._claimed():
            return ()
        listed = await super().simulators()
        with failing_as(f"Updating the claims in {self._claims}"):
            for key, name in self._claimed().items():
                # Another listing may have updated it meanwhile.
                with contextlib.suppress(FileNotFoundError):
                    await self._update_claim(key, name, listed)
        names = self._claimed()
        return tuple(replace(each, name=names[each.udid]) for each in listed if each.udid in names)

    def owns(self, udid: str) -> bool:
        return is_udid(udid) and udid in self._claimed()

    async def delete(self, simulator: Simulator) -> None:
        await super().delete(simulator)
        if not (self.folder / simulator.udid).exists():
            (self._claims / f"{simulator.udid}.{simulator.name}").unlink(missing_ok=True)

    def _claim(self, name: str) -> str:
        key = secrets.token_hex(8)
        with failing_as(f"Writing a claim in {self._claims}"):
            self._claims.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self._claims / f"{key}.{name}").touch()
        return f"{name}-{key}"

    def _made(self, real_name: str, udid: str) -> None:
        name, _, key = real_name.rpartition("-")
        # A listing may have seen the simulator first.
        with failing_as("Recording a simulator"), contextlib.suppress(FileNotFoundError):
            (self._claims / f"{key}.{name}").rename(self._claims / f"{udid}.{name}")

    async def _call(self, verb: str, *args: str, timeout_ms: int | None = None) -> bytes:
        for udid in filter(is_udid, args[:1]):
            if not self.owns(udid):
                message = f"{udid} is in Xcode's default set, and this home has no claim to it."
                raise SimctlError(message, "gone")
        return await super()._call(verb, *args, timeout_ms=timeout_ms)

    def _claimed(self) -> dict[str, str]:
        parts = (path.name.partition(".") for path in self._claims.glob("[!.]*.*"))
        return {key: name for key, _, name in parts}

    async def _update_claim(self, key: str, name: str, listed: tuple[Simulator, ...]) -> None:
        claim = self._claims / f"{key}.{name}"
        if is_udid(key):
            if all(each.udid != key for each in listed) and not (self.folder / key).exists():
                await self.remove_leftovers(key)
                claim.unlink(missing_ok=True)
            return
        matches = [each.udid for each in listed if each.name == f"{name}-{key}"]
        # Of two with that name, one is somebody's copy, and nothing says which.
        if len(matches) == 1:
            self._made(f"{name}-{key}", matches[0])
        elif wall_ms() - claim.stat().st_mtime_ns // 1_000_000 > _UNMET_CLAIM_KEPT_MS:
            claim.unlink()
