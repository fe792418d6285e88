"""Decides when a cell's owner has stopped renewing, so that another node may try to take it.

This only avoids needless takeovers. Safety comes from the swap of the owner record, which the
owner reads again before every acknowledgement.
"""

import dataclasses

from simlease.system.clocks import elapsed_ms

from . import _format
from ._format import NodeRecord, OwnerRecord
from ._retrying_store import RetryingStore
from ._store import Applied


class OwnerMonitor:
    """Remembers since when each other node's record has stayed the same, by our own clock."""

    def __init__(self, store: RetryingStore, ttl_ms: int) -> None:
        self._store = store
        self._ttl_ms = ttl_ms
        self._unchanged: dict[str, tuple[NodeRecord | None, int]] = {}

    async def is_gone(self, owner: OwnerRecord) -> bool:
        if owner.released:
            return True
        asked = elapsed_ms()
        key = _format.node_key(owner.node)
        record, version = await self._store.read(key, NodeRecord)
        if record is not None and (record.released or record.session != owner.session):
            return True
        seen = self._unchanged.get(owner.node)
        if seen is None or seen[0] != record:
            # We count from after this read and the owner from before its write, so it stops first.
            self._unchanged[owner.node] = record, elapsed_ms()
            return False
        if asked - seen[1] <= (record.ttl_ms if record else self._ttl_ms):
            return False
        if record is None:
            return True
        # Make the owner's next renewal fail. If its clock stood still, as in a paused virtual
        # machine, it would otherwise go on renewing until a write showed it was replaced.
        ended = dataclasses.replace(record, released=True)
        return isinstance(await self._store.swap(key, ended, version), Applied)
