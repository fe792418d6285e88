"""A leased device's screen: what a driver gives of it, what viewers are told, and their input."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Annotated, Any, Literal, Protocol, runtime_checkable

from msgspec import Meta

from simlease.contract import messages as m
from simlease.contract.driver import Driver, Handle
from simlease.contract.records import Record

FRAMES_PER_SECOND = 20
"""What a viewer gets unless it asks for another rate."""
MAX_FRAMES_PER_SECOND = 30
FRAME_BYTES = 8 << 20
JPEG_START = b"\xff\xd8"
VIEWERS_PER_LEASE = 64
TEXT_CHARS = 10_000
INPUT_BYTES = 128 << 10
"""Of one message. JSON takes up to 12 bytes for a character."""

BOUNDARY = "frame"
MULTIPART = f"multipart/x-mixed-replace; boundary={BOUNDARY}"


class Tab(Record, frozen=True):
    id: str
    title: str
    url: str


class Dialog(Record, frozen=True):
    """A JavaScript dialog. It is not part of the picture, and it blocks its page."""

    kind: str
    message: str


class Tabs(Record, frozen=True):
    """What a browser has open."""

    tabs: tuple[Tab, ...] = ()
    shown: str | None = None
    """The id of the tab that the frames are of."""
    dialog: Dialog | None = None

    @property
    def url(self) -> str | None:
        return next((tab.url for tab in self.tabs if tab.id == self.shown), None)


class ScreenState(Record, frozen=True, kw_only=True):
    """All that a viewer is told besides the frames."""

    platform: str
    device: str
    holder: str
    label: str | None = None
    team: str | None = None
    remaining_ms: int
    takes_input: bool
    controller: str | None = None
    browser: Tabs | None = None
    problem: dict[str, Any] | None = None
    """The error that keeps the picture from being current."""


class WatchScreen(m.ById, frozen=True):
    fps: Annotated[float, Meta(ge=0.1, le=MAX_FRAMES_PER_SECOND)] = FRAMES_PER_SECOND


class CreateWatchLink(m.ById, frozen=True):
    read_only: bool = False


class WatchLink(Record, frozen=True):
    path: str
    """The page to open, relative to the daemon's URL, with the secret in its fragment."""
    secret: str


Fraction = Annotated[float, Meta(ge=0, le=1)]
"""A position on the picture, from its left or top edge. So a viewer may scale the picture."""
Pixels = Annotated[float, Meta(ge=-10_000, le=10_000)]
Modifier = Literal["alt", "control", "meta", "shift"]
Modifiers = Annotated[tuple[Modifier, ...], Meta(max_length=4)]


class _Input(Record, frozen=True, tag=str.lower, forbid_unknown_fields=True):
    """`type` is the name of the class in lower case."""


class Mouse(_Input, frozen=True):
    action: Literal["down", "move", "up"]
    x: Fraction
    y: Fraction
    # No middle button: on Linux it pastes the selection of the worker's desktop.
    button: Literal["left", "right"] = "left"
    clicks: Annotated[int, Meta(ge=1, le=3)] = 1
    modifiers: Modifiers = ()


class Wheel(_Input, frozen=True):
    x: Fraction
    y: Fraction
    delta_x: Pixels = 0
    delta_y: Pixels = 0
    modifiers: Modifiers = ()


class Touch(_Input, frozen=True):
    action: Literal["down", "move", "up"]
    x: Fraction
    y: Fraction
    finger: Annotated[int, Meta(ge=0, le=9)] = 0


class Key(_Input, frozen=True):
    """`key`, `code` and `keyCode` are those of the DOM's KeyboardEvent."""

    action: Literal["down", "up"]
    key: Annotated[str, Meta(min_length=1, max_length=32, pattern=m.ONE_LINE)]
    code: Annotated[str, Meta(pattern=r"^[A-Za-z0-9]{0,32}$(?!\n)")] = ""
    key_code: Annotated[int, Meta(ge=0, le=255)] = 0
    modifiers: Modifiers = ()

    @property
    def is_shortcut(self) -> bool:
        return "control" in self.modifiers or "meta" in self.modifiers

    @property
    def character(self) -> str | None:
        """What it types, if anything."""
        return self.key if len(self.key) == 1 and not self.is_shortcut else None

    @property
    def uses_clipboard(self) -> bool:
        """A device may share its clipboard with the worker's desktop, so these are not passed on.

        A browser goes by `keyCode` and Android by `key`, and a caller can make them disagree.
        """
        names = {self.key.lower(), _CLIPBOARD_KEY_CODES.get(self.key_code)}
        return bool(
            names & {"copy", "cut", "paste", "insert"}
            or (self.is_shortcut and names & {"c", "v", "x"})
            or ("shift" in self.modifiers and "delete" in names)
        )


_CLIPBOARD_KEY_CODES = {45: "insert", 46: "delete", 67: "c", 86: "v", 88: "x"}


class Text(_Input, frozen=True):
    """Typed in one go, as by a paste or an input method."""

    text: Annotated[str, Meta(min_length=1, max_length=TEXT_CHARS, pattern=m.NO_NUL)]


class ShowTab(_Input, frozen=True, tag="tab"):
    id: m.Id


class AnswerDialog(_Input, frozen=True, tag="dialog"):
    accept: bool
    text: Annotated[str, Meta(max_length=TEXT_CHARS)] = ""


class Ping(_Input, frozen=True):
    """Shows that the controller is still there. No driver gets it."""


Input = Mouse | Wheel | Touch | Key | Text | ShowTab | AnswerDialog
SendInput = Callable[[Input], Awaitable[None]]


@runtime_checkable
class ScreencastDriver(Driver, Protocol):
    """Has a quicker way to show a screen than one screenshot after another."""

    def screencast(self, device: Handle) -> AsyncGenerator[bytes | Tabs, None]:
        """Yield a JPEG of the screen at once, and then each time that it looks different.

        The worker asks for the next one only when somebody wants it, so capture nothing between
        two. If this fails or ends, as when the device restarts, the worker calls it again.
        """


@runtime_checkable
class InputDriver(Driver, Protocol):
    """Lets a person who watches a device use it."""

    def control(self, device: Handle) -> AbstractAsyncContextManager[SendInput]:
        """The function is called with one input at a time, until the block is left.

        It raises CAPABILITY_MISSING for an input that the device cannot take, and control goes on.
        """
