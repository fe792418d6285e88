"""The time that a decision is given, and the outcome that it produces."""

from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from simlease.contract.events import EventName, PendingEvent
from simlease.contract.journal import Change

E = TypeVar("E")


class Moment(NamedTuple):
    ms: int
    """The listening clock's reading, which every decision uses."""
    offset: int = 0
    """The time of day minus that reading, for display."""

    @property
    def wall(self) -> int:
        return self.ms + self.offset


@dataclass
class Outcome(Generic[E]):
    changes: dict[tuple[str, str], Change] = field(default_factory=dict)
    events: list[PendingEvent] = field(default_factory=list)
    effects: list[E] = field(default_factory=list)
    """Run only after the changes are stored."""
    touched: set[str] = field(default_factory=set)
    """The ids of requests, leases and devices whose watchers should be woken."""

    def store(self, kind: str, key: str, value: object | None, keep_ms: int | None = None) -> None:
        self.changes[kind, key] = Change(kind, key, value, keep_ms)
        self.touched.add(key)

    def emit(self, event: EventName, /, **payload: Any) -> None:
        self.events.append(PendingEvent(event, payload))

    def take(self) -> "Outcome[E]":
        if not (self.touched or self.changes or self.events or self.effects):
            return _EMPTY
        taken = Outcome(self.changes, self.events, self.effects, self.touched)
        self.changes, self.events, self.effects, self.touched = {}, [], [], set()
        return taken


_EMPTY = Outcome[Any]()
"""Shared to save an allocation on each read. Nothing is added to an outcome once it is taken."""
