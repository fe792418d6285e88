"""The worker's side of a connection to its gateway: sends reports, and answers calls."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable
from typing import Any

from simlease.contract import fleet
from simlease.contract import messages as m
from simlease.contract.errors import id_was_used, unknown_lease
from simlease.contract.hosting import HostCall, HostLink
from simlease.contract.records import Caller, Uplink
from simlease.contract.service import LeaseService
from simlease.core.outcome import Moment, Outcome
from simlease.system.tasks import Tasks
from simlease.worker import first_release
from simlease.worker.baseline_copies import BaselineCopies
from simlease.worker.pool.state import Effect
from simlease.worker.reports import Reports
from simlease.worker.runtime import WorkerRuntime

_EVENTS_PER_BATCH = 200
_LINGER_SECONDS = 0.05
_OFFERS_SECONDS = 300


class UplinkSession:
    def __init__(self, runtime: WorkerRuntime, service: LeaseService, link: HostLink) -> None:
        self.key = runtime.key
        self._runtime = runtime
        self._service = service
        self._link = link
        self.disconnected("it has not dialled yet")

    @contextlib.asynccontextmanager
    async def connected(
        self, welcome: fleet.Welcome, send: Callable[[fleet.Report], None]
    ) -> AsyncIterator[fleet.Handlers]:
        gateway_id = welcome.gateway_id
        if welcome.version is None:
            send = first_release.sender(send)
        runtime, reports = self._runtime, Reports(self._runtime, gateway_id)

        def on_outcome(outcome: Outcome[Effect], now: Moment) -> Callable[[], None] | None:
            report = reports.changes(outcome, now)
            return None if report is None else functools.partial(send, report)

        refreshing = Tasks()
        refreshing.start(self._keep_offers_fresh())
        try:
            async with runtime.engine.transaction() as now:
                runtime.journal.commit((), then=functools.partial(send, reports.everything(now)))
                runtime.engine.observer = on_outcome
            runtime.uplink = Uplink(connected=True)
            method = UplinkHandlers(runtime, self._service, self._link, gateway_id).method
            yield method if welcome.version else first_release.handlers(method)
        finally:
            runtime.engine.observer = None
            refreshing.cancel()

    def disconnected(self, why: str) -> None:
        self._runtime.uplink = Uplink(connected=False, reason=why)

    async def _keep_offers_fresh(self) -> None:
        """Otherwise a newly installed runtime would be noticed only by a local request."""
        while True:
            await asyncio.sleep(_OFFERS_SECONDS)
            await self._runtime.drivers.refresh(self._runtime.drivers.by_key)
            await self._runtime.drivers.read_host()


class UplinkHandlers:
    def __init__(
        self, runtime: WorkerRuntime, service: LeaseService, link: HostLink, gateway_id: str
    ) -> None:
        self._link = link
        self._runtime = runtime
        self._service = service
        self._prefix = fleet.owner_prefix(gateway_id)
        self._arriving: set[str] = set()
        self._copies = BaselineCopies(runtime, self._prefix)

    def method(self, name: str) -> Callable[..., Any]:
        operation = fleet.UPLINK_OPERATIONS[name]
        own = self._copies if name.endswith("_baseline") else self
        method = getattr(self._service if operation.route else own, name)

        def call(caller: Caller, params: Any, *body: m.Blob) -> Any:
            if operation.scope == "lease" and not self._is_the_gateways(params.id):
                raise unknown_lease(params.id)
            # Never with the unix socket's rights: a gateway's operator has no shell on a worker.
            principal = self._prefix + caller.principal
            remote = Caller(principal, caller.name, caller.role, "token", caller.team)
            return method(remote, params, *body)

        return call

    async def dispatch(self, caller: Caller, params: fleet.Dispatch) -> None:
        self._arriving.add(params.id)
        try:
            unserved = await self._runtime.drivers.prepare(params.want)
            if params.id not in self._arriving:
                return  # It was abandoned while the driver was listing its devices.
        finally:
            self._arriving.discard(params.id)
        async with self._runtime.engine.transaction() as now:
            if unserved:
                raise unserved
            # The gateway itself refuses the ids of its own ended leases, but not of local ones.
            ended, taken = self._runtime.ended(params.lease_id), None
            if ended and not ended.owner.startswith(self._prefix):
                taken = id_was_used(ended.id, ended.reason)
            self._runtime.pool.dispatched(caller.principal, params, now, taken)

    async def check_options(self, caller: Caller, params: fleet.CheckOptions) -> None:
        if error := self._runtime.drivers.bad_options(params.want):
            raise error

    async def abandon(self, caller: Caller, params: fleet.Abandon) -> None:
        pool = self._runtime.pool
        self._arriving.discard(params.id)
        async with self._runtime.engine.transaction() as now:
            request, lease = pool.requests.find(params.id), pool.leases.get(params.lease_id)
            if lease and lease.request_id == params.id and lease.owner.startswith(self._prefix):
                pool.end_lease(lease.id, "released", now)
            elif request and request.state == "waiting" and request.owner.startswith(self._prefix):
                pool.cancel(request.id, now)

    async def relay(self, caller: Caller, params: HostCall, body: m.Blob | None = None) -> m.Blob:
        return await self._link.relay(caller, params, body)

    relay_body = relay

    async def delete_idle_devices(self, caller: Caller, params: m.Params) -> m.Nuked:
        async with self._runtime.engine.transaction() as now:
            destroying = self._runtime.pool.delete_idle(now)
        return m.Nuked([], await self._runtime.deleted(destroying))

    async def relay_events(self, caller: Caller, params: m.FollowEvents) -> m.Frames:
        journal, after = self._runtime.journal, params.after or 0
        while True:
            async with contextlib.aclosing(journal.follow(after)) as events:
                first = await anext(events)
            await asyncio.sleep(_LINGER_SECONDS)  # One commit on the gateway then covers many.
            after = first.seq - 1
            while batch := journal.history(after=after, limit=_EVENTS_PER_BATCH):
                after = batch[-1].seq
                yield m.Frame("events", fleet.EventBatch(self._runtime.engine.now().wall, batch))
                if len(batch) < _EVENTS_PER_BATCH:
                    break

    def _is_the_gateways(self, lease_id: str) -> bool:
        lease = self._runtime.pool.leases.get(lease_id) or self._runtime.ended(lease_id)
        return lease is not None and lease.owner.startswith(self._prefix)
