"""Seeds: copies of a simulator that has booted once, so that their clones boot quickly.

A simulator writes into the folders that it names, so a seed never boots. A temporary simulator
boots in the set where the clones will, and the seed is a clone of that. Each clone of the seed is
repaired to name only itself, after which the seed can be deleted at any time.

Seeds have a device set of their own, in which no holder can find them. A seed counts only once
a record named after its UDID exists; that file's time is the seed's last use.
"""

import asyncio
import contextlib
import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterable

import msgspec

from simlease.config.settings import Ios
from simlease.contract.errors import SimleaseError
from simlease.drivers.ios.catalog import Pairing
from simlease.drivers.ios.device_set import DeviceSet, SimctlError
from simlease.drivers.ios.first_release_seeds import FirstReleaseSeeds
from simlease.drivers.ios.repair import Index, prepare_source
from simlease.drivers.ios.settling import settle
from simlease.drivers.ios.simctl_output import Simulator
from simlease.system.clocks import elapsed_ms, wall_ms
from simlease.system.private_files import write_private
from simlease.system.tasks import Tasks

_log = logging.getLogger(__name__)

SEED_PREFIX = "simlease-seed-"
_FORMAT = 2
_KEPT_MS = 7 * 86_400_000
_PRUNE_EVERY_S = 3_600
_COOLDOWN_MS = 600_000
_CLOSE_TIMEOUT_S = 3
# Nobody's lease waits for `simlease seed`, so it lets a simulator settle for longer.
_EARLY_SETTLE_FACTOR = 10


class _Record(msgspec.Struct, frozen=True):
    index: Index
    settled: bool


