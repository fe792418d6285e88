"""The folder in which a simulator's launchd keeps the services that are turned off.

It is outside the simulator's own folder, so `simctl clone` does not copy it, and `simctl erase`
and `simctl delete` leave it behind.
"""

import contextlib
import os
import plistlib
import re
import shutil
import stat
from collections.abc import Mapping
from pathlib import Path

from simlease.drivers.ios.simctl_output import is_udid

# Older versions of launchctl print true and false.
_OVERRIDE = re.compile(r'^\s*"([^"\n]+)"\s*=>\s*(disabled|enabled|true|false)\b', re.MULTILINE)


def write_disabled(root: Path, udid: str, off_by_label: Mapping[str, bool]) -> None:
    """Merge into `disabled.plist`, which launchd reads at the next boot. Raises OSError."""
    folder = _folder(root, udid)
    with contextlib.suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    _require_own(folder)
    path, new = folder / "disabled.plist", folder / "disabled.plist.new"
    content = plistlib.dumps({**_read(path), **off_by_label}, fmt=plistlib.FMT_XML)
    new.unlink(missing_ok=True)
    with new.open("xb") as file:
        os.fchmod(file.fileno(), 0o644)
        file.write(content)
    new.replace(path)


def has_folder(root: Path, udid: str) -> bool:
    return is_udid(udid) and os.path.lexists(_folder(root, udid))


def remove_folder(root: Path, udid: str) -> None:
    """Raises OSError if something of it is left."""
    with contextlib.suppress(FileNotFoundError):
        _require_own(folder := _folder(root, udid))
        shutil.rmtree(folder)


def parse_disabled(output: bytes) -> set[str]:
    """The labels that `launchctl print-disabled` shows as turned off."""
    overrides = _OVERRIDE.findall(output.decode(errors="replace"))
    return {label for label, state in overrides if state in ("disabled", "true")}


def _folder(root: Path, udid: str) -> Path:
    if not is_udid(udid):
        raise FileNotFoundError(f"{udid[:40]!r} is not a UDID")
    return root / f"com.apple.CoreSimulator.SimDevice.{udid}"


def _require_own(folder: Path) -> None:
    """Every user of the machine can write to its parent."""
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
        raise PermissionError(f"{folder} is not a folder of this user's")


def _read(path: Path) -> dict[str, bool]:
    """A file that cannot be parsed turns nothing off, so nothing is lost by replacing it."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return {}
    try:
        found = plistlib.loads(content)
    except Exception:  # plistlib lets the errors of its parsers through, which have no base.
        return {}
    pairs = found.items() if isinstance(found, dict) else ()
    return {label: off for label, off in pairs if isinstance(label, str) and isinstance(off, bool)}
