"""The devices, grouped by driver and by what they are doing, and the capacity that they take."""

import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Literal, NamedTuple, get_args

from msgspec.structs import replace

from simlease.contract.driver import Handle, Kind, Offer
from simlease.contract.hosting import DAEMON_BYTES
from simlease.contract.policy import CapacityPolicy
from simlease.contract.records import Pressure, Spec, WarmOrigin
from simlease.core.matching import by_name
from simlease.core.modes import creatable
from simlease.core.outcome import Outcome
from simlease.core.placement import ChangeLog
from simlease.core.state import DriverKey
from simlease.worker.pool.state import Effect, StoredCopy, StoredDevice

Group = Literal[
    "ready", "booting", "resetting", "stopped", "stopping", "leased", "quarantined", "absent"
]


class Resource(NamedTuple):
    name: Literal["devices", "running", "memory"]
    driver: DriverKey | None = None
    """None if it is shared by all devices that use this machine's memory."""


MEMORY = Resource("memory")
_IN_USE: tuple[Group, ...] = ("leased", "booting", "resetting")
Usage = Counter[Resource]


class DeviceChanged(NamedTuple):
    """An entry of the change log."""

    before: StoredDevice | None
    after: StoredDevice | None


@dataclass
class DriverInventory:
    """One driver's devices. In each group the one that has been there longest comes first."""

    key: DriverKey
    offer: Offer | None = None
    memory_bytes: int = 0
    """Of one running device. It is kept apart because devices also run while there is no offer."""
    slim_bytes: int = 0
    """Of a slim one, if that is less."""
    slim_in_use: int = 0
    """How many devices that are leased or being prepared take `slim_bytes`."""
    groups: dict[Group, dict[str, StoredDevice]] = field(
        default_factory=lambda: {group: {} for group in get_args(Group)}
    )
    named: dict[str, Handle] = field(default_factory=dict)
    """The offer's fixed devices, by name."""
    kinds: dict[Spec, Kind] = field(default_factory=dict)
    """What the offer can create."""

    def devices(self) -> list[StoredDevice]:
        return [device for group in self.groups.values() for device in group.values()]

    def size(self, slim: bool) -> int:
        return (self.slim_bytes if slim else 0) or self.memory_bytes

    def to_bring_up(self, stopped: StoredDevice | None, spec: Spec) -> Usage:
        """What it takes to start that device, or with None, to create and start one of `spec`."""
        size = stopped.memory_bytes if stopped else self.size(spec.mode is not None)
        return self.footprint(size, exists=stopped is None, up=True)

    def footprint(self, size: int, *, exists: bool, up: bool) -> Usage:
        """What one device takes. Room is made in this order, since destroying also stops."""
        usage: Usage = Counter()
        if exists:
            usage[Resource("devices", self.key)] = 1
        if up:
            usage[Resource("running", self.key)] = 1
            if size:
                usage[Resource("running")] = 1
                usage[MEMORY] = size
        return usage


