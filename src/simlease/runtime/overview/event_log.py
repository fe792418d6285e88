"""Reads some kinds of event out of the log, which on a gateway has its workers' events too.

The log is searched by name, so renewals take no place among those that are kept.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import Annotated

import msgspec

from simlease.contract.events import Event
from simlease.contract.journal import Journal
from simlease.contract.messages import Count
from simlease.contract.overview import DeviceName, Holder, device_key
from simlease.contract.records import Record
from simlease.core.outcome import Moment
from simlease.runtime.overview import rows

_SEQS_PER_SLICE = 500
_EVENTS_PER_SLICE = 50

_Text = Annotated[str, msgspec.Meta(max_length=4_096)]


class Facts(Record, frozen=True):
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
    controller: _Text | None = None
    reason: _Text | None = None
    cause: _Text | None = None
    recording_id: _Text | None = None
    dispatched: bool = True
    held_ms: Count = 0

    @classmethod
    def of(cls, event: Event) -> "Facts":
        try:
            return msgspec.convert(event.payload, cls)
        except msgspec.ValidationError:  # A faulty worker sent it.
            return cls()

    @property
    def holder(self) -> Holder:
        return Holder(self.requester, self.label, self.team, self.token_label, self.run_id)

    @property
    def why(self) -> str | None:
        return "released" if self.reason == "explicit" else self.reason or self.cause

    def device_name(self, records: rows.Records, now: Moment) -> DeviceName | None:
        """Only the end of a lease names its device, which may have been deleted since."""
        if not self.device_id:
            return None
        udid, platform, model = self.udid or "", self.platform or "device", self.model
        key = device_key(self.worker_id, self.device_id)
        if model is None and (device := records.device_by_key(key, now)):
            udid, platform, model = device.driver_device_id, device.spec.platform, device.spec.model
        worker = records.worker_name(self.worker_id)
        return rows.device_name(self.device_id, udid, platform, model or platform, worker)


class LogReader:
    """Reads the latest `most` events with these names, and later those that have come since."""

    def __init__(self, journal: Journal, names: Sequence[str], most: int) -> None:
        self._journal = journal
        self._names = names
        self._most = most
        self._after = 0

    async def read(
        self,
        last: int,
        on_event: Callable[[Event], None],
        on_gap: Callable[[int], None] = lambda time: None,
    ) -> None:
        """Up to the seq `last`, oldest first. After a cancelled call, the next one goes on.

        If events have been skipped or pruned, `on_gap` first gets the time from which none has.
        """
        events, complete_from = await self._latest(last)
        if complete_from is not None:
            on_gap(complete_from)
        for count, event in enumerate(events, 1):
            on_event(event)
            self._after = event.seq
            if count % _EVENTS_PER_SLICE == 0:
                await asyncio.sleep(0)
        self._after = last

    async def _latest(self, last: int) -> tuple[list[Event], int | None]:
        oldest = self._journal.history(after=self._after, through=last, limit=1)
        if not oldest:
            return [], None
        found: list[Event] = []
        for through in range(last, oldest[0].seq - 1, -_SEQS_PER_SLICE):
            after = max(through - _SEQS_PER_SLICE, self._after)
            found += reversed(
                self._journal.history(
                    after=after, through=through, names=self._names, limit=_SEQS_PER_SLICE
                )
            )
            if len(found) > self._most:
                return found[self._most - 1 :: -1], found[self._most].timestamp
            await asyncio.sleep(0)
        was_pruned = oldest[0].seq > self._after + 1
        return found[::-1], oldest[0].timestamp if was_pruned else None
