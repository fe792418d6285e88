"""A device set, and each thing that simctl does to a simulator in it."""

import asyncio
import contextlib
import copy
import logging
from pathlib import Path
from typing import Self

from simlease.config.settings import Ios
from simlease.contract.durations import format_duration
from simlease.contract.errors import SimleaseError
from simlease.drivers.files import remove_tree
from simlease.drivers.ios import slim_launchd
from simlease.drivers.ios.catalog import Pairing
from simlease.drivers.ios.listing import SharedListing
from simlease.drivers.ios.repair import Index, repair_copy
from simlease.drivers.ios.simctl_output import (
    Cause,
    Listing,
    Simulator,
    boot_failure,
    cause_of,
    is_udid,
    parse_listing,
    parse_udid,
)
from simlease.drivers.ios.xcrun import Xcrun, output_file, read_png
from simlease.drivers.running import describe_failure, failing_as, tail
from simlease.system.clocks import ListeningClock

_log = logging.getLogger(__name__)

_ATTEMPTS = 3
_PAUSE_S = 0.5
_INDEPENDENT = ".simlease-independent.v1"
_CODES: dict[Cause, str] = {"permanent": "RUNTIME_MISSING", "full": "INSUFFICIENT_DISK_SPACE"}


class SimctlError(SimleaseError):
    def __init__(self, message: str, cause: Cause = "other", *, timed_out: bool = False) -> None:
        hint = None
        if timed_out:
            hint = "If the machine is only slow, raise ios.timeoutMs or ios.startTimeoutMs."
        super().__init__(_CODES.get(cause, "TOOL_FAILED"), message, hint=hint)
        self.cause = cause
        self.worth_retrying = cause in ("other", "booted") and not timed_out