class Inventory:
    def __init__(
        self, policy: CapacityPolicy, outcome: Outcome[Effect], changes: ChangeLog
    ) -> None:
        self.by_id: dict[str, StoredDevice] = {}
        self.drivers: dict[DriverKey, DriverInventory] = {}
        self.usage: Usage = Counter()
        self.freeing: Usage = Counter()
        """The part of `usage` that running stop and destroy steps will give back."""
        self.unanswered: dict[str, Literal["overdue", "failed"]] = {}
        """Ready devices whose latest health check has had no answer. They may be frozen."""
        self.copies: dict[str, StoredCopy] = {}
        """The baselines whose files are on this machine, by id."""
        self.kept: dict[str, WarmOrigin] = {}
        """The devices that are kept ready, and why. They are not stopped for idling."""
        self.pressure: Pressure = "normal"
        self.hosted_bytes = 0
        self.revision = 0
        """The highest of any device, so that one that is dropped and comes back repeats none."""
        self.policy = policy
        self._outcome = outcome
        self._changes = changes

    def of(self, key: DriverKey) -> DriverInventory:
        if key not in self.drivers:
            self.drivers[key] = DriverInventory(key)
        return self.drivers[key]

    def offer(self, key: DriverKey) -> Offer | None:
        return self.drivers[key].offer if key in self.drivers else None

    def set_offer(self, key: DriverKey, offer: Offer | None) -> None:
        driver = self.of(key)
        driver.offer, driver.named = offer, by_name(offer) if offer else {}
        driver.kinds = creatable(offer) if offer and offer.fixed is None else {}
        self._changes.append(key)
        before = driver.memory_bytes, driver.slim_bytes
        if offer is not None and (offer.memory_bytes, offer.slim_memory_bytes) != before:
            driver.memory_bytes, driver.slim_bytes = offer.memory_bytes, offer.slim_memory_bytes
            for device in driver.devices():
                if device.memory_bytes != driver.size(device.is_slim):
                    self.put(device)

    def set_unanswered(self, device_id: str, how: Literal["overdue", "failed"] | None) -> None:
        if self.unanswered.pop(device_id, None) != how:
            self._changes.append(device_id)
        if how is not None:
            self.unanswered[device_id] = how

    def drop_copy(self, baseline_id: str) -> None:
        del self.copies[baseline_id]
        self._changes.append(baseline_id)

    def set_pressure(self, level: Pressure) -> None:
        self.pressure = level
        self._changes.append(level)

    def usefulness(self, idle: StoredDevice) -> tuple[int, int]:
        """The least useful device is given up first."""
        return ("spare", None, "learned", "target").index(self.kept.get(idle.id)), idle.since

    def limit(self, resource: Resource) -> int | None:
        if resource.driver is None:
            return self.policy.memory_bytes if resource == MEMORY else self.policy.max_running
        offer = self.drivers[resource.driver].offer
        if offer is None:
            return 0
        return offer.max_running + offer.spare if resource.name == "running" else offer.max_devices

    def lacking(self, need: Usage, usage: Usage) -> list[Resource]:
        """The limits that `need` would exceed. One device may always run, whatever its memory."""
        return [
            resource
            for resource, amount in need.items()
            if (limit := self.limit_now(resource)) is not None
            and usage[resource] + amount > limit
            and (resource != MEMORY or usage[resource] > 0)
        ]

    def limit_now(self, resource: Resource) -> int | None:
        """Under critical pressure there is no memory for another device."""
        return 0 if self.pressure == "critical" and resource == MEMORY else self.limit(resource)

    def count_daemons(self, more: int) -> None:
        """Count the memory of that many more agent-device daemons, or fewer."""
        self.hosted_bytes += more * DAEMON_BYTES
        self.usage[MEMORY] += more * DAEMON_BYTES

    def restore(self, devices: Iterable[StoredDevice]) -> None:
        """A start waits for this, so each run of devices that are alike is counted at once."""
        self.by_id.update({d.handle.id: d for d in sorted(devices, key=attrgetter("since"))})
        self.revision = max(map(attrgetter("revision"), self.by_id.values()), default=0)
        likeness = attrgetter(
            "kind.spec", "state", "step", "fixed", "up", "memory_bytes", "handle.not_slim"
        )
        runs = [list(run) for _, run in itertools.groupby(self.by_id.values(), likeness)]
        for run in runs:
            driver = self.of(run[0].driver)
            driver.memory_bytes = max(driver.memory_bytes, run[0].memory_bytes)
            if run[0].is_slim:
                driver.slim_bytes = run[0].memory_bytes
        for run in runs:
            group = self.drivers[run[0].driver].groups[_group_of(run[0])]
            group.update({device.handle.id: device for device in run})
            self._count(run[0], len(run))

    def put(self, device: StoredDevice) -> StoredDevice:
        driver, device_id = self.of(device.driver), device.id
        size = driver.size(device.is_slim) if driver.slim_bytes else driver.memory_bytes
        if device.memory_bytes != size:
            device = replace(device, memory_bytes=size)
        self._changes.append(DeviceChanged(self.by_id.get(device_id), device))
        group = driver.groups[_group_of(device)]
        if device_id in group:
            # It keeps its place in the group, so the same request goes on waiting for it.
            self._count(group[device_id], -1)
        else:
            self._unindex(device_id)
        self.revision = max(self.revision, device.revision)
        self.by_id[device_id] = group[device_id] = device
        self._count(device, 1)
        self._outcome.store("device", device_id, device)
        return device

    def drop(self, device_id: str) -> None:
        self._changes.append(DeviceChanged(self.by_id.get(device_id), None))
        self._unindex(device_id)
        self._outcome.store("device", device_id, None)

    def _unindex(self, device_id: str) -> None:
        self.unanswered.pop(device_id, None)
        if device := self.by_id.pop(device_id, None):
            del self.drivers[device.driver].groups[_group_of(device)][device_id]
            self._count(device, -1)

    def _count(self, device: StoredDevice, times: int) -> None:
        driver = self.drivers[device.driver]
        if device.kind.spec.mode and device.is_slim and _group_of(device) in _IN_USE:
            driver.slim_in_use += times
        footprint = driver.footprint(device.memory_bytes, exists=not device.fixed, up=device.up)
        for resource, amount in footprint.items():
            self.usage[resource] += times * amount
            if device.step == "destroy" or (device.step == "stop" and resource.name != "devices"):
                self.freeing[resource] += times * amount


def _group_of(device: StoredDevice) -> Group:
    match device.state:
        case "ready" | "leased" | "quarantined" | "absent":
            return device.state
        case "provisioning":
            return "booting"
        case "reclaiming":
            return "resetting"
        case "shutdown" | "deleted":
            return "stopping" if device.step else "stopped"
