"""The lease behind `simlease cdp`: the one that `run` holds, for use from an event loop."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

from simlease.cdp.browser import Connection, browser_gone, is_anyone_waiting
from simlease.cli import output
from simlease.cli.progress import Progress, announce
from simlease.client.calls import Cancelled, Client, Json, RetryPolicy
from simlease.client.remote_env import has_port
from simlease.client.session import LeaseSession
from simlease.contract.errors import SimleaseError, lease_ended

_CHUNK_BYTES = 256 << 10


class ClientLease:
    """A `BrowserLease`. The client blocks, so its calls run in threads."""

    def __init__(self, client: Client, body: Json) -> None:
        self._session = LeaseSession(client, body, output.notice)
        self._platform: str = body["platform"]
        self._loop = asyncio.get_running_loop()
        self._closing = threading.Event()
        self._policy = RetryPolicy(outage_ms=0, tick=self._tick)
        self._lost = asyncio.Event()
        self._acquiring: asyncio.Future[None] | None = None
        self._address = ""

    async def acquire(self) -> None:
        self._acquiring = self._loop.run_in_executor(None, self._acquire)
        await asyncio.shield(self._acquiring)

    async def keep(self) -> None:
        await self._lost.wait()
        assert self._session.loss is not None
        raise lease_ended(self._session.loss["leaseId"], self._session.loss.get("reason"))

    async def check(self) -> None:
        try:
            await asyncio.to_thread(self._session.members[0].renewer.renew, self._policy)
        except SimleaseError as error:
            if self._session.client.end_reason(error):
                raise
        except Cancelled:
            pass

    async def is_wanted(self) -> bool:
        call = self._session.client.call
        try:
            status = await asyncio.to_thread(call, "GET", "/status", policy=self._policy)
        except (SimleaseError, Cancelled):
            return False
        return is_anyone_waiting(status, self._platform)

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        address = urlsplit(self._address if "://" in self._address else f"//{self._address}")
        try:
            reader, writer = await asyncio.open_connection(
                address.hostname, address.port or 80, limit=_CHUNK_BYTES
            )
        except OSError:
            raise browser_gone() from None

        async def read() -> bytes:
            try:
                return await reader.read(_CHUNK_BYTES)
            except OSError:
                return b""

        async def write(data: bytes) -> None:
            with contextlib.suppress(OSError):  # `read` reports the end, after what has arrived.
                if not writer.is_closing():
                    writer.write(data)
                    await writer.drain()

        try:
            yield Connection(read, write)
        finally:
            writer.close()

    async def close(self) -> None:
        self._closing.set()
        if self._acquiring is not None:
            await asyncio.gather(self._acquiring, return_exceptions=True)
            self._session.forget_lost()
            await asyncio.to_thread(self._session.close)

    def _acquire(self) -> None:
        session = self._session
        try:
            session.acquire(Progress().update, self._tick)
        finally:
            output.erase_live_line()
        session.expose(self._tick)
        session.open_tunnels(self._tick)
        self._use_address(session.members[0].grant.device)
        if not has_port(self._address):
            raise SimleaseError(
                "CAPABILITY_MISSING",
                f"A device of the platform {self._platform} has no debugging port.",
                hint="Ask for the platform web.",
            )
        session.start(self._on_notice)

    def _on_notice(self, notice: Json) -> None:
        if notice["event"] == "lease_lost":
            self._loop.call_soon_threadsafe(self._lost.set)
            return
        if "address" in notice:
            self._use_address(notice)
        announce(notice)

    def _use_address(self, record: Json) -> None:
        self._address = self._session.members[0].with_local_address(record).get("address") or ""

    def _tick(self) -> None:
        if self._closing.is_set():
            raise Cancelled
