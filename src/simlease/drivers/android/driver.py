"""The Android emulator driver."""

import asyncio
import contextlib
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from simlease.config.settings import Android
from simlease.contract.driver import Build, Command, Handle, Health, Offer, PortTarget
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Finding, Orientation, Spec
from simlease.contract.screens import SendInput
from simlease.drivers.android import diagnosis, passthrough, rotation
from simlease.drivers.android.adb import Adb
from simlease.drivers.android.avd import Avd, Saved
from simlease.drivers.android.catalog import Pair
from simlease.drivers.android.downloads import SystemImages
from simlease.drivers.android.emulator import Emulator, serial_of
from simlease.drivers.android.input import Inputs
from simlease.drivers.android.ports import EMULATOR_PORTS, LOOPBACK
from simlease.drivers.android.private_server import PrivateServer
from simlease.drivers.android.reverse_forwards import ReverseForwards
from simlease.drivers.android.sdk import Sdk, find_sdk
from simlease.drivers.android.sdk_tools import SdkTools
from simlease.drivers.android.seeds import Seeds, make_seed
from simlease.drivers.exit_watchers import ExitWatchers
from simlease.drivers.findings import unavailable
from simlease.drivers.host import DriverHost
from simlease.drivers.running import failing_as
from simlease.system import machine
from simlease.system.clocks import ListeningClock
from simlease.system.identity import ProcessId

_MEMORY_BYTES = 4 << 30
_CORES = 4
_LONGEST_GAP_BETWEEN_CHECKS_MS = 120_000


