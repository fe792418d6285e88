"""The host link of a worker. Its devices are on this machine, so no lease is ever unreachable."""

import contextlib
import functools
from collections.abc import AsyncGenerator, Callable
from typing import Protocol

from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.hosting import (
    Ended,
    HostCall,
    HostedDaemon,
    HostedDevice,
    LeaseStatus,
    Live,
    ReplyHead,
    Unreachable,
)
from simlease.contract.records import Caller
from simlease.core.outcome import Moment
from simlease.system.ledger import Scope
from simlease.worker.pool.state import StoredLease
from simlease.worker.resources import LeaseResources
from simlease.worker.runtime import WorkerRuntime


class Host(Protocol):
    async def check(self) -> None:
        """Raise CAPABILITY_MISSING, with the fix, unless agent-device can be run here."""

    def open(self, held: HostedDevice, scope: Scope, died: Callable[[], None]) -> HostedDaemon:
        """Starts nothing yet. `died` ends the lease as device-lost."""


class LocalHostLink:
    def __init__(self, runtime: WorkerRuntime, host: Host) -> None:
        self._runtime = runtime
        self._pool = runtime.pool
        self._host = host

    async def lease_status(self, caller: Caller, lease_id: str) -> LeaseStatus:
        async with self._runtime.engine.transaction() as now:
            lease = self._pool.leases.get(lease_id) or self._runtime.ended(lease_id)
            if lease is None or lease.owner != caller.principal:
                return "foreign"
            return self._live(lease, now) if isinstance(lease, StoredLease) else Ended(lease.reason)

    async def held(self, caller: Caller) -> dict[str, Live | Unreachable]:
        async with self._runtime.engine.transaction() as now:
            leases = self._pool.hosted_leases(caller.principal)
            return {lease.id: self._live(lease, now) for lease in leases}

    async def confirm(self, caller: Caller, lease_id: str, *, retained: bool) -> None:
        """A restart ends every hosted lease, so there is nothing to store."""

    def is_retained(self, lease_id: str) -> bool:
        return False

    async def closed(self, lease_id: str) -> None:
        """There is nothing to store here either."""

    async def abandon(self, caller: Caller, lease_id: str) -> None:
        async with self._runtime.engine.transaction() as now:
            lease = self._pool.leases.get(lease_id)
            if lease is not None and lease.owner == caller.principal:
                self._pool.end_lease(lease.id, "released", now)

    async def relay(self, caller: Caller, call: HostCall, body: m.Blob | None = None) -> m.Blob:
        resources = self._serving(caller, call.id) or await self._open(caller, call.id)
        assert resources.daemon is not None
        reply = resources.daemon.call(call, body)
        head = await resources.run(anext(reply))
        assert isinstance(head, ReplyHead)
        if head.whole is not None:
            await anext(reply, None)
            return m.Blob.of(head.whole, m.BYTES, head.status, head.headers)
        chunks = resources.relay(_rest_of(reply))
        await anext(chunks)  # From here the lease's end closes the reply, read or not.
        return m.Blob(chunks, head.size, status=head.status, headers=head.headers)

    def _serving(self, caller: Caller, lease_id: str) -> LeaseResources | None:
        """The resources of a live lease that has its daemon, found with no transaction.

        Its grant is stored, and a restart would end it. So a call need not wait for any write.
        """
        runtime = self._runtime
        runtime.journal.admit()
        lease = self._pool.leases.get(lease_id)
        if lease is None or not lease.hosted or lease.owner != caller.principal:
            return None
        if lease.deadline <= runtime.engine.now().ms:
            return None  # It stays in the pool until the next transaction ends it.
        resources = runtime.resources(runtime.lease(caller, lease_id, change=True))
        return None if resources.daemon is None else resources

    async def _open(self, caller: Caller, lease_id: str) -> LeaseResources:
        async with self._runtime.engine.transaction() as now:
            lease = self._runtime.lease(caller, lease_id, change=True)
            if not lease.hosted:
                raise SimleaseError(
                    "CAPABILITY_MISSING",
                    f"Lease {lease.id} was not made through /v1/agent-device.",
                    hint="Release it, and let `agent-device open` ask for one.",
                )
            resources = self._runtime.resources(lease)
            live = self._live(lease, now)
            environment = self._pool.devices[lease.device_id].handle.environment
        # Only after the transaction, since `_serving` takes a daemon to mean a stored grant.
        if resources.daemon is None:
            held = HostedDevice(live.lease, live.device, environment)
            died = functools.partial(self._died, lease)
            resources.daemon = self._host.open(held, resources.scope, died)
        return resources

    def _live(self, lease: StoredLease, now: Moment) -> Live:
        views = self._pool.views
        return Live(views.lease(lease, now), views.device_of(lease, now), lease.hosted)

    def _died(self, lease: StoredLease) -> None:
        with self._runtime.engine.deferred() as now:
            if (live := self._pool.leases.get(lease.id)) and live.fence == lease.fence:
                self._pool.end_lease(live.id, "device-lost", now, intact=True)


async def _rest_of(reply: AsyncGenerator[ReplyHead | bytes, None]) -> AsyncGenerator[bytes, None]:
    """An empty chunk, then the body."""
    async with contextlib.aclosing(reply):
        yield b""
        async for chunk in reply:
            assert isinstance(chunk, bytes)
            yield chunk
