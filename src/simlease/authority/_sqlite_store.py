"""A store in one SQLite file, for nodes on one machine."""

import asyncio
import os
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from ._errors import StoreUnavailable
from ._sql_store import SqlStore

T = TypeVar("T")

_TABLE = "objects_v1"
_SET_UP = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
CREATE TABLE IF NOT EXISTS {_TABLE} (
    key TEXT PRIMARY KEY, value BLOB NOT NULL, version TEXT NOT NULL
);
"""


class SqliteStore(SqlStore):
    """Each call is one statement, so a frozen process is unlikely to be holding the lock."""

    _INSERT_OR_REPLACE = "INSERT OR REPLACE INTO {table} VALUES (?, ?, ?)"
    _INSERT_IF_ABSENT = "INSERT OR IGNORE INTO {table} VALUES (?, ?, ?)"

    def __init__(self, path: str) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="store")

    async def delete(self, keys: Sequence[str]) -> None:
        for start in range(0, len(keys), 500):
            batch = keys[start : start + 500]
            marks = ", ".join("?" * len(batch))
            await self._write(f"DELETE FROM {_TABLE} WHERE key IN ({marks})", *batch)

    async def close(self) -> None:
        def close() -> None:
            if self._connection is not None:
                self._connection.close()

        await asyncio.get_running_loop().run_in_executor(self._thread, close)
        self._thread.shutdown(wait=False)

    async def _fetch(self, sql: str, *arguments: object) -> list[Any]:
        statement = sql.format(table=_TABLE)
        return await self._run(lambda db: db.execute(statement, arguments).fetchall())

    async def _write(self, sql: str, *arguments: object) -> bool:
        statement = sql.format(table=_TABLE)
        return await self._run(lambda db: db.execute(statement, arguments).rowcount > 0)

    async def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._thread, lambda: work(self._connect()))
        except (sqlite3.Error, OSError) as error:
            raise StoreUnavailable(f"{self._path}: {error}") from error

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            if not os.path.exists(self._path):
                os.close(os.open(self._path, os.O_CREAT | os.O_RDONLY, 0o600))
            connection = sqlite3.connect(self._path, timeout=1, isolation_level=None)
            try:
                connection.executescript(_SET_UP)
            except sqlite3.Error:
                connection.close()
                raise
            self._connection = connection
        return self._connection
