"""How much device time each team has had for its weight, which decides whose turn it is.

This is start-time fair queuing with the cost measured afterwards, since nobody knows how long a
lease will be held. Each platform is shared by itself. Nothing here is stored: after a restart the
teams start level.
"""

from dataclasses import dataclass, field

from simlease.core.hold_times import HoldTimes

Score = tuple[float, float]
"""Lowest first: device time for each unit of weight, and then devices held for each unit."""

_MAX_LEAD_MS = 3_600_000
"""The device time that a team can be ahead or behind by, so that no job is paid for all day."""


@dataclass(slots=True)
class Account:
    """One team's use of one platform."""

    weight: float
    at: int
    used: float
    """Device time divided by the weight, up to `at`."""
    held: int = 0


@dataclass(slots=True)
class PlatformShares:
    accounts: dict[str, Account] = field(default_factory=dict)
    level: float = 0
    """What the team that was served last had used."""
    holds: HoldTimes = field(default_factory=HoldTimes)

    def used(self, account: Account, now: int) -> float:
        used = account.used + account.held * (now - account.at) / account.weight
        lead = _MAX_LEAD_MS / account.weight
        return min(max(used, self.level - lead), self.level + lead)

    def score(self, account: Account, now: int, more: int) -> Score:
        """With `more` devices than it holds.

        Each held device counts for a typical hold in advance. Otherwise the team that is behind
        would get every device that is free at one moment.
        """
        held = (account.held + more) / account.weight
        return self.used(account, now) + held * self.holds.typical_ms, held

    def count(self, account: Account, more: int, now: int) -> None:
        account.used, account.at = self.used(account, now), now
        account.held += more

    def join(self, account: Account, now: int) -> None:
        """The team begins to wait. It has saved nothing up by asking for less than its share."""
        account.used, account.at = max(self.used(account, now), self.level), now

    def reset(self, now: int) -> None:
        """Nobody was waiting, so what was used until now was taken from nobody."""
        self.level = 0
        for account in self.accounts.values():
            account.used, account.at = 0, now
