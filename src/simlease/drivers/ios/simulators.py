"""The simulator driver.

A device is the simulator named `simlease-<id>` in one of two sets. A reset replaces it, so its
UDID lasts for one lease, and after a crash only the name can be relied on.
"""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import asdict, replace

from simlease.config.constraints import as_tuple
from simlease.config.settings import AgentDevice, Ios
from simlease.contract.driver import Build, Command, Handle, Health, Offer, PortTarget
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Finding, Orientation, Spec
from simlease.drivers.default_models import either
from simlease.drivers.findings import finding, unavailable
from simlease.drivers.host import DriverHost
from simlease.drivers.ios import rotation
from simlease.drivers.ios.baselines import Baselines
from simlease.drivers.ios.catalog import Pairing, pairings
from simlease.drivers.ios.device_set import DeviceSet, SimctlError
from simlease.drivers.ios.downloads import Runtimes
from simlease.drivers.ios.passthrough import listing_only, require_tool, simctl_arguments
from simlease.drivers.ios.seeds import SEED_PREFIX
from simlease.drivers.ios.set_choice import SetChoice
from simlease.drivers.ios.sets import Sets
from simlease.drivers.ios.simctl_output import Listing, Simulator
from simlease.drivers.ios.slim import boot_slim, slim_bytes, with_modes
from simlease.drivers.ios.xcrun import PLATFORM, Xcrun
from simlease.system import machine

_log = logging.getLogger(__name__)

_PREFIX = "simlease-"
_MEMORY_BYTES = 4 << 30
_LISTING_AGE_MS = 2_000
_DOWNLOAD = "xcodebuild -downloadPlatform iOS"
_NO_ROOM = "The home's path is too long to hold seeds for Xcode's default set."
_SHORTER_HOME = "Without seeds each boot is a first boot. Use a home like ~/.simlease."


