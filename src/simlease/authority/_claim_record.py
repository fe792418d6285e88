"""The claim's row."""

import contextlib
import os
import sqlite3
from dataclasses import dataclass

from simlease.system.clocks import elapsed_ms
from simlease.system.identity import ProcessId

from . import _database

_FORMAT = 1

SCHEMA = f"""
CREATE TABLE authority_claim (
    format INTEGER NOT NULL,
    epoch INTEGER NOT NULL,
    server_id TEXT NOT NULL,
    token_hash TEXT NOT NULL,
    pid INTEGER NOT NULL,
    started TEXT NOT NULL,
    ttl_ms INTEGER NOT NULL,
    expires_ms INTEGER NOT NULL,
    renewals INTEGER NOT NULL,
    released INTEGER NOT NULL
);
INSERT INTO authority_claim VALUES ({_FORMAT}, 0, '', '', 0, '', 0, 0, 0, 1)
"""


@dataclass(frozen=True, slots=True)
class ClaimRecord:
    """Who last took the claim."""

    epoch: int
    """1 for the first holder, and one more for each after it."""
    server_id: str
    process: ProcessId
    ttl_ms: int
    expires_ms: int
    """In time since boot. It says whether the claim is valid, not whether its holder is alive."""
    renewals: int
    """Grows with every take, renewal and release."""
    released: bool

    def has_holder(self) -> bool:
        """Whether the process that took the claim is still there and has not released it."""
        return not self.released and self.process.is_alive()

    def is_valid(self) -> bool:
        """Whether the claim keeps others from taking it."""
        return elapsed_ms() < self.expires_ms and self.has_holder()


def read_claim(
    path: str | os.PathLike[str], *, max_schema: int | None = None
) -> ClaimRecord | None:
    """The record in `path`, or None if nobody ever took the claim. Raises `StorageError`.

    With `max_schema`, a file that has had more migrations than that raises `DatabaseTooNew`.
    """
    path = os.path.realpath(path)
    with _database.as_storage_error(path):
        if not _database.exists(path):
            return None
        connection = _database.connect(path, writable=False, busy_seconds=2)
        with contextlib.closing(connection):
            if max_schema is not None:
                _database.known_schema(connection, path, max_schema)
            record = select(connection, path)
    return record if record.epoch else None


def select(connection: sqlite3.Connection, path: str) -> ClaimRecord:
    # The format is read alone, because a newer one may have other columns.
    formats = connection.execute("SELECT format FROM authority_claim").fetchall()
    if len(formats) != 1:
        raise _database.damaged(path, f"it has {len(formats)} claim rows")
    if formats[0][0] > _FORMAT:
        raise _database.too_new(path, "claim format", formats[0][0], _FORMAT)
    [(epoch, server_id, pid, started, ttl_ms, expires_ms, renewals, released)] = connection.execute(
        "SELECT epoch, server_id, pid, started, ttl_ms, expires_ms, renewals, released"
        " FROM authority_claim"
    )
    process = ProcessId(pid, started)
    return ClaimRecord(epoch, server_id, process, ttl_ms, expires_ms, renewals, bool(released))
