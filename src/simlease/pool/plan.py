"""One pass over the queue, oldest request first, that decides who gets what.

Nothing is promised to a waiter between passes. Each pass hands out ready devices, devices on
their way and free capacity afresh and in order, so a newer request can never hold on to
something that an older one could use.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from simlease.pool.inventory import Group, Inventory, Resource, Shelf, Usage
from simlease.pool.lifecycle import Lifecycle
from simlease.pool.matching import Fit
from simlease.pool.outcome import Moment
from simlease.pool.state import Source, StoredDevice

_IN_REACH: tuple[Group, ...] = ("ready", "warming", "resetting", "cold", "leaving")
_MEMORY = Resource("memory")


class Grant(NamedTuple):
    device: StoredDevice


class Expect(NamedTuple):
    """A device is on its way, or with no id, room is being made for one."""

    device_id: str | None


class Plan:
    def __init__(
        self, inventory: Inventory, lifecycle: Lifecycle, new_id: Callable[[str], str], now: Moment
    ) -> None:
        self._inventory = inventory
        self._lifecycle = lifecycle
        self._new_id = new_id
        self.now = now
        self._claimed: set[str] = set()
        self._unclaimed: dict[tuple[Source, Group, Fit], Iterator[StoredDevice]] = {}
        self._reserved: Usage = Counter()
        self._closed: set[Source | None] = set()
        """Capacity that an older request is waiting for, and that no newer one may take."""

    def serve(self, shelf: Shelf, fit: Fit, asked: int, extra_bytes: int) -> Grant | Expect | None:
        """Find a device for the oldest request not served yet. None: it has to wait.

        `extra_bytes` is the memory that the lease needs beside its device's.
        """
        served = self._serve(shelf, fit, asked, +Counter({_MEMORY: extra_bytes}))
        if extra_bytes and isinstance(served, Expect):
            # Until its grant counts them, or a newer request would count on the same bytes.
            self._reserved[_MEMORY] += extra_bytes
        return served

    def _serve(self, shelf: Shelf, fit: Fit, asked: int, extra: Usage) -> Grant | Expect | None:
        offer = shelf.offer
        if offer is None or self._is_closed(shelf) or (extra and None in self._closed):
            return None
        if ready := self._ready(shelf, fit, answering=True):
            if not self._fits_beside(shelf, extra):
                return self._await(shelf, ready, extra)
            if offer.check_before_grant and ready.since < max(asked, self.now.ms - 1_000):
                return self._claim(self._lifecycle.verify(ready, self.now))
            return Grant(ready)
        if warming := self._next(shelf, "warming", fit):
            return self._await(shelf, warming, extra)
        cold = self._cold(shelf, fit)
        resetting = self._next(shelf, "resetting", fit)
        can_start = cold is not None or offer.fixed is None
        need = shelf.footprint(exists=cold is None, up=True) + extra
        if resetting:
            # An overdue reset may be hanging, so it keeps nobody from capacity that is free.
            elapsed = self.now.ms - resetting.since
            fresh_ms = offer.start_ms + (0 if cold else offer.create_ms)
            sooner = offer.reset_ms - elapsed <= fresh_ms and elapsed <= 2 * offer.reset_ms + 1_000
            if sooner or not (can_start and self._fits_now(need)):
                return self._await(shelf, resetting, extra)
            del self._unclaimed[shelf.source, "resetting", fit]
        if can_start and self._fits_now(need) and (cold is None or cold.step is None):
            return self._claim(self._bring_up(cold, fit))
        if silent := self._ready(shelf, fit, answering=False):
            if self._lifecycle.unanswered[silent.id] == "failed":
                silent = self._lifecycle.restart(silent, self.now)
            return self._await(shelf, silent, extra)
        if not (can_start and self._make_room(shelf, need)):
            return None
        self._reserved += need - extra
        return self._claim(cold) if cold else Expect(None)

    def _ready(self, shelf: Shelf, fit: Fit, *, answering: bool) -> StoredDevice | None:
        """The newest, so that devices beyond the demand stay idle and get shut down."""
        unanswered = self._lifecycle.unanswered
        devices = (
            device
            for key, device in reversed(shelf.groups["ready"].items())
            if key not in self._claimed and (key not in unanswered) == answering
        )
        return _first(devices, fit) if answering or unanswered else None

    def _await(self, shelf: Shelf, device: StoredDevice, extra: Usage) -> Expect | None:
        """Keep a running device for the request, and make room for its extra memory."""
        expected = self._claim(device)
        if not extra:
            return expected
        own = Counter({_MEMORY: shelf.memory_bytes})
        return expected if self._make_room(shelf, own + extra, counted=own) else None

    def _fits_beside(self, shelf: Shelf, extra: Usage) -> bool:
        """Whether there is `extra` memory beside one of the shelf's running devices."""
        if not extra:
            return True
        own = Counter({_MEMORY: shelf.memory_bytes})
        usage = self._inventory.usage + self._reserved - own
        return not self._inventory.lacking(own + extra, usage)

    def keep_warm(self, shelf: Shelf, fit: Fit, count: int, *, may_start: bool) -> list[str]:
        """The devices that make up a warm target. It takes only what no waiter needs."""
        kept: list[StoredDevice] = []
        for group in ("ready", "warming", "resetting"):
            while len(kept) < count and (device := self._next(shelf, group, fit)):
                self._claim(device)
                kept.append(device)
        while may_start and len(kept) < count and shelf.offer and not self._is_closed(shelf):
            cold = self._cold(shelf, fit)
            possible = cold.step is None if cold else shelf.offer.fixed is None
            if not (possible and self._fits_now(shelf.footprint(exists=cold is None, up=True))):
                break
            kept.append(self._bring_up(cold, fit))
            self._claim(kept[-1])
        return [device.id for device in kept]

    def is_spent(self, shelf: Shelf) -> bool:
        """Nothing that this driver lends is left for a newer request, whatever it wants."""
        if self._is_closed(shelf):
            return True
        fixed = shelf.offer is not None and shelf.offer.fixed is not None
        return fixed and all(
            key in self._claimed for group in _IN_REACH for key in shelf.groups[group]
        )

    def _is_closed(self, shelf: Shelf) -> bool:
        return shelf.source in self._closed or (None in self._closed and shelf.memory_bytes > 0)

    def _claim(self, device: StoredDevice) -> Expect:
        self._claimed.add(device.id)
        return Expect(device.id)

    def _next(self, shelf: Shelf, group: Group, fit: Fit) -> StoredDevice | None:
        """The next unclaimed fit in a group. A long line of waiters reads the group only once."""
        if not shelf.groups[group]:
            return None
        key = shelf.source, group, fit
        if key not in self._unclaimed:
            self._unclaimed[key] = iter(list(shelf.groups[group].values()))
        return _first((d for d in self._unclaimed[key] if d.id not in self._claimed), fit)

    def _cold(self, shelf: Shelf, fit: Fit) -> StoredDevice | None:
        """A fit that is shut down, or else one that is shutting down."""
        devices = itertools.chain(shelf.groups["cold"].values(), shelf.groups["leaving"].values())
        return _first((device for device in devices if device.id not in self._claimed), fit)

    def _bring_up(self, cold: StoredDevice | None, fit: Fit) -> StoredDevice:
        if cold:
            return self._lifecycle.start(cold, self.now)
        return self._lifecycle.create(self._new_id("dev"), fit.best, self.now)

    def _fits_now(self, need: Usage) -> bool:
        return not self._inventory.lacking(need, self._inventory.usage + self._reserved)

    def _make_room(self, shelf: Shelf, need: Usage, counted: Usage | None = None) -> bool:
        """Evict idle devices until `need` will fit, or evict none and close the door behind.

        `counted` is the part of `need` that is in use already.
        """
        inventory = self._inventory
        usage = inventory.usage + self._reserved - inventory.freeing - Counter(counted)
        victims: dict[str, tuple[StoredDevice, bool]] = {}
        while lacking := inventory.lacking(need, usage):
            resource = lacking[0]
            idle = self._idle(shelf, resource)
            victim = next((device for device in idle if device.id not in victims), None)
            if victim is None:
                self._closed.add(resource.source)
                return False
            destroy = resource.name == "devices" or victim.state == "quarantined"
            victims[victim.id] = victim, destroy
            up = victim.up and victim.step != "stop"  # What a stop frees is counted already.
            usage -= inventory.shelves[victim.source].footprint(exists=destroy, up=up)
        for victim, destroy in victims.values():
            (self._lifecycle.destroy if destroy else self._lifecycle.stop)(victim, self.now)
        return True

    def _idle(self, shelf: Shelf, resource: Resource) -> Iterator[StoredDevice]:
        """Devices whose eviction frees `resource`, the least missed first."""
        shelves = [shelf]
        if resource.source is None:
            shelves = [other for other in self._inventory.shelves.values() if other.memory_bytes]
        for other in shelves:
            for device in other.groups["quarantined"].values():
                if not (device.fixed or device.doomed):
                    yield device
        if resource.name == "devices":
            yield from (d for d in shelf.groups["cold"].values() if d.id not in self._claimed)
        ready = (device for other in shelves for device in other.groups["ready"].values())
        unclaimed = (device for device in ready if device.id not in self._claimed)
        yield from sorted(unclaimed, key=lambda device: device.since)
        if resource.name == "devices":
            leaving = shelf.groups["leaving"].values()
            yield from (d for d in leaving if d.step == "stop" and d.id not in self._claimed)


def _first(devices: Iterator[StoredDevice], fit: Fit) -> StoredDevice | None:
    for device in devices:
        if not device.doomed and fit.admits(device.kind.spec, device.handle.name):
            return device
    return None
