"""Error messages and suggestions for keys that simlease does not have."""

import difflib
import re
from collections.abc import Iterator

from msgspec import inspect

from simlease.config import schema
from simlease.config.keys import Key, Problem, dotted
from simlease.config.simlock_keys import lacking_key


def unknown_key(table: inspect.Type, key: Key, value: object = None) -> list[Problem]:
    """`key` ends in a name that `table` lacks. `value` is what the file has there."""
    if problems := [found for leaf in _leaves(key, value) if (found := lacking_key(leaf))]:
        return problems
    name, known = str(key[-1]), schema.names(table)
    plain = {_plain(candidate): candidate for candidate in known}
    close = difflib.get_close_matches(_plain(name), plain, n=1, cutoff=0.7)
    elsewhere = [dotted(other) for other in schema.all_keys() if other[-1] == name]
    if close:
        fix = f"Did you mean {dotted((*key[:-1], plain[close[0]]))}?"
    elif elsewhere:
        fix = f"Did you mean {' or '.join(elsewhere)}?"
    elif known:
        fix = f"The keys there are {', '.join(known)}."
    else:
        fix = f"{dotted(key[:-1])} is not a table."
    return [Problem(key, "is not a key", fix)]


def kind_at(key: tuple[str, ...]) -> inspect.Type | Problem:
    """The type of a key named on the command line, or why it has none."""
    kind = schema.root()
    for depth, name in enumerate(key, 1):
        inner = schema.child(kind, name)
        if inner is None:
            return lacking_key(key) or unknown_key(kind, key[:depth])[0]
        kind = inner
    return (lacking_key(key) if key[0] == "drivers" else None) or kind


def _plain(name: str) -> str:
    return re.sub("[_-]", "", name[:80].lower())


def _leaves(key: Key, value: object) -> Iterator[Key]:
    if isinstance(value, dict) and value:
        for name, inner in value.items():
            yield from _leaves((*key, name), inner)
    else:
        yield key
