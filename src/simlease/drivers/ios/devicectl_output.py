"""Reads devicectl's JSON, in which any field may be absent, in its old and its new layout."""

from typing import Any, NamedTuple

import msgspec

from simlease.config.keys import lookup


class Phone(NamedTuple):
    """An entry of `list devices`, which may also be a watch or a simulator."""

    udid: str
    name: str
    model: str
    device_type: str
    os_version: str
    simulated: bool
    transport: str
    pairing: str
    developer_mode: str

    @property
    def supported(self) -> bool:
        return self.device_type in ("iPhone", "iPad") and not self.simulated

    @property
    def obstacle(self) -> str | None:
        """Why it cannot be used now, as far as a listing shows."""
        if not self.supported:
            return "it is not a physical iPhone or iPad"
        if not self.transport:
            return "it is not plugged in"
        if self.transport != "wired":
            return "it is on the network but not on a cable"
        if self.pairing != "paired":
            return "it is not paired; unlock it and tap Trust"
        # If the listing omits it, a later call that needs Developer Mode reports the failure.
        if self.developer_mode not in ("enabled", ""):
            return "Developer Mode is off; switch it on in Settings, Privacy & Security"
        return None


def parse_result(document: bytes) -> Any:
    """Raises ValueError, with devicectl's own words if it has any, unless it reports success."""
    try:
        # Not `json`: it accepts lone surrogates, which cannot be stored.
        reply = msgspec.json.decode(document)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    if lookup(reply, "info", "outcome") == "success":
        return lookup(reply, "result")
    said = _text(lookup(reply, "error", "userInfo", "NSLocalizedDescription"))
    code = f"{lookup(reply, 'error', 'domain')} {lookup(reply, 'error', 'code')}"
    raise ValueError(f"{said or 'it reported no success'} ({code})")


def parse_phones(result: Any) -> list[Phone]:
    return [_phone(entry) for entry in _items(result, "devices")]


def parse_apps(result: Any) -> frozenset[str]:
    bundles = (_text(lookup(app, "bundleIdentifier")) for app in _items(result, "apps"))
    return frozenset(filter(None, bundles))


def parse_locked(result: Any) -> bool:
    if not isinstance(locked := lookup(result, "passcodeRequired"), bool):
        raise ValueError("its result has no 'passcodeRequired'")
    return locked


def _phone(entry: Any) -> Phone:
    def fact(old: str, new: str, key: str) -> str:
        return _text(lookup(entry, f"{old}Properties", key)) or _text(
            lookup(entry, "properties", new, key)
        )

    def hardware(key: str) -> str:
        return fact("hardware", "hardware", key)

    transport = fact("connection", "connection", "transportType")
    return Phone(
        udid=hardware("udid"),
        name=fact("device", "state", "name"),
        model=hardware("marketingName") or hardware("productType"),
        device_type=hardware("deviceType"),
        os_version=fact("device", "software", "osVersionNumber"),
        simulated=hardware("reality") not in ("physical", "") or transport == "sameMachine",
        transport=transport,
        pairing=fact("connection", "connection", "pairingState"),
        developer_mode=fact("device", "state", "developerModeStatus"),
    )


def _items(result: Any, key: str) -> list[Any]:
    """A failed read is not an empty list."""
    if not isinstance(items := lookup(result, key), list):
        raise ValueError(f"its result has no {key!r}")
    return items


def _text(value: Any) -> str:
    """Text, an object that wraps text, or a Swift enum's case such as {"enabled": {}}."""
    if isinstance(value, dict):
        case = next(iter(value)) if len(value) == 1 else None
        value = value.get("stringValue") or value.get("string") or case
    return value if isinstance(value, str) else ""
