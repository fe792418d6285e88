"""The leases that have ended, put together from the events of their grants and their ends."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from simlease.contract.events import Event
from simlease.contract.overview import DeviceName, Holder, LeaseRow, device_key
from simlease.core.outcome import Moment
from simlease.runtime.overview import rows
from simlease.runtime.overview.event_log import Facts
from simlease.runtime.overview.table import Table

ENDED_KEPT = 10_000

_GRANTS = ("lease.granted", "request.granted")
_ENDINGS = ("lease.released", "lease.expired")
LEASE_EVENTS = (*_GRANTS, *_ENDINGS, "recording.removed", "worker.removed")
_GRANTS_KEPT_PER_WORKER = 50_000


class _Grant(msgspec.Struct, gc=False):
    """What is known of a lease that has not ended."""

    holder: Holder
    at: int
    request_id: str | None
    device_id: str | None = None
    local: bool = False
    recording_id: str | None = None


class EndedLeases:
    def __init__(self, records: rows.Records, on_change: Callable[[str], None]) -> None:
        """`on_change` gets the key of each device whose leases have changed."""
        self.table = Table(10)
        self.by_key: dict[str, LeaseRow] = {}
        """Oldest first. A key is the seq of the ending, since a chosen id can be used again."""
        self.complete_from: int | None = None
        self._records = records
        self._on_change = on_change
        self._key_by_lease: dict[tuple[str | None, str], str] = {}
        """By the ids of the worker and the lease."""
        self._keys_by_device: dict[str, list[str]] = {}
        self._grants: dict[str | None, dict[str, _Grant]] = {}
        """By worker, and then by lease."""
        self._local_lease_by_device: dict[str, str] = {}

    def add(self, event: Event, now: Moment) -> None:
        facts = Facts.of(event)
        if event.event == "worker.removed":
            self._worker_removed(event, facts, now)
        elif facts.lease_id is None:
            return
        elif event.event in _GRANTS:
            self._granted(event, facts, facts.lease_id)
        elif event.event in _ENDINGS:
            grant = self._grants.get(facts.worker_id, {}).pop(facts.lease_id, None)
            self._ended(str(event.seq), event.timestamp, facts, grant, now)
        else:
            self._recording_removed(facts.worker_id, facts.lease_id)

    def missed_until(self, time: int) -> None:
        self._grants.clear()  # Some of them have ended unseen.
        self.complete_from = max(self.complete_from or 0, time)

    def latest_on(self, key: str, most: int) -> list[LeaseRow]:
        return [self.by_key[each] for each in self._keys_by_device.get(key, [])[-most:]]

    def local_lease_on(self, device: DeviceName) -> LeaseRow | None:
        """Only the worker's events say who has a device that was leased on the worker itself."""
        lease_id = self._local_lease_by_device.get(_key_of(device), "")
        if (grant := self._grants.get(_worker_of(device), {}).get(lease_id)) is None:
            return None
        return LeaseRow(
            id=lease_id,
            state="live",
            holder=grant.holder,
            device=device,
            granted_at=grant.at,
            local=True,
        )

    def holder_in(self, facts: Facts) -> Holder | None:
        """Many events of a lease have only its id."""
        lease_id = facts.lease_id or ""
        if grant := self._grants.get(facts.worker_id, {}).get(lease_id):
            return grant.holder
        if key := self._key_by_lease.get((facts.worker_id, lease_id)):
            return self.by_key[key].holder
        return facts.holder if facts.requester else None

    def _granted(self, event: Event, facts: Facts, lease_id: str) -> None:
        grants = self._grants.setdefault(facts.worker_id, {})
        grant = grants.setdefault(lease_id, _Grant(facts.holder, event.timestamp, facts.request_id))
        if len(grants) > _GRANTS_KEPT_PER_WORKER:
            del grants[next(iter(grants))]
        if event.event == "request.granted":
            grant.holder = facts.holder  # The gateway's word counts, as it does while it is held.
            return
        grant.device_id, grant.recording_id = facts.device_id, facts.recording_id
        grant.local = facts.worker_id is not None and not facts.dispatched
        if grant.local and facts.device_id:
            key = device_key(facts.worker_id, facts.device_id)
            self._local_lease_by_device[key] = lease_id
            self._on_change(key)

    def _worker_removed(self, event: Event, facts: Facts, now: Moment) -> None:
        """It will never report the end of its leases."""
        for lease_id, grant in self._grants.pop(facts.worker_id, {}).items():
            ending = Facts(
                lease_id=lease_id,
                device_id=grant.device_id,
                worker_id=facts.worker_id,
                reason="worker-removed",
                held_ms=event.timestamp - grant.at,
            )
            self._ended(f"{event.seq} {lease_id}", event.timestamp, ending, grant, now)

    def _recording_removed(self, worker_id: str | None, lease_id: str) -> None:
        if grant := self._grants.get(worker_id, {}).get(lease_id):
            grant.recording_id = None
        elif key := self._key_by_lease.get((worker_id, lease_id)):
            self._put(key, replace(self.by_key[key], recording_id=None))

    def _ended(self, key: str, at: int, facts: Facts, grant: _Grant | None, now: Moment) -> None:
        device = facts.device_name(self._records, now)
        if not (facts.lease_id and device):
            return
        row = LeaseRow(
            id=facts.lease_id,
            state="ended",
            holder=grant.holder if grant else facts.holder,
            device=device,
            granted_at=max(at - facts.held_ms, 0),
            request_id=grant.request_id if grant else None,
            ended_at=at,
            end_reason=facts.why or "ended",
            local=bool(grant and grant.local),
            recording_id=grant.recording_id if grant else facts.recording_id,
        )
        self._key_by_lease[_worker_of(device), row.id] = key
        self._keys_by_device.setdefault(_key_of(device), []).append(key)
        self._local_lease_by_device.pop(_key_of(device), None)
        self._put(key, row)
        if len(self.by_key) > ENDED_KEPT:
            self._drop(next(iter(self.by_key)))

    def _put(self, key: str, row: LeaseRow) -> None:
        self.by_key[key] = row
        self.table.put(key, -(row.ended_at or 0), rows.lease_text(row))
        self._on_change(_key_of(row.device))

    def _drop(self, key: str) -> None:
        row = self.by_key.pop(key)
        device, lease = _key_of(row.device), (_worker_of(row.device), row.id)
        self.table.discard(key)
        if self._key_by_lease.get(lease) == key:
            del self._key_by_lease[lease]
        self._keys_by_device[device].remove(key)
        if not self._keys_by_device[device]:
            del self._keys_by_device[device]
        self.complete_from = max(self.complete_from or 0, row.ended_at or 0)
        self._on_change(device)


def _key_of(device: DeviceName) -> str:
    return device_key(_worker_of(device), device.id)


def _worker_of(device: DeviceName) -> str | None:
    return device.worker.id if device.worker else None
