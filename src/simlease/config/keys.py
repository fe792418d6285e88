"""Dotted keys such as lease.defaultTtlMs, and `Problem`, which says what is wrong with one."""

import json
import re
import tomllib
from typing import Any, NamedTuple

from simlease.contract.errors import SimleaseError
from simlease.contract.text import is_one_line

Key = tuple[str | int, ...]
"""The path from the top of the file to a value. A number is an index in a list."""

_KEY_CHARS = 500


class Problem(NamedTuple):
    key: Key
    fault: str
    """Follows the key's name in a sentence."""
    fix: str
    incomplete: bool = False
    """Setting another key would fix it, so `config set` allows it."""

    @property
    def message(self) -> str:
        return f"{dotted(self.key)} {self.fault}."

    def error(self, code: str, path: str) -> SimleaseError:
        return SimleaseError(
            code, f"{path}: {self.message}", hint=self.fix, file=path, key=dotted(self.key)
        )


def dotted(key: Key) -> str:
    text = ""
    for part in key:
        if isinstance(part, int):
            text += f"[{part}]"
        else:
            text += "." + (part if re.fullmatch(r"[A-Za-z0-9_-]{1,80}", part) else quote(part))
    return text.removeprefix(".")


def quote(value: object) -> str:
    """Short, on one line, and with no terminal control characters."""
    text = json.dumps(value, default=str, ensure_ascii=False)
    text = text if len(text) <= 80 else text[:77] + "..."
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def parse_key(text: str) -> tuple[str, ...]:
    """The argument of `config get` or `config set`, which is a dotted key as in TOML."""
    parts: list[str] = []
    if len(text) <= _KEY_CHARS and is_one_line(text) and not re.search(r"[=#\[]", text):
        try:
            node = tomllib.loads(f"{text} = 0")
        except tomllib.TOMLDecodeError:
            node = {}
        while node:
            [(part, node)] = node.items()
            parts.append(part)
    if not parts:
        raise SimleaseError(
            "USAGE",
            f"{quote(text)} is not a key.",
            hint="Join the table and the name with a dot, as in lease.defaultTtlMs.",
        )
    return tuple(parts)


def lookup(node: Any, *names: str) -> Any:
    """The value that these names lead to in nested tables, or None."""
    for name in names:
        node = node.get(name) if isinstance(node, dict) else None
    return node


def fold_pool_name(key: tuple[str, ...]) -> tuple[str, ...]:
    """Settings hold each pool under its name in lower case."""
    return ("pools", key[1].lower(), *key[2:]) if key[0] == "pools" and key[1:] else key
