"""The journal of a gateway that shares a store: records in a cell, and events in its own file."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import msgspec

from simlease.authority import (
    AuthorityError,
    AuthorityLost,
    BacklogFull,
    Cell,
    StoreDamaged,
    StoreTooNew,
)
from simlease.contract.errors import SimleaseError
from simlease.contract.events import Event, PendingEvent
from simlease.contract.journal import FURTHEST_CURSOR, Change, EventHook
from simlease.storage.sqlite_journal import Row, SqliteJournal, unencodable
from simlease.system.clocks import ListeningClock

T = TypeVar("T")

_FORMAT = 1
# A cursor moves with every relayed event, which is not worth an upload each time. It is stored
# locally, and joins the cell's next write, for a gateway that takes over with no cursor of its own.
# The furthest cursor joins the next write too, but is not stored locally.
_CURSOR = "cursor"


class _Write(msgspec.Struct):
    """A write or a snapshot, as stored."""

    format: int
    clock: int
    rows: list[tuple[str, str, msgspec.Raw, int | None]]
    """Kind, key, the record or null to delete it, and when it expires."""


class _Header(msgspec.Struct):
    format: int


class Records:
    """The cell's state."""

    def __init__(self, rows: Iterable[Row] = (), clock: int = 0) -> None:
        self.clock = clock
        self.by_kind: dict[str, dict[str, tuple[bytes, int | None]]] = {}
        self.change(rows)

    def change(self, rows: Iterable[Row]) -> None:
        for kind, key, value, expires in rows:
            if value is None:
                self.by_kind.get(kind, {}).pop(key, None)
            else:
                self.by_kind.setdefault(kind, {})[key] = value, expires

    def restore(self, snapshot: bytes) -> None:
        self.by_kind = {}
        self.apply(snapshot)

    def apply(self, payload: bytes) -> None:
        try:
            if msgspec.json.decode(payload, type=_Header).format > _FORMAT:
                raise StoreTooNew("a newer simlease wrote to the store", hint="Upgrade this one.")
            write = msgspec.json.decode(payload, type=_Write)
        except msgspec.DecodeError as error:
            raise _damage(f"a write cannot be read ({error})") from None
        self.clock = write.clock
        self.change(
            (kind, key, None if bytes(value) == b"null" else bytes(value), expires)
            for kind, key, value, expires in write.rows
        )

    def snapshot(self) -> bytes:
        rows = [
            (kind, key, *row) for kind, rows in self.by_kind.items() for key, row in rows.items()
        ]
        self.change(
            (kind, key, None, None) for kind, key, _, expires in rows if self.has_expired(expires)
        )
        return self.encode(row for row in rows if not self.has_expired(row[3]))

    def has_expired(self, expires: int | None) -> bool:
        return expires is not None and expires <= self.clock

    def encode(self, rows: Iterable[Row]) -> bytes:
        raw = [
            (kind, key, msgspec.Raw(value or b"null"), expires)
            for kind, key, value, expires in rows
        ]
        return msgspec.json.encode(_Write(_FORMAT, self.clock, raw))


class CellJournal:
    def __init__(self, cell: Cell[Records], local: SqliteJournal) -> None:
        self.clock = ListeningClock(cell.state.clock)
        self._records = cell.state
        self._gate = cell.gate
        self._local = local
        self.history, self.follow = local.history, local.follow
        self.on_events: EventHook | None = None
        self._cursors: dict[tuple[str, str], Row] = {}
        self._latest: asyncio.Future[None] | None = None
        """The last write to the cell. Events and effects wait for it, which keeps them in order."""
        self._pending_callbacks = 0

    def load(self, kind: str, shape: type[T]) -> list[T]:
        return [self._decode(v, shape) for v, _ in self._records.by_kind.get(kind, {}).values()]

    def find(self, kind: str, key: str, shape: type[T]) -> T | None:
        if kind == _CURSOR and (own := self._local.find(kind, key, shape)) is not None:
            return own
        self._records.clock = self.clock.now()
        found = self._records.by_kind.get(kind, {}).get(key)
        return (
            None
            if not found or self._records.has_expired(found[1])
            else self._decode(found[0], shape)
        )

    def damaged(self, how: str) -> SimleaseError:
        self._gate.fence(damage := _damage(how))
        return SimleaseError("STORE_FAILED", f"{damage}.", hint=damage.hint)

    def fence(self, cause: Exception) -> None:
        self._gate.fence(cause)

    def admit(self) -> None:
        try:
            self._gate.admit()
        except AuthorityError as error:
            raise _as_api_error(error) from error
        self._local.admit()

    def commit(
        self,
        changes: Iterable[Change],
        events: Sequence[PendingEvent | Event] = (),
        then: Callable[[], None] | None = None,
    ) -> None:
        self._records.clock = now = self.clock.now()
        rows, cursors = [], []
        try:
            if self.on_events and events:
                more, events = self.on_events(events)
                changes = [*changes, *more]
            encoded = [
                (c, None if c.value is None else msgspec.json.encode(c.value)) for c in changes
            ]
        except Exception as error:
            self.fence(unencodable(error))
            raise
        for change, value in encoded:
            row = change.kind, change.key, value, change.keep_ms and now + change.keep_ms
            if change.kind == _CURSOR:
                cursors.append(change)
            # A worker's first cursor is written at once, or a successor would skip its events.
            is_cursor = change.kind in (_CURSOR, FURTHEST_CURSOR)
            if is_cursor and change.key in self._records.by_kind.get(change.kind, ()):
                self._cursors[change.kind, change.key] = row
            else:
                rows.append(row)
        if rows:
            rows += self._cursors.values()
            self._cursors.clear()
            self._records.change(rows)
            self._latest = self._gate.submit(self._records.encode(rows))
        after_write = functools.partial(self._after_write, cursors, events, then)
        self._pending_callbacks += 1
        if self._latest is None:
            after_write(None)
        else:
            self._latest.add_done_callback(after_write)

    async def settled(self) -> None:
        try:
            await self._gate.settled()
            if self._pending_callbacks:
                await asyncio.sleep(0)  # Let the pending callbacks commit their events locally.
            await self._local.settled()
            await self._gate.settled()  # Check authority again, as the last step before answering.
            if self._local.is_fenced:  # The disk may have failed during that wait.
                await self._local.settled()
        except AuthorityError as error:
            raise _as_api_error(error) from error

    @property
    def last_seq(self) -> int:
        return self._local.last_seq

    def _after_write(
        self,
        cursors: list[Change],
        events: Sequence[PendingEvent | Event],
        then: Callable[[], None] | None,
        write: asyncio.Future[None] | None,
    ) -> None:
        self._pending_callbacks -= 1
        if write is not None and write.exception():
            return
        try:
            # `admit` reads the clock, so a gateway that was paused past its lease stops here.
            with contextlib.suppress(BacklogFull):
                self._gate.admit()
        except AuthorityLost:
            return
        if cursors or events:
            self._local.commit(cursors, events)
        if then is not None:
            then()

    def _decode(self, value: bytes, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(value, type=shape)
        except msgspec.DecodeError as error:
            raise self.damaged(f"a {shape.__name__} cannot be read ({error})") from error


def _damage(how: str) -> StoreDamaged:
    return StoreDamaged(f"The gateway's store is damaged: {how}", hint="Restore it from a backup.")


def _as_api_error(error: AuthorityError) -> SimleaseError:
    return SimleaseError(
        "DAEMON_STOPPING", f"This gateway cannot serve: {error}.", hint="Try again."
    )
