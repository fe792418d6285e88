"""Events: what happened, published only after the change that they report is stored."""

from typing import Any, Literal, NamedTuple

from simlease.contract.records import Record

EventName = Literal[
    "lease.requested",
    "lease.queued",
    "lease.granted",
    "lease.renewed",
    "lease.released",
    "lease.expired",
    "lease.rejected",
    "lease.declined",
    "lease.hold-ending",
    "lease.control-taken",
    "lease.control-returned",
    "lease.long-wait-detected",
    "baseline.saved",
    "baseline.removed",
    "baseline.stale",
    "recording.removed",
    "component.install-started",
    "component.installed",
    "component.install-failed",
    "component.removed",
    "queue.changed",
    "capacity.changed",
    "warm-pool.target-missed",
    "memory.pressure-changed",
    "config.changed",
    "request.dispatched",
    "request.granted",
    "worker.connected",
    "worker.disconnected",
    "worker.rejected",
    "worker.removed",
    "worker.drain-started",
    "worker.drain-ended",
    "device.provisioned",
    "device.ready",
    "device.slimmed",
    "device.slim-failed",
    "device.reclaimed",
    "device.shutdown",
    "device.deleted",
    "device.quarantined",
    "device.quarantine-recovered",
    "device.quarantine-abandoned",
    "device.quarantine-stranded",
    "device.crash-detected",
    "device.recovered",
    "device.recovery-failed",
    "device.orphan-purged",
    "device.enrolled",
    "device.absence-detected",
    "device.returned",
    "token.created",
    "token.revoked",
    "cleanup.executed",
    "daemon.started",
    "daemon.stopping",
    "daemon.woke",
    "daemon.took-over",
    "daemon.respawned",
]


class PendingEvent(NamedTuple):
    """An event before the journal has numbered and dated it."""

    event: EventName
    payload: dict[str, Any]


class Event(Record, frozen=True):
    id: str
    seq: int
    timestamp: int
    event: str
    payload: dict[str, Any]
    module: str


class RepeatedEvent(Event, frozen=True):
    """A worker's event that another gateway of the same store has published already."""
