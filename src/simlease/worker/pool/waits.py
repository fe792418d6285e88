"""Why a request for a worker's devices waits, and for whom."""

from collections.abc import Iterator

from simlease.contract.driver import Offer
from simlease.contract.records import RequestState
from simlease.core.matching import Fit
from simlease.core.placement import Progress, Wait
from simlease.worker.pool.inventory import MEMORY, DriverInventory, Inventory, Resource
from simlease.worker.pool.state import StoredDevice


def progress(offer: Offer, device: StoredDevice | None, now: int) -> Progress:
    """Of a request that has that device on its way, or with None, room being made for one."""
    state: RequestState = "provisioning"
    left_ms = offer.create_ms + offer.start_ms
    if device is not None:
        if device.state == "reclaiming":
            state, left_ms = "reclaiming", offer.reset_ms
        elif device.step != "create":
            state = "booting"
            left_ms = left_ms if device.origin == "provisioned" else offer.start_ms
        left_ms = max(left_ms - (now - device.since), 0)
    return Progress(state, eta_seconds=round(left_ms / 1000, 1))


def for_device(inventory: Inventory, device: StoredDevice | None) -> Wait:
    """The request has that device on its way, or with None, room is being made for one."""
    if device is not None and device.id in inventory.unanswered:
        return Wait("starting", f"{device.name} has not answered its health check")
    if device is None or device.step is None:
        return Wait("starting", "an idle device is being shut down to make room")
    return Wait("starting", f"the {device.step} step of {device.name} is still running")


def for_room(
    inventory: Inventory, driver: DriverInventory, fit: Fit, lacking_shared: Resource | None
) -> Wait:
    assert driver.offer is not None
    groups = driver.groups
    leased, preparing = len(groups["leased"]), len(groups["booting"]) + len(groups["resetting"])
    if driver.offer.spare:  # A spare serves nobody until a lease ends.
        preparing = max(min(preparing, driver.offer.max_running - leased), 0)
    slots = 1 if fit.name else leased + preparing
    parts = [f"{leased} leased"] if leased else []
    parts += [f"{preparing} being prepared"] if preparing else []
    has_own_room = leased + preparing < min(driver.offer.max_running, driver.offer.max_devices)
    if has_own_room and lacking_shared == MEMORY and driver.memory_bytes:
        pressed = inventory.pressure == "critical"
        parts.append(
            "this machine's memory " + ("is nearly full" if pressed else "budget is used up")
        )
        return Wait("memory", ", ".join(parts), slots)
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
                    if device.id in inventory.kept:
                        continue  # No request waits for it, so it is in nobody's way.
                    if sharing or not device.fixed or fit.admits(device.kind.spec, device.name):
                        yield device.lease_id
