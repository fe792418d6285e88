"""A cell: a named log with one owner, behind a gate."""

import asyncio
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from ._cell_log import CellLog, CellState
from ._errors import AuthorityLost, GateMisuse
from ._gate import Gate
from ._proofs import Durable, Ending, Pending

S = TypeVar("S", bound=CellState)
S_co = TypeVar("S_co", bound=CellState, covariant=True)


class Lease(Protocol):
    """The `NodeLease` that a cell was claimed under. A cell only compares it by identity."""

    node: str
    session: str


@dataclass(frozen=True, slots=True)
class Committed:
    """The write has its place in the cell's order. It is not durable yet, and must be answered."""

    pending: Pending


@dataclass(frozen=True, slots=True)
class NotResident:
    """This node does not own the cell any more, and nothing was written."""

    why: str


@dataclass(frozen=True, slots=True)
class Reached:
    proof: Durable


@dataclass(frozen=True, slots=True)
class Behind:
    """Some write is not known to be durable. It may become so."""

    why: str


class Cell(Generic[S_co]):
    """Get one from `NodeLease.claim`. It ends with the node's lease, if not before."""

    def __init__(
        self, lease: Lease, name: str, epoch: int, state: S_co, log: CellLog, restored: bool
    ) -> None:
        self.name = name
        self.epoch = epoch
        self.state = state
        self.restored = restored
        """False for a new cell, whose first snapshot is the state that it was given."""
        self.gate = Gate[bytes](log)
        """`submit` and `settled` take the steps below for you."""
        self._lease = lease
        self._log = log

    def write(self, payload: bytes) -> Committed | NotResident:
        """Change `state` in the same step, with no `await` between."""
        try:
            self._log.check()
            return Committed(self.gate.write(payload))
        except AuthorityLost as lost:
            return NotResident(str(lost))

    async def sync(self, timeout: float | None = None) -> Reached | Behind:
        """Wait for every earlier write. With no `timeout`, the lease's fence is the deadline."""
        try:
            async with asyncio.timeout(timeout):
                return Reached(await self.gate.sync())
        except AuthorityLost as lost:
            return Behind(str(lost))
        except TimeoutError:
            return Behind("the store has not answered yet")

    def ack(self, pending: Pending, proof: Durable, lease: Lease) -> None:
        """Raises `AuthorityLost` after a fence, whatever the proof, and `GateMisuse` for a bug."""
        if lease is not self._lease:
            raise GateMisuse(f"cell {self.name} was not claimed under that lease")
        self.gate.ack(pending, proof)

    def fail(self, pending: Pending, why: Exception) -> None:
        """Failing needs no authority. It does not take the write back."""
        self.gate.fail(pending, why)

    async def release(self) -> Ending:
        """Store what is queued and hand the cell over. The node keeps its lease."""
        try:
            return await self.gate.release()
        finally:
            await self._log.close()
