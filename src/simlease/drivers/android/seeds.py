"""Seeds: AVDs whose first boot is done, from which new emulators are copied."""

import asyncio
import hashlib
import math
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from simlease.config.settings import Android
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Spec
from simlease.drivers.android.avd import Avd
from simlease.drivers.android.catalog import Pair
from simlease.drivers.android.emulator import Emulator
from simlease.drivers.android.sdk import Sdk

_MOST = 3
_UNUSED_S = 7 * 86_400


class Seeds:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._locks: dict[str, asyncio.Lock] = {}

    def of(self, spec: Spec) -> Avd:
        key = repr((spec.model, spec.os_version, spec.image_tag)).encode()
        return Avd(self._folder / f"seed_{hashlib.sha256(key).hexdigest()[:12]}")

    def all(self) -> list[Avd]:
        """The last used first."""
        return sorted(map(Avd, self._folder.glob("seed_*")), key=_age_s)

    def lock(self, seed: Avd) -> asyncio.Lock:
        """Held while it is made, copied or removed."""
        return self._locks.setdefault(seed.home.name, asyncio.Lock())

    async def prune(self, sdk: Sdk, settings: Android) -> None:
        """Each takes gigabytes, so remove those that are outdated, unused or too many."""
        kept = 0
        for seed in self.all():
            if self.lock(seed).locked():
                continue
            async with self.lock(seed):
                is_usable = seed.snapshot(sdk, settings) is not None
                if is_usable and kept < _MOST and _age_s(seed) < _UNUSED_S:
                    kept += 1
                else:
                    await asyncio.to_thread(seed.remove)


async def make_seed(
    emulator: Emulator, pair: Pair, flags: Sequence[str], avoid: Collection[int]
) -> None:
    """Leaves the emulator's AVD stopped and with a snapshot, or else leaves nothing."""
    seed = emulator.avd
    await asyncio.to_thread(seed.remove)
    try:
        await seed.create(emulator.sdk, pair, emulator.scope, emulator.settings.tool_timeout_ms)
        await emulator.start(flags, avoid)
        await emulator.stop()
        if seed.state.baseline is None:
            hint = "daemon.log has the cause. Try another android.gpu."
            raise SimleaseError("TOOL_FAILED", "The emulator saved no snapshot.", hint=hint)
    except BaseException:
        await emulator.scope.end(grace_ms=0)
        await asyncio.to_thread(seed.remove)
        raise


def _age_s(seed: Avd) -> float:
    try:
        return time.time() - seed.home.stat().st_mtime
    except FileNotFoundError:  # It was removed meanwhile.
        return math.inf
