"""The journal in SQLite, behind the gate of the local claim."""

import asyncio
import functools
import itertools
import os
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, get_args

import msgspec

from simlease.authority import (
    AuthorityError,
    BacklogFull,
    DatabaseDamaged,
    Fenced,
    LocalClaim,
    Statement,
    StorageError,
)
from simlease.config.settings import EventLog
from simlease.contract.errors import SimleaseError
from simlease.contract.events import Event, PendingEvent
from simlease.contract.journal import Change, EventHook
from simlease.system.clocks import ListeningClock, wall_ms

T = TypeVar("T")

Row = tuple[str, str, bytes | None, int | None]
"""A record as stored: kind, key, JSON, and when it expires."""
_EventRow = tuple[int, int, str, bytes]

_PAGE = 500
_PRUNE_SECONDS = 10
_PRUNE_ROWS = 20_000
_ROWS_PER_STATEMENT = 32
"""Few enough that SQLite's statement cache holds one statement of every length."""

_encode = msgspec.json.Encoder().encode


class SqliteJournal:
    def __init__(self, claim: LocalClaim, settings: EventLog) -> None:
        self._claim = claim
        self._gate = claim.gate
        self.settings = settings
        self.on_events: EventHook | None = None
        counters = self._read("SELECT listening_ms, last_seq FROM counters", ())
        if len(counters) != 1:
            raise self.damaged("its clock is missing")
        [(reading, seq)] = counters
        self.clock = ListeningClock(reading)
        """Continues from the previous daemon's last reading, so that no TTL starts over."""
        self.last_seq: int = seq
        self._given_seq: int = seq
        """The seq of the latest committed event, which may not be stored yet."""
        self._id_prefix = f"evt_{os.urandom(6).hex()}"
        self.written = asyncio.Event()
        """Set by each `commit`, and cleared by the task that waits for it."""
        self._stored = asyncio.Event()
        # The rows for the next SQLite commit. The writer thread waits for the GIL after every
        # statement, so `commit` submits an empty write, and `_stamp` adds all the rows in bulk.
        self._records: dict[tuple[str, str], Row] = {}
        self._events: list[_EventRow] = []
        claim.set_stamp(self._stamp)

    def load(self, kind: str, shape: type[T]) -> list[T]:
        # Start-up waits for this. Decoding by page is faster than by row, or all at once.
        sql = """SELECT max(key), CAST('[' || group_concat(value) || ']' AS BLOB) FROM (
                 SELECT key, value FROM records WHERE kind = ? AND key > ? ORDER BY key LIMIT ?)"""
        records: list[T] = []
        [(last, page)] = self._read(sql, (kind, "", _PAGE))
        while page is not None:
            records += self._decode(page, list[shape])  # type: ignore[valid-type]
            [(last, page)] = self._read(sql, (kind, last, _PAGE))
        return records

    def find(self, kind: str, key: str, shape: type[T]) -> T | None:
        sql = "SELECT value FROM records WHERE kind = ? AND key = ? AND ifnull(expires > ?, 1)"
        rows = self._read(sql, (kind, key, self.clock.now()))
        return self._decode(rows[0][0], shape) if rows else None

    def rows(self, *, but: str) -> list[Row]:
        """Every record that is not of one kind."""
        return self._read("SELECT kind, key, value, expires FROM records WHERE kind != ?", (but,))

    def damaged(self, how: str) -> SimleaseError:
        damage = DatabaseDamaged(
            f"simlease.db is damaged: {how}",
            hint="Move simlease.db and simlease.db-* away, then restore a backup or start with "
            "no leases.",
        )
        self._gate.fence(damage)
        return self._as_api_error(damage)

    def fence(self, cause: Exception) -> None:
        self._gate.fence(cause)

    @property
    def is_fenced(self) -> bool:
        return isinstance(self._gate.ending, Fenced)

    def admit(self) -> None:
        try:
            self._gate.admit()
        except AuthorityError as error:
            raise self._as_api_error(error) from error

    def commit(
        self,
        changes: Iterable[Change],
        events: Sequence[PendingEvent | Event] = (),
        then: Callable[[], None] | None = None,
    ) -> None:
        try:
            if self.on_events and events:
                more, events = self.on_events(events)
                changes = [*changes, *more]
            records = {change[:2]: self._record(change) for change in changes}
            rows = [self._event(each, seq) for seq, each in enumerate(events, self._given_seq + 1)]
        except Exception as error:
            self.fence(unencodable(error))
            raise
        stored = self._gate.submit(())
        if stored.done():
            return  # The gate refused the write.
        if rows and not self._events:
            # Later events of the same SQLite commit join this list, so one call announces all.
            announce = functools.partial(self._announce, self._events)
            stored.add_done_callback(functools.partial(_if_acknowledged, announce))
        if then is not None:
            stored.add_done_callback(functools.partial(_if_acknowledged, then))
        self.written.set()
        self._records.update(records)
        self._events += rows
        self._given_seq += len(rows)

    async def settled(self) -> None:
        try:
            await self._gate.settled()
        except AuthorityError as error:
            raise self._as_api_error(error) from error

    def history(
        self,
        *,
        since: int = 0,
        after: int = 0,
        through: int | None = None,
        names: Sequence[str] = (),
        containing: bytes = b"",
        limit: int,
    ) -> list[Event]:
        if since and not after:
            first = "SELECT min(seq) FROM events INDEXED BY events_by_time WHERE timestamp >= ?"
            after = (self._read(first, (since,))[0][0] or self.last_seq + 1) - 1
        named = f"AND name IN ({', '.join('?' * len(names))})" if names else ""
        sql = f"""SELECT value FROM events NOT INDEXED
                  WHERE seq > ? AND seq <= ? AND timestamp >= ? {named}
                  {"AND instr(value, ?)" if containing else ""} ORDER BY seq LIMIT ?"""
        last = self.last_seq if through is None else min(through, self.last_seq)
        rows = self._read(sql, (after, last, since, *names, *filter(None, [containing]), limit))
        return [self._decode(value, Event) for (value,) in rows]

    async def follow(self, after: int) -> AsyncGenerator[Event, None]:
        # From the database and not from a queue, so that a slow follower costs no memory.
        after = min(after, self.last_seq)
        while True:
            if after >= self.last_seq:
                await self._stored.wait()
            through = self.last_seq
            events = self.history(after=after, limit=_PAGE)
            after = events[-1].seq if len(events) == _PAGE else through
            for event in events:
                yield event

    async def keep_pruning(self) -> None:
        """Deletes in small batches, so that no other write waits long behind one."""
        pause: float = _PRUNE_SECONDS
        while True:
            before = self.last_seq
            await asyncio.sleep(pause)
            # A large fleet's renewals add events quickly, so delete twice as fast as they come.
            added = max(self.last_seq - before, 1)
            pause = min(pause * _PRUNE_ROWS / (2 * added), _PRUNE_SECONDS)
            expired = "SELECT kind, key FROM records WHERE expires <= ? LIMIT ?"
            old = "SELECT seq FROM events WHERE timestamp < ? LIMIT ?"
            surplus = "SELECT seq FROM events WHERE seq <= ? LIMIT ?"
            oldest = wall_ms() - self.settings.retention_ms
            lowest = self.last_seq - self.settings.max_events
            self._gate.submit(
                [
                    (f"DELETE FROM {table} WHERE ({key}) IN ({rows})", (bound, _PRUNE_ROWS))
                    for table, key, rows, bound in (
                        ("records", "kind, key", expired, self.clock.now()),
                        ("events", "seq", old, oldest),
                        ("events", "seq", surplus, lowest),
                    )
                ]
            )

    def _announce(self, events: list[_EventRow]) -> None:
        self.last_seq = events[-1][0]
        self._stored.set()
        self._stored.clear()

    def _stamp(self) -> list[Statement]:
        records, self._records = self._records.values(), {}
        events, self._events = self._events, []
        delete = "DELETE FROM records WHERE kind = ? AND key = ?"
        count = "UPDATE counters SET listening_ms = ?, last_seq = ?"
        return [
            *((delete, row[:2]) for row in records if row[2] is None),
            *_in_bulk("INSERT OR REPLACE INTO records", [row for row in records if row[2]]),
            *_in_bulk("INSERT INTO events", events),
            (count, (self.clock.now(), self._given_seq)),
        ]

    def _record(self, change: Change) -> Row:
        kind, key, value, keep_ms = change
        expires = None if keep_ms is None else self.clock.now() + keep_ms
        return kind, key, None if value is None else _encode(value), expires

    def _event(self, new: PendingEvent | Event, seq: int) -> _EventRow:
        if isinstance(new, Event):
            event = msgspec.structs.replace(new, seq=seq)
        else:
            event_id, module = f"{self._id_prefix}{seq:08x}", new.event.partition(".")[0]
            event = Event(event_id, seq, wall_ms(), new.event, new.payload, module)
        return seq, event.timestamp, event.event, _encode(event)

    def _read(self, sql: str, parameters: Sequence[object]) -> list[Any]:
        try:
            return self._claim.read(sql, parameters)
        except AuthorityError as error:
            raise self._as_api_error(error) from error

    def _decode(self, value: bytes, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(value, type=shape)
        except (msgspec.DecodeError, UnicodeError, TypeError) as error:
            [record] = get_args(shape) or [shape]
            raise self.damaged(f"a {record.__name__} cannot be read ({error})") from error

    def _as_api_error(self, error: AuthorityError) -> SimleaseError:
        ending = self._gate.ending
        cause = ending.cause if isinstance(ending, Fenced) else error
        if isinstance(cause, StorageError | BacklogFull):
            return store_failed(cause)
        return SimleaseError(
            "DAEMON_STOPPING", f"The daemon is stopping: {cause}.", hint="Try again."
        )


def _if_acknowledged(then: Callable[[], None], write: asyncio.Future[None]) -> None:
    if write.exception() is None:
        then()


def _in_bulk(insert: str, rows: Sequence[Sequence[object]]) -> Iterator[Statement]:
    for first in range(0, len(rows), _ROWS_PER_STATEMENT):
        some = rows[first : first + _ROWS_PER_STATEMENT]
        marks = ", ".join(["(?, ?, ?, ?)"] * len(some))
        yield f"{insert} VALUES {marks}", list(itertools.chain(*some))


def unencodable(error: Exception) -> Exception:
    return RuntimeError(f"a change could not be encoded for storage: {error!r}")


def store_failed(cause: AuthorityError) -> SimleaseError:
    message = f"The daemon cannot use its database: {cause}."
    return SimleaseError("STORE_FAILED", message, hint=cause.hint or None, reason=cause.code)
