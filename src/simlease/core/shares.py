"""How much device time each team has had for its weight, which decides whose turn it is.

This is start-time fair queuing with the cost measured afterwards, since nobody knows how long a
lease will be held. Each platform is shared by itself. Nothing here is stored: after a restart the
teams start level.
"""

from collections import defaultdict, deque
from dataclasses import dataclass, field

Score = tuple[float, float]
"""Lowest first: device time for each unit of weight, and then devices held for each unit."""

_HOLDS_KEPT = 32
_UNKNOWN_HOLD_MS = 1_000
_MAX_DEBT_MS = 3_600_000
"""The device time that a team can be ahead by, so that a long job is not paid for all day."""


@dataclass(slots=True)
class Account:
    """One team's use of one platform."""

    weight: float
    at: int
    used: float = 0
    """Device time divided by the weight, up to `at`."""
    held: int = 0


@dataclass(slots=True)
class PlatformShares:
    accounts: dict[str, Account] = field(default_factory=dict)
    floor: float = 0
    """The score of the team that was served last. A team that asked for less saves nothing up."""
    holds: deque[int] = field(default_factory=lambda: deque(maxlen=_HOLDS_KEPT))
    typical_hold_ms: float = _UNKNOWN_HOLD_MS

    def score(self, account: Account, now: int, more: int = 0) -> Score:
        """With `more` devices than it holds.

        Each held device counts for a typical hold in advance. Otherwise the team that is behind
        would get every device that is free at one moment.
        """
        weight, held = account.weight, account.held
        advance = self.typical_hold_ms / weight
        used = account.used + held * (now - account.at) / weight
        if used > (most := self.floor + _MAX_DEBT_MS / weight):
            used = most
        used += held * advance
        if used < self.floor:
            used = self.floor
        return used + more * advance, (held + more) / weight

    def count(self, account: Account, more: int, now: int) -> None:
        advanced = account.held * self.typical_hold_ms / account.weight
        account.used, account.at = self.score(account, now)[0] - advanced, now
        account.held += more

    def level(self, now: int) -> None:
        """Nobody was waiting, so what was used until now was taken from nobody."""
        self.floor = 0
        for account in self.accounts.values():
            account.used, account.at = 0, now

    def hold_ended(self, held_ms: int) -> None:
        self.holds.append(held_ms)
        self.typical_hold_ms = max(sum(self.holds) / len(self.holds), 1)


Shares = defaultdict[str, PlatformShares]
"""By platform."""
