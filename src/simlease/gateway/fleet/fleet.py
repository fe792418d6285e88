"""A gateway's state machine. Each public method is an input: a call, or news from a worker."""

from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from simlease.contract import fleet
from simlease.contract.errors import SimleaseError
from simlease.contract.policy import FleetPolicy, LeasePolicy, TeamPolicy
from simlease.contract.records import EndReason
from simlease.core.holders import holder_fields
from simlease.core.outcome import Moment
from simlease.core.scheduler import Scheduler
from simlease.core.state import DriverKey, StoredRequest
from simlease.core.teams import Use
from simlease.gateway.fleet.copies import WorkerCopies
from simlease.gateway.fleet.dispatches import Dispatches, use_id
from simlease.gateway.fleet.known_devices import KnownDevices
from simlease.gateway.fleet.leases import FleetLease, FleetLeases, with_holder
from simlease.gateway.fleet.placement import WorkerPlacement
from simlease.gateway.fleet.prospects import Prospects
from simlease.gateway.fleet.registry import WorkerRegistry
from simlease.gateway.fleet.state import Effect, LeaseLocation, Stored, StoredDispatch
from simlease.gateway.fleet.views import FleetViews
from simlease.gateway.fleet.workers import InvalidReport, KnownWorker

_NOTHING_GRANTED = ("invalid", "busy", "unavailable", "conflict")
"""After an error of any other category, the worker may have granted the dispatch after all."""


