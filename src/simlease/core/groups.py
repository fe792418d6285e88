"""Finds room for all members of a group at once, on one machine or on several."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from simlease.contract.driver import Handle, Offer
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Spec, Want
from simlease.core.matching import Fit
from simlease.core.modes import memory_of
from simlease.core.state import DriverKey


class Slot(NamedTuple):
    """Room for one device on a machine."""

    machine: "Machine"
    driver: DriverKey
    device: Handle | None
    """Which one, if the driver has fixed devices."""
    spec: Spec
    """The kind that it is meant for, which says how much memory it takes."""


@dataclass(eq=False)
class Machine:
    """The room that one worker has left."""

    id: str
    offers: Mapping[DriverKey, Offer]
    slots: dict[DriverKey, int]
    devices: Mapping[DriverKey, Sequence[Handle]]
    """The fixed devices that may be chosen, the best first."""
    running: int | None = None
    """This and `memory` are shared by the drivers whose devices use the machine's memory."""
    memory: int | None = None
    slim_slots: Mapping[DriverKey, int] = field(default_factory=dict)
    """In place of `slots` for slim devices, where there is room for more of those."""
    taken: list[Slot] = field(default_factory=list)

    @classmethod
    def empty(
        cls,
        name: str,
        offers: Mapping[DriverKey, Offer],
        running: int | None,
        memory: int | None,
        out_of_service: Iterable[str] = (),
    ) -> "Machine":
        """As it would be with no lease. `out_of_service` has the ids of devices to leave out."""
        slots = {key: min(offer.max_running, offer.max_devices) for key, offer in offers.items()}
        devices = {key: offer.fixed or () for key, offer in offers.items()}
        if out := set(out_of_service):
            devices = {
                key: tuple(d for d in each if d.id not in out) for key, each in devices.items()
            }
        return cls(name, offers, slots, devices, running, memory)

    def find(self, driver: DriverKey, fit: Fit) -> Slot | None:
        spec = fit.best.spec
        if self.slots_left(driver, spec) <= 0 or self.is_crowded(driver, spec):
            return None
        if self.offers[driver].fixed is None:
            return Slot(self, driver, None, spec)
        used = {slot.device.id for slot in self.taken if slot.device}
        free = (d for d in self.devices[driver] if d.id not in used and fit.admits(d.spec, d.name))
        return next((Slot(self, driver, device, spec) for device in free), None)

    def slots_left(self, driver: DriverKey, spec: Spec) -> int:
        modes = [slot.spec.mode for slot in self.taken if slot.driver == driver]
        full = self.slots.get(driver, 0)
        left = self.slim_slots.get(driver, full) - len(modes)
        return left if spec.mode else min(left, full - modes.count(None))

    def is_crowded(self, driver: DriverKey, spec: Spec) -> bool:
        """What the drivers share is used up. One device may always run, whatever its memory."""
        sizes = [size for s in self.taken if (size := memory_of(self.offers[s.driver], s.spec))]
        size = memory_of(self.offers[driver], spec)
        if not (size and sizes):
            return False
        too_many = self.running is not None and len(sizes) >= self.running
        return too_many or (self.memory is not None and sum(sizes) + size > self.memory)


Options = Callable[[Want], Iterable[tuple[Machine, Fit]]]
"""The machines that could serve a want, the best first. It is read only as far as needed."""


def assign(wants: Sequence[Want], options: Options) -> list[Slot | None]:
    """Takes a slot for as many members as can have one, and gives None for the others."""
    slots: list[Slot | None] = [None] * len(wants)
    fits: dict[tuple[Want, Machine], Fit] = {}

    def take(member: int, slot: Slot | None) -> None:
        if earlier := slots[member]:
            earlier.machine.taken.remove(earlier)
        if slot:
            slot.machine.taken.append(slot)
        slots[member] = slot

    def place(member: int, tried: set[int]) -> bool:
        """In a free slot, or in that of a member which can move, as in bipartite matching."""
        want = wants[member]
        driver = DriverKey.of(want)
        for machine, fit in options(want):
            fits[want, machine] = fit
            if slot := machine.find(driver, fit):
                take(member, slot)
                return True
        for other, theirs in enumerate(slots):
            if theirs is None or other in tried or wants[other] == want:
                continue
            if (fit_there := fits.get((want, theirs.machine))) is None:
                continue
            take(other, None)
            if slot := theirs.machine.find(driver, fit_there):
                tried.add(other)
                take(member, slot)
                if place(other, tried):
                    return True
                take(member, None)
            take(other, theirs)
        return False

    no_room: set[Want] = set()
    for member, want in enumerate(wants):
        if want not in no_room and not place(member, {member}):
            no_room.add(want)
    return slots


def give_back(slots: Iterable[Slot | None]) -> None:
    for slot in filter(None, slots):
        slot.machine.taken.remove(slot)


def too_large(wants: Sequence[Want], slots: Sequence[Slot | None], where: str) -> SimleaseError:
    """`slots` is what the group would get if nothing else were leased."""
    platform = next(want for want, slot in zip(wants, slots, strict=True) if not slot).platform
    asked = sum(want.platform == platform for want in wants)
    most = sum(slot.driver.platform == platform for slot in slots if slot)
    beside = " beside its other devices" if asked < len(wants) else ""
    return SimleaseError(
        "GROUP_TOO_LARGE",
        f"The group asks for {asked} of {platform}, and {where} can run at most {most} of those "
        f"at once{beside}.",
        hint="Ask for fewer, add devices, or raise the platform's maxRunning or the limits in "
        "[capacity]. `simlease status` shows them.",
        platform=platform,
        available=most,
    )