class Seeds:
    """For the simulators of one set, `lent`."""

    def __init__(
        self, seeds: DeviceSet, lent: DeviceSet, former: FirstReleaseSeeds | None = None
    ) -> None:
        self._set, self._lent, self._former = seeds, lent, former
        self._ready = seeds.folder.with_name(f"{seeds.folder.name}.ready.v{_FORMAT}")
        self._max_seeds = self._settle_ms = 0
        self._current: set[str] = set()
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._cooldown_until: dict[str, int] = {}
        self._unfinished: set[str] = set()
        self._prune_due = asyncio.Event()
        self._tasks = Tasks()

    def configure(self, like: "Seeds", settings: Ios, *, in_use: bool) -> None:
        """`like` has the same folders, and the deadlines of the newest settings."""
        max_seeds = settings.max_seeds if in_use else 0
        if max_seeds != self._max_seeds:
            self._prune_due.set()
        self._set, self._lent = like._set, like._lent
        self._max_seeds, self._settle_ms = max_seeds, settings.settle_timeout_ms

    def simulator_deleted(self) -> None:
        if self._former and self._former.exist():
            self._prune_due.set()

    def keep_for(self, pairings: Iterable[Pairing]) -> None:
        """Seeds of anything else are deleted, now or later."""
        current = {_name(pairing) for pairing in pairings}
        if current != self._current:
            self._current = current
            self._prune_due.set()
        if not self._tasks:
            self._tasks.start(self._keep_pruning())

    async def clone(self, pairing: Pairing, name: str) -> str | None:
        """A repaired clone's UDID, or None if the caller must do without a seed."""
        seed = _name(pairing)
        async with self._locks[seed]:
            if not self._max_seeds or elapsed_ms() < self._cooldown_until.get(seed, 0):
                return None
            try:
                return await self._clone(seed, pairing, name)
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

    async def prepare(self, pairing: Pairing) -> tuple[str, bool]:
        """The UDID of a settled seed, and whether it was there already."""
        seed = _name(pairing)
        # Under a name and a lock of its own, so that no lease waits while it settles.
        async with self._locks[early := f"{seed}-early"]:
            if (found := await self._find(seed)) and found[1].settled:
                return found[0], True
            try:
                timeout_ms = self._settle_ms * _EARLY_SETTLE_FACTOR
                booted, _ = await self._boot_once(early, pairing, timeout_ms)
                async with self._locks[seed]:
                    udid, _ = await self._make(seed, booted, settled=True)
            finally:
                self._prune_due.set()
            self._cooldown_until.pop(seed, None)
            return udid, False

    def count(self) -> int:
        return sum(1 for _ in self._ready.glob("[!.]*"))

    async def close(self) -> None:
        await self._tasks.close()
        # One left booted would hold its memory until the next daemon deletes it.
        with contextlib.suppress(TimeoutError, SimleaseError):
            async with asyncio.timeout(_CLOSE_TIMEOUT_S):
                for seed in list(self._unfinished):
                    await self._lent.delete_named(seed)

    async def _clone(self, seed: str, pairing: Pairing, name: str) -> str:
        if (found := await self._find(seed)) is None:
            booted, is_idle = await self._boot_once(seed, pairing, self._settle_ms)
            found = await self._make(seed, booted, settled=is_idle)
        udid, record = found
        try:
            clone = await self._set.clone(udid, name, self._lent)
            await self._lent.repair(clone, record.index)
        except SimctlError:
            # It may be the seed that is broken.
            (self._ready / udid).unlink(missing_ok=True)
            self._prune_due.set()
            raise
        return clone

    async def _find(self, seed: str) -> tuple[str, _Record] | None:
        for each in await self._set.named(seed):
            if self._last_use(each):
                with contextlib.suppress(OSError, msgspec.DecodeError):
                    path = self._ready / each.udid
                    record = msgspec.json.decode(path.read_bytes(), type=_Record)
                    path.touch()
                    return each.udid, record
        return None

    async def _boot_once(
        self, name: str, pairing: Pairing, settle_ms: int
    ) -> tuple[Simulator, bool]:
        """A temporary simulator that is shut down again, and whether it became idle first."""
        self._unfinished.add(name)
        await self._lent.delete_named(name)
        udid = await self._lent.create(name, pairing)
        await self._lent.boot(udid)
        is_idle = await settle(self._lent.folder / udid, settle_ms)
        await self._lent.shut_down(udid)
        return Simulator(udid, name, "Shutdown"), is_idle

    async def _make(self, seed: str, booted: Simulator, *, settled: bool) -> tuple[str, _Record]:
        udid = await self._lent.clone(booted.udid, seed, self._set)
        await self._lent.delete(booted)
        folder = self._set.folder / udid
        try:
            origins = (self._lent.folder / booted.udid, folder)
            index = await asyncio.to_thread(prepare_source, folder / "data", origins)
            record = _Record(index, settled)
            self._ready.mkdir(exist_ok=True)
            for other in await self._set.named(seed):
                (self._ready / other.udid).unlink(missing_ok=True)
            write_private(self._ready / udid, msgspec.json.encode(record), sync=True)
        except OSError as error:
            raise SimctlError(f"Preparing the seed {udid} failed: {error}.") from error
        self._unfinished.discard(booted.name)
        self._prune_due.set()
        return udid, record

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
                if self._former:
                    await self._former.remove_if_unused(self._lent)
            except (SimleaseError, OSError) as error:
                _log.warning("cannot prune the seeds: %s", error)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PRUNE_EVERY_S):
                    await self._prune_due.wait()

    async def _prune(self) -> None:
        for booted in await self._lent.simulators():
            if booted.name.startswith(SEED_PREFIX):
                async with self._locks[booted.name]:
                    await self._lent.delete_named(booted.name)
                    self._unfinished.discard(booted.name)
        marks = list(self._ready.glob("*"))
        seeds = [s for s in await self._set.simulators() if s.name.startswith(SEED_PREFIX)]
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


def _name(pairing: Pairing) -> str:
    identity = "\n".join((pairing.model_id, pairing.runtime_id, *pairing.builds))
    return f"{SEED_PREFIX}{_FORMAT}-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
