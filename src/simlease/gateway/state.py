"""What a gateway stores, which is what only it knows, and the effects that its decisions ask for.

These records are a stored format: a field may be added with a default, and any other change
needs a migration.
"""

from typing import NamedTuple

from simlease.contract import fleet
from simlease.contract.records import EndReason, Record
from simlease.pool.state import Source, StoredRequest


class StoredWorker(Record, frozen=True, kw_only=True):
    id: str
    label: str
    token_ids: tuple[str, ...]
    drained: bool = False
    platforms: tuple[str, ...] = ()
    """So that, after a restart, requests wait for a worker that has not dialled in yet."""
    seen_at: int


class StoredDispatch(Record, frozen=True, kw_only=True):
    """Stored before it is sent, and kept until the worker has granted, refused or dropped it."""

    id: str
    worker_id: str
    lease_id: str
    source: Source
    abandoned: bool = False

    @property
    def request_id(self) -> str:
        return request_of(self.id)


def request_of(dispatch_id: str) -> str:
    return dispatch_id.partition(".")[0]


class Placement(Record, frozen=True):
    """Where a lease with a chosen id is, or was. Any other lease's id starts with its worker's."""

    lease_id: str
    worker_id: str
    owner: str
    reason: EndReason | None = None
    unconfirmed: StoredDispatch | None = None
    """The dispatch of a hosted lease, until its caller is about to be told."""
    retained: bool = False
    """Its allocate asked that `close` should not release it."""
    closed: bool = False
    """Its holder was told that `close` has released it, which the front has yet to do."""
    plain: bool = False
    """Its id is its requester, as a hosted lease's is, and yet it is not hosted."""
    worker_removed: bool = False
    """It left the index because its worker was removed, so it may still be live."""


class LastHeard(Record, frozen=True):
    """A lease as it was first reported, which stands for it until its worker reports again."""

    worker_id: str
    owner: str
    holding: fleet.Holding


class Stored(NamedTuple):
    workers: list[StoredWorker]
    requests: list[StoredRequest]
    dispatches: list[StoredDispatch]
    placements: list[Placement]
    leases: list[LastHeard]


class Send(NamedTuple):
    """Only on the link that it was decided for: a later link's first report has judged it lost."""

    worker_id: str
    link: int
    owner: str
    dispatch: fleet.Dispatch


class Recall(NamedTuple):
    worker_id: str
    link: int
    abandon: fleet.Abandon


Effect = Send | Recall
