"""Keeps devices ready, from what the last plan left over."""

from collections.abc import Iterator, Mapping, Sequence

from simlease.contract.driver import Setup
from simlease.contract.policy import MINUTE, WarmPolicy
from simlease.contract.records import Shortage, Spec, Want
from simlease.core.matching import Fit
from simlease.core.outcome import Moment, Outcome
from simlease.core.placement import ChangeLog
from simlease.core.state import DriverKey
from simlease.core.timers import Timers
from simlease.worker.pool import wishes
from simlease.worker.pool.fitting import Fits
from simlease.worker.pool.inventory import DriverInventory, Inventory
from simlease.worker.pool.learned import HOUR_MS, MAX_KINDS, Learned
from simlease.worker.pool.lifecycle import Lifecycle
from simlease.worker.pool.plan import Plan, Prepare, may_redirect
from simlease.worker.pool.state import Effect, StoredDevice
from simlease.worker.pool.wishes import Wish

_FIRST_BACKOFF_MS = MINUTE
_LONGEST_BACKOFF_MS = 10 * MINUTE
_MISSED_AGAIN_MS = 10 * MINUTE


class Warming:
    def __init__(
        self,
        policy: WarmPolicy,
        learned: Learned,
        inventory: Inventory,
        lifecycle: Lifecycle,
        fits: Fits,
        outcome: Outcome[Effect],
        timers: Timers,
        changes: ChangeLog,
    ) -> None:
        self.policy = policy
        self.learned = learned
        self.is_off = False
        """Until the next request or the next change of its settings."""
        self.wishes: list[Wish] = []
        """As of the last plan, the most important first."""
        self._inventory = inventory
        self._lifecycle = lifecycle
        self._fits = fits
        self._outcome = outcome
        self._timers = timers
        self._changes = changes
        self._kept_for: dict[str, list[Wish]] = {}
        self._backoffs: dict[tuple[Spec, Setup], tuple[int, int]] = {}
        """For what failed to boot: the length of the wait, and its end."""
        self._missed_at: dict[tuple[Want, Shortage], int] = {}

    @property
    def learns(self) -> bool:
        return self.policy.enabled and self.policy.learn

    def granted(self, device: StoredDevice, now: Moment) -> None:
        if self.learns:
            self.learned.granted(device, self.policy.baseline_learn_after, now)

    def boot_failed(self, device: StoredDevice, now: Moment) -> None:
        key = device.kind.spec, device.handle.setup
        wait, until = self._backoffs.pop(key, (_FIRST_BACKOFF_MS // 2, 0))
        if now.ms >= until:  # Devices that were started together count as one failure.
            wait = min(2 * wait, _LONGEST_BACKOFF_MS)
        self._backoffs[key] = wait, now.ms + wait
        if len(self._backoffs) > 2 * MAX_KINDS:
            del self._backoffs[next(iter(self._backoffs))]

    def booted(self, device: StoredDevice) -> None:
        if self._backoffs:
            self._backoffs.pop((device.kind.spec, device.handle.setup), None)

    def run(
        self, plan: Plan, next_up: Mapping[DriverKey, Sequence[tuple[Fit, Setup]]], now: Moment
    ) -> None:
        """If this starts anything, plan and run it again."""
        self.wishes, self._kept_for = list(self._wishes(next_up, now)), {}
        for wish in self.wishes:
            self._match(wish, plan)
        self._inventory.kept = {key: _main(each).origin for key, each in self._kept_for.items()}
        for wish in self.wishes:
            before = len(wish.kept)
            while wish.short is None and len(wish.kept) < wish.count:
                wish.short = self._add_one(wish, plan, now)
            if len(wish.kept) > before:
                return  # The new devices may meet later wishes too.
        if self.wishes:
            self._report_missed(now)

    def shed_one(self, plan: Plan, now: Moment) -> None:
        """Only one, since the next reading may show that this was enough."""
        drivers = [driver for driver in self._inventory.drivers.values() if driver.memory_bytes]
        ready = [d for driver in drivers for d in plan.left_over(driver) if d.state == "ready"]
        if ready:
            self._lifecycle.stop(min(ready, key=self._inventory.usefulness), now)

    def _wishes(
        self, next_up: Mapping[DriverKey, Sequence[tuple[Fit, Setup]]], now: Moment
    ) -> Iterator[Wish]:
        if self.is_off:
            return
        inventory, policy = self._inventory, self.policy
        spares = [
            wish
            for driver in inventory.drivers.values()
            if driver.offer and driver.offer.spare
            for wish in wishes.for_spares(driver, next_up.get(driver.key, ()))
        ]
        yield from (wish for wish in spares if wish.for_waiter)
        for target in policy.targets if policy.enabled else ():
            yield wishes.for_target(target, inventory, self._fits)
        if self.learned.by_key:
            self._timers.set(self._plan_again, "hour", now.ms + HOUR_MS - now.wall % HOUR_MS)
            wanted = self.learned.wanted(policy.baseline_learn_after, now)
            for kind, count in wanted if self.learns else ():
                yield wishes.for_learned(kind, count, inventory, self._fits)
        yield from (wish for wish in spares if not wish.for_waiter)

    def _match(self, wish: Wish, plan: Plan) -> None:
        """One device can meet a wish of each origin, so what is wanted twice is kept once."""
        if wish.fit is None:
            wish.short = "unavailable"
        if wish.short:
            return
        for device in plan.left_over(self._inventory.drivers[wish.driver]):
            if len(wish.kept) == wish.count:
                break
            others = self._kept_for.get(device.id, ())
            if wish.is_met_by(device) and all(other.origin != wish.origin for other in others):
                wish.kept.append(device.id)
                self._kept_for.setdefault(device.id, []).append(wish)

    def _add_one(self, wish: Wish, plan: Plan, now: Moment) -> Shortage | None:
        assert wish.fit is not None
        driver = self._inventory.drivers[wish.driver]
        if driver.memory_bytes and self._inventory.pressure != "normal":
            return "memory-pressure"
        ends = [
            self._backoffs.get((spec, wish.setup), (0, 0))[1]
            for spec in (wish.fit.specs if self._backoffs else ())
        ]
        if now.ms < (until := max(ends, default=0)):
            self._timers.set(self._plan_again, str(until), until)
            return "boot-failed"
        action = plan.start_in_free_room(driver, wish.fit, wish.setup)
        action = action or self._take_over(wish, driver, plan, now)
        if action is None or action.device is None or action.begin is None:
            return "memory" if plan.lacks_only_memory(driver, wish.fit) else "capacity"
        self._lifecycle.prepare(action.device, action.begin, wish.setup, now)
        wish.kept.append(action.device.id)
        self._kept_for[action.device.id] = [wish]
        return None

    def _take_over(
        self, wish: Wish, driver: DriverInventory, plan: Plan, now: Moment
    ) -> Prepare | None:
        """A device with another setup, which nothing more important needs."""
        assert driver.offer is not None
        devices = [
            device
            for device in plan.left_over(driver)
            if device.state == "ready" or may_redirect(device, driver.offer, now.ms)
            if wish.fits(device) and not wish.is_met_by(device)
            if all(self._goes_before(wish, other) for other in self._kept_for.get(device.id, ()))
        ]
        if not devices:
            return None
        device = min(devices, key=lambda d: (d.id in self._kept_for, d.state == "ready"))
        for other in self._kept_for.get(device.id, ()):
            other.kept.remove(device.id)
        return Prepare(device, "reset")

    def _goes_before(self, wish: Wish, other: Wish) -> bool:
        """Never true both ways, or two wishes would reset one device in turns."""
        if wish.origin == other.origin == "learned":
            has_replaced = self.learned.has_replaced(wish.key, other.key)
            return not wish.kept and (len(other.kept) > 1 or has_replaced)
        return _importance(wish) > _importance(other)

    def _report_missed(self, now: Moment) -> None:
        recent = now.ms - _MISSED_AGAIN_MS
        self._missed_at = {key: at for key, at in self._missed_at.items() if at > recent}
        for wish in self.wishes:
            # Spares and learned kinds are short of room whenever the machine is busy.
            is_news = wish.origin == "target" or wish.short in ("boot-failed", "memory-pressure")
            if not (wish.short and is_news and self._inventory.offer(wish.driver)):
                continue
            if (wish.want, wish.short) not in self._missed_at:
                self._missed_at[wish.want, wish.short] = now.ms
                self._outcome.emit(
                    "warm-pool.target-missed",
                    spec=wish.want,
                    origin=wish.origin,
                    wanted=wish.count,
                    kept=len(wish.kept),
                    short=wish.short,
                )

    def _plan_again(self, key: str, now: Moment) -> None:
        self._changes.append(key)


def _importance(wish: Wish) -> int:
    return 3 if wish.for_waiter else ("spare", "learned", "target").index(wish.origin)


def _main(wishes_met: Sequence[Wish]) -> Wish:
    """The wish that keeps a device longest."""
    return max(wishes_met, key=lambda wish: ("spare", "learned", "target").index(wish.origin))
