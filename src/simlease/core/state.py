"""A request as a worker or a gateway stores it.

This is a stored format: a field may be added with a default, and any other change needs a
migration.
"""

from typing import Any, Literal, NamedTuple

from msgspec import field

from simlease.contract.fleet import BaselineCopy
from simlease.contract.journal import Journal
from simlease.contract.records import BaselineVersion, Record, Spec, Want


class DriverKey(NamedTuple):
    """Names a driver. A platform may have two: one for virtual devices and one for phones."""

    platform: str
    physical: bool

    @classmethod
    def of(cls, wanted: Spec | Want) -> "DriverKey":
        return tuple.__new__(cls, (wanted.platform, wanted.physical))  # Half the cost of cls().


Demand = Want | tuple[Want, ...]
"""What a request asks for: one device, or each member of a group."""


class Download(Record, frozen=True):
    platform: str
    version: str

    def __str__(self) -> str:
        return f"{self.platform} {self.version}"


class StoredRequest(Record, frozen=True, kw_only=True):
    id: str
    arrival: int = field(name="ticket")
    """Counts up with each admitted request."""
    owner: str
    requester: str
    want: Want
    others: tuple[Want, ...] = ()
    """A group's members after the first."""
    ttl_ms: int
    created_at: int
    asked: int
    """When it was made, on the listening clock."""
    timeout_ms: int | None = None
    no_wait: bool = False
    chosen_id: str | None = None
    label: str | None = None
    team: str | None = None
    """If unset, the owner is a team of its own."""
    token_label: str | None = None
    run_id: str | None = None
    priority: int = 0
    holding: tuple[str, ...] = ()
    """The leases that its caller keeps while it waits."""
    max_hold_ms: int | None = None
    """The limit that a gateway sent with it."""
    key: str | None = None
    """The idempotency key."""
    dispatched: bool = False
    """A gateway sent it, so the gateway applies the requester's limit and watches the caller."""
    state: Literal["waiting", "granted", "failed", "cancelled"] = "waiting"
    away: bool = False
    """Its caller hung up and has not come back."""
    downloads: tuple[Download, ...] = ()
    """Until these are installed it stays out of the queue, so it holds up no other request."""
    waited_long: bool = False
    """Its `lease.long-wait-detected` has been emitted."""
    failures: int = 0
    settled: int | None = None
    """When it stopped waiting, on the listening clock."""
    lease_id: str | None = None
    other_lease_ids: tuple[str, ...] = ()
    error: dict[str, Any] | None = None

    @property
    def wants(self) -> tuple[Want, ...]:
        return (self.want, *self.others)

    @property
    def size(self) -> int:
        return 1 + len(self.others)

    @property
    def demand(self) -> Demand:
        return self.wants if self.others else self.want

    @property
    def lease_ids(self) -> tuple[str, ...]:
        return (self.lease_id, *self.other_lease_ids) if self.lease_id else ()

    @property
    def kind(self) -> str:
        """What 0.1.0 cannot serve is stored apart, or a 0.1.0 gateway that took over would grant
        one member of a group, or a device without what was asked for."""
        want = self.want
        is_newer = self.others or want.requires or want.options or want.baseline or want.mode
        return "request.v2" if is_newer or want.record else "request"

    def wait_times(self, placed: int | None, granted: int) -> dict[str, Any]:
        """For the event of its grant. `placed` is when a device was first set aside for it."""
        return {
            "queuedMs": max((granted if placed is None else placed) - self.asked, 0),
            "waitedMs": max(granted - self.asked, 0),
        }

    @property
    def event_fields(self) -> dict[str, object]:
        """What it asks for, as events show it."""
        return {
            "requestId": self.id,
            "requestSpec": self.want.shown(),
            "platform": self.want.platform,
            "count": self.size,
            "priority": self.priority,
        }


class StoredBaseline(Record, frozen=True, kw_only=True):
    """The latest version of a baseline. Its files are on workers."""

    latest: BaselineVersion
    copy: BaselineCopy
    shared: bool = False
    note: str | None = None
    saved_at: int

    @property
    def key(self) -> str:
        return f"{self.latest.team}/{self.latest.name}"


def load_requests(journal: Journal) -> list[StoredRequest]:
    return journal.load("request", StoredRequest) + journal.load("request.v2", StoredRequest)
