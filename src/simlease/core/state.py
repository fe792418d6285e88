"""A request as a worker or a gateway stores it.

This is a stored format: a field may be added with a default, and any other change needs a
migration.
"""

from typing import Any, Literal, NamedTuple

from msgspec import field

from simlease.contract.journal import Journal
from simlease.contract.records import Record, Spec, Want


class DriverKey(NamedTuple):
    """Names a driver. A platform may have two: one for virtual devices and one for phones."""

    platform: str
    physical: bool

    @classmethod
    def of(cls, wanted: Spec | Want) -> "DriverKey":
        return tuple.__new__(cls, (wanted.platform, wanted.physical))  # Half the cost of cls().


class StoredRequest(Record, frozen=True, kw_only=True):
    id: str
    arrival: int = field(name="ticket")
    """Counts up with each admitted request."""
    owner: str
    requester: str
    want: Want
    ttl_ms: int
    created_at: int
    asked: int
    """When it was made, on the listening clock."""
    timeout_ms: int | None = None
    no_wait: bool = False
    chosen_id: str | None = None
    label: str | None = None
    key: str | None = None
    """The idempotency key."""
    dispatched: bool = False
    """A gateway sent it, so the gateway applies the requester's limit and watches the caller."""
    state: Literal["waiting", "granted", "failed", "cancelled"] = "waiting"
    away: bool = False
    """Its caller hung up and has not come back."""
    failures: int = 0
    settled: int | None = None
    """When it stopped waiting, on the listening clock."""
    lease_id: str | None = None
    error: dict[str, Any] | None = None

    def wait_times(self, placed: int | None, granted: int) -> dict[str, Any]:
        """For the event of its grant. `placed` is when a device was first set aside for it."""
        return {
            "platform": self.want.platform,
            "queuedMs": max((granted if placed is None else placed) - self.asked, 0),
            "waitedMs": max(granted - self.asked, 0),
        }


def load_requests(journal: Journal) -> list[StoredRequest]:
    return journal.load("request", StoredRequest) + journal.load("group", StoredRequest)
