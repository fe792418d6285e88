"""Why a request for a worker's devices waits, and for whom."""

from collections.abc import Iterator

from simlease.core.matching import Fit
from simlease.core.placement import Wait
from simlease.worker.pool.inventory import MEMORY, DriverInventory, Inventory, Resource
from simlease.worker.pool.state import StoredDevice


def for_device(inventory: Inventory, device: StoredDevice | None) -> Wait:
    """The request has that device on its way, or with None, room is being made for one."""
    if device is not None and device.id in inventory.unanswered:
        return Wait("starting", f"{device.name} has not answered its health check")
    if device is None or device.step is None:
        return Wait("starting", "an idle device is being shut down to make room")
    return Wait("starting", f"the {device.step} step of {device.name} is still running")


def for_room(driver: DriverInventory, fit: Fit, lacking_shared: Resource | None) -> Wait:
    assert driver.offer is not None
    groups = driver.groups
    leased, preparing = len(groups["leased"]), len(groups["booting"]) + len(groups["resetting"])
    slots = 1 if fit.name else leased + preparing
    parts = [f"{leased} leased"] if leased else []
    parts += [f"{preparing} being prepared"] if preparing else []
    has_own_room = leased + preparing < min(driver.offer.max_running, driver.offer.max_devices)
    if has_own_room and lacking_shared == MEMORY and driver.memory_bytes:
        return Wait("memory", ", ".join([*parts, "this machine's memory budget is used up"]), slots)
    if has_own_room and lacking_shared and driver.memory_bytes:
        parts.append("this machine runs as many devices as capacity.maxRunning allows")
    out = list(out_of_service(driver))
    if parts:
        return Wait("busy", f"all are busy: {', '.join(parts + out)}", slots)
    if out:
        return Wait("out-of-service", ", ".join(out))
    return Wait("busy", "earlier requests need this machine's capacity")


def out_of_service(driver: DriverInventory) -> Iterator[str]:
    for group in ("quarantined", "absent"):
        if device := next(iter(driver.groups[group].values()), None):
            cause = (device.cause or "").rstrip(".")
            yield f"{len(driver.groups[group])} {group} ({device.handle.name}: {cause})"


def leases_in_the_way(
    inventory: Inventory, driver: DriverInventory, fit: Fit, lacking_shared: Resource | None
) -> Iterator[str | None]:
    sharing = lacking_shared and driver.memory_bytes
    for each in inventory.drivers.values():
        if each is driver or (sharing and each.memory_bytes):
            for group in ("booting", "resetting", "leased"):
                for device in each.groups[group].values():
                    if sharing or not device.fixed or fit.admits(device.kind.spec, device.name):
                        yield device.lease_id
