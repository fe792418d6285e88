"""What the suite takes from the user's own home, which it only reads."""

import contextlib
import json
import re
import sqlite3
from collections.abc import Collection
from pathlib import Path
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from simlease.client.local import LocalEndpoint
from simlease.config.agent_device import packages_folder
from simlease.config.home import CONFIG_FILE
from simlease.config.settings import Settings
from simlease.contract.driver import Driver, PhoneDriver
from simlease.contract.errors import SimleaseError
from simlease.drivers import DriverHost, load_drivers
from simlease.testing._bench import Abort

_Table = TypeVar("_Table", bound=Struct)

_DAEMONS_OWN = ("devices", "gateway", "leases", "processes")
_DAEMONS_PREFIXES = ("daemon.", "simlease.db")
_WOULD_BE_SHARED = ("device_root", "adb_server_port")


def load_driver(platform: str, settings: Settings, host: DriverHost) -> Driver:
    isolated = {name: _isolated(getattr(settings, name)) for name in ("ios", "android")}
    drivers = load_drivers(replace(settings, **isolated), host)
    found = {d.platform: d for d in drivers if not isinstance(d, PhoneDriver)}
    if platform not in found:
        raise SimleaseError(
            "NO_DRIVER",
            f"There is no {platform!r} driver to check. Platforms: {', '.join(found) or 'none'}.",
            hint="`simlease doctor` says what is missing. Phones are never checked.",
        )
    return found[platform]


def with_agent_device_of(home: Path, settings: Settings) -> Settings:
    """Whether agent-device is installed decides which device set simulators go in."""
    packages = packages_folder(str(home), settings.agent_device.packages)
    return replace(settings, agent_device=replace(settings.agent_device, packages=packages))


def link_files(home: Path, temporary: Path, *, is_pool: bool) -> None:
    """Relative paths in config.toml start at the home, and a hook may use any file there."""
    if not (config := home / CONFIG_FILE).exists():
        return
    text = config.read_text(errors="replace")
    for path in home.iterdir():
        is_daemons = path.name in _DAEMONS_OWN or path.name.startswith(_DAEMONS_PREFIXES)
        is_named = re.search(f"""["'/]{re.escape(path.name)}["'/]""", text)
        if not is_daemons and (is_pool or is_named):
            (temporary / path.name).symlink_to(path)


def require_not_leased(home: Path, device_ids: Collection[str]) -> None:
    """Reads the database too, because a lease outlives a stopped daemon."""
    endpoint = LocalEndpoint(str(home))
    try:
        is_running = endpoint.find().state != "gone"
        leased = not is_running and _leased(Path(endpoint.home.database)) & set(device_ids)
    except (SimleaseError, sqlite3.Error) as error:
        message = f"Cannot tell whether these devices are lent: {error}"
        raise Abort("STORE_FAILED", message) from error
    if is_running or leased:
        why = "is running" if is_running else "is stopped, but has a lease on one"
        raise Abort(
            "DEVICE_BUSY",
            f"This check would reset real devices, and the daemon of {home} that lends them {why}.",
            hint="Release their leases, then run `simlease daemon stop`.",
        )


def _leased(database: Path) -> set[str]:
    if not database.exists():
        return set()
    with contextlib.closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as stored:
        rows = stored.execute("SELECT value FROM records WHERE kind = 'lease'")
        return {json.loads(value)["deviceId"] for (value,) in rows}


def _isolated(table: _Table) -> _Table:
    """Unsets the keys that would share the user's devices. Their defaults follow the home."""
    return replace(table, **{key: None for key in _WOULD_BE_SHARED if hasattr(table, key)})
