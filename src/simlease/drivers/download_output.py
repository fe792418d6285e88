"""Runs a tool that downloads, and reads its progress as it comes."""

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from simlease.drivers.running import failing_as
from simlease.system.ledger import Completed, Scope
from simlease.system.tools import MESSAGE_BYTES

_LINE_BYTES = 1_000
_PERCENT = (
    # xcodebuild: `Downloading iOS 17.5 Simulator (21F79): 7.5% (551.5 MB of 7.34 GB)`.
    re.compile(rb"Downloading [^:]*: ([0-9]{1,3})(?:[.,][0-9]+)?(?: |\xc2\xa0)?%"),
    # sdkmanager's bar also fills while it reads its index, and then starts again.
    re.compile(rb"\[[= ]*\] ([0-9]{1,3})% (?:Downloading|Unzipping)"),
)
_BAR = re.compile(rb"\[[= ]*\] [0-9]{1,3}%")


class DownloadOutput:
    """One pipe of xcodebuild or sdkmanager, which redraw a line by ending it with CR."""

    def __init__(self) -> None:
        self.percent: int | None = None
        """It never falls."""
        self._line = b""
        self._said = bytearray()

    def feed(self, chunk: bytes) -> None:
        first, *others = re.split(rb"[\r\n]", chunk)
        self._extend(first)
        for piece in others:
            self._said += self._unless_progress()
            self._line = b""
            self._extend(piece)
        del self._said[:-MESSAGE_BYTES]

    def said(self) -> bytes:
        """The last of what is not progress, to explain a failure."""
        return (bytes(self._said) + self._unless_progress())[-MESSAGE_BYTES:]

    def _extend(self, piece: bytes) -> None:
        self._line = (self._line + piece)[:_LINE_BYTES]
        if (percent := _percent_in(self._line)) is not None:
            self.percent = max(self.percent or 0, min(percent, 100))

    def _unless_progress(self) -> bytes:
        line = self._line.strip()
        is_progress = _BAR.match(line) or _percent_in(line) is not None
        return b"" if is_progress or not line else line + b"\n"


def _percent_in(line: bytes) -> int | None:
    found = (pattern.match(line.lstrip()) for pattern in _PERCENT)
    return next((int(match[1]) for match in found if match), None)


async def run_download(
    scope: Scope,
    what: str,
    argv: Sequence[str],
    env: Mapping[str, str],
    on_percent: Callable[[int], None],
    stdin: Path | None = None,
) -> Completed:
    """It has no deadline of its own. Cancelling it ends the tool and its children."""
    pipes = {"stdout": DownloadOutput(), "stderr": DownloadOutput()}
    with failing_as(what):
        try:
            async with scope.stream(argv, env=env, stdin=stdin) as tool:
                async for channel, chunk in tool.output():
                    pipes[channel].feed(chunk)
                    if (percent := pipes[channel].percent) is not None:
                        on_percent(percent)
                code = await tool.wait()
        finally:
            with contextlib.suppress(TimeoutError):
                await scope.end(grace_ms=0)
    # Both tools print their reasons on either pipe.
    return Completed(code, pipes["stdout"].said() + pipes["stderr"].said(), b"")
