"""The driver under test and its devices, handled as a worker would handle them."""

import asyncio
import contextlib
import os
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import msgspec

from simlease.contract.driver import Driver, Handle, Kind, Offer, PhoneDriver
from simlease.contract.errors import SimleaseError
from simlease.drivers.host import DriverHost
from simlease.system.ids import new_id
from simlease.system.ledger import Ledger, OnToolFailure
from simlease.testing._probes import BUILT_IN, HeldDevice, Probe
from simlease.testing._report import NotRun, require

Step = Literal["create", "start", "reset", "restore", "stop"]

_HOLDER = "holder"
_NO_PHONES = "The suite wipes devices, so it does not run on phones."


class Abort(SimleaseError):
    """Going on could harm a device that somebody else has. It ends the run."""


class Bench:
    """Remembers every device that it asked for, and never touches another."""

    offer: Offer
    kind: Kind

    def __init__(
        self,
        root: Path,
        factory: Callable[[DriverHost], Driver],
        *,
        probe: Probe | None,
        model: str | None,
        guard: Callable[[list[str]], None],
        on_tool_failure: OnToolFailure | None = None,
    ) -> None:
        """`guard` raises `Abort` if the fixed devices with these ids are not free."""
        self.root = root
        ledger = Ledger(root / "processes", on_tool_failure)
        self.host = DriverHost(root / "home", ledger, lambda _: None)
        self.folder = root / "lease"
        for folder in (self.host.home, self.folder):
            folder.mkdir(mode=0o700, exist_ok=True)
        self._factory, self._model, self._guard = factory, model, guard
        self._driver = factory(self.host)
        if isinstance(self._driver, PhoneDriver):
            raise Abort("USAGE", _NO_PHONES)
        self.probe = probe or BUILT_IN.get(self._driver.platform)
        self.is_fixed = False
        self.devices: dict[str, Handle] = {}
        """Every device by id, destroyed ones too, as its last step returned it."""
        self.destroyed: set[str] = set()
        self.marks: list[str] = []
        """Every mark that was planted."""
        self.quickest_create_s = float("inf")
        self._up: set[str] = set()

    @property
    def driver(self) -> Driver:
        if self.is_fixed:
            self._guard([device.id for device in self.offer.fixed or ()])
        return self._driver

    @property
    def first(self) -> Handle:
        """The device that most checks use."""
        return next(iter(self.devices.values()))

    def implements(self, protocol: type) -> bool:
        return isinstance(self._driver, protocol)

    def accept(self, offer: Offer) -> None:
        self.offer, self.is_fixed = offer, offer.fixed is not None
        if any(kind.spec.physical for kind in offer.kinds):
            raise Abort("USAGE", _NO_PHONES)
        if self._model is None:
            kinds = [k for k in offer.kinds if offer.default_class in (None, k.device_class)]
        else:
            named = [device.spec for device in offer.fixed or () if device.name == self._model]
            kinds = [
                k
                for k in offer.kinds
                if k.spec in named
                or self._model.casefold() in map(str.casefold, (k.spec.model, *k.aliases))
            ]
            if not kinds:
                models = ", ".join(dict.fromkeys(kind.spec.model for kind in offer.kinds))
                raise Abort("UNKNOWN_MODEL", f"No model {self._model!r} among: {models}.")
        self.kind = offer.best_of(kinds or offer.kinds)
        if self.is_fixed:
            self._guard([device.id for device in self.offer.fixed or ()])

    def another(self) -> Handle:
        """A fixed device that has not been used yet, or a new handle to pass to `create`."""
        if self.offer.fixed is None:
            device = Handle(id=new_id("dev"), spec=self.kind.spec)
        else:
            fixed = list(self.offer.fixed)
            if self._model is not None:
                named = [device for device in fixed if device.name == self._model]
                fixed = named or [device for device in fixed if device.spec == self.kind.spec]
            if not (unused := [device for device in fixed if device.id not in self.devices]):
                raise NotRun("There is no second device to use.")
            device = unused[0]
        self.devices[device.id] = device
        return device

    def replace_first(self) -> Handle:
        """`another`, which later checks then use."""
        device = self.another()
        self.devices = {device.id: device} | self.devices
        return device

    async def step(self, step: Step, device: Handle, *baseline: Path) -> Handle:
        began = time.monotonic()
        self._up.discard(device.id)
        handle = await getattr(self.driver, step)(device, *baseline)
        require(isinstance(handle, Handle), f"{step} returned {handle!r}, not a Handle.")
        require(
            (handle.id, handle.spec) == (device.id, device.spec),
            f"{step} changed the device's id or spec.",
        )
        # The next step gets what the worker would have stored.
        stored = msgspec.json.decode(msgspec.json.encode(handle), type=Handle)
        self.devices[device.id] = stored
        require(stored.name, f"{step} returned a device with no name.")
        if step == "create":
            self.quickest_create_s = min(self.quickest_create_s, time.monotonic() - began)
        elif step != "stop":
            await self.require_running(stored, f"right after {step}")
        return stored

    async def require_running(self, device: Handle, when: str) -> None:
        health = await self.driver.check(device)
        said = f"check says {health.state} {when}. {health.reason}"
        require(health.state == "running", said.strip())
        self._up.add(device.id)

    async def running(self) -> Handle:
        """The first device, started again if an earlier check left it down."""
        return self.first if self.first.id in self._up else await self.step("start", self.first)

    async def retire(self, device: Handle) -> None:
        self._up.discard(device.id)
        await (self.driver.stop if self.is_fixed else self.driver.destroy)(device)
        self.destroyed.add(device.id)

    async def restart_driver(self) -> None:
        await self.driver.close()
        await self.host.ledger.end_tools()
        self._driver = self._factory(self.host)
        await self.driver.offer()

    async def plant(self, device: Handle) -> str:
        """Leave a new mark, and see that the probe can find it."""
        if self.probe is None:
            raise NotRun("There is no probe to plant state with.")
        mark = f"mark{secrets.token_hex(8)}"
        self.marks.append(mark)
        await self.probe.plant(self.held(device), mark)
        require(await self.has(device, mark), "The probe cannot read what it has just planted.")
        return mark

    async def has(self, device: Handle, mark: str) -> bool:
        return mark in await self.read(device)

    async def read(self, device: Handle) -> str:
        assert self.probe is not None
        return await self.probe.read(self.held(device))

    async def end_lease(self) -> None:
        await self.host.ledger.scope(_HOLDER).end(grace_ms=0)

    async def has_processes(self, device: Handle) -> bool:
        return await self.host.ledger.scope(device.id).is_running()

    def files_of(self, device: Handle) -> list[str]:
        """Paths named after the device. Others, such as a seed's, may be the driver's own."""
        names = [device.id.removeprefix("dev_"), *[device.name][: len(device.name) >= 8]]
        return [
            os.path.relpath(os.path.join(parent, entry), self.host.home)
            for parent, folders, files in os.walk(self.host.home)
            for entry in (*folders, *files)
            if any(name in entry for name in names)
        ]

    async def retire_all(self, timeout_s: float) -> list[str]:
        """Tries every device even if some fail, and returns the failures."""
        faults = []
        for device in [d for d in self.devices.values() if d.id not in self.destroyed]:
            try:
                async with asyncio.timeout(timeout_s):
                    try:
                        if self.is_fixed and self.marks:  # Its daemon takes it to be clean.
                            device = await self.step("reset", device)
                    finally:
                        await self.retire(device)
            except Abort:
                break
            except Exception as error:
                faults.append(f"{device.name or device.id} may be left: {error or 'timed out'}")
        return faults

    async def close(self, timeout_s: float) -> None:
        try:
            async with asyncio.timeout(timeout_s):
                await self._driver.close()
        finally:
            for name in self.host.ledger.names():
                with contextlib.suppress(OSError):  # A survivor is reported as a leak.
                    await self.host.ledger.scope(name).end(grace_ms=2_000)

    def held(self, device: Handle) -> HeldDevice:
        return HeldDevice(device, self.driver, self.host.ledger.scope(_HOLDER), self.folder)
