"""Seeds: simulators that were booted once and shut down, so that their clones boot quickly.

They have a device set of their own, in which no holder can find them. A seed counts only once
a file named after its UDID exists in `ready`; that file's time is the seed's last use.
"""

import asyncio
import contextlib
import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from simlease.contract.errors import SimleaseError
from simlease.drivers.ios.catalog import Pairing
from simlease.drivers.ios.device_set import DeviceSet, SimctlError
from simlease.drivers.ios.simctl_output import Simulator
from simlease.drivers.running import failing_as
from simlease.system.clocks import elapsed_ms, wall_ms
from simlease.system.tasks import Tasks

_log = logging.getLogger(__name__)

_PREFIX = "simlease-seed-"
_FORMAT = 1
_KEPT_MS = 7 * 86_400_000
_PRUNE_EVERY_S = 3_600
_COOLDOWN_MS = 600_000
_CLOSE_TIMEOUT_S = 3


class Seeds:
    def __init__(self, seeds: DeviceSet, ready: Path, max_seeds: int) -> None:
        self._set = seeds
        self._ready = ready
        self._max_seeds = max_seeds
        self._current: set[str] = set()
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._cooldown_until: dict[str, int] = {}
        self._unfinished: set[str] = set()
        self._prune_due = asyncio.Event()
        self._tasks = Tasks()

    def configure(self, seeds: DeviceSet, max_seeds: int) -> None:
        if max_seeds != self._max_seeds:
            self._prune_due.set()
        self._set, self._max_seeds = seeds, max_seeds

    def keep_for(self, pairings: Iterable[Pairing]) -> None:
        """Seeds of anything else are deleted, now or later."""
        current = {_name(pairing) for pairing in pairings}
        if current != self._current:
            self._current = current
            self._prune_due.set()
        if not self._tasks:
            self._tasks.start(self._keep_pruning())

    async def clone(self, pairing: Pairing, name: str, target: DeviceSet) -> str | None:
        """The clone's UDID, or None if the caller must do without a seed."""
        seed = _name(pairing)
        async with self._locks[seed]:
            if not self._max_seeds or elapsed_ms() < self._cooldown_until.get(seed, 0):
                return None
            try:
                return await self._clone(seed, pairing, name, target)
            except SimctlError as error:
                if error.code != "TOOL_FAILED":
                    raise
                _log.warning("doing without a seed of %s: %s", pairing.kind.spec.model, error)
                # Otherwise every lease would first pay for the same failure.
                self._cooldown_until[seed] = elapsed_ms() + _COOLDOWN_MS
                return None
            finally:
                if seed in self._unfinished:
                    self._prune_due.set()

    def count(self) -> int:
        return sum(1 for _ in self._ready.glob("[!.]*"))

    async def close(self) -> None:
        await self._tasks.close()
        # One left booted would hold its memory until the next daemon deletes it.
        with contextlib.suppress(TimeoutError, SimleaseError):
            async with asyncio.timeout(_CLOSE_TIMEOUT_S):
                for seed in list(self._unfinished):
                    await self._set.delete_named(seed)

    async def _clone(self, seed: str, pairing: Pairing, name: str, target: DeviceSet) -> str:
        named = await self._set.named(seed)
        udid = next((each.udid for each in named if self._last_use(each)), None)
        if udid is None:
            self._unfinished.add(seed)
            await self._set.delete_named(seed)
            udid = await self._set.create(seed, pairing)
            await self._set.boot(udid)
            await self._set.shut_down(udid)
            self._prune_due.set()
        with failing_as("Recording a seed"):
            self._ready.mkdir(exist_ok=True)
            (self._ready / udid).touch()
        self._unfinished.discard(seed)
        try:
            return await self._set.clone(udid, name, target)
        except SimctlError:
            # It may be the seed that is broken.
            (self._ready / udid).unlink(missing_ok=True)
            self._prune_due.set()
            raise

    def _last_use(self, seed: Simulator) -> int:
        """0 for a seed that cannot be trusted."""
        with contextlib.suppress(OSError):
            if seed.state == "Shutdown" and self._set.has_data(seed.udid):
                return (self._ready / seed.udid).stat().st_mtime_ns // 1_000_000
        return 0

    async def _keep_pruning(self) -> None:
        while True:
            self._prune_due.clear()
            try:
                if self._set.folder.exists():
                    await self._prune()
            except (SimleaseError, OSError) as error:
                _log.warning("cannot prune the seeds: %s", error)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PRUNE_EVERY_S):
                    await self._prune_due.wait()

    async def _prune(self) -> None:
        marks = list(self._ready.glob("*"))
        seeds = [each for each in await self._set.simulators() if each.name.startswith(_PREFIX)]
        for mark in marks:
            if not self._set.has_data(mark.name):
                mark.unlink(missing_ok=True)
        uses = {seed: self._last_use(seed) for seed in seeds}
        good = [s for s in seeds if s.name in self._current and wall_ms() - uses[s] < _KEPT_MS]
        kept = sorted(good, key=uses.__getitem__, reverse=True)[: self._max_seeds]
        for seed in seeds:
            if seed not in kept:
                await self._delete(seed, uses[seed])

    async def _delete(self, listed: Simulator, last_use: int) -> None:
        async with self._locks[listed.name]:
            for seed in await self._set.named(listed.name):
                if seed.udid != listed.udid:
                    continue
                if self._last_use(seed) > last_use:
                    self._prune_due.set()  # It was finished or used meanwhile, so prune again.
                    return
                (self._ready / seed.udid).unlink(missing_ok=True)
                await self._set.delete(seed)
                self._unfinished.discard(seed.name)


def _name(pairing: Pairing) -> str:
    identity = "\n".join((pairing.model_id, pairing.runtime_id, *pairing.builds))
    return f"{_PREFIX}{_FORMAT}-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
