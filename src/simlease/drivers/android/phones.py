"""The driver of Android phones. A phone's notes say what was on it when it was enrolled."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from msgspec.structs import replace

from simlease.config.settings import Android
from simlease.contract.driver import HARDWARE_ID, Command, Handle, Health, Kind, Offer, PortTarget
from simlease.contract.errors import SimleaseError
from simlease.contract.records import DeviceClass, Finding, Orientation, Spec
from simlease.contract.screens import SendInput
from simlease.drivers.android import network, output, passthrough, rotation
from simlease.drivers.android.adb import Adb, attempts
from simlease.drivers.android.input import Inputs
from simlease.drivers.android.output import Attached
from simlease.drivers.android.reverse_forwards import ReverseForwards
from simlease.drivers.android.sdk import find_adb
from simlease.drivers.android.shared_server import SharedServer
from simlease.drivers.findings import finding, unavailable
from simlease.drivers.host import DriverHost
from simlease.drivers.phones import Phones
from simlease.drivers.running import tail

_NOTES_VERSION = "1"
# Release 0.1.0 checks no hardware serial, so it must not reset whatever has the address.
_NETWORK_NOTES_VERSION = "2"
_CLASSES: dict[str, DeviceClass] = {
    "tablet": "tablet",
    "tv": "tv",
    "watch": "watch",
    "automotive": "auto",
}
_FIXES = {
    "unauthorized": "Unlock it and accept the USB debugging prompt, with 'Always allow' ticked.",
    "no permissions": "Install Android's udev rules, join the plugdev group, and plug it in again.",
    "offline": "If that lasts, plug it in again.",
    "authorizing": "Wait a moment.",
    "connecting": "Wait a moment.",
}


class AndroidPhoneDriver(Phones):
    platform = "android"

    def __init__(self, settings: Android, host: DriverHost) -> None:
        self._settings = settings
        self._inputs = Inputs()
        self._host = host
        self._server = SharedServer()
        self._reverse_forwards = ReverseForwards()

    def share_state_with(self, former: object) -> None:
        assert isinstance(former, AndroidPhoneDriver)
        self._reverse_forwards = former._reverse_forwards

    async def offer(self) -> Offer:
        self._adb()
        return self._offer("adb")

    async def enrol(self, device_id: str, name: str) -> tuple[Handle, Kind]:
        listing = await self._listing(name)
        attached, on_network = listing.get(name), name in self._settings.network_devices
        if not on_network and (attached.link != "usb" if attached else ":" in name):
            raise SimleaseError(
                "DEVICE_NOT_ENROLLABLE",
                f"{name} is not on USB, and not in android.networkDevices.",
                hint="Use a cable, or list its HOST:PORT there. Emulators need no enrolling.",
            )
        if fault := _fault(name, attached):
            others = ", ".join(serial for serial, d in listing.items() if d.link == "usb")
            hint = f"adb sees: {others}." if others and not attached else None
            raise SimleaseError("DEVICE_NOT_ENROLLABLE", fault, hint=hint)
        adb = self._adb(name, device_id)
        if reason := await adb.why_not_ready():
            raise SimleaseError("DEVICE_NOT_ENROLLABLE", f"{name} is not ready: {reason}.")
        model = tail((await adb.shell("getprop ro.product.model")).encode())
        api = await _number(adb, "getprop ro.build.version.sdk")
        traits = (await adb.shell("getprop ro.build.characteristics")).split(",")
        user = await _number(adb, "am get-current-user")
        packages = " ".join(sorted(await _packages(adb, user)))
        notes = {"version": _NOTES_VERSION, "user": user, "packages": packages}
        if on_network:
            if (serial := await network.hardware_serial(adb)) is None:
                message = f"{name} has no hardware serial to tell it from another at that address."
                raise SimleaseError("DEVICE_NOT_ENROLLABLE", message, hint="Use a cable.")
            notes |= {"version": _NETWORK_NOTES_VERSION, HARDWARE_ID: serial}
        await self._require_lasting_permission(adb)
        spec = Spec(self.platform, model or name, api, True)
        handle = Handle(
            id=device_id,
            spec=spec,
            name=name,
            address=name,
            environment=adb.variables,
            notes=notes,
        )
        return handle, Kind(spec, next((_CLASSES[t] for t in traits if t in _CLASSES), "phone"))

    async def attached(self) -> list[str]:
        addresses = self._settings.network_devices
        listing = (await self._listing(*addresses)).values()
        usable = [each for each in listing if each.state == "device"]
        return [each.serial for each in usable if each.link == "usb" or each.serial in addresses]

    async def why_personal(self, name: str) -> str | None:
        said = await self._adb(name).shell("dumpsys account")
        if not (counts := re.findall(r"(?m)^Accounts: ([0-9]{1,9})$", said)):
            return "it does not say whether an account is signed in"
        return "an account is signed in on it" if any(map(int, counts)) else None

    async def start(self, device: Handle) -> Handle:
        adb, fault = self._adb(device.name, device.id), None
        async for _ in attempts(self._settings.phone_wait_ms):
            health = await self.check(device)
            if health.state != "running":
                fault = health.reason
            elif reason := await adb.why_not_ready():
                fault = f"{device.name} is not ready: {reason}."
            else:
                return replace(device, environment=adb.variables)
        raise SimleaseError("TOOL_FAILED", fault or f"{device.name} does not answer.")

    async def reset(self, device: Handle) -> Handle:
        self._reverse_forwards.forget(device.id)
        if device.notes.get("version") not in (_NOTES_VERSION, _NETWORK_NOTES_VERSION):
            raise _reset_error(device, "has no record of its apps that this simlease can read")
        adb, user = self._adb(device.name, device.id), device.notes["user"]
        await self.start(device)
        # First, or an install that the last holder began could finish after the listing.
        await adb.drop_connections()
        device = await self.start(device)
        if (current := await _number(adb, "am get-current-user")) != user:
            raise _reset_error(device, f"runs as user {current}, but was enrolled as user {user}")
        await rotation.undo(adb, self._rotation_record(device))
        kept, said = set(device.notes["packages"].split()), {}
        for package in sorted(await _packages(adb, user) - kept):
            try:
                said[package] = await adb.shell(f"pm uninstall --user {user} {package}")
            except SimleaseError as error:
                said[package] = error.message
        if left := sorted(await _packages(adb, user) - kept):
            names = ", ".join(f"{name} ({tail(said.get(name, 'new').encode())})" for name in left)
            raise _reset_error(device, f"still has {names}")
        return device

    async def check(self, device: Handle) -> Health:
        try:
            listing = await self._listing(device.name)
            adb = self._adb(device.name, device.id)
            fault = _fault(device.name, listing.get(device.name))
            if HARDWARE_ID in device.notes and device.name not in self._settings.network_devices:
                fault = f"{device.name} is no longer in android.networkDevices."
            elif HARDWARE_ID in device.notes and not fault:
                fault = await _why_another_phone(adb, device.notes[HARDWARE_ID])
        except SimleaseError as error:
            return Health("unknown", str(error))
        if fault:
            return Health("absent", fault)
        await self._reverse_forwards.restore(adb, device.id)
        return Health("running")

    async def expose(self, device: Handle, port: int, target: PortTarget) -> Mapping[str, str]:
        await self._reverse_forwards.add(self._adb(device.name, device.id), device.id, port, target)
        return {}

    async def rotate(self, device: Handle, orientation: Orientation) -> None:
        adb = self._adb(device.name, device.id)
        await rotation.remember(adb, self._rotation_record(device))
        await rotation.rotate(adb, orientation)

    async def screenshot(self, device: Handle) -> bytes:
        return self._inputs.seen(device.id, await self._adb(device.name, device.id).screenshot())

    def control(self, device: Handle) -> AbstractAsyncContextManager[SendInput]:
        async def connect() -> Adb:
            return self._adb(device.name, device.id)

        return self._inputs.control(device.id, connect)

    def command(
        self, device: Handle, tool: str, args: Sequence[str], *, confine_to: Path | None
    ) -> Command:
        args = passthrough.allowed(tool, args, device.name, physical=True, confine_to=confine_to)
        return passthrough.command(self._adb(device.name, device.id), args)

    async def diagnose(self) -> list[Finding]:
        try:
            adb = self._adb()
        except SimleaseError as error:
            return [unavailable(self.platform, error, configured=self._settings.sdk is not None)]
        return [finding(self.platform, "info", f"Phones use {adb.program}, on port {adb.port}.")]

    async def close(self) -> None:
        """It has no tasks."""

    async def _listing(self, *names: str) -> dict[str, Attached]:
        """What adb has, after dialling those of `names` that are on the network and not there."""
        adb = self._adb()
        listing = await self._server.devices(adb)
        addresses = set(names) & set(self._settings.network_devices)
        if not (lost := [each for each in addresses if network.needs_dialling(listing.get(each))]):
            return listing
        await asyncio.gather(*(network.dial(adb, each, listing.get(each)) for each in lost))
        return await self._server.devices(adb)

    async def _require_lasting_permission(self, adb: Adb) -> None:
        """Reconnect as a reset does, so that a prompt shows while somebody is at the phone."""
        await adb.drop_connections()
        fault = None
        async for _ in attempts(self._settings.phone_wait_ms):
            attached = (await self._listing(adb.serial)).get(adb.serial)
            if attached and attached.state == "unauthorized":
                raise SimleaseError(
                    "DEVICE_NOT_ENROLLABLE",
                    f"{adb.serial} asks to allow USB debugging each time that it is reconnected, "
                    "as it is after every lease.",
                    hint="Tick 'Always allow from this computer', accept, and add it again.",
                )
            if not (fault := _fault(adb.serial, attached)):
                return
        message = f"{adb.serial} did not come back after `adb reconnect`: {fault}"
        raise SimleaseError("DEVICE_NOT_ENROLLABLE", message)

    def _rotation_record(self, device: Handle) -> Path:
        return self._host.folder("android.rotation") / f"{device.id}.json"

    def _adb(self, serial: str = "", scope: str = "android-phones") -> Adb:
        settings = self._settings
        program = find_adb(settings.sdk, self._host.home)
        tools = self._host.ledger.scope(scope)
        return Adb(program, settings.phone_adb_port, tools, settings.tool_timeout_ms, serial)


async def _why_another_phone(adb: Adb, enrolled: str) -> str | None:
    try:
        serial = await network.hardware_serial(adb)
    except SimleaseError as error:  # adb lists a phone for a while after it has left the network.
        return f"{adb.serial} does not answer. {error.message}"
    if serial == enrolled:
        return None
    return (
        f"The phone at {adb.serial} is {serial or 'another'}, not {enrolled}. "
        "Give the enrolled phone a fixed address."
    )


def _fault(serial: str, attached: Attached | None) -> str | None:
    if ":" in serial and network.needs_dialling(attached):
        return f"adb cannot connect to {serial}. After a restart a phone needs `adb tcpip` again."
    if attached is None:
        return f"{serial} is unplugged. Connect it, with USB debugging switched on."
    if attached.state == "device":
        return None
    fix = _FIXES.get(attached.state, "Restart it into Android.")
    return f"adb lists {serial} as {attached.state!r}. {fix}"


async def _number(adb: Adb, command: str) -> str:
    done = await adb.run("shell", command)
    said = output.lines(done.stdout)
    if not said or not re.fullmatch(r"[0-9]+", said[-1]):
        raise adb.unexpected(done, "shell", command)
    return said[-1]


async def _packages(adb: Adb, user: str) -> set[str]:
    command = f"pm list packages -3 --user {user}"
    done = await adb.run("shell", command)
    packages = output.packages(done.stdout)
    # If a failed read were enrolled as an empty list, a reset would uninstall every app.
    if packages is None or re.search(rb"(?i)error|exception|fail|can't", done.stderr):
        raise adb.unexpected(done, "shell", command)
    return packages


def _reset_error(device: Handle, fault: str) -> SimleaseError:
    hint = "Put that right on the phone, or remove it from simlease and enrol it again."
    return SimleaseError("TOOL_FAILED", f"{device.name} {fault}.", hint=hint)
