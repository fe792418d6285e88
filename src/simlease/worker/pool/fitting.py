"""Which devices would do for a request, with which setup, or why none ever will."""

from collections.abc import Callable

from simlease.contract.driver import Setup
from simlease.contract.errors import SimleaseError
from simlease.contract.records import LOCAL, Want
from simlease.core.groups import too_large
from simlease.core.matching import Fit, resolve
from simlease.core.placement import Refusal
from simlease.core.state import DriverKey, StoredRequest
from simlease.worker.pool.groups import slots_when_idle
from simlease.worker.pool.inventory import Inventory
from simlease.worker.pool.state import StoredDevice

_CACHED = 1_000


class Fits:
    def __init__(self, inventory: Inventory, queue_length: Callable[[], int]) -> None:
        self._inventory = inventory
        self._queue_length = queue_length
        self._cache: dict[Want, Fit] = {}

    def offer_changed(self) -> None:
        self._cache.clear()

    def of(self, want: Want) -> Fit | None:
        """None until the driver's offer is known. Raises if it can never serve `want`."""
        driver = self._inventory.drivers.get(DriverKey.of(want))
        if driver is None or driver.offer is None:
            return None
        if want not in self._cache:
            # The cache grows with the queue, or each plan would work them all out again.
            if len(self._cache) >= _CACHED + self._queue_length():
                self._cache.clear()
            self._cache[want] = resolve(want, driver.offer, driver.named)
        return self._cache[want]

    def or_none(self, want: Want) -> Fit | None:
        try:
            return self.of(want)
        except SimleaseError:
            return None

    def known(self, want: Want) -> Fit:
        fit = self.of(want)
        assert fit is not None
        return fit

    def setup_for(self, request: StoredRequest, want: Want) -> Setup:
        offer, ports = self._inventory.offer(DriverKey.of(want)), want.expose
        by_token = request.owner != LOCAL.principal
        if offer is None or offer.setup is None:
            by_token, ports = False, ()
        elif not by_token:
            ports = tuple(each for each in ports if each.port != each.to)
        elif not offer.exposes_at_start:
            ports = ()
        return Setup(by_token, ports, want.options, want.baseline)

    def unsatisfiable(self, request: StoredRequest) -> Refusal | None:
        try:
            fits = [self.of(want) for want in request.wants]
        except SimleaseError as error:
            return Refusal("unresolvable-spec", error)
        if request.others and all(fits):
            slots = slots_when_idle(request.wants, self.known, self._inventory)
            if not all(slots):
                return Refusal("group-too-large", too_large(request.wants, slots, "this machine"))
        return None

    def names_a_leased_device(self, want: Want) -> bool:
        """Such a request is sure to fit that device, and has nothing else to wait for."""
        if not want.model or want.os_version or want.image_tag:
            return False
        driver = self._inventory.drivers.get(DriverKey.of(want))
        if driver is None or driver.offer is None or want.model not in driver.named:
            return False
        names_are_unique = len(driver.named) == len(driver.offer.fixed or ())
        return names_are_unique and driver.named[want.model].id in driver.groups["leased"]

    def if_only_stranded(
        self, want: Want, is_stranded: Callable[[StoredDevice], bool]
    ) -> Refusal | None:
        """The refusal, if every device that `want` could get is out of retries."""
        driver, fit = self._inventory.drivers[DriverKey.of(want)], self.known(want)
        assert driver.offer is not None
        devices = []
        for device in (each for group in driver.groups.values() for each in group.values()):
            if not device.fixed or fit.admits(device.kind.spec, device.handle.name):
                if not is_stranded(device):
                    return None
                devices.append(device)
        room = min(driver.offer.max_running, driver.offer.max_devices) > len(devices)
        if not devices or (room and driver.offer.fixed is None):
            return None
        message = f"Every device that would do is quarantined. {devices[0].cause}"
        hint = "Mend it, then run `simlease doctor --fix`."
        return Refusal("provision-failed", SimleaseError("PROVISION_FAILED", message, hint=hint))
