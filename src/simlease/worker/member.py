"""A worker as a member of a fleet: what its gateway may ask of it."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable
from typing import Any

from simlease.contract import fleet
from simlease.contract import messages as m
from simlease.contract.errors import unknown_lease
from simlease.contract.hosting import HostCall, HostLink
from simlease.contract.records import Caller, Uplink
from simlease.contract.service import LeaseService
from simlease.pool.outcome import Moment, Outcome
from simlease.pool.state import Effect
from simlease.system.tasks import Tasks
from simlease.worker.core import Core
from simlease.worker.reports import Reports

_EVENTS_PER_BATCH = 200
_LINGER_SECONDS = 0.05
_OFFERS_SECONDS = 300


class Member:
    def __init__(self, core: Core, service: LeaseService, link: HostLink) -> None:
        self.key = core.key
        self._core = core
        self._service = service
        self._link = link
        self.unlinked("it has not dialled yet")

    @contextlib.asynccontextmanager
    async def linked(
        self, gateway_id: str, send: Callable[[fleet.Report], None]
    ) -> AsyncIterator[fleet.Answering]:
        core, reports = self._core, Reports(self._core, gateway_id)

        def on_outcome(outcome: Outcome[Effect], now: Moment) -> Callable[[], None] | None:
            report = reports.changes(outcome, now)
            return None if report is None else functools.partial(send, report)

        refreshing = Tasks()
        refreshing.start(self._keep_offers_fresh())
        try:
            async with core.turns as now:
                core.journal.commit((), then=functools.partial(send, reports.everything(now)))
                core.turns.observer = on_outcome
            core.uplink = Uplink(connected=True)
            yield _Answers(core, self._service, self._link, gateway_id).method
        finally:
            core.turns.observer = None
            refreshing.cancel()

    def unlinked(self, why: str) -> None:
        self._core.uplink = Uplink(connected=False, reason=why)

    async def _keep_offers_fresh(self) -> None:
        """No local request may ever come to notice a runtime that was installed since."""
        while True:
            await asyncio.sleep(_OFFERS_SECONDS)
            await self._core.offers.refresh(self._core.offers.drivers)
            await self._core.offers.read_host()


class _Answers:
    def __init__(self, core: Core, service: LeaseService, link: HostLink, gateway_id: str) -> None:
        self._link = link
        self._core = core
        self._service = service
        self._prefix = fleet.owner_prefix(gateway_id)
        self._arriving: set[str] = set()

    def method(self, name: str) -> Callable[..., Any]:
        operation = fleet.UPLINK_OPERATIONS[name]
        method = getattr(self._service if operation.route else self, name)

        def call(caller: Caller, params: Any, *body: m.Blob) -> Any:
            if "/leases/" in operation.route and not self._may_see(params.id):
                raise unknown_lease(params.id)
            # Never as the socket's caller: a gateway's operator has no shell on its workers.
            remote = Caller(self._prefix + caller.principal, caller.name, caller.role, "token")
            return method(remote, params, *body)

        return call

    async def dispatch(self, caller: Caller, params: fleet.Dispatch) -> None:
        self._arriving.add(params.id)
        try:
            unserved = await self._core.offers.prepare(params.want)
            if params.id not in self._arriving:
                return  # It was abandoned while the driver was listing its devices.
        finally:
            self._arriving.discard(params.id)
        async with self._core.turns as now:
            if unserved:
                raise unserved
            # The gateway answers for the ids of its own ended leases.
            ended = self._core.ended(params.lease_id)
            foreign = ended if ended and not ended.owner.startswith(self._prefix) else None
            self._core.pool.dispatched(caller.principal, params, now, ended=foreign)

    async def abandon(self, caller: Caller, params: fleet.Abandon) -> None:
        pool = self._core.pool
        self._arriving.discard(params.id)
        async with self._core.turns as now:
            request, lease = pool.requests.find(params.id), pool.leases.live.get(params.lease_id)
            if lease and lease.request_id == params.id and lease.owner.startswith(self._prefix):
                pool.leases.end(lease, "released", now)
            elif request and request.state == "waiting" and request.owner.startswith(self._prefix):
                pool.requests.cancel(request, now)

    async def relay(self, caller: Caller, params: HostCall, body: m.Blob | None = None) -> m.Blob:
        if not self._may_see(params.id):
            raise unknown_lease(params.id)
        return await self._link.relay(caller, params, body)

    relay_body = relay

    async def delete_idle_devices(self, caller: Caller, params: m.Params) -> m.Nuked:
        async with self._core.turns as now:
            doomed = self._core.pool.delete_idle(now)
        return m.Nuked([], await self._core.deleted(doomed))

    async def relay_events(self, caller: Caller, params: m.FollowEvents) -> m.Frames:
        journal, after = self._core.journal, params.after or 0
        while True:
            async with contextlib.aclosing(journal.follow(after)) as events:
                first = await anext(events)
            await asyncio.sleep(_LINGER_SECONDS)  # One commit on the gateway then covers many.
            after = first.seq - 1
            while batch := journal.history(after=after, limit=_EVENTS_PER_BATCH):
                after = batch[-1].seq
                yield m.Frame("events", fleet.EventBatch(self._core.turns.now().wall, batch))
                if len(batch) < _EVENTS_PER_BATCH:
                    break

    def _may_see(self, lease_id: str) -> bool:
        lease = self._core.pool.leases.live.get(lease_id) or self._core.ended(lease_id)
        return lease is not None and lease.owner.startswith(self._prefix)
