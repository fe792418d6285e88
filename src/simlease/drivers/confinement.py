"""Keeps a token holder's arguments inside its lease's folder.

A token grants access to a device, not to the worker's files. Each tool has its own syntax, so
every part of an argument that a tool could read as a path is checked as one.
"""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from simlease.contract.errors import SimleaseError

_MAX_PARTS = 10_000
_MAX_PATH_CHARS = 4_096
_SEPARATORS = re.compile(r"""[\s=,:;@'"<>|()\[\]{}]+""")
_URL_HOST = re.compile(r"(?<![a-z0-9])(?:https?|wss?)://(?=[a-z0-9\[])", re.IGNORECASE)
_FILE_URL = re.compile(r"(?<![a-z0-9])file:", re.IGNORECASE)
_SHORT_OPTIONS = re.compile(r"-[A-Za-z0-9]{1,16}")


def confine_arguments(args: Sequence[str], folder: Path | None) -> None:
    """Raise PASSTHROUGH_REFUSED if an argument could name a host path outside `folder`.

    The tool must run in `folder`. With no folder, the caller is trusted.
    """
    if folder is None:
        return
    root = os.path.realpath(folder)
    parts = 0
    for arg in args:
        if _FILE_URL.search(arg):
            raise _outside(arg)
        for part in _possible_paths(arg):
            if (parts := parts + 1) > _MAX_PARTS:
                raise refusal(
                    f"The arguments have more than {_MAX_PARTS} words to check for host paths.",
                    hint="Upload the text to the lease's folder, and pass the file's name.",
                )
            if not _is_inside(part, root):
                raise _outside(arg)


def confine_path(path: str, folder: Path | None) -> None:
    """`confine_arguments` for an argument that is known to be one host path."""
    if folder is not None and not _is_inside(path, os.path.realpath(folder)):
        raise _outside(path)


def refusal(message: str, hint: str) -> SimleaseError:
    return SimleaseError("PASSTHROUGH_REFUSED", message, hint=hint)


def _possible_paths(arg: str) -> Iterator[str]:
    yield arg
    for part in _SEPARATORS.split(_URL_HOST.sub(" ", arg)):
        if part and part != arg:
            yield part
        # In -xf/etc/passwd, the value may start after any of the letters.
        if options := _SHORT_OPTIONS.match(part):
            yield from (part[start:] for start in range(2, options.end() + 1))


def _is_inside(path: str, root: str) -> bool:
    if "\0" in path or (path.startswith("~") and os.path.expanduser(path) != path):
        return False
    joined = os.path.join(root, path)
    if len(path) > _MAX_PATH_CHARS:
        # Such a path cannot be opened and is slow to resolve, but a tool may normalise it first.
        joined = os.path.normpath(joined)
    if len(joined) <= len(root) + 1 + _MAX_PATH_CHARS:
        joined = os.path.realpath(joined)
    return os.path.commonpath([root, joined]) == root


def _outside(arg: str) -> SimleaseError:
    return refusal(
        f"The argument {arg[:200]!r} could name a path outside the lease's folder.",
        hint="Upload the file to the lease, and pass its relative name as an argument of its own.",
    )
