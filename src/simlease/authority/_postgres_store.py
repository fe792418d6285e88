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
from ._sql_store import SqlStore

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


class PostgresStore(SqlStore):
    """Each call is one statement outside any transaction, so a frozen node holds no lock.

    It keeps its own few connections: a pool waits on the server when it takes back one whose
    call was cancelled, which is just when the server may be out of reach.
    """

    _INSERT_OR_REPLACE = """INSERT INTO {table} VALUES (?, ?, ?) ON CONFLICT (key)
        DO UPDATE SET value = excluded.value, version = excluded.version"""
    _INSERT_IF_ABSENT = "INSERT INTO {table} VALUES (?, ?, ?) ON CONFLICT DO NOTHING"

    def __init__(self, url: str) -> None:
        self._url = url
        self._connector = Connector()
        self._idle: list[tuple[Connection, str]] = []
        """Each with the full name of the table, so that no statement needs a search path."""
        self._slots = asyncio.Semaphore(_CONNECTIONS)

    async def delete(self, keys: Sequence[str]) -> None:
        await self._write("DELETE FROM {table} WHERE key = ANY(?)", list(keys))

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop()[0].close()

    async def _write(self, sql: str, *arguments: object) -> bool:
        return bool(await self._fetch(f"{sql} {_DURABLY}", *arguments))

    async def _fetch(self, sql: str, *arguments: object) -> list[Any]:
        async with self._slots:
            connection = None
            try:
                connection, table = self._idle.pop() if self._idle else await self._connect()
                statement = sql.replace("?", "%s").format(table=table.replace("%", "%%"))
                cursor = await connection.execute(statement, arguments, binary=True)
                rows = await cursor.fetchall()
            except BaseException as error:
                if connection is not None:
                    await connection.close()
                    await self.close()  # The others are probably broken too.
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
