"""The index of what is now: devices, leases, waiters, workers and teams."""

import itertools
from typing import Any

from msgspec.structs import replace

from simlease.contract.overview import (
    DeviceRow,
    LeaseRow,
    Overview,
    Page,
    ReadOverview,
    TeamRow,
)
from simlease.contract.records import Baseline, Caller, DaemonInfo, Waiting
from simlease.core.outcome import Moment
from simlease.core.scheduler import Scheduler
from simlease.runtime.overview import rows
from simlease.runtime.overview.changes import Changes
from simlease.runtime.overview.table import Table, Text, Words, page_of

_STATES = (
    *("crashed", "leased", "stranded", "quarantined", "provisioning", "reclaiming", "ready"),
    *("drained", "absent", "shutdown", "deleted", "unreachable", "unknown"),
)
"""In the order in which devices are listed."""
_EXACT_PLACES = 100
_WAITERS_RECHECKED = 50
_SHORT_PAGE = 6


class CurrentIndex:
    def __init__(self, records: rows.Records, scheduler: Scheduler[Any, Any]) -> None:
        self._records = records
        self._scheduler = scheduler
        self._devices, self._workers, self._queue = Table(12), Table(10), Table(8)
        self._leases = {"live": Table(15), "unreachable": Table(5)}
        """The kind of a lease is its request, which the leases of a group share."""
        self._queue_by_age = Table(1)
        self._rechecked = 0
        self.changes = Changes()
        self.changes.add(records.all_keys())
        self.changes.add(scheduler.requests.waiting_ids())

    def refresh(self, key: str, now: Moment) -> None:
        """A key does not say what it is the key of, so each list is tried."""
        self._refresh_worker(key, now)
        self._refresh_device(key, now)
        self._put_lease(key, rows.lease_row(self._records, key, now))
        self._refresh_waiter(key, now)

    def recheck_queue(self) -> None:
        """A waiter's place and reason change without its record. So the head of the queue is
        indexed again for each read, and the rest a few at a time."""
        entries = self._queue.in_order
        if self._rechecked >= len(entries) - _EXACT_PLACES:
            self._rechecked = 0
        first = _EXACT_PLACES + self._rechecked
        self._rechecked += _WAITERS_RECHECKED
        due = entries[:_EXACT_PLACES] + entries[first : first + _WAITERS_RECHECKED]
        self.changes.add(entry.key for entry in due)

    async def search(self, words: Words) -> None:
        for table in (self._devices, *self._leases.values(), self._queue, self._workers):
            await table.search(words)

    def read(
        self, caller: Caller, params: ReadOverview, words: Words, daemon: DaemonInfo, now: Moment
    ) -> Overview:
        def device(key: str) -> DeviceRow | None:
            return rows.device_row(self._records, key, now)

        def lease(key: str) -> LeaseRow | None:
            if (row := rows.lease_row(self._records, key, now)) is None:
                return None
            size = sum(each.kinds[row.request_id or ""] for each in self._leases.values())
            return replace(row, group_size=size) if size > 1 else row

        oldest, states = self._queue_by_age.in_order[:1], self._devices.kinds
        return Overview(
            mode=daemon.mode,
            version=daemon.version,
            device_states={state: states[state] for state in _STATES if states[state]},
            connected_workers=self._workers.kinds["connected"],
            waiting_since=oldest[0].order if oldest else None,
            devices=self._devices.page(words, params.devices, device),
            leases=self._leases["live"].page(words, params.leases, lease),
            unreachable=self._leases["unreachable"].page(words, params.unreachable, lease),
            queue=self._queue.page(words, params.queue, lambda key: self._waiter(key, now)),
            workers=self._workers.page(
                words, params.workers, lambda key: rows.worker_row(self._records, key, now)
            ),
            teams=self._team_page(words, params.teams),
            baselines=self._baseline_page(caller, words, params.baselines),
        )

    def _refresh_worker(self, key: str, now: Moment) -> None:
        if (row := rows.worker_row(self._records, key, now)) is None:
            self._workers.discard(key)
            return
        order = row.connection == "connected", not row.drained, rows.natural(row.label)
        self._workers.put(key, order, rows.worker_text(row), row.connection)
        self.changes.add(self._records.keys_under(key))

    def _refresh_device(self, key: str, now: Moment) -> None:
        if (row := rows.device_row(self._records, key, now)) is None:
            self._devices.discard(key)
            return
        order = _STATES.index(row.state), rows.name_order(row.device)
        of_lease = rows.lease_text(row.lease) if row.lease else None
        self._devices.put(key, order, rows.device_text(row, of_lease), row.state)
        if row.lease:  # Its row says whether the device has crashed.
            self._put_lease(row.lease.id, row.lease, of_lease)

    def _put_lease(self, key: str, row: LeaseRow | None, text: Text | None = None) -> None:
        for state, table in self._leases.items():
            if row and row.state == state:
                order = not row.crash_cause, row.granted_at
                team = rows.named_team(row.holder.team)
                table.put(key, order, text or rows.lease_text(row), row.request_id, team)
            else:
                table.discard(key)

    def _refresh_waiter(self, key: str, now: Moment) -> None:
        if (row := self._waiter(key, now)) is None:
            self._queue.discard(key)
            self._queue_by_age.discard(key)
            return
        # Further back, places are estimates that change with every grant, and the rank does not.
        order = min(row.queue_position or 0, _EXACT_PLACES), self._scheduler.requests.rank(key)
        text = rows.waiting_text(row, self._records.worker_name(row.worker_id))
        self._queue.put(key, order, text, team=rows.named_team(row.team))
        self._queue_by_age.put(key, row.created_at, Text("", ""))

    def _waiter(self, key: str, now: Moment) -> Waiting | None:
        row = self._scheduler.requests.waiter(key, now)
        if row is None or not row.eta_seconds:
            return row
        # In steps of ten seconds, or every answer would differ from the last.
        return replace(row, eta_seconds=round(row.eta_seconds, -1) or None)

    def _team_page(self, words: Words, page: int) -> Page[TeamRow]:
        policies = self._scheduler.requests.team_policies

        def row(name: str) -> TeamRow:
            policy = policies.get(name)
            return TeamRow(
                name=name,
                lease_count=sum(each.teams[name] for each in self._leases.values()),
                waiting_count=self._queue.teams[name],
                weight=policy.weight if policy else None,
                max_leases=policy.max_leases if policy else None,
                max_waiting=policy.max_waiting if policy else None,
            )

        in_use = (table.teams for table in (*self._leases.values(), self._queue))
        names = sorted({*policies, *itertools.chain(*in_use)})
        found = [name for name in names if not words or Text.of(["team", name]).has(words)]
        return page_of(found, len(names), page, _SHORT_PAGE, row)

    def _baseline_page(self, caller: Caller, words: Words, page: int) -> Page[Baseline]:
        every = self._scheduler.baselines.listing(caller)
        found = [each for each in every if not words or rows.baseline_text(each).has(words)]
        return page_of(
            found, len(every), page, _SHORT_PAGE, lambda each: replace(each, worker_ids=[])
        )
