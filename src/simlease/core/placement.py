"""What the scheduler asks of a worker's or a gateway's way of placing requests."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from simlease.contract.errors import SimleaseError
from simlease.contract.records import RequestState, Want
from simlease.core.outcome import Moment
from simlease.core.state import DriverKey, StoredRequest

A = TypeVar("A")

ChangeLog = list[object]
"""What has changed since the last plan. Each table that a plan reads appends its own changes.

Only a few kinds of entry are looked at. Any other, whatever it is, just calls for a new plan.
"""


class Admitted(NamedTuple):
    """An entry of the change log: a new request has joined the queue."""

    request: StoredRequest


class Blocked(NamedTuple):
    """The request has to wait, and so does every later one for the same want or driver."""

    scope: Want | DriverKey
    park: bool = False
    """Nothing but a change of the device that it names can unblock it."""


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


class Placement(Protocol[A]):
    """A plan is one walk of the queue. `A` is what the placement can do for a request."""

    def unsatisfiable(self, want: Want, now: Moment) -> Refusal | None:
        """Why a new request could never be served."""

    def begin_plan(self, changes: Sequence[object], now: Moment) -> None: ...

    def plan(self, request: StoredRequest, now: Moment) -> A | Blocked | Refusal:
        """Can this request be placed? It changes no record, and starts nothing."""

    def apply(self, request: StoredRequest, action: A, now: Moment) -> str | None:
        """Carry out what was planned. Returns the lease's id if that grants the request."""

    def end_plan(self, blocked: set[Want | DriverKey], now: Moment) -> None: ...

    def continue_plan(
        self, changes: Sequence[object], blocked: set[Want | DriverKey]
    ) -> list[tuple[StoredRequest, A]] | None:
        """The actions that bring the last plan up to date, or None if it takes a new plan."""

    def unplaced(self, request_ids: set[str]) -> Iterable[str]:
        """Those of the queued requests for which the plan has found nothing."""

    def withdraw(self, request: StoredRequest) -> None:
        """The request has failed or was cancelled."""

    def progress(self, request: StoredRequest, now: Moment) -> Progress: ...

    def why_waiting(self, request: StoredRequest) -> str: ...
