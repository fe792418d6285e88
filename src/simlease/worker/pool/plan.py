"""Chooses a device for each request of one walk of the queue. It only reads the inventory.

Nothing is promised to a request between plans. Each plan hands out ready devices, booting
devices and free capacity afresh and in order, so a later request can never keep something that an
earlier one could use.
"""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
_STOPPED_LOOKED_AT = 16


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
        self._unclaimed: dict[tuple[DriverKey, Group, Fit, Setup | None], deque[StoredDevice]] = {}
        self._promised: dict[DriverKey, list[str | None]] = {}
        """A device, or None for room being made, for each lease that this plan has in view."""
        self._full: set[DriverKey] = set()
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
        if self._has_no_lease_left(driver, driver.offer):
            self._full.add(driver.key)
            return None
        action = self._choose(driver, driver.offer, need, now)
        if action is not None:
            self._promised.setdefault(driver.key, []).append(
                action.device.id if action.device else None
            )
        if extra_bytes and isinstance(action, Prepare):
            # Until the grant counts these bytes, a later request must not count on them.
            self._reserved[MEMORY] += extra_bytes
        return action

    def serve_together(
        self, needs: Mapping[int, tuple[DriverInventory, Need]], now: int
    ) -> dict[int, Grant | Prepare | None]:
        """`serve` for each member of a group, with no answer applied until all are given."""

        def lacks_ready_device(member: int) -> list[bool]:
            driver, need = needs[member]
            setups = need.setup, None
            return [not self._ready(driver, need.fit, answering=True, setup=s) for s in setups]

        actions: dict[int, Grant | Prepare | None] = {}
        to_be_started: Usage = Counter()
        # Those with a device come first, or another member might evict it to make room.
        for member in sorted(needs, key=lacks_ready_device):
            driver, need = needs[member]
            action = actions[member] = self.serve(driver, need, now)
            if isinstance(action, Grant):
                self._claim(action.device)
            elif action is not None:
                for eviction in action.evictions:
                    self._claim(eviction.device)
                    self._to_be_freed += self._freed_by(eviction)
                if action.begin in ("create", "start"):
                    stopped = action.device if action.begin == "start" else None
                    footprint = driver.to_bring_up(stopped, need.fit.best.spec)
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

    def left_over(self, driver: DriverInventory) -> Iterator[StoredDevice]:
        """The devices that are ready or will be, and that no request needs."""
        for group in _AVAILABLE[:3]:
            for key, device in driver.groups[group].items():
                if not (key in self._claimed or device.retired):
                    yield device

    def start_in_free_room(self, driver: DriverInventory, fit: Fit, setup: Setup) -> Prepare | None:
        """One more device to keep ready, in room that no request needs."""
        if driver.offer is None or self._is_closed(driver):
            return None
        stopped = self._stopped(driver, fit, setup)
        possible = stopped.step is None if stopped else driver.offer.fixed is None
        if possible and self._fits_now(driver.to_bring_up(stopped, fit.best.spec)):
            return self._bring_up(stopped, fit)
        return None

    def lacks_only_memory(self, driver: DriverInventory, fit: Fit) -> bool:
        usage = self._inventory.usage + self._reserved
        need = driver.footprint(driver.size(fit.best.spec.mode is not None), exists=False, up=True)
        return self._inventory.lacking(need, usage) == [MEMORY]

    def is_full(self, driver: DriverInventory) -> bool:
        """A request waits because the driver has all the leases that it may have."""
        return driver.key in self._full

    def promised(self, driver: DriverInventory) -> int:
        """For how many leases that have not begun it keeps a device or room."""
        leased = driver.groups["leased"]
        waiting = [key for key in self._promised.get(driver.key, ()) if key not in leased]
        self._promised[driver.key] = waiting
        return len(waiting)

    def is_exhausted(self, driver: DriverInventory) -> bool:
        """The driver has nothing left for a later request, whatever that wants."""
        if self._is_closed(driver) or self.is_full(driver):
            return True
        fixed = driver.offer is not None and driver.offer.fixed is not None
        return fixed and all(
            key in self._claimed for group in _AVAILABLE for key in driver.groups[group]
        )

    def _has_no_lease_left(self, driver: DriverInventory, offer: Offer) -> bool:
        """More devices than `max_running` may be ready: spares, or after that limit was lowered."""
        left = offer.max_running - len(driver.groups["leased"])
        if offer.fixed is not None or len(self._promised.get(driver.key, ())) < left:
            return False
        return self.promised(driver) >= left

    def _choose(
        self, driver: DriverInventory, offer: Offer, need: Need, now: int
    ) -> Grant | Prepare | None:
        fit, checked_after, extra, setup = need
        if ready := self._ready(driver, fit, answering=True, setup=setup):
            if extra and not self._fits_now(*_beside_running_device(ready, extra)):
                return self._wait_for(driver, ready, extra)
            if offer.check_before_grant and ready.since < checked_after:
                return Prepare(self._claim(ready), "verify")
            return Grant(ready)
        if booting := self._next(driver, "booting", fit, setup):
            return self._wait_for(driver, booting, extra)
        stopped = self._stopped(driver, fit, setup)
        can_start = stopped is not None or offer.fixed is None
        footprint = driver.to_bring_up(stopped, fit.best.spec)
        usage = footprint + Counter({MEMORY: extra})
        has_room = can_start and self._fits_now(usage)
        fresh_ms = offer.start_ms + (0 if stopped else offer.create_ms) if has_room else None
        if running := self._as_good_as_a_start(driver, offer, need, fresh_ms, now):
            return self._take(driver, running, need, now)
        if has_room and (stopped is None or stopped.step is None):
            return self._bring_up(stopped, fit)
        running = self._ready_to_reset(driver, fit) or self._next(driver, "booting", fit)
        if running := running or (None if has_room else self._next(driver, "resetting", fit)):
            return self._take(driver, running, need, now)
        if silent := self._ready(driver, fit, answering=False):
            failed = self._inventory.unanswered[silent.id] == "failed"
            waiting = self._wait_for(driver, silent, extra)
            return waiting._replace(begin="restart") if waiting and failed else waiting
        if not can_start or (evictions := self._make_room(driver, usage)) is None:
            return None
        self._reserved += footprint
        return Prepare(stopped and self._claim(stopped), None, evictions)

    def _as_good_as_a_start(
        self, driver: DriverInventory, offer: Offer, need: Need, fresh_ms: int | None, now: int
    ) -> StoredDevice | None:
        """A running device that is worth waiting for, and is not kept for another kind.

        `fresh_ms` is how long a start would take, if there is room for one.
        """

        def is_soon(device: StoredDevice) -> bool:
            # A reset that is overdue may be hanging.
            elapsed = now - device.since
            sooner = fresh_ms is None or offer.reset_ms - elapsed <= fresh_ms
            return sooner and elapsed <= 2 * offer.reset_ms + 1_000

        suited = self._next(driver, "resetting", need.fit, need.setup)
        if suited and is_soon(suited):
            return suited
        other = self._next(driver, "resetting", need.fit)
        if (
            other
            and is_soon(other)
            and may_redirect(other, offer, now)
            and not self._is_kept(other)
        ):
            return other
        idle = self._ready_to_reset(driver, need.fit)
        return idle if idle and not self._is_kept(idle) else None

    def _take(
        self, driver: DriverInventory, device: StoredDevice, need: Need, now: int
    ) -> Prepare | None:
        """Wait for a running device, and give it the request's setup as soon as that can be."""
        assert driver.offer is not None
        waiting = self._wait_for(driver, device, need.extra_bytes)
        can_reset = device.state == "ready" or may_redirect(device, driver.offer, now)
        if waiting and can_reset and device.handle.setup != need.setup:
            return waiting._replace(begin="reset")
        return waiting

    def _is_kept(self, device: StoredDevice) -> bool:
        return self._inventory.kept.get(device.id, "spare") != "spare"

    def _ready_to_reset(self, driver: DriverInventory, fit: Fit) -> StoredDevice | None:
        inventory = self._inventory
        ready = (d for d in driver.groups["ready"].values() if d.id not in inventory.unanswered)
        suitable = (device for device in ready if self._first([device], fit))
        return min(suitable, key=inventory.usefulness, default=None)

    def _wait_for(
        self, driver: DriverInventory, device: StoredDevice, extra: int
    ) -> Prepare | None:
        """Keep a running device for the request, and make room for its extra memory."""
        self._claim(device)
        evictions = self._make_room(driver, *_beside_running_device(device, extra)) if extra else ()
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

    def _next(
        self, driver: DriverInventory, group: Group, fit: Fit, setup: Setup | None = None
    ) -> StoredDevice | None:
        """What is passed over is dropped, so many requests for one thing read the group once."""
        if not driver.groups[group]:
            return None
        key = driver.key, group, fit, setup
        if key not in self._unclaimed:
            self._unclaimed[key] = deque(driver.groups[group].values())
        left = self._unclaimed[key]
        while left and not (setup in (None, left[0].handle.setup) and self._first([left[0]], fit)):
            left.popleft()
        return left[0] if left else None

    def _stopped(self, driver: DriverInventory, fit: Fit, setup: Setup) -> StoredDevice | None:
        """One that is shut down, at best with that setup, or else one that is shutting down."""
        groups = driver.groups["stopped"].values(), driver.groups["stopping"].values()
        first_few = itertools.islice(groups[0], _STOPPED_LOOKED_AT)
        suited = (device for device in first_few if device.handle.setup == setup)
        return self._first(itertools.chain(suited, *groups), fit)

    def _first(self, devices: Iterable[StoredDevice], fit: Fit) -> StoredDevice | None:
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
            destroy = resource.name == "devices" or device.state != "ready"
            evictions[device.id] = Eviction(device, destroy)
            usage -= self._freed_by(evictions[device.id])
        return list(evictions.values())

    def _freed_by(self, eviction: Eviction) -> Usage:
        device, destroy = eviction
        up = device.up and device.step != "stop"  # What a stop frees is counted already.
        driver = self._inventory.drivers[device.driver]
        return driver.footprint(device.memory_bytes, exists=destroy, up=up)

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
        inventory = self._inventory
        idle = [device for other in drivers for device in other.groups["ready"].values()]
        # What is being started for nobody is given up too, or a request would wait for it.
        unasked = (inventory.by_id.get(k) for k, why in inventory.kept.items() if why != "target")
        idle += [
            device
            for device in unasked
            if device and device.state == "provisioning" and not device.fixed
            if any(device.driver == other.key for other in drivers)
        ]
        yield from sorted(idle, key=inventory.usefulness)
        if resource.name == "devices":
            yield from (d for d in driver.groups["stopping"].values() if d.step == "stop")


def may_redirect(device: StoredDevice, offer: Offer, now: int) -> bool:
    """Its reset has hardly begun, so it is begun again with another setup.

    Later it is left to finish, so that requests which come and go cannot hold it up for ever.
    """
    return device.state == "reclaiming" and 2 * (now - device.since) <= offer.reset_ms


def _beside_running_device(device: StoredDevice, extra: int) -> tuple[Usage, Usage]:
    """The memory of a running device with `extra` added, and the part that is counted already."""
    return Counter({MEMORY: device.memory_bytes + extra}), Counter({MEMORY: device.memory_bytes})
