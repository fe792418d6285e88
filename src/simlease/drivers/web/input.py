"""Passes a controller's input to the tab that the screencast shows.

Input goes to the page and never to the browser around it. A key with no native key code starts
none of the browser's own shortcuts, so there is no way to open a file, an address or DevTools.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import assert_never

from msgspec.structs import replace

from simlease.contract.errors import SimleaseError
from simlease.contract.screens import (
    AnswerDialog,
    Input,
    Key,
    Modifiers,
    Mouse,
    SendInput,
    ShowTab,
    Text,
    Touch,
    Wheel,
)
from simlease.drivers.web import devtools
from simlease.drivers.web.screencast import Screencast

_MODIFIER_BITS = {"alt": 1, "control": 2, "meta": 4, "shift": 8}
_BUTTON_BITS = {"left": 1, "right": 2}
_MOUSE_TYPES = {"down": "mousePressed", "move": "mouseMoved", "up": "mouseReleased"}
_TOUCH_TYPES = {"down": "touchStart", "move": "touchMove", "up": "touchEnd"}
# Named outright, because the viewer's and the worker's systems may differ on Control and Command.
_EDITING_COMMANDS = {"a": "selectAll", "z": "undo", "Z": "redo", "y": "redo"}
# Chromium edits and moves the focus by the key code, which a script may leave out.
_KEY_CODES = {
    "Backspace": 8,
    "Tab": 9,
    "Enter": 13,
    "Escape": 27,
    " ": 32,
    "PageUp": 33,
    "PageDown": 34,
    "End": 35,
    "Home": 36,
    "ArrowLeft": 37,
    "ArrowUp": 38,
    "ArrowRight": 39,
    "ArrowDown": 40,
    "Delete": 46,
}
_KEYS_HELD = 16
_LET_GO_SECONDS = 1


@contextlib.asynccontextmanager
async def control(find: Callable[[], Screencast | None]) -> AsyncIterator[SendInput]:
    page = _PageInput(find)
    try:
        yield page.send
    finally:
        with contextlib.suppress(SimleaseError, TimeoutError):
            await asyncio.wait_for(page.let_go(), _LET_GO_SECONDS)


class _PageInput:
    def __init__(self, find: Callable[[], Screencast | None]) -> None:
        self._find = find
        self._buttons: dict[str, Mouse] = {}
        self._fingers: dict[int, Touch] = {}
        self._keys: dict[str, Key] = {}

    async def let_go(self) -> None:
        """A controller that vanishes in mid-drag must not leave the holder a pressed button."""
        held: list[Mouse | Touch | Key] = [*self._buttons.values(), *self._fingers.values()]
        for each in [*held, *self._keys.values()]:
            await self.send(replace(each, action="up"))

    async def send(self, event: Input) -> None:
        cast = self._find()
        try:
            if cast is None or cast.session is None:
                raise devtools.DevToolsError("it shows no page at the moment")
            if isinstance(event, ShowTab):
                await cast.show_tab(event.id)
            elif command := self._command(event, cast):
                # Waiting keeps the order: a click is routed more slowly than the key after it.
                reply = await cast.call(cast.session, command[0], **command[1])
                if "error" in reply:
                    raise devtools.DevToolsError(reply["error"].get("message", "it refused"))
        except devtools.DevToolsError as error:
            raise SimleaseError("TOOL_FAILED", f"The browser took no input: {error}.") from error

    def _command(
        self, event: Mouse | Wheel | Touch | Key | Text | AnswerDialog, cast: Screencast
    ) -> tuple[str, dict[str, object]] | None:
        match event:
            case Mouse():
                return "Input.dispatchMouseEvent", _position(event, cast) | self._mouse(event)
            case Wheel():
                wheel = {"type": "mouseWheel", "deltaX": event.delta_x, "deltaY": event.delta_y}
                wheel["modifiers"] = _bits(event.modifiers)
                return "Input.dispatchMouseEvent", _position(event, cast) | wheel
            case Touch():
                return self._touch(event, cast)
            case Key():
                return "Input.dispatchKeyEvent", self._key(event)
            case Text():
                return "Input.insertText", {"text": event.text}
            case AnswerDialog():
                answer = {"accept": event.accept, "promptText": event.text}
                return "Page.handleJavaScriptDialog", answer
            case _:
                assert_never(event)

    def _mouse(self, event: Mouse) -> dict[str, object]:
        if event.action == "down":
            self._buttons[event.button] = event
        elif event.action == "up":
            self._buttons.pop(event.button, None)
        self._buttons = {k: replace(v, x=event.x, y=event.y) for k, v in self._buttons.items()}
        is_move = event.action == "move"
        return {
            "type": _MOUSE_TYPES[event.action],
            "button": next(iter(self._buttons), "none") if is_move else event.button,
            "buttons": sum(_BUTTON_BITS[button] for button in self._buttons),
            "clickCount": 0 if is_move else event.clicks,
            "modifiers": _bits(event.modifiers),
        }

    def _touch(self, event: Touch, cast: Screencast) -> tuple[str, dict[str, object]] | None:
        if event.action != "down" and event.finger not in self._fingers:
            return None
        self._fingers[event.finger] = event
        # A touchEnd names the fingers that are lifted, and the others name all that are down.
        named = (
            [self._fingers.pop(event.finger)] if event.action == "up" else self._fingers.values()
        )
        points = [_position(touch, cast) | {"id": touch.finger} for touch in named]
        return "Input.dispatchTouchEvent", {
            "type": _TOUCH_TYPES[event.action],
            "touchPoints": points,
        }

    def _key(self, event: Key) -> dict[str, object]:
        params: dict[str, object] = {
            "type": "keyUp",
            "key": event.key,
            "code": event.code,
            "windowsVirtualKeyCode": event.key_code or _KEY_CODES.get(event.key, 0),
            "modifiers": _bits(event.modifiers),
        }
        if event.action == "up":
            self._keys.pop(event.code or event.key, None)
            return params
        if len(self._keys) < _KEYS_HELD:
            self._keys[event.code or event.key] = event
        if text := "\r" if event.key == "Enter" else event.character:
            return params | {"type": "keyDown", "text": text}
        if event.is_shortcut and event.key in _EDITING_COMMANDS:
            params["commands"] = [_EDITING_COMMANDS[event.key]]
        return params | {"type": "rawKeyDown"}


def _position(event: Mouse | Wheel | Touch, cast: Screencast) -> dict[str, object]:
    if cast.size is None:
        raise devtools.DevToolsError("it has given no picture yet")
    return {"x": event.x * cast.size[0], "y": event.y * cast.size[1]}


def _bits(modifiers: Modifiers) -> int:
    return sum(_MODIFIER_BITS[modifier] for modifier in set(modifiers))
