"""The host link of a worker. No link lies between it and its devices: it is never unreachable."""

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
    Live,
    ReplyHead,
    Standing,
    Unreachable,
)
from simlease.contract.records import Caller
from simlease.pool import views
from simlease.pool.outcome import Moment
from simlease.pool.state import StoredLease
from simlease.system.ledger import Scope
from simlease.worker.core import Core


class Host(Protocol):
    async def check(self) -> None:
        """Raise CAPABILITY_MISSING, with the fix, unless agent-device can be run here."""

    def open(self, held: HostedDevice, scope: Scope, died: Callable[[], None]) -> HostedDaemon:
        """Starts nothing yet. `died` ends the lease as device-lost."""


class LocalHostLink:
    def __init__(self, core: Core, host: Host) -> None:
        self._core = core
        self._pool = core.pool
        self._host = host

    async def standing(self, caller: Caller, lease_id: str) -> Standing:
        async with self._core.turns as now:
            lease = self._pool.leases.live.get(lease_id) or self._core.ended(lease_id)
            if lease is None or lease.owner != caller.principal:
                return "foreign"
            return self._live(lease, now) if isinstance(lease, StoredLease) else Ended(lease.reason)

    async def held(self, caller: Caller) -> dict[str, Live | Unreachable]:
        async with self._core.turns as now:
            return {
                lease_id: self._live(self._pool.leases.live[lease_id], now)
                for lease_id in self._pool.leases.hosted(caller.principal)
            }

    async def changed(self, lease_id: str, seconds: float) -> None:
        with self._core.turns.bell(lease_id) as bell:
            await bell.wait(seconds)

    async def confirm(self, caller: Caller, lease_id: str, *, retained: bool) -> None:
        """A restart ends every hosted lease, so there is nothing to store."""

    def is_retained(self, lease_id: str) -> bool:
        return False

    async def closed(self, lease_id: str) -> None:
        """As for `confirm`."""

    async def abandon(self, caller: Caller, lease_id: str) -> None:
        async with self._core.turns as now:
            lease = self._pool.leases.live.get(lease_id)
            if lease is not None and lease.owner == caller.principal:
                self._pool.leases.end(lease, "released", now)

    async def relay(self, caller: Caller, call: HostCall, body: m.Blob | None = None) -> m.Blob:
        async with self._core.turns as now:
            lease = self._core.lease(caller, call.id, change=True)
            if not lease.hosted:
                raise SimleaseError(
                    "CAPABILITY_MISSING",
                    f"Lease {lease.id} was not made through /v1/agent-device.",
                    hint="Release it, and let `agent-device open` ask for one.",
                )
            holding = self._core.holding(lease)
            if holding.daemon is None:
                environment = self._pool.inventory.by_id[lease.device_id].handle.environment
                held = HostedDevice(*self._live(lease, now), environment)
                died = functools.partial(self._died, lease)
                holding.daemon = self._host.open(held, holding.scope, died)
            daemon = holding.daemon
        reply = daemon.call(call, body)
        head = await holding.run(anext(reply))
        assert isinstance(head, ReplyHead)
        if head.whole is not None:
            await anext(reply, None)
            return m.Blob.of(head.whole, m.BYTES, head.status, head.headers)
        chunks = holding.relay(_rest_of(reply))
        await anext(chunks)  # From here the lease's end closes the reply, read or not.
        return m.Blob(chunks, head.size, status=head.status, headers=head.headers)

    def _live(self, lease: StoredLease, now: Moment) -> Live:
        device = self._pool.inventory.by_id[lease.device_id]
        return Live(
            views.lease_view(self._pool, lease, now), views.device_view(self._pool, device, now)
        )

    def _died(self, lease: StoredLease) -> None:
        with self._core.turns.background() as now:
            if (live := self._pool.leases.live.get(lease.id)) and live.fence == lease.fence:
                self._pool.leases.end(live, "device-lost", now, intact=True)


async def _rest_of(reply: AsyncGenerator[ReplyHead | bytes, None]) -> AsyncGenerator[bytes, None]:
    """An empty chunk, then the body."""
    async with contextlib.aclosing(reply):
        yield b""
        async for chunk in reply:
            assert isinstance(chunk, bytes)
            yield chunk
