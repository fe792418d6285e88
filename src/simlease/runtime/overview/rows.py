"""Makes rows from records, and says what the filter finds each by: every word that it shows."""

import functools
import re
from typing import Protocol

from simlease.contract.overview import (
    DeviceName,
    DeviceRow,
    Holder,
    LeaseRow,
    WorkerRow,
    device_key,
)
from simlease.contract.records import Baseline, Device, Lease, Waiting, Want, Worker, WorkerName
from simlease.core.outcome import Moment
from simlease.runtime.overview.table import Text

_GENERATED = re.compile(r"[0-9a-fA-F]{12}")
_RANDOM_PART = re.compile(r"[0-9a-f]{8,}")
_DIGITS = re.compile(r"\d+")
_HELD_BY = {"local": "held locally", "group": "set aside for a group"}


class Records(Protocol):
    """A worker's or a gateway's records, by the keys that its decisions touch."""

    def all_keys(self) -> list[str]:
        """With those under them, all workers and devices. A lease is found through its device."""

    def keys_under(self, key: str) -> list[str]:
        """For a worker's key, those of its devices, and of any lease whose device it left out."""

    def device_by_key(self, key: str, now: Moment) -> Device | None: ...

    def lease_by_key(self, key: str, now: Moment) -> Lease | None: ...

    def worker_by_key(self, key: str, now: Moment) -> Worker | None: ...

    def worker_name(self, worker_id: str | None) -> WorkerName | None: ...


def device_name(
    device_id: str, udid: str, platform: str, model: str, worker: WorkerName | None
) -> DeviceName:
    name = udid or device_id
    if not udid or _GENERATED.search(name):
        name = f"{model} {name[-4:]}"
    return DeviceName(
        id=device_id, name=name, udid=udid, platform=platform, model=model, worker=worker
    )


def name_order(name: DeviceName) -> str:
    return f"{natural(name.worker.label) if name.worker else ''} {natural(name.name)}"


