"""Remembers which kinds of device were leased in the last day, and how many at once."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable

import msgspec
from msgspec.structs import replace

from simlease.contract.driver import Setup
from simlease.contract.records import Spec
from simlease.core.baselines import Baselines, key_of
from simlease.core.outcome import Moment, Outcome
from simlease.core.state import DriverKey
from simlease.worker.pool.inventory import Inventory
from simlease.worker.pool.state import Effect, LearnedKind, StoredDevice

HOUR_MS = 3_600_000
MAX_KINDS = 32
_HOURS = 24
_LEASES_IN_A_ROW = 3


class Learned:
    def __init__(
        self, inventory: Inventory, baselines: Baselines, outcome: Outcome[Effect]
    ) -> None:
        self.by_key: dict[str, LearnedKind] = {}
        """The one that was leased last comes last."""
        self._inventory = inventory
        self._baselines = baselines
        self._outcome = outcome
        self._grants = 0
        self._latest_grants: dict[str, tuple[int, ...]] = {}

    def restore(self, kinds: Iterable[LearnedKind]) -> None:
        self.by_key = {kind.key: kind for kind in sorted(kinds, key=lambda kind: kind.peaks[-1:])}

    def granted(self, device: StoredDevice, learn_after: int, now: Moment) -> None:
        """Only devices that memory pressure can take back are learned. Others may cost money."""
        spec, setup = device.kind.spec, device.handle.setup
        if device.fixed or not device.memory_bytes or setup.ports:
            return
        copy = self._inventory.copies.get(setup.baseline.id) if setup.baseline else None
        prefix = copy.owner_prefix if copy else ""
        key = _key(spec, setup, prefix)
        kind = self.by_key.get(key)
        if kind is None or _is_another_baseline(kind.setup, setup):
            kind = LearnedKind(key, spec, setup, prefix, peaks=((now.wall // HOUR_MS, 1),))
        # The count stops where it no longer matters, so most grants store nothing.
        self._put(
            replace(kind, setup=setup, leases=min(kind.leases + 1, learn_after), paused=False)
        )
        self.by_key[key] = self.by_key.pop(key)
        self._grants += 1
        grants = (*self._latest_grants.get(key, ()), self._grants)
        self._latest_grants[key] = grants[-_LEASES_IN_A_ROW:]
        if len(self.by_key) > MAX_KINDS:
            others = list(self.by_key.values())[:-1]
            self._drop(min(others, key=lambda other: is_learned(other, learn_after)))

    def wanted(self, learn_after: int, now: Moment) -> list[tuple[LearnedKind, int]]:
        """Brings the peaks up to date. Returns how many of each to keep ready, the latest first."""
        self._follow_baselines()
        drivers = {DriverKey.of(kind.spec) for kind in self.by_key.values()}
        leased = Counter(
            (device.kind.spec, device.handle.setup)
            for key in drivers & self._inventory.drivers.keys()
            for device in self._inventory.drivers[key].groups["leased"].values()
        )
        hour, wanted = now.wall // HOUR_MS, []
        for kind in reversed(list(self.by_key.values())):
            # An hour in the future was recorded while the clock was wrong.
            peaks = {at: peak for at, peak in kind.peaks if hour - _HOURS <= at <= hour}
            if (count := leased[kind.spec, kind.setup]) > peaks.get(hour, 0):
                peaks[hour] = count
            if not peaks:
                self._drop(kind)
                continue
            self._put(replace(kind, peaks=tuple(peaks.items())))
            baseline = kind.setup.baseline
            at_hand = baseline is None or baseline.id in self._inventory.copies
            if at_hand and is_learned(kind, learn_after):
                wanted.append((kind, max(max(peaks.values()) - count, 1)))
        return wanted

    def has_replaced(self, key: str, other: str) -> bool:
        """The one kind was leased several times since the other last was."""
        grants = self._latest_grants.get(key, ())
        return (
            len(grants) == _LEASES_IN_A_ROW and grants[0] > self._latest_grants.get(other, [0])[-1]
        )

    def _follow_baselines(self) -> None:
        """This worker's own. It hears of a gateway's new version with the first lease of that."""
        for kind in list(self.by_key.values()):
            if kind.setup.baseline and not kind.owner_prefix:
                saved = self._baselines.by_key.get(key_of(kind.setup.baseline))
                if saved and (saved.latest.portable or saved.copy.spec == kind.spec):
                    self._put(replace(kind, setup=replace(kind.setup, baseline=saved.latest)))
                else:
                    self._drop(kind)

    def pause(self) -> None:
        for kind in list(self.by_key.values()):
            self._put(replace(kind, paused=True))

    def forget(self, matches: Callable[[Spec], bool]) -> int:
        kinds = [kind for kind in self.by_key.values() if matches(kind.spec)]
        for kind in kinds:
            self._drop(kind)
        return len(kinds)

    def _put(self, kind: LearnedKind) -> None:
        if self.by_key.get(kind.key) != kind:
            self.by_key[kind.key] = kind
            self._outcome.store("learned-kind", kind.key, kind)

    def _drop(self, kind: LearnedKind) -> None:
        del self.by_key[kind.key]
        self._latest_grants.pop(kind.key, None)
        self._outcome.store("learned-kind", kind.key, None)


def is_learned(kind: LearnedKind, learn_after: int) -> bool:
    return not (kind.setup.baseline or kind.setup.options) or kind.leases >= learn_after


def _key(spec: Spec, setup: Setup, owner_prefix: str) -> str:
    """The same for every version of a baseline."""
    baseline = setup.baseline and key_of(setup.baseline)
    parts = spec, setup.by_token, setup.options, baseline, owner_prefix
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:32]


def _is_another_baseline(known: Setup, new: Setup) -> bool:
    """Versions count from 1 again once a baseline has been removed."""
    before, after = known.baseline, new.baseline
    return bool(before and after and before.id != after.id and after.version <= before.version)
