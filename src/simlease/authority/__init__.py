"""Who may act and acknowledge: a gate for writes, behind a local claim or a node lease.

    claim = await LocalClaim.take("app.db", migrations=["CREATE TABLE notes (text TEXT)"])
    async with claim:
        notes = [text for (text,) in claim.read("SELECT text FROM notes")]

        claim.gate.admit()  # Refuses while there is nothing to undo.
        notes.append("hello")
        await claim.gate.submit([("INSERT INTO notes VALUES (?)", ("hello",))])

        answer = list(notes)
        await claim.gate.settled()  # Everything in `answer` is now stored.

`simlease.resident` takes the claim for a server that clients start on demand. For several
machines that share a store, `hold_node` gives a lease under which a node owns cells.
"""

from ._cell import Behind, Cell, Committed, NotResident, Reached
from ._cell_log import CellState
from ._claim import LocalClaim
from ._claim_record import ClaimRecord, read_claim
from ._database import Statement, check_database
from ._errors import (
    AuthorityError,
    AuthorityLost,
    BacklogFull,
    BadStoreUrl,
    ClaimRejected,
    DatabaseBusy,
    DatabaseDamaged,
    DatabaseTooNew,
    DiskFull,
    GateMisuse,
    StorageError,
    StoreDamaged,
    StoreTooNew,
    StoreUnavailable,
    StoreUnsafe,
    Superseded,
)
from ._gate import Gate, Log
from ._node import NodeLease, hold_node
from ._open import open_store
from ._proofs import Durable, Ending, Fenced, Pending, Released
from ._store import Applied, Rejected, Store, Unknown, Versioned, probe_store

__all__ = [
    "Applied",
    "AuthorityError",
    "AuthorityLost",
    "BacklogFull",
    "BadStoreUrl",
    "Behind",
    "Cell",
    "CellState",
    "ClaimRecord",
    "ClaimRejected",
    "Committed",
    "DatabaseBusy",
    "DatabaseDamaged",
    "DatabaseTooNew",
    "DiskFull",
    "Durable",
    "Ending",
    "Fenced",
    "Gate",
    "GateMisuse",
    "LocalClaim",
    "Log",
    "NodeLease",
    "NotResident",
    "Pending",
    "Reached",
    "Rejected",
    "Released",
    "Statement",
    "StorageError",
    "Store",
    "StoreDamaged",
    "StoreTooNew",
    "StoreUnavailable",
    "StoreUnsafe",
    "Superseded",
    "Unknown",
    "Versioned",
    "check_database",
    "hold_node",
    "open_store",
    "probe_store",
    "read_claim",
]
