"""What a gateway stores, and the effects that its decisions ask for.

These records are a stored format: a field may be added with a default, and any other change
needs a migration.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import field

from simlease.contract import fleet
from simlease.contract.journal import Journal
from simlease.contract.records import EndReason, Record, Spec
from simlease.core.state import DriverKey, StoredBaseline, StoredRequest, load_requests

KNOWN_DEVICE = "known-device.v1"
REMOVED_DISPATCH = "removed-dispatch.v1"


class StoredWorker(Record, frozen=True, kw_only=True):
    id: str
    label: str
    token_ids: tuple[str, ...]
    drained: bool = False
    platforms: tuple[str, ...] = ()
    """Stored so that after a restart, requests wait for a worker that has not reconnected yet."""
    seen_at: int


class StoredDispatch(Record, frozen=True, kw_only=True):
    """Stored before it is sent, and kept until the worker has granted, refused or dropped it."""

    id: str
    worker_id: str
    lease_id: str
    driver: DriverKey = field(name="source")
    abandoned: bool = False
    member: int | None = None
    """Which member of a group it is for. It is kept until all members have been granted."""

    @property
    def kind(self) -> str:
        return "dispatch" if self.member is None else "group-dispatch"

    @property
    def request_id(self) -> str:
        return request_of(self.id)


def request_of(dispatch_id: str) -> str:
    return dispatch_id.partition(".")[0]


class LeaseLocation(Record, frozen=True):
    """Where a lease with a chosen id is, or was. Any other lease's id starts with its worker's."""

    lease_id: str
    worker_id: str
    owner: str
    reason: EndReason | None = None
    unconfirmed: StoredDispatch | None = None
    """The dispatch of a hosted lease, until the allocate is answered. A restart abandons it."""
    retained: bool = False
    """Its allocate asked that `close` should not release it."""
    closed: bool = False
    """Its holder was told that `close` released it, so a restart must still release it."""
    plain: bool = False
    """Its id is its requester, as a hosted lease's is, and yet it is not hosted."""
    worker_removed: bool = False
    """It left the index because its worker was removed, so it may still be live."""


class StoredLeaseReport(Record, frozen=True):
    """A lease as it was first reported. After a restart it is shown until its worker is back."""

    worker_id: str
    owner: str
    report: fleet.LeaseReport = field(name="holding")


class StoredDevice(Record, frozen=True):
    """That a worker has a device. After a restart it is shown until that worker is back."""

    worker_id: str
    id: str
    name: str
    spec: Spec


class Stored(NamedTuple):
    workers: list[StoredWorker]
    requests: list[StoredRequest]
    dispatches: list[StoredDispatch]
    locations: list[LeaseLocation]
    leases: list[StoredLeaseReport]
    baselines: list[StoredBaseline]
    devices: list[StoredDevice]
    removed_dispatches: Sequence[StoredDispatch] = ()

    @classmethod
    def load(cls, journal: Journal) -> "Stored":
        dispatches = ("dispatch", "group-dispatch")
        return cls(
            journal.load("worker", StoredWorker),
            load_requests(journal),
            [each for kind in dispatches for each in journal.load(kind, StoredDispatch)],
            journal.load("placed", LeaseLocation),
            journal.load("held", StoredLeaseReport),
            journal.load("baseline", StoredBaseline),
            journal.load(KNOWN_DEVICE, StoredDevice),
            journal.load(REMOVED_DISPATCH, StoredDispatch),
        )


class SendDispatch(NamedTuple):
    """Sent only on the link that it was planned for, since a later link counts it as lost."""

    worker_id: str
    link: int
    owner: str
    dispatch: fleet.Dispatch
    copy: fleet.BaselineCopy | None = None
    """A baseline that the worker must be sent first."""


class SendAbandon(NamedTuple):
    worker_id: str
    link: int
    abandon: fleet.Abandon


class SendRenew(NamedTuple):
    """For a group's member, while the others are not ready."""

    worker_id: str
    link: int
    lease_id: str


class DropBaseline(NamedTuple):
    worker_id: str
    link: int
    baseline_id: str


Effect = SendDispatch | SendAbandon | SendRenew | DropBaseline
