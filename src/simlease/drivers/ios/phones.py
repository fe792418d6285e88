"""The driver for iPhones and iPads. A phone's handle holds the apps that it had at enrolment."""

import asyncio
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from simlease.config.settings import Ios
from simlease.contract.driver import Command, Handle, Health, Kind, Offer
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Finding, Spec
from simlease.drivers.findings import finding, unavailable
from simlease.drivers.host import DriverHost
from simlease.drivers.ios.devicectl_output import (
    Phone,
    parse_apps,
    parse_locked,
    parse_phones,
    parse_result,
)
from simlease.drivers.ios.listing import SharedListing
from simlease.drivers.ios.passthrough import devicectl_arguments, require_tool
from simlease.drivers.ios.xcrun import PLATFORM, Xcrun, output_file, read_png
from simlease.drivers.phones import Phones
from simlease.drivers.running import describe_failure, tail
from simlease.system.clocks import elapsed_ms

T = TypeVar("T")

_APPS = "apps.v1"
_START_TIMEOUT_MS = 10_000
_PAUSE_S = 0.5
_USAGE_EXIT = 64


class IphoneDriver(Phones):
    platform = PLATFORM

    def __init__(self, settings: Ios, host: DriverHost) -> None:
        self._devicectl = Xcrun("devicectl", host, settings.timeout_ms)
        self._start_timeout_ms = min(_START_TIMEOUT_MS, settings.timeout_ms)
        self._listing = SharedListing(lambda: self._call(parse_phones, "list devices"))

    async def offer(self) -> Offer:
        await self._devicectl.locate()
        return self._offer("devicectl")

    async def enrol(self, device_id: str, name: str) -> tuple[Handle, Kind]:
        await self._devicectl.locate()
        phone = _choose(name, await self._listing.get())
        try:
            if obstacle := await self._why_unusable(phone):
                raise SimleaseError("DEVICE_NOT_ENROLLABLE", f"{obstacle}.")
            apps = await self._apps(phone.udid)
        except SimleaseError as error:
            message = f"{phone.udid} cannot be enrolled: {error.message}"
            raise SimleaseError("DEVICE_NOT_ENROLLABLE", message) from error
        spec = Spec(PLATFORM, phone.model or phone.device_type, phone.os_version, True)
        handle = Handle(
            id=device_id,
            spec=spec,
            name=phone.udid,
            environment={"SIMLEASE_DEVICE_UDID": phone.udid, "SIMLOCK_DEVICE_UDID": phone.udid},
            notes={_APPS: json.dumps(sorted(apps))},
        )
        return handle, Kind(spec, "tablet" if phone.device_type == "iPad" else "phone")

    async def attached(self) -> list[str]:
        return [phone.udid for phone in await self._listing.get() if phone.obstacle is None]

    async def why_personal(self, name: str) -> str | None:
        """devicectl cannot tell. A reset removes only apps that a developer installed."""
        return None

    async def start(self, device: Handle) -> Handle:
        deadline = elapsed_ms() + self._start_timeout_ms
        while (health := await self.check(device)).state != "running":
            if elapsed_ms() >= deadline:
                reason = health.reason.rstrip(".")
                raise SimleaseError("TOOL_FAILED", f"{device.name} cannot be used: {reason}.")
            await asyncio.sleep(_PAUSE_S)
        return device

    async def reset(self, device: Handle) -> Handle:
        if _APPS not in device.notes:
            raise SimleaseError(
                "TOOL_FAILED",
                f"There is no record of the apps that {device.name} had when it was enrolled.",
                hint="Remove it with `simlease device remove`, and add it again.",
            )
        enrolled = frozenset(json.loads(device.notes[_APPS]))
        await self.start(device)
        if not (added := await self._apps(device.name) - enrolled):
            return device
        cause = "devicectl reported no error."
        for app in sorted(added):
            try:
                await self._call(bool, "device uninstall app", "--device", device.name, app)
            except SimleaseError as error:
                cause = error.message  # Not fatal yet: it may have been removed with another app.
        if left := await self._apps(device.name) - enrolled:
            apps = tail(", ".join(sorted(left)).encode())
            raise SimleaseError("TOOL_FAILED", f"{device.name} still has {apps}. {cause}")
        return device

    async def check(self, device: Handle) -> Health:
        try:
            # Never a cached listing, because this is the last check before a grant.
            listed = [each for each in await self._listing.get() if each.udid == device.name]
            phone = min(listed, key=lambda each: each.obstacle is not None, default=None)
            obstacle = await self._why_unusable(phone) if phone else "it is not plugged in"
        except SimleaseError as error:
            return Health("unknown", error.message)
        if obstacle is None:
            return Health("running")
        return Health("absent", obstacle, attached=phone is not None and not phone.obstacle)

    async def screenshot(self, device: Handle) -> bytes:
        what = "`devicectl device capture screenshot`"
        with output_file(what, "screen.png") as path:
            options = ("--device", device.name, "--destination", str(path), "--quiet")
            done = await self._devicectl.run(what, "device", "capture", "screenshot", *options)
            if done.code == _USAGE_EXIT:
                raise SimleaseError(
                    "CAPABILITY_MISSING",
                    "This Xcode's devicectl takes no screenshots.",
                    hint="Xcode 27 and later do.",
                )
            if not done.ok:
                message = describe_failure(what, done, self._devicectl.timeout_ms)
                raise SimleaseError("TOOL_FAILED", message)
            return await asyncio.to_thread(read_png, path, what)

    def command(
        self, device: Handle, tool: str, args: Sequence[str], *, confine_to: Path | None
    ) -> Command:
        require_tool(tool, "devicectl", "A physical iOS device")
        targeted = devicectl_arguments(args, device.name, confine_to)
        return Command(self._devicectl.argv(*targeted), self._devicectl.environment())

    async def diagnose(self) -> list[Finding]:
        try:
            path = await self._devicectl.locate()
            phones = await self._listing.get()
        except SimleaseError as error:
            return [unavailable(PLATFORM, error)]
        message = f"{path} knows these iPhones and iPads: {_describe(phones)}."
        return [finding(PLATFORM, "info", message)]

    async def close(self) -> None:
        await self._listing.close()

    async def _why_unusable(self, phone: Phone) -> str | None:
        if phone.obstacle:
            return phone.obstacle
        locked = await self._call(parse_locked, "device info lockState", "--device", phone.udid)
        return "it is locked; unlock it, and set Auto-Lock to Never" if locked else None

    async def _apps(self, udid: str) -> frozenset[str]:
        return await self._call(parse_apps, "device info apps", "--device", udid)

    async def _call(self, parse: Callable[[Any], T], verb: str, *args: str) -> T:
        """Only the JSON file is a stable interface, and only it says whether the call worked."""
        what = f"`devicectl {verb}`"
        with output_file(what, "reply.json") as file:
            call = (*verb.split(), "--quiet", "--json-output", str(file), *args)
            done = await self._devicectl.run(what, *call)
            document = file.read_bytes() if file.exists() else b""
        if document and not done.timed_out:
            try:
                return parse(parse_result(document))
            except ValueError as error:
                message = f"{what} failed: {tail(str(error).encode())}."
        elif done.ok:
            message = f"{what} exited with code 0 but wrote no result."
        else:
            message = describe_failure(what, done, self._devicectl.timeout_ms)
        raise SimleaseError("TOOL_FAILED", message)


def _choose(name: str, phones: Sequence[Phone]) -> Phone:
    found = [each for each in phones if each.udid.upper() == name.upper()]
    found = found or [each for each in phones if each.udid and each.name == name]
    if len({each.udid for each in found}) == 1:
        return min(found, key=lambda each: each.obstacle is not None)
    raise SimleaseError(
        "DEVICE_NOT_ENROLLABLE",
        f"devicectl lists {'several devices' if found else 'no device'} called {name!r}. "
        f"iPhones and iPads: {_describe(phones)}.",
        hint="Plug it in, unlock it, and give its UDID.",
    )


def _describe(phones: Sequence[Phone]) -> str:
    described = [
        f"{each.udid} ({each.model}, {each.obstacle or 'plugged in'})"
        for each in phones
        if each.supported
    ]
    return ", ".join(described) or "none"
