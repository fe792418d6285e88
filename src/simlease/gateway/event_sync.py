"""Copies a worker's events into the gateway's history, once each."""

import contextlib
import re
from typing import Any

from msgspec.structs import astuple, replace

from simlease.contract import fleet, limits
from simlease.contract.events import Event, RepeatedEvent
from simlease.contract.journal import FURTHEST_CURSOR, Change, Journal
from simlease.contract.messages import FollowEvents
from simlease.contract.records import Caller
from simlease.gateway.fleet.state import StoredWorker, request_of
from simlease.system.clocks import wall_ms
from simlease.uplink.calls import Remote, decode

_NAME = re.compile(r"[a-z][a-z.-]{0,63}")
_GATEWAYS_OWN = ("worker.", "request.")


def mark_start(journal: Journal, worker_id: str, last_seq: int) -> None:
    """Skip the events from before a worker joined. Call it before the worker's first dispatch."""
    if journal.find("cursor", worker_id, int) is None:
        journal.commit([_cursor(worker_id, last_seq)])


async def sync_events(
    remote: Remote,
    caller: Caller,
    journal: Journal,
    worker_id: str,
    prefix: str,
    last_seq: int | None,
) -> None:
    """Continues from the stored cursor, for as long as the link lasts.

    `last_seq` is that of the worker's latest event when the link began.
    """
    await journal.settled()
    after = journal.find("cursor", worker_id, int)
    # A gateway that serves again also copies what others have published since it last served.
    furthest = journal.find(FURTHEST_CURSOR, worker_id, int) or 0
    if last_seq is not None:
        furthest = min(furthest, last_seq)  # A worker that was restored from a backup reuses seqs.
    frames = remote.frames("relay_events", caller, FollowEvents(after))
    async with contextlib.aclosing(frames):
        async for frame in frames:
            batch = decode(frame.data, fleet.EventBatch)
            events = [_as_ours(event, batch, worker_id, prefix) for event in batch.events]
            if events:
                seq, valid = events[-1].seq, filter(_is_valid, events)
                # In one write with the events, so that a crash neither repeats nor skips one.
                journal.commit(
                    [
                        _cursor(worker_id, seq),
                        _cursor(worker_id, max(seq, furthest), FURTHEST_CURSOR),
                    ],
                    [RepeatedEvent(*astuple(e)) if e.seq <= furthest else e for e in valid],
                )
                await journal.settled()


def worker_label(journal: Journal, worker_id: str) -> str | None:
    """For the `workerId` of an event."""
    worker = journal.find("worker", worker_id, StoredWorker)
    return worker.label if worker else None


def _cursor(worker_id: str, seq: int, kind: str = "cursor") -> Change:
    return Change(kind, worker_id, min(max(seq, 0), 2**53))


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
