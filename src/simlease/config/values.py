"""Single values. The end of a key's name gives its unit: `...Ms` or `...Bytes`."""

import math
import re
from decimal import Decimal

from msgspec import inspect

from simlease.config.keys import quote
from simlease.contract.durations import format_duration, parse_duration
from simlease.contract.limits import PLAIN_NAME_PATTERN

_LARGEST = 2**63 - 1
_SIZE = re.compile(r"([0-9]{1,19}(?:\.[0-9]{1,6})?) ?(?:([kmgt])(ib|i|b)?|b)?")

PLAIN_FIX = "Use 1 to 128 of the letters a-z and A-Z, digits, dots, - and _."


class BadValue(Exception):
    """Its one argument is the fix."""


def is_plain_name(text: str) -> bool:
    return re.fullmatch(PLAIN_NAME_PATTERN, text) is not None


def parse_size(text: str) -> int:
    """Bytes. `GB` counts in thousands; `GiB`, `Gi` and `G` count in 1024s."""
    size = _SIZE.fullmatch(text.strip().lower())
    if not size:
        raise ValueError(text)
    power = " kmgt".index(size[2] or " ")
    return int(Decimal(size[1]) * (1000 if size[3] == "b" else 1024) ** power)


def read_value(kind: inspect.Type, name: str, value: object) -> object:
    """Converts `value` to `kind` where that is unambiguous, as from "true" to true."""
    match kind:
        case inspect.BoolType():
            return _read_bool(value)
        case inspect.IntType() | inspect.FloatType():
            return _read_number(kind, name, value)
        case inspect.StrType(pattern=pattern):
            text = _read_text(value)
            if pattern and not is_plain_name(text):
                raise BadValue(PLAIN_FIX)
            return text
        case inspect.LiteralType(values=choices):
            for choice in choices:
                if str(choice).lower() == str(value).strip().lower():
                    return choice
            raise BadValue(f"Write one of {', '.join(map(quote, choices))}.")
    # A plugged-in driver's value, whose type only that driver knows.
    if isinstance(value, str):
        has_unit = name.endswith(("Ms", "Bytes"))
        return _read_number(inspect.IntType(ge=0), name, value) if has_unit else _read_text(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise BadValue("Write a finite number.")
    return value


def _read_bool(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "false"):
        raise BadValue("Write true or false.")
    return word == "true"


def _read_text(value: object) -> str:
    if isinstance(value, list | dict):
        raise BadValue("It takes one piece of text, not a list or a table.")
    # A float is refused, because TOML has already turned 18.10 into 18.1.
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise BadValue("Write text in quotes.")
    text = str(value)
    if re.search("[\ud800-\udfff]", text):
        raise BadValue("It is not UTF-8. Save the file as UTF-8.")
    if "\0" in text:
        raise BadValue("Remove the NUL character.")
    return text


def _read_number(kind: inspect.IntType | inspect.FloatType, name: str, value: object) -> float:
    whole = isinstance(kind, inspect.IntType)
    low = -_LARGEST if kind.ge is None else kind.ge
    high = _LARGEST if kind.le is None else kind.le
    if name.endswith("Ms"):
        span = f"from {format_duration(int(low))} to {format_duration(int(high))}"
        span = span if kind.le is not None else "with a unit (ms s m h d)"
        fix = f'Write a duration {span}, as in "15m". A bare number is milliseconds.'
        parse = parse_duration
    elif name.endswith("Bytes"):
        fix = f'Write a size of {low} or more, as in "4GiB". A bare number is bytes.'
        parse = parse_size
    else:
        span = f"of {low} or more" if kind.le is None else f"from {low} to {high}"
        fix = f"Write a {'whole ' if whole else ''}number {span}."
        parse = int if whole else float  # type: ignore[assignment]
    try:
        number = parse(value) if isinstance(value, str) else value
    except ValueError:
        raise BadValue(fix) from None
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise BadValue(fix)
    if not low <= number <= high or (whole and number != int(number)):
        raise BadValue(fix)
    return int(number) if whole else number
