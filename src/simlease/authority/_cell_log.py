"""One epoch of a cell in the store: restoring it, appending to it, and keeping it short."""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Protocol

from . import _format
from ._errors import AuthorityError, Superseded
from ._format import OwnerRecord, Part
from ._retrying_store import RetryingStore
from ._store import Applied
from ._supervised import Fence, start_supervised

_log = logging.getLogger(__name__)

# Few enough that a successor has read them all in a fraction of a second.
_SEGMENTS_PER_SNAPSHOT = 128
_BYTES_PER_SNAPSHOT = 8 << 20
_READS_AT_ONCE = 16


class CellState(Protocol):
    """The state that a cell's writes build. Its owner changes it in the same step as each write."""

    def restore(self, snapshot: bytes) -> None:
        """Replace everything with what `snapshot` returned, here or on another node."""

    def apply(self, payload: bytes) -> None:
        """Replay one write. Called only while the cell is being restored."""

    def snapshot(self) -> bytes: ...


class CellLog:
    def __init__(
        self,
        store: RetryingStore,
        cell: str,
        owner: OwnerRecord,
        version: str,
        state: CellState,
        check: Callable[[], None],
        fence: Fence,
    ) -> None:
        self.check = check
        self._fence = fence
        self._store = store
        self._cell = cell
        self._owner = owner
        self._encoded_owner = _format.encode_record(owner)
        self._version = version
        self._state = state
        self._number = 0
        self._covered = 0
        self._uncovered_bytes = 0
        self._compacting: asyncio.Task[None] | None = None

    async def activate(self) -> bool:
        """Returns whether there was anything to restore. Raises `Superseded`."""
        restored = await self._restore()
        await self._put(0, "snapshot", [self._state.snapshot()])
        if self._owner.seeded:
            await self._check_owner()
        else:
            await self._swap(dataclasses.replace(self._owner, seeded=True))
        self._start_compaction(0, None)
        return restored

    async def append(self, payloads: Sequence[bytes]) -> None:
        self._number = number = self._number + 1
        self._uncovered_bytes += sum(map(len, payloads))
        # Take it before any await, while the state holds these writes and no later ones.
        snapshot = self._state.snapshot() if self._snapshot_is_due() else None
        await self._put(number, "segment", payloads)
        # A successor swaps the record before it lists the segments, so it will find this one.
        await self._check_owner()
        if snapshot is not None:
            self._covered, self._uncovered_bytes = number, 0
            self._start_compaction(number, snapshot)

    async def release(self) -> None:
        await self.close()
        # If a successor has taken the cell already, there is nothing left to hand over.
        with contextlib.suppress(Superseded):
            await self._swap(dataclasses.replace(self._owner, released=True))

    async def close(self) -> None:
        if self._compacting is not None and self._compacting.cancel():
            await asyncio.wait([self._compacting])

    def _snapshot_is_due(self) -> bool:
        if self._compacting is not None and not self._compacting.done():
            return False
        many = self._number - self._covered >= _SEGMENTS_PER_SNAPSHOT
        return many or self._uncovered_bytes >= _BYTES_PER_SNAPSHOT

    def _start_compaction(self, number: int, snapshot: bytes | None) -> None:
        self._compacting = start_supervised(
            "cell compaction", lambda: self._compact(number, snapshot), self._fence
        )

    async def _compact(self, number: int, snapshot: bytes | None) -> None:
        try:
            if snapshot is not None:
                await self._put(number, "snapshot", [snapshot])
                # Otherwise a successor could be reading what is about to be deleted.
                await self._check_owner()
            newest = Part(self._owner.epoch, number, "snapshot")
            if covered := [part.key(self._cell) for part in await self._parts() if part < newest]:
                await self._store.delete(covered)
        except AuthorityError as error:
            _log.info("cell %s was not compacted, which loses nothing: %s", self._cell, error)

    async def _restore(self) -> bool:
        parts = [part for part in await self._parts() if part.epoch < self._owner.epoch]
        base = max((part for part in parts if part.kind == "snapshot"), default=None)
        if base is None:
            if self._owner.seeded:
                await self._check_owner()
                raise _format.missing(f"every snapshot of cell {self._cell}")
            return False
        # Segments are stored in order, so read every number up to the last, even if not listed.
        last = max(part.number for part in parts if part.epoch == base.epoch)
        segments = [Part(base.epoch, n, "segment") for n in range(base.number + 1, last + 1)]
        self._state.restore(b"".join(await self._read(base)))
        for start in range(0, len(segments), _READS_AT_ONCE):
            reads = map(self._read, segments[start : start + _READS_AT_ONCE])
            for payloads in await asyncio.gather(*reads, return_exceptions=True):
                if isinstance(payloads, BaseException):
                    raise payloads
                for payload in payloads:
                    self._state.apply(payload)
        return True

    async def _parts(self) -> list[Part]:
        return _format.parts_of(self._cell, await self._store.keys(_format.cell_prefix(self._cell)))

    async def _read(self, part: Part) -> list[bytes]:
        key = part.key(self._cell)
        if found := await self._store.get(key):
            return _format.unpack(key, found.value)
        await self._check_owner()  # A successor may have compacted it away.
        raise _format.missing(key)

    async def _put(self, number: int, kind: _format.PartKind, payloads: Sequence[bytes]) -> None:
        key = Part(self._owner.epoch, number, kind).key(self._cell)
        await self._store.put(key, _format.pack(payloads))

    async def _check_owner(self) -> None:
        key = _format.owner_key(self._cell)
        found = await self._store.get(key)
        if found is None or found.value != self._encoded_owner:
            raise self._superseded(found and _format.decode_record(key, found.value, OwnerRecord))

    async def _swap(self, owner: OwnerRecord) -> None:
        outcome = await self._store.swap(_format.owner_key(self._cell), owner, self._version)
        if not isinstance(outcome, Applied):
            raise self._superseded(None)
        self._owner, self._version = owner, outcome.value
        self._encoded_owner = _format.encode_record(owner)

    def _superseded(self, by: OwnerRecord | None) -> Superseded:
        now = f"belongs to {by.node} at epoch {by.epoch}" if by else "no longer names this node"
        return Superseded(f"cell {self._cell} {now}")