@functools.lru_cache(maxsize=4_096)  # Devices repeat their worker's label, and workers their names.
def natural(name: str) -> str:
    """Sorts `mac-9` before `mac-10`."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(8), name.casefold())


def named_team(team: str | None) -> str | None:
    """None for a team that only stands for a token or the socket."""
    return None if team is None or team == "local" or team.startswith("tok_") else team


def device_row(records: Records, key: str, now: Moment) -> DeviceRow | None:
    if (device := records.device_by_key(key, now)) is None:
        return None
    lease = records.lease_by_key(device.lease_id, now) if device.lease_id else None
    spec, worker = device.spec, records.worker_name(device.worker_id)
    note = device.crash_cause or device.quarantine_cause or device.absent_reason or device.step
    return DeviceRow(
        device=device_name(device.id, device.driver_device_id, spec.platform, spec.model, worker),
        os=spec.os_version,
        state=_shown_state(device),
        drained=device.drained,
        note=None if device.unreachable else note,
        held_by=device.held_by,
        lease=_lease_row(lease, device, now) if lease else None,
    )


def lease_row(records: Records, key: str, now: Moment) -> LeaseRow | None:
    if (lease := records.lease_by_key(key, now)) is None:
        return None
    device = records.device_by_key(device_key(lease.worker_id, lease.device_id), now)
    return _lease_row(lease, device, now)


def worker_row(records: Records, key: str, now: Moment) -> WorkerRow | None:
    if (worker := records.worker_by_key(key, now)) is None:
        return None
    return WorkerRow(
        id=worker.id,
        label=worker.label,
        connection=worker.connection,
        drained=worker.drained,
        lease_count=worker.lease_count,
        platforms=worker.platforms,
        tags=worker.tags,
        version=worker.version,
        last_seen_at=None if worker.connection == "connected" else worker.last_seen_at,
    )


def holder_text(holder: Holder | Waiting) -> Text:
    team = named_team(holder.team)
    names = [
        holder.label,
        _RANDOM_PART.sub("", holder.requester_id or ""),
        team and f"team {team}",
        holder.token_label and f"token {holder.token_label}",
        holder.run_id and f"run {holder.run_id}",
    ]
    return Text.of(names, [holder.requester_id])


def name_text(name: DeviceName) -> Text:
    label, worker_id = (name.worker.label, name.worker.id) if name.worker else (None, None)
    return Text.of([name.name, name.platform, name.model, label], [name.id, name.udid, worker_id])


def joined(*texts: Text) -> Text:
    return Text(" ".join([text.names for text in texts]), " ".join([text.ids for text in texts]))


def hold_text(lease: LeaseRow) -> Text:
    """Of a lease, apart from its device."""
    names = [
        lease.state,
        lease.end_reason or "leased",
        lease.baseline and f"baseline {lease.baseline}",
        lease.crash_cause and f"crashed {lease.crash_cause}",
        lease.recording_id and "recording",
        _HELD_BY["local"] if lease.local else None,
    ]
    return joined(holder_text(lease.holder), Text.of(names, [lease.id, lease.request_id]))


def lease_text(lease: LeaseRow) -> Text:
    return joined(name_text(lease.device), hold_text(lease))


def device_text(row: DeviceRow, of_lease: Text | None) -> Text:
    drained = "drained" if row.drained else None
    own = Text.of([row.state, row.os, row.note, drained, row.held_by and _HELD_BY[row.held_by]])
    return joined(own, of_lease or name_text(row.device))


def worker_text(row: WorkerRow) -> Text:
    drained = "drained" if row.drained else None
    names = [row.label, row.connection, drained, row.version, *row.platforms, *row.tags]
    return Text.of(names, [row.id])


def waiting_text(row: Waiting, worker: WorkerName | None) -> Text:
    names = [
        *(word for want in dict.fromkeys([row.spec, *row.members]) for word in _want_words(want)),
        "waiting",
        row.stage,
        row.cause,
        row.reason,
        worker.label if worker else None,
        f"priority {row.priority}" if row.priority else None,
        "group" if row.members else None,
    ]
    return joined(holder_text(row), Text.of(names, [row.id]))


def baseline_text(row: Baseline) -> Text:
    names = ["baseline", row.name, named_team(row.team), row.platform, row.model, row.note]
    stale = row.stale_reason and f"stale {row.stale_reason}"
    return Text.of([*names, "shared" if row.shared else None, stale])


def _want_words(want: Want) -> list[str | None]:
    baseline = f"baseline {want.baseline.name}" if want.baseline else None
    return [want.platform, want.model, want.device_class, want.os_version, baseline, *want.requires]


def _shown_state(device: Device) -> str:
    """`ready` and `leased` only for a device that can be granted, or used by its holder."""
    if device.unreachable and device.state != "unknown":
        return "unreachable"
    if device.crash_cause:
        return "crashed"
    if device.stranded:
        return "stranded"
    return "drained" if device.drained and device.state == "ready" else device.state


def _lease_row(lease: Lease, device: Device | None, now: Moment) -> LeaseRow:
    known, hold_ms = not lease.time_left_unknown, lease.hold_remaining_ms
    return LeaseRow(
        id=lease.id,
        state=lease.state,
        holder=Holder(lease.requester_id, lease.label, lease.team, lease.token_label, lease.run_id),
        device=device_name(lease.device_id, lease.udid, lease.platform, lease.device, lease.worker),
        granted_at=lease.granted_at,
        request_id=lease.request_id,
        baseline=lease.baseline.name if lease.baseline else None,
        ttl_ms=lease.ttl_ms,
        ttl_deadline=lease.ttl_deadline if known else None,
        hold_deadline=now.wall + hold_ms if known and hold_ms else None,
        recording_id=lease.recording_id,
        crash_cause=device.crash_cause if device and not device.unreachable else None,
    )