class SimulatorDriver:
    platform = PLATFORM

    def __init__(
        self, settings: Ios, host: DriverHost, agent_device: AgentDevice | None = None
    ) -> None:
        self._settings = settings
        self._host = host
        self._simctl = Xcrun("simctl", host, settings.timeout_ms)
        self.components = Runtimes(self._simctl, host)
        self._sets = Sets(settings, host, self._simctl)
        self._choice = SetChoice(
            settings.device_set, agent_device or AgentDevice(), host, settings.timeout_ms
        )
        self._baselines = Baselines(host.ledger.scope(PLATFORM), settings.start_timeout_ms)
        self._pairings: dict[Spec, Pairing] = {}

    def share_state_with(self, former: object) -> None:
        assert isinstance(former, SimulatorDriver)
        self._sets.share_state_with(former._sets)

    async def offer(self) -> Offer:
        await self._simctl.locate()
        await self._read_catalog(read_version=True)
        memory = self._settings.memory_bytes or _MEMORY_BYTES
        # As many as fit when slim. The pool's memory budget allows fewer full ones.
        fitting = (machine.memory_bytes() - memory) // slim_bytes(self._settings, memory)
        derived = max(1, min(machine.cores() // 2, fitting))
        running = self._settings.max_running or derived
        devices = self._settings.max_devices or 2 * running
        offer = Offer(
            kinds=tuple(pairing.kind for pairing in self._pairings.values()),
            model_first=True,
            default_class="phone",
            max_running=min(running, devices),
            max_devices=devices,
            memory_bytes=memory,
            create_ms=40_000,
            start_ms=10_000,
            reset_ms=15_000 if self._settings.max_seeds else 40_000,
            builds=self._builds(),
            abilities=("baselines",),
            tools=("simctl",),
            install_hint=f"Run `{_DOWNLOAD} -buildVersion {{os}}` on the worker.",
        )
        return with_modes(offer, self._settings)

    async def create(self, device: Handle) -> Handle:
        name, pairing = _name(device), await self._pairing(device.spec)
        target, seeds = self._sets.current, self._sets.seeds
        # A baseline replaces all of its data, so a seed would only cost time.
        udid = await seeds.clone(pairing, name) if seeds and not device.setup.baseline else None
        return await self._replace(device, target, udid or await target.create(name, pairing))

    async def start(self, device: Handle) -> Handle:
        udid = self._pick(device, await self._find(device))
        if udid is None:
            raise SimleaseError("TOOL_FAILED", f"The simulator of {device.id} no longer exists.")
        return await self._boot(self._handle(device, self._sets.of(device), udid))

    async def reset(self, device: Handle) -> Handle:
        # Any simulator with this name may be dirty, even a clone that an earlier attempt left.
        name, pairing = _name(device), await self._pairing(device.spec)
        target, seeds = self._sets.current, self._sets.seeds
        former = await self._shut_down(device)
        udid = await seeds.clone(pairing, name) if seeds else None
        if not udid and self._sets.of(device) is target and (udid := self._pick(device, former)):
            try:
                await target.erase(udid)
            except SimctlError as error:
                _log.warning("replacing %s, which cannot be erased: %s", device.id, error)
                udid = None
        udid = udid or await target.create(name, pairing)
        return await self._boot(await self._replace(device, target, udid))

    def needs_reset(self, device: Handle) -> bool:
        """It is in the other set, or release 0.1.0 made it, and it may share files with a seed."""
        found = self._sets.of(device)
        return found is not self._sets.current or not found.is_independent(device.name)

    async def save(self, device: Handle, path: Path) -> None:
        pairing, found = await self._pairing(device.spec), self._sets.of(device)
        if not found.has_data(device.name):
            raise SimleaseError("TOOL_FAILED", f"The simulator of {device.id} no longer exists.")
        if not found.is_independent(device.name):
            raise SimleaseError(
                "TOOL_FAILED",
                "Release 0.1.0 made this simulator, and a part of its state may be in a seed.",
                hint="Release the lease, and save from a new one.",
            )
        await self.stop(device)
        await self._baselines.save(found.folder / device.name, pairing, path)

    async def restore(self, device: Handle, path: Path) -> Handle:
        pairing, target = await self._pairing(device.spec), self._sets.current
        index = self._baselines.read(path, pairing, target)
        udid = await target.create(_name(device), pairing)
        await self._baselines.restore(path, index, udid, target)
        return await self._boot(await self._replace(device, target, udid))

    async def seed(self, spec: Spec) -> tuple[str, bool]:
        pairing, seeds = await self._pairing(spec), self._sets.seeds
        if seeds is None:
            raise SimleaseError("CAPABILITY_MISSING", _NO_ROOM, hint=_SHORTER_HOME)
        if not self._settings.max_seeds:
            message = "ios.maxSeeds is 0, so no seed is kept."
            raise SimleaseError("CAPABILITY_MISSING", message, hint="Raise ios.maxSeeds.")
        return await seeds.prepare(pairing)

    async def check(self, device: Handle) -> Health:
        listing = self._sets.of(device).shared
        try:
            # A cached listing is trusted only if it says running. A failure needs a fresh one.
            health = self._health(device, await listing.get(max_age_ms=_LISTING_AGE_MS))
            if health.state != "running":
                health = self._health(device, await listing.get())
        except SimleaseError as error:
            return Health("unknown", error.message)
        return health

    async def stop(self, device: Handle) -> Handle:
        if await self._shut_down(device):
            for simulator in await self._find(device):
                if simulator.state == "Booted":
                    raise SimctlError(f"`simctl shutdown` left {simulator.udid} booted.")
        return device

    async def destroy(self, device: Handle) -> None:
        await self._delete(device)

    async def expose(self, device: Handle, port: int, target: PortTarget) -> Mapping[str, str]:
        """A simulator has no network of its own: its `localhost` is this machine's."""
        await target.listen(port)
        return {}

    async def rotate(self, device: Handle, orientation: Orientation) -> None:
        await rotation.rotate(self._simctl, self._host, device, orientation)

    async def screenshot(self, device: Handle) -> bytes:
        return await self._sets.of(device).screenshot(device.name)

    def command(
        self, device: Handle, tool: str, args: Sequence[str], *, confine_to: Path | None
    ) -> Command:
        require_tool(tool, "simctl", "A simulator")
        targeted = simctl_arguments(args, device.name, confine_to)
        if (found := self._sets.of(device)) is self._sets.default and confine_to is not None:
            targeted = listing_only(targeted, device.name)
        argv = self._simctl.argv("--set", str(found.folder), *targeted)
        return Command(argv, self._simctl.environment())

    async def diagnose(self) -> list[Finding]:
        try:
            path = await self._simctl.locate()
            listing = await self._read_catalog(read_version=True)
            about_sets = await self._choice.findings(len(self._sets.private.folders()))
        except SimleaseError as error:
            return [unavailable(PLATFORM, error)]
        usable = ", ".join(r.name for r in listing.runtimes if r.is_available) or "no runtime"
        seeds = self._sets.seeds
        message = (
            f"{path} has {usable}. The device set is {self._sets.current.folder}. "
            f"Seeds kept: {seeds.count() if seeds else 0}."
        )
        if seeds is None and self._settings.max_seeds:
            about_sets.append(finding(PLATFORM, "warning", _NO_ROOM, _SHORTER_HOME))
        warnings = [finding(PLATFORM, "warning", *each) for each in self._warnings(listing)]
        return [finding(PLATFORM, "info", message), *about_sets, *warnings]

    async def inventory(self) -> list[Handle]:
        specs = {(p.model_id, p.runtime_id): spec for spec, p in self._pairings.items()}
        found = {}
        for device_set in self._sets.both:
            for each in await device_set.simulators():
                if each.name.startswith(_PREFIX) and not each.name.startswith(SEED_PREFIX):
                    key = (each.device_type_identifier or "", each.runtime)
                    spec = specs.get(key, Spec(PLATFORM, *key, False))
                    device = Handle(id=each.name.removeprefix(_PREFIX), spec=spec)
                    found[device.id] = self._handle(device, device_set, each.udid)
        return list(found.values())

    async def close(self) -> None:
        await self._sets.close()

    async def _read_catalog(self, *, read_version: bool = False) -> Listing:
        listing = await self._sets.private.list_all()
        self._pairings = pairings(listing, asdict(self._settings.default_models))
        default = await self._choice.wants_default(read_again=read_version)
        self._sets.choose(self._pairings.values(), default=default)
        return listing

    def _builds(self) -> tuple[Build, ...]:
        """An offer has one for each OS version, which tvOS may share with iOS, so iOS decides.

        `restore` compares the builds of the other runtimes.
        """
        by_os = {
            spec.os_version: ", ".join(pairing.builds)
            for spec, pairing in self._pairings.items()
            if ".iOS-" in pairing.runtime_id
        }
        return tuple(Build(os, None, f"runtime build {name}") for os, name in by_os.items())

    async def _pairing(self, spec: Spec) -> Pairing:
        # Read afresh: an update of Xcode changes the build under a running daemon.
        await self._read_catalog()
        spec = replace(spec, mode=None)  # Both modes share their seeds.
        if spec not in self._pairings:
            raise SimleaseError(
                "RUNTIME_MISSING",
                f"Xcode has no {spec.model} with OS {spec.os_version}.",
                hint=f"Run `{_DOWNLOAD} -buildVersion {spec.os_version}` on the worker.",
            )
        return self._pairings[spec]

    async def _find(self, device: Handle) -> list[Simulator]:
        listed = await self._sets.of(device).simulators()
        return [each for each in listed if each.name == _name(device) or each.udid == device.name]

    async def _shut_down(self, device: Handle) -> list[Simulator]:
        named = await self._find(device)
        for simulator in named:
            if simulator.state not in ("Shutdown", "Creating"):
                await self._sets.of(device).shut_down(simulator.udid)
        return named

    async def _boot(self, device: Handle) -> Handle:
        if device.spec.mode:
            return await boot_slim(device, self._sets.of(device), self._settings.slim)
        await self._sets.of(device).boot(device.name)
        return device

    async def _replace(self, device: Handle, target: DeviceSet, udid: str) -> Handle:
        """Make `udid`, which is clean or restored, the device's only simulator."""
        target.mark_independent(udid)
        await self._delete(device, but=udid)
        return self._handle(device, target, udid)

    async def _delete(self, device: Handle, *, but: str | None = None) -> None:
        for each in self._sets.both:
            await each.delete_named(_name(device), but=but)
        if device.name not in ("", but):
            # The listing may have left it out, or its holder may have renamed or deleted it.
            if (former := self._sets.of(device)).has_data(device.name):
                await former.delete(Simulator(device.name, _name(device)))
            await former.remove_leftovers(device.name)
        self._sets.simulator_deleted()

    def _pick(self, device: Handle, named: Sequence[Simulator]) -> str | None:
        """The stored simulator, or else the one that an interrupted reset put in its place."""
        found, udids = self._sets.of(device), [simulator.udid for simulator in named]
        if device.name and (device.name in udids or found.has_data(device.name)):
            return device.name
        return next(filter(found.is_independent, udids), None)

    def _health(self, device: Handle, simulators: Sequence[Simulator]) -> Health:
        found = next((each for each in simulators if each.udid == device.name), None)
        if found is None:
            # A service that is restarting can list too little.
            if device.name and self._sets.of(device).has_data(device.name):
                return Health("unknown", "simctl does not list it, but its data is there")
            return Health("missing", "the simulator was deleted")
        if found.state == "Booted":
            return Health("running")
        if found.state == "Shutdown":
            return Health("stopped", found.availability_error or "the simulator was shut down")
        return Health("unknown", f"its state is {found.state}")

    def _handle(self, device: Handle, device_set: DeviceSet, udid: str) -> Handle:
        environment = {
            "SIMLEASE_IOS_DEVICE_SET": str(device_set.folder),
            "SIMLEASE_DEVICE_UDID": udid,
            # Scripts that were written for simlock read these.
            "SIMLOCK_IOS_DEVICE_SET": str(device_set.folder),
            "SIMLOCK_DEVICE_UDID": udid,
        }
        return replace(device, name=udid, environment=environment)

    def _warnings(self, listing: Listing) -> list[tuple[str, str]]:
        warnings = [
            (
                f"The runtime {runtime.name} is unavailable: {runtime.availability_error}.",
                "Install it again, or select the Xcode that it belongs to.",
            )
            for runtime in listing.runtimes
            if not runtime.is_available
        ]
        if not self._pairings:
            warnings.append(("Xcode has no simulator runtime.", f"Run `{_DOWNLOAD}`."))
        for name, model in asdict(self._settings.default_models).items():
            best = next((p for p in self._pairings.values() if p.kind.device_class == name), None)
            if model and not (best and any(map(best.is_called, as_tuple(model)))):
                message = f"ios.defaultModels.{name} is {either(model)}, which no runtime supports."
                warnings.append((message, "`simlease catalog --platform ios` lists the models."))
        return warnings


def _name(device: Handle) -> str:
    return _PREFIX + device.id
