"""A gateway's decisions. Like a pool's, they do no I/O and take `now`."""

from collections.abc import Callable, Iterable

from simlease.contract import fleet
from simlease.contract.errors import SimleaseError, id_was_used
from simlease.contract.messages import AskForLease
from simlease.contract.policy import FleetPolicy, LeasePolicy
from simlease.gateway.dispatches import Dispatches
from simlease.gateway.index import Index
from simlease.gateway.roster import Roster
from simlease.gateway.scheduler import Scheduler
from simlease.gateway.state import Effect, Placement, Stored, StoredDispatch
from simlease.gateway.workers import Misreport, SharedOffers, WorkerView
from simlease.pool.matching import want_of
from simlease.pool.outcome import Moment, Outcome
from simlease.pool.requests import Requests
from simlease.pool.state import Source, StoredRequest
from simlease.pool.timers import Timers

_REPLAN_MS = 1_000
# A worker that answers one of these has certainly granted nothing.
_CERTAIN_EXIT_CODES = (2, 11, 12, 13)


class Fleet:
    """Call `advance` before each input, and `conclude` after it."""

    def __init__(
        self, gateway_id: str, lease: LeasePolicy, policy: FleetPolicy, new_id: Callable[[str], str]
    ) -> None:
        self.policy = policy
        self.began = 0
        self._prefix = fleet.owner_prefix(gateway_id)
        self._outcome = outcome = Outcome[Effect]()
        self._timers = timers = Timers()
        self.roster = Roster(outcome)
        self.workers, self.placer = self.roster.workers, self.roster.placer
        self.index = Index(outcome, timers, max(lease.ended_id_retention_ms, lease.max_ttl_ms))
        self.requests = Requests(lease, outcome, timers, self, new_id)
        self.dispatches = Dispatches(self.workers, self.placer, outcome, new_id)
        self.scheduler = Scheduler(
            policy, self.workers, self.placer, self.dispatches, self.requests, timers
        )
        self._offers = SharedOffers()
        self._stale = False
        self._planned = 0

    def restore(self, stored: Stored, now: Moment) -> None:
        self.began = now.ms
        self.roster.restore(stored.workers, now)
        self.requests.restore(stored.requests, now)
        self.dispatches.restore(stored.dispatches)
        self.index.restore(stored, self.workers, now)
        for request in self.requests.queue:
            if request.id not in self.dispatches.by_request:
                self.scheduler.enqueue(request.id)
        for worker in self.workers.values():
            self._await_return(worker, now)
        self.requests.cancel_hosted(now)
        for placement in stored.placements:
            self.abandon_unconfirmed(placement, now)
            if placement.closed:
                self._take_back(placement.lease_id, now)

    def advance(self, now: Moment) -> None:
        self._timers.fire(now)
        # A worker comes to have been away too long with no input to say so.
        if self.scheduler.unplaced and now.ms - self._planned >= _REPLAN_MS:
            self._stale = True

    def conclude(self, now: Moment) -> Outcome[Effect]:
        self._plan(now)
        return self._outcome.take()

    def ask(
        self, owner: str, ask: AskForLease, now: Moment, *, ended: Placement | None = None
    ) -> StoredRequest:
        """`ended` is the lease that had the chosen id."""
        requests = self.requests
        draft = requests.draft(owner, ask, want_of(ask), now)
        if earlier := requests.replay(draft):
            return earlier
        if error := self.scheduler.hopeless(draft.want, now):
            raise requests.refuse(draft, "no-worker", error)
        if ended and self.may_be_live(ended):
            raise requests.refuse(draft, "lease-id-taken", _held_by_removed_worker(ended))
        if ended and not self.is_taking_back(ended.lease_id, ended.worker_id):
            raise requests.refuse(
                draft, "lease-id-taken", id_was_used(ended.lease_id, ended.reason)
            )
        held = self.index.held_by(owner, draft.requester)
        taken = draft.chosen_id in self.index.placements or ended is not None
        requests.admit(draft, held, taken, now)
        self.scheduler.enqueue(draft.id)
        self._plan(now)
        request = requests.find(draft.id) or draft
        if request.error is not None:
            raise SimleaseError.from_wire(request.error)
        if request in self.scheduler.unplaced:
            position = self.scheduler.unplaced.ahead_of(request) + 1
            self._outcome.tell("lease.queued", requestId=request.id, queuePosition=position)
        return request

    def joined(self, applicant: fleet.Applicant, now: Moment) -> int:
        """Returns the new link's number. Whatever comes from an older link is ignored."""
        self.roster.check_token(applicant)
        if known := self.workers.get(applicant.id):
            self.left(known.id, known.link, "a new link replaced it", now)
        return self.roster.connect(applicant, now).link

    def left(self, worker_id: str, link: int, why: str, now: Moment) -> None:
        if worker := self._on_link(worker_id, link):
            self.roster.disconnect(worker, why, now)
            self._await_return(worker, now)

    def reported(
        self,
        worker_id: str,
        link: int,
        report: fleet.Report,
        now: Moment,
        former: Iterable[Placement] = (),
    ) -> None:
        """Raises `Misreport`, after which the link must be closed.

        `former` says where those of the reported leases were placed that have left the index.
        """
        if not (worker := self._on_link(worker_id, link)):
            return
        first = not worker.reachable
        if first and (report.profile is None or report.last_seq is None):
            raise Misreport("its first report is not a whole one")
        changed = worker.absorb(report, self._offers, now)
        if first:
            worker.connection, worker.since = "connected", now.ms
            self._outcome.tell("worker.connected", workerId=worker.id, label=worker.stored.label)
            self._reconcile(worker, report, now)
            for was in former:
                if was.worker_id == worker.id and not self.is_taking_back(was.lease_id):
                    self.index.place_again(was)
        if report.profile is not None:
            self.placer.offers_changed(worker)
            if report.profile.complete:
                platforms = sorted({source.platform for source in worker.offers})
                self.roster.update(worker, platforms=tuple(platforms))
        elif changed:
            self.placer.room_changed(worker)
        for lease_id, reason in report.ended.items():
            self.index.drop(worker, lease_id, reason, now)
        for holding in report.holdings:
            self._held(worker, holding, now)
        for progress in report.dispatches:
            self._progressed(worker, progress, now)
        self._stale |= changed or bool(report.dispatches)

    def refused(self, dispatch_id: str, error: SimleaseError, now: Moment) -> None:
        """The worker answered the call that carried a dispatch with an error."""
        dispatch = self.dispatches.by_id.get(dispatch_id)
        if dispatch is None or dispatch.abandoned:
            return
        if error.exit_code in _CERTAIN_EXIT_CODES:
            self.dispatches.close(dispatch)
        else:
            self.dispatches.abandon(dispatch)
        self.scheduler.refused(dispatch, error, now)
        self._stale = True

    def recalled(self, dispatch_id: str) -> None:
        """The worker has stored that an abandoned dispatch has no lease, and never will."""
        if dispatch := self.dispatches.by_id.get(dispatch_id):
            self.dispatches.close(dispatch)
            self._stale = True

    def drain(self, id_or_label: str, drained: bool) -> WorkerView:
        worker = self.roster.find(id_or_label)
        self.roster.set_drained(worker, drained)
        self._stale = True
        return worker

    def remove(self, worker: WorkerView, now: Moment) -> None:
        if worker.connection != "disconnected":
            raise SimleaseError(
                "WORKER_CONNECTED",
                f"Worker {worker.stored.label} is connected.",
                hint="Stop it, or revoke its token, and then remove it.",
            )
        for dispatch in self.dispatches.on(worker):
            self._lost(dispatch)
        for lease_id in sorted(worker.lease_ids):
            self.index.drop(worker, lease_id, None, now, worker_removed=True)
        self.roster.remove(worker)
        self._stale = True

    def abandon_unconfirmed(self, placement: Placement, now: Moment) -> None:
        if placement.unconfirmed is not None:
            self.dispatches.abandon(placement.unconfirmed)
            self.index.drop(self.workers[placement.worker_id], placement.lease_id, "released", now)

    def may_be_live(self, was: Placement) -> bool:
        """Its worker was removed while it held the lease, and has not been heard from since."""
        worker = self.workers.get(was.worker_id)
        return was.worker_removed and not (worker and worker.profile)

    def is_taking_back(self, lease_id: str, worker_id: str | None = None) -> bool:
        """It has left the index, but its worker has yet to say that it has ended."""
        return any(
            each.abandoned and each.lease_id == lease_id and worker_id in (None, each.worker_id)
            for each in self.dispatches.by_id.values()
        )

    def queue_changed(self) -> None:
        self._stale = True

    def why_waiting(self, request: StoredRequest) -> str:
        return self.scheduler.why_waiting(request)

    def settled(self, request: StoredRequest) -> None:
        self.scheduler.dequeue(request)
        if dispatch := self.dispatches.by_request.get(request.id):
            self.dispatches.abandon(dispatch)

    def take_back(self, request: StoredRequest, now: Moment) -> None:
        self._take_back(request.lease_id or "", now)

    def _take_back(self, lease_id: str, now: Moment) -> None:
        if entry := self.index.entries.get(lease_id):
            dispatch = StoredDispatch(
                id=entry.holding.lease.request_id,
                worker_id=entry.worker_id,
                lease_id=entry.id,
                # An abandoned dispatch takes no room, so nothing goes by its source.
                source=Source(entry.holding.lease.platform, physical=False),
            )
            self.dispatches.abandon(dispatch)
            self.index.drop(self.workers[entry.worker_id], entry.id, "released", now)

    def _plan(self, now: Moment) -> None:
        if self._stale:
            self.scheduler.plan(now)
            self._stale, self._planned = False, now.ms

    def _on_link(self, worker_id: str, link: int) -> WorkerView | None:
        worker = self.workers.get(worker_id)
        current = worker and worker.link == link and worker.connection != "disconnected"
        return worker if current else None

    def _reconcile(self, worker: WorkerView, report: fleet.Report, now: Moment) -> None:
        """The worker dropped its old link's calls first, so what it does not list never began."""
        live = {holding.lease.id for holding in report.holdings}
        for lease_id in sorted(worker.lease_ids - live):
            self.index.drop(worker, lease_id, None, now)
        listed = {holding.lease.request_id for holding in report.holdings}
        listed.update(progress.id for progress in report.dispatches)
        for dispatch in self.dispatches.on(worker):
            if dispatch.id not in listed:
                self._lost(dispatch)
            elif dispatch.abandoned:
                self.dispatches.recall(dispatch)
            elif request := self.requests.find(dispatch.request_id):
                self.scheduler.dequeue(request)
        self._outcome.touched.add(worker.id)

    def _lost(self, dispatch: StoredDispatch) -> None:
        self.dispatches.close(dispatch)
        if not dispatch.abandoned:
            self.scheduler.enqueue(dispatch.request_id)

    def _held(self, worker: WorkerView, holding: fleet.Holding, now: Moment) -> None:
        lease = holding.lease
        dispatch = self.dispatches.find(worker, lease.request_id)
        if dispatch is None:
            if lease.owner_id.startswith(self._prefix) and self.index.may_report(worker, lease.id):
                self.index.put(worker, holding, lease.owner_id.removeprefix(self._prefix), now)
            return
        request = self.requests.find(dispatch.request_id)
        if dispatch.abandoned or request is None:
            return
        if lease.id != dispatch.lease_id:
            raise Misreport("it granted a dispatch under another lease id")
        self._stale = True
        if request.id in self.requests.away:
            self.dispatches.abandon(dispatch)
            self.scheduler.enqueue(request.id)
            return
        sent = self.dispatches.sent.get(dispatch.id)
        self.dispatches.close(dispatch)
        if request.chosen_id is not None:
            self.index.place(dispatch, request)
        self.index.put(worker, holding, request.owner, now)
        self.requests.grant(request, lease.id, now)
        self._outcome.tell(
            "request.granted",
            requestId=request.id,
            workerId=worker.id,
            leaseId=lease.id,
            requester=request.requester,
            **request.waits(sent, now.ms),
        )

    def _progressed(self, worker: WorkerView, progress: fleet.Progress, now: Moment) -> None:
        dispatch = self.dispatches.find(worker, progress.id)
        if dispatch is None or dispatch.abandoned or progress.state == "granted":
            return
        if progress.state in ("failed", "cancelled"):
            self.dispatches.close(dispatch)
            error = SimleaseError.from_peer(progress.error) if progress.error else None
            self.scheduler.refused(dispatch, error, now)
        else:
            self.dispatches.under_way(dispatch, progress)

    def _await_return(self, worker: WorkerView, now: Moment) -> None:
        self._timers.set(self._look_elsewhere, worker.id, worker.since + self.policy.redispatch_ms)
        due = worker.since + self.policy.disconnected_retention_ms
        self._timers.set(self._forget, worker.id, due)
        self._stale = True

    def _look_elsewhere(self, worker_id: str, now: Moment) -> None:
        """Its dispatches stand until another worker has room, and are abandoned only then."""
        worker = self.workers.get(worker_id)
        if worker is not None and not worker.reachable:
            for dispatch in self.dispatches.on(worker):
                if not dispatch.abandoned:
                    self.scheduler.enqueue(dispatch.request_id)
                    self._stale = True

    def _forget(self, worker_id: str, now: Moment) -> None:
        """One that has leases is kept: only it can say that they have ended."""
        worker = self.workers.get(worker_id)
        if worker is not None and worker.connection == "disconnected" and not worker.lease_ids:
            self.remove(worker, now)


def _held_by_removed_worker(was: Placement) -> SimleaseError:
    return SimleaseError(
        "LEASE_ID_TAKEN",
        f"The lease id {was.lease_id} may still be in use on worker {was.worker_id}, "
        "which was removed while it held that lease.",
        hint="Choose another, or leave it out.",
    )
