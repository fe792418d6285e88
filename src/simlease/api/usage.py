"""Reads the use of devices out of the event history, for `stats` and `metrics`."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

import msgspec

from simlease.contract.events import Event
from simlease.contract.journal import Journal
from simlease.contract.messages import Count
from simlease.contract.records import Lease, Record, Waiting

OTHERS = "(others)"
UNKNOWN = "(unknown)"
NONE = "(none)"
ENDINGS = ("lease.released", "lease.expired")

_NAMES = ("lease.requested", "lease.rejected", "lease.granted", "request.granted", *ENDINGS)
_PAGE = 500

_Text = Annotated[str, msgspec.Meta(max_length=512)]


class Use(Record, frozen=True):
    """What those events' payloads say. An older worker's have fewer fields."""

    platform: _Text = UNKNOWN
    requester: _Text = UNKNOWN
    team: _Text = UNKNOWN
    token_label: _Text | None = None
    label: _Text | None = None
    worker_id: _Text | None = None
    lease_id: _Text | None = None
    reason: _Text | None = None
    dispatched: bool = False
    queued_ms: Count | None = None
    waited_ms: Count | None = None
    held_ms: Count = 0

    @classmethod
    def of(cls, row: Lease | Waiting) -> "Use":
        return cls(
            platform=row.platform if isinstance(row, Lease) else row.spec.platform,
            requester=row.requester_id,
            team=row.team or UNKNOWN,
            token_label=row.token_label,
            label=row.label,
            worker_id=row.worker_id,
        )

    @property
    def is_own_team(self) -> bool:
        """Whether the token has no team, so that its id stands for one."""
        return self.team.startswith("tok_")

    @property
    def token(self) -> str:
        """The token's label, or failing that, what its team says about it."""
        named_by_team = self.is_own_team or self.team in ("local", UNKNOWN)
        return self.token_label or (self.team if named_by_team else NONE)

    @property
    def waits(self) -> tuple[int, int] | None:
        """Time queued, and total wait. None for a grant that the gateway also logged."""
        if self.queued_ms is None or self.waited_ms is None or (self.dispatched and self.worker_id):
            return None
        return self.queued_ms, self.waited_ms


async def read_uses(
    journal: Journal, after: int
) -> AsyncIterator[tuple[int, list[tuple[Event, Use]]]]:
    """Pages of events up to now, each with its last seq. Other tasks run between pages."""
    last = journal.last_seq
    while after < last:
        through = min(after + _PAGE, last)
        events = journal.history(after=after, through=through, names=_NAMES, limit=_PAGE)
        yield through, [(event, _use(event)) for event in events]
        after = through
        await asyncio.sleep(0)


def _use(event: Event) -> Use:
    try:
        return msgspec.convert(event.payload, Use)
    except msgspec.ValidationError:  # A faulty worker sent it.
        return Use()
