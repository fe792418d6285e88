"""Chooses a device for each request of one walk of the queue. It only reads the inventory.

Nothing is promised to a request between plans. Each plan hands out ready devices, booting
devices and free capacity afresh and in order, so a later request can never keep something that an
earlier one could use.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from simlease.contract.driver import Handle, Offer, Setup
from simlease.core.matching import Fit
from simlease.core.state import DriverKey
from simlease.worker.pool.inventory import (
    MEMORY,
    DriverInventory,
    Group,
    Inventory,
    Resource,
    Usage,
)
from simlease.worker.pool.state import StoredDevice

_AVAILABLE: tuple[Group, ...] = ("ready", "booting", "resetting", "stopped", "stopping")


class Need(NamedTuple):
    """What one request needs of a device."""

    fit: Fit
    checked_after: int
    """If its driver asks for a check before each grant, an earlier one does not count."""
    extra_bytes: int
    """Memory beside the device's own."""
    setup: Setup


class Grant(NamedTuple):
    device: StoredDevice


class Eviction(NamedTuple):
    device: StoredDevice
    destroy: bool
    """False if stopping it is enough."""


class Prepare(NamedTuple):
    """Wait for `device`, or if there is none, for the room that the evictions will make."""

    device: StoredDevice | None
    begin: Literal["create", "start", "verify", "restart", "reset"] | None = None
    evictions: Sequence[Eviction] = ()


