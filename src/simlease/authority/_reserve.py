"""Disk space that the database holds in advance, so that commits go on when the disk is full.

Whatever filled the disk may take each block that is freed, so the space is allocated to the very
files that will need it: free pages in the database, and a write-ahead log at its full length,
which SQLite reuses from its start after each checkpoint. Neither changes the file format.

The log's index (`-shm`) cannot be kept that way, because SQLite empties it on opening. Room for it
is held in a `-reserve` file, a piece of which is freed just before opening.

Every part is optional. On a disk that cannot spare it, the database works without.
"""

import contextlib
import os
import sqlite3

from simlease.system.disk import can_spare, grow_file

WAL_BYTES = 8 << 20
"""A checkpoint comes after 4 MiB. The rest is for the transaction that crosses that line."""

_FREE_PAGES_BYTES = 2 << 20
_OPENING_BYTES = 4 << 20
_OPENING_PIECE_BYTES = 512 << 10
_WAL_HEADER_BYTES = 32


def add_free_pages(connection: sqlite3.Connection, path: str) -> bool:
    """Add free pages if half are used, and say whether it did. Call it between transactions."""
    with contextlib.suppress(sqlite3.Error):
        [(free_pages,)] = connection.execute("PRAGMA freelist_count")
        [(page_bytes,)] = connection.execute("PRAGMA page_size")
        if free_pages * page_bytes < _FREE_PAGES_BYTES // 2 and can_spare(
            os.path.dirname(path), _FREE_PAGES_BYTES
        ):
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                connection.execute(
                    f"CREATE TABLE authority_reserve AS SELECT zeroblob({_FREE_PAGES_BYTES})"
                )
                connection.execute("DROP TABLE authority_reserve")
            # Only a checkpoint makes the database file itself longer.
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
            return True
    return False


def grow_files(path: str) -> None:
    """Call it inside a write transaction, so that nobody else is adding to the log."""
    grow_file(f"{path}-wal", WAL_BYTES)
    grow_file(f"{path}-reserve", _OPENING_BYTES)


def has_room_to_open(path: str) -> bool:
    return os.path.isfile(f"{path}-reserve") and os.path.getsize(f"{path}-reserve") > 0


def free_room_to_open(path: str) -> None:
    """Free far more than the index needs, since another writer may be quicker to take some."""
    size = os.path.getsize(f"{path}-reserve")
    os.truncate(f"{path}-reserve", max(size - _OPENING_PIECE_BYTES, 0))


def close_keeping_wal(connection: sqlite3.Connection, path: str) -> None:
    """Close, but keep the log's disk blocks for the next holder, as an empty log.

    The last connection to close moves the log's content into the database and deletes the log.
    """
    wal, second_name = f"{path}-wal", f"{path}-wal.{os.urandom(6).hex()}"
    with contextlib.suppress(OSError):
        if os.stat(wal).st_size >= WAL_BYTES:
            os.link(wal, second_name)
    try:
        connection.close()
        with contextlib.suppress(OSError), open(second_name, "r+b", buffering=0) as file:
            # With one name left, SQLite has deleted the log and nobody else can reach it.
            if os.fstat(file.fileno()).st_nlink == 1:
                # Without a header its old frames are ignored, even beside a restored backup.
                file.write(bytes(_WAL_HEADER_BYTES))
                os.fsync(file.fileno())
                os.link(second_name, wal)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(second_name)
