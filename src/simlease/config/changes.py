"""Which keys differ between two settings, and which of them only a start can apply."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from simlease.config.keys import Key, dotted
from simlease.config.settings import Settings


def changed_keys(before: Settings, after: Settings) -> list[str]:
    """A table that was added or removed, such as a pool, is named as a whole."""
    trees = msgspec.to_builtins(before), msgspec.to_builtins(after)
    return sorted(map(dotted, _differences((), *trees)))


def without_restart(running: Settings, wanted: Settings, *, gateway: bool) -> Settings:
    """`wanted`, but with the listening socket and the store that the daemon has opened."""
    wanted = replace(wanted, http=replace(running.http, public_url=wanted.http.public_url))
    if not gateway:
        return wanted
    store, ttl_ms = running.gateway.store, running.gateway.node_ttl_ms
    return replace(wanted, gateway=replace(wanted.gateway, store=store, node_ttl_ms=ttl_ms))


def _differences(key: Key, before: object, after: object) -> Iterator[Key]:
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before.keys() | after.keys():
            yield from _differences((*key, name), before.get(name), after.get(name))
    elif before != after:
        yield key
