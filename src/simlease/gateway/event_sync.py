"""Copies a worker's events into the gateway's history, once each."""

import contextlib
import re
from typing import Any

from msgspec.structs import replace

from simlease.contract import fleet, limits
from simlease.contract.events import Event
from simlease.contract.journal import Change, Journal
from simlease.contract.messages import FollowEvents
from simlease.contract.records import Caller
from simlease.gateway.fleet.state import request_of
from simlease.system.clocks import wall_ms
from simlease.uplink.calls import Remote, decode

_NAME = re.compile(r"[a-z][a-z.-]{0,63}")
_GATEWAYS_OWN = ("worker.", "request.")


def mark_start(journal: Journal, worker_id: str, last_seq: int) -> None:
    """Skip the events from before a worker joined. Call it before the worker's first dispatch."""
    if journal.find("cursor", worker_id, int) is None:
        journal.commit([_cursor(worker_id, last_seq)])


async def sync_events(
    remote: Remote, caller: Caller, journal: Journal, worker_id: str, prefix: str
) -> None:
    """Continues from the stored cursor, for as long as the link lasts."""
    await journal.settled()
    after = journal.find("cursor", worker_id, int)
    frames = remote.frames("relay_events", caller, FollowEvents(after))
    async with contextlib.aclosing(frames):
        async for frame in frames:
            batch = decode(frame.data, fleet.EventBatch)
            events = [_as_ours(event, batch, worker_id, prefix) for event in batch.events]
            if events:
                # In one write with the events, so that a crash neither repeats nor skips one.
                cursor = _cursor(worker_id, events[-1].seq)
                journal.commit([cursor], [event for event in events if _is_valid(event)])
                await journal.settled()


def _cursor(worker_id: str, seq: int) -> Change:
    return Change("cursor", worker_id, min(max(seq, 0), 2**53))


def _as_ours(event: Event, batch: fleet.EventBatch, worker_id: str, prefix: str) -> Event:
    payload: dict[str, Any] = {**event.payload, "workerId": worker_id}
    if isinstance(request := payload.get("requestId"), str):
        payload["requestId"] = request_of(request)
    for name in ("ownerId", "team"):
        if isinstance(owner := payload.get(name), str):
            payload[name] = owner.removeprefix(prefix)
    age = min(max(batch.wall - event.timestamp, 0), limits.DURATION_MS)
    return replace(event, timestamp=wall_ms() - age, payload=payload)


def _is_valid(event: Event) -> bool:
    named = _NAME.fullmatch(event.event) and not event.event.startswith(_GATEWAYS_OWN)
    return bool(named) and not limits.too_deep(event.payload)
