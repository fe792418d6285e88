"""Copies a process's memory, and reduces it to a key by which equal states are merged.

The key covers all that the process can reach, so a field that the product gains is in it without
any change here. `_SUMMARIES` and `LEFT_OUT` list the exceptions.
"""

import functools
import hashlib
import io
import itertools
import marshal
import pickle
import types
from collections import Counter, deque

import msgspec

from simlease.core.lease_index import LeaseIndex
from simlease.core.requests import Requests
from simlease.core.scheduler import Scheduler
from simlease.core.teams import Teams
from simlease.core.timers import Timers
from simlease.gateway.fleet.dispatches import Dispatches
from simlease.gateway.fleet.placement import WorkerPlacement

HORIZON_MS = 50_000
"""No clock goes past this, so a timer that is due later never fires."""

_shared = []
"""Records and code never change, so snapshots refer to them by their place in this list."""
_places = {}
_record_places = {}
"""By address, which saves encoding a record that came from a snapshot."""


def snapshot(process):
    file = io.BytesIO()
    _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(process)
    return file.getvalue()


from_snapshot = pickle.loads


def key_of(process):
    parts, seen, plain, readers = [], {}, _PLAIN, _READERS
    append = parts.append

    def add(values):
        for value in values:
            kind = type(value)
            if kind in plain:
                append(value)
            elif (address := id(value)) in _record_places:
                append([_record_places[address]])
            elif address in seen:
                # Two references to one object are not the same state as two equal objects.
                append((seen[address][0],))
            else:
                name, contents, is_mutable = readers.get(kind) or _learn(kind)
                if is_mutable:
                    seen[address] = len(seen), value
                if name is None:
                    append([_place_of_record(value)])
                    continue
                append(name)
                if contents := contents(value):
                    add(contents)
                append(())

    add([process])
    # Later versions of the format show whether equal strings are the same object.
    return hashlib.blake2b(marshal.dumps(parts, 2), digest_size=16).digest()


def _timers_in_order(timers):
    """Those that can still fire. The heap also has cancelled ones, and a count of all ever set."""
    entries = sorted(entry for entry in timers._heap if entry[0] <= HORIZON_MS)
    live = [(due, act, key) for due, _, act, key in entries if timers._due[act].get(key) == due]
    # Those of `set_all` are not in the heap until the first of them is due.
    dues = (
        (due, act.__name__, key) for act, own in timers._due.items() for key, due in own.items()
    )
    return live + sorted(each for each in dues if each[0] <= HORIZON_MS)


def _sorted(items):
    return items and sorted(items, key=repr)


_PLAIN = {str, int, float, bool, bytes, type(None)}
_SUMMARIES = {
    Timers: _timers_in_order,
    Counter: lambda counts: counts and _sorted((+counts).items()),
    set: _sorted,
    frozenset: _sorted,
}
LEFT_OUT = {
    # Only events, estimates and the words for a wait come from these.
    Scheduler: {"_gauges"},
    Teams: {"_shares"},
    Dispatches: {"sent", "progress"},
    WorkerPlacement: {"_waits"},
    # These are built from other fields at their first use.
    Requests: {"lookups", "_by_key"},
    LeaseIndex: {"_by_requester"},
}
_READERS = {}


def _learn(kind):
    _READERS[kind] = reader = _reader(kind)
    return reader


def _reader(kind):
    """A type's name, how to list a value's contents, and whether a value can change."""
    name = (_place(kind, kind), None)
    if kind in _SUMMARIES:
        return name, _SUMMARIES[kind], kind is not frozenset
    if issubclass(kind, msgspec.Struct):
        return None, None, False
    if issubclass(kind, tuple | list | deque):
        return name, tuple, not issubclass(kind, tuple)
    if issubclass(kind, dict):
        return name, lambda table: table and [*table, *table.values()], True
    if kind is types.MethodType:
        return name, lambda method: (method.__func__.__qualname__, method.__self__), False
    if kind is types.FunctionType:
        return name, lambda f: (_place(f.__code__, f.__code__), *_captured(f)), False
    if issubclass(kind, type | types.GenericAlias | itertools.count) or kind.__module__ == "typing":
        return name, lambda value: [repr(value)], False
    if kind.__module__ == "builtins":
        raise TypeError(f"the search cannot read the state of a {kind.__name__}")
    if not kind.__dictoffset__:
        return name, lambda value: [getattr(value, slot) for slot in kind.__slots__], True

    def attributes(value):
        state = value.__getstate__() or {}
        label, names = _names(kind, tuple(state))
        return label, *map(state.__getitem__, names)

    return name, attributes, True


@functools.cache
def _names(kind, names):
    left_out = (names for owner, names in LEFT_OUT.items() if issubclass(kind, owner))
    kept = tuple(sorted(set(names).difference(*left_out)))
    return _place(kept, kept), kept


def _captured(function):
    return [cell.cell_contents for cell in function.__closure__ or ()]


def _place(key, value):
    if (place := _places.get(key)) is None:
        place = _places[key] = len(_shared)
        _shared.append(value)
    return place


def _place_of_record(record):
    if (place := _record_places.get(id(record))) is None:
        assert record.__struct_config__.frozen, f"{type(record).__name__} can change"
        place = _place((type(record), msgspec.msgpack.encode(record)), record)
        _record_places[id(_shared[place])] = place
    return place


def _at(place):
    return _shared[place]


def _closure(place, *captured):
    like = _shared[place]
    cells = tuple(map(types.CellType, captured))
    return types.FunctionType(like.__code__, like.__globals__, None, like.__defaults__, cells)


def _method(place, owner):
    return types.MethodType(_shared[place], owner)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value):
        if isinstance(value, msgspec.Struct):
            return _at, (_place_of_record(value),)
        kind = type(value)
        if kind is types.MethodType:
            return _method, (_place(value.__func__, value.__func__), value.__self__)
        if kind is types.FunctionType and "<" in value.__qualname__:
            return _closure, (_place(("like", value.__code__), value), *_captured(value))
        if isinstance(value, type) and value.__module__.startswith(("simlease.", "support.")):
            return _at, (_place(value, value),)  # Quicker than an import at each load.
        if kind is itertools.count:
            return itertools.count, (int(repr(value)[6:-1]),)
        return NotImplemented
