"""Keeps devices ready for the warm targets, from what no request needs."""

from collections.abc import Callable, Iterator

from simlease.contract.policy import WarmPolicy, WarmTarget
from simlease.contract.records import Want
from simlease.core.matching import Fit
from simlease.core.outcome import Moment
from simlease.core.state import DriverKey
from simlease.worker.pool.inventory import DriverInventory, Inventory
from simlease.worker.pool.plan import Plan, Prepare

_BACKOFF_MS = 30_000


def warm_want(target: WarmTarget) -> Want:
    platform = target.platform.lower()
    return Want(platform, target.model, target.device_class, target.os_version, target.image_tag)


class Warming:
    def __init__(
        self, policy: WarmPolicy, inventory: Inventory, fit: Callable[[Want], Fit | None]
    ) -> None:
        """`fit` gives None for a want that cannot be served, which `doctor` reports."""
        self.policy = policy
        self.off_through = -1
        """Warming is off until a request with a higher arrival number has been admitted."""
        self.kept: dict[WarmTarget, list[str]] = {}
        """The devices that the last plan kept for each target."""
        self._inventory = inventory
        self._fit = fit
        self._paused_until: dict[DriverKey, int] = {}

    def pause(self, driver: DriverKey, now: Moment) -> None:
        self._paused_until[driver] = now.ms + _BACKOFF_MS

    def actions(
        self, plan: Plan, last_arrival: int, now: Moment
    ) -> Iterator[tuple[DriverInventory, Prepare]]:
        """Apply each before reading the next."""
        self.kept = {}
        if not self.policy.enabled or last_arrival <= self.off_through:
            return
        for target in self.policy.targets:
            if (fit := self._fit(want := warm_want(target))) is None:
                continue
            driver = self._inventory.drivers[DriverKey.of(want)]
            may_start = now.ms >= self._paused_until.get(driver.key, 0)
            for _ in range(target.count):
                action = plan.keep_warm(driver, fit, may_start=may_start)
                if action is None or action.device is None:
                    break
                self.kept.setdefault(target, []).append(action.device.id)
                yield driver, action
