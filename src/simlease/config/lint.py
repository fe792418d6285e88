"""`simlease config check`: every problem of a config.toml, and of the files that it names.

Besides the errors that stop a daemon, it finds settings that load but would be ignored, would never
match a device, or would be refused later.
"""

import os
import re
import shutil
import ssl
from collections.abc import Collection, Iterator
from importlib.metadata import entry_points
from typing import Any, get_args

from simlease.config.alerts import ineffective_destinations
from simlease.config.constraints import ADMISSION_COMMAND, ARGV_FIX
from simlease.config.decode import check
from simlease.config.file import file_error, read_file
from simlease.config.home import CONFIG_FILE, from_home
from simlease.config.keys import Key, Problem, lookup, quote
from simlease.config.load import unread_files
from simlease.config.settings import Pool, Settings
from simlease.config.simlock_keys import translate
from simlease.config.store_limits import node_ttl_problem
from simlease.contract.errors import SimleaseError
from simlease.contract.policy import WarmTarget
from simlease.contract.records import DeviceClass
from simlease.contract.text import fold_name
from simlease.contract.versions import parse_os_range

_BUILT_IN = ("web", "ios", "android")
_MAX_EMULATORS = 49
_JOINING_KEYS = ("token", "pin", "plainHttp")
_ONLY_ON_A_WORKER = (
    *(
        "pools",
        "drivers",
        "warmPool",
        "memoryPressure",
        "artifacts",
        "capacity",
        "idle",
        "health",
        "exec",
        "tags",
        *_BUILT_IN,
    ),
    *(f"gateway.{name}" for name in ("url", "label", *_JOINING_KEYS)),
    *("agentDevice.node", "agentDevice.packages"),
)
_ONLY_ON_A_GATEWAY = (
    *("gateway.store", "gateway.nodeTtlMs", "gateway.graceMs", "gateway.awayMs"),
    *("gateway.redispatchMs", "gateway.disconnectedRetentionMs", "agentDevice.holdMs"),
)
_OWN_BROWSER_FLAGS = ("user-data-dir", "remote-debugging-port")
_OWN_EMULATOR_FLAGS = ("avd", "port", "ports")
_OWN_VARIABLES = r"SIMLEASE_(?:HOME|POOL|DEVICE|DEVICE_ID|DEVICE_DIR|OUTPUT|BASELINE_DIR)"
_STORE_SCHEMES = ("sqlite:/", "postgres://", "postgresql://", "s3://", "gs://", "az://")
_REMOVE = "Remove it."


def lint(home: str, *, gateway: bool) -> list[SimleaseError]:
    """A BAD_CONFIG for each problem, first those that stop the daemon. Starts nothing.

    Raises BAD_CONFIG for a file that cannot be parsed.
    """
    path = os.path.join(home, CONFIG_FILE)
    tables = read_file(path).parse()
    settings, errors, warnings = check(tables)
    problems = [*errors, *filter(None, [node_ttl_problem(settings.gateway, os.environ)]), *warnings]
    if not any(problem.key == ("version",) for problem in errors):
        plugins = {point.name.lower() for point in entry_points(group="simlease.drivers")}
        problems += _unusable_tls_or_store(settings, home)
        problems += () if gateway else _missing_programs(settings, home)
        tables = translate(tables).tables
        problems += _admission(settings, tables, home)
        problems += _ineffective(settings, tables, gateway=gateway, plugins=plugins)
    return [problem.error("BAD_CONFIG", path) for problem in problems] + [
        file_error(other, "it is not read", f"Settings go in {path}.")
        for other in unread_files(home)
    ]


def _unusable_tls_or_store(settings: Settings, home: str) -> Iterator[Problem]:
    http, store = settings.http, settings.gateway.store
    if store and not store.strip().lower().startswith(_STORE_SCHEMES):
        fix = "Begin it with sqlite://, postgresql://, s3://, gs:// or az://."
        yield Problem(("gateway", "store"), "is a URL of no known kind", fix)
    if http.enabled and http.tls_cert and http.tls_key:
        files = (from_home(home, http.tls_cert), from_home(home, http.tls_key))
        try:
            # With a password given, an encrypted key fails instead of asking for one.
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*files, password="")
        except OSError as error:
            fix = "They name PEM files that match, and the key has no password."
            fault = f"and http.tlsKey cannot be used ({error.strerror})"
            yield Problem(("http", "tlsCert"), fault, fix)


def _missing_programs(settings: Settings, home: str) -> Iterator[Problem]:
    """Only paths are checked. A bare name is looked up in the daemon's PATH, not in ours."""
    web, agent_device = settings.web, settings.agent_device
    programs: dict[Key, str | None] = {
        ("web", "executable"): web.executable if web.enabled else None,
        ("agentDevice", "node"): agent_device.node if agent_device.enabled else None,
    }
    for name, pool in settings.pools.items():
        programs |= {("pools", name, "tools", t): argv[0] for t, argv in pool.tools.items() if argv}
    fix = "Correct the path, which is relative to config.toml."
    for key, program in programs.items():
        if program and "/" in program and not shutil.which(from_home(home, program)):
            yield Problem(key, f"names {quote(program)}, which is not an executable file", fix)
    sdk = settings.android.sdk
    if settings.android.enabled and sdk and not os.path.isdir(from_home(home, sdk)):
        yield Problem(("android", "sdk"), f"names {quote(sdk)}, which is not a folder", fix)


