"""Why a request waits, for how long it probably will, and whether it is in a deadlock."""

from collections.abc import Iterable
from typing import Any

from simlease.contract.durations import format_duration
from simlease.contract.errors import SimleaseError
from simlease.core.lease_index import LeaseIndex
from simlease.core.placement import Placement, Refusal, Wait
from simlease.core.requests import Requests
from simlease.core.state import StoredRequest
from simlease.core.teams import Teams

_DEADLOCK = (
    "This may wait for ever: you hold a device, and every device that would do is held by a "
    "caller that is waiting too. Ask for all of them at once, with --count or --and."
)


class Waits:
    def __init__(
        self, requests: Requests, leases: LeaseIndex[Any], teams: Teams, placement: Placement[Any]
    ) -> None:
        self._requests = requests
        self._leases = leases
        self._teams = teams
        self._placement = placement
        self._deadlocked: dict[object, bool] = {}

    def begin_plan(self) -> None:
        self._deadlocked = {}

    def why(self, request: StoredRequest) -> Wait:
        if request.downloads:
            return Wait("starting", f"the download of {request.downloads[0]} has not ended")
        if request in self._requests.queue and self._teams.is_at_limit(request):
            most = self._teams.policy_of(request).max_leases or 0
            team = self._teams.name_of(request)
            return Wait("team-limit", f"team {team} may hold only {most} at once (maxLeases)", most)
        return self._placement.why_waiting(request)

    def not_waiting(self, request: StoredRequest) -> Refusal:
        """For a request with `no_wait` that would have to."""
        wait = self.why(request)
        what = f"No {request.want.platform} device is"
        if request.others:
            what = f"The group's {request.size} devices are not all"
        hint = "Leave out --no-wait to join the queue."
        message = f"{what} free: {wait.reason}."
        error = SimleaseError("NO_CAPACITY", message, hint=hint, capacityReason=wait.cause)
        return Refusal("no-wait", error)

    def timed_out(self, request: StoredRequest) -> Refusal:
        what = f"group of {request.size} devices" if request.others else None
        waited = format_duration(request.timeout_ms or 0)
        message = (
            f"No {what or f'{request.want.platform} device'} within {waited}: "
            f"{self.why(request).reason}."
        )
        hint = "Give a longer --timeout; `simlease status` shows who holds what."
        error = SimleaseError("QUEUE_TIMEOUT", message, hint=hint, requestId=request.id)
        return Refusal("timeout", error)

    def estimate(self, request: StoredRequest, wait: Wait, position: int) -> float | None:
        """In seconds. Those ahead are taken to ask for as many devices as this request does."""
        if not wait.slots:
            return None
        ahead = position - 1
        if wait.cause == "team-limit":
            ahead = self._requests.queue.ahead_in_team(request)
        holds = self._teams.holds(request.want.platform)
        left_ms = holds.until_released((ahead + 1) * request.size, wait.slots, self._teams.now)
        return left_ms and round(left_ms / 1000, 1)

    def warning(self, request: StoredRequest) -> str | None:
        if not (request.holding or self._leases.held_by(request.owner, request.requester)):
            return None
        key = self._obstacle(request)
        if key not in self._deadlocked:
            self._deadlocked[key] = self._only_waiters_are_in_the_way(request)
        return _DEADLOCK if self._deadlocked[key] else None

    def _only_waiters_are_in_the_way(self, first: StoredRequest) -> bool:
        """Follows who waits for whom, until it finds a holder that can go on."""
        pending, seen = [first], {self._obstacle(first)}
        while pending:
            lease_ids = self._in_the_way(pending.pop())
            nothing_in_the_way = True
            for lease_id in lease_ids:
                nothing_in_the_way = False
                if (waiter := self._waiter_holding(lease_id)) is None:
                    return False
                if (key := self._obstacle(waiter)) not in seen:
                    seen.add(key)
                    pending.append(waiter)
            if nothing_in_the_way:
                return False
        return True

    def _obstacle(self, request: StoredRequest) -> object:
        """Requests with the same obstacle wait for the same leases."""
        at_limit = self._teams.is_at_limit(request)
        return self._teams.name_of(request) if at_limit else request.demand

    def _in_the_way(self, request: StoredRequest) -> Iterable[str | None]:
        if self._teams.is_at_limit(request):
            team, name_of = self._teams.name_of(request), self._teams.name_of
            return (key for key, lease in self._leases.by_id.items() if name_of(lease) == team)
        if self._placement.why_waiting(request).cause not in ("busy", "memory", "group"):
            return ()
        wants = dict.fromkeys(request.wants)
        return (key for want in wants for key in self._placement.leases_in_the_way(want))

    def _waiter_holding(self, lease_id: str | None) -> StoredRequest | None:
        if (lease := self._leases.by_id.get(lease_id or "")) is None:
            return None
        lookups = self._requests.lookups
        request_ids = lookups.by_holding.of((lease.owner, lease.id))
        request_ids += lookups.by_requester.of((lease.owner, lease.requester))
        waiters = (self._requests.by_id[request_id] for request_id in request_ids)
        return next((r for r in waiters if r in self._requests.queue and not r.away), None)
