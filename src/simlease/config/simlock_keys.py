"""simlock's keys: those that are another name for one of ours, and those that we lack."""

import copy
import re
from typing import Any, NamedTuple

from simlease.config.keys import Key, Problem, dotted, lookup

_Path = tuple[str, ...]

_PLATFORMS = ("ios", "android")
_LIMITS = {
    "maxRunning": "capacity.maxRunning",
    **{f"{p}.{n}": f"{p}.{n}" for p in _PLATFORMS for n in ("maxRunning", "maxDevices")},
}
_OURS_BY_THEIRS = {
    **{f"capacity.config.{theirs}": ours for theirs, ours in _LIMITS.items()},
    **{f"capacity.config.limits.{theirs}": ours for theirs, ours in _LIMITS.items()},
    **{f"capacity.config.ramBudget.{p}BytesPerDevice": f"{p}.memoryBytes" for p in _PLATFORMS},
    "capacity.config.ramBudget.iosSlimBytesPerDevice": "ios.slimMemoryBytes",
    "eventLog.retention": "eventLog.retentionMs",
    "gateway.alerts.destinations": "alerts.destinations",
    "drivers.ios.deviceRoot": "ios.deviceRoot",
    "drivers.ios.deviceSet": "ios.deviceSet",
    "drivers.android.adbServerPort": "android.adbServerPort",
    "android.emulator.headless": "android.headless",
}
ALIASES: dict[_Path, _Path] = {
    tuple(theirs.split(".")): tuple(ours.split(".")) for theirs, ours in _OURS_BY_THEIRS.items()
}

_LEAVE = "Leave it out."
# Each pattern covers the keys below it too.
_LACKING = {
    r"capacity\.(?:strategy|config)": "Use capacity.maxRunning, and each platform's maxRunning.",
    r"eventBuffer\.capacity": "Use eventLog.maxEvents, which bounds the whole history.",
    r"lease\.maxPerRequester\.\w+": "lease.maxPerRequester is one number, for all platforms.",
    r"gateway\.execTimeoutMs": "Use exec.timeoutMs on each worker.",
    r"gateway\.leaseRequestTimeoutMs": "Each request has its own --timeout.",
    r"gateway\.alerts": "Use [[alerts.destinations]].",
    r"android\.emulator": "Use android.headless, android.gpu and android.args.",
    r"(?:ios|android)\.virtualDevices": f"{_LEAVE} The platform's `enabled` covers phones too.",
    r"mode": "A gateway is started with `simlease --gateway daemon start`.",
    r"lease\.(?:endWaitMs|identity)|health\.maxConcurrentRecoveries": _LEAVE,
    r"warmPool\.(?:reserveRunning|maxConcurrentBoots)": _LEAVE,
    r"ios\.simulator": _LEAVE,
    r"gateway\.(?:routing|headers)|http\.proxyAuth|android\.slim": _LEAVE,
    r"drivers\.(?:android\.(?:deviceRoot|backend)|ios\.adbServerPort)": _LEAVE,
    r"diskPressure|capabilities|update": _LEAVE,
}


class Translated(NamedTuple):
    tables: dict[str, Any]
    as_written: dict[Key, Key]
    """For each of our keys that got its value from simlock's, that key."""
    warnings: list[Problem]


def translate(tables: dict[str, Any]) -> Translated:
    """The parsed file, with our names in place of simlock's. `tables` is left as it is."""
    result = Translated(copy.deepcopy(tables), {}, [])
    for theirs, ours in ALIASES.items():
        if (value := _take(result.tables, theirs)) is None:
            continue
        table = result.tables.setdefault(ours[0], {})
        if lookup(result.tables, *ours) is not None:
            winner = dotted(result.as_written.get(ours, ours))
            fault = f"is ignored, because {winner} sets the same"
            result.warnings.append(Problem(theirs, fault, "Keep one of the two."))
        elif isinstance(table, dict):
            table[ours[1]], result.as_written[ours] = value, theirs
    return result


def lacking_key(key: Key) -> Problem | None:
    for pattern, fix in _LACKING.items():
        if re.match(rf"(?:{pattern})(?=$|\.)", dotted(key)):
            return Problem(key, "is a key of simlock's that simlease does not have", fix)
    return None


def _take(table: object, path: _Path) -> object:
    """Remove and return the value. Tables on the way that are then empty go too."""
    if not isinstance(table, dict):
        return None
    if len(path) == 1:
        return table.pop(path[0], None)
    value = _take(table.get(path[0]), path[1:])
    if table.get(path[0]) == {}:
        del table[path[0]]
    return value
