"""Adds up who used what, from the event history and the leases that are still held."""

import asyncio
import heapq
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from simlease.api.params import read_duration
from simlease.api.usage import ENDINGS, NONE, OTHERS, Use, read_uses
from simlease.contract import limits
from simlease.contract.errors import bad_request
from simlease.contract.events import Event
from simlease.contract.journal import Journal
from simlease.contract.records import Status
from simlease.contract.stats import Point, ReadStats, Stats, Usage, Window

_MINUTE = 60_000
_STEPS = tuple(minutes * _MINUTE for minutes in (1, 5, 15, 60, 360, 1_440, 10_080))
_POINTS = 100
_ROWS = 100
_LEASES_PER_YIELD = 100
_NAMES_TRACKED = 20_000
_COUNTED = {"lease.requested": "requests", "lease.granted": "granted", "lease.rejected": "rejected"}
_LOST = {"expired": "expired", "device-lost": "lost", "max-hold": "max-hold"}


@dataclass(slots=True)
class _Tally:
    sums: Counter[str] = field(default_factory=Counter)
    waits: Counter[int] = field(default_factory=Counter)
    label: str | None = None

    def row(self, name: str, label: str | None = None) -> Usage:
        sums = self.sums
        return Usage(
            name=name,
            label=label or self.label,
            requests=sums["requests"],
            granted=sums["granted"],
            rejected=sums["rejected"],
            expired=sums["expired"],
            lost=sums["lost"],
            max_hold=sums["max-hold"],
            held_ms=sums["held"],
            wait_p50_ms=self._percentile(50),
            wait_p95_ms=self._percentile(95),
            wait_max_ms=self._percentile(100),
        )

    def _percentile(self, percent: int) -> int | None:
        rank = self.waits.total() * percent / 100
        for ms in sorted(self.waits):
            rank -= self.waits[ms]
            if rank <= 0:
                return ms
        return None


class _Group:
    """Tallies by name. The names are capped, because `run` makes a new requester for each lease."""

    def __init__(self) -> None:
        self._named: dict[str, _Tally] = {}
        self._others = _Tally()

    def of(self, name: str, label: str | None = None) -> _Tally:
        if name not in self._named and len(self._named) < _NAMES_TRACKED:
            self._named[name] = _Tally(label=label)
        return self._named.get(name, self._others)

    def rows(self, labels: dict[str, str]) -> list[Usage]:
        named, others = self._named, self._others
        top = heapq.nsmallest(_ROWS, named, key=lambda name: (-named[name].sums["held"], name))
        rows = [named.pop(name).row(name, labels.get(name)) for name in top]
        for tally in named.values():
            others.sums.update(tally.sums)
            others.waits.update(tally.waits)
        return [*rows, others.row(OTHERS)] if others.sums or others.waits else rows


class _Sums:
    def __init__(self, start: int, end: int) -> None:
        self.start, self.end = start, end
        self.step = next(step for step in _STEPS if end - start <= step * _POINTS)
        self.total = _Tally()
        self.platforms, self.workers, self.requesters = _Group(), _Group(), _Group()
        self.teams, self.tokens, self.labels = _Group(), _Group(), _Group()
        self.series: list[Counter[str]] = [Counter() for _ in range(start, end, self.step)]

    def add(self, event: Event, use: Use) -> None:
        at, name = event.timestamp, event.event
        if name in ENDINGS:
            self.add_held_time(use, at - use.held_ms, at)
        if not self.start <= at < self.end:
            return
        counted = _LOST.get(use.reason or "") if name in ENDINGS else _COUNTED.get(name)
        if counted:
            self.series[(at - self.start) // self.step][counted] += 1
        # Rounding to three significant digits bounds the memory, however many grants there are.
        wait = use.waits and round(use.waits[1], 3 - len(str(use.waits[1])))
        for tally in self._tallies(use):
            if counted:
                tally.sums[counted] += 1
            if wait is not None:
                tally.waits[wait] += 1

    def add_held_time(self, use: Use, start: int, end: int) -> None:
        start, end = max(start, self.start), min(end, self.end)
        if start < end:
            for tally in self._tallies(use):
                tally.sums["held"] += end - start
        while start < end:
            index, into = divmod(start - self.start, self.step)
            part = min(self.step - into, end - start)
            self.series[index]["held"] += part
            start += part

    def _tallies(self, use: Use) -> Iterable[_Tally]:
        yield from (self.total, self.platforms.of(use.platform), self.requesters.of(use.requester))
        yield self.teams.of(use.team, use.token_label if use.is_own_team else None)
        yield from (self.tokens.of(use.token), self.labels.of(use.label or NONE))
        if use.worker_id:
            yield self.workers.of(use.worker_id)


def window(params: ReadStats, now: int) -> tuple[int, int]:
    """The start (inclusive) and end (exclusive) of the period that `params` ask for."""
    if params.since is not None and params.start is not None:
        raise bad_request("`since` and `from` both say where to start; give one of them.")
    end = now + 1 if params.end is None else min(params.end, now + 1)
    length = read_duration("since", params.since or "24h")
    start = max(end - length, 0) if params.start is None else params.start
    if start >= end:
        raise bad_request("The window is empty; it must start before `to`, and in the past.")
    if end - start > limits.DURATION_MS:
        raise bad_request("The window is over the limit of 365d; start it later.")
    return start, end


async def read_stats(journal: Journal, status: Status, start: int, end: int, now: int) -> Stats:
    sums = _Sums(start, end)
    held = {lease.id: lease for lease in status.leases}
    kept_from = next((event.timestamp for event in journal.history(limit=1)), now)
    first = journal.history(since=start, limit=1)
    # Read past the window's end, because only a lease's last event says how long it was held.
    async for _, page in read_uses(journal, first[0].seq - 1 if first else journal.last_seq):
        for event, use in page:
            sums.add(event, use)
            lease = held.get(use.lease_id or "")
            if lease and event.event in ENDINGS and event.timestamp >= lease.granted_at:
                del held[lease.id]  # It has ended since the status was taken.
    for count, lease in enumerate(held.values()):
        if count % _LEASES_PER_YIELD == 0:
            await asyncio.sleep(0)
        sums.add_held_time(Use.of(lease), lease.granted_at, now)
    return Stats(
        window=Window(start, end, sums.step, kept_from, partial=start < kept_from),
        totals=sums.total.row("all"),
        platforms=sums.platforms.rows({}),
        workers=sums.workers.rows({worker.id: worker.label for worker in status.workers or ()}),
        teams=sums.teams.rows({}),
        tokens=sums.tokens.rows({}),
        labels=sums.labels.rows({}),
        requesters=sums.requesters.rows({}),
        series=[
            Point(start + n * sums.step, at["requests"], at["granted"], at["rejected"], at["held"])
            for n, at in enumerate(sums.series)
        ],
    )
