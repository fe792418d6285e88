"""Settings that load, but would be ignored, would never match, or would be refused later.

None of these stops a daemon. `simlease config check` fails on them.
"""

import re
import unicodedata
from collections.abc import Collection, Iterator
from typing import Any, get_args

from simlease.config.keys import Key, Problem, quote
from simlease.config.settings import Pool, Settings
from simlease.contract.policy import WarmTarget
from simlease.contract.records import DeviceClass
from simlease.contract.versions import parse_os_range

_BUILT_IN = ("web", "ios", "android")
_MOST_EMULATORS = 49
_JOINING_KEYS = ("token", "pin", "plainHttp")
_ONLY_ON_A_WORKER = (
    *("pools", "drivers", "warmPool", "capacity", "idle", "health", "exec", *_BUILT_IN),
    *(f"gateway.{name}" for name in ("url", "label", *_JOINING_KEYS)),
    *("agentDevice.node", "agentDevice.packages"),
)
_ONLY_ON_A_GATEWAY = (
    *("gateway.store", "gateway.nodeTtlMs", "gateway.graceMs", "gateway.awayMs"),
    *("gateway.redispatchMs", "gateway.disconnectedRetentionMs", "agentDevice.holdMs"),
)
_OWN_BROWSER_FLAGS = ("user-data-dir", "remote-debugging-port")
_OWN_EMULATOR_FLAGS = ("avd", "port", "ports")
_OWN_VARIABLES = r"SIMLEASE_(?:HOME|POOL|DEVICE|DEVICE_ID|DEVICE_DIR|OUTPUT)"
_REMOVE = "Remove it."


def ineffective_settings(
    settings: Settings, tables: dict[str, Any], *, gateway: bool, plugins: Collection[str]
) -> Iterator[Problem]:
    """`tables` is the file as parsed, and `plugins` names the drivers that are installed."""
    yield from _other_role(tables, gateway=gateway)
    if gateway:
        if _written(tables, "gateway.nodeTtlMs") is not None and not settings.gateway.store:
            fix = "Set gateway.store, or remove it."
            yield Problem(("gateway", "nodeTtlMs"), "is ignored without a store", fix)
        return
    for name in _JOINING_KEYS if settings.gateway.url is None else ():
        if _written(tables, f"gateway.{name}"):
            fix = "Run `simlease join`, or remove it."
            yield Problem(("gateway", name), "is ignored without gateway.url", fix)
    yield from _arguments(settings)
    yield from _limits(settings, tables)
    yield from _plugin_tables(settings, plugins)
    for name in sorted(settings.android.default_models.keys() - set(get_args(DeviceClass))):
        fix = f"The classes are {', '.join(get_args(DeviceClass))}."
        yield Problem(("android", "defaultModels", name), "names no class of device", fix)
    for name, pool in settings.pools.items():
        yield from _pool(("pools", name), pool)
    for place, target in enumerate(settings.warm_pool.targets):
        yield from _warm_target(("warmPool", "targets", place), target, settings, plugins)


def _written(tables: Any, dotted_key: str) -> Any:
    for name in dotted_key.split("."):
        tables = tables.get(name) if isinstance(tables, dict) else None
    return tables


def _other_role(tables: dict[str, Any], *, gateway: bool) -> Iterator[Problem]:
    role, command = ("gateway", "simlease") if gateway else ("worker", "simlease --gateway")
    for name in _ONLY_ON_A_WORKER if gateway else _ONLY_ON_A_GATEWAY:
        # Switching off what this role does not have is true, and so is no mistake.
        if _written(tables, name) not in (None, {}, {"enabled": False}):
            fix = f"Move it to the file that `{command} config` reads, or remove it."
            yield Problem(tuple(name.split(".")), f"is ignored on a {role}", fix)


def _arguments(settings: Settings) -> Iterator[Problem]:
    for platform, args, own in (
        ("web", settings.web.args, _OWN_BROWSER_FLAGS),
        ("android", settings.android.args, _OWN_EMULATOR_FLAGS),
    ):
        for place, argument in enumerate(args):
            key, flag = (platform, "args", place), argument.partition("=")[0]
            if flag.startswith("-") and flag.lstrip("-") in own:
                fault = f"is {flag}, which simlease sets for each device itself"
                yield Problem(key, fault, _REMOVE)
            elif platform == "web" and not flag.strip().startswith("-"):
                fault = "is no flag, and a headless browser refuses to start with a second page"
                yield Problem(key, fault, 'Write a flag and its value as one item: "--flag=value".')


def _limits(settings: Settings, tables: dict[str, Any]) -> Iterator[Problem]:
    for name in _BUILT_IN:
        running, devices = getattr(settings, name).max_running, getattr(settings, name).max_devices
        if running and devices and running > devices:
            fault = f"is {running}, but {name}.maxDevices allows only {devices}"
            yield Problem((name, "maxRunning"), fault, "Lower it, or raise maxDevices.")
    if (settings.android.max_running or 0) > _MOST_EMULATORS:
        fault = f"is more than the {_MOST_EMULATORS} emulators that have ports"
        yield Problem(("android", "maxRunning"), fault, "Lower it.")
    retries = settings.warm_pool.quarantine
    is_set = _written(tables, "warmPool.quarantine.retryBackoffMs") is not None
    if is_set and retries.retry_backoff_ms > retries.max_retry_backoff_ms:
        key = ("warmPool", "quarantine", "retryBackoffMs")
        yield Problem(key, "is more than maxRetryBackoffMs", "Lower it, or raise the maximum.")