class EmulatorDriver:
    platform = "android"

    def __init__(self, settings: Android, host: DriverHost) -> None:
        self._settings = settings
        self._inputs = Inputs()
        self._host = host
        self._folder = host.folder(self.platform)
        self._tools = SdkTools(self._folder, host.ledger.scope(self.platform), settings)
        self.components = SystemImages(self._sdk, self._tools, host)
        self._server = PrivateServer(
            self._folder, host.ledger.scope("android-adb"), settings.adb_server_port
        )
        self._busy: Counter[str] = Counter()
        self._watchers = ExitWatchers(host.alert)
        self._unready_since: dict[str, ListeningClock] = {}
        self._reverse_forwards = ReverseForwards()
        self._seeds = Seeds(self._folder / ".seeds")
        self._adopted = False

    def share_state_with(self, former: object) -> None:
        assert isinstance(former, EmulatorDriver)
        self._server.share_lock_with(former._server)
        self._busy, self._watchers = former._busy, former._watchers
        self._unready_since, self._adopted = former._unready_since, former._adopted
        self._reverse_forwards, self._seeds = former._reverse_forwards, former._seeds

    async def offer(self) -> Offer:
        if not self._adopted:
            self._adopted = True
            for device_id in {avd.home.name for avd in self._avds()} - self._busy.keys():
                self._watch(device_id)
            for seed_id in {seed.home.name for seed in self._seeds.all()} - self._busy.keys():
                await self._host.ledger.scope(seed_id).end(grace_ms=0)
            await self._server.end_unless(self._needs_server)
        sdk = self._sdk()
        memory = self._settings.memory_bytes or _MEMORY_BYTES
        derived = max(1, min(machine.cores() // _CORES, machine.memory_bytes() // 2 // memory))
        running = min(self._settings.max_running or derived, len(EMULATOR_PORTS))
        devices = self._settings.max_devices or running
        return Offer(
            kinds=tuple(pair.kind for pair in (await self._tools.pairs(sdk)).values()),
            default_class="phone",
            max_running=min(running, devices),
            max_devices=devices,
            memory_bytes=memory,
            create_ms=5_000,
            start_ms=70_000,
            reset_ms=6_000,
            tools=("adb",),
            abilities=("baselines",),
            builds=tuple(Build(i.api, i.tag, sdk.build(i.package)) for i in sdk.images()),
            install_hint=f"Run `{sdk.install_command('{os}', '{tag}')}`. The OS is an API level.",
        )

    async def create(self, device: Handle) -> Handle:
        if self._avd(device.id).find_state() is None:
            sdk, scope = self._sdk(), self._host.ledger.scope(device.id)
            pair, seed = await self._pair(sdk, device.spec), self._seeds.of(device.spec)
            await self.destroy(device)
            avd = self._own_avd(device.id)
            with failing_as(f"Creating emulator {device.id}"):
                await self._seeds.prune(sdk, self._settings)
                async with self._seeds.lock(seed):
                    if seed.snapshot(sdk, self._settings):
                        seed.home.touch()
                        await self._copy(seed, avd.home, device.id, port=None, blank=True)
                if not avd.home.exists():
                    await avd.create(sdk, pair, scope, self._settings.tool_timeout_ms)
        return replace(device, name=device.name or self._own_avd(device.id).name)

    async def seed(self, spec: Spec) -> tuple[str, bool]:
        sdk, seed = self._sdk(), self._seeds.of(spec)
        pair, seed_id = await self._pair(sdk, spec), seed.home.name
        async with self._seeds.lock(seed), self._step(Handle(id=seed_id, spec=spec), "Seeding"):
            if not (was_settled := seed.snapshot(sdk, self._settings) is not None):
                scope, flags = self._host.ledger.scope(seed_id), await self._tools.flags(sdk)
                emulator = Emulator(seed, scope, sdk, self._server, self._settings)
                await make_seed(emulator, pair, flags, self._ports_in_use())
            seed.home.touch()
        await self._seeds.prune(sdk, self._settings)
        return seed_id, was_settled

    async def start(self, device: Handle) -> Handle:
        async with self._step(device, "Starting"):
            emulator = self._emulator(device.id)
            await emulator.start(await self._tools.flags(emulator.sdk), self._ports_in_use())
            return await self._running(device, emulator)

    async def reset(self, device: Handle) -> Handle:
        async with self._step(device, "Resetting"):
            self._reverse_forwards.forget(device.id)
            await self._remove_copy(device.id)
            emulator = self._emulator(device.id)
            await emulator.reset(await self._tools.flags(emulator.sdk), self._ports_in_use())
            return await self._running(device, emulator)

    async def save(self, device: Handle, path: Path) -> None:
        async with self._step(device, "Saving"):
            emulator = self._emulator(device.id)
            avd, flags = emulator.avd, await self._tools.flags(emulator.sdk)
            await emulator.power_off()
            # Only the copy records this snapshot, so that no reset takes it for a clean one.
            snapshot = await emulator.snapshot_disk(flags, self._ports_in_use())
            await emulator.stop()
            saved = Saved(secrets.token_hex(8), emulator.sdk.build(avd.state.package))
            await self._copy(avd, path, device.id, port=None, baseline=snapshot, saved=saved)

    async def restore(self, device: Handle, path: Path) -> Handle:
        async with self._step(device, "Restoring"):
            self._reverse_forwards.forget(device.id)
            source, emulator = Avd(path), self._emulator(device.id)
            saved, flags = source.as_baseline(emulator.sdk), await self._tools.flags(emulator.sdk)
            if emulator.avd.state.saved == saved and await emulator.load_snapshot(
                flags, self._ports_in_use()
            ):
                return await self._running(device, emulator)
            port = emulator.avd.state.port
            await emulator.scope.end(grace_ms=0)
            await self._copy(source, self._copy_home(device.id), device.id, port=port)
            emulator = self._emulator(device.id)
            if not await emulator.load_snapshot(flags, self._ports_in_use()):
                # Nobody has used this copy, so its disk has the saved state too.
                snapshot = await emulator.snapshot_disk(flags, self._ports_in_use())
                emulator.avd.update(baseline=snapshot)
            return await self._running(device, emulator)

    async def check(self, device: Handle) -> Health:
        try:
            if self._avd(device.id).find_state() is None:
                return Health("missing", "its AVD was removed")
            if self._watch(device.id) is None:
                return Health("stopped", "the emulator exited")
            return await self._probe(device)
        except (SimleaseError, OSError) as error:
            self._unready_since.pop(device.id, None)
            return Health("unknown", str(error))

    async def stop(self, device: Handle) -> Handle:
        async with self._step(device, "Stopping"):
            with contextlib.suppress(SimleaseError):  # With its SDK gone, it is just ended.
                await self._emulator(device.id).stop()
            await self._host.ledger.scope(device.id).end(grace_ms=0)
        return device

    async def destroy(self, device: Handle) -> None:
        async with self._step(device, "Removing"):
            self._reverse_forwards.forget(device.id)
            await self._host.ledger.scope(device.id).end(grace_ms=0)
            await asyncio.to_thread(self._own_avd(device.id).remove)

    async def expose(self, device: Handle, port: int, target: PortTarget) -> Mapping[str, str]:
        with failing_as(f"Exposing port {port} on emulator {device.id}"):
            await self._reverse_forwards.add(await self._connect(device), device.id, port, target)
        return {}

    async def rotate(self, device: Handle, orientation: Orientation) -> None:
        with failing_as(f"Turning emulator {device.id}"):
            await rotation.rotate(await self._connect(device), orientation)

    async def screenshot(self, device: Handle) -> bytes:
        with failing_as(f"Taking a screenshot of emulator {device.id}"):
            return self._inputs.seen(device.id, await (await self._connect(device)).screenshot())

    def control(self, device: Handle) -> contextlib.AbstractAsyncContextManager[SendInput]:
        return self._inputs.control(device.id, lambda: self._connect(device))

    def command(
        self, device: Handle, tool: str, args: Sequence[str], *, confine_to: Path | None
    ) -> Command:
        state = self._avd(device.id).find_state()
        serial = serial_of(state.port) if state and state.port else device.name
        args = passthrough.allowed(tool, args, serial, physical=False, confine_to=confine_to)
        # While it is down, its port may be another emulator's.
        if self._process(device.id) is None or (port := self._server.port) is None:
            raise SimleaseError(
                "TOOL_FAILED",
                f"Emulator {device.id} is not running.",
                hint="A leased emulator is restarted after a crash; try again then.",
            )
        scope, timeout_ms = self._host.ledger.scope(device.id), self._settings.tool_timeout_ms
        return passthrough.command(Adb(self._sdk().adb, port, scope, timeout_ms, serial), args)

    async def diagnose(self) -> list[Finding]:
        try:
            return await diagnosis.examine(self._sdk(), self._tools, self._settings, self._avds())
        except SimleaseError as error:
            return [unavailable(self.platform, error, configured=self._settings.sdk is not None)]

    async def inventory(self) -> list[Handle]:
        spec = Spec(self.platform, "", "", False)
        return [Handle(id=avd.home.name, name=avd.name, spec=spec) for avd in self._avds()]

    async def close(self) -> None:
        await self._watchers.close()
        await self._server.end_unless(self._needs_server)

    @contextlib.asynccontextmanager
    async def _step(self, device: Handle, doing: str) -> AsyncIterator[None]:
        """Stops watching for a crash during a step, and afterwards ends an unused adb server."""
        self._watchers.cancel(device.id)
        self._unready_since.pop(device.id, None)
        self._busy[device.id] += 1
        with failing_as(f"{doing} emulator {device.id}"):
            try:
                yield
            finally:
                self._busy -= Counter([device.id])
                await self._server.end_unless(self._needs_server)

    async def _pair(self, sdk: Sdk, spec: Spec) -> Pair:
        if (pair := (await self._tools.pairs(sdk)).get(spec)) is None:
            raise SimleaseError(
                "RUNTIME_MISSING",
                f"{spec.model} with API {spec.os_version} {spec.image_tag} is not installed.",
                hint=f"Run `{sdk.install_command(spec.os_version, spec.image_tag or '')}`.",
            )
        return pair

    async def _copy(self, source: Avd, home: Path, device_id: str, **changes: object) -> None:
        scope = self._host.ledger.scope(device_id)
        await source.copy_to(home, scope, self._settings.boot_timeout_ms, **changes)

    async def _remove_copy(self, device_id: str) -> None:
        if (home := self._copy_home(device_id)).exists():
            await self._host.ledger.scope(device_id).end(grace_ms=0)
            await asyncio.to_thread(Avd(home).remove)

    async def _connect(self, device: Handle) -> Adb:
        emulator = self._emulator(device.id)
        # While it is down, its port may be another emulator's.
        if emulator.process is None:
            raise SimleaseError("TOOL_FAILED", f"Emulator {device.id} is not running.")
        return await emulator.connect()

    async def _running(self, device: Handle, emulator: Emulator) -> Handle:
        adb = await emulator.connect()
        self._watch(device.id)
        return replace(
            device,
            name=adb.serial,
            address=adb.serial,
            tunnel=f"{LOOPBACK}:{(emulator.avd.state.port or 0) + 1}",
            environment=adb.variables,
        )

    async def _probe(self, device: Handle) -> Health:
        emulator = self._emulator(device.id)
        adb = await emulator.connect()
        if device.environment and device.environment != adb.variables:
            # Only a restart gives the holder the new variables.
            return Health("stopped", "another program took its adb server's port")
        if not (reason := await adb.why_not_ready()):
            self._unready_since.pop(device.id, None)
            await self._reverse_forwards.restore(adb, device.id)
            return Health("running")
        if emulator.process is None:
            return Health("stopped", "the emulator exited")
        await self._server.end_if_unresponsive()
        # This raises if adb itself is broken, so that the emulator is not blamed.
        await adb.devices()
        # A holder's `adb reboot` looks like this too, so it gets as long as any boot.
        new = ListeningClock(max_gap_ms=_LONGEST_GAP_BETWEEN_CHECKS_MS)
        hung = (
            self._unready_since.setdefault(device.id, new).now() >= self._settings.boot_timeout_ms
        )
        return Health("stopped" if hung else "unknown", f"the emulator runs, but {reason}")

    def _sdk(self) -> Sdk:
        return find_sdk(self._settings.sdk, self._host.home)

    def _avd(self, device_id: str) -> Avd:
        """The one that the device runs: its copy of a baseline, or else its own."""
        copy = Avd(self._copy_home(device_id))
        return copy if copy.find_state() else self._own_avd(device_id)

    def _own_avd(self, device_id: str) -> Avd:
        return Avd(self._folder / device_id)

    def _copy_home(self, device_id: str) -> Path:
        return self._folder / device_id / "baseline"

    def _avds(self) -> list[Avd]:
        return [Avd(path) for path in sorted(self._folder.glob("[!.]*")) if path.is_dir()]

    def _emulator(self, device_id: str) -> Emulator:
        scope = self._host.ledger.scope(device_id)
        return Emulator(self._avd(device_id), scope, self._sdk(), self._server, self._settings)

    def _process(self, device_id: str) -> ProcessId | None:
        return next(iter(self._host.ledger.scope(device_id).spawned()), None)

    def _ports_in_use(self) -> set[int]:
        """Includes stopped emulators' ports, so that each can restart with the same serial."""
        states = (self._avd(avd.home.name).find_state() for avd in self._avds())
        return {state.port for state in states if state and state.port}

    def _needs_server(self) -> bool:
        return bool(self._busy) or any(self._process(avd.home.name) for avd in self._avds())

    def _watch(self, device_id: str) -> ProcessId | None:
        if process := self._process(device_id):
            self._watchers.watch(device_id, process)
        return process
