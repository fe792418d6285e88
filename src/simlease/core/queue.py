"""The requests that wait to be placed, in order."""

import heapq
import itertools
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Set
from typing import NamedTuple

from simlease.contract.records import Want
from simlease.core.order import Rank, in_turn, rank
from simlease.core.placement import Scope
from simlease.core.shares import Score
from simlease.core.state import DriverKey, StoredRequest
from simlease.core.team_queue import TeamQueue
from simlease.core.teams import OTHERS, Teams

_EXACT_PLACES = 100


class _Forecast(NamedTuple):
    """The order of one driver's requests, if nothing changes and every hold is typical."""

    rest: Iterator[Rank]
    ahead: dict[Rank, int]
    waiting: int
    weight: float


class Queue:
    """The teams take turns at each driver. A group queues for the driver of its first member."""

    def __init__(self, teams: Teams, step_ms: int) -> None:
        self.step_ms = step_ms
        self._teams = teams
        self._requests: dict[str, StoredRequest] = {}
        self._by_driver: dict[DriverKey, dict[str, TeamQueue]] = {}
        self._with_priority = 0
        self._turns = itertools.count(1)
        self._forecasts: dict[DriverKey, _Forecast] = {}

    def __len__(self) -> int:
        return len(self._requests)

    def __contains__(self, request: StoredRequest) -> bool:
        return request.id in self._requests

    def restore(self, requests: Iterable[StoredRequest]) -> None:
        """Like `put` for each, but in bulk, since a start waits for this."""
        self._requests = by_id = {request.id: request for request in requests}
        self._by_driver, self._forecasts = {}, {}
        places = sorted(map(rank, by_id.values(), itertools.repeat(self.step_ms)))
        self._with_priority = sum([1 for place in places if place[2]])
        found: dict[tuple[str, bool, str], TeamQueue] = {}
        name_of = self._teams.name_of if self._teams.policies else None
        for place in places:
            request = by_id[place[-1]]
            want = request.want
            key = want.platform, want.physical, name_of(request) if name_of else OTHERS
            own = found.get(key) or found.setdefault(key, self._open(request))
            own.places.append(place)
            if not request.away:
                own.by_demand.setdefault(request.wants if request.others else want, []).append(
                    place
                )
        for own in found.values():
            own.heads = [alike[0] for alike in own.by_demand.values()]

    def reorder(self, step_ms: int) -> None:
        """For new settings."""
        self.step_ms = step_ms
        self.restore(self._requests.values())

    def put(self, request: StoredRequest) -> None:
        """Add a request, or replace it with a newer version."""
        own = self._open(request)  # Not `remove`, which would forget the request's score.
        if former := self._requests.pop(request.id, None):
            own.remove(former, self.rank(request))
        else:
            self._with_priority += request.priority != 0
        self._requests[request.id] = request
        own.add(request, self.rank(request))
        self._forecasts.clear()

    def refresh(self, request: StoredRequest) -> None:
        """Hold a newer version of a request, which differs in nothing that a plan reads."""
        if request in self:
            self._requests[request.id] = request

    def remove(self, request: StoredRequest) -> None:
        driver, team = DriverKey.of(request.want), self._teams.name_of(request)
        teams = self._by_driver[driver]
        teams[team].remove(self._requests.pop(request.id), self.rank(request))
        teams[team].kept_scores.pop(self.rank(request), None)
        if not teams[team].places:
            del teams[team]
        if not teams:
            del self._by_driver[driver]
        self._with_priority -= request.priority != 0
        self._forecasts.clear()

    def rank(self, request: StoredRequest) -> Rank:
        return rank(request, self.step_ms)

    def keep_turns(self, requests: Iterable[StoredRequest]) -> None:
        """They stay ahead of the others, in this order, however the teams' scores change."""
        for request in requests:
            self._open(request).kept_turns.setdefault(self.rank(request), next(self._turns))

    def park(self, request: StoredRequest) -> None:
        self._open(request).park(request.want)

    def unpark(self, driver: DriverKey, device_name: str) -> None:
        for own in self._by_driver.get(driver, {}).values():
            own.unpark(device_name)

    def park_only(self, should_park: Callable[[Want], bool]) -> set[Want]:
        queues = (own for teams in self._by_driver.values() for own in teams.values())
        return set().union(*(own.park_only(should_park) for own in queues))

    def drivers(self) -> set[DriverKey]:
        return set(self._by_driver)

    def teams_waiting(self, platform: str) -> set[str]:
        drivers = (DriverKey(platform, physical) for physical in (False, True))
        return set().union(*(self._by_driver.get(driver, ()) for driver in drivers))

    def ahead_in_team(self, request: StoredRequest) -> int:
        return bisect_left(self._open(request).places, self.rank(request))

    def ahead_of(self, request: StoredRequest) -> int:
        """How many requests for the same driver come first. Far back, that is an estimate."""
        driver, in_team = DriverKey.of(request.want), self.ahead_in_team(request)
        if len(self._by_driver[driver]) == 1:
            return in_team
        rest, ahead, waiting, weight = self._forecast(driver)
        place = self.rank(request)
        own_share = self._teams.policy_of(request).weight / weight
        estimate = min(round((in_team + 0.5) / own_share), waiting - 1)
        if estimate < 2 * _EXACT_PLACES or self._with_priority:
            while place not in ahead and len(ahead) < _EXACT_PLACES:
                ahead[next(rest)] = len(ahead)
        return ahead.get(place, max(estimate, _EXACT_PLACES))

    def ends_with(self, request: StoredRequest) -> bool:
        if any(len(teams) > 1 for teams in self._by_driver.values()):
            return False
        lasts = (own.places[-1] for teams in self._by_driver.values() for own in teams.values())
        return max(lasts, default=None) == self.rank(request)

    def walk(self, blocked: Set[Scope]) -> Iterator[StoredRequest]:
        """In order. Meanwhile the caller may remove the request, or block any of its scopes.

        Between the next requests of two drivers, the rank decides.
        """
        self._forecasts.clear()
        walks = [self._walk_driver(driver, blocked) for driver in list(self._by_driver)]
        for place in heapq.merge(*walks):
            request = self._requests[place[-1]]
            if not self.is_blocked(request, blocked):
                yield request

    def is_blocked(self, request: StoredRequest, blocked: Set[Scope]) -> bool:
        scopes = request.demand, DriverKey.of(request.want), self._teams.name_of(request)
        return bool(blocked) and not blocked.isdisjoint(scopes)

    def _open(self, request: StoredRequest) -> TeamQueue:
        teams = self._by_driver.setdefault(DriverKey.of(request.want), {})
        team = self._teams.name_of(request)
        return teams.get(team) or teams.setdefault(team, TeamQueue())

    def _walk_driver(self, driver: DriverKey, blocked: Set[Scope]) -> Iterator[Rank]:
        queues = dict(self._by_driver[driver])

        def walk(team: str) -> Iterator[Rank]:
            places = queues[team].walk(self._requests, blocked)
            while team not in blocked and driver not in blocked and (place := next(places, None)):
                yield place

        if len(queues) == 1:
            yield from walk(next(iter(queues)))
            return
        heads = {team: own.heads[0] for team, own in queues.items() if own.heads}
        for place in self._in_turn(driver, queues, heads, walk, blocked):
            yield place
            if driver in blocked:
                return

    def _forecast(self, driver: DriverKey) -> _Forecast:
        if driver not in self._forecasts:
            queues = self._by_driver[driver]

            def order() -> Iterator[Rank]:
                heads = {team: own.places[0] for team, own in queues.items()}
                yield from self._in_turn(
                    driver, queues, heads, lambda team: iter(queues[team].places), frozenset()
                )

            waiting = sum([len(own.places) for own in queues.values()])
            weight = sum(map(self._teams.weight, queues))
            self._forecasts[driver] = _Forecast(order(), {}, waiting, weight)
        return self._forecasts[driver]

    def _in_turn(
        self,
        driver: DriverKey,
        queues: dict[str, TeamQueue],
        heads: dict[str, Rank],
        walk: Callable[[str], Iterator[Rank]],
        blocked: Set[Scope],
    ) -> Iterator[Rank]:
        teams, platform = self._teams, driver.platform
        on_the_way: Counter[str] = Counter()

        def score(team: str, place: Rank) -> Score:
            return queues[team].score(place, teams.score(team, platform, on_the_way.get(team, 0)))

        def is_spent(team: str) -> bool:
            return bool(blocked) and queues[team].by_demand.keys() <= blocked

        def cut_off(priority: int) -> int:
            return teams.now - priority * self.step_ms

        for place in in_turn(
            heads, walk, score, is_spent, cut_off if self._with_priority else None
        ):
            yield place
            # One that has left the queue has its devices, which its team's score counts by itself.
            request = self._requests.get(place[-1])
            if request and not self.is_blocked(request, blocked):
                on_the_way[teams.name_of(request)] += request.size
