"""Drivers that a reload has replaced or removed, and the devices that still need them."""

import logging
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from simlease.contract.driver import Driver, Offer
from simlease.contract.reload import SharingDriver
from simlease.core.state import DriverKey
from simlease.worker.pool.state import StoredDevice

_log = logging.getLogger(__name__)


class Former(NamedTuple):
    driver: Driver
    offer: Offer | None


@dataclass
class _Open:
    """Drivers that share their state, and so are closed together. The last is the newest."""

    key: DriverKey
    drivers: list[Driver]


class FormerDrivers:
    def __init__(self, current: Mapping[DriverKey, Driver]) -> None:
        self.by_device: dict[str, Former] = {}
        self._open = [_Open(key, [driver]) for key, driver in current.items()]

    def add(self, key: DriverKey, driver: Driver) -> None:
        """A new driver, before its first use."""
        for entry in self._open if isinstance(driver, SharingDriver) else ():
            if entry.key == key and type(entry.drivers[-1]) is type(driver):
                assert isinstance(driver, SharingDriver)
                driver.share_state_with(entry.drivers[-1])
                entry.drivers.append(driver)
                return
        self._open.append(_Open(key, [driver]))

    def keep(self, devices: Iterable[StoredDevice], former: Former) -> None:
        """A device that has a former driver already stays with that one."""
        for device in devices:
            self.by_device.setdefault(device.id, former)

    def take_unused(
        self, devices: Mapping[str, StoredDevice], current: Collection[Driver]
    ) -> list[Driver]:
        """Forget the drivers that nothing needs any more. Returns those to close."""
        for device_id in list(self.by_device):
            if device_id not in devices or not _needs_its_driver(devices[device_id]):
                del self.by_device[device_id]
        used = {*map(id, current), *(id(former.driver) for former in self.by_device.values())}
        unused = []
        for entry in self._open:
            newest = entry.drivers[-1]
            entry.drivers = [driver for driver in entry.drivers if id(driver) in used]
            unused += [] if entry.drivers else [newest]
        self._open = [entry for entry in self._open if entry.drivers]
        return unused

    def take_all(self) -> list[Driver]:
        return self.take_unused({}, ())


async def close_driver(driver: Driver) -> None:
    try:
        await driver.close()
    except Exception as error:  # A plug-in's fault must not end the daemon.
        _log.warning("the %s driver failed to close: %r", driver.platform, error)


def _needs_its_driver(device: StoredDevice) -> bool:
    if device.lease_id or device.step or not device.fixed:
        return True
    return device.up and not device.driver.physical
