"""The node lease: a node's authority over its cells, which it must renew or give up.

Unlike a local claim, it cannot be renewed once it has expired. A node that is cut off from the
store cannot learn that it was replaced, so it fences itself when the TTL has passed.
"""

import asyncio
import contextlib
import dataclasses
import os
from collections.abc import Awaitable, Callable
from typing import NoReturn

from simlease.system.clocks import elapsed_ms, wall_ms

from . import _format
from ._cell import Cell, S
from ._cell_log import CellLog, CellState
from ._errors import AuthorityError, AuthorityLost, GateMisuse, StoreUnavailable, Superseded
from ._format import NodeRecord, OwnerRecord
from ._owner_monitor import OwnerMonitor
from ._proofs import SEAL, Ending, Fenced, HasEnding, Released
from ._retrying_store import RetryingStore
from ._store import Applied, Rejected, Store
from ._supervised import start_supervised

_RENEWALS_PER_TTL = 3
_STANDBY_POLL_SECONDS = 0.2
_TRIES = 3
_MARK_RELEASED_SECONDS = 2
_STALE_PROBE_SECONDS = 30
"""A probe gives up after 20 s."""


async def hold_node(
    store: Store,
    node: str,
    holder: Callable[["NodeLease"], Awaitable[Ending]],
    *,
    ttl_ms: int = 10_000,
) -> Ending:
    """Take the lease of `node`, replacing any earlier session's, and renew it while `holder` runs.

    `holder` must return what the lease's `release`, `fence` or `ended` gave it. If it returns
    anything else or raises, the node is fenced. Raises a `StorageError` if there is no lease.
    """
    if ttl_ms < _RENEWALS_PER_TTL:
        raise ValueError(f"ttl_ms must be at least {_RENEWALS_PER_TTL}, not {ttl_ms}")
    lease = NodeLease(
        SEAL, RetryingStore(store, ttl_ms), _format.checked_name("node", node), ttl_ms
    )
    try:
        await lease._begin()
        ending = await holder(lease)
        if lease.ending is None or ending is not lease.ending:
            raise GateMisuse("the holder did not say how authority ended: by release or by fence")
        return ending
    except BaseException as error:
        lease.fence(AuthorityError(f"its holder failed: {error!r}"))
        raise
    finally:
        await lease._close()


