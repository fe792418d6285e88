"""The simulator driver.

A device is the simulator named `simlease-<id>` in the private set. A reset replaces it, so its
UDID lasts for one lease, and after a crash only the name can be relied on.
"""

import hashlib
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import asdict, replace

from simlease.config.constraints import as_tuple
from simlease.config.settings import Ios
from simlease.contract.driver import Command, Handle, Health, Offer, PortTarget
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Finding, Spec
from simlease.drivers.default_models import either
from simlease.drivers.findings import finding, unavailable
from simlease.drivers.host import DriverHost
from simlease.drivers.ios.catalog import Pairing, pairings
from simlease.drivers.ios.device_set import DeviceSet, SimctlError
from simlease.drivers.ios.passthrough import require_tool, simctl_arguments
from simlease.drivers.ios.seeds import Seeds
from simlease.drivers.ios.simctl_output import Listing, Simulator
from simlease.drivers.ios.xcrun import PLATFORM, Xcrun
from simlease.system import machine

_log = logging.getLogger(__name__)

_PREFIX = "simlease-"
_MEMORY_BYTES = 4 << 30
_LISTING_AGE_MS = 2_000
_DOWNLOAD = "xcodebuild -downloadPlatform iOS"


class SimulatorDriver:
    platform = PLATFORM

    def __init__(self, settings: Ios, host: DriverHost) -> None:
        self._settings = settings
        self._simctl = Xcrun("simctl", host, settings.timeout_ms)
        root = _root(settings, host)
        self._set = DeviceSet(root / "set", self._simctl, settings.start_timeout_ms)
        self._seed_set = DeviceSet(root / "seeds", self._simctl, settings.start_timeout_ms)
        self._seeds = Seeds(self._seed_set, root / "ready", settings.max_seeds)
        self._all_seeds = {self._seed_set.folder: self._seeds}
        """With those of the drivers that this one has replaced, by their folder."""
        self._pairings: dict[Spec, Pairing] = {}

    def share_state_with(self, former: object) -> None:
        assert isinstance(former, SimulatorDriver)
        self._all_seeds = former._all_seeds
        self._seeds = self._all_seeds.setdefault(self._seed_set.folder, self._seeds)

    async def offer(self) -> Offer:
        await self._simctl.locate()
        await self._read_catalog()
        memory = self._settings.memory_bytes or _MEMORY_BYTES
        derived = max(1, min(machine.cores() // 2, machine.memory_bytes() // memory - 1))
        running = self._settings.max_running or derived
        devices = self._settings.max_devices or 2 * running
        return Offer(
            kinds=tuple(pairing.kind for pairing in self._pairings.values()),
            default_class="phone",
            max_running=min(running, devices),
            max_devices=devices,
            memory_bytes=memory,
            create_ms=40_000,
            start_ms=10_000,
            reset_ms=15_000 if self._settings.max_seeds else 40_000,
            tools=("simctl",),
            install_hint=f"Run `{_DOWNLOAD} -buildVersion {{os}}` on the worker.",
        )

    async def create(self, device: Handle) -> Handle:
        name, pairing = _name(device), await self._pairing(device.spec)
        udid = await self._seeds.clone(pairing, name, self._set)
        udid = udid or await self._set.create(name, pairing)
        await self._delete(device, but=udid)
        return self._handle(device, udid)

    async def start(self, device: Handle) -> Handle:
        udid = self._pick(device, await self._find(device))
        if udid is None:
            raise SimleaseError("TOOL_FAILED", f"The simulator of {device.id} no longer exists.")
        await self._set.boot(udid)
        return self._handle(device, udid)

    async def reset(self, device: Handle) -> Handle:
        # Any simulator with this name may be dirty, even a clone that an earlier attempt left.
        name, pairing = _name(device), await self._pairing(device.spec)
        former = await self._shut_down(device)
        udid = await self._seeds.clone(pairing, name, self._set)
        if udid is None and (udid := self._pick(device, former)):
            try:
                await self._set.erase(udid)
            except SimctlError as error:
                _log.warning("replacing %s, which cannot be erased: %s", device.id, error)
                udid = None
        udid = udid or await self._set.create(name, pairing)
        await self._delete(device, but=udid)
        await self._set.boot(udid)
        return self._handle(device, udid)

    async def check(self, device: Handle) -> Health:
        try:
            # A cached listing is trusted only if it says running. A failure needs a fresh one.
            health = self._health(device, await self._set.shared.get(max_age_ms=_LISTING_AGE_MS))
            if health.state != "running":
                health = self._health(device, await self._set.shared.get())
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

    async def screenshot(self, device: Handle) -> bytes:
        return await self._set.screenshot(device.name)

    def command(
        self, device: Handle, tool: str, args: Sequence[str], *, confine_to: Path | None
    ) -> Command:
        require_tool(tool, "simctl", "A simulator")
        targeted = simctl_arguments(args, device.name, confine_to)
        argv = self._simctl.argv("--set", str(self._set.folder), *targeted)
        return Command(argv, self._simctl.environment())

    async def diagnose(self) -> list[Finding]:
        try:
            path = await self._simctl.locate()
            listing = await self._read_catalog()
        except SimleaseError as error:
            return [unavailable(PLATFORM, error)]
        usable = ", ".join(r.name for r in listing.runtimes if r.is_available) or "no runtime"
        message = (
            f"{path} has {usable}. The device set is {self._set.folder}. "
            f"Seeds kept: {self._seeds.count()}."
        )
        warnings = [finding(PLATFORM, "warning", *each) for each in self._warnings(listing)]
        return [finding(PLATFORM, "info", message), *warnings]

    async def inventory(self) -> list[Handle]:
        specs = {(p.model_id, p.runtime_id): spec for spec, p in self._pairings.items()}
        found = {}
        for each in await self._set.simulators():
            if each.name.startswith(_PREFIX):
                key = (each.device_type_identifier or "", each.runtime)
                spec = specs.get(key, Spec(PLATFORM, *key, False))
                device = Handle(id=each.name.removeprefix(_PREFIX), spec=spec)
                found[device.id] = self._handle(device, each.udid)
        return list(found.values())

    async def close(self) -> None:
        await self._set.shared.close()
        for seeds in self._all_seeds.values():
            await seeds.close()

    async def _read_catalog(self) -> Listing:
        listing = await self._set.list_all()
        self._pairings = pairings(listing, asdict(self._settings.default_models))
        self._seeds.configure(self._seed_set, self._settings.max_seeds)
        self._seeds.keep_for(self._pairings.values())
        return listing

    async def _pairing(self, spec: Spec) -> Pairing:
        # Read afresh: an update of Xcode changes the build under a running daemon.
        await self._read_catalog()
        if spec not in self._pairings:
            raise SimleaseError(
                "RUNTIME_MISSING",
                f"Xcode has no {spec.model} with OS {spec.os_version}.",
                hint=f"Run `{_DOWNLOAD} -buildVersion {spec.os_version}` on the worker.",
            )
        return self._pairings[spec]

    async def _find(self, device: Handle) -> list[Simulator]:
        listed = await self._set.simulators()
        return [each for each in listed if each.name == _name(device) or each.udid == device.name]

    async def _shut_down(self, device: Handle) -> list[Simulator]:
        named = await self._find(device)
        for simulator in named:
            if simulator.state not in ("Shutdown", "Creating"):
                await self._set.shut_down(simulator.udid)
        return named

    async def _delete(self, device: Handle, *, but: str | None = None) -> None:
        await self._set.delete_named(_name(device), but=but)
        # The listing may have left it out, or its holder may have renamed it.
        if device.name not in ("", but) and self._set.has_data(device.name):
            await self._set.delete(Simulator(device.name, _name(device)))

    def _pick(self, device: Handle, named: Sequence[Simulator]) -> str | None:
        """The stored simulator, or else the one that an interrupted reset put in its place."""
        udids = [simulator.udid for simulator in named]
        if device.name and (device.name in udids or self._set.has_data(device.name)):
            return device.name
        return udids[0] if udids else None

    def _health(self, device: Handle, simulators: Sequence[Simulator]) -> Health:
        found = next((each for each in simulators if each.udid == device.name), None)
        if found is None:
            # A service that is restarting can list too little.
            if device.name and self._set.has_data(device.name):
                return Health("unknown", "simctl does not list it, but its data is there")
            return Health("missing", "the simulator was deleted")
        if found.state == "Booted":
            return Health("running")
        if found.state == "Shutdown":
            return Health("stopped", found.availability_error or "the simulator was shut down")
        return Health("unknown", f"its state is {found.state}")

    def _handle(self, device: Handle, udid: str) -> Handle:
        environment = {
            "SIMLEASE_IOS_DEVICE_SET": str(self._set.folder),
            "SIMLEASE_DEVICE_UDID": udid,
            # Scripts that were written for simlock read these.
            "SIMLOCK_IOS_DEVICE_SET": str(self._set.folder),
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
                message = (
                    f"ios.defaultModels.{name} is {either(model)}, which the newest runtime lacks."
                )
                warnings.append((message, "`simlease catalog --platform ios` lists the models."))
        return warnings


def _name(device: Handle) -> str:
    return _PREFIX + device.id


def _root(settings: Ios, host: DriverHost) -> Path:
    if settings.device_root is None:
        return host.folder(PLATFORM).resolve()
    # Homes that share a root must not take each other's simulators for orphans.
    digest = hashlib.sha256(os.fsencode(host.home.resolve())).hexdigest()[:12]
    return (host.home / os.path.expanduser(settings.device_root)).resolve() / f"simlease-{digest}"
