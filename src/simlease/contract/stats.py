"""What `GET /stats` takes and answers."""

from msgspec import field

from simlease.contract.messages import Count, Name, Params
from simlease.contract.records import Record


class ReadStats(Params, frozen=True):
    since: Name | None = None
    start: Count | None = field(default=None, name="from")
    end: Count | None = field(default=None, name="to")


class Window(Record, frozen=True):
    start: int = field(name="from")
    end: int = field(name="to")
    step_ms: int
    history_from: int
    partial: bool
    """It starts before the oldest event that is kept."""


class Usage(Record, frozen=True, kw_only=True):
    """A wait runs from a request to its grant."""

    name: str
    label: str | None = None
    requests: int
    granted: int
    rejected: int
    expired: int
    lost: int
    max_hold: int
    """Leases that `maxHoldMs` ended."""
    held_ms: int
    wait_p50_ms: int | None = None
    wait_p95_ms: int | None = None
    wait_max_ms: int | None = None


class Point(Record, frozen=True):
    start: int = field(name="from")
    requests: int
    granted: int
    rejected: int
    held_ms: int


class Stats(Record, frozen=True):
    window: Window
    totals: Usage
    platforms: list[Usage]
    workers: list[Usage]
    teams: list[Usage]
    tokens: list[Usage]
    labels: list[Usage]
    requesters: list[Usage]
    series: list[Point]
