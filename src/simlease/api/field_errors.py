"""Turns msgspec's message about parameters into one that names the field and its rule."""

import re
from typing import Any

from msgspec import inspect

from simlease.contract import limits
from simlease.contract.errors import SimleaseError, bad_request
from simlease.contract.messages import NO_NUL, Params

# As in "Expected `str` - at `$.and[0].os`" and "Expected `str` - at `key` in `$.metadata`".
_LOCATED = re.compile(r"(.*) - at (`key` in )?`\$\.([\w.\[\]]+)`", re.DOTALL)
_PATTERNS = {
    limits.LEASE_ID_PATTERN: (
        "must be 1 to 64 letters, digits, - or _, and start with a letter or digit"
    ),
    limits.PLAIN_NAME_PATTERN: "must be 1 to 128 letters, digits, dots, - or _",
    NO_NUL: "must not contain a NUL character",
}
_METADATA = (
    f"must be an object with at most {limits.METADATA_KEYS} keys of 1 to "
    f"{limits.METADATA_KEY_CHARS} characters, whose values are strings of at most "
    f"{limits.METADATA_VALUE_CHARS}"
)


def explain(problem: str, shape: type[Params]) -> SimleaseError:
    located = _LOCATED.fullmatch(problem)
    what, is_key, path = located.groups() if located else (problem, None, "")
    expected = _type_at(path, shape)
    if expected is None:  # What looked like a path was part of an unknown field's name.
        what, path, expected = problem, "", _type_at("", shape)
    prefix = f"{path}." if path else ""
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", what, re.DOTALL):
        return _unknown(prefix, unknown[1][:80], shape, _fields_of(expected))
    if missing := re.fullmatch(r"Object missing required field `(.*)`", what):
        return bad_request(f"`{prefix}{missing[1]}` is required.")
    if path.startswith("metadata"):
        path, what = "metadata", _METADATA
    elif what.startswith("Invalid enum value"):
        what = f"must be one of {', '.join(expected.values)}"
    elif "matching regex" in what:
        pattern = (expected.key_type if is_key else expected).pattern.removesuffix(r"(?!\n)")
        what = _PATTERNS.get(pattern, "must not contain control characters")
        what = f"each name {what}" if is_key else what
    return bad_request(f"`{path}`: {what[:1].lower()}{what[1:].replace('`', '')}.")


def _unknown(prefix: str, name: str, shape: type[Params], fields: dict[str, Any]) -> SimleaseError:
    is_misplaced = prefix and name in _fields_of(inspect.type_info(shape))
    return bad_request(
        f"`{prefix}{name}` is not a field here. Fields: {', '.join(fields)}.",
        f"`{name}` belongs to the request as a whole." if is_misplaced else None,
    )


def _type_at(path: str, shape: type[Params]) -> Any:
    """The type that a path such as `and[0].class` leads to, or None if there is no such field."""
    found: Any = inspect.type_info(shape)
    for name, _ in re.findall(r"(\w+)|(\[[^]]*\])", path):
        if name:
            found = _fields_of(found).get(name)
        else:
            found = getattr(found, "item_type", None) or getattr(found, "value_type", None)
        found = getattr(found, "types", [found])[0]  # In `X | None`, the rules are those of X.
    return found


def _fields_of(record: Any) -> dict[str, Any]:
    return {field.encode_name: field.type for field in getattr(record, "fields", ())}
