"""A worker's room for the members of a group, as far as its reports tell."""

from collections import Counter

from simlease.contract.driver import Handle
from simlease.core.groups import Machine
from simlease.core.modes import memory_of
from simlease.core.state import DriverKey
from simlease.gateway.fleet.workers import KnownWorker

_BUSY = ("leased", "provisioning", "reclaiming")


def when_idle(worker: KnownWorker, *, in_service: bool = False) -> Machine:
    """With no lease on it. `in_service` leaves out quarantined and absent devices."""
    out = (d.id for d in worker.devices.values() if d.state in ("quarantined", "absent"))
    running, memory = _shared_limits(worker)
    return Machine.empty(worker.id, worker.offers, running, memory, out if in_service else ())


def as_it_is(worker: KnownWorker, *, soon: bool = False) -> Machine:
    """What it could start on now. With `soon`, devices that are being reset count too."""
    by_state: dict[tuple[DriverKey, str], list[Handle]] = {}
    saved = 0
    for device in worker.devices.values():
        if device.mode == "slim" and device.state in _BUSY:
            offer = worker.offers.get(DriverKey.of(device.spec))
            is_given_back = soon and device.state == "reclaiming"
            if offer and not is_given_back:
                saved += offer.memory_bytes - memory_of(offer, device.spec)
        handle = Handle(id=device.id, spec=device.spec, name=device.driver_device_id)
        by_state.setdefault((DriverKey.of(device.spec), device.state), []).append(handle)
    sent = Counter(worker.in_flight.values())
    running, memory = _shared_limits(worker)
    memory = None if memory is None else memory + saved
    slots: dict[DriverKey, int] = {}
    slim_slots: dict[DriverKey, int] = {}
    devices: dict[DriverKey, list[Handle]] = {}
    for driver, offer in worker.offers.items():
        resetting = by_state.get((driver, "reclaiming"), []) if soon and not offer.spare else []
        free = [d for state in ("ready", "shutdown") for d in by_state.get((driver, state), ())]
        devices[driver] = free + resetting
        room = worker.rooms[driver].slots + len(resetting) if driver in worker.rooms else 0
        if offer.fixed is not None:
            room = min(room, len(devices[driver]))
        refusing = driver in worker.full or driver in worker.in_cooldown
        slots[driver] = 0 if refusing else room - sent[driver]
        if not refusing and (reported := worker.rooms.get(driver)) and reported.slim_slots:
            slim_slots[driver] = slots[driver] + reported.slim_slots - reported.slots
        if offer.memory_bytes:
            in_use = sum(len(by_state.get((driver, state), ())) for state in _BUSY)
            if offer.spare:  # It gives up a spare that is starting, if a request needs the room.
                in_use = min(in_use, offer.max_running - room)
            in_use += sent[driver] - len(resetting)
            running = None if running is None else running - in_use
            memory = None if memory is None else memory - in_use * offer.memory_bytes
    return Machine(worker.id, worker.offers, slots, devices, running, memory, slim_slots)


def is_short_of_memory(crowded: KnownWorker) -> bool:
    """Or else it runs as many devices as it may."""
    running = as_it_is(crowded).running
    return running is None or running > 0


def _shared_limits(worker: KnownWorker) -> tuple[int | None, int | None]:
    """On the number and on the memory of the running devices that use its memory."""
    most = worker.capacity.get("global", {}).get("maxRunning")
    apart = [o for key, o in worker.offers.items() if not (key.physical or o.memory_bytes)]
    running = None if most is None else most - sum(offer.max_running for offer in apart)
    return running, worker.capacity.get("ramBudget", {}).get("limitBytes") or None
