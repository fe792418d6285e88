"""A gateway that shares a store with others: it stands by, serves, and hands over or is fenced."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable

from simlease.authority import (
    Applied,
    AuthorityLost,
    Cell,
    Ending,
    Fenced,
    NodeLease,
    Store,
    hold_node,
    probe_store,
)
from simlease.config.settings import GatewaySettings
from simlease.config.store_limits import node_ttl_problem
from simlease.contract.errors import SimleaseError
from simlease.contract.journal import Change
from simlease.storage.cell_journal import CellJournal, Records
from simlease.storage.sqlite_journal import SqliteJournal
from simlease.system.ids import new_id
from simlease.system.machine import host_name
from simlease.system.tasks import first_of

_CELL = "gateway"
# The id of one move of local state into a store. It is copied along with that state, so a
# store that has the same id has that state.
_MOVE = "move"
_FRESH_START = "move this gateway's simlease.db and simlease.db-* away"

Until = Callable[[], Awaitable[object]]


def require_own_state(local: SqliteJournal) -> None:
    """For a gateway with no store, which would otherwise start with no tokens and no workers."""
    if local.find("daemon", "shared", str) is not None:
        raise SimleaseError(
            "DAEMON_STARTUP_FAILED",
            "This gateway's state is in a shared store, and gateway.store is not set.",
            hint=f"Set it again; or, to start afresh, {_FRESH_START}.",
        )
    if local.find("gateway", _MOVE, str) is not None:
        # From here on, whatever copy an unfinished move left in a store is out of date.
        local.commit([Change("gateway", _MOVE, None)])


def require_workable_ttl(gateway: GatewaySettings) -> None:
    """A gateway whose renewals the store throttles would start, and then fence itself."""
    if problem := node_ttl_problem(gateway, os.environ):
        raise SimleaseError("DAEMON_STARTUP_FAILED", problem.message, hint=problem.fix)


class Failover:
    def __init__(
        self,
        local: SqliteJournal,
        local_epoch: int,
        stand_by: Callable[[], Awaitable[None]],
        serve: Callable[[CellJournal, int, Until], Awaitable[None]],
        stopped: Until,
    ) -> None:
        """`serve` gets the journal, the epoch, and what to wait for before it returns."""
        self._local = local
        self._stand_by = stand_by
        self._serve = serve
        self._stopped = stopped
        self._known_id = local.find("daemon", "shared", str)
        self._to_move = local.rows(but="daemon") if self._known_id is None else []
        if not any(kind in ("token", "worker") for kind, *_ in self._to_move):
            self._to_move = []
        # Workers refuse an epoch below one that they have seen from the same gateway.
        self._above_epoch = local_epoch if self._to_move else 0
        self._resuming = local.find("gateway", _MOVE, str) is not None
        self._has_node_lease = False

    async def run(self, store: Store, ttl_ms: int) -> Ending | None:
        """None if it was stopped before it had a node lease."""
        ending = await first_of(self._run(store, ttl_ms), self._stopped_early())
        return ending if isinstance(ending, Ending) else None

    async def _stopped_early(self) -> None:
        await self._stopped()
        if self._has_node_lease:
            await asyncio.Future()  # There is a lease to release, and that ends the run.

    async def _run(self, store: Store, ttl_ms: int) -> Ending:
        await probe_store(store)
        node = self._local.find("daemon", "node", str)
        if node is None:
            node = new_id(re.sub(r"[^A-Za-z0-9]", "", host_name())[:40] or "node")
            self._local.commit([Change("daemon", "node", node)])
        if self._to_move and not self._resuming:
            self._local.commit([Change("gateway", _MOVE, new_id("mov"))])
        await self._local.settled()
        self._to_move = self._to_move and self._local.rows(but="daemon")
        return await hold_node(store, node, self._hold, ttl_ms=ttl_ms)

    async def _hold(self, lease: NodeLease) -> Ending:
        self._has_node_lease = True
        try:
            cell = await first_of(self._claim(lease), self._stopped(), lease.ended())
            if isinstance(cell, Cell):
                journal = await self._open(cell)
                await self._serve(
                    journal, cell.epoch, lambda: first_of(self._stopped(), cell.gate.ended())
                )
                if isinstance(cell.gate.ending, Fenced):
                    return lease.fence(cell.gate.ending.cause)
        except AuthorityLost as lost:
            return lease.fence(lost)
        except SimleaseError:
            if lease.ending is None:
                await lease.release()
                raise
        return await lease.release()

    async def _claim(self, lease: NodeLease) -> Cell[Records]:
        outcome = await lease.claim(_CELL, self._new_state, above_epoch=self._above_epoch)
        if isinstance(outcome, Applied):
            return outcome.value
        if self._to_move and not self._resuming:
            raise self._wrong_store()
        await self._stand_by()
        return await lease.stand_by(_CELL, self._new_state, above_epoch=self._above_epoch)

    def _wrong_store(self) -> SimleaseError:
        if self._to_move and not self._resuming:
            self._local.commit([Change("gateway", _MOVE, None)])  # The move never began.
        return SimleaseError(
            "DAEMON_STARTUP_FAILED",
            "This gateway has tokens and workers that the store in gateway.store does not hold.",
            hint="Check the URL. To carry them over, start this gateway first, on an empty store; "
            f"to give them up, {_FRESH_START}.",
        )

    def _new_state(self) -> Records:
        return Records(self._to_move, self._local.clock.now())

    async def _open(self, cell: Cell[Records]) -> CellJournal:
        journal = CellJournal(cell, self._local)
        stored_id = journal.find("gateway", "id", str)
        move = journal.find("gateway", _MOVE, str)
        if self._known_id not in (None, stored_id):
            raise self._wrong_store()
        if self._to_move and move != self._local.find("gateway", _MOVE, str):
            raise self._wrong_store()
        if stored_id is None:
            stored_id = new_id("gtw")
            journal.commit([Change("gateway", "id", stored_id)])
            await journal.settled()
        moved = [Change(kind, key, None) for kind, key, *_ in self._to_move if kind != "cursor"]
        self._local.commit([*moved, Change("daemon", "shared", stored_id)])
        await self._local.settled()
        self._to_move = []
        return journal
