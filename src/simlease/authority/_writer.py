"""The transactions of a claim's holder. They block, so they run on its writer thread."""

import contextlib
import hashlib
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence

from simlease.system.clocks import elapsed_ms
from simlease.system.identity import own_identity

from . import _claim_record, _database, _reserve
from ._claim_record import ClaimRecord
from ._database import Statement
from ._errors import ClaimRejected, Superseded

_IS_OUR_CLAIM = (
    "epoch = ? AND server_id = ? AND token_hash = ? AND pid = ? AND started = ? AND NOT released"
)
# A starting server can simply try again, but a commit that times out ends the holder's authority.
_TAKE_BUSY_SECONDS = 1.0
_COMMIT_BUSY_MS = 10_000
_COMMITS_PER_RESERVE_CHECK = 16


class Writer:
    _connection: sqlite3.Connection

    def __init__(self, path: str, ttl_ms: int) -> None:
        self.path = path
        self.ttl_ms = ttl_ms
        self.server_id = os.urandom(8).hex()
        self.epoch = 0
        self.expires_ms = 0
        self._token_hash = hashlib.sha256(os.urandom(32)).hexdigest()
        self._process = own_identity()
        self._renewals = 0
        self._commits = 0
        self._inodes: dict[str, int] = {}
        self._resources = contextlib.ExitStack()

    def take(self, migrations: Sequence[str], after_epoch: int | None) -> ClaimRecord | None:
        """Claim and migrate in one transaction. Returns the record that was replaced."""
        path = self.path
        with _database.as_storage_error(path):
            if not _database.exists(path):
                _database.create(path, _claim_record.SCHEMA)
            connection = _database.connect(path, writable=True, busy_seconds=_TAKE_BUSY_SECONDS)
            self._connection = connection
            self._resources.callback(_reserve.close_keeping_wal, connection, path)
        with self._transaction():
            previous = _claim_record.select(connection, path)
            if previous.is_valid() or after_epoch not in (None, previous.epoch):
                raise ClaimRejected(
                    f"pid {previous.process.pid} took the claim on {path} (epoch {previous.epoch})"
                )
            if previous.renewals < _database.read_witness(path):
                raise _database.damaged(path, "it is older than what was last stored in it")
            _database.check_at_start(connection, path)
            _database.migrate(connection, path, migrations)
            self.epoch = previous.epoch + 1
            self._renewals = previous.renewals
            connection.execute(
                "UPDATE authority_claim SET epoch = ?, server_id = ?, token_hash = ?, pid = ?,"
                " started = ?, ttl_ms = ?, released = 0",
                (*self._identity, self.ttl_ms),
            )
            expires_ms = self._write_expiry(released=False)
            self._inodes = {file: os.stat(file).st_ino for file in (path, f"{path}-wal")}
            connection.execute(f"PRAGMA busy_timeout = {_COMMIT_BUSY_MS}")
            _reserve.grow_files(path)
        self._expiry_committed(expires_ms)
        if _reserve.add_free_pages(connection, path):
            # That emptied the write-ahead log, whose loss is detected only if it has a renewal.
            self.commit((), renew=True, release=False)
        return previous if previous.epoch else None

    def commit(self, statements: Iterable[Statement], *, renew: bool, release: bool) -> None:
        self._commits += 1
        if renew or self._commits % _COMMITS_PER_RESERVE_CHECK == 0:
            _reserve.add_free_pages(self._connection, self.path)
        with self._transaction():
            self.require_holder(self._connection)
            execute = self._connection.cursor().execute
            for sql, parameters in statements:
                execute(sql, parameters)
            expires_ms = self._write_expiry(released=release) if renew or release else None
            if renew:
                _reserve.grow_files(self.path)
        self._require_in_place()
        if expires_ms is not None:
            self._expiry_committed(expires_ms)

    def require_holder(self, connection: sqlite3.Connection) -> None:
        query = f"SELECT 1 FROM authority_claim WHERE {_IS_OUR_CLAIM}"
        if not connection.execute(query, self._identity).fetchall():
            record = _claim_record.select(connection, self.path)
            raise Superseded(
                f"the claim on {self.path} no longer names this server (epoch {self.epoch}):"
                f" it names pid {record.process.pid}, epoch {record.epoch}"
            )

    def close(self) -> None:
        self._resources.close()

    @property
    def _identity(self) -> tuple[int, str, str, int, str]:
        return (self.epoch, self.server_id, self._token_hash, *self._process)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        with _database.as_storage_error(self.path), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield

    def _write_expiry(self, *, released: bool) -> int:
        expires_ms = 0 if released else elapsed_ms() + self.ttl_ms
        self._connection.execute(
            "UPDATE authority_claim SET expires_ms = ?, renewals = ?, released = ?",
            (expires_ms, self._renewals + 1, released),
        )
        return expires_ms

    def _expiry_committed(self, expires_ms: int) -> None:
        self.expires_ms = expires_ms
        self._renewals += 1
        _database.write_witness(self.path, self._renewals)

    def _require_in_place(self) -> None:
        # SQLite goes on committing to files that were deleted, where no successor would look.
        for file, inode in self._inodes.items():
            with _database.as_storage_error(self.path), contextlib.suppress(FileNotFoundError):
                status = os.stat(file)
                if status.st_ino == inode and (status.st_size or file != self.path):
                    continue
            name = os.path.basename(file)
            raise _database.damaged(self.path, f"{name} was removed, emptied or replaced in use")
