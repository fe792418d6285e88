"""A pool's records as callers and gateways see them."""

from collections.abc import Mapping

from msgspec.structs import replace

from simlease.contract.driver import Handle, Offer
from simlease.contract.errors import lease_ended
from simlease.contract.fleet import LeaseReport, Offered, Room
from simlease.contract.modes import Mode
from simlease.contract.records import (
    Caller,
    Device,
    Lease,
    LeaseRequest,
    Timing,
    WarmKind,
    WarmPool,
    iso_time,
)
from simlease.core.holders import team_of
from simlease.core.outcome import Moment
from simlease.core.views import CAPACITY_KEYS, CRASHED
from simlease.worker.pool.inventory import MEMORY, DriverInventory, Inventory, Resource
from simlease.worker.pool.lifecycle import Lifecycle
from simlease.worker.pool.placement import DevicePlacement
from simlease.worker.pool.state import EndedLease, StoredDevice, StoredLease
from simlease.worker.pool.warm import Warming


class PoolViews:
    def __init__(
        self,
        inventory: Inventory,
        lifecycle: Lifecycle,
        placement: DevicePlacement,
        warming: Warming,
        leases: Mapping[str, StoredLease],
    ) -> None:
        self._inventory = inventory
        self._lifecycle = lifecycle
        self._placement = placement
        self._warming = warming
        self._leases = leases

    def device(self, device: StoredDevice, now: Moment) -> Device:
        return Device(
            id=device.id,
            driver_device_id=device.handle.name,
            spec=device.kind.spec,
            state=device.state,
            physical=device.kind.spec.physical,
            device_class=device.kind.device_class,
            address=device.handle.address if device.state in ("ready", "leased") else None,
            lease_id=device.lease_id,
            step=device.step,
            transition_age_ms=now.ms - device.since if device.step else None,
            quarantine_cause=device.cause if device.state == "quarantined" else None,
            stranded=self._lifecycle.stranded(device),
            absent_reason=device.cause if device.state == "absent" else None,
            mode=_mode(device),
            mode_reason=device.handle.not_slim,
            crash_cause=_crash_cause(device),
        )

    def device_of(self, lease: StoredLease, now: Moment) -> Device:
        return self.device(self._inventory.by_id[lease.device_id], now)

    def lease(self, lease: StoredLease, now: Moment) -> Lease:
        device = self._inventory.by_id[lease.device_id]
        spec, deadline = device.kind.spec, lease.deadline + now.offset
        return Lease(
            id=lease.id,
            state="live",
            request_id=lease.request_id,
            requester_id=lease.requester,
            owner_id=lease.owner,
            id_chosen_by_requester=lease.chosen,
            label=lease.label,
            team=team_of(lease),
            token_label=lease.token_label,
            run_id=lease.run_id,
            fence=lease.fence,
            device_id=device.id,
            platform=spec.platform,
            device=spec.model,
            os=spec.os_version,
            image_tag=spec.image_tag,
            mode=_mode(device),
            udid=device.handle.name,
            address=device.handle.address,
            data_plane=None,
            ttl_ms=lease.ttl_ms,
            remaining_ms=max(lease.deadline - now.ms, 0),
            baseline=lease.baseline,
            hold_remaining_ms=lease.hold_until and max(lease.hold_until - now.ms, 0),
            recording_id=lease.recording_id,
            granted_at=lease.granted_at,
            last_renewed_at=lease.renewed_at,
            ttl_deadline=deadline,
            created_at=iso_time(lease.granted_at),
            expires_at=iso_time(deadline),
        )

    def lease_report(self, lease: StoredLease, now: Moment) -> LeaseReport:
        device = self._inventory.by_id[lease.device_id]
        timing = Timing(0, 0, 0, 0)
        if offer := self._inventory.offer(device.driver):
            ready_ms = offer.create_ms + offer.start_ms
            timing = Timing(offer.create_ms, offer.start_ms, offer.reset_ms, ready_ms)
        return LeaseReport(self.lease(lease, now), timing, device.handle.environment)

    def warm_pool(self, caller: Caller) -> WarmPool:
        """An agent is not shown baselines and options, which may be another team's."""
        kinds = []
        for wish in self._warming.wishes:
            if caller.role == "agent" and (wish.want.baseline or wish.want.options):
                continue
            states = [d.state for d in map(self._inventory.by_id.get, wish.kept) if d]
            counts = wish.count, states.count("ready"), len(states) - states.count("ready")
            kinds.append(WarmKind(wish.want, *counts, wish.origin, wish.short, wish.setup.by_token))
        return WarmPool(self._warming.policy.enabled, kinds, self._inventory.pressure)

    def grant(
        self, request: LeaseRequest, lease_id: str, ended: EndedLease | None, now: Moment
    ) -> LeaseRequest:
        """A granted request with its lease, or with the reason why that is over."""
        lease = self._leases.get(lease_id)
        if lease is None or lease.request_id != request.id:
            error = lease_ended(lease_id, ended.reason if ended else None)
            return replace(request, state="failed", error=error.to_wire())
        return self.lease_report(lease, now).added_to(request, self.device_of(lease, now))

    def capacity(self) -> dict[str, dict[str, int]]:
        inventory = self._inventory
        offers = [(driver, driver.offer) for driver in inventory.drivers.values() if driver.offer]
        platforms = {
            driver.key.platform: {
                "running": running,
                "maxRunning": offer.max_running,
                "warm": len(driver.groups["ready"]),
                "used": sum(map(len, driver.groups.values())),
                "limit": offer.max_devices,
                "reserved": len(driver.groups["booting"]),
                "overLimit": max(running - offer.max_running, 0),
            }
            for driver, offer in offers
            if not driver.key.physical
            for up in [inventory.usage[Resource("running", driver.key)]]
            # Spares are beyond `maxRunning`, so they do not count as running.
            for running in [max(up - offer.spare, min(up, offer.max_running))]
        }
        total = {key: sum(row[key] for row in platforms.values()) for key in CAPACITY_KEYS}
        if (shared := inventory.limit(Resource("running"))) is not None:
            local = sum(offer.max_running for driver, offer in offers if driver.memory_bytes)
            total["maxRunning"] -= max(local - shared, 0)
        total["overLimit"] = max(total["overLimit"], total["running"] - total["maxRunning"])
        limit, used = inventory.limit(MEMORY) or 0, inventory.usage[MEMORY]
        budget = {"limitBytes": limit, "usedBytes": used, "overLimit": int(0 < limit < used)}
        return {"global": total, **platforms, "ramBudget": budget}

    def capacity_event(self) -> dict[str, dict[str, int]]:
        keys = ("running", "maxRunning", "reserved", "warm")
        rows = self.capacity()
        return {
            name: {key: rows[name][key] for key in keys} for name in rows if name != "ramBudget"
        }

    def offers(self) -> list[Offered]:
        """Without the addresses and notes of fixed devices, which only a holder may know."""
        drivers = self._inventory.drivers.values()
        return [Offered(*driver.key, _public(driver.offer)) for driver in drivers if driver.offer]

    def rooms(self) -> list[Room]:
        """How many more requests each driver could take now, by which a gateway places them.

        If this estimate is too high, the pool refuses the dispatch and the gateway moves on.
        """
        inventory = self._inventory
        busy = {key: self._busy_slots(driver) for key, driver in inventory.drivers.items()}
        sharing = [driver for driver in inventory.drivers.values() if driver.memory_bytes]
        running = sum(busy[driver.key] for driver in sharing)
        memory = inventory.hosted_bytes
        for each in sharing:
            slim = min(each.slim_in_use, busy[each.key])
            memory += slim * each.size(True) + (busy[each.key] - slim) * each.memory_bytes
        rooms = []
        for key, driver in inventory.drivers.items():
            if driver.offer is None:
                continue
            own = min(driver.offer.max_running, driver.offer.max_devices) - busy[key]
            full = slim = self._slots(driver, driver.memory_bytes, own, running, memory)
            if driver.slim_bytes:
                slim = self._slots(driver, driver.slim_bytes, own, running, memory)
            pressed = bool(driver.memory_bytes) and inventory.pressure != "normal"
            rooms.append(Room(*key, full, own > 0 >= full, pressed, slim if slim > full else 0))
        return rooms

    def _slots(
        self, driver: DriverInventory, size: int, own: int, running: int, memory: int
    ) -> int:
        """For how many of its `own` slots the machine has room, with `size` bytes for each."""
        inventory, slots = self._inventory, own
        if size:
            if (limit := inventory.limit(Resource("running"))) is not None:
                slots = min(slots, limit - running)
            if (limit := inventory.limit(MEMORY)) is not None:
                slots = min(slots, max((limit - memory) // size, int(not memory)))
            if inventory.pressure == "critical":
                slots = min(slots, max(len(driver.groups["ready"]), int(not memory)))
        return max(slots, 0)

    def _busy_slots(self, driver: DriverInventory) -> int:
        """The running slots that no eviction would free."""
        groups = driver.groups
        stuck = sum(d.up and (d.fixed or d.retired) for d in groups["quarantined"].values())
        if driver.offer and driver.offer.spare:
            # A device that is starting for nobody takes no lease's place.
            beyond_spares = max(stuck - driver.offer.spare, 0)
            return len(groups["leased"]) + self._placement.promised(driver) + beyond_spares
        in_use = len(groups["leased"]) + len(groups["booting"]) + len(groups["resetting"])
        kept = self._inventory.kept
        in_use -= sum(why == "learned" and key in groups["booting"] for key, why in kept.items())
        return in_use + stuck + self._placement.making_room(driver.key)


def _crash_cause(device: StoredDevice) -> str | None:
    """A leased device has a step, or waits for one, only to recover from a crash."""
    return (device.cause or CRASHED) if device.state == "leased" and not device.at_rest else None


def _mode(device: StoredDevice) -> Mode | None:
    return None if device.kind.spec.physical else "slim" if device.is_slim else "full"


def _public(offer: Offer) -> Offer:
    if offer.fixed is None:
        return offer
    named = (Handle(id=handle.id, spec=handle.spec, name=handle.name) for handle in offer.fixed)
    return replace(offer, fixed=tuple(named))
