"""Passes a controller's input to an emulator or a phone, through `adb shell input`.

Each command starts a process on the device, so a gesture is sent whole when it ends.
"""

import contextlib
import math
import re
import shlex
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from simlease.contract.errors import SimleaseError
from simlease.contract.screens import Input, Key, Mouse, SendInput, Text, Touch, Wheel
from simlease.drivers.android.adb import Adb
from simlease.drivers.running import failing_as, tail

_KEYS = {
    "Enter": "ENTER",
    "Backspace": "DEL",
    "Delete": "FORWARD_DEL",
    "Tab": "TAB",
    "ArrowUp": "DPAD_UP",
    "ArrowDown": "DPAD_DOWN",
    "Escape": "ESCAPE",
    "ArrowLeft": "DPAD_LEFT",
    "ArrowRight": "DPAD_RIGHT",
    "Home": "MOVE_HOME",
    "End": "MOVE_END",
    "PageUp": "PAGE_UP",
    "PageDown": "PAGE_DOWN",
    "GoBack": "BACK",
    "GoHome": "HOME",
    "AppSwitch": "APP_SWITCH",
}
_TYPED_AS_KEYS = {"\n": "ENTER", "\t": "TAB"}
# `input text` turns %s into a space and has no escape for that, so a piece ends between the two.
_PIECE = re.compile(r"[\n\t]|[^\n\t](?:(?!(?<=%)s)[^\n\t]){0,199}")
_TAP_DISTANCE = 0.01
_LONG_PRESS_MS = 500
_LONGEST_GESTURE_MS = 3_000
_WHEEL_PIXELS_PER_SCREEN = 800
_WHEEL_MS = 250

Size = tuple[int, int]


class Inputs:
    def __init__(self) -> None:
        self._controlled: dict[str, _DeviceInput] = {}

    def seen(self, device_id: str, png: bytes) -> bytes:
        """Note a screenshot's size, which unlike `wm size` follows the rotation. Returns it."""
        if controlled := self._controlled.get(device_id):
            controlled.size = _size_of(png)
        return png

    @contextlib.asynccontextmanager
    async def control(
        self, device_id: str, connect: Callable[[], Awaitable[Adb]]
    ) -> AsyncIterator[SendInput]:
        controlled = self._controlled[device_id] = _DeviceInput(connect)
        try:
            yield controlled.send
        finally:
            del self._controlled[device_id]


class _DeviceInput:
    def __init__(self, connect: Callable[[], Awaitable[Adb]]) -> None:
        self.size: Size | None = None
        self._connect = connect
        self._pressed: tuple[Mouse | Touch, float] | None = None

    async def send(self, event: Input) -> None:
        with failing_as("Sending input"):
            for words in await self._commands(event):
                adb = await self._connect()
                # The device's shell reads the line, so the controller's text is quoted for it.
                done = await adb.run("shell", shlex.join(["input", *words]))
                # Before Android 7, adb exits with 0 whatever the command did.
                if re.search(rb"Exception|Error|Unknown command", done.stdout + done.stderr):
                    said = tail(done.stdout + done.stderr)
                    raise SimleaseError("TOOL_FAILED", f"`input {words[0]}` failed: {said}")

    async def _commands(self, event: Input) -> list[list[str]]:
        match event:
            case Text():
                return _typing(event.text)
            case Key(action="up"):
                return []
            case Key():
                return _typing(event.character) if event.character else _pressing(event)
            case Wheel():
                # Dragging up scrolls down.
                x = event.x - event.delta_x / _WHEEL_PIXELS_PER_SCREEN
                y = event.y - event.delta_y / _WHEEL_PIXELS_PER_SCREEN
                if math.dist(_within(x, y), (event.x, event.y)) < 3 * _TAP_DISTANCE:
                    return []  # Android would take so short a swipe for a tap.
                ends = [*await self._pixels(event.x, event.y), *await self._pixels(x, y)]
                return [["swipe", *ends, str(_WHEEL_MS)]]
            case Mouse(button="left") | Touch(finger=0):
                return await self._gesture(event)
        raise SimleaseError(
            "CAPABILITY_MISSING", "Android takes one finger or the left button, keys and text."
        )

    async def _gesture(self, event: Mouse | Touch) -> list[list[str]]:
        if event.action == "down":
            self._pressed = event, time.monotonic()
        if event.action != "up" or self._pressed is None:
            return []
        (first, began), self._pressed = self._pressed, None
        ms = min(round((time.monotonic() - began) * 1000), _LONGEST_GESTURE_MS)
        start, end = await self._pixels(first.x, first.y), await self._pixels(event.x, event.y)
        if (
            math.dist((first.x, first.y), (event.x, event.y)) < _TAP_DISTANCE
            and ms < _LONG_PRESS_MS
        ):
            return [["tap", *start]]
        return [["swipe", *start, *end, str(max(ms, 100))]]

    async def _pixels(self, x: float, y: float) -> list[str]:
        self.size = self.size or _size_of(await (await self._connect()).screenshot())
        return [
            str(round(at * (side - 1))) for at, side in zip(_within(x, y), self.size, strict=True)
        ]


def _typing(text: str) -> list[list[str]]:
    text = text.replace("\r\n", "\n")
    if other := re.search(r"[^ -~\n\t]", text):
        raise SimleaseError(
            "CAPABILITY_MISSING",
            f"`adb shell input` types only ASCII, so it cannot type {other[0]!r}.",
            hint="Nothing was typed. Tap the device's own keyboard instead.",
        )
    return [
        ["keyevent", f"KEYCODE_{_TYPED_AS_KEYS[piece]}"]
        if piece in _TYPED_AS_KEYS
        else ["text", piece.replace(" ", "%s")]
        for piece in _PIECE.findall(text)
    ]


def _pressing(event: Key) -> list[list[str]]:
    is_letter = re.fullmatch(r"[A-Za-z0-9]", event.key)
    if (name := event.key.upper() if is_letter else _KEYS.get(event.key)) is None:
        return []  # Such as Shift by itself.
    # A Mac's Command does what Android's Control does.
    held = [
        *(["CTRL_LEFT"] if event.is_shortcut else []),
        *(f"{each.upper()}_LEFT" for each in ("alt", "shift") if each in event.modifiers),
    ]
    return [["keycombination" if held else "keyevent", *(f"KEYCODE_{x}" for x in [*held, name])]]


def _within(x: float, y: float) -> tuple[float, float]:
    return min(max(x, 0), 1), min(max(y, 0), 1)


def _size_of(png: bytes) -> Size:
    """A PNG's first chunk starts with its width and height."""
    return int.from_bytes(png[16:20]), int.from_bytes(png[20:24])
