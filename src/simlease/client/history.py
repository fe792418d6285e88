"""Reading events: past ones in pages, and live ones across restarts and failovers.

Each gateway numbers its events itself. So a `seq` is only used to resume where the daemon that
answers has the same event under it. Otherwise events are read again by time, and told apart by id.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import closing

from simlease.client.calls import Backoff, Client, Json, RetryPolicy
from simlease.client.urls import route
from simlease.contract.errors import SimleaseError
from simlease.contract.limits import DURATION_MS
from simlease.system.clocks import elapsed_ms

_FOLLOW_POLICY = RetryPolicy(outage_ms=60_000)
_REMEMBERED_IDS = 100_000


class _Position:
    """How far a reader has come, and which events it has been given."""

    def __init__(self, since_ms: int) -> None:
        self.last: Json | None = None
        self._start = elapsed_ms() - since_ms
        self._seen_at: OrderedDict[str, int] = OrderedDict()

    def advance(self, event: Json) -> bool:
        """Move to `event`, and return whether it is new."""
        self.last = event
        if event["id"] in self._seen_at:
            return False
        self._seen_at[event["id"]] = elapsed_ms()
        if len(self._seen_at) > _REMEMBERED_IDS:
            self._start = self._seen_at.popitem(last=False)[1]
        return True

    def window_ms(self) -> int:
        """How far back to read so that nothing is missed and no forgotten event is repeated."""
        return elapsed_ms() - self._start


def read_events(client: Client, since_ms: int) -> Iterator[Json]:
    return _read_pages(client, _Position(since_ms))


def follow_events(client: Client, since_ms: int = 0) -> Iterator[tuple[bool, Json]]:
    """Each event once and in order, with whether it is live. Ends only by raising."""
    client.ensure_connected()
    position, backoff = _Position(since_ms), Backoff(client, _FOLLOW_POLICY)
    first = True
    while True:
        last = position.last
        path = route("/events/stream", after=last["seq"] if last else None)
        try:
            with closing(client.stream(path)) as frames:
                next(frames)
                backoff.reset()
                if last and _page(client, DURATION_MS, last)["events"][:1] != [last]:
                    position.last = None
                    continue
                # With no seq to resume from, open the stream and then read up to it, so that
                # nothing falls between the two.
                if last is None and (since_ms or not first):
                    for event in _read_pages(client, position):
                        yield not first, event
                for _, event in frames:
                    if position.advance(event):
                        yield True, event
        except SimleaseError as error:
            first = False
            backoff.wait_or_raise(error)


def _read_pages(client: Client, position: _Position) -> Iterator[Json]:
    # The window must not slide past unread events while a slow reader pages through it.
    start = elapsed_ms() - position.window_ms()
    while True:
        page = _page(client, elapsed_ms() - start, position.last)
        if position.last and page["events"][:1] != [position.last]:
            position.last, start = None, elapsed_ms() - position.window_ms()
            continue
        yield from filter(position.advance, page["events"])
        if not page.get("more"):
            return


def _page(client: Client, since_ms: int, first: Json | None) -> Json:
    """The page that starts with the event `first`, if this daemon numbered it."""
    after = first["seq"] - 1 if first else 0
    since = f"{min(since_ms, DURATION_MS)}ms"
    return client.call("GET", route("/events", since=since, after=after))
