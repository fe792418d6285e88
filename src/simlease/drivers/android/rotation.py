"""Turns an Android screen by its settings, which works alike on emulators and phones."""

import re
from pathlib import Path

import msgspec

from simlease.contract.errors import SimleaseError, cannot_rotate
from simlease.contract.records import Orientation
from simlease.drivers.android.adb import Adb
from simlease.drivers.running import failing_as, tail
from simlease.system.private_files import write_private

_AUTOMATIC, _FIXED = "accelerometer_rotation", "user_rotation"
_UNSET = "null"
_QUARTER_TURNS: dict[Orientation, int] = {
    "portrait": 0,
    "landscape_left": 1,
    "portrait_upside_down": 2,
    "landscape_right": 3,
}
_NEVER_TURN = {"tv", "watch", "automotive"}
_VERSION = 1


class _Former(msgspec.Struct):
    version: int
    automatic: str
    fixed: str


async def rotate(adb: Adb, orientation: Orientation) -> None:
    traits = set((await adb.shell("getprop ro.build.characteristics")).split(","))
    if fixed := _NEVER_TURN & traits:
        raise cannot_rotate(f"The screen of an Android {min(fixed)} device does not turn.")
    done = await adb.run("shell", "wm size")
    if not (size := re.search(rb"Physical size: (\d+)x(\d+)", done.stdout)):
        raise adb.unexpected(done, "shell", "wm size")
    # Android counts from the screen's natural orientation, which on most tablets is landscape.
    is_wide = int(size[1]) > int(size[2])
    await _put(adb, _AUTOMATIC, "0")
    await _put(adb, _FIXED, str((_QUARTER_TURNS[orientation] - is_wide) % 4))


async def remember(adb: Adb, record: Path) -> None:
    """Store a phone's settings before a lease's first turn. No snapshot brings them back."""
    with failing_as(f"Recording the rotation of {adb.serial}"):
        if not record.exists():
            former = _Former(_VERSION, await _get(adb, _AUTOMATIC), await _get(adb, _FIXED))
            record.parent.mkdir(parents=True, exist_ok=True)
            # Another turn may have stored them, and changed them, while these were read.
            if not record.exists():
                write_private(record, msgspec.json.encode(former))


async def undo(adb: Adb, record: Path) -> None:
    with failing_as(f"Undoing the rotation of {adb.serial}"):
        if not record.exists():
            return
        try:
            former = msgspec.json.decode(record.read_bytes(), type=_Former)
        except msgspec.DecodeError:
            former = None
        if not former or former.version != _VERSION:
            hint = "Set the phone's rotation by hand, and delete that file."
            raise SimleaseError("TOOL_FAILED", f"This simlease cannot read {record}.", hint=hint)
        await _put(adb, _FIXED, former.fixed)
        await _put(adb, _AUTOMATIC, former.automatic)
        record.unlink()


async def _get(adb: Adb, name: str) -> str:
    command = f"settings get system {name}"
    done = await adb.run("shell", command)
    if not (value := re.search(rb"(?m)^(\d+|null)\s*\Z", done.stdout)):
        raise adb.unexpected(done, "shell", command)
    return value[1].decode()


async def _put(adb: Adb, name: str, value: str) -> None:
    change = f"delete system {name}" if value == _UNSET else f"put system {name} {value}"
    done = await adb.run("shell", f"settings {change}")
    # Some makers' phones refuse adb the right to change settings, and still exit 0.
    if await _get(adb, name) != value:
        said = tail(done.stdout + done.stderr) or "nothing"
        message = f"{adb.serial} did not take `settings {change}`, and said: {said}"
        raise SimleaseError("TOOL_FAILED", message)
