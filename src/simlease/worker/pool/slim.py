"""What the pool does once a device that was started slim has booted."""

from simlease.contract.errors import SimleaseError
from simlease.core.outcome import Outcome
from simlease.worker.pool.inventory import MEMORY, Group, Inventory
from simlease.worker.pool.state import Effect, StoredDevice


def report_boot(device: StoredDevice, outcome: Outcome[Effect]) -> None:
    if device.is_slim:
        outcome.emit("device.slimmed", deviceId=device.id)
    else:
        outcome.emit("device.slim-failed", deviceId=device.id, reason=device.handle.not_slim)


def to_stop_for(grown: StoredDevice, inventory: Inventory) -> list[StoredDevice]:
    """The devices whose stop brings the memory back within the budget, now that `grown` is full.

    Idle ones go first. If they are too few and nobody holds `grown`, it is stopped instead, and
    the plan starts it again once there is room for a full device.
    """
    used, limit = inventory.usage[MEMORY] - inventory.freeing[MEMORY], inventory.limit(MEMORY)
    # One device may always run, whatever its memory.
    excess = 0 if limit is None else used - max(limit, grown.memory_bytes)
    ready = (d for driver in inventory.drivers.values() for d in driver.groups["ready"].values())
    idle = (device for device in ready if device.memory_bytes and device.id != grown.id)
    chosen = []
    for device in sorted(idle, key=inventory.usefulness):
        if excess > 0:
            chosen.append(device)
            excess -= device.memory_bytes
    return [grown] if excess > 0 and grown.lease_id is None else chosen


def in_the_way_of_a_group(inventory: Inventory) -> list[StoredDevice]:
    """The devices that came up full, if no memory will come free while they count as full."""
    drivers = [driver for driver in inventory.drivers.values() if driver.memory_bytes]
    may_end: tuple[Group, ...] = ("leased", "booting", "resetting", "stopping")
    if inventory.pressure == "critical" or any(d.groups[g] for d in drivers for g in may_end):
        return []
    idle = (d for each in drivers for d in (each.groups["ready"] | each.groups["stopped"]).values())
    return [device for device in idle if device.handle.not_slim]


def too_large_when_full(size: int, came_up_full: StoredDevice) -> SimleaseError:
    return SimleaseError(
        "GROUP_TOO_LARGE",
        f"The group's {size} devices fit this machine's memory only if they are slim, and a "
        f"simulator came up full: {str(came_up_full.handle.not_slim).rstrip('.')}.",
        hint="Ask for fewer, or try again.",
    )
