"""Forwards each operation whose scope is one lease to the worker that has that lease."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from simlease.contract import messages as m
from simlease.contract.journal import Journal
from simlease.contract.operations import Operation
from simlease.contract.records import Caller, Lease
from simlease.gateway.fleet.fleet import Fleet
from simlease.gateway.fleet.leases import held_as
from simlease.gateway.fleet.views import device_view, lease_view
from simlease.gateway.fleet.workers import KnownWorker
from simlease.gateway.routing import route
from simlease.gateway.uplinks import Uplinks
from simlease.uplink.calls import Remote


class Forwarder:
    def __init__(self, fleet: Fleet, uplinks: Uplinks, journal: Journal) -> None:
        self._fleet = fleet
        self._uplinks = uplinks
        self._journal = journal

    def method(self, operation: Operation) -> Callable[..., Any]:
        forward = self._stream if operation.result is m.Frame else self._call
        return functools.partial(forward, operation)

    async def _call(
        self, operation: Operation, caller: Caller, params: m.ById, body: m.Blob | None = None
    ) -> object:
        worker, remote = await self._route(operation, caller, params.id)
        if isinstance(params, m.Renew) and params.ttl_ms:
            self._fleet.check_ttl(params.ttl_ms)
        if operation.result is m.Blob:
            blob = await remote.blob(operation.name, caller, params, body)
            return blob._replace(media_type=operation.media_type)
        shape: type[object] = operation.result or type(None)
        result = await remote.ask(operation.name, caller, params, shape, body)
        return self._as_ours(result, worker, caller)

    async def _stream(self, operation: Operation, caller: Caller, params: m.ById) -> m.Frames:
        _, remote = await self._route(operation, caller, params.id)
        async with contextlib.aclosing(remote.frames(operation.name, caller, params)) as frames:
            async for frame in frames:
                yield frame

    async def _route(
        self, operation: Operation, caller: Caller, lease_id: str
    ) -> tuple[KnownWorker, Remote]:
        change = operation.access != "read"
        async with self._uplinks.engine.transaction() as now:
            worker = route(self._fleet, self._journal, caller, lease_id, now, change=change)
            return worker, self._uplinks.remote(worker)

    def _as_ours(self, result: object, worker: KnownWorker, caller: Caller) -> object:
        """Show the worker's owners and times of day as this gateway's."""

        def ours(lease: Lease) -> Lease:
            if known := self._fleet.leases.get(lease.id):
                lease = held_as(lease, known.report.lease)
            return lease_view(lease, worker, lease.owner_id.removeprefix(self._fleet.owner_prefix))

        match result:
            case m.OneLease():
                return m.OneLease(ours(result.lease).shown_to(caller))
            case m.Renewed():
                lease = ours(result.lease)
                return replace(result, expires_at=lease.expires_at, lease=lease)
            case m.Released():
                return replace(result, device=device_view(result.device, worker))
        return result
