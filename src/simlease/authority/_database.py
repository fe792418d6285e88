"""Creating, opening, checking and migrating the SQLite file.

Nothing here opens the file except through SQLite: closing any other descriptor for it would
drop the locks of every connection in this process.
"""

import contextlib
import os
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias
from urllib.parse import quote

from simlease.system import disk

from . import _reserve
from ._errors import DatabaseBusy, DatabaseDamaged, DatabaseTooNew, DiskFull, StorageError

Statement: TypeAlias = tuple[str, Sequence[Any] | Mapping[str, Any]]
"""One SQL statement and its parameters."""

_APPLICATION_ID = 0x736C6175
_PAGE_BYTES = 4096
# Reading every page takes time in proportion to the file, so a start does it only this far.
_CHECKED_AT_START_BYTES = 2 << 20
_NO_ROOM_FOR_INDEX = (sqlite3.SQLITE_IOERR_SHMSIZE, sqlite3.SQLITE_IOERR_SHMOPEN)


@contextlib.contextmanager
def as_storage_error(path: str) -> Iterator[None]:
    """Turn what SQLite and the system raise into a `StorageError` that gives the fix."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise _storage_error(path, error) from error
    except (OverflowError, UnicodeEncodeError) as error:
        raise StorageError(f"{path} cannot hold a statement's parameter: {error}") from error


def _storage_error(path: str, error: sqlite3.Error | OSError) -> StorageError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return damaged(path, str(error))
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL):
        return DatabaseBusy(
            f"another process keeps {path} locked", hint="End the process that has it open."
        )
    # SQLite reports a full disk as a plain I/O error when it cannot grow or make a side file.
    io_failed = code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)
    if (
        code == sqlite3.SQLITE_FULL
        or getattr(error, "errno", 0) in disk.NO_SPACE
        or (io_failed and disk.is_full(os.path.dirname(path)))
    ):
        largest = disk.largest_file(os.path.dirname(path))
        named = f"The largest file in its folder is {largest}. " if largest else ""
        return DiskFull(
            f"the disk that holds {path} is full",
            hint=f"{named}Free some space and start again. Nothing that was acknowledged is lost.",
        )
    if io_failed or code == sqlite3.SQLITE_READONLY or isinstance(error, OSError):
        return StorageError(
            f"cannot use {path}: {error}",
            hint="Check that you may write to it and its directory, and that the disk has room.",
        )
    return StorageError(f"a statement on {path} failed: {error}")


def damaged(path: str, how: str) -> DatabaseDamaged:
    return DatabaseDamaged(
        f"the database {path} is damaged: {how}",
        hint=f"Move {path} and {path}-* away, then restore a backup or start with no state.",
    )


def too_new(path: str, what: str, found: int, known: int) -> DatabaseTooNew:
    return DatabaseTooNew(
        f"{path} was written by a newer version: its {what} is {found}, and this one knows {known}",
        hint="Upgrade this program, or give it another directory.",
    )


def _size(path: str) -> int | None:
    try:
        return os.stat(path).st_size
    except (FileNotFoundError, NotADirectoryError):
        return None


def exists(path: str) -> bool:
    """False only if there never was a database here. Raises if it is there in part."""
    # Check the side files first, because a concurrent creator makes them after the database.
    remains = [side for side in (f"{path}-wal", witness_path(path)) if _size(side)]
    size = _size(path)
    if size is None and remains:
        raise damaged(path, f"it is missing, though {os.path.basename(remains[0])} is there")
    # SQLite would take an empty file for a new database, and delete its write-ahead log.
    if size is not None and size < _PAGE_BYTES:
        raise damaged(path, f"it is only {size} bytes long")
    return size is not None


def create(path: str, script: str) -> None:
    """Create it atomically, unless another process is first. So an empty file means damage."""
    directory, name = os.path.split(path)
    os.makedirs(directory, mode=0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{name}.", dir=directory) as scratch:
        draft = os.path.join(scratch, name)
        with contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as connection:
            connection.executescript(
                f"PRAGMA fullfsync = ON; PRAGMA page_size = {_PAGE_BYTES};"
                f"BEGIN; PRAGMA application_id = {_APPLICATION_ID}; {script}; COMMIT;"
                "PRAGMA journal_mode = WAL"
            )
        os.chmod(draft, 0o600)
        with contextlib.suppress(FileExistsError):
            os.link(draft, path)
    disk.fsync_path(directory)


def connect(path: str, *, writable: bool, busy_seconds: float) -> sqlite3.Connection:
    """The first connection rebuilds the log's index, so on a full disk this needs a fallback."""
    options, use_reserve = "mode=rw" if writable else "mode=ro", False
    while True:
        try:
            return _connect(path, options, busy_seconds, use_reserve=use_reserve)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode not in _NO_ROOM_FOR_INDEX:
                raise
            if options == "mode=ro":
                options += "&readonly_shm=1"  # A reader can keep the index in its own memory.
            elif writable and _reserve.has_room_to_open(path):
                use_reserve = True
            else:
                raise


