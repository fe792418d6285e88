"""A connection to whichever of a URL's hosts is the primary."""

import asyncio
from typing import Any, TypeVar

import psycopg
from psycopg.abc import ConnDict, PQGen
from psycopg.conninfo import conninfo_attempts_async, make_conninfo
from psycopg.rows import TupleRow
from psycopg.waiting import wait_async

from ._errors import StoreUnavailable

T = TypeVar("T")

_HEAD_START_SECONDS = 0.25


class Connection(psycopg.AsyncConnection[TupleRow]):
    """Never asks the server to cancel a statement, as psycopg does when its task is cancelled.

    A commit that is waiting for a synchronous standby cannot be undone. Cancelling it only ends
    the wait, and every node would then read a write that a failover of the database can lose.
    """

    async def wait(self, gen: PQGen[T], *_: Any, **__: Any) -> T:
        return await wait_async(gen, self.pgconn.socket, interval=1)


class Connector:
    """Tries each address a moment after the one before, without giving that one up.

    libpq tries one at a time, for 2 s at least, and a node may have less than that to renew.
    """

    def __init__(self) -> None:
        self._last_good: ConnDict | None = None

    async def connect(self, parameters: dict[str, str]) -> Connection:
        untried = await conninfo_attempts_async(parameters)
        untried.sort(key=lambda address: address != self._last_good)
        attempts: dict[asyncio.Task[Connection], ConnDict] = {}
        running: set[asyncio.Task[Connection]] = set()
        try:
            while untried or running:
                if untried:
                    address = untried.pop(0)
                    attempt = asyncio.create_task(_connect(address), name="PostgreSQL connection")
                    attempts[attempt] = address
                    running.add(attempt)
                done, running = await asyncio.wait(
                    running,
                    timeout=_HEAD_START_SECONDS if untried else None,
                    return_when=asyncio.FIRST_COMPLETED,
                )
                for attempt in done:
                    if not isinstance(attempt.exception(), StoreUnavailable):
                        self._last_good = attempts.pop(attempt)
                        return attempt.result()
            raise StoreUnavailable("; ".join(str(attempt.exception()) for attempt in attempts))
        finally:
            for attempt in attempts:
                attempt.cancel()
                attempt.add_done_callback(_close_unused)


def describe(error: Exception) -> str:
    """libpq's message, on one line."""
    return " ".join(str(error).split()) or type(error).__name__


async def _connect(address: ConnDict) -> Connection:
    try:
        # No prepared statements: PgBouncer may give each transaction another server connection.
        return await Connection.connect(
            make_conninfo("", **address), autocommit=True, prepare_threshold=None
        )
    except psycopg.errors.ConnectionTimeout:
        where = f"{address.get('host', 'the server')}:{address.get('port', '')}".rstrip(":")
        raise StoreUnavailable(f"{where} did not answer within connect_timeout") from None
    except psycopg.Error as error:
        cause = describe(error).removeprefix("connection failed: ")
        if "unsupported startup parameter" in cause:
            cause += (
                " (a pooler passes on no server settings: take them out of the URL and PGOPTIONS,"
                " and use ALTER ROLE ... SET)"
            )
        raise StoreUnavailable(cause) from None


def _close_unused(attempt: asyncio.Task[Connection]) -> None:
    if not attempt.cancelled() and attempt.exception() is None:
        attempt.result().pgconn.finish()
