"""The index of what has been: ended leases, the timeline and the latest events."""

from typing import get_args

from msgspec.structs import replace

from simlease.contract.events import Event, EventName
from simlease.contract.journal import Journal
from simlease.contract.overview import EventRow, History, Lane, ReadHistory
from simlease.core.outcome import Moment
from simlease.runtime.overview import rows
from simlease.runtime.overview.changes import Changes
from simlease.runtime.overview.ended import ENDED_KEPT, LEASE_EVENTS, EndedLeases
from simlease.runtime.overview.event_log import Facts, LogReader
from simlease.runtime.overview.table import Table, Text, Words

EVENTS_KEPT = 1_000
LEASES_PER_LANE = 40
TIMELINE_MS = 3_600_000

_ROUTINE = ("lease.renewed", "queue.changed", "capacity.changed")
_NOTABLE = tuple(name for name in get_args(EventName) if name not in _ROUTINE)
_EVENTS_PER_LEASE = 3
"""On a gateway, a lease has two events for its grant and one for its end."""


class PastIndex:
    def __init__(self, records: rows.Records, journal: Journal) -> None:
        self.changes = Changes()
        self.changes.add(records.all_keys())
        self._records = records
        self._journal = journal
        self._lease_log = LogReader(journal, LEASE_EVENTS, _EVENTS_PER_LEASE * ENDED_KEPT)
        self._event_log = LogReader(journal, _NOTABLE, EVENTS_KEPT)
        self._ended = EndedLeases(records, lambda key: self.changes.add([key]))
        self._lanes, self._events = Table(12), Table(10)
        self._lanes_by_oldest_end = Table(1)
        self._event_rows: dict[str, EventRow] = {}
        """By seq, oldest first."""

    async def read_log(self, now: Moment) -> None:
        last, ended = self._journal.last_seq, self._ended
        await self._lease_log.read(last, lambda event: ended.add(event, now), ended.missed_until)
        await self._event_log.read(last, lambda event: self._add_event(event, now))
        for entry in self._lanes_by_oldest_end.in_order:
            if entry.order >= now.wall - TIMELINE_MS:
                break
            self.changes.add([entry.key])

    def refresh(self, key: str, now: Moment) -> None:
        self.changes.add(self._records.keys_under(key))
        self._lanes_by_oldest_end.discard(key)
        if (lane := self._lane(key, now)) is None:
            self._lanes.discard(key)
            return
        text = rows.joined(rows.name_text(lane.device), *map(rows.hold_text, lane.leases))
        self._lanes.put(key, rows.name_order(lane.device), text)
        if ended_at := lane.leases[0].ended_at:
            self._lanes_by_oldest_end.put(key, ended_at, Text("", ""))

    async def search(self, words: Words) -> None:
        for table in (self._ended.table, self._lanes, self._events):
            await table.search(words)

    def read(self, params: ReadHistory, words: Words, now: Moment) -> History:
        return History(
            complete_from=self._ended.complete_from,
            ended=self._ended.table.page(words, params.ended, self._ended.by_key.get),
            timeline=self._lanes.page(words, params.timeline, lambda key: self._lane(key, now)),
            events=self._events.page(words, params.events, self._event_rows.get),
        )

    def _lane(self, key: str, now: Moment) -> Lane | None:
        latest = self._ended.latest_on(key, LEASES_PER_LANE + 1)
        leases = [row for row in latest if (row.ended_at or 0) >= now.wall - TIMELINE_MS]
        omitted_until = leases.pop(0).ended_at if len(leases) > LEASES_PER_LANE else None
        row = rows.device_row(self._records, key, now)
        if row and row.lease:
            # Without what a renewal changes, so that a renewal does not change the answer.
            leases.append(replace(row.lease, ttl_ms=None, ttl_deadline=None))
        elif row and row.held_by == "local" and (local := self._ended.local_lease_on(row.device)):
            leases.append(local)
        return Lane(leases[-1].device, leases, omitted_until) if leases else None

    def _add_event(self, event: Event, now: Moment) -> None:
        facts, key = Facts.of(event), str(event.seq)
        holder, worker = self._ended.holder_in(facts), self._records.worker_name(facts.worker_id)
        device = facts.device_name(self._records, now)
        details = [
            device.name if device else facts.platform or facts.role,
            worker.label if worker else None,
            None if holder else facts.token_label,
            facts.name,
            facts.controller and f"by {facts.controller}",
            facts.why,
        ]
        row = self._event_rows[key] = EventRow(
            seq=event.seq,
            timestamp=event.timestamp,
            event=event.event,
            holder=holder,
            details=list(filter(None, details)),
        )
        ids = [facts.lease_id, facts.request_id, facts.device_id, facts.worker_id]
        text = Text.of([row.event, *row.details], ids)
        order = -event.timestamp, -event.seq
        self._events.put(
            key, order, rows.joined(text, rows.holder_text(holder)) if holder else text
        )
        if len(self._event_rows) > EVENTS_KEPT:
            self._events.discard(oldest := next(iter(self._event_rows)))
            del self._event_rows[oldest]
