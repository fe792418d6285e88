"""Takes secrets, and what identifies a person or a machine, out of a report's text."""

import contextlib
import os
import pwd
import re
import socket
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from simlease.config.redact import REDACTED, redact
from simlease.config.settings import Settings

_SHORTEST_SECRET = 4
_NOT_PRIVATE = ("localhost", "true", "false")
_WORKING_FOLDERS = ("PWD", "OLDPWD")
_SHAPES = [
    (re.compile(shape), replacement)
    for shape, replacement in (
        (r"\x1b\[[0-9;?]*[A-Za-z]", ""),
        # An error quotes only the end of a tool's output, and may start in the middle of a secret.
        (r"(?<=: \.\.\.)\S+", ""),
        (r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|\Z)", REDACTED),
        (r"\bslk_[\w-]+|\beyJ[\w-]+\.[\w.-]+", REDACTED),
        (
            r"""(?i)((?:token|secret|passw|credential|api[_-]?key|authorization|cookie)\w{0,40}"""
            r"""["']?: *)(?:"[^"]*"|(?:basic |bearer )?\S+)""",
            rf"\1{REDACTED}",
        ),
        (r"(?<=://)[^\s/]+@", ""),
        (r"(?<=://)(?!(?:localhost|127\.0\.0\.1|\[::1\])(?![\w.-]))[^\s/\"']+", "[host]"),
        (r"(?<![\w.+-])[\w.+-]+@[A-Za-z][\w-]*(?:\.[\w-]+)+", "[user]@[host]"),
        (r"(?<![\w.-])[\w.-]+\.(?:local|lan|internal|corp)\b(?![./-]\w)", "[host]"),
        (r"(?<![\w.])(?:10\.\d+|192\.168|172\.(?:1[6-9]|2\d|3[01]))\.\d+\.\d+\b", "[host]"),
        (r"(?<![\w.\]~-])/(?:Users|home)/[^/\s\"']+", "~"),
    )
]


class Scrubber:
    """Replaces the values that it knows of, and then whatever has the shape of such a value."""

    def __init__(self, settings: Settings, home: Path, environ: Mapping[str, str]) -> None:
        hidden = dict.fromkeys(_secrets(settings, environ), REDACTED)
        # A tool's output is quoted with its white space collapsed.
        hidden |= {" ".join(secret.split()): REDACTED for secret in hidden}
        folders = {tempfile.gettempdir(): "[temp]"} if environ.get("TMPDIR") else {}
        folders |= {os.path.expanduser("~"): "~", str(home): "[SIMLEASE_HOME]"}
        folders |= {os.path.realpath(path): name for path, name in folders.items()}
        whole = dict.fromkeys(_user_names(environ), "[user]")
        whole |= dict.fromkeys(_host_names(), "[host]") | folders
        self._replacements = {text.lower(): name for text, name in (whole | hidden).items()}
        # A name counts only as a whole word, or a user called "al" would spoil every "all".
        patterns = {text: rf"(?<![^\W_]){re.escape(text)}(?![^\W_])" for text in whole if text[1:]}
        patterns |= {text: re.escape(text) for text in hidden if text}
        longest_first = sorted(patterns, key=len, reverse=True)
        self._known = re.compile("|".join(map(patterns.__getitem__, longest_first)), re.IGNORECASE)

    def __call__(self, text: str) -> str:
        text = self._known.sub(lambda found: self._replacements.get(found[0].lower(), "?"), text)
        text = str(redact((), text))
        for shape, replacement in _SHAPES:
            text = shape.sub(replacement, text)
        return text


def _secrets(settings: Settings, environ: Mapping[str, str]) -> Iterator[str]:
    variables = {name: value for name, value in environ.items() if name not in _WORKING_FOLDERS}
    values = [*_redacted((), variables), *_redacted((), msgspec.to_builtins(settings))]
    # Only its author knows which of a pool's variables are private.
    values += [value for pool in settings.pools.values() for value in pool.env.values()]
    return (v for v in values if len(v) >= _SHORTEST_SECRET and v not in _NOT_PRIVATE)


def _redacted(key: tuple[str, ...], value: Any) -> Iterator[str]:
    """The values that `simlease config` would not print."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _redacted((*key, name), inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _redacted(key, inner)
    elif isinstance(value, str) and redact(key, value) == REDACTED:
        yield value


def _user_names(environ: Mapping[str, str]) -> list[str]:
    names = [environ.get(variable, "") for variable in ("USER", "LOGNAME", "SUDO_USER")]
    with contextlib.suppress(KeyError):  # A container's user may have no entry.
        entry = pwd.getpwuid(os.getuid())
        names += [entry.pw_name, entry.pw_gecos.partition(",")[0]]
    return names


def _host_names() -> list[str]:
    name = socket.gethostname()
    return [each for each in (name, name.partition(".")[0]) if each not in _NOT_PRIVATE]
