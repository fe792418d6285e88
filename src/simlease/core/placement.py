"""What the scheduler asks of a worker's or a gateway's way of placing requests."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from simlease.contract.errors import SimleaseError
from simlease.contract.records import RequestState, WaitCause, Want
from simlease.core.outcome import Moment
from simlease.core.state import Demand, DriverKey, StoredRequest

A = TypeVar("A")

ChangeLog = list[object]
"""What has changed since the last plan. Each table that a plan reads appends its own changes.

Only a few kinds of entry are looked at. Any other, whatever it is, just calls for a new plan.
"""

Scope = Demand | DriverKey | str
"""All requests with one demand, for one driver, or of one team."""


class Admitted(NamedTuple):
    """An entry of the change log: a new request has joined the queue."""

    request: StoredRequest


class Blocked(NamedTuple):
    """The request has to wait, and so does every later one in `scope`."""

    scope: Scope
    park: bool = False
    """Nothing but a change of the device that it names can unblock it."""
    set_aside: Any = None
    """The action that keeps what is free for a group, until the rest is free too."""


class Refusal(NamedTuple):
    reason: str
    """For the `lease.rejected` event."""
    error: SimleaseError


class Progress(NamedTuple):
    """How far a waiting request has come."""

    state: RequestState
    position: int | None = None
    eta_seconds: float | None = None
    worker_id: str | None = None


class Wait(NamedTuple):
    """Why a request waits. It names no team, token or label, since any agent may read it."""

    cause: WaitCause
    reason: str
    slots: int = 0
    """How many devices serve such requests at once, if the wait ends as holders release them."""


BEHIND_GROUP = "the free devices are set aside for a group that is ahead"


class Placement(Protocol[A]):
    """A plan is one walk of the queue. `A` is what the placement can do for a request."""

    def unsatisfiable(self, request: StoredRequest, now: Moment) -> Refusal | None:
        """Why the request could never be served."""

    def begin_plan(self, changes: Sequence[object], now: Moment) -> None: ...

    def plan(self, request: StoredRequest, now: Moment) -> A | Blocked | Refusal:
        """Can this request be placed? It changes no record, and starts nothing."""

    def apply(self, request: StoredRequest, action: A, now: Moment) -> Sequence[str]:
        """Carry out what was planned. Returns the leases' ids if that grants the request."""

    def end_plan(self, blocked: set[Scope], now: Moment) -> None: ...

    def continue_plan(
        self, changes: Sequence[object], blocked: set[Scope]
    ) -> list[tuple[StoredRequest, A]] | None:
        """The actions that bring the last plan up to date, or None if it takes a new plan."""

    def unplaced(self, request_ids: set[str]) -> Iterable[str]:
        """Those of the queued requests for which the plan has found nothing."""

    def withdraw(self, request: StoredRequest) -> None:
        """The request has failed or was cancelled."""

    def progress(self, request: StoredRequest, now: Moment) -> Progress: ...

    def why_waiting(self, request: StoredRequest) -> Wait: ...

    def leases_in_the_way(self, want: Want) -> Iterable[str | None]:
        """The leases whose end could free a device for `want`. None stands for anything else."""
