"""Turns a simulator's services off before it boots, and checks afterwards that they are."""

import asyncio
import logging
from collections.abc import Iterable

from msgspec.structs import replace

from simlease.config.settings import Ios, IosSlim
from simlease.contract.driver import Handle, Kind, Offer, Setup
from simlease.contract.errors import SimleaseError
from simlease.contract.modes import EXCEPT_OPTION, Mode
from simlease.contract.versions import version_key
from simlease.drivers.ios import slim_launchd
from simlease.drivers.ios.device_set import DeviceSet
from simlease.drivers.ios.slim_labels import ALWAYS_ON, KNOWN, LABELS, PREFIX

_log = logging.getLogger(__name__)

_FIRST_OS = version_key("18.5")
_NAMED = 3


def slim_bytes(settings: Ios, full_bytes: int) -> int:
    """What one slim simulator counts for, or a full one where none is lent slim."""
    if "slim" not in settings.modes:
        return full_bytes
    return min(settings.slim_memory_bytes or max(full_bytes // 2, 1), full_bytes)


def with_modes(offer: Offer, settings: Ios) -> Offer:
    default: Mode = settings.default_mode or ("full" if "full" in settings.modes else "slim")
    return replace(
        offer,
        kinds=tuple(replace(kind, can_be_slim=can_be_slim(kind)) for kind in offer.kinds),
        modes=tuple(dict.fromkeys((default, *settings.modes))),
        slim_memory_bytes=slim_bytes(settings, offer.memory_bytes),
    )


def can_be_slim(kind: Kind) -> bool:
    """The labels are those of iOS 18.5 and later."""
    is_ios = kind.device_class in ("phone", "tablet")
    return is_ios and version_key(kind.spec.os_version) >= _FIRST_OS


async def boot_slim(device: Handle, device_set: DeviceSet, settings: IosSlim) -> Handle:
    """If only the slimming fails, the simulator runs full and its handle says why."""
    off = _turned_off(settings, device.setup)
    overrides = {label: label in off for label in KNOWN | off | _labels(settings.include)}
    root, problem = device_set.launchd_root, None
    try:
        await asyncio.to_thread(slim_launchd.write_disabled, root, device.name, overrides)
    except OSError as error:
        problem = f"its list of services could not be written: {error}"
    try:
        await device_set.with_timeout(settings.boot_timeout_ms).boot(device.name)
    except SimleaseError as error:
        error.hint = error.hint and error.hint.replace("startTimeoutMs", "slim.bootTimeoutMs")
        raise
    if problem := problem or await _mismatch(overrides, device_set, device.name):
        _log.warning("%s is full, not slim: %s", device.id, problem)
    return replace(device, not_slim=problem)


def _turned_off(settings: IosSlim, setup: Setup) -> frozenset[str]:
    """What is kept wins, also for a label that is in two categories."""
    excepted = next((o.value for o in setup.options if o.name == EXCEPT_OPTION), "").split(",")
    chosen = LABELS if settings.categories is None else settings.categories
    off = _labels(settings.exclude).union(*(LABELS[name] for name in chosen))
    kept = (labels for name, labels in LABELS.items() if name in excepted)
    return off.difference(ALWAYS_ON, _labels(settings.include), *kept)


def _labels(names: Iterable[str]) -> frozenset[str]:
    """A known label may be written without its prefix."""
    return frozenset(PREFIX + name if PREFIX + name in KNOWN else name for name in names)


async def _mismatch(overrides: dict[str, bool], device_set: DeviceSet, udid: str) -> str | None:
    try:
        disabled = slim_launchd.parse_disabled(await device_set.print_disabled(udid))
    except SimleaseError as error:
        return f"its services could not be listed: {error.message}"
    wrong = sorted(label for label, off in overrides.items() if off != (label in disabled))
    if not wrong:
        return None
    some = ", ".join(wrong[:_NAMED])
    return f"launchd ignored the setting of {len(wrong)} of its services, such as {some}"
