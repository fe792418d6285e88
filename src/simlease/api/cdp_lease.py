"""The lease behind a connection to /v1/cdp, which the daemon holds in its caller's name."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator

import msgspec
from msgspec.structs import replace

from simlease.cdp.browser import Connection, is_anyone_waiting
from simlease.cdp.session import DEFAULT_TTL_MS
from simlease.contract import limits
from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError, lease_ended, presentable
from simlease.contract.records import SETTLED_STATES, Caller
from simlease.contract.service import LeaseService
from simlease.system.ids import new_id
from simlease.system.tasks import first_of

_RETRY_SECONDS = 1


class ServiceLease:
    """A `BrowserLease`."""

    def __init__(self, service: LeaseService, caller: Caller, ask: m.AskForLease) -> None:
        self._service, self._caller = service, caller
        # As with `run`, so that one token's parallel connections do not block each other.
        self._ask = replace(ask, requester_id=ask.requester_id or new_id("cdp"))
        self._submitting: asyncio.Task[str] | None = None
        self._lease_id = ""
        self._ttl_ms = ask.ttl_ms or DEFAULT_TTL_MS

    async def acquire(self) -> None:
        # Shielded, since a request that was stored can be cancelled only once its id is known.
        self._submitting = asyncio.create_task(self._submit())
        poll = m.PollRequest(await asyncio.shield(self._submitting), limits.POLL_SECONDS)
        request = None
        while request is None or request.state not in SETTLED_STATES:
            request = (await self._service.poll_request(self._caller, poll)).request
        if request.error:
            raise SimleaseError.from_wire(request.error)
        if request.state == "cancelled":
            raise SimleaseError("REQUEST_CANCELLED", f"Request {request.id} was cancelled.")
        if request.lease is None:
            raise SimleaseError("LEASE_ENDED", "The lease ended as soon as it was granted.")
        self._lease_id = request.lease.id

    async def keep(self) -> None:
        await first_of(self._watch(), self._keep_renewing())

    async def check(self) -> None:
        if (error := await self._renew()) and error.code in ("LEASE_ENDED", "WORKER_UNREACHABLE"):
            raise error

    async def is_wanted(self) -> bool:
        try:
            status = await self._service.status(self._caller, m.Params())
        except SimleaseError:
            return False
        return is_anyone_waiting(msgspec.to_builtins(status), self._ask.platform)

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        """Through the lease's tunnel, so the worker checks the commands as usual."""
        outgoing: asyncio.Queue[bytes] = asyncio.Queue(1)

        async def to_browser() -> AsyncGenerator[bytes, None]:
            while True:
                yield await outgoing.get()

        tunnel = await self._service.tunnel(
            self._caller, m.ById(self._lease_id), m.Blob(to_browser())
        )

        async def read() -> bytes:
            async for chunk in tunnel.chunks:
                if chunk:
                    return chunk
            return b""

        async with contextlib.aclosing(tunnel.chunks):
            yield Connection(read, outgoing.put)

    async def close(self) -> None:
        if self._submitting is None:
            return
        try:
            # After a TTL the worker has freed the browser by itself.
            async with asyncio.timeout(self._ttl_ms / 1000 + _RETRY_SECONDS):
                if lease_id := self._lease_id or await self._cancel(await self._submitting):
                    await self._release(lease_id)
        except TimeoutError:
            pass
        except Exception as error:
            presentable(error)  # This logs it, if it is unexpected.

    async def _submit(self) -> str:
        try:
            ask = replace(self._ask, ttl_ms=self._ttl_ms)
            return (await self._service.request_lease(self._caller, ask)).request.id
        except SimleaseError as error:
            if self._ask.ttl_ms or not (highest := error.details.get("maxTtlMs")):
                raise
        self._ttl_ms = highest
        ask = replace(self._ask, ttl_ms=highest)
        return (await self._service.request_lease(self._caller, ask)).request.id

    async def _cancel(self, request_id: str) -> str | None:
        """Returns the lease to release, if it is too late to cancel."""
        try:
            await self._service.cancel_request(self._caller, m.ById(request_id))
        except SimleaseError as error:
            return error.details.get("leaseId")
        return None

    async def _release(self, lease_id: str) -> None:
        while True:
            try:
                await self._service.release(self._caller, m.ById(lease_id))
                return
            except SimleaseError as error:
                if error.code != "WORKER_UNREACHABLE":
                    raise
            await asyncio.sleep(_RETRY_SECONDS)

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(self._ttl_ms / 3000)
            if (error := await self._renew()) and error.code == "LEASE_ENDED":
                raise error

    async def _renew(self) -> SimleaseError | None:
        try:
            await self._service.renew(self._caller, m.Renew(self._lease_id))
        except SimleaseError as error:
            return error
        return None

    async def _watch(self) -> None:
        """An outage between a gateway and its worker raises too: it has cut the connections."""
        frames = self._service.watch_lease(self._caller, m.ById(self._lease_id))
        async with contextlib.aclosing(frames):
            async for frame in frames:
                if frame.name == "lease_lost":
                    notice = msgspec.json.decode(msgspec.json.encode(frame.data))
                    raise lease_ended(self._lease_id, notice.get("reason"))
        raise lease_ended(self._lease_id, None)
