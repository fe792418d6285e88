"""The index of what has been: ended leases, the timeline and the latest events.

It is read from the event log, which on a gateway has its workers' events too. The log is searched
by name, so renewals take no place in any of these lists.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import Annotated, get_args

import msgspec
from msgspec.structs import replace

from simlease.contract.events import Event, EventName
from simlease.contract.journal import Journal
from simlease.contract.messages import Count
from simlease.contract.overview import (
    DeviceName,
    EventRow,
    History,
    Holder,
    Lane,
    LeaseRow,
    ReadHistory,
    device_key,
)
from simlease.contract.records import Record
from simlease.core.outcome import Moment
from simlease.runtime.overview import rows
from simlease.runtime.overview.changes import Changes
from simlease.runtime.overview.table import Table, Text, Words

ENDED_KEPT = 10_000
EVENTS_KEPT = 1_000
LEASES_PER_LANE = 40
TIMELINE_MS = 3_600_000

_GRANTS = ("lease.granted", "request.granted")
_ENDINGS = ("lease.released", "lease.expired")
_OF_LEASES = (*_GRANTS, *_ENDINGS, "recording.removed", "worker.removed")
_ROUTINE = ("lease.renewed", "queue.changed", "capacity.changed")
_NOTABLE = tuple(name for name in get_args(EventName) if name not in _ROUTINE)
_LEASE_EVENTS_READ = 3 * ENDED_KEPT
"""On a gateway, a lease has two events for its grant and one for its end."""
_GRANTS_KEPT_PER_WORKER = 50_000
_SEQS_PER_SLICE = 500
_EVENTS_PER_SLICE = 50

_Text = Annotated[str, msgspec.Meta(max_length=4_096)]


class _Facts(Record, frozen=True):
    """What an event's payload says. A 0.1.0 worker's has no label, team or token."""

    lease_id: _Text | None = None
    request_id: _Text | None = None
    device_id: _Text | None = None
    worker_id: _Text | None = None
    udid: _Text | None = None
    model: _Text | None = None
    platform: _Text | None = None
    requester: _Text | None = None
    label: _Text | None = None
    team: _Text | None = None
    token_label: _Text | None = None
    run_id: _Text | None = None
    role: _Text | None = None
    name: _Text | None = None
    reason: _Text | None = None
    cause: _Text | None = None
    recording_id: _Text | None = None
    dispatched: bool = True
    held_ms: Count = 0

    @classmethod
    def of(cls, event: Event) -> "_Facts":
        try:
            return msgspec.convert(event.payload, cls)
        except msgspec.ValidationError:  # A faulty worker sent it.
            return cls()

    @property
    def holder(self) -> Holder:
        return Holder(self.requester, self.label, self.team, self.token_label, self.run_id)


class _Grant(msgspec.Struct, gc=False):
    """What is known of a lease that has not ended."""

    holder: Holder
    at: int
    request_id: str | None
    device_id: str | None = None
    local: bool = False
    recording_id: str | None = None


class PastIndex:
    def __init__(self, records: rows.Records, journal: Journal) -> None:
        self._records = records
        self._journal = journal
        self._ended, self._lanes, self._events = Table(10), Table(12), Table(10)
        self._ended_rows: dict[str, LeaseRow] = {}
        self._event_rows: dict[str, EventRow] = {}
        """Both by seq, in the order of the log."""
        self._latest_ending: dict[tuple[str | None, str], str] = {}
        """The key in `_ended_rows` for a worker's id and a lease's."""
        self._ended_on: dict[str, list[str]] = {}
        """The keys in `_ended_rows` for a device's key."""
        self._in_timeline: deque[tuple[int, str]] = deque()
        """When a lease ended, and its device's key."""
        self._grants: dict[str | None, dict[str, _Grant]] = {}
        """By worker, and then by lease."""
        self._local_grants: dict[str, str] = {}
        """The lease's id for a device's key."""
        self._complete_from: int | None = None
        self._leases_read = self._events_read = 0
        self.changes = Changes()
        self.changes.add(records.all_keys())

    async def read_log(self, now: Moment) -> None:
        """Take in the new events. If this is cancelled, the next call goes on from there."""
        last = self._journal.last_seq
        events, missing = await self._latest(
            _OF_LEASES, self._leases_read, last, _LEASE_EVENTS_READ
        )
        if missing is not None:
            self._grants.clear()  # Some of them ended in the gap.
            self._dropped_until(missing)
        for count, event in enumerate(events, 1):
            self._add_lease_event(event, now)
            self._leases_read = event.seq
            if count % _EVENTS_PER_SLICE == 0:
                await asyncio.sleep(0)
        self._leases_read = last
        events, _ = await self._latest(_NOTABLE, self._events_read, last, EVENTS_KEPT)
        for count, event in enumerate(events, 1):
            self._add_event(event, now)
            self._events_read = event.seq
            if count % _EVENTS_PER_SLICE == 0:
                await asyncio.sleep(0)
        self._events_read = last
        while self._in_timeline and self._in_timeline[0][0] < now.wall - TIMELINE_MS:
            self.changes.add([self._in_timeline.popleft()[1]])

    def refresh(self, key: str, now: Moment) -> None:
        self.changes.add(self._records.keys_under(key))
        if (lane := self._lane(key, now)) is None:
            self._lanes.discard(key)
        else:
            text = rows.joined(rows.name_text(lane.device), *map(rows.hold_text, lane.leases))
            self._lanes.put(key, rows.name_order(lane.device), text)

    async def search(self, words: Words) -> None:
        for table in (self._ended, self._lanes, self._events):
            await table.search(words)

    def read(self, params: ReadHistory, words: Words, now: Moment) -> History:
        return History(
            complete_from=self._complete_from,
            ended=self._ended.page(words, params.ended, self._ended_rows.get),
            timeline=self._lanes.page(words, params.timeline, lambda key: self._lane(key, now)),
            events=self._events.page(words, params.events, self._event_rows.get),
        )

    async def _latest(
        self, names: Sequence[str], after: int, last: int, most: int
    ) -> tuple[list[Event], int | None]:
        """The latest `most` such events, oldest first. If any after `after` may be missing, also
        the time from which none is."""
        oldest = self._journal.history(after=after, through=last, limit=1)
        if not oldest:
            return [], None
        found: list[Event] = []
        for through in range(last, oldest[0].seq - 1, -_SEQS_PER_SLICE):
            start = max(through - _SEQS_PER_SLICE, after)
            found += reversed(
                self._journal.history(
                    after=start, through=through, names=names, limit=_SEQS_PER_SLICE
                )
            )
            if len(found) > most:
                return found[most - 1 :: -1], found[most].timestamp
            await asyncio.sleep(0)
        was_pruned = oldest[0].seq > after + 1
        return found[::-1], oldest[0].timestamp if was_pruned else None

    def _add_lease_event(self, event: Event, now: Moment) -> None:
        facts = _Facts.of(event)
        if event.event == "worker.removed":
            self._worker_removed(event, facts, now)
        elif facts.lease_id is None:
            return
        elif event.event in _GRANTS:
            self._granted(event, facts, facts.lease_id)
        elif event.event in _ENDINGS:
            grant = self._grants.get(facts.worker_id, {}).pop(facts.lease_id, None)
            self._add_ended(str(event.seq), event.timestamp, facts, grant, now)
        else:
            self._recording_removed(facts.worker_id, facts.lease_id)

    def _granted(self, event: Event, facts: _Facts, lease_id: str) -> None:
        grants = self._grants.setdefault(facts.worker_id, {})
        new = _Grant(facts.holder, event.timestamp, facts.request_id)
        grant = grants.setdefault(lease_id, new)
        if len(grants) > _GRANTS_KEPT_PER_WORKER:
            del grants[next(iter(grants))]
        if event.event == "request.granted":
            grant.holder = facts.holder  # The gateway's word counts, as it does while it is held.
            return
        grant.device_id, grant.recording_id = facts.device_id, facts.recording_id
        grant.local = facts.worker_id is not None and not facts.dispatched
        if grant.local and facts.device_id:
            key = device_key(facts.worker_id, facts.device_id)
            self._local_grants[key] = lease_id
            self.changes.add([key])

    def _worker_removed(self, event: Event, facts: _Facts, now: Moment) -> None:
        """It will never report the end of its leases."""
        for lease_id, grant in self._grants.pop(facts.worker_id, {}).items():
            ending = _Facts(lease_id, None, grant.device_id, facts.worker_id)
            ending = replace(ending, reason="worker-removed", held_ms=event.timestamp - grant.at)
            self._add_ended(f"{event.seq} {lease_id}", event.timestamp, ending, grant, now)

    def _recording_removed(self, worker_id: str | None, lease_id: str) -> None:
        if grant := self._grants.get(worker_id, {}).get(lease_id):
            grant.recording_id = None
        elif key := self._latest_ending.get((worker_id, lease_id)):
            self._put_ended(key, replace(self._ended_rows[key], recording_id=None))

    def _add_ended(
        self, key: str, at: int, facts: _Facts, grant: _Grant | None, now: Moment
    ) -> None:
        if not (facts.lease_id and facts.device_id):
            return
        row = LeaseRow(
            id=facts.lease_id,
            state="ended",
            holder=grant.holder if grant else facts.holder,
            device=self._device_name(facts, facts.device_id, now),
            granted_at=max(at - facts.held_ms, 0),
            request_id=grant.request_id if grant else None,
            ended_at=at,
            end_reason="released" if facts.reason == "explicit" else facts.reason or "ended",
            local=bool(grant and grant.local),
            recording_id=grant.recording_id if grant else facts.recording_id,
        )
        on = _key_of(row.device)
        self._latest_ending[facts.worker_id, row.id] = key
        self._ended_on.setdefault(on, []).append(key)
        self._local_grants.pop(on, None)
        if at >= now.wall - TIMELINE_MS:
            self._in_timeline.append((at, on))
        self._put_ended(key, row)
        if len(self._ended_rows) > ENDED_KEPT:
            self._drop_oldest()

    def _put_ended(self, key: str, row: LeaseRow) -> None:
        self._ended_rows[key] = row
        self._ended.put(key, -(row.ended_at or 0), rows.lease_text(row))
        self.changes.add([_key_of(row.device)])

    def _drop_oldest(self) -> None:
        key = next(iter(self._ended_rows))
        row = self._ended_rows.pop(key)
        on, lease = _key_of(row.device), (_worker_of(row.device), row.id)
        self._ended.discard(key)
        if self._latest_ending.get(lease) == key:
            del self._latest_ending[lease]
        self._ended_on[on].remove(key)
        if not self._ended_on[on]:
            del self._ended_on[on]
        if len(self._in_timeline) > ENDED_KEPT:
            self._in_timeline.popleft()
        self.changes.add([on])
        self._dropped_until(row.ended_at or 0)

    def _dropped_until(self, time: int) -> None:
        self._complete_from = max(self._complete_from or 0, time)

    def _lane(self, key: str, now: Moment) -> Lane | None:
        latest = map(self._ended_rows.__getitem__, self._ended_on.get(key, [])[-LEASES_PER_LANE:])
        leases = [row for row in latest if (row.ended_at or 0) >= now.wall - TIMELINE_MS]
        omitted = leases.pop(0).ended_at if len(leases) == LEASES_PER_LANE else None
        device = rows.device_row(self._records, key, now)
        if device and device.lease:
            # Without what a renewal changes, so that a renewal does not change the answer.
            leases.append(replace(device.lease, ttl_ms=None, ttl_deadline=None))
        elif device and device.held_by == "local":
            leases += self._local_lease(key, device.device)
        return Lane(leases[-1].device, leases, omitted) if leases else None

    def _local_lease(self, key: str, device: DeviceName) -> list[LeaseRow]:
        """Only the worker's events say who has a device that was leased on the worker itself."""
        lease_id = self._local_grants.get(key, "")
        grant = self._grants.get(_worker_of(device), {}).get(lease_id)
        if grant is None:
            return []
        row = LeaseRow(
            id=lease_id, state="live", holder=grant.holder, device=device, granted_at=grant.at
        )
        return [replace(row, local=True)]

    def _add_event(self, event: Event, now: Moment) -> None:
        facts, key = _Facts.of(event), str(event.seq)
        holder, worker = self._holder(facts), self._records.worker_name(facts.worker_id)
        details = [
            self._device_name(facts, facts.device_id, now).name if facts.device_id else None,
            worker.label if worker else None,
            None if facts.device_id else facts.platform or facts.role,
            None if holder else facts.token_label,
            facts.name,
            "released" if facts.reason == "explicit" else facts.reason or facts.cause,
        ]
        row = self._event_rows[key] = EventRow(
            seq=event.seq,
            timestamp=event.timestamp,
            event=event.event,
            holder=holder,
            details=list(filter(None, details)),
        )
        names = [row.event, *row.details, *(rows.holder_words(holder) if holder else ())]
        ids = [facts.lease_id, facts.request_id, facts.device_id, facts.worker_id]
        self._events.put(key, (-event.timestamp, -event.seq), Text.of(names, ids))
        if len(self._event_rows) > EVENTS_KEPT:
            self._events.discard(oldest := next(iter(self._event_rows)))
            del self._event_rows[oldest]

    def _holder(self, facts: _Facts) -> Holder | None:
        """Many events of a lease have only its id."""
        lease_id = facts.lease_id or ""
        if grant := self._grants.get(facts.worker_id, {}).get(lease_id):
            return grant.holder
        if key := self._latest_ending.get((facts.worker_id, lease_id)):
            return self._ended_rows[key].holder
        return facts.holder if facts.requester else None

    def _device_name(self, facts: _Facts, device_id: str, now: Moment) -> DeviceName:
        udid, platform, model = facts.udid or "", facts.platform or "device", facts.model
        key = device_key(facts.worker_id, device_id)
        if model is None and (device := self._records.device_by_key(key, now)):
            udid, platform, model = device.driver_device_id, device.spec.platform, device.spec.model
        worker = self._records.worker_name(facts.worker_id)
        return rows.device_name(device_id, udid, platform, model or platform, worker)


def _key_of(device: DeviceName) -> str:
    return device_key(_worker_of(device), device.id)


def _worker_of(device: DeviceName) -> str | None:
    return device.worker.id if device.worker else None
