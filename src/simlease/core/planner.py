"""Walks the queue, asks the placement about each request, and applies its answers."""

from collections.abc import Callable, Sequence
from typing import Any

from simlease.core.admission import over_team_limit
from simlease.core.outcome import Moment
from simlease.core.placement import Admitted, Blocked, Placement, Refusal, Scope
from simlease.core.queue import Queue
from simlease.core.state import StoredRequest
from simlease.core.teams import Teams


class Planner:
    def __init__(
        self,
        queue: Queue,
        teams: Teams,
        placement: Placement[Any],
        grant: Callable[[StoredRequest, Sequence[str], Moment], None],
    ) -> None:
        self.planned_at = 0
        self._queue = queue
        self._teams = teams
        self._placement = placement
        self._grant = grant
        self._blocked: set[Scope] = set()
        self._visited: list[StoredRequest] = []
        """In this plan: those that were visited, and still wait."""
        self._to_refuse: list[tuple[StoredRequest, Refusal]] = []

    def plan(
        self, changes: list[object], now: Moment, *, afresh: bool
    ) -> list[tuple[StoredRequest, Refusal]]:
        """Returns the requests that can never be served."""
        self._to_refuse = []
        if afresh or not self._continue_plan(changes, now):
            self._blocked, self._visited, self.planned_at = set(), [], now.ms
            self._teams.begin_plan()
            self._placement.begin_plan(changes, now)
            for request in self._queue.walk(self._blocked):
                self._place(request, now)
            self._placement.end_plan(self._blocked, now)
        return self._to_refuse

    def _continue_plan(self, changes: list[object], now: Moment) -> bool:
        """Go on with the last plan, if no change can alter who is served first.

        Otherwise a burst of requests would look at every booting device again for each of them.
        """
        newest = None
        match changes:
            case [Admitted(request)] if self._queue.ends_with(request):
                newest, changes = request, []
        actions = self._placement.continue_plan(changes, self._blocked)
        if actions is None:
            return False
        for request, action in actions:
            self._apply(request, action, now)
        if newest and not self._queue.is_blocked(newest, self._blocked):
            self._place(newest, now)
        return True

    def _place(self, request: StoredRequest, now: Moment) -> None:
        match answer := self._answer(request, now):
            case Blocked(scope, park, set_aside):
                self._blocked.add(scope)
                if park:
                    self._queue.park(request)
                elif not isinstance(scope, str):
                    self._teams.hold_back(request)
                if set_aside is not None:
                    self._placement.apply(request, set_aside, now)
                self._goes_on_waiting(request, has_devices=set_aside is not None)
            case Refusal():
                self._to_refuse.append((request, answer))
            case _:
                self._apply(request, answer, now)

    def _answer(self, request: StoredRequest, now: Moment) -> object:
        teams = self._teams
        if not teams.is_at_limit(request):
            return self._placement.plan(request, now)
        # The limit may have been lowered since the request was admitted.
        too_large = over_team_limit(request, teams.policy_of(request))
        return too_large or Blocked(teams.name_of(request))

    def _apply(self, request: StoredRequest, action: object, now: Moment) -> None:
        if lease_ids := self._placement.apply(request, action, now):
            self._grant(request, lease_ids, now)
        if self._teams.policies and request in self._queue:
            self._teams.promise(request)
            self._goes_on_waiting(request, has_devices=True)
        elif self._teams.policies:
            self._teams.served(request)

    def _goes_on_waiting(self, request: StoredRequest, *, has_devices: bool) -> None:
        """A group with devices set aside keeps its turn, or it might never have them all.

        So do those before it, or it would overtake them.
        """
        if self._teams.policies:
            self._visited.append(request)
            if request.others and has_devices:
                self._queue.keep_turns(each for each in self._visited if each in self._queue)
                self._visited.clear()
