"""What is on a disk or in the shared store, as a value."""

import functools
from dataclasses import dataclass

import msgspec


@dataclass(frozen=True, eq=False)
class Stored:
    """Made only by `written`, so equal ones are one object."""

    rows: dict
    ms: int
    """The listening clock at the last write, from which a new process counts on."""

    def load(self, shape, *kinds):
        """By key."""
        rows = ((key, text) for (kind, key), text in self.rows.items() if kind in kinds)
        return {key: msgspec.json.decode(text, type=shape) for key, text in rows}


EMPTY = Stored({}, 0)


@functools.cache
def written(store, write, ms):
    rows = store.rows | dict(write.body)
    return _stored(tuple(sorted(row for row in rows.items() if row[1] is not None)), ms)


@functools.cache
def _stored(rows, ms):
    return Stored(dict(rows), ms)