class Fleet(Scheduler[Effect, FleetLease]):
    _placement: WorkerPlacement
    _copies: WorkerCopies

    def __init__(
        self,
        gateway_id: str,
        lease: LeasePolicy,
        policy: FleetPolicy,
        new_id: Callable[[str], str],
        teams: Mapping[str, TeamPolicy] = {},
    ) -> None:
        super().__init__(lease, teams, new_id)
        outcome, timers = self._outcome, self._timers
        self.owner_prefix = fleet.owner_prefix(gateway_id)
        self._policy = policy
        self._began = 0
        self._registry = WorkerRegistry(outcome, self._changes)
        self._known_devices = KnownDevices(outcome)
        self._candidates = candidates = self._registry.candidates
        self._leases = FleetLeases(
            self._index, self._teams, outcome, self._changes, timers, _keep_ms(lease)
        )
        self._dispatches = Dispatches(
            self.workers,
            candidates,
            self._teams,
            self._baselines,
            self._max_hold_ms,
            outcome,
            timers,
            new_id,
        )
        self._copies = WorkerCopies(self._baselines, self.workers, candidates, outcome)
        self._prospects = Prospects(policy, self.workers, candidates)
        self._placement = WorkerPlacement(
            self.workers, candidates, self._prospects, self._dispatches, self._requests, timers
        )
        self.views = FleetViews(self._registry, self._leases, self.leases, self._dispatches)

    @property
    def workers(self) -> Mapping[str, KnownWorker]:
        return self._registry.workers

    @property
    def limits_holds(self) -> bool:
        return any(each.max_hold_ms for each in self._teams.policies.values()) or bool(
            self._limits.max_hold_ms
        )

    def is_in_grace(self, now: Moment) -> bool:
        """This gateway has just started, so workers may still be reconnecting."""
        return now.ms - self._began < self._policy.grace_ms

    def restore(self, stored: Stored, now: Moment) -> None:
        self._began = now.ms
        self._registry.restore(stored.workers, now)
        self._baselines.restore(stored.baselines)
        self._dispatches.restore(stored.dispatches)
        self._dispatches.removed.restore(stored.removed_dispatches, now.ms + self._leases.keep_ms)
        self._leases.restore(stored, self.workers, now)
        self._known_devices.restore(stored, self.workers)
        self._restore_requests(stored.requests, now)
        for request_id in self._dispatches.by_request.keys() & self._requests.waiting:
            self._requests.dequeue(self._requests.by_id[request_id])
        for worker in self.workers.values():
            self._await_return(worker)
        for location in stored.locations:
            self.abandon_unconfirmed(location.lease_id, now)
            if location.closed:
                self._release(location.lease_id, now)

    def reconfigure(
        self, lease: LeasePolicy, teams: Mapping[str, TeamPolicy], policy: FleetPolicy
    ) -> None:
        self._policy = self._prospects.policy = policy
        self._leases.keep_ms = _keep_ms(lease)
        self._set_limits(lease, teams)
        for worker in self.workers.values():
            if not worker.reachable:
                self._await_return(worker)

    def joined(self, joining: fleet.JoiningWorker, now: Moment) -> int:
        """Returns the new link's number. Whatever comes from an older link is ignored."""
        self._registry.check_token(joining)
        if known := self.workers.get(joining.id):
            self.left(known.id, known.link, "a new link replaced it", now)
        worker = self._registry.connect(joining, now)
        for dispatch in self._dispatches.removed.take(worker.id, now):
            self._dispatches.abandon(dispatch)
        return worker.link

    def left(self, worker_id: str, link: int, why: str, now: Moment) -> None:
        if worker := self._on_link(worker_id, link):
            self._registry.disconnect(worker, why, now)
            self._await_return(worker)

    def reported(
        self,
        worker_id: str,
        link: int,
        report: fleet.Report,
        now: Moment,
        former: Iterable[LeaseLocation] = (),
    ) -> None:
        """Raises `InvalidReport`, after which the link must be closed.

        `former` has the stored locations of reported leases that have left the index.
        """
        if not (worker := self._on_link(worker_id, link)):
            return
        first = not worker.reachable
        if first and (report.profile is None or report.last_seq is None):
            raise InvalidReport("its first report is not a whole one")
        self._known_devices.before_report(worker, report)
        changed = worker.update(report, now)
        if first:
            worker.connection, worker.since = "connected", now.ms
            self._outcome.emit("worker.connected", workerId=worker.id, label=worker.stored.label)
            self._reconcile(worker, report, now)
            for was in former:
                if was.worker_id == worker.id and not self._dispatches.is_abandoning(was.lease_id):
                    self._leases.locate_again(was)
        if report.profile is not None:
            self._outcome.touched.add(worker.id)
            self._candidates.offers_changed(worker)
            self._copies.drop_unused_on([worker])
            if report.profile.complete:
                platforms = sorted({driver.platform for driver in worker.offers})
                self._registry.update(worker, platforms=tuple(platforms))
        elif changed:
            self._candidates.room_changed(worker)
        for lease_id, reason in report.ended.items():
            if member := self._dispatches.keeping(worker, lease_id):
                self._member_ended(member, reason, now)
            self._leases.drop(worker, lease_id, reason, now)
        for lease in report.leases:
            self._lease_reported(worker, lease, now)
        for progress in report.dispatches:
            self._progress_reported(worker, progress, now)

    def refused(self, dispatch_id: str, error: SimleaseError, now: Moment) -> None:
        """The worker answered the call that carried a dispatch with an error."""
        dispatch = self._dispatches.by_id.get(dispatch_id)
        if dispatch is None or dispatch.abandoned:
            return
        if error.category in _NOTHING_GRANTED:
            self._dispatches.close(dispatch)
        else:
            self._dispatches.abandon(dispatch)
        self._retry_or_fail(dispatch, error, now)

    def abandon_confirmed(self, dispatch_id: str) -> None:
        """The worker has stored that an abandoned dispatch has no lease, and never will."""
        if dispatch := self._dispatches.by_id.get(dispatch_id):
            self._dispatches.close(dispatch)

    def drain(self, worker_id: str, drained: bool) -> None:
        self._registry.set_drained(self.workers[worker_id], drained)

    def remove(self, worker_id: str, now: Moment) -> None:
        worker = self.workers[worker_id]
        if worker.connection != "disconnected":
            raise SimleaseError(
                "WORKER_CONNECTED",
                f"Worker {worker.stored.label} is connected.",
                hint="Stop it, or revoke its token, and then remove it.",
            )
        # The worker may come back, and must then give up each lease that no caller was told of.
        for lease_id in sorted(worker.lease_ids):
            if lease := self.leases.get(lease_id):
                self.give_up(lease.request_id, now)
            self.abandon_unconfirmed(lease_id, now)
        for dispatch in self._dispatches.on(worker):
            self._lost(dispatch)
            self._dispatches.removed.keep(dispatch, now.ms + self._leases.keep_ms)
        for lease_id in sorted(worker.lease_ids):
            self._leases.drop(worker, lease_id, None, now, worker_removed=True)
        self._known_devices.before_removal(worker)
        self._registry.remove(worker)

    def confirm_hosted(self, lease_id: str, *, retained: bool) -> None:
        self._leases.amend(lease_id, unconfirmed=None, retained=retained)

    def close_hosted(self, lease_id: str) -> None:
        self._leases.amend(lease_id, closed=True)

    def abandon_unconfirmed(self, lease_id: str, now: Moment) -> None:
        location = self._leases.locations.get(lease_id)
        if location is not None and location.unconfirmed is not None:
            self._dispatches.abandon(location.unconfirmed)
            self._leases.drop(self.workers[location.worker_id], lease_id, "released", now)

    def _take_back(self, request: StoredRequest, now: Moment) -> None:
        for lease_id in request.lease_ids:
            self._release(lease_id, now)

    def _uses(self) -> Iterable[Use]:
        for lease in self.leases.values():
            yield lease.id, lease, lease.report.lease.platform
        for request_id in self._dispatches.by_request.keys() & self._requests.waiting:
            for dispatch in self._dispatches.of(request_id):
                yield use_id(dispatch), self._requests.by_id[request_id], dispatch.driver.platform

    def _max_hold_ms(self, request: StoredRequest) -> int | None:
        return self._teams.policy_of(request).max_hold_ms or self._limits.max_hold_ms

    def _release(self, lease_id: str, now: Moment) -> None:
        if lease := self.leases.get(lease_id):
            dispatch = StoredDispatch(
                id=lease.report.lease.request_id,
                worker_id=lease.worker_id,
                lease_id=lease.id,
                # An abandoned dispatch takes no room, so it does not matter which driver this is.
                driver=DriverKey(lease.report.lease.platform, physical=False),
            )
            if dispatch.id not in self._dispatches.by_id:  # A faulty worker may report any id.
                self._dispatches.abandon(dispatch)
            self._leases.drop(self.workers[lease.worker_id], lease.id, "released", now)

    def _on_link(self, worker_id: str, link: int) -> KnownWorker | None:
        worker = self.workers.get(worker_id)
        current = worker and worker.link == link and worker.connection != "disconnected"
        return worker if current else None

    def _reconcile(self, worker: KnownWorker, report: fleet.Report, now: Moment) -> None:
        """A worker drops the old link's calls before it reports, so what is unlisted is lost."""
        live = {each.lease.id for each in report.leases}
        for lease_id in sorted(worker.lease_ids - live):
            self._leases.drop(worker, lease_id, None, now)
        listed = {each.lease.request_id for each in report.leases}
        listed.update(progress.id for progress in report.dispatches)
        for dispatch in self._dispatches.on(worker):
            if dispatch.id not in listed:
                self._lost(dispatch)
            elif dispatch.abandoned:
                self._dispatches.send_abandon(dispatch)
            elif request := self._requests.by_id.get(dispatch.request_id):
                self._requests.dequeue(request)
        self._outcome.touched.add(worker.id)

    def _lost(self, dispatch: StoredDispatch) -> None:
        self._dispatches.close(dispatch)
        if not dispatch.abandoned:
            self._placement.requeue(dispatch.request_id)

    def _lease_reported(self, worker: KnownWorker, report: fleet.LeaseReport, now: Moment) -> None:
        lease = report.lease
        dispatch = self._dispatches.find(worker, lease.request_id)
        if dispatch is None:
            ours = lease.owner_id.startswith(self.owner_prefix)
            if ours and self._leases.may_report(worker, lease.id):
                owner = lease.owner_id.removeprefix(self.owner_prefix)
                team = (lease.team or owner).removeprefix(self.owner_prefix)
                self._leases.put(
                    worker, replace(report, lease=replace(lease, team=team)), owner, now
                )
            return
        request = self._requests.by_id.get(dispatch.request_id)
        if dispatch.abandoned or request is None:
            return
        if lease.id != dispatch.lease_id:
            raise InvalidReport("it granted a dispatch under another lease id")
        self._dispatches.keep(dispatch, report, now.ms)
        if self._dispatches.awaited(request.id):
            return
        if request.away:
            self._dispatches.abandon_all(request.id)
            self._requests.enqueue(request.id)
        else:
            dispatches = self._dispatches.of(request.id)
            self._grant(request, [self._hand_over(each, request, now) for each in dispatches], now)

    def _hand_over(self, dispatch: StoredDispatch, request: StoredRequest, now: Moment) -> str:
        worker, report = self.workers[dispatch.worker_id], self._dispatches.granted[dispatch.id]
        sent = self._dispatches.sent.get(dispatch.id)
        self._dispatches.close(dispatch)
        if request.chosen_id is not None:
            self._leases.locate(dispatch, request)
        self._leases.put(worker, with_holder(report, request), request.owner, now)
        self._outcome.emit(
            "request.granted",
            requestId=request.id,
            workerId=worker.id,
            leaseId=dispatch.lease_id,
            platform=dispatch.driver.platform,
            **holder_fields(request),
            **request.wait_times(sent, now.ms),
        )
        return dispatch.lease_id

    def _member_ended(self, dispatch: StoredDispatch, reason: EndReason, now: Moment) -> None:
        """Before its group was complete. It can only have expired if our renewals were held up."""
        self._dispatches.close(dispatch)
        message = f"A device of the group was lost ({reason}) before the others were ready."
        error = None if reason == "expired" else SimleaseError("PROVISION_FAILED", message)
        self._retry_or_fail(dispatch, error, now)

    def _progress_reported(
        self, worker: KnownWorker, progress: fleet.Progress, now: Moment
    ) -> None:
        dispatch = self._dispatches.find(worker, progress.id)
        if dispatch is None or dispatch.abandoned or progress.state == "granted":
            return
        if progress.state in ("failed", "cancelled"):
            self._dispatches.close(dispatch)
            error = SimleaseError.from_peer(progress.error) if progress.error else None
            self._retry_or_fail(dispatch, error, now)
        else:
            self._dispatches.under_way(dispatch, progress)

    def _retry_or_fail(
        self, dispatch: StoredDispatch, error: SimleaseError | None, now: Moment
    ) -> None:
        waiting = dispatch.request_id in self._requests.waiting
        if waiting and (refusal := self._placement.refused(dispatch, error, now)):
            self._fail(self._requests.by_id[dispatch.request_id], refusal, now)

    def _await_return(self, worker: KnownWorker) -> None:
        self._timers.set(self._look_elsewhere, worker.id, worker.since + self._policy.redispatch_ms)
        due = worker.since + self._policy.disconnected_retention_ms
        self._timers.set(self._forget, worker.id, due)

    def _look_elsewhere(self, worker_id: str, now: Moment) -> None:
        """A single request's dispatch is abandoned only once another worker has room for it."""
        worker = self.workers.get(worker_id)
        if worker is not None and not worker.reachable:
            for dispatch in self._dispatches.on(worker):
                if not dispatch.abandoned:
                    self._placement.requeue(dispatch.request_id)

    def _forget(self, worker_id: str, now: Moment) -> None:
        """A worker that has leases is kept, since only it can say that they have ended."""
        worker = self.workers.get(worker_id)
        if worker is not None and worker.connection == "disconnected" and not worker.lease_ids:
            self.remove(worker_id, now)


def _keep_ms(lease: LeasePolicy) -> int:
    """How long the location of an ended lease is kept."""
    return max(lease.ended_id_retention_ms, lease.max_ttl_ms)