def _admission(settings: Settings, tables: dict[str, Any], home: str) -> Iterator[Problem]:
    """A bare name is looked up too: with a command that cannot run, every request fails."""
    if lookup(tables, *ADMISSION_COMMAND) in (None, []):
        if lookup(tables, *(key := ("gateway", "admission", "timeoutMs"))) is not None:
            yield Problem(key, "is ignored without a command", "Set the command, or remove it.")
    elif (program := next(iter(settings.gateway.admission.command), "")).strip():
        is_path = "/" in program
        if not shutil.which(os.path.join(home, program) if is_path else program):
            where = "an executable file" if is_path else "on PATH"
            fix = f"A path is relative to config.toml. {ARGV_FIX}"
            yield Problem(ADMISSION_COMMAND, f"names {quote(program)}, which is not {where}", fix)


def _ineffective(
    settings: Settings, tables: dict[str, Any], *, gateway: bool, plugins: Collection[str]
) -> Iterator[Problem]:
    """`tables` is the file as parsed, and `plugins` names the drivers that are installed."""
    yield from _other_role(tables, gateway=gateway)
    yield from ineffective_destinations(settings.alerts, gateway=gateway)
    for name, team in settings.teams.items():
        if (team.max_waiting or 0) > (most := settings.lease.max_waiting):
            fault = f"is {team.max_waiting}, but lease.maxWaiting allows only {most}"
            yield Problem(("teams", name, "maxWaiting"), fault, "Lower it, or raise that limit.")
    if gateway:
        if lookup(tables, "gateway", "nodeTtlMs") is not None and not settings.gateway.store:
            fix = "Set gateway.store, or remove it."
            yield Problem(("gateway", "nodeTtlMs"), "is ignored without a store", fix)
        return
    for name in _JOINING_KEYS if settings.gateway.url is None else ():
        if lookup(tables, "gateway", name):
            fix = "Run `simlease join`, or remove it."
            yield Problem(("gateway", name), "is ignored without gateway.url", fix)
    yield from _arguments(settings)
    yield from _limits(settings, tables)
    yield from _plugin_tables(settings, plugins)
    for name in sorted(settings.android.default_models.keys() - set(get_args(DeviceClass))):
        fix = f"The classes are {', '.join(get_args(DeviceClass))}."
        yield Problem(("android", "defaultModels", name), "names no class of device", fix)
    for platform in ("ios", "android"):
        models = lookup(tables, platform, "defaultModels")
        for name, model in models.items() if isinstance(models, dict) else ():
            if isinstance(model, str) and model.lstrip().startswith("["):
                fix = "Set it again, or remove the quotes around the list."
                yield Problem((platform, "defaultModels", name), "is a list written as text", fix)
    for name, pool in settings.pools.items():
        yield from _pool(("pools", name), pool)
    for place, target in enumerate(settings.warm_pool.targets):
        yield from _warm_target(("warmPool", "targets", place), target, settings, plugins)


def _other_role(tables: dict[str, Any], *, gateway: bool) -> Iterator[Problem]:
    role, command = ("gateway", "simlease") if gateway else ("worker", "simlease --gateway")
    for name in _ONLY_ON_A_WORKER if gateway else _ONLY_ON_A_GATEWAY:
        # It is harmless to switch off something that this role does not have anyway.
        if lookup(tables, *name.split(".")) not in (None, {}, {"enabled": False}):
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
    web = settings.web
    if web.spare and web.max_devices and (web.max_running or 1) + web.spare > web.max_devices:
        fault = f"is {web.spare}, but web.maxDevices leaves no room for that many"
        yield Problem(("web", "spare"), fault, "Raise maxDevices, or leave it out.")
    if (settings.android.max_running or 0) > _MAX_EMULATORS:
        fault = f"is more than the {_MAX_EMULATORS} emulators that have ports"
        yield Problem(("android", "maxRunning"), fault, "Lower it.")
    retries = settings.warm_pool.quarantine
    key = ("warmPool", "quarantine", "retryBackoffMs")
    if lookup(tables, *key) is not None and retries.retry_backoff_ms > retries.max_retry_backoff_ms:
        yield Problem(key, "is more than maxRetryBackoffMs", "Lower it, or raise the maximum.")


def _plugin_tables(settings: Settings, plugins: Collection[str]) -> Iterator[Problem]:
    last_spelling = {name.lower(): name for name in settings.drivers}
    for name, table in settings.drivers.items():
        key, enabled = ("drivers", name), table.get("enabled", True)
        if (other := last_spelling[name.lower()]) != name:
            yield Problem(key, f"is replaced by drivers.{other}", "Make one table of the two.")
        elif not isinstance(enabled, bool):
            fix = "Write true or false, without quotes."
            yield Problem((*key, "enabled"), f"is {quote(enabled)}, which is ignored", fix)
        elif enabled and name.lower() in _configured_platforms(settings):
            fix = f"[drivers.NAME] is for plug-ins. Move its keys to the table of {name}."
            yield Problem(key, "is ignored, because another platform has that name", fix)
        elif enabled and name.lower() not in plugins:
            fix = "Install its package beside simlease, or remove the table."
            yield Problem(key, "is for a driver that is not installed", fix)


def _configured_platforms(settings: Settings) -> list[str]:
    return [*(name for name in _BUILT_IN if getattr(settings, name).enabled), *settings.pools]


def _pool(key: Key, pool: Pool) -> Iterator[Problem]:
    size = len(pool.devices) if pool.devices else pool.max
    if size and (pool.max_running or 0) > size:
        fault = f"is {pool.max_running}, but the pool has at most {size}"
        yield Problem((*key, "maxRunning"), fault, "Lower it, or add devices.")
    for hook in ("create", "destroy", "start", "reset", "check", "stop", "save", "restore"):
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
    platforms = sorted({*_configured_platforms(settings), *(set(plugins) - off)})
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
        and fold_name(target.model) not in map(fold_name, models),
        "class": not target.model and target.device_class not in (None, pool.device_class),
        "osVersion": not has_os,
        "imageTag": target.image_tag is not None,
    }
