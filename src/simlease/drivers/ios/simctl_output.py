"""Reads what simctl prints."""

import itertools
import json
import re
from typing import Literal, NamedTuple

import msgspec

_UDID = re.compile(r"[0-9A-F]{8}(?:-[0-9A-F]{4}){3}-[0-9A-F]{12}", re.IGNORECASE)
_BOOT_STATUS = re.compile(r"Status=(-?\d+), isTerminal=(YES|NO).*(?:\n\t(.*))?")
_BOOTED = ("4294967295", "-1")
_STARTS_TRIED = 100  # Each `{` that is tried may cost a parse of the whole text.

Cause = Literal["permanent", "gone", "lost", "full", "booted", "shutdown", "other"]

# The codes differ between releases, so the text decides. The first match wins.
_CAUSES: tuple[tuple[str, Cause], ...] = (
    ("Incompatible device|Invalid device type:|Invalid runtime:", "permanent"),
    ("Invalid device:|Invalid device or device pair:", "gone"),
    ("cannot be located on disk", "lost"),
    (r"No space left on device|NSPOSIXErrorDomain, code=28\b", "full"),
    ("current state: Boot(ed|ing)", "booted"),
    ("current state: Shutdown", "shutdown"),
)


class _Row(msgspec.Struct, frozen=True, rename="camel"):
    pass


class Model(_Row, frozen=True):
    identifier: str
    name: str
    product_family: str = ""
    model_identifier: str = ""
    min_runtime_version: int = 0
    max_runtime_version: int = 0xFFFFFFFF


class Runtime(_Row, frozen=True):
    identifier: str
    version: str = ""
    buildversion: str = ""
    name: str = ""
    is_available: bool = False
    availability_error: str | None = None
    supported_device_types: tuple[Model, ...] = ()


class Simulator(_Row, frozen=True):
    udid: str
    name: str
    state: str = ""
    is_available: bool = True
    availability_error: str | None = None
    device_type_identifier: str | None = None
    runtime: str = ""


class _Document(_Row, frozen=True):
    devicetypes: tuple[Model, ...] = ()
    runtimes: tuple[Runtime, ...] = ()
    devices: dict[str, tuple[Simulator, ...]] = {}


class Listing(NamedTuple):
    models: tuple[Model, ...]
    runtimes: tuple[Runtime, ...]
    simulators: tuple[Simulator, ...]


def parse_listing(stdout: bytes, key: str) -> Listing:
    """Raises ValueError unless it holds a whole listing that has `key`."""
    text = stdout.decode(errors="replace")
    # Text that holds braces may come before the JSON, and after it.
    for start in itertools.islice(re.finditer(r"^\{", text, re.MULTILINE), _STARTS_TRIED):
        try:
            found, end = json.JSONDecoder().raw_decode(text, start.start())
        except (ValueError, RecursionError):
            continue
        if key in found:
            try:
                # Parse it again, because `json` accepts lone surrogates, which cannot be stored.
                document = msgspec.json.decode(text[start.start() : end], type=_Document)
            except (msgspec.DecodeError, RecursionError) as error:
                raise ValueError(str(error)) from None
            simulators = tuple(
                msgspec.structs.replace(simulator, runtime=runtime)
                for runtime, group in document.devices.items()
                for simulator in group
            )
            return Listing(document.devicetypes, document.runtimes, simulators)
    raise ValueError(f"no JSON with {key!r} in it")


def is_udid(text: str) -> bool:
    return _UDID.fullmatch(text) is not None


def parse_udid(stdout: bytes) -> str | None:
    """What `create` and `clone` print, on a line of its own."""
    lines = map(str.strip, reversed(stdout.decode(errors="replace").splitlines()))
    return next(filter(is_udid, lines), None)


def boot_failure(stdout: bytes) -> str | None:
    """Why the boot failed, according to a `bootstatus` that exited 0."""
    statuses = _BOOT_STATUS.findall(stdout.decode(errors="replace"))
    if not statuses:
        return None
    status, terminal, label = statuses[-1]
    if terminal == "NO" or status in _BOOTED or label.strip() == "Finished":
        return None
    return str(label.strip() or f"status {status}")


def cause_of(stderr: bytes) -> Cause:
    text = stderr.decode(errors="replace")
    return next((cause for pattern, cause in _CAUSES if re.search(pattern, text)), "other")
