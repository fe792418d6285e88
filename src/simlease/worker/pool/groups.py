"""Chooses a device for each member of a group. It only reads the inventory."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from simlease.contract.records import Want
from simlease.core.groups import Machine, Slot, assign
from simlease.core.matching import Fit
from simlease.core.state import DriverKey
from simlease.worker.pool.inventory import MEMORY, Inventory, Resource
from simlease.worker.pool.plan import Grant, Need, Plan, Prepare


class Gather(NamedTuple):
    """What to do for each member. Either all are granted, or none is."""

    actions: Sequence[Grant | Prepare | None]
    """None for a member that has to wait for a holder."""

    @property
    def found(self) -> int:
        return sum(action is not None for action in self.actions)


def slots_when_idle(
    wants: Sequence[Want],
    fit: Callable[[Want], Fit],
    inventory: Inventory,
    *,
    in_service: bool = False,
) -> list[Slot | None]:
    """What the group would get if nothing were leased, of all devices or of those in service."""
    drivers = [inventory.drivers[key] for key in dict.fromkeys(map(DriverKey.of, wants))]
    out = [key for d in drivers for group in ("quarantined", "absent") for key in d.groups[group]]
    machine = Machine.empty(
        "",
        {driver.key: driver.offer for driver in drivers if driver.offer},
        inventory.limit(Resource("running")),
        inventory.limit(MEMORY),
        out if in_service else (),
    )
    return assign(wants, lambda want: [(machine, fit(want))])


def gather(
    plan: Plan, inventory: Inventory, wants: Sequence[Want], needs: Sequence[Need], now: int
) -> Gather:
    chosen = _with_fixed_devices_chosen(plan, inventory, wants, needs)
    members = {
        member: (inventory.drivers[DriverKey.of(wants[member])], need)
        for member, need in enumerate(chosen)
        if need is not None
    }
    actions = plan.serve_together(members, now)
    return Gather([actions.get(member) for member in range(len(wants))])


def _with_fixed_devices_chosen(
    plan: Plan, inventory: Inventory, wants: Sequence[Want], needs: Sequence[Need]
) -> Sequence[Need | None]:
    """Otherwise a member that takes any device might take the only one that another can use."""
    if len(set(wants)) == 1:
        return needs
    drivers = [inventory.drivers[key] for key in dict.fromkeys(map(DriverKey.of, wants))]
    offers = {driver.key: driver.offer for driver in drivers if driver.offer}
    free = {
        driver.key: [replace(d.handle, spec=d.kind.spec) for d in plan.unclaimed(driver)]
        for driver in drivers
    }
    # It has room for all, since the plan applies the limits.
    machine = Machine("", offers, dict.fromkeys(offers, len(wants)), free)
    fits = {want: need.fit for want, need in zip(wants, needs, strict=True)}
    slots = assign(wants, lambda want: [(machine, fits[want])])
    return [_named(need, slot) if slot else None for need, slot in zip(needs, slots, strict=True)]


def _named(need: Need, slot: Slot) -> Need:
    if slot.device is None:
        return need
    return need._replace(fit=need.fit._replace(name=slot.device.name))
