"""Whether the fleet could ever serve a request, and if so, why it does not now."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from simlease.contract.errors import SimleaseError
from simlease.contract.policy import FleetPolicy
from simlease.contract.records import WaitCause, Want
from simlease.core.groups import Machine, Slot, assign, too_large
from simlease.core.matching import Fit
from simlease.core.outcome import Moment
from simlease.core.placement import Refusal, Wait
from simlease.gateway.fleet import machines
from simlease.gateway.fleet.candidates import CandidateIndex, Candidates
from simlease.gateway.fleet.workers import KnownWorker

_NAMED = 3


class Prospects:
    def __init__(
        self, policy: FleetPolicy, workers: Mapping[str, KnownWorker], candidates: CandidateIndex
    ) -> None:
        self.policy = policy
        self._workers = workers
        self._candidates = candidates

    def unsatisfiable(self, wants: Sequence[Want], now: Moment) -> Refusal | None:
        """Why the workers that are here, or likely to be back, could never serve `wants`."""
        for want in dict.fromkeys(wants):
            if error := self._why_never(want, now):
                return Refusal("no-worker", error)
        if len(wants) == 1:
            return None
        slots = self._when_idle(wants, lambda worker: self._is_expected(worker, now))
        if all(slots) or any(self._may_be_able(want, now) for want in set(wants)):
            return None
        if all(self._when_idle(wants, lambda worker: True)):
            return Refusal("no-worker", _away_for_too_long("The workers that this group needs"))
        return Refusal("group-too-large", too_large(wants, slots, "the fleet"))

    def has_baseline_at_hand(self, want: Want) -> bool:
        """It has no baseline, or a worker that has a copy is connected."""
        baseline = want.baseline
        return not baseline or any(w.reachable for w in self._candidates.having(baseline.id))

    def fits_in_service(self, wants: Sequence[Want]) -> bool:
        """The workers that take requests would have room, if their holders released."""
        return all(self._when_idle(wants, _takes_requests, in_service=True))

    def able_now(self, want: Want) -> Iterator[KnownWorker]:
        return filter(_takes_requests, self._able(want))

    def why_waiting(self, want: Want) -> Wait:
        if want.baseline and not self.has_baseline_at_hand(want):
            return Wait("away", "no worker that has the baseline is connected")
        candidates = self._candidates.of(want)
        able = list(self.able_now(want))
        cause, others = self._left_out([want])
        slots = sum(self._slots(worker, candidates) for worker in able)
        if not able:
            return Wait(cause or "away", others or "no worker that has one is connected")
        which = "every other worker that has one" if others else "every worker that has one"
        crowded = (self._workers[key] for key in candidates.tiers["crowded"])
        if any(machines.is_short_of_memory(worker) for worker in crowded):
            cause, state = "memory", "is busy or has no memory left for it"
        elif not any(_has_one_in_service(worker, candidates) for worker in able):
            cause, state, slots = "out-of-service", "has it quarantined or absent", 0
        else:
            cause, state = "busy", "is busy"
        return Wait(cause, ", and ".join(filter(None, [others, f"{which} {state}"])), slots)

    def why_out_of_service(self, wants: Sequence[Want]) -> Wait:
        """For a group that does not fit in service."""
        cause, which = self._left_out(wants)
        if cause and not all(self._when_idle(wants, _takes_requests)):
            return Wait(cause, f"{which}, and the others have too few devices")
        if cause is None and not all(self._when_idle(wants, _takes_requests)):
            return Wait("away", "a worker has yet to say what it lends")
        return Wait("out-of-service", "too many of the devices are quarantined or absent")

    def leases_in_the_way(self, want: Want) -> Iterator[str | None]:
        candidates = self._candidates.of(want)
        for worker in self.able_now(want):
            crowded, fit = worker.id in candidates.tiers["crowded"], candidates.able[worker.id]
            creates = worker.offers[candidates.driver].fixed is None
            for device in worker.devices.values():
                own = creates and device.spec.platform == want.platform
                fits = crowded or own or fit.admits(device.spec, device.driver_device_id)
                if fits and device.state in ("leased", "provisioning", "reclaiming"):
                    yield device.lease_id

    def _able(self, want: Want) -> Iterator[KnownWorker]:
        return (self._workers[worker_id] for worker_id in self._candidates.of(want).able)

    def _slots(self, worker: KnownWorker, candidates: Candidates) -> int:
        offer = worker.offers[candidates.driver]
        return 1 if candidates.able[worker.id].name else min(offer.max_running, offer.max_devices)

    def _left_out(self, wants: Iterable[Want]) -> tuple[WaitCause | None, str]:
        """Which of the able workers take no requests, and the first reason for that."""
        able = {worker.id: worker for want in set(wants) for worker in self._able(want)}.values()
        drained = [worker for worker in able if worker.stored.drained]
        away = [worker for worker in able if not (worker.reachable or worker.stored.drained)]
        parts = [_are(drained, "drained"), _are(away, "not connected")]
        return "drained" if drained else "away" if away else None, ", ".join(filter(None, parts))

    def _when_idle(
        self,
        wants: Sequence[Want],
        counts: Callable[[KnownWorker], bool],
        *,
        in_service: bool = False,
    ) -> list[Slot | None]:
        idle: dict[str, Machine] = {}

        def options(want: Want) -> Iterator[tuple[Machine, Fit]]:
            for worker_id, fit in self._candidates.of(want).able.items():
                if counts(worker := self._workers[worker_id]):
                    if worker_id not in idle:
                        idle[worker_id] = machines.when_idle(worker, in_service=in_service)
                    yield idle[worker_id], fit

        return assign(wants, options)

    def _why_never(self, want: Want, now: Moment) -> SimleaseError | None:
        if want.baseline and not self._may_be_able(want, now):
            having = self._candidates.having(want.baseline.id)
            if not any(self._is_expected(worker, now) for worker in having):
                return _away_for_too_long(
                    f"The workers that have the baseline {want.baseline.name}"
                )
        candidates = self._candidates.of(want)
        for worker in self._able(want):
            if self._is_expected(worker, now) and worker.id not in candidates.tiers["broken"]:
                return None
        if self._may_be_able(want, now):
            return None
        if broken_id := candidates.first("broken", ()):
            return _all_quarantined(self._workers[broken_id], candidates)
        if not self._workers:
            hint = "`simlease --gateway token create --role worker` shows how to add one."
            return SimleaseError("NO_CAPACITY", "No worker has joined this gateway.", hint=hint)
        if candidates.able or not any(worker.profile for worker in self._workers.values()):
            return _away_for_too_long(f"The workers that could lend such a {want.platform} device")
        return self._candidates.why_none_is_able(want)

    def _is_expected(self, worker: KnownWorker, now: Moment) -> bool:
        """A drained worker is, since draining is how it is taken out for an upgrade."""
        return worker.reachable or now.ms - worker.since < self.policy.away_ms

    def _may_be_able(self, want: Want, now: Moment) -> bool:
        """Some worker has not yet said what it lends."""
        for worker in self._workers.values():
            if worker.profile is not None:
                unknown = not worker.profile.complete
            else:
                unknown = (
                    worker.connection == "connecting" or want.platform in worker.stored.platforms
                )
            if unknown and self._is_expected(worker, now):
                return True
        return False


def _takes_requests(worker: KnownWorker) -> bool:
    return worker.reachable and not worker.stored.drained


def _has_one_in_service(worker: KnownWorker, candidates: Candidates) -> bool:
    if worker.offers[candidates.driver].fixed is None:
        return True
    fitting = worker.fitting(candidates.able[worker.id])
    return any(device.state not in ("quarantined", "absent") for device in fitting)


def _are(workers: Sequence[KnownWorker], state: str) -> str:
    if len(workers) > _NAMED:
        return f"{len(workers)} workers are {state}"
    labels = ", ".join(worker.stored.label for worker in workers)
    if len(workers) > 1:
        return f"workers {labels} are {state}"
    return f"worker {labels} is {state}" if workers else ""


def _away_for_too_long(who: str) -> SimleaseError:
    return SimleaseError(
        "NO_CAPACITY",
        f"{who} have been away for too long.",
        hint="`simlease --gateway worker list` shows them.",
        capacityReason="away",
    )


def _all_quarantined(worker: KnownWorker, candidates: Candidates) -> SimleaseError:
    cause = worker.fitting(candidates.able[worker.id])[0].quarantine_cause
    return SimleaseError(
        "PROVISION_FAILED",
        f"Every device that would do is quarantined. On {worker.stored.label}: {cause}",
        hint="Mend it, then run `simlease doctor --fix` on that worker.",
        workerId=worker.id,
    )
