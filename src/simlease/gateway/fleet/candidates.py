"""Keeps the workers ranked for each want, so that finding one does not depend on their number."""

import itertools
from collections.abc import Collection, Mapping
from typing import get_args

from msgspec.structs import replace

from simlease.contract.driver import Offer
from simlease.contract.errors import SimleaseError
from simlease.contract.hosting import CAPABILITY
from simlease.contract.recordings import cannot_record
from simlease.contract.records import OptionSpec, Want
from simlease.core.matching import Fit, cannot_expose, lacks_required, no_driver, resolve
from simlease.core.placement import ChangeLog
from simlease.core.state import DriverKey
from simlease.gateway.fleet.workers import KnownWorker, Tier

_SPARE_WANTS = 32


class Candidates:
    """The workers that could serve one want, by what each could do for it now."""

    def __init__(self, want: Want) -> None:
        self.driver = DriverKey.of(want)
        self.able: dict[str, Fit] = {}
        self.tiers: dict[Tier, dict[str, None]] = {tier: {} for tier in get_args(Tier)}
        """Each is ordered by last change, so requests are spread round robin."""
        self._want = want

    def match(self, worker: KnownWorker, fits: dict[int, Fit | None]) -> None:
        """For a new worker or new offers. `fits` caches the result for each offer."""
        offer = worker.offers.get(self.driver)
        if id(offer) not in fits:
            try:
                fits[id(offer)] = resolve(self._want, offer) if offer else None
            except SimleaseError:
                fits[id(offer)] = None
        qualifies = not self._want.requires or worker.names.issuperset(self._want.requires)
        if (baseline := self._want.baseline) and baseline.id not in worker.baselines:
            qualifies &= bool(
                baseline.portable and offer and "portable-baselines" in offer.abilities
            )
        if (fit := fits[id(offer)]) and qualifies and (worker.can_host or not self._want.hosted):
            self.able[worker.id] = fit
            self.rank(worker)
        else:
            self.drop(worker.id)

    def rank(self, worker: KnownWorker) -> None:
        if fit := self.able.get(worker.id):
            self._unrank(worker.id)
            if tier := worker.tier(self.driver, fit):
                self.tiers[tier][worker.id] = None

    def drop(self, worker_id: str) -> None:
        self.able.pop(worker_id, None)
        self._unrank(worker_id)

    def first(self, tier: Tier, but: Collection[str]) -> str | None:
        return next((worker_id for worker_id in self.tiers[tier] if worker_id not in but), None)

    def _unrank(self, worker_id: str) -> None:
        for tier in self.tiers.values():
            tier.pop(worker_id, None)


class CandidateIndex:
    def __init__(self, workers: Mapping[str, KnownWorker], changes: ChangeLog) -> None:
        self._workers = workers
        self._changes = changes
        self._by_want: dict[Want, Candidates] = {}
        self._having: dict[str, list[KnownWorker]] = {}

    def having(self, baseline_id: str) -> list[KnownWorker]:
        """The workers that have a copy of a baseline, as far as they have said."""
        if baseline_id not in self._having:
            workers = self._workers.values()
            self._having[baseline_id] = [w for w in workers if baseline_id in w.baselines]
        return self._having[baseline_id]

    def of(self, want: Want) -> Candidates:
        if want not in self._by_want:
            candidates = self._by_want[want] = Candidates(want)
            fits: dict[int, Fit | None] = {}
            for worker in self._workers.values():
                candidates.match(worker, fits)
        return self._by_want[want]

    def trim(self, waited_for: Collection[object]) -> None:
        """Forget wants that nobody waits for, since each costs a little time on every report."""
        if len(self._by_want) > len(waited_for) + _SPARE_WANTS:
            spare = [want for want in self._by_want if want not in waited_for]
            for want in spare[: -_SPARE_WANTS // 2]:
                del self._by_want[want]

    def offers_changed(self, worker: KnownWorker) -> None:
        self._having = {}
        self._changes.append(worker.id)
        for candidates in self._by_want.values():
            candidates.match(worker, {})

    def room_changed(self, worker: KnownWorker) -> None:
        self._changes.append(worker.id)
        for candidates in self._by_want.values():
            candidates.rank(worker)

    def gone(self, worker_id: str) -> None:
        self._having = {}
        self._changes.append(worker_id)
        for candidates in self._by_want.values():
            candidates.drop(worker_id)

    def merged_offer(self, driver: DriverKey) -> Offer | None:
        """All that the known workers lend from `driver`, as if it were one driver's."""
        offers = {id(o): o for w in self._workers.values() if (o := w.offers.get(driver))}.values()
        if not offers:
            return None
        kinds = dict.fromkeys(itertools.chain.from_iterable(offer.kinds for offer in offers))
        tools = dict.fromkeys(itertools.chain.from_iterable(offer.tools for offer in offers))
        abilities = {ability for offer in offers for ability in offer.abilities}
        # A request can ask for any other ability, but it may be placed on an unconfined browser.
        if not all("confined" in offer.abilities for offer in offers):
            abilities.discard("confined")
        options: dict[str, OptionSpec] = {}
        for option in (option for offer in offers for option in offer.options):
            first = options.setdefault(option.name, option)
            choices = dict.fromkeys(first.choices + option.choices)
            listed = first.choices and option.choices
            options[option.name] = replace(first, choices=tuple(choices) if listed else ())
        merged = replace(next(iter(offers)), kinds=tuple(kinds), tools=tuple(tools))
        merged = replace(merged, options=tuple(options.values()))
        if any(offer.modes for offer in offers):
            modes = (mode for offer in offers for mode in offer.modes or ("full",))
            merged = replace(merged, modes=tuple(dict.fromkeys(modes)))
        return replace(merged, abilities=tuple(sorted(abilities)))

    def drivers(self) -> list[DriverKey]:
        return sorted({driver for worker in self._workers.values() for driver in worker.offers})

    def why_none_is_able(self, want: Want) -> SimleaseError:
        offer = self.merged_offer(DriverKey.of(want))
        try:
            if offer is not None:
                resolve(want, offer)
        except SimleaseError as error:
            return error
        if want.requires and (able := self.of(replace(want, requires=())).able):
            return lacks_required(want, set().union(*(self._workers[key].names for key in able)))
        if want.record and self.of(replace(want, record=False)).able:
            return cannot_record(want.platform)
        if offer is not None and want.hosted:
            return SimleaseError(
                "CAPABILITY_MISSING",
                f"No worker that lends such a {want.platform} device can run {CAPABILITY}.",
                hint="Run `simlease agent-device setup` on one of them.",
            )
        if offer is not None and (refusal := self._mode_refused(want)):
            return refusal
        if offer is not None and (want.options or want.baseline):
            message = f"No one worker has such a {want.platform} device with all that is asked."
            hint = "A baseline that is not portable is only on the worker that saved it."
            return SimleaseError(
                "CAPABILITY_MISSING", message, hint=hint if want.baseline else None
            )
        if offer is not None and want.expose:
            return cannot_expose(want.platform)
        lending = (s for s in self.drivers() if (o := self.merged_offer(s)) and o.kinds)
        return no_driver(want, (driver.platform for driver in lending))

    def _mode_refused(self, want: Want) -> SimleaseError | None:
        """Some workers lend the mode, but none of those has such a device."""
        for worker in self._workers.values() if want.mode else ():
            try:
                if offer := worker.offers.get(DriverKey.of(want)):
                    resolve(want, offer)
            except SimleaseError as error:
                if error.code == "MODE_UNAVAILABLE":
                    return error
        return None