class Plan:
    """Apply each answer before asking for the next."""

    def __init__(self, inventory: Inventory, new_id: Callable[[str], str]) -> None:
        self._inventory = inventory
        self._new_id = new_id
        self._claimed: set[str] = set()
        self._unclaimed: dict[tuple[DriverKey, Group, Fit], Iterator[StoredDevice]] = {}
        self._reserved: Usage = Counter()
        self._to_be_freed: Usage = Counter()
        self._closed: dict[DriverKey | None, Resource] = {}
        """Capacity that an earlier request waits for, which no later one may take."""

    def serve(self, driver: DriverInventory, need: Need, now: int) -> Grant | Prepare | None:
        """None if the request has to wait."""
        extra_bytes = need.extra_bytes
        if driver.offer is None or self._is_closed(driver):
            return None
        if extra_bytes and None in self._closed:
            return None
        action = self._choose(driver, driver.offer, need, now)
        if extra_bytes and isinstance(action, Prepare):
            # Until the grant counts these bytes, a later request must not count on them.
            self._reserved[MEMORY] += extra_bytes
        return action

    def serve_together(
        self, needs: Mapping[int, tuple[DriverInventory, Need]], now: int
    ) -> dict[int, Grant | Prepare | None]:
        """`serve` for each member of a group, with no answer applied until all are given."""

        def has_no_ready_device(member: int) -> bool:
            driver, need = needs[member]
            return self._ready(driver, need.fit, answering=True) is None

        actions: dict[int, Grant | Prepare | None] = {}
        to_be_started: Usage = Counter()
        # Those with a device come first, or another member might evict it to make room.
        for member in sorted(needs, key=has_no_ready_device):
            driver, need = needs[member]
            action = actions[member] = self.serve(driver, need, now)
            if isinstance(action, Grant):
                self._claim(action.device)
            elif action is not None:
                for eviction in action.evictions:
                    self._claim(eviction.device)
                    self._to_be_freed += self._freed_by(eviction)
                if action.begin in ("create", "start"):
                    footprint = driver.footprint(exists=action.begin == "create", up=True)
                    to_be_started += footprint
                    self._reserved += footprint
        # Once the answers are applied, the inventory counts both.
        self._reserved -= to_be_started
        self._to_be_freed = Counter()
        return actions

    def unclaimed(self, driver: DriverInventory) -> list[StoredDevice]:
        """The devices that a request could still get, the nearest to ready first."""
        devices = (device for group in _AVAILABLE for device in driver.groups[group].values())
        return [d for d in devices if not d.retired and d.id not in self._claimed]

    def lacking_shared(self) -> Resource | None:
        """What all drivers share and a request is waiting for."""
        return self._closed.get(None)

    def keep_warm(self, driver: DriverInventory, fit: Fit, *, may_start: bool) -> Prepare | None:
        """One more device for a warm target, from what no request needs."""
        for group in ("ready", "booting", "resetting"):
            if device := self._next(driver, group, fit):
                return Prepare(self._claim(device))
        if not (may_start and driver.offer) or self._is_closed(driver):
            return None
        stopped = self._stopped(driver, fit)
        possible = stopped.step is None if stopped else driver.offer.fixed is None
        if possible and self._fits_now(driver.footprint(exists=stopped is None, up=True)):
            return self._bring_up(stopped, fit)
        return None

    def is_exhausted(self, driver: DriverInventory) -> bool:
        """The driver has nothing left for a later request, whatever that wants."""
        if self._is_closed(driver):
            return True
        fixed = driver.offer is not None and driver.offer.fixed is not None
        return fixed and all(
            key in self._claimed for group in _AVAILABLE for key in driver.groups[group]
        )

    def _choose(
        self, driver: DriverInventory, offer: Offer, need: Need, now: int
    ) -> Grant | Prepare | None:
        fit, checked_after, extra, setup = need
        if ready := self._ready(driver, fit, answering=True, setup=setup):
            if extra and not self._fits_now(*_beside_running_device(driver, extra)):
                return self._wait_for(driver, ready, extra)
            if offer.check_before_grant and ready.since < checked_after:
                return Prepare(self._claim(ready), "verify")
            return Grant(ready)
        if other := self._ready(driver, fit, answering=True):
            # One that is already booting with this setup will be ready sooner.
            suited = (d for d in driver.groups["booting"].values() if d.handle.setup == setup)
            if sooner_one := self._first(suited, fit):
                return self._wait_for(driver, sooner_one, extra)
            waiting = self._wait_for(driver, other, extra)
            return waiting and waiting._replace(begin="reset")
        if booting := self._next(driver, "booting", fit):
            return self._wait_for(driver, booting, extra)
        stopped = self._stopped(driver, fit)
        can_start = stopped is not None or offer.fixed is None
        footprint = driver.footprint(exists=stopped is None, up=True)
        usage = footprint + Counter({MEMORY: extra})
        has_room = can_start and self._fits_now(usage)
        if resetting := self._next(driver, "resetting", fit):
            # A reset that is overdue may be hanging, so free capacity is used instead.
            elapsed = now - resetting.since
            fresh_ms = offer.start_ms + (0 if stopped else offer.create_ms)
            sooner = offer.reset_ms - elapsed <= fresh_ms and elapsed <= 2 * offer.reset_ms + 1_000
            if sooner or not has_room:
                return self._wait_for(driver, resetting, extra)
            del self._unclaimed[driver.key, "resetting", fit]
        if has_room and (stopped is None or stopped.step is None):
            return self._bring_up(stopped, fit)
        if silent := self._ready(driver, fit, answering=False):
            failed = self._inventory.unanswered[silent.id] == "failed"
            waiting = self._wait_for(driver, silent, extra)
            return waiting._replace(begin="restart") if waiting and failed else waiting
        if not can_start or (evictions := self._make_room(driver, usage)) is None:
            return None
        self._reserved += footprint
        return Prepare(stopped and self._claim(stopped), None, evictions)

    def _wait_for(
        self, driver: DriverInventory, device: StoredDevice, extra: int
    ) -> Prepare | None:
        """Keep a running device for the request, and make room for its extra memory."""
        self._claim(device)
        evictions = self._make_room(driver, *_beside_running_device(driver, extra)) if extra else ()
        return None if evictions is None else Prepare(device, None, evictions)

    def _bring_up(self, stopped: StoredDevice | None, fit: Fit) -> Prepare:
        if stopped:
            return Prepare(self._claim(stopped), "start")
        handle = Handle(id=self._new_id("dev"), spec=fit.best.spec)
        new = StoredDevice(handle=handle, kind=fit.best, fixed=False, state="shutdown", since=0)
        return Prepare(self._claim(new), "create")

    def _is_closed(self, driver: DriverInventory) -> bool:
        return driver.key in self._closed or (None in self._closed and driver.memory_bytes > 0)

    def _claim(self, device: StoredDevice) -> StoredDevice:
        self._claimed.add(device.id)
        return device

    def _ready(
        self, driver: DriverInventory, fit: Fit, *, answering: bool, setup: Setup | None = None
    ) -> StoredDevice | None:
        """The one that became ready last, so that devices beyond the demand stay idle and stop."""
        unanswered = self._inventory.unanswered
        if not (answering or unanswered):
            return None
        ready = (
            d for d in reversed(driver.groups["ready"].values()) if setup in (None, d.handle.setup)
        )
        return self._first((d for d in ready if (d.id not in unanswered) == answering), fit)

    def _next(self, driver: DriverInventory, group: Group, fit: Fit) -> StoredDevice | None:
        """The iterator is kept, so that many requests for the same thing read the group once."""
        if not driver.groups[group]:
            return None
        key = driver.key, group, fit
        if key not in self._unclaimed:
            self._unclaimed[key] = iter(list(driver.groups[group].values()))
        return self._first(self._unclaimed[key], fit)

    def _stopped(self, driver: DriverInventory, fit: Fit) -> StoredDevice | None:
        """One that is shut down, or else one that is shutting down."""
        groups = driver.groups["stopped"].values(), driver.groups["stopping"].values()
        return self._first(itertools.chain(*groups), fit)

    def _first(self, devices: Iterator[StoredDevice], fit: Fit) -> StoredDevice | None:
        for device in devices:
            free = not device.retired and device.id not in self._claimed
            if free and fit.admits(device.kind.spec, device.handle.name):
                return device
        return None

    def _fits_now(self, need: Usage, counted: Usage | None = None) -> bool:
        """`counted` is the part of `need` that is in use already."""
        usage = self._inventory.usage + self._reserved
        return not self._inventory.lacking(need, usage - counted if counted else usage)

    def _make_room(
        self, driver: DriverInventory, need: Usage, counted: Usage | None = None
    ) -> list[Eviction] | None:
        """Idle devices to evict so that `need` will fit. If none would do, close that capacity."""
        inventory = self._inventory
        usage = inventory.usage + self._reserved - inventory.freeing - Counter(counted)
        usage -= self._to_be_freed
        evictions: dict[str, Eviction] = {}
        while lacking := inventory.lacking(need, usage):
            resource, taken = lacking[0], (self._claimed, evictions)
            idle = self._idle(driver, resource)
            device = next((d for d in idle if not any(d.id in ids for ids in taken)), None)
            if device is None:
                self._closed[resource.driver] = resource
                return None
            destroy = resource.name == "devices" or device.state == "quarantined"
            evictions[device.id] = Eviction(device, destroy)
            usage -= self._freed_by(evictions[device.id])
        return list(evictions.values())

    def _freed_by(self, eviction: Eviction) -> Usage:
        device, destroy = eviction
        up = device.up and device.step != "stop"  # What a stop frees is counted already.
        return self._inventory.drivers[device.driver].footprint(exists=destroy, up=up)

    def _idle(self, driver: DriverInventory, resource: Resource) -> Iterator[StoredDevice]:
        """Devices whose eviction frees `resource`, the least useful first."""
        drivers = [driver]
        if resource.driver is None:
            drivers = [other for other in self._inventory.drivers.values() if other.memory_bytes]
        for other in drivers:
            yield from (
                d for d in other.groups["quarantined"].values() if not (d.fixed or d.retired)
            )
        if resource.name == "devices":
            yield from driver.groups["stopped"].values()
        ready = (device for other in drivers for device in other.groups["ready"].values())
        yield from sorted(ready, key=lambda device: device.since)
        if resource.name == "devices":
            yield from (d for d in driver.groups["stopping"].values() if d.step == "stop")


def _beside_running_device(driver: DriverInventory, extra: int) -> tuple[Usage, Usage]:
    """The memory of a running device with `extra` added, and the part that is counted already."""
    return Counter({MEMORY: driver.memory_bytes + extra}), Counter({MEMORY: driver.memory_bytes})
