"""Sizes a browser's windows so that their pages have exactly the viewport that is wanted."""

import contextlib
from collections.abc import Sequence

from simlease.drivers.web import devtools
from simlease.drivers.web.flags import name_of, without
from simlease.drivers.web.options import Size

_DEFAULT_VIEWPORT = Size(1280, 720)
_SIZE_FLAGS = frozenset(
    {"window-size", "screen-info", "start-maximized", "start-fullscreen", "kiosk"}
)
_MIN_WINDOW_WIDTH = 500
_MEASURE_TIMEOUT_S = 10


class WindowSizer:
    """Chromium's flag sizes the window, whose unseen tabs and toolbar take part of it."""

    def __init__(self, args: Sequence[str]) -> None:
        is_set = any(name_of(arg) in _SIZE_FLAGS for arg in args)
        self._default = None if is_set else _DEFAULT_VIEWPORT
        # What they take on Linux today. It differs by platform and version, so it is checked once.
        self._frame = Size(0, 87)
        self._is_measured = False

    def arguments(self, args: Sequence[str], viewport: Size | None) -> list[str]:
        if not (viewport := viewport or self._default):
            return list(args)
        window = Size(viewport.width + self._frame.width, viewport.height + self._frame.height)
        # Only a window that fills the screen can be narrower than the minimum.
        is_narrow = viewport.width < _MIN_WINDOW_WIDTH
        screen = viewport if is_narrow else window
        return [
            *without(args, {*_SIZE_FLAGS, "disable-infobars"}),
            *(["--kiosk"] if is_narrow else []),
            f"--window-size={window.width},{window.height}",
            f"--screen-info={{{screen.width}x{screen.height}}}",
            "--disable-infobars",  # A warning about a flag would take room from the first tab.
        ]

    async def fits(self, address: str, args: Sequence[str], viewport: Size | None) -> bool:
        """Whether a browser just launched with `args` has its viewport. If not, the next will."""
        wanted = viewport or self._default
        if wanted and wanted.width >= _MIN_WINDOW_WIDTH and not self._is_measured:
            with contextlib.suppress(devtools.DevToolsError):  # The next launch tries again.
                frame = await devtools.frame_size(address, timeout_s=_MEASURE_TIMEOUT_S)
                self._frame, self._is_measured = Size(*frame), True
        return self.arguments(args, viewport) == list(args)
