"""The seeds that release 0.1.0 made. They have booted, so they are never cloned again."""

import asyncio
from pathlib import Path

from simlease.drivers.files import remove_tree
from simlease.drivers.ios.device_set import DeviceSet


class FirstReleaseSeeds:
    def __init__(self, seeds: DeviceSet, ready: Path) -> None:
        self._set = seeds
        self._ready = ready

    def exist(self) -> bool:
        return self._set.folder.exists()

    async def remove_if_unused(self, lent: DeviceSet) -> None:
        """0.1.0's clones keep files in a seed, so the seeds stay until the last clone is gone."""
        if not self.exist() or not all(map(lent.is_independent, lent.folders())):
            return
        for seed in await self._set.simulators():
            await self._set.delete(seed)
        if not self._set.folders():
            for folder in (self._ready, self._set.folder):
                await asyncio.to_thread(remove_tree, folder)
