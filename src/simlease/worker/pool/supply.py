"""Keeps the inventory in step with what the drivers offer and what an operator enrols."""

from msgspec.structs import replace

from simlease.contract.driver import Handle, Kind, Offer
from simlease.contract.errors import SimleaseError
from simlease.core.outcome import Moment, Outcome
from simlease.core.state import DriverKey
from simlease.worker.pool.inventory import Inventory
from simlease.worker.pool.lifecycle import Lifecycle
from simlease.worker.pool.state import Effect, StoredDevice


class Supply:
    def __init__(
        self, inventory: Inventory, lifecycle: Lifecycle, outcome: Outcome[Effect]
    ) -> None:
        self._inventory = inventory
        self._lifecycle = lifecycle
        self._outcome = outcome

    def offered(self, driver: DriverKey, offer: Offer, now: Moment) -> None:
        if driver.physical:
            self._offer_enrolled(driver, offer)
            return
        self._inventory.set_offer(driver, offer)
        kinds = {kind.spec: kind for kind in offer.kinds}
        listed = {handle.id: handle for handle in offer.fixed or ()}
        groups = self._inventory.of(driver).groups.values()
        for device in [d for group in groups for key, d in group.items() if key not in listed]:
            if device.fixed or offer.fixed is not None:
                self.retire(device, now)
        for handle in listed.values():
            self._list(handle, kinds[handle.spec], now)

    def withdrawn(self, driver: DriverKey, now: Moment) -> None:
        """The driver is gone from the configuration. Its live leases go on until they end."""
        self._inventory.set_offer(driver, None)
        if not driver.physical:
            for device in self._inventory.of(driver).devices():
                self.retire(device, now)

    def retire(self, device: StoredDevice, now: Moment) -> None:
        if device.retired:
            return
        if device.lease_id is not None or device.state == "reclaiming":
            self._inventory.put(replace(device, retired=True))
        else:
            self._lifecycle.destroy(device, now)

    def enrol(self, handle: Handle, kind: Kind, now: Moment) -> StoredDevice:
        driver = DriverKey.of(kind.spec)
        for device in self._inventory.of(driver).devices():
            if device.handle.name == handle.name:
                raise SimleaseError(
                    "DEVICE_NOT_ENROLLABLE",
                    f"{handle.name} is enrolled already, as {device.id}.",
                    hint=f"To record it afresh, first run `simlease device remove {device.id}`.",
                )
        self._outcome.emit("device.enrolled", deviceId=handle.id, spec=kind.spec)
        new = StoredDevice(handle=handle, kind=kind, fixed=True, state="shutdown", since=now.ms)
        device = self._lifecycle.move(new, "ready", now, up=True)
        self._offer_enrolled(driver, self._inventory.of(driver).offer)
        return device

    def remove(self, id_or_name: str, now: Moment) -> StoredDevice:
        devices = self._inventory.by_id.values()
        device = next((d for d in devices if id_or_name in (d.id, d.handle.name)), None)
        if device is None:
            raise SimleaseError(
                "UNKNOWN_DEVICE",
                f"There is no device {id_or_name}.",
                hint="`simlease list` shows them all.",
            )
        if not (device.driver.physical or (device.retired and device.state == "absent")):
            raise SimleaseError(
                "BAD_REQUEST",
                f"{device.id} was not enrolled, so it cannot be removed.",
                hint="Edit its pool in config.toml, or use `simlease cleanup`.",
            )
        if device.lease_id is not None or device.state == "reclaiming":
            raise SimleaseError(
                "DEVICE_BUSY",
                f"{device.id} is {device.state}.",
                hint="Release its lease, and try again once it is clean.",
            )
        self._lifecycle.forget(device)
        if device.driver.physical:
            self._offer_enrolled(device.driver, self._inventory.of(device.driver).offer)
        return replace(device, state="deleted", step=None, since=now.ms)

    def _list(self, handle: Handle, kind: Kind, now: Moment) -> None:
        device = self._inventory.by_id.get(handle.id)
        if device is None:
            new = StoredDevice(handle=handle, kind=kind, fixed=True, state="shutdown", since=now.ms)
            self._lifecycle.move(new, "shutdown", now)
        elif device.retired or device.kind != kind:
            handle = replace(device.handle, spec=kind.spec)
            relisted = replace(device, handle=handle, kind=kind, retired=False)
            if device.state == "absent":
                self._lifecycle.returned(relisted, now)
            elif device.step == "destroy":
                self._lifecycle.stop(relisted, now)
            else:
                self._inventory.put(relisted)

    def _offer_enrolled(self, driver: DriverKey, offer: Offer | None) -> None:
        if offer is None:
            return
        devices = sorted(self._inventory.of(driver).devices(), key=lambda device: device.id)
        enrolled = replace(
            offer,
            kinds=tuple(dict.fromkeys(device.kind for device in devices)),
            fixed=tuple(device.handle for device in devices),
            max_running=len(devices),
            max_devices=len(devices),
            check_before_grant=True,
        )
        self._inventory.set_offer(driver, enrolled)
