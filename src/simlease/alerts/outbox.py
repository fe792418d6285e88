"""Decides which alerts wait for a destination, and when to try one again. No I/O and no clock.

An alert is a record, stored in the same write as the change that its event reports, and deleted
once it is delivered. So whichever daemon next has the records also has the alerts. A position in
the event history would not do: gateways that share a store each have a history of their own.

The two records are stored formats: they may gain fields with defaults.
"""

from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from simlease.contract.events import Event
from simlease.contract.journal import Change
from simlease.contract.records import Record

ALERT_KIND = "alert.v1"
COUNTS_KIND = "alert-counts.v1"

MAX_WAITING = 1_000
PAYLOAD_BYTES = 8 << 10
TRIES_IF_REFUSED = 3

_FIRST_RETRY_MS = 1_000
_LONGEST_RETRY_MS = 60_000
_LONGEST_RETRY_AFTER_MS = 3_600_000


class Alert(Record, frozen=True):
    destination: str
    event: Event
    """Its `seq` counts this destination's alerts, so it is the same on every gateway."""

    @property
    def key(self) -> str:
        return f"{self.destination}/{self.event.seq}"


class Counts(Record, frozen=True):
    destination: str
    last_seq: int = 0
    overflowed: int = 0
    """Alerts that were dropped because too many waited."""
    refused: int = 0
    """Alerts that were dropped because the destination refused them."""
    dropped_at: int = 0
    """The time of day of the latest drop, for display."""


class Failure(NamedTuple):
    cause: str
    """It has no part of the destination's URL or secret."""
    fix: str
    is_refusal: bool = False
    """The destination has answered that it does not take this alert."""
    retry_after_ms: int = 0


class Outbox:
    """One destination's alerts, oldest first. A method returns the records to store.

    `now` is a reading of a monotonic clock, and `wall` the time of day.
    """

    def __init__(self, counts: Counts, stored: Iterable[Alert], now: int) -> None:
        self.counts = counts
        self.failure: Failure | None = None
        """Of the latest try."""
        self.retry_at = now
        self._waiting = deque((alert, now) for alert in sorted(stored, key=lambda a: a.event.seq))
        self._sending: Alert | None = None
        self._failures = 0
        """Since the last delivery or drop."""
        self._refusals = 0

    def __len__(self) -> int:
        return len(self._waiting)

    def longest_wait_ms(self, now: int) -> int:
        return now - self._waiting[0][1] if self._waiting else 0

    def add(self, event: Event, now: int, wall: int) -> list[Change]:
        seq = self.counts.last_seq + 1
        alert = Alert(
            self.counts.destination, replace(event, seq=seq, payload=_bounded(event.payload))
        )
        self._waiting.append((alert, now))
        self.counts = replace(self.counts, last_seq=seq)
        changes = [Change(ALERT_KIND, alert.key, alert)]
        if len(self._waiting) > MAX_WAITING:
            # The one that is being sent may yet arrive, so the next oldest goes instead.
            oldest = 0 if self._sending is None else 1
            changes.append(Change(ALERT_KIND, self._waiting[oldest][0].key, None))
            del self._waiting[oldest]
            if oldest == 0:
                self._refusals = 0
            self.counts = replace(
                self.counts, overflowed=self.counts.overflowed + 1, dropped_at=wall
            )
        return [*changes, self.stored_counts()]

    def begin_try(self, now: int) -> Alert | None:
        """The alert to send now, if any. Follow it with `delivered`, `failed` or `start_over`."""
        self._sending = self._waiting[0][0] if self._waiting and now >= self.retry_at else None
        return self._sending

    def delivered(self) -> list[Change]:
        self.failure = None
        return [self._remove_oldest()]

    def failed(self, failure: Failure, now: int, wall: int) -> list[Change]:
        self.failure, self._sending = failure, None
        self._refusals += failure.is_refusal
        backoff = _FIRST_RETRY_MS << min(self._failures, 16)
        self._failures += 1
        changes = []
        # A refusal is tried again because a receiver that is being deployed may answer 404 briefly.
        if self._refusals >= TRIES_IF_REFUSED:
            self.counts = replace(self.counts, refused=self.counts.refused + 1, dropped_at=wall)
            changes, backoff = [self._remove_oldest(), self.stored_counts()], 0
        asked = min(failure.retry_after_ms, _LONGEST_RETRY_AFTER_MS)
        self.retry_at = now + max(min(backoff, _LONGEST_RETRY_MS), asked)
        return changes

    def start_over(self, now: int) -> None:
        """The destination has new settings, so its earlier failures say nothing."""
        self._sending = None
        self.found_working(now)

    def found_working(self, now: int) -> None:
        self.failure, self.retry_at, self._failures, self._refusals = None, now, 0, 0

    def discard(self) -> list[Change]:
        """Deletes all that is stored for the destination."""
        alerts = [Change(ALERT_KIND, alert.key, None) for alert, _ in self._waiting]
        return [*alerts, Change(COUNTS_KIND, self.counts.destination, None)]

    def stored_counts(self) -> Change:
        return Change(COUNTS_KIND, self.counts.destination, self.counts)

    def _remove_oldest(self) -> Change:
        self._sending, self._failures, self._refusals = None, 0, 0
        return Change(ALERT_KIND, self._waiting.popleft()[0].key, None)


def _bounded(payload: dict[str, Any]) -> dict[str, Any]:
    """A payload that is too large loses its largest fields."""
    if len(msgspec.json.encode(payload)) <= PAYLOAD_BYTES:
        return payload
    sizes = {name: len(msgspec.json.encode({name: value})) for name, value in payload.items()}
    kept: dict[str, Any] = {"truncated": True}
    room = PAYLOAD_BYTES - len(msgspec.json.encode(kept))
    for name in sorted(sizes, key=sizes.__getitem__):
        if (room := room - sizes[name]) >= 0:
            kept[name] = payload[name]
    return kept