class DeviceSet:
    def __init__(self, folder: Path, simctl: Xcrun, settings: Ios) -> None:
        self.folder = folder
        self.launchd_root = Path(settings.slim.launchd_folder)
        self.shared = SharedListing(self.simulators)
        self._simctl = simctl
        self._slow_ms = settings.start_timeout_ms

    def with_timeout(self, slow_timeout_ms: int) -> Self:
        """The same set, with another deadline for a boot."""
        other = copy.copy(self)
        other._slow_ms = slow_timeout_ms
        return other

    async def list_all(self) -> Listing:
        return await self._list("runtimes")

    async def simulators(self) -> tuple[Simulator, ...]:
        return (await self._list("devices", "devices")).simulators

    async def named(self, name: str) -> list[Simulator]:
        """Names need not be unique, and a call that was cut short may have left another."""
        return [simulator for simulator in await self.simulators() if simulator.name == name]

    def owns(self, udid: str) -> bool:
        """All that is in a private set is simlease's."""
        return is_udid(udid)

    def has_data(self, udid: str) -> bool:
        return self.owns(udid) and (self.folder / udid).is_dir()

    def folders(self) -> list[str]:
        """The UDIDs that have data, which is known even while simctl lists too little."""
        return [path.name for path in self.folder.glob("*") if self.has_data(path.name)]

    def mark_independent(self, udid: str) -> None:
        """Its data is whole, and names no other simulator's folder."""
        with failing_as(f"Marking simulator {udid}"):
            (self.folder / udid / _INDEPENDENT).write_text(udid)

    def is_independent(self, udid: str) -> bool:
        with contextlib.suppress(OSError):
            return (self.folder / udid / _INDEPENDENT).read_bytes() == udid.encode()
        return False

    async def repair(self, udid: str, index: Index) -> None:
        try:
            await asyncio.to_thread(repair_copy, self.folder / udid, index)
        except (OSError, ValueError) as error:
            cause: Cause = "full" if cause_of(str(error).encode()) == "full" else "other"
            raise SimctlError(f"The copy {udid} could not be repaired: {error}.", cause) from error

    async def create(self, name: str, pairing: Pairing) -> str:
        real_name = self._claim(name)
        udid = await self._make("create", real_name, pairing.model_id, pairing.runtime_id)
        self._made(real_name, udid)
        return udid

    async def clone(self, udid: str, name: str, target: "DeviceSet") -> str:
        real_name = target._claim(name)
        try:
            clone = await self._make("clone", udid, real_name, str(target.ensure_folder()))
            target._made(real_name, clone)
            return clone
        finally:
            target.shared.invalidate()

    async def boot(self, udid: str) -> None:
        """Return once apps can be installed. A simulator that fails to boot is left shut down."""
        for last in (False, True):
            try:
                await self._boot(udid)
                return
            except SimctlError as error:
                # A failed boot still lists as Booted, and `bootstatus` would then call it ready.
                try:
                    await self.shut_down(udid)
                except SimctlError as other:
                    raise error from other
                if last or not error.worth_retrying:
                    raise
                _log.info("booting %s again: %s", udid, error)

    async def shut_down(self, udid: str) -> None:
        await self._change_with_retries("shutdown", udid, ignore=("shutdown", "gone"))

    async def erase(self, udid: str) -> None:
        await self.shut_down(udid)
        # An exit code of 0 does not prove that the data is gone.
        marker = self.folder / udid / "data" / ".simlease-used"
        with contextlib.suppress(OSError):
            marker.touch()
        await self._change_with_retries("erase", udid)
        if marker.exists():
            raise SimctlError("`simctl erase` exited with code 0 but left the data.")
        await self.remove_leftovers(udid)
        if slim_launchd.has_folder(self.launchd_root, udid):
            raise SimctlError("The services that its last holder turned off would stay off.")

    async def delete(self, simulator: Simulator) -> None:
        if simulator.state != "Shutdown":
            try:
                await self.shut_down(simulator.udid)
            except SimctlError as error:
                # One that is stuck in Creating cannot be shut down, but may well be deleted.
                _log.info("%s", error)
        # First, because after a crash nothing would name the logs of a deleted simulator.
        await self.remove_leftovers(simulator.udid)
        await self._change_with_retries("delete", simulator.udid, ignore=("gone",))
        await self.remove_leftovers(simulator.udid)

    async def remove_leftovers(self, udid: str) -> None:
        """simctl leaves its logs and its launchd's folder, whichever set the simulator was in."""
        logs = Path.home() / "Library/Logs/CoreSimulator" / udid
        if self.owns(udid) and logs.exists():
            try:
                await asyncio.to_thread(remove_tree, logs)
            except OSError as error:
                _log.warning("cannot remove %s: %s", logs, error)
        if self.owns(udid) and slim_launchd.has_folder(self.launchd_root, udid):
            try:
                await asyncio.to_thread(slim_launchd.remove_folder, self.launchd_root, udid)
            except OSError as error:
                _log.warning("cannot remove the launchd folder of %s: %s", udid, error)

    async def print_disabled(self, udid: str) -> bytes:
        return await self._call("spawn", udid, "launchctl", "print-disabled", "system")

    async def delete_named(self, name: str, *, but: str | None = None) -> None:
        """Returns only after a listing that shows none."""
        for last in (False, False, True):
            if not (left := [each for each in await self.named(name) if each.udid != but]):
                return
            if last:
                raise SimctlError(f"`simctl delete` exited with code 0 but left {left[0].udid}.")
            for simulator in left:
                await self.delete(simulator)

    async def screenshot(self, udid: str) -> bytes:
        with output_file("`simctl io`", "screen.png") as path:
            await self._call("io", udid, "screenshot", "--type=png", str(path))
            return await asyncio.to_thread(read_png, path, "`simctl io`")

    def ensure_folder(self) -> Path:
        with failing_as(f"Creating the device set {self.folder}"):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.folder

    def _claim(self, name: str) -> str:
        """Comes before a simulator is made, and gives the name that simctl gets."""
        return name

    def _made(self, real_name: str, udid: str) -> None:
        """Comes after it."""

    async def _boot(self, udid: str) -> None:
        # The clock is read between calls, so a gap as long as one call is not sleep.
        clock = ListeningClock(max_gap_ms=self._slow_ms + self._simctl.timeout_ms)
        await self._change("boot", udid, ignore=("booted",))
        if failure := boot_failure(
            await self._change("bootstatus", udid, "-b", ignore=("booted",))
        ):
            raise SimctlError(f"Simulator {udid} did not boot: {tail(failure.encode())}.")
        while True:
            try:
                await self._call("listapps", udid)
                return
            except SimctlError as error:
                if error.cause not in ("other", "booted"):
                    raise SimctlError(error.message) from error
                if clock.now() >= self._slow_ms:
                    within = format_duration(self._slow_ms)
                    message = f"Simulator {udid} was not ready within {within}. {error.message}"
                    raise SimctlError(message, timed_out=True) from error
            await asyncio.sleep(_PAUSE_S)

    async def _list(self, key: str, *only: str) -> Listing:
        stdout = await self._call("list", "-j", *only)
        try:
            return parse_listing(stdout, key)
        except ValueError as error:
            raise SimctlError(f"`simctl list` printed no listing: {error}.") from error

    async def _make(self, verb: str, *args: str) -> str:
        if udid := parse_udid(await self._change(verb, *args)):
            return udid
        raise SimctlError(f"`simctl {verb}` exited with code 0 but printed no UDID.")

    async def _change_with_retries(
        self, verb: str, udid: str, *, ignore: tuple[Cause, ...] = ()
    ) -> None:
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                await self._change(verb, udid, ignore=ignore)
                return
            except SimctlError as error:
                if attempt == _ATTEMPTS or not error.worth_retrying:
                    raise
                if error.cause == "booted" and verb != "shutdown":
                    await self.shut_down(udid)
            await asyncio.sleep(_PAUSE_S * attempt)

    async def _change(self, verb: str, *args: str, ignore: tuple[Cause, ...] = ()) -> bytes:
        try:
            return await self._call(verb, *args, timeout_ms=self._slow_ms)
        except SimctlError as error:
            if error.cause in ignore:
                return b""
            raise
        finally:
            self.shared.invalidate()

    async def _call(self, verb: str, *args: str, timeout_ms: int | None = None) -> bytes:
        what, timeout_ms = f"`simctl {verb}`", timeout_ms or self._simctl.timeout_ms
        call = ("--set", str(self.ensure_folder()), verb, *args)
        done = await self._simctl.run(what, *call, timeout_ms=timeout_ms)
        if done.ok:
            return done.stdout
        cause = "other" if done.timed_out else cause_of(done.stderr)
        raise SimctlError(describe_failure(what, done, timeout_ms), cause, timed_out=done.timed_out)
