"""OS versions and the ranges that select them: `18.1`, `>=18 <26`, `18 - 26`."""

import operator
import re
from collections.abc import Callable
from typing import NamedTuple

_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9}){0,4}"
_COMPARATOR = rf"(>=|<=|>|<|=) *({_NUMBER})"
_COMPARE: dict[str, Callable[[tuple[int, ...], tuple[int, ...]], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    "=": operator.eq,
}


def version_key(version: str) -> tuple[int, ...]:
    """Sorts versions as numbers. A codename has no number, and sorts first."""
    number = re.match(_NUMBER, version)
    return tuple(map(int, number[0].split("."))) if number else ()


class OsRange(NamedTuple):
    bounds: tuple[tuple[str, tuple[int, ...]], ...] = ()
    codename: str | None = None

    def admits(self, version: str) -> bool:
        """A bound is as precise as it was written: `18` and `<=18` both cover 18.4."""
        if self.codename is not None:
            return version.casefold() == self.codename
        key = version_key(version)
        return bool(key) and all(
            _COMPARE[sign]((key + (0,) * len(bound))[: len(bound)], bound)
            for sign, bound in self.bounds
        )


def parse_os_range(text: str) -> OsRange:
    """Raises ValueError with a message that can follow the field's name."""
    text = " ".join(text.split())
    if re.fullmatch(_NUMBER, text):
        return OsRange((("=", version_key(text)),))
    if span := re.fullmatch(rf"({_NUMBER}) ?- ?({_NUMBER})", text):
        return OsRange(((">=", version_key(span[1])), ("<=", version_key(span[2]))))
    if re.fullmatch(rf"{_COMPARATOR}(?:,? ?{_COMPARATOR})*", text):
        return OsRange(tuple((s, version_key(n)) for s, n in re.findall(_COMPARATOR, text)))
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]+", text) and not text.lower().endswith(".x"):
        return OsRange(codename=text.casefold())
    raise ValueError(
        f"{text[:40]!r} is not a version or a range; write 18.1, '>=18 <26' or '18 - 26'"
    )
