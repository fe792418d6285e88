"""The requests that wait to be placed, in order."""

import heapq
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Container, Iterable, Iterator
from typing import TypeVar

from simlease.contract.records import Want
from simlease.core.order import Rank, rank
from simlease.core.state import DriverKey, StoredRequest

K = TypeVar("K")


class Queue:
    """Requests for the same thing form a group, so that a walk can skip them all at once.

    A group that waits for one named device can be parked. Walks then do not visit it at all,
    which keeps their cost flat when thousands of requests each name a different device.
    """

    def __init__(self) -> None:
        self._requests: dict[str, StoredRequest] = {}
        self._ranks: dict[str, Rank] = {}
        self._groups: dict[Want, list[Rank]] = {}
        """Without the requests whose callers are away."""
        self._by_driver: dict[DriverKey, list[Rank]] = {}
        self._heads: dict[DriverKey, list[Rank]] = {}
        """The first request of each group that is not parked."""
        self._parked: dict[str | None, set[Want]] = {}
        """By the name of the device that they wait for."""

    def __len__(self) -> int:
        return len(self._requests)

    def __contains__(self, request: StoredRequest) -> bool:
        return request.id in self._requests

    def restore(self, requests: Iterable[StoredRequest]) -> None:
        """Like `put` for each, but in bulk, since a start waits for this."""
        self._requests = {request.id: request for request in requests}
        self._ranks = dict(zip(self._requests, map(rank, self._requests.values()), strict=True))
        for place in sorted(self._ranks.values()):
            request = self._requests[place[-1]]
            self._by_driver.setdefault(DriverKey.of(request.want), []).append(place)
            if not request.away:
                self._groups.setdefault(request.want, []).append(place)
        self.park_only(lambda want: False)

    def put(self, request: StoredRequest) -> None:
        """Add a request, or replace it with a newer version."""
        if request in self:
            self.remove(request)
        place = self._ranks[request.id] = rank(request)
        self._requests[request.id] = request
        insort(self._by_driver.setdefault(DriverKey.of(request.want), []), place)
        if not request.away:
            self._remove_head(request.want)
            insort(self._groups.setdefault(request.want, []), place)
            self._add_head(request.want)

    def remove(self, request: StoredRequest) -> None:
        del self._requests[request.id]
        place = self._ranks.pop(request.id)
        _discard(self._by_driver, DriverKey.of(request.want), place)
        self._remove_head(request.want)
        _discard(self._groups, request.want, place)
        self._add_head(request.want)

    def park(self, want: Want) -> None:
        """Leave a group out of walks, until it changes or its device's name is unparked."""
        self._remove_head(want)
        self._parked.setdefault(want.model, set()).add(want)

    def unpark(self, device_name: str) -> None:
        for want in self._parked.pop(device_name, ()):
            self._add_head(want)

    def park_only(self, should_park: Callable[[Want], bool]) -> set[Want]:
        """Decide afresh for every group. Returns those that are parked."""
        self._heads, self._parked = {}, {}
        for want, group in self._groups.items():
            if should_park(want):
                self._parked.setdefault(want.model, set()).add(want)
            else:
                self._heads.setdefault(DriverKey.of(want), []).append(group[0])
        for heads in self._heads.values():
            heads.sort()
        return set().union(*self._parked.values())

    def drivers(self) -> set[DriverKey]:
        return set(self._by_driver)

    def ahead_of(self, request: StoredRequest) -> int:
        """How many requests for the same driver come before this one."""
        return bisect_left(self._by_driver[DriverKey.of(request.want)], self._ranks[request.id])

    def ends_with(self, request: StoredRequest) -> bool:
        last = max((places[-1] for places in self._by_driver.values()), default=None)
        return last is not None and last[-1] == request.id

    def walk(self, blocked: Container[Want | DriverKey]) -> Iterator[StoredRequest]:
        """In order. Meanwhile the caller may remove the request, or block its group or driver."""
        # A heap merges one cursor for each driver's heads with one for each group that has been
        # entered. Both can reach the same request, which `last` filters out.
        cursors = [(heads[0], False, driver) for driver, heads in self._heads.items()]
        heapq.heapify(cursors)
        last = None
        while cursors:
            place, in_group, driver = heapq.heappop(cursors)
            if driver in blocked:
                continue
            if place != last:
                last, request = place, self._requests[place[-1]]
                if request.want not in blocked:
                    yield request
                if request.want not in blocked:
                    _advance(cursors, self._groups.get(request.want), place, True, driver)
            if not in_group:
                _advance(cursors, self._heads.get(driver), place, False, driver)

    def _remove_head(self, want: Want) -> None:
        if want in (parked := self._parked.get(want.model, set())):
            parked.remove(want)
            if not parked:
                del self._parked[want.model]
        elif group := self._groups.get(want):
            _discard(self._heads, DriverKey.of(want), group[0])

    def _add_head(self, want: Want) -> None:
        if group := self._groups.get(want):
            insort(self._heads.setdefault(DriverKey.of(want), []), group[0])


def _discard(lists: dict[K, list[Rank]], key: K, place: Rank) -> None:
    places = lists.get(key, [])
    index = bisect_left(places, place)
    if index < len(places) and places[index] == place:
        del places[index]
        if not places:
            del lists[key]


def _advance(
    cursors: list[tuple[Rank, bool, DriverKey]],
    places: list[Rank] | None,
    after: Rank,
    in_group: bool,
    driver: DriverKey,
) -> None:
    if places and places[-1] > after:
        heapq.heappush(cursors, (places[bisect_right(places, after)], in_group, driver))
