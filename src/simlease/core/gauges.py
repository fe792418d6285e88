"""Emits an event when a figure such as the queue's depth has changed, at most once a second."""

from collections.abc import Callable
from typing import Any

from simlease.contract.events import EventName
from simlease.core.outcome import Moment, Outcome

_INTERVAL_MS = 1_000


class Gauges:
    def __init__(self, outcome: Outcome[Any]) -> None:
        self.may_have_changed = False
        self._outcome = outcome
        self._readers: dict[EventName, Callable[[], dict[str, Any]]] = {}
        self._last: dict[EventName, dict[str, Any]] = {}
        self._due = 0

    def add(self, event: EventName, read: Callable[[], dict[str, Any]]) -> None:
        self._readers[event], self._last[event] = read, read()

    def start_from_here(self) -> None:
        """What was restored is no change."""
        self._last = {event: read() for event, read in self._readers.items()}

    def emit_changes(self, now: Moment) -> None:
        if not self.may_have_changed or now.ms < self._due:
            return
        self.may_have_changed = False
        for event, read in self._readers.items():
            if (payload := read()) != self._last[event]:
                self._last[event], self._due = payload, now.ms + _INTERVAL_MS
                self._outcome.emit(event, **payload)
