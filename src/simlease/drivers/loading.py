"""Builds the drivers that the settings and the installed packages call for."""

import copy
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from typing import NamedTuple, NoReturn, cast

from simlease.config.settings import Settings
from simlease.contract.driver import Driver, Handle, Health
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Finding
from simlease.contract.reload import DriverChange
from simlease.drivers.findings import finding
from simlease.drivers.host import DriverHost
from simlease.drivers.scripted.driver import ScriptedDriver

_log = logging.getLogger(__name__)

_BUILT_IN = ("web", "ios", "android")
_GROUP = "simlease.drivers"
_METHODS = [name for name, member in vars(Driver).items() if name[0] != "_" and callable(member)]

_Key = tuple[str, bool]
"""A platform, and whether the driver is for its phones."""


class _Wanted(NamedTuple):
    build: Callable[[], Driver]
    settings: object
    """All that the driver is made from."""
    device_settings: object
    """The part of that with which devices are started or found."""
    is_plugin: bool = False


def load_drivers(settings: Settings, host: DriverHost) -> list[Driver]:
    """A driver for each platform, then those for phones. Only enabled drivers are imported."""
    return [wanted.build() for wanted in _wanted(settings, host, _installed()).values()]


def changed_drivers(
    before: Settings, after: Settings, host: DriverHost, running: Mapping[_Key, Driver]
) -> list[DriverChange]:
    """New drivers for the settings that differ. A plug-in that did not load is tried again."""
    installed = _installed()
    old = _wanted(before, host, installed)
    for name in _BUILT_IN:
        if getattr(after, name).enabled and (name, False) not in old and _stamp() != _STAMP:
            # Its driver would be imported now, from another version than the rest.
            message = f"simlease was upgraded or removed, so {name} cannot be switched on now."
            raise SimleaseError("BAD_CONFIG", message, hint="Run `simlease daemon restart`.")
    new = _wanted(after, host, installed)
    changes = [DriverChange(*key, None) for key in old if key not in new]
    for key, wanted in new.items():
        was = old.get(key)
        failed = wanted.is_plugin and isinstance(running.get(key), _UnavailableDriver | None)
        if was is None or was.settings != wanted.settings or failed:
            same_devices = was is not None and was.device_settings == wanted.device_settings
            changes.append(DriverChange(*key, wanted.build(), same_devices or failed))
    return changes


def _installed() -> dict[str, EntryPoint]:
    return {point.name.lower(): point for point in entry_points(group=_GROUP)}


def _stamp() -> int | None:
    """Changes when simlease's files are replaced."""
    try:
        return os.stat(__file__).st_mtime_ns
    except OSError:
        return None


_STAMP = _stamp()


def _wanted(
    settings: Settings, host: DriverHost, installed: Mapping[str, EntryPoint]
) -> dict[_Key, _Wanted]:
    drivers = dict(_built_in(settings, host))
    for name, pool in settings.pools.items():
        build = partial(ScriptedDriver, name, pool, host)
        drivers[name, False] = _Wanted(build, pool, pool.devices is None)
    tables = {name.lower(): table for name, table in settings.drivers.items()}
    for name in sorted(installed.keys() | tables.keys()):
        table = dict(tables.get(name, {}))
        if table.pop("enabled", True) is False:
            continue
        if (name, False) in drivers:
            _log.warning("the %s plug-in is not loaded: another platform has its name", name)
        else:
            # Only the plug-in knows which of its keys shape a device, so all are taken to.
            load = partial(_load_plugin, name, installed.get(name), table, host)
            drivers[name, False] = _Wanted(load, table, table, is_plugin=True)
    return dict(sorted(drivers.items(), key=lambda entry: entry[0][1]))


def _built_in(settings: Settings, host: DriverHost) -> Iterator[tuple[_Key, _Wanted]]:
    web, ios, android = settings.web, settings.ios, settings.android
    if web.enabled:
        from simlease.drivers.web.driver import WebDriver

        in_fleet = bool(settings.gateway.url)
        browsers = partial(WebDriver, web, host, in_fleet=in_fleet)
        launch = (web.executable, web.args, web.confine)
        yield ("web", False), _Wanted(browsers, (web, in_fleet), launch)
    if ios.enabled:
        from simlease.drivers.ios.phones import IphoneDriver
        from simlease.drivers.ios.simulators import SimulatorDriver

        simulators = partial(SimulatorDriver, ios, host, settings.agent_device)
        where = (ios.device_root, ios.device_set)
        yield ("ios", False), _Wanted(simulators, (ios, settings.agent_device), where)
        yield ("ios", True), _Wanted(partial(IphoneDriver, ios, host), ios.timeout_ms, None)
    if android.enabled:
        from simlease.drivers.android.driver import EmulatorDriver
        from simlease.drivers.android.phones import AndroidPhoneDriver

        boot = (android.sdk, android.headless, android.gpu, android.args)
        yield ("android", False), _Wanted(partial(EmulatorDriver, android, host), android, boot)
        adb = (android.sdk, android.phone_adb_port)
        yield ("android", True), _Wanted(partial(AndroidPhoneDriver, android, host), android, adb)


def _load_plugin(
    name: str, point: EntryPoint | None, table: Mapping[str, object], host: DriverHost
) -> Driver:
    if point is None:
        hint = f"Install its package beside simlease, or remove [drivers.{name}]."
        return _UnavailableDriver(name, "is not installed", hint)
    try:
        driver = point.load()(copy.deepcopy(table), host)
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
