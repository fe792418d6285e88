"""What should be kept ready: spares, the configured targets, and what has been learned."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from simlease.contract.driver import Setup
from simlease.contract.policy import WarmTarget
from simlease.contract.records import Shortage, Spec, Want, WarmOrigin
from simlease.core.matching import Fit
from simlease.core.modes import except_option
from simlease.core.state import DriverKey
from simlease.worker.pool.fitting import Fits
from simlease.worker.pool.inventory import DriverInventory, Inventory
from simlease.worker.pool.state import LearnedKind, StoredDevice


@dataclass(eq=False)
class Wish:
    origin: WarmOrigin
    want: Want
    """As it is shown, with no password."""
    fit: Fit | None
    """None if no driver lends such a device now."""
    setup: Setup
    """What a device is started with for it."""
    count: int
    key: str = ""
    """A learned kind's."""
    for_waiter: bool = False
    kept: list[str] = field(default_factory=list)
    short: Shortage | None = None

    @property
    def driver(self) -> DriverKey:
        return DriverKey.of(self.want)

    def fits(self, device: StoredDevice) -> bool:
        return bool(self.fit and self.fit.admits(device.kind.spec, device.handle.name))

    def is_met_by(self, device: StoredDevice) -> bool:
        setup = device.handle.setup
        if self.origin == "target":
            # For either kind of holder, or each lease by the other kind would cost two resets.
            is_as_asked = setup.baseline is None and setup.options == self.setup.options
            return is_as_asked and self.fits(device)
        is_a_guess = self.origin == "spare" and not self.for_waiter
        return (is_a_guess or setup == self.setup) and self.fits(device)


def warm_want(target: WarmTarget) -> Want:
    platform = target.platform.lower()
    want = Want(platform, target.model, target.device_class, target.os_version, target.image_tag)
    return replace(want, mode=target.mode, options=except_option(target.slim_except))


def for_target(target: WarmTarget, inventory: Inventory, fits: Fits) -> Wish:
    want = warm_want(target)
    offer = inventory.offer(DriverKey.of(want))
    setup = replace((offer and offer.setup) or Setup(), options=want.options)
    return Wish("target", want, fits.or_none(want), setup, target.count)


def for_learned(kind: LearnedKind, count: int, inventory: Inventory, fits: Fits) -> Wish:
    want, driver = _want(kind.spec, kind.setup), inventory.drivers.get(DriverKey.of(kind.spec))
    # The driver may no longer have that version, or take those options.
    lent = driver and fits.or_none(replace(want, os_version=None)) and driver.kinds.get(kind.spec)
    fit = Fit(frozenset([kind.spec]), lent) if lent else None
    wish = Wish("learned", want.shown(), fit, kind.setup, count, kind.key)
    wish.short = "paused" if kind.paused else None
    return wish


def for_spares(driver: DriverInventory, next_up: Sequence[tuple[Fit, Setup]]) -> Iterator[Wish]:
    """For those who are next, and else for the latest kind of holder, while one holds a lease."""
    assert driver.offer is not None
    for fit, setup in next_up:
        yield Wish("spare", _want(fit.best.spec, setup).shown(), fit, setup, 1, for_waiter=True)
    latest = next(reversed(driver.groups["leased"].values()), None)
    left = driver.offer.spare - len(next_up)
    if latest and left > 0 and (kind := driver.kinds.get(latest.kind.spec)):
        # A baseline or options are for the learned kinds to ask for, once they are used often.
        setup = Setup(latest.handle.setup.by_token) if driver.offer.setup else Setup()
        fit = Fit(frozenset([kind.spec]), kind)
        yield Wish("spare", _want(kind.spec, setup), fit, setup, left)


def _want(spec: Spec, setup: Setup) -> Want:
    kind = Want(spec.platform, spec.model, None, spec.os_version or None, spec.image_tag)
    return replace(kind, options=setup.options, baseline=setup.baseline, mode=spec.mode)
