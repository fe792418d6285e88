"""What a gateway knows of each worker. That is kept while the worker is away."""

import functools
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

import msgspec
from msgspec.structs import replace

from simlease.contract import fleet
from simlease.contract.driver import Offer
from simlease.contract.errors import SimleaseError
from simlease.contract.hosting import CAPABILITY
from simlease.contract.records import Device
from simlease.core.matching import Fit, names_of
from simlease.core.outcome import Moment
from simlease.core.state import DriverKey
from simlease.gateway.fleet.state import StoredDevice, StoredWorker

MAX_DEVICES = 50_000
_DRIFT_MS = 250
_OFFERS_SHARED = 256

Tier = Literal["warm", "free", "pressed", "soon", "crowded", "broken"]
"""What a worker can do for a request.

- warm: it has a ready device.
- free: it has room to start one.
- pressed: it has either, but is under memory pressure.
- soon: a device is booting or being reset.
- crowded: other platforms use the capacity that it would need.
- broken: every device that fits is quarantined and out of retries.
"""


class InvalidReport(SimleaseError):
    """A worker's report cannot be right, which costs the worker its link."""

    def __init__(self, why: str) -> None:
        super().__init__("BAD_REQUEST", why)


@functools.lru_cache(maxsize=_OFFERS_SHARED)
def _shared_offer(encoded: bytes) -> Offer:
    """Workers that were set up alike share one copy of their offer."""
    return msgspec.msgpack.decode(encoded, type=Offer)


@dataclass(slots=True)
class KnownWorker:
    stored: StoredWorker
    since: int
    """When `connection` last changed, or else when this gateway began to serve."""
    connection: Literal["connected", "connecting", "disconnected"] = "disconnected"
    """`connecting`: linked, but its first report has not been read."""
    link: int = 0
    shift: int = 0
    """Our time of day minus the worker's, for display."""
    profile: fleet.Profile | None = None
    offers: dict[DriverKey, Offer] = field(default_factory=dict)
    rooms: dict[DriverKey, fleet.Room] = field(default_factory=dict)
    capacity: dict[str, dict[str, int]] = field(default_factory=dict)
    devices: dict[str, Device] = field(default_factory=dict)
    unreported: dict[str, StoredDevice] = field(default_factory=dict)
    """The devices that it had before this gateway started, until its first report."""
    restored_leases: dict[str, str] = field(default_factory=dict)
    """The lease that each of those had then."""
    lease_ids: set[str] = field(default_factory=set)
    dispatch_ids: set[str] = field(default_factory=set)
    in_flight: dict[str, DriverKey] = field(default_factory=dict)
    """Dispatches that the worker's reports of `rooms` and `devices` do not count yet."""
    full: set[DriverKey] = field(default_factory=set)
    """Drivers that refused a dispatch for lack of room, and have reported no change since."""
    in_cooldown: set[DriverKey] = field(default_factory=set)
    """Drivers that failed to start a device a moment ago, so that other workers are tried."""

    @property
    def id(self) -> str:
        return self.stored.id

    @property
    def reachable(self) -> bool:
        return self.connection == "connected"

    @property
    def can_host(self) -> bool:
        capabilities = self.profile.capabilities if self.profile else ()
        return any(c.name == CAPABILITY and c.state == "available" for c in capabilities)

    @property
    def baselines(self) -> tuple[str, ...]:
        return self.profile.baselines if self.profile else ()

    @property
    def names(self) -> set[str]:
        """Its tags and capabilities."""
        return names_of(self.profile.tags, self.profile.capabilities) if self.profile else set()

    def update(self, report: fleet.Report, now: Moment) -> bool:
        """Apply a report, except leases and dispatches. Returns whether room may have changed."""
        if not self.reachable or abs(now.wall - report.wall - self.shift) > _DRIFT_MS:
            self.shift = now.wall - report.wall
        if report.profile is not None:
            self.offers = {
                DriverKey(o.platform, o.physical): _shared_offer(msgspec.msgpack.encode(o.offer))
                for o in report.profile.offers
            }
            self.profile = replace(report.profile, offers=[])
        if report.rooms is not None:
            self.rooms = {DriverKey(room.platform, room.physical): room for room in report.rooms}
        if report.capacity is not None:
            self.capacity = report.capacity
        if not self.reachable:
            self.devices = {}
        for device_id in report.gone_devices:
            self.devices.pop(device_id, None)
        for device in report.devices:
            self.devices[device.id] = device
        if max(len(self.devices), len(self.lease_ids)) > MAX_DEVICES:
            raise InvalidReport(f"it reports more than {MAX_DEVICES} devices or leases")
        changed = bool(report.profile or report.rooms or report.devices or report.gone_devices)
        if changed:
            self.full.clear()
        return changed

    def fitting(self, fit: Fit) -> list[Device]:
        return [d for d in self.devices.values() if fit.admits(d.spec, d.driver_device_id)]

    def tier(self, driver: DriverKey, fit: Fit) -> Tier | None:
        """What this worker could do for one more such request, if anything."""
        room = self.rooms.get(driver)
        if room is None or not self.reachable or self.stored.drained:
            return None
        if driver in self.full or driver in self.in_cooldown:
            return None
        fitting = self.fitting(fit)
        states = Counter(device.state for device in fitting)
        taken = sum(other == driver for other in self.in_flight.values())
        creates = self.offers[driver].fixed is None
        if max(room.slots, room.slim_slots if fit.best.spec.mode else 0) > taken:
            if states["ready"] > taken:
                return "pressed" if room.pressed else "warm"
            if creates or states["ready"] + states["shutdown"] > taken:
                return "pressed" if room.pressed else "free"
        if room.crowded:
            return "crowded"
        # With spares, `slots` already counts every device that a request could wait for.
        if states["reclaiming"] + states["provisioning"] > taken and not self.offers[driver].spare:
            return "soon"
        return "broken" if fitting and all(device.stranded for device in fitting) else None
