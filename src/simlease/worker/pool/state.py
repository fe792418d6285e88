"""What a pool stores, and the effects that it asks of its worker.

These records are a stored format: a field may be added with a default, and any other change
needs a migration of the database.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import field

from simlease.contract.driver import Handle, Kind, Setup
from simlease.contract.fleet import BaselineCopy
from simlease.contract.records import (
    BaselineVersion,
    DeviceState,
    EndReason,
    ExposedPort,
    Notice,
    Record,
    Spec,
)
from simlease.core.state import DriverKey, StoredBaseline, StoredRequest

Step = Literal["create", "start", "verify", "restart", "reset", "repair", "stop", "destroy"]
"""`verify` restarts a device unless it runs. `repair` restarts it, and resets it if it is dirty."""


class StoredDevice(Record, frozen=True, kw_only=True):
    handle: Handle
    kind: Kind
    fixed: bool
    """It exists without simlease, which never creates or destroys it."""
    state: DeviceState
    since: int
    step: Step | None = None
    revision: int = field(default=0, name="turn")
    """Grows with each change, so that the late result of an earlier step can be ignored."""
    up: bool = False
    """It may be running, and so takes a running slot."""
    lease_id: str | None = None
    dirty: int | None = None
    """The fence of the last lease, until a reset has succeeded. 0 if it needs the reset only
    because it is to have another baseline or other options."""
    retired: bool = field(default=False, name="doomed")
    """It is never granted again, and is destroyed once it is free."""
    failures: int = 0
    cause: str | None = None
    retry_at: int | None = None
    origin: Literal["warm", "booted", "provisioned"] = "warm"
    memory_bytes: int = 0
    """What it takes while it runs. It is stored, since a restart comes before any offer."""

    @property
    def id(self) -> str:
        return self.handle.id

    @property
    def driver(self) -> DriverKey:
        return DriverKey.of(self.kind.spec)

    @property
    def name(self) -> str:
        return self.handle.name or self.handle.id

    @property
    def is_slim(self) -> bool:
        """It was started slim, or will be, and is not known to have come up full."""
        return self.kind.spec.mode is not None and self.handle.not_slim is None

    @property
    def at_rest(self) -> bool:
        return self.step is None and self.retry_at is None


class StoredLease(Record, frozen=True, kw_only=True):
    id: str
    request_id: str
    owner: str
    requester: str
    chosen: bool
    hosted: bool = False
    label: str | None = None
    team: str | None = None
    token_label: str | None = None
    run_id: str | None = None
    recording_id: str | None = None
    device_id: str
    fence: int
    ttl_ms: int
    deadline: int
    hold_until: int | None = None
    """No renewal moves the deadline past this."""
    warn_at: int | None = None
    """When its holder is told of that, until it has been."""
    granted_at: int
    renewed_at: int
    notices: tuple[Notice, ...] = ()
    """The latest few notices."""
    noticed: int = 0
    """How many notices there have been in all."""
    delivered: int = 0
    """How many of them the holder has received."""
    exposed: tuple[ExposedPort, ...] = ()
    baseline: BaselineVersion | None = None
    controller: str | None = None
    """Who has taken control of the device in the live view."""

    def capped(self, deadline: int) -> int:
        return min(deadline, self.hold_until or deadline)

    def notices_after(self, count: int) -> list[Notice]:
        return list(self.notices[count - self.noticed :]) if count < self.noticed else []


class StoredCopy(Record, frozen=True):
    copy: BaselineCopy
    owner_prefix: str
    """That of the gateway whose baseline it is. Empty for this worker's own."""


class LearnedKind(Record, frozen=True):
    """A kind of device, with its setup, that was leased in the last day."""

    key: str
    spec: Spec
    setup: Setup
    owner_prefix: str = ""
    """That of its baseline's copy."""
    peaks: tuple[tuple[int, int], ...] = ()
    """Hours since 1970, each with the most leases that there were at once."""
    leases: int = 0
    paused: bool = False
    """By a cleanup, until its next lease."""


class EndedLease(Record, frozen=True):
    id: str
    owner: str
    device_id: str
    reason: EndReason


class Stored(NamedTuple):
    """All that a pool needs to carry on after a restart."""

    devices: list[StoredDevice]
    leases: list[StoredLease]
    requests: list[StoredRequest]
    fence: int
    copies: Sequence[StoredCopy] = ()
    baselines: Sequence[StoredBaseline] = ()
    learned: Sequence[LearnedKind] = ()


class RunStep(NamedTuple):
    """Run `device.step`, and cancel whatever else is running on that device."""

    device: StoredDevice


class Probe(NamedTuple):
    device: StoredDevice


class EndResources(NamedTuple):
    """End whatever the holder of the lease with this fence still has running."""

    fence: int


class ExposeAgain(NamedTuple):
    """The lease's device or this daemon has restarted, which undid its exposed ports."""

    lease_id: str


class StartRecording(NamedTuple):
    lease_id: str


class DeleteCopy(NamedTuple):
    baseline_id: str


Effect = RunStep | Probe | EndResources | ExposeAgain | StartRecording | DeleteCopy
