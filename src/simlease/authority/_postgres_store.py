"""A store in one PostgreSQL table."""

import asyncio
import contextlib
import os
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg import errors
from psycopg.sql import quote

from ._errors import StoreUnavailable
from ._postgres_connection import Connection, Connector, describe
from ._postgres_url import parse_url
from ._store import Applied, Rejected, Unknown, Versioned

_CONNECTIONS = 4
_KEYWORDS = {option.keyword.decode() for option in psycopg.pq.Conninfo.parse(b"")}
_CREATE_TABLE = """
CREATE TABLE IF NOT EXISTS simlease_objects_v1 (
    key text COLLATE "C" PRIMARY KEY, value bytea NOT NULL, version text NOT NULL
)
"""
_FIND_SCHEMA = """
SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = to_regclass('simlease_objects_v1')
"""
_FIND_STUCK_WRITE = """
SELECT 1 FROM pg_stat_activity
WHERE wait_event = 'SyncRep' AND query LIKE '%simlease_objects_v1%'
    AND query_start < now() - interval '1 second'
"""
# An acknowledgement rests on the commit, whatever the server's default is. The setting is made
# by each write for its own transaction, because behind PgBouncer a session's settings are lost.
_DURABLY = "RETURNING set_config('synchronous_commit', 'on', true)"


class PostgresStore:
    """Each call is one statement outside any transaction, so a frozen node holds no lock.

    It keeps its own few connections: a pool waits on the server when it takes back one whose
    call was cancelled, which is just when the server may be out of reach.
    """

    def __init__(self, url: str) -> None:
        self._url = url
        self._connector = Connector()
        self._idle: list[tuple[Connection, str]] = []
        """Each with the full name of the table, so that no statement needs a search path."""
        self._slots = asyncio.Semaphore(_CONNECTIONS)

    async def get(self, key: str) -> Versioned | None:
        rows = await self._fetch("SELECT value, version FROM {table} WHERE key = %s", key)
        return Versioned(*rows[0]) if rows else None

    async def put(self, key: str, value: bytes) -> None:
        sql = """INSERT INTO {table} VALUES (%s, %s, %s) ON CONFLICT (key)
                 DO UPDATE SET value = excluded.value, version = excluded.version"""
        await self._write(sql, key, value, os.urandom(8).hex())

    async def swap(
        self, key: str, value: bytes, version: str | None
    ) -> Applied[str] | Rejected | Unknown:
        new = os.urandom(8).hex()
        try:
            if version is None:
                sql = "INSERT INTO {table} VALUES (%s, %s, %s) ON CONFLICT DO NOTHING"
                changed = await self._write(sql, key, value, new)
            else:
                sql = "UPDATE {table} SET value = %s, version = %s WHERE key = %s AND version = %s"
                changed = await self._write(sql, value, new, key, version)
        except StoreUnavailable as error:
            return Unknown(str(error))
        return Applied(new) if changed else Rejected()

    async def keys(self, prefix: str) -> list[str]:
        sql = "SELECT key FROM {table} WHERE key >= %s AND key < %s ORDER BY key"
        after = prefix[:-1] + "0"  # The character after the slash.
        return [row[0] for row in await self._fetch(sql, prefix, after)]

    async def delete(self, keys: Sequence[str]) -> None:
        await self._write("DELETE FROM {table} WHERE key = ANY(%s)", list(keys))

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop()[0].close()

    async def _write(self, sql: str, *arguments: object) -> bool:
        """Returns whether a row was changed."""
        return bool(await self._fetch(f"{sql} {_DURABLY}", *arguments))

    async def _fetch(self, sql: str, *arguments: object) -> list[Any]:
        async with self._slots:
            connection = None
            try:
                connection, table = self._idle.pop() if self._idle else await self._connect()
                statement = sql.format(table=table.replace("%", "%%"))
                cursor = await connection.execute(statement, arguments, binary=True)
                rows = await cursor.fetchall()
            except BaseException as error:
                if connection is not None:
                    await connection.close()
                    await self.close()  # The others are likely to be as dead.
                if isinstance(error, psycopg.Error | StoreUnavailable | OSError | ValueError):
                    raise StoreUnavailable(f"PostgreSQL: {describe(error)}") from None
                raise
            self._idle.append((connection, table))
            return rows

    async def _connect(self) -> tuple[Connection, str]:
        url = parse_url(self._url, _KEYWORDS, os.environ)
        connection = await self._connector.connect(url.parameters)
        try:
            await _require_no_stuck_write(connection)
            return connection, await _find_or_create_table(connection, url.search_path)
        except BaseException:
            await connection.close()
            raise


async def _require_no_stuck_write(connection: Connection) -> None:
    """A backend that waits for a standby outlives its client, so each retry would leave one more.

    A call that is given up closes its connection, so its retry comes through this check.
    """
    # An administrator may have hidden the view. The store works without it.
    with contextlib.suppress(psycopg.ProgrammingError):
        if await (await connection.execute(_FIND_STUCK_WRITE)).fetchone():
            raise StoreUnavailable(
                "an earlier write is still waiting for a synchronous standby (bring the standby "
                "back, or change synchronous_standby_names)"
            )


async def _find_or_create_table(connection: Connection, search_path: str | None) -> str:
    async def run(statement: str) -> psycopg.AsyncCursor[Any]:
        if search_path is None:
            return await connection.execute(statement)
        # Statements that are sent together share a transaction, which the setting ends with.
        setting = f"SELECT set_config('search_path', {quote(search_path, connection)}, true)"
        cursor = await connection.execute(f"{setting}; {statement}")
        cursor.nextset()
        return cursor

    if not (found := await (await run(_FIND_SCHEMA)).fetchone()):
        # Two nodes that start together may both try.
        with contextlib.suppress(
            errors.UniqueViolation, errors.DuplicateTable, errors.DuplicateObject
        ):
            await run(_CREATE_TABLE)
        if not (found := await (await run(_FIND_SCHEMA)).fetchone()):
            raise StoreUnavailable("the table simlease_objects_v1 could not be created")
    return f"{found[0]}.simlease_objects_v1"
