"""Where a service keeps its records and its events."""

from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from simlease.contract.events import Event, PendingEvent

T = TypeVar("T")


class Change(NamedTuple):
    kind: str
    key: str
    value: object | None
    """None deletes the record."""
    keep_ms: int | None = None
    """If set, the record is dropped after this long."""


EventHook = Callable[
    [Sequence[PendingEvent | Event]], tuple[list[Change], Sequence[PendingEvent | Event]]
]
"""Gets a commit's events. Returns more changes for the same write, and the events to store."""

FURTHEST_CURSOR = "furthest-cursor.v1"
"""The kind of record that says how far any gateway of a store has read one worker's events."""


class Journal(Protocol):
    on_events: EventHook | None

    def load(self, kind: str, shape: type[T]) -> list[T]:
        """Every stored record of one kind."""

    def find(self, kind: str, key: str, shape: type[T]) -> T | None:
        """One stored record. It does not see changes that are not stored yet."""

    def damaged(self, how: str) -> Exception:
        """Stop storing, because the loaded records are corrupt. Returns the error to raise."""

    def fence(self, cause: Exception) -> None:
        """Store and acknowledge nothing more, which makes the daemon exit."""

    def admit(self) -> None:
        """Raise if new work must be refused. Call it before changing anything."""

    def commit(
        self,
        changes: Iterable[Change],
        events: Sequence[PendingEvent | Event] = (),
        then: Callable[[], None] | None = None,
    ) -> None:
        """Queue one atomic write behind all earlier ones. `then` runs once it is acknowledged.

        A value that cannot be encoded fences the journal, since memory already shows the change.
        """

    async def settled(self) -> None:
        """Wait until all that was committed so far is acknowledged. Every answer does this last.

        After STORE_FAILED or DAEMON_STOPPING, the changes may or may not have been stored.
        """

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
        """The first `limit` stored events dated `since` or later, with a seq above `after`.

        `containing` keeps those whose JSON has these bytes. A search for that or for rare `names`
        may read every row, unless `through` gives the last seq to try.
        """

    @property
    def last_seq(self) -> int:
        """The seq of the latest stored event."""

    def follow(self, after: int) -> AsyncGenerator[Event, None]:
        """Every event with a seq above `after`, once it is stored."""
