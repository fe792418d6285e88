"""Pages of the event history: forwards from a seq or a time, or backwards from an event."""

import asyncio
from collections.abc import AsyncIterator, Iterable

import msgspec

from simlease.api.params import read_duration
from simlease.contract import limits
from simlease.contract import messages as m
from simlease.contract.errors import bad_request
from simlease.contract.events import Event
from simlease.contract.journal import Journal

_SEQS_AT_ONCE = 500


async def read_page(
    journal: Journal, params: m.ReadEvents, worker_id: str | None, now: int
) -> m.Events:
    """The events of a page are oldest first, in whichever direction it was read."""
    is_paged = params.limit is not None or params.before is not None
    backwards = params.before is not None or (is_paged and params.after is None)
    size = params.limit or (m.EVENTS_LIMIT if is_paged else limits.EVENTS_PER_PAGE)
    reach = params.since or (None if is_paged else "1h")
    since = now - read_duration("since", reach) if reach else 0
    last = journal.last_seq if params.before is None else await _seq_of(journal, params.before) - 1
    starts = _stretches(journal, since, params.after or 0, last)
    needle = _json_of("workerId", worker_id) if worker_id else b""
    found: list[Event] = []
    async for some in _search(journal, reversed(starts) if backwards else starts, last, needle):
        kept = [event for event in some if event.timestamp >= since]
        found += reversed(kept) if backwards else kept
        if len(found) > size:
            break
    page = found[:size]
    return m.Events(page[::-1] if backwards else page, more=len(found) > size)


async def _seq_of(journal: Journal, before: str) -> int:
    if before.isascii() and before.isdigit():
        return min(int(before), journal.last_seq + 1)
    last = journal.last_seq
    starts = reversed(_stretches(journal, 0, 0, last))
    async for some in _search(journal, starts, last, _json_of("id", before)):
        for event in some:
            if event.id == before:
                return event.seq
    raise bad_request(
        f"`before`: the history has no event {before}.",
        "It may have been pruned. Leave `before` out to start at the latest event.",
    )


def _stretches(journal: Journal, since: int, after: int, last: int) -> range:
    """The seq after which each stretch of the history starts."""
    first = journal.history(since=since, after=after, limit=1)
    return range(first[0].seq - 1 if first else last, last, _SEQS_AT_ONCE)


async def _search(
    journal: Journal, starts: Iterable[int], last: int, needle: bytes
) -> AsyncIterator[list[Event]]:
    """No index has an event's id or worker, so other tasks run between one stretch and the next."""
    for after in starts:
        through = min(after + _SEQS_AT_ONCE, last)
        yield journal.history(after=after, through=through, containing=needle, limit=_SEQS_AT_ONCE)
        await asyncio.sleep(0)


def _json_of(name: str, value: str) -> bytes:
    """One field as it is stored. Text in a label cannot match, since its quotes are escaped."""
    return msgspec.json.encode({name: value})[1:-1]
