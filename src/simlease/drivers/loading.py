"""Builds the drivers that the settings and the installed packages call for."""

import logging
from collections.abc import Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import NoReturn, cast

from simlease.config.settings import Settings
from simlease.contract.driver import Driver, Handle, Health
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Finding
from simlease.drivers.findings import finding
from simlease.drivers.host import DriverHost

_log = logging.getLogger(__name__)

_GROUP = "simlease.drivers"
_METHODS = [name for name, member in vars(Driver).items() if name[0] != "_" and callable(member)]


def load_drivers(settings: Settings, host: DriverHost) -> list[Driver]:
    """A driver for each platform, then those for phones. Only enabled drivers are imported."""
    drivers: dict[str, Driver] = {}
    phones: list[Driver] = []
    if settings.web.enabled:
        from simlease.drivers.web.driver import WebDriver

        drivers["web"] = WebDriver(settings.web, host, in_fleet=bool(settings.gateway.url))
    if settings.ios.enabled:
        from simlease.drivers.ios.phones import IphoneDriver
        from simlease.drivers.ios.simulators import SimulatorDriver

        drivers["ios"] = SimulatorDriver(settings.ios, host)
        phones.append(IphoneDriver(settings.ios, host))
    if settings.android.enabled:
        from simlease.drivers.android.driver import EmulatorDriver
        from simlease.drivers.android.phones import AndroidPhoneDriver

        drivers["android"] = EmulatorDriver(settings.android, host)
        phones.append(AndroidPhoneDriver(settings.android, host))
    for name, pool in settings.pools.items():
        from simlease.drivers.scripted.driver import ScriptedDriver

        drivers[name] = ScriptedDriver(name, pool, host)

    installed = {point.name.lower(): point for point in entry_points(group=_GROUP)}
    tables = {name.lower(): table for name, table in settings.drivers.items()}
    for name in sorted(installed.keys() | tables.keys()):
        table = dict(tables.get(name, {}))
        if table.pop("enabled", True) is False:
            continue
        if name in drivers:
            _log.warning("the %s plug-in is not loaded: another platform has its name", name)
        elif name in installed:
            drivers[name] = _load_plugin(name, installed[name], table, host)
        else:
            hint = f"Install its package beside simlease, or remove [drivers.{name}]."
            drivers[name] = _UnavailableDriver(name, "is not installed", hint)
    return [*drivers.values(), *phones]


def _load_plugin(
    name: str, point: EntryPoint, table: Mapping[str, object], host: DriverHost
) -> Driver:
    try:
        driver = point.load()(table, host)
        if missing := [method for method in _METHODS if not hasattr(driver, method)]:
            raise TypeError(f"its driver lacks {', '.join(missing)}")
        if driver.platform != name:
            raise ValueError(f"its platform is {driver.platform!r}, not its entry point's name")
    except (Exception, SystemExit) as error:
        _log.exception("the %s plug-in failed to load", name)
        hint = f"Fix it, or set drivers.{name}.enabled to false; then restart the daemon."
        return _UnavailableDriver(name, f"failed to load ({type(error).__name__}: {error})", hint)
    return cast(Driver, driver)


class _UnavailableDriver:
    """Replaces a plug-in that did not load, so that requests for its platform get the cause."""

    def __init__(self, platform: str, fault: str, hint: str) -> None:
        self.platform = platform
        self._message = f"The {platform} driver {fault}."
        self._hint = hint

    def command(self, *_: object, **__: object) -> NoReturn:
        raise SimleaseError("NO_DRIVER", self._message, hint=self._hint)

    async def _refuse(self, *_: object, **__: object) -> NoReturn:
        self.command()

    offer = create = start = reset = stop = destroy = screenshot = inventory = _refuse

    async def check(self, device: Handle) -> Health:
        return Health("unknown", self._message)

    async def diagnose(self) -> list[Finding]:
        return [finding(self.platform, "error", self._message, self._hint)]

    async def close(self) -> None:
        """It has no tasks."""