def _connect(
    path: str, options: str, busy_seconds: float, *, use_reserve: bool
) -> sqlite3.Connection:
    connection = sqlite3.connect(
        f"file://{quote(os.fsencode(path))}?{options}",
        uri=True,
        timeout=busy_seconds,
        isolation_level=None,
    )
    try:
        if use_reserve:
            _reserve.free_room_to_open(path)
        if _pragma(connection, "application_id") != _APPLICATION_ID:
            raise damaged(path, "it is some other program's database")
        if options == "mode=rw":
            connection.executescript(
                "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
                "PRAGMA checkpoint_fullfsync = ON; PRAGMA foreign_keys = ON;"
                f"PRAGMA journal_size_limit = {_reserve.WAL_BYTES}"
            )
            # A backup made with VACUUM INTO comes back without the mode.
            if _pragma(connection, "journal_mode = WAL") != "wal":
                raise StorageError(
                    f"{path} cannot have a write-ahead log", hint="Keep it on a local disk."
                )
    except BaseException:
        connection.close()
        raise
    return connection


def _pragma(connection: sqlite3.Connection, pragma: str) -> Any:
    return connection.execute(f"PRAGMA {pragma}").fetchall()[0][0]


def check_at_start(connection: sqlite3.Connection, path: str) -> None:
    """Look for damage in bounded time. What this misses is raised by the read that meets it."""
    expected = _pragma(connection, "page_count") * _pragma(connection, "page_size")
    if (_size(path) or 0) + (_size(f"{path}-wal") or 0) < expected:
        raise damaged(path, "it was cut short")
    if expected - _pragma(connection, "freelist_count") * _PAGE_BYTES <= _CHECKED_AT_START_BYTES:
        _check_pages(connection, path, "quick_check(1)")


def check_database(path: str | os.PathLike[str]) -> None:
    """Read the whole file, if there is one, and raise `DatabaseDamaged` at the first fault."""
    path = os.path.realpath(path)
    with as_storage_error(path):
        if exists(path):
            with contextlib.closing(connect(path, writable=False, busy_seconds=5)) as connection:
                _check_pages(connection, path, "integrity_check(1)")


def _check_pages(connection: sqlite3.Connection, path: str, pragma: str) -> None:
    if (verdict := _pragma(connection, pragma)) != "ok":
        raise damaged(path, verdict.splitlines()[-1])


def known_schema(connection: sqlite3.Connection, path: str, known: int) -> int:
    """How many migrations the file has had. Raises if that is more than `known`."""
    applied: int = _pragma(connection, "user_version")
    if applied > known:
        raise too_new(path, "schema", applied, known)
    return applied


def migrate(connection: sqlite3.Connection, path: str, migrations: Sequence[str]) -> None:
    """Apply the migrations that the file has not had, inside the caller's transaction."""
    applied = known_schema(connection, path, len(migrations))
    for number, script in enumerate(migrations[applied:], start=applied + 1):
        with _transaction_kept_open(connection):
            for statement in _statements(script):
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {number}")


@contextlib.contextmanager
def _transaction_kept_open(connection: sqlite3.Connection) -> Iterator[None]:
    """Refuse a COMMIT in a script, which would store half a migration."""
    connection.set_authorizer(
        lambda action, *_: (
            sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_TRANSACTION else sqlite3.SQLITE_OK
        )
    )
    try:
        yield
    finally:
        connection.set_authorizer(None)


def _statements(script: str) -> Iterator[str]:
    # `executescript` would commit first.
    statement = ""
    for piece in script.split(";"):
        statement += piece + ";"
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
    if statement:
        yield statement


def witness_path(path: str) -> str:
    """A file with a copy of the claim's count of renewals, written after each is committed.

    It detects a lost write-ahead log, which leaves a database that is valid but out of date.
    """
    return f"{path}-witness"


def read_witness(path: str) -> int:
    try:
        with open(witness_path(path), "rb") as file:
            version, renewals = file.read(64).split()
        return int(renewals) if version == b"1" else 0
    except (FileNotFoundError, ValueError):
        return 0


def write_witness(path: str, renewals: int) -> None:
    # It is only a lower bound, so it needs no sync, and failing to raise it harms nothing.
    with contextlib.suppress(OSError):
        descriptor = os.open(witness_path(path), os.O_WRONLY | os.O_CREAT, 0o600)
        with open(descriptor, "wb", buffering=0) as file:
            file.write(b"1 %020d\n" % renewals)
