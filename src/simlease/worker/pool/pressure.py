"""Turns readings of the machine's memory into a level that rises at once and falls slowly."""

from typing import NamedTuple, get_args

from simlease.contract.policy import MemoryPressurePolicy
from simlease.contract.records import Pressure
from simlease.core.outcome import Moment, Outcome
from simlease.worker.pool.inventory import Inventory
from simlease.worker.pool.state import Effect

_rank = get_args(Pressure).index


class MemoryReading(NamedTuple):
    available_percent: float | None = None
    level: Pressure = "normal"
    """The system's own, if it has one."""


class PressureWatch:
    def __init__(self, inventory: Inventory, outcome: Outcome[Effect]) -> None:
        self._inventory = inventory
        self._outcome = outcome
        self._lower_since: int | None = None

    def read(self, reading: MemoryReading, policy: MemoryPressurePolicy, now: Moment) -> bool:
        """Returns whether memory is short at this moment."""
        level, cause = _level(reading, policy)
        former = self._inventory.pressure
        if _rank(level) < _rank(former) and policy.enabled:
            if self._lower_since is None:
                self._lower_since = now.ms
            if now.ms - self._lower_since < policy.clear_after_ms:
                return level != "normal"
        self._lower_since = None
        if level != former:
            self._inventory.set_pressure(level)
            change = {"from": former, "to": level, "cause": cause}
            self._outcome.emit("memory.pressure-changed", **change)
            self._outcome.touched.add("memory-pressure")  # So that a gateway is sent the rooms.
        return level != "normal"


def _level(reading: MemoryReading, policy: MemoryPressurePolicy) -> tuple[Pressure, str]:
    if not policy.enabled:
        return "normal", "memoryPressure.enabled is false"
    percent, reported = reading.available_percent, reading.level
    cause = f"the system's level is {reported}"
    if percent is not None:
        cause = f"{percent:.0f}% of the memory is available"
    for limit in (policy.pause_new_devices, policy.pause_warming):
        too_little = percent is not None and percent < limit.min_available_percent
        if too_little or _rank(reported) >= _rank(limit.level):
            return "critical" if limit is policy.pause_new_devices else "warn", cause
    return "normal", cause
