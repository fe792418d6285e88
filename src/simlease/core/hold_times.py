"""How long one platform's devices are held, and from that, when they will come free."""

from collections import deque

_HOLDS_KEPT = 32
_UNKNOWN_HOLD_MS = 1_000
_OVERDUE_FRACTION = 0.25


class HoldTimes:
    def __init__(self) -> None:
        self.typical_ms: float = _UNKNOWN_HOLD_MS
        """The mean of the latest holds."""
        self._latest: deque[int] = deque(maxlen=_HOLDS_KEPT)
        self._began: dict[str, int] = {}
        """The live leases that this process granted, oldest first."""

    def began(self, lease_id: str, now: int) -> None:
        self._began[lease_id] = now

    def ended(self, lease_id: str, held_ms: int | None) -> None:
        self._began.pop(lease_id, None)
        if held_ms is not None:
            self._latest.append(held_ms)
            self.typical_ms = max(sum(self._latest) / len(self._latest), 1)

    def until_released(self, releases: int, devices: int, now: int) -> float | None:
        """The milliseconds until `devices` will have been released that many times in all.

        The present holds are taken to have begun at even steps from the oldest to the newest. One
        that has lasted longer than is typical is given a fraction more. That grows with the age of
        the newest, so that a caller who has waited for minutes is not still promised seconds.
        """
        if not self._latest:
            return None
        typical = self.typical_ms
        oldest = next(iter(self._began.values()), now - typical / 2)
        newest = next(reversed(self._began.values()), oldest)
        rounds, device = divmod(releases - 1, devices)
        began = max(oldest, min(newest, now - typical))
        began += (newest - began) * (device / (devices - 1) if devices > 1 else 1)
        at_least = max(typical, now - newest) * _OVERDUE_FRACTION
        return max(began + typical - now, at_least) + rounds * typical
