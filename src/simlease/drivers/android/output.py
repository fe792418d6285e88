"""Reads what the Android tools print."""

import re
from typing import NamedTuple

from simlease.drivers.files import PNG_SIGNATURE

_STATES = (
    "device|offline|unauthorized|authorizing|connecting|no permissions|bootloader|recovery"
    "|sideload|rescue|host|detached|unknown"
)
# A serial may hold spaces and be followed by just one, so the state word marks its end.
_DEVICE = re.compile(rf"(.+?)(?<=\S)\s++({_STATES})(?=\s|$)(.*)")
_NEW_STATE = re.compile(r"(\S+)\s+(\S+)(.*)")
_NOTICE_PREFIXES = ("* ", "adb server ", "adb: ")
_PACKAGE = re.compile(r"package:([A-Za-z][A-Za-z0-9_.]*)")


class Attached(NamedTuple):
    serial: str
    state: str
    link: str
    """usb, network or emulator."""
    model: str | None


class Profile(NamedTuple):
    id: str
    name: str
    tag: str | None


class Avds(NamedTuple):
    loadable: list[str]
    broken: list[str]


def lines(output: bytes) -> list[str]:
    """Without blank ones. A bare CR, as a progress bar prints, ends a line too."""
    return [line for raw in output.decode(errors="replace").splitlines() if (line := raw.strip())]


def attached(output: bytes) -> dict[str, Attached] | None:
    """`adb devices -l` by serial, or None if it is no listing."""
    _, header, rows = output.partition(b"List of devices attached")
    if not header:
        return None
    found = {}
    for row in lines(rows):
        match = _DEVICE.fullmatch(row) or _NEW_STATE.fullmatch(row)
        if match and not row.startswith(_NOTICE_PREFIXES):
            serial, state, details = match.groups()
            model = re.search(r"\smodel:(\S+)", details)
            found[serial] = Attached(serial, state, _link(serial), model[1] if model else None)
    return found


def _link(serial: str) -> str:
    # Not by the `usb:` field, which some builds leave out.
    if re.fullmatch(r"emulator-[0-9]+", serial):
        return "emulator"
    return "network" if re.search(r":[0-9]+$|\._adb[-a-z]*\._tcp", serial) else "usb"


def forwards(output: bytes, serial: str) -> list[str]:
    """The host's ends of one device's rows in `adb forward --list`."""
    rows = [
        line.removeprefix(f"{serial} ") for line in lines(output) if line.startswith(f"{serial} ")
    ]
    return [row.split()[0] for row in rows]


def reverse_forwards(output: bytes) -> dict[str, str]:
    """`adb reverse --list`: each of the device's ends, with the host's end that it leads to."""
    # A row starts with the device's own name for the connection, such as UsbFfs or host-19.
    rows = [line.split() for line in lines(output)]
    return {row[-2]: row[-1] for row in rows if len(row) >= 2}


def packages(output: bytes) -> set[str] | None:
    """`pm list packages`, or None if it holds anything else: a failed read is not an empty list."""
    matches = [_PACKAGE.fullmatch(line) for line in lines(output) if not line.startswith("WARNING")]
    return {match[1] for match in matches if match} if all(matches) else None


def console_reply(output: bytes) -> list[str] | None:
    """The lines of a console's reply before its OK, or None if it said anything else."""
    said = lines(output)
    if not said or not said[-1].startswith("OK") or any(line.startswith("KO") for line in said):
        return None
    return said[:-1]


def snapshots(reply: list[str]) -> list[str]:
    return [match[1] for line in reply if (match := re.match(r"(?:--|[0-9]+)\s+(\S+)\s", line))]


def profiles(output: bytes) -> list[Profile]:
    """`avdmanager list device`."""
    found: list[Profile] = []
    for line in lines(output):
        # The quote first, or each `id:` in a line that lacks it would be tried to the line's end.
        if line.endswith('"') and (start := re.search(r'id: [0-9]+ or "(.+)"$', line)):
            found.append(Profile(start[1], start[1], None))
        elif found and (name := re.match(r"Name\s*:\s*(.+)", line)):
            found[-1] = found[-1]._replace(name=name[1])
        elif found and (tag := re.match(r"Tag\s*:\s*(.+)", line)):
            found[-1] = found[-1]._replace(tag=tag[1])
    return found


def avds(output: bytes) -> Avds:
    """`avdmanager list avd`."""
    loadable, _, broken = output.partition(b"could not be loaded:")
    return Avds(_avd_names(loadable), _avd_names(broken))


def _avd_names(section: bytes) -> list[str]:
    return [line[5:].strip() for line in lines(section) if line.startswith("Name:")]


def installed_images(output: bytes) -> list[str]:
    """The package ids of the system images in `sdkmanager --list_installed`."""
    rows = (re.match(r"system-images[;/][^\s|]+", line) for line in lines(output))
    return list(dict.fromkeys(row[0].replace("/", ";") for row in rows if row))


def properties(text: bytes) -> dict[str, str]:
    """A source.properties or an .ini file."""
    pairs = (line.partition("=") for line in lines(text) if not line.startswith("#"))
    return {key.strip(): value.strip() for key, equals, value in pairs if equals}


def png(output: bytes) -> bytes | None:
    """The image in screencap's output, which a warning may precede. None unless it is whole."""
    start, end = output.find(PNG_SIGNATURE), output.rfind(b"IEND")
    return output[start : end + 8] if 0 <= start < end <= len(output) - 8 else None
