"""Everything that the CLI prints: JSON lines for programs, sentences for people.

Writes are unbuffered, so a line is out before the next wait and any thread may print.
"""

import json
import os
import select
from contextlib import suppress

from simlease.contract.errors import SimleaseError
from simlease.contract.text import is_one_line

STDIN, STDOUT, STDERR = 0, 1, 2

_ERASE_LINE = b"\r\x1b[2K"
_live_line = False


class ReaderGone(Exception):
    """Whoever read our output has closed it."""


def is_terminal(descriptor: int) -> bool:
    return os.isatty(descriptor)


def printable(text: object) -> str:
    """One line in which nothing can move the cursor or start an escape sequence."""
    return "".join(c if c.isprintable() or is_one_line(c) else ascii(c)[1:-1] for c in str(text))


def write(descriptor: int, data: bytes) -> None:
    erase_live_line()
    _write(descriptor, data)


def text(lines: str) -> None:
    write(STDOUT, f"{lines}\n".encode(errors="surrogateescape"))


def result(value: object, *, indent: bool = False) -> None:
    text(json.dumps(value, indent=2) if indent else _json(value))


def aside(fields: dict[str, object], *sentences: str, as_json: bool = False) -> None:
    """Prints to stderr: sentences at a terminal, else JSON. A closed stderr is ignored."""
    for_a_person = is_terminal(STDERR) and not as_json
    line = "\n".join(map(printable, sentences)) if for_a_person else _json(fields)
    with suppress(ReaderGone, SimleaseError):
        write(STDERR, f"{line}\n".encode())


def notice(sentence: str) -> None:
    aside({"notice": sentence}, f"simlease: {sentence}")


def error(failure: SimleaseError, *, as_json: bool = False) -> None:
    hint = [failure.hint] if failure.hint else []
    aside({"error": failure.to_wire()}, f"simlease: {failure.message}", *hint, as_json=as_json)


def draw_live_line(line: str) -> None:
    """Replace the terminal's last line. The next write of anything else erases it."""
    global _live_line
    with suppress(OSError, ReaderGone, SimleaseError):
        width = os.get_terminal_size(STDERR).columns or 80
        _live_line = True
        _write(STDERR, _ERASE_LINE + printable(line)[: width - 1].encode())


def erase_live_line() -> None:
    global _live_line
    if _live_line:
        _live_line = False
        with suppress(ReaderGone, SimleaseError):
            _write(STDERR, _ERASE_LINE)


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _write(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # Node makes the pipes that it shares with us non-blocking.
            select.select([], [descriptor], [])
        except BrokenPipeError:
            raise ReaderGone from None
        except OSError as failure:
            raise SimleaseError(
                "INTERNAL", f"Cannot write the output: {failure.strerror}."
            ) from None