def _plugin_tables(settings: Settings, plugins: Collection[str]) -> Iterator[Problem]:
    last_spelling = {name.lower(): name for name in settings.drivers}
    for name, table in settings.drivers.items():
        key, enabled = ("drivers", name), table.get("enabled", True)
        if (twin := last_spelling[name.lower()]) != name:
            yield Problem(key, f"is replaced by drivers.{twin}", "Make one table of the two.")
        elif not isinstance(enabled, bool):
            fix = "Write true or false, without quotes."
            yield Problem((*key, "enabled"), f"is {quote(enabled)}, which is ignored", fix)
        elif enabled and name.lower() in _own_platforms(settings):
            fix = f"[drivers.NAME] is for plug-ins. Move its keys to the table of {name}."
            yield Problem(key, "is ignored, because another platform has that name", fix)
        elif enabled and name.lower() not in plugins:
            fix = "Install its package beside simlease, or remove the table."
            yield Problem(key, "is for a driver that is not installed", fix)


def _own_platforms(settings: Settings) -> list[str]:
    return [*(name for name in _BUILT_IN if getattr(settings, name).enabled), *settings.pools]


def _pool(key: Key, pool: Pool) -> Iterator[Problem]:
    size = len(pool.devices) if pool.devices else pool.max
    if size and (pool.max_running or 0) > size:
        fault = f"is {pool.max_running}, but the pool has at most {size}"
        yield Problem((*key, "maxRunning"), fault, "Lower it, or add devices.")
    for hook in ("create", "destroy", "start", "reset", "check", "stop"):
        # These two deadlines also bound the wait for the check hook.
        is_used = getattr(pool, hook) or (hook in ("start", "reset") and pool.check)
        if getattr(pool, f"{hook}_timeout_ms") and not is_used:
            fix = f"Add a {hook} hook, or remove it."
            yield Problem((*key, f"{hook}TimeoutMs"), f"is ignored without a {hook} hook", fix)
    for name in pool.env:
        if re.fullmatch(_OWN_VARIABLES, name):
            yield Problem((*key, "env", name), "is ignored, because simlease sets it", _REMOVE)


def _warm_target(
    key: Key, target: WarmTarget, settings: Settings, plugins: Collection[str]
) -> Iterator[Problem]:
    off = {
        name.lower() for name, table in settings.drivers.items() if table.get("enabled") is False
    }
    platforms = sorted({*_own_platforms(settings), *(set(plugins) - off)})
    if target.platform not in platforms:
        why = "is switched off" if target.platform in (*_BUILT_IN, *off) else "is no platform here"
        fix = f"The platforms are: {', '.join(platforms) or 'none'}."
        yield Problem((*key, "platform"), f"is {quote(target.platform)}, which {why}", fix)
        return
    if target.model and target.device_class:
        yield Problem((*key, "class"), "is ignored beside a model", "Keep one of the two.")
    most = None
    if pool := settings.pools.get(target.platform):
        unmatched = _unmatched_by_pool(target, pool)
        most = min(len(pool.devices or ()) or pool.max or 1, pool.max_running or target.count)
    elif target.platform in _BUILT_IN:
        platform = getattr(settings, target.platform)
        limits = (platform.max_running, platform.max_devices, settings.capacity.max_running)
        most = min(filter(None, limits), default=None)
        unmatched = {
            "class": target.platform == "web" and target.device_class not in (None, "desktop"),
            "imageTag": target.platform != "android" and target.image_tag is not None,
        }
    else:
        return  # Only the plug-in knows what it offers.
    for name in filter(unmatched.get, unmatched):
        fix = f"`simlease catalog --platform {target.platform}` lists what it has."
        yield Problem((*key, name), f"matches no device of {target.platform}", fix)
    if most is not None and target.count > most:
        fault = f"is {target.count}, but at most {most} of {target.platform} can run"
        yield Problem((*key, "count"), fault, "Lower it, or raise that limit.")


def _unmatched_by_pool(target: WarmTarget, pool: Pool) -> dict[str, bool]:
    names = pool.devices or ()
    models = [pool.model] if pool.model else names or [target.platform]
    try:
        has_os = not target.os_version or parse_os_range(target.os_version).admits(
            pool.os_version or ""
        )
    except ValueError:
        has_os = True  # A malformed range is reported as an error already.
    return {
        "model": target.model is not None
        and target.model not in names
        and _fold(target.model) not in map(_fold, models),
        "class": not target.model and target.device_class not in (None, pool.device_class),
        "osVersion": not has_os,
        "imageTag": target.image_tag is not None,
    }


def _fold(model: str) -> str:
    """As the pool compares models."""
    return " ".join(unicodedata.normalize("NFKC", model).casefold().split())
