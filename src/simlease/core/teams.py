"""The configured teams: their limits, and what each of them holds."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from simlease.contract.fleet import THROUGH_GATEWAY
from simlease.contract.policy import TeamPolicy
from simlease.core.hold_times import HoldTimes
from simlease.core.holders import Holder, team_of
from simlease.core.shares import Account, PlatformShares, Score
from simlease.core.state import StoredRequest

OTHERS = ""
"""Stands for all teams that are not configured. They share one weight, and have no limits.

If each had its own, more tokens would mean more devices, and with no teams at all the order would
not be first come, first served.
"""

_NO_LIMITS = TeamPolicy()

Use = tuple[str, Holder, str]
"""A device that counts for a team: an id, its holder and its platform."""


def request_use_id(request_id: str) -> str:
    """With a dot, which a chosen lease id cannot have, so that no caller can make the two equal."""
    return f"{request_id}."


class Teams:
    def __init__(self, policies: Mapping[str, TeamPolicy]) -> None:
        self.policies = policies
        self.now = 0
        """The time of the current input."""
        self._shares = defaultdict[str, PlatformShares](PlatformShares)
        self._uses: dict[str, tuple[str, str]] = {}
        self._held: Counter[str] = Counter()
        self._promised: Counter[str] = Counter()
        """In this plan: devices for requests that are still in the queue."""
        self._promised_to: set[str] = set()
        self._held_back: set[str] = set()

    def recount(self, policies: Mapping[str, TeamPolicy], uses: Iterable[Use]) -> None:
        self.policies = policies
        self._uses, self._held = {}, Counter()
        for shares in self._shares.values():
            shares.accounts.clear()
            shares.reset(self.now)
        for use in uses if policies else ():
            self.began(*use)

    def name_of(self, holder: Holder) -> str:
        """A gateway applies its own teams, whatever the teams of its worker are called."""
        name = team_of(holder)
        configured = name in self.policies and not holder.owner.startswith(THROUGH_GATEWAY)
        return name if configured else OTHERS

    def policy_of(self, holder: Holder) -> TeamPolicy:
        return self.policies.get(self.name_of(holder), _NO_LIMITS)

    def weight(self, team: str) -> float:
        return self.policies.get(team, _NO_LIMITS).weight

    def began(self, key: str, holder: Holder, platform: str) -> None:
        if self.policies and key not in self._uses:
            self._uses[key] = self.name_of(holder), platform
            self._count(*self._uses[key], 1)

    def ended(self, key: str) -> None:
        if use := self._uses.pop(key, None):
            self._count(*use, -1)

    def lease_began(self, lease_id: str, holder: Holder, platform: str) -> None:
        self.began(lease_id, holder, platform)
        self.holds(platform).began(lease_id, self.now)

    def lease_ended(self, lease_id: str, platform: str, held_ms: int | None) -> None:
        self.ended(lease_id)
        self.holds(platform).ended(lease_id, held_ms)

    def holds(self, platform: str) -> HoldTimes:
        return self._shares[platform].holds

    def score(self, team: str, platform: str, more: int = 0) -> Score:
        shares = self._shares[platform]
        return shares.score(shares.accounts.get(team) or self._open(team, shares), self.now, more)

    def begins_to_wait(self, request: StoredRequest, *, alone: bool) -> None:
        """It is its team's only request for the platform, or with `alone` the only one at all."""
        shares = self._shares[request.want.platform]
        if alone:
            shares.reset(self.now)
        else:
            shares.join(self._open(self.name_of(request), shares), self.now)

    def begin_plan(self) -> None:
        self._promised, self._promised_to, self._held_back = Counter(), set(), set()

    def is_at_limit(self, request: StoredRequest) -> bool:
        """Whether `maxLeases` leaves no room for the request, after those before it in the plan."""
        most, team = self.policy_of(request).max_leases, self.name_of(request)
        if most is None or request.id in self._promised_to:
            return False
        # It is counted already if it was sent to a worker that has gone away since.
        counted = request_use_id(request.id) in self._uses
        return self._held[team] + self._promised[team] + request.size - counted > most

    def promise(self, request: StoredRequest) -> None:
        """Its devices are on their way, so they count against its team's limit already."""
        if request.id not in self._promised_to:
            self._promised_to.add(request.id)
            self._promised[self.name_of(request)] += request.size

    def hold_back(self, request: StoredRequest) -> None:
        """Keep room under the limit for a team's first request that waits for a device.

        Otherwise the team's requests for another platform could use up the limit each time that
        such a device is free.
        """
        if (team := self.name_of(request)) not in self._held_back:
            self._held_back.add(team)
            self.promise(request)

    def served(self, request: StoredRequest) -> None:
        """The request has left the queue with its devices."""
        shares = self._shares[request.want.platform]
        shares.level = shares.used(self._open(self.name_of(request), shares), self.now)
        if request.id in self._promised_to:
            self._promised_to.remove(request.id)
            self._promised[self.name_of(request)] -= request.size

    def _count(self, team: str, platform: str, more: int) -> None:
        shares = self._shares[platform]
        shares.count(self._open(team, shares), more, self.now)
        self._held[team] += more

    def _open(self, team: str, shares: PlatformShares) -> Account:
        if team not in shares.accounts:
            shares.accounts[team] = Account(self.weight(team), self.now, shares.level)
        return shares.accounts[team]
