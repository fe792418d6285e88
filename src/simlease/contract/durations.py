"""Durations as people write them: `90s`, `1h30m`, `1.5h`, or a bare number of milliseconds."""

import re

from simlease.contract.limits import DURATION_MS

_UNITS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1_000, "ms": 1}
_PART = r"([0-9]{1,15}(?:\.[0-9]{1,6})?) ?(ms|d|h|m|s) ?"


def parse_duration(text: str) -> int:
    """Milliseconds. Raises ValueError with a message that can follow the field's name."""
    plain = text.strip().lower()
    if re.fullmatch(r"[0-9]{1,15}", plain):
        total = int(plain)
    elif len(plain) <= 64 and re.fullmatch(f"(?:{_PART})+", plain):
        total = round(sum(float(n) * _UNITS[unit] for n, unit in re.findall(_PART, plain)))
    else:
        raise ValueError(
            f"{text[:40]!r} is not a duration; give a number and a unit (ms s m h d), as in 90s"
        )
    if total > DURATION_MS:
        raise ValueError(f"{text[:40]!r} is over the limit of {format_duration(DURATION_MS)}")
    return total


def format_duration(ms: int, *, exact: bool = False) -> str:
    """The two largest units, as in `4h` or `1m30s`. `exact` is for comparing two durations."""
    if ms < 1_000:
        return f"{max(ms, 0)}ms"
    parts: list[str] = []
    for unit, size in _UNITS.items():
        count, ms = divmod(ms, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count and (exact or unit != "ms") else "")
    return "".join(parts if exact else parts[:2])