class NodeLease(HasEnding):
    """Get one from `hold_node`. It can be used until `release` or `fence` ends it."""

    def __init__(self, seal: object, store: RetryingStore, node: str, ttl_ms: int) -> None:
        if seal is not SEAL:
            raise GateMisuse("only hold_node can make a NodeLease")
        self.node = node
        self.session = os.urandom(12).hex()
        self._store = store
        self._ttl_ms = ttl_ms
        self._owners = OwnerMonitor(store, ttl_ms)
        self._record = NodeRecord(node, self.session, 0, ttl_ms, 0)
        self._version: str | None = None
        self._deadline = 0
        self._swapping = asyncio.Lock()
        self._cells: dict[str, Cell[CellState]] = {}
        self._claiming: set[str] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._releasing = False
        self._releases: list[asyncio.Task[Ending]] = []
        super().__init__()

    def check(self) -> None:
        """Raise `AuthorityLost` unless the lease is live now.

        It reads the clock, so a process that was frozen or asleep finds out before its timer runs.
        """
        if self._ending is None and elapsed_ms() > self._deadline:
            self._expire()
        if isinstance(self._ending, Fenced):
            raise AuthorityLost(str(self._ending.cause)) from self._ending.cause
        if self._ending is not None:
            raise AuthorityLost("the node's lease was released")

    async def renew(self) -> None:
        """Renew now, as happens by itself every third of the TTL. Raises `AuthorityLost`."""
        async with self._swapping:
            self.check()
            try:
                renewed = await self._swap()
            except AuthorityError as error:
                self._fence_and_raise(error)
            if not renewed:
                self._fence_and_raise(
                    Superseded(f"another writer replaced the record of node {self.node}")
                )

    async def claim(
        self, cell: str, new_state: Callable[[], S], *, above_epoch: int = 0
    ) -> Applied[Cell[S]] | Rejected:
        """Try once to own a cell. Its state is restored and stored again before this returns.

        A cell is free if its owner released it, or has a new session, or has not renewed for its
        whole TTL since an earlier try of ours. Raises `AuthorityLost` or a `StorageError`.
        """
        self.check()
        held = self._cells.get(_format.checked_name("cell", cell))
        if self._releasing or cell in self._claiming or (held and not held.gate.ending):
            return Rejected("this node has the cell already, or is releasing its lease")
        self._claiming.add(cell)
        try:
            return await self._claim(cell, new_state, above_epoch)
        except Superseded as error:
            return Rejected(str(error))
        finally:
            self._claiming.remove(cell)

    async def stand_by(
        self, cell: str, new_state: Callable[[], S], *, above_epoch: int = 0
    ) -> Cell[S]:
        """`claim` until it is applied. Raises as `claim` does."""
        while True:
            outcome = await self.claim(cell, new_state, above_epoch=above_epoch)
            if isinstance(outcome, Applied):
                return outcome.value
            await asyncio.sleep(min(_STANDBY_POLL_SECONDS, self._ttl_ms / 10_000))

    def fence(self, cause: Exception | str) -> Ending:
        """End authority, and fail every unanswered write of every cell in the same step.

        If it has ended already, that ending stands.
        """
        if self._ending is not None:
            return self._ending
        fenced = AuthorityLost(f"node fenced: {cause}", hint=getattr(cause, "hint", ""))
        fenced.__cause__ = cause if isinstance(cause, Exception) else None
        ending = self._end(Fenced(SEAL, fenced))
        for cell in self._cells.values():
            cell.gate.fence(fenced)
        for release in self._releases:
            release.cancel()  # Or it would go on waiting for the store.
        return ending

    async def release(self) -> Ending:
        """Store what is queued and hand every cell over. `Fenced` if authority was lost first."""
        if self._releasing or self._ending is not None:
            return await self.ended()
        self._releasing = True
        try:
            async with asyncio.TaskGroup() as group:
                self._releases = [group.create_task(c.release()) for c in self._cells.values()]
        except* GateMisuse as misuses:
            self.fence(misuses.exceptions[0])
            raise misuses.exceptions[0] from None
        with contextlib.suppress(AuthorityLost):
            self.check()
        if self._ending is not None:
            return self._ending
        ending = self._end(Released(SEAL))
        await self._mark_released()
        return ending

    async def _begin(self) -> None:
        for _ in range(_TRIES):
            _, self._version = await self._store.read(_format.node_key(self.node), NodeRecord)
            if await self._swap(first=True):
                self._tasks = [
                    start_supervised("node renewal", self._keep_renewing, self.fence),
                    start_supervised("probe sweep", self._delete_stale_probes, self.fence),
                ]
                return
        raise StoreUnavailable(
            f"the record of node {self.node} keeps changing",
            hint="Give each node a name of its own.",
        )

    async def _swap(self, *, first: bool = False) -> bool:
        sent = elapsed_ms()  # From before the write, so that we stop before anyone takes over.
        record = dataclasses.replace(
            self._record, renewals=self._record.renewals + 1, expires_ms=wall_ms() + self._ttl_ms
        )
        outcome = await self._store.swap(_format.node_key(self.node), record, self._version)
        if isinstance(outcome, Rejected):
            return False
        if not first:
            self.check()  # An answer that comes after the deadline must not renew the lease.
        self._record, self._version, self._deadline = record, outcome.value, sent + self._ttl_ms
        if self._timer is not None:
            self._timer.cancel()
        delay = (self._deadline + 1 - elapsed_ms()) / 1000
        self._timer = asyncio.get_running_loop().call_later(delay, self._expire)
        return True

    async def _keep_renewing(self) -> None:
        with contextlib.suppress(AuthorityLost):
            while True:
                due = self._deadline - self._ttl_ms + self._ttl_ms // _RENEWALS_PER_TTL
                await asyncio.sleep(max(due - elapsed_ms(), 0) / 1000)
                await self.renew()

    async def _delete_stale_probes(self) -> None:
        """Delete the keys of nodes that died during a probe. The wait lets running probes end."""
        with contextlib.suppress(AuthorityError):
            if found := await self._store.keys(_format.PROBES):
                await asyncio.sleep(_STALE_PROBE_SECONDS)
                await self._store.delete(found)

    async def _claim(
        self, cell: str, new_state: Callable[[], S], above_epoch: int
    ) -> Applied[Cell[S]] | Rejected:
        key = _format.owner_key(cell)
        owner, version = await self._store.read(key, OwnerRecord)
        if owner is None:
            parts = _format.parts_of(cell, await self._store.keys(_format.cell_prefix(cell)))
            if parts and await self._store.get(key) is None:
                raise _format.missing(key)
        elif owner.session != self.session and not await self._owners.is_gone(owner):
            return Rejected(f"cell {cell} belongs to {owner.node} at epoch {owner.epoch}")
        epoch = max(owner.epoch if owner else 0, above_epoch) + 1
        ours = OwnerRecord(self.node, self.session, epoch, seeded=bool(owner and owner.seeded))
        self.check()
        swapped = await self._store.swap(key, ours, version)
        if isinstance(swapped, Rejected):
            return Rejected(f"another node claimed cell {cell} first")
        state = new_state()
        log = CellLog(self._store, cell, ours, swapped.value, state, self.check, self.fence)
        try:
            claimed = Cell(self, cell, epoch, state, log, await log.activate())
            self.check()
            if self._releasing:
                raise AuthorityLost("the node's lease was released")
        except BaseException:
            await log.close()
            raise
        self._cells[cell] = claimed
        return Applied(claimed)

    async def _mark_released(self) -> None:
        """Best effort: the cells are handed over already, and the record would expire anyway."""
        key = _format.node_key(self.node)
        with contextlib.suppress(TimeoutError, AuthorityError):
            async with asyncio.timeout(min(self._ttl_ms / 1000, _MARK_RELEASED_SECONDS)):
                # Read first: a renewal that was cancelled may have been applied.
                record, version = await self._store.read(key, NodeRecord)
                if record is not None and record.session == self.session:
                    await self._store.swap(key, dataclasses.replace(record, released=True), version)

    def _expire(self) -> None:
        self.fence(
            StoreUnavailable(
                f"its lease was not renewed within {self._ttl_ms} ms",
                hint="The store was out of reach, or this process was frozen or asleep.",
            )
        )

    def _fence_and_raise(self, cause: Exception) -> NoReturn:
        self.fence(cause)
        self.check()
        raise AssertionError("a lease that has ended passed its check")

    def _end(self, ending: Ending) -> Ending:
        if self._timer is not None:
            self._timer.cancel()
        for task in self._tasks:
            task.cancel()
        return super()._end(ending)

    async def _close(self) -> None:
        for task in self._tasks:
            await asyncio.wait([task])
        for cell in self._cells.values():
            await cell.release()
