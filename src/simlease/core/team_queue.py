"""One team's waiting requests for one driver, in the order of their ranks."""

import heapq
import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Container, Iterator, Mapping

from simlease.contract.records import Want
from simlease.core.order import Rank
from simlease.core.shares import Score
from simlease.core.state import Demand, StoredRequest


class TeamQueue:
    """Requests with the same demand are listed together, so that a walk can skip them at once.

    A demand for one named device can be parked. Walks then do not visit it at all, which keeps
    their cost flat when thousands of requests each name a different device.
    """

    def __init__(self) -> None:
        self.places: list[Rank] = []
        self.by_demand: dict[Demand, list[Rank]] = {}
        """Without the requests whose callers are away."""
        self.heads: list[Rank] = []
        """The first request of each demand that is not parked."""
        self.kept_turns: dict[Rank, int] = {}
        """Requests that come before all that have no turn kept, and their order."""
        self.kept_scores: dict[Rank, Score] = {}
        """For the first request, the team's best score since it has been the first.

        One that is passed over, as while its caller reconnects, keeps its entry.
        """
        self._parked: dict[str | None, set[Want]] = {}
        """By the name of the device that they wait for."""

    def add(self, request: StoredRequest, place: Rank) -> None:
        insort(self.places, place)
        if not request.away:
            demand = request.demand
            self._remove_head(demand)
            insort(self.by_demand.setdefault(demand, []), place)
            self._add_head(demand)

    def remove(self, request: StoredRequest, place: Rank) -> None:
        demand = request.demand
        _discard(self.places, place)
        self.kept_turns.pop(place, None)
        if alike := self.by_demand.get(demand):
            self._remove_head(demand)
            _discard(alike, place)
            if not alike:
                del self.by_demand[demand]
            self._add_head(demand)

    def score(self, place: Rank, of_team: Score) -> Score:
        """The first request keeps the score that it had, whatever its team uses meanwhile.

        The other teams' scores only grow, so its turn is sure to come.
        """
        if self.kept_turns:
            later = (turn for kept, turn in self.kept_turns.items() if kept >= place)
            if (turn := self.kept_turns.get(place) or min(later, default=None)) is not None:
                return -math.inf, turn
        if (kept_score := self.kept_scores.get(place)) and kept_score < of_team:
            return kept_score
        if self.heads and self.heads[0] == place:
            while self.kept_scores and next(reversed(self.kept_scores)) > place:
                self.kept_scores.popitem()  # It has been overtaken by one of a higher priority.
            self.kept_scores[place] = of_team
        return of_team

    def park(self, want: Want) -> None:
        """Leave a demand out of walks, until it changes or its device's name is unparked."""
        self._remove_head(want)
        self._parked.setdefault(want.model, set()).add(want)

    def unpark(self, device_name: str) -> None:
        for want in self._parked.pop(device_name, ()):
            self._add_head(want)

    def park_only(self, should_park: Callable[[Want], bool]) -> set[Want]:
        """Decide afresh for every demand. Returns those that are parked."""
        self.heads, self._parked = [], {}
        for demand, alike in self.by_demand.items():
            if type(demand) is Want and should_park(demand):
                self._parked.setdefault(demand.model, set()).add(demand)
            else:
                self.heads.append(alike[0])
        self.heads.sort()
        return set().union(*self._parked.values())

    def walk(
        self, requests: Mapping[str, StoredRequest], blocked: Container[object]
    ) -> Iterator[Rank]:
        """In order. Meanwhile the caller may remove the request, or block its demand."""
        # A heap merges one cursor for the heads with one for each demand that has been entered.
        # Both can reach the same request, which `last` filters out.
        cursors = [(head, False) for head in self.heads[:1]]
        last = None
        while cursors:
            place, among_alike = heapq.heappop(cursors)
            if place != last:
                last, demand = place, requests[place[-1]].demand
                if demand not in blocked:
                    yield place
                if demand not in blocked:
                    _advance(cursors, self.by_demand.get(demand), place, among_alike=True)
            if not among_alike:
                _advance(cursors, self.heads, place, among_alike=False)

    def _remove_head(self, demand: Demand) -> None:
        if isinstance(demand, Want) and demand in (parked := self._parked.get(demand.model, set())):
            parked.remove(demand)
            if not parked:
                del self._parked[demand.model]
        elif alike := self.by_demand.get(demand):
            _discard(self.heads, alike[0])

    def _add_head(self, demand: Demand) -> None:
        if alike := self.by_demand.get(demand):
            insort(self.heads, alike[0])


def _discard(places: list[Rank], place: Rank) -> None:
    index = bisect_left(places, place)
    if index < len(places) and places[index] == place:
        del places[index]


def _advance(
    cursors: list[tuple[Rank, bool]], places: list[Rank] | None, after: Rank, *, among_alike: bool
) -> None:
    if places and places[-1] > after:
        heapq.heappush(cursors, (places[bisect_right(places, after)], among_alike))
