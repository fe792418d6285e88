"""The operations that are the same on a worker and on a gateway, mostly those on requests."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from msgspec.structs import replace

from simlease.contract import limits
from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.records import SETTLED_STATES, Caller, Lease, LeaseRequest
from simlease.core.outcome import Moment
from simlease.core.scheduler import Scheduler
from simlease.core.state import Download, StoredRequest
from simlease.core.views import group_view
from simlease.runtime.admission_command import AdmissionCommand
from simlease.runtime.baseline_service import BaselineService, CopyMaker
from simlease.runtime.engine import ChangeWaiter, Engine

_READS_PER_SECOND = 500


class RequestService(ABC):
    _lease_view: Callable[[Any, Moment], Lease]

    def __init__(
        self,
        engine: Engine[Any],
        scheduler: Scheduler[Any, Any],
        admission: AdmissionCommand | None,
    ) -> None:
        self._admission = admission
        self._engine = engine
        self._scheduler = scheduler

    def _serve_baselines(
        self, maker: CopyMaker, release: Callable[[Caller, m.ById], Awaitable[object]]
    ) -> None:
        self.baselines = baselines = BaselineService(self._engine, self._scheduler, maker, release)
        self.list_baselines, self.save_baseline = baselines.list_baselines, baselines.save_baseline
        self.import_baseline = baselines.import_baseline
        self.share_baseline = baselines.share_baseline
        self.remove_baseline = baselines.remove_baseline

    @abstractmethod
    def _why_id_is_taken(self, lease_id: str) -> SimleaseError | None:
        """Look in the store for an ended lease that had the chosen id."""

    @abstractmethod
    def _with_lease(self, request: LeaseRequest, lease_id: str, now: Moment) -> LeaseRequest: ...

    @abstractmethod
    async def _release_each(self, caller: Caller, lease_ids: list[str]) -> m.ReleasedAll: ...

    def _why_no_longer_served(self, params: m.AskForLease) -> SimleaseError | None:
        """Repeat the checks that were made before `_submit`, since a reload may have come since."""
        return None

    async def _until_recording(self, lease_id: str) -> None:
        """Wait before a grant is shown, if its holder could reach the device without a call."""
        return

    async def list_leases(self, caller: Caller, params: m.Params) -> m.Leases:
        async with self._engine.transaction() as now:
            return m.Leases(self._leases(caller, now))

    async def list_requests(self, caller: Caller, params: m.Params) -> m.Requests:
        async with self._engine.transaction() as now:
            return m.Requests(self._scheduler.requests.waiting(caller, now))

    async def poll_request(self, caller: Caller, params: m.PollRequest) -> m.OneRequest:
        deadline = self._engine.now().ms + min(params.wait, limits.POLL_SECONDS) * 1000
        with self._watching(caller, params.id) as change:
            first = shown = await self._read(caller, params.id)
            while shown.state not in SETTLED_STATES and _progress(shown) == _progress(first):
                left = (deadline - self._engine.now().ms) / 1000
                if left <= 0:
                    break
                await change.wait(min(left, self._interval()))
                shown = await self._read(caller, params.id)
            return m.OneRequest(shown)

    async def watch_request(self, caller: Caller, params: m.ById) -> m.Frames:
        """The request now and at each change, named by its state, until it is settled."""
        with self._watching(caller, params.id) as change:
            last = None
            while True:
                shown = await self._read(caller, params.id)
                if _progress(shown) != last:
                    last = _progress(shown)
                    yield m.Frame(shown.state, shown)
                if shown.state in SETTLED_STATES:
                    return
                await change.wait(self._interval())

    async def cancel_request(self, caller: Caller, params: m.ById) -> None:
        async with self._engine.transaction() as now:
            if not caller.may_change(self._find(caller, params.id).owner):
                raise _not_yours(params.id)
            self._scheduler.cancel(params.id, now)

    async def release_run(self, caller: Caller, params: m.ByRun) -> m.ReleasedRun:
        """Requests go first, or they would be granted the devices that the leases give back."""
        async with self._engine.transaction() as now:
            request_ids = self._scheduler.cancel_run(caller, params.id, now)
            of_run = (each for each in self._scheduler.leases.values() if each.run_id == params.id)
            lease_ids = [lease.id for lease in of_run if caller.may_change(lease.owner)]
        released = await self._release_each(caller, lease_ids)
        return m.ReleasedRun(released.lease_ids, request_ids, released.unreachable)

    async def _submit(
        self,
        caller: Caller,
        params: m.AskForLease,
        unserved: SimleaseError | None = None,
        downloads: tuple[Download, ...] = (),
    ) -> m.OneRequest:
        scheduler, priority = self._scheduler, None

        def id_taken() -> SimleaseError | None:
            return self._why_id_is_taken(params.lease_id) if params.lease_id else None

        if self._admission and self._admission.policy.command:
            async with self._engine.transaction() as now:
                is_new = scheduler.is_new(caller, params, now, unserved, id_taken(), downloads)
            try:
                priority = await self._admission.priority_for(caller, params) if is_new else None
            except SimleaseError as refusal:
                if refusal.code == "TOO_MANY_REQUESTS":
                    raise  # Nothing was decided, and the caller sends it again.
                unserved = refusal
        with contextlib.ExitStack() as until_answered:
            async with self._engine.transaction() as now:
                unserved = unserved or self._why_no_longer_served(params)
                request = scheduler.ask(
                    caller, params, now, unserved, id_taken(), priority, downloads
                )
                until_answered.enter_context(self._caller_present(request.id))
                shown = self._view(caller, scheduler.requests.find(request.id) or request, now)
            return m.OneRequest(await self._collected(caller, shown))

    def _leases(self, caller: Caller, now: Moment) -> list[Lease]:
        leases = self._scheduler.leases.values()
        readable = (lease for lease in leases if caller.may_read(lease.owner))
        return [self._lease_view(lease, now).shown_to(caller) for lease in readable]

    def _interval(self) -> float:
        """Moving up the queue is noticed by polling, or every grant would wake every waiter."""
        return max(0.5, self._scheduler.requests.queue_depth / _READS_PER_SECOND)

    async def _read(self, caller: Caller, request_id: str) -> LeaseRequest:
        async with self._engine.transaction() as now:
            request = self._find(caller, request_id)
            shown = self._view(caller, request, now)
        return await self._collected(caller, shown) if caller.principal == request.owner else shown

    def _view(self, caller: Caller, request: StoredRequest, now: Moment) -> LeaseRequest:
        shown = self._scheduler.requests.view(request, now)
        each = [self._with_lease(shown, lease_id, now) for lease_id in request.lease_ids]
        if caller.role == "viewer":
            each = [_without_access(grant, caller) for grant in each]
        if len(each) <= 1:
            return each[0] if each else shown
        shown = group_view(each, request.lease_ids)
        if shown.state == "failed" and caller.principal == request.owner:
            self._scheduler.give_up(request.id, now)  # It is told that it has none.
        return shown

    async def _collected(self, caller: Caller, shown: LeaseRequest) -> LeaseRequest:
        if shown.state != "granted" or shown.lease is None:
            return shown
        leases = [shown.lease, *(member.lease for member in shown.members[1:])]
        for lease in leases:
            if lease.recording_id:
                await self._until_recording(lease.id)
        if any(lease.id not in self._scheduler.leases for lease in leases):
            # A lease ended or was taken back while this reply waited for the store or a recording.
            return await self._read(caller, shown.id)
        with self._engine.guard():
            self._scheduler.collect(shown.id)
        return shown

    def _find(self, caller: Caller, request_id: str) -> StoredRequest:
        request = self._scheduler.requests.find(request_id)
        if request is None:
            raise SimleaseError(
                "UNKNOWN_LEASE_REQUEST",
                f"There is no request {request_id}.",
                hint="A settled request is forgotten after lease.requestRetentionMs.",
            )
        if not caller.may_read(request.owner):
            raise _not_yours(request_id)
        return request

    @contextlib.contextmanager
    def _watching(self, caller: Caller, request_id: str) -> Iterator[ChangeWaiter]:
        """Only the owner's presence keeps a request from being abandoned, not an operator's."""
        request = self._scheduler.requests.find(request_id)
        own = request is not None and request.owner == caller.principal
        with (
            self._engine.watch(request_id) as change,
            self._caller_present(request_id) if own else contextlib.nullcontext(),
        ):
            yield change

    @contextlib.contextmanager
    def _caller_present(self, request_id: str) -> Iterator[None]:
        with self._engine.guard():
            self._scheduler.watch(request_id, self._engine.now())
        answered = False
        try:
            yield
            answered = True
        finally:
            hung_up = not (answered or self._engine.stopping)
            with self._engine.deferred() as now:
                self._scheduler.unwatch(request_id, now, hung_up=hung_up)


def _without_access(grant: LeaseRequest, viewer: Caller) -> LeaseRequest:
    if grant.lease is None or grant.device is None:
        return grant
    lease, device = grant.lease.shown_to(viewer), grant.device.shown_to(viewer)
    return replace(grant, lease=lease, device=device, environment={})


def _progress(request: LeaseRequest) -> tuple[object, ...]:
    download = request.component, request.waiting, request.percent
    return request.state, request.queue_position, request.cause, request.warning, download


def _not_yours(request_id: str) -> SimleaseError:
    return SimleaseError("FORBIDDEN", f"Request {request_id} was made with another token.")
