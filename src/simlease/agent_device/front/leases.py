"""The front's leases: finding and adopting them, renewing them, and releasing them."""

import asyncio
import contextlib
from collections.abc import Collection, Iterable, Iterator

from simlease.agent_device.front import errors
from simlease.agent_device.front.entries import Entry
from simlease.contract import limits
from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.hosting import Ended, HostLink, LeaseStatus, Live, Unreachable
from simlease.contract.records import Caller
from simlease.contract.service import LeaseService
from simlease.system.tasks import Tasks

_SWEEP_SECONDS = 30
_LAST_DOWNLOADS_SECONDS = 10
_RETRY_SECONDS = 5
_POLL_SECONDS = 0.1


class Leases:
    """Call `reconfigure` before any other method."""

    def __init__(self, service: LeaseService, link: HostLink) -> None:
        self.service = service
        self.link = link
        self.tasks = Tasks()
        self.allocating: dict[tuple[str, str], asyncio.Event] = {}
        """By owner and id: allocates under way or being undone, whose grants are not adopted."""
        self._entries: dict[str, Entry] = {}
        self._sweeper: asyncio.Task[None] | None = None
        self._loop = asyncio.get_running_loop()

    def reconfigure(self, *, hold_ms: int, max_ttl_ms: int) -> None:
        self._hold_seconds = hold_ms / 1000
        self._max_ttl_ms = max_ttl_ms

    @property
    def ids(self) -> Collection[str]:
        """Of the leases that the front knows."""
        return self._entries.keys()

    async def stop(self) -> None:
        for entry in self._entries.values():
            self._cancel_renewal(entry)
        await self.tasks.close()

    async def lease_status(self, caller: Caller, lease_id: str) -> LeaseStatus:
        """The lease's status, after waiting up to holdMs for an unreachable worker to return."""
        status = await self.link.lease_status(caller, lease_id)
        if isinstance(status, Unreachable):
            deadline = self._loop.time() + self._hold_seconds
            while isinstance(status, Unreachable) and (left := deadline - self._loop.time()) > 0:
                await asyncio.sleep(min(left, _POLL_SECONDS))  # Nothing announces its return.
                status = await self.link.lease_status(caller, lease_id)
        return status

    async def find(self, caller: Caller, lease_id: str, *, download: bool = False) -> Entry:
        status = await self.lease_status(caller, lease_id)
        if isinstance(status, Live):
            entry = self._adopt(caller, status)
            if entry is None:
                raise errors.not_yours(lease_id)
            if entry.closed and not download:
                raise errors.ended(lease_id, "released")
            return entry
        if isinstance(status, Unreachable):
            raise errors.unreachable()
        if isinstance(status, Ended):
            self._forget(lease_id)
            raise errors.ended(lease_id, status.reason)
        if status == "overdue":
            raise errors.worker_overdue(lease_id)
        raise errors.not_yours(lease_id)

    async def held(self, caller: Caller) -> list[Entry]:
        """All the caller's leases, or an error: a partial list would be taken as complete."""
        deadline = self._loop.time() + self._hold_seconds
        while True:
            held = await self.link.held(caller)
            live = [each for each in held.values() if isinstance(each, Live)]
            if len(live) == len(held):
                entries = [self._adopt(caller, each) for each in live]
                return [entry for entry in entries if entry and not entry.closed]
            if (left := deadline - self._loop.time()) <= 0:
                raise errors.unreachable()
            await asyncio.sleep(min(left, _POLL_SECONDS))

    def add(self, entry: Entry) -> Entry:
        self._forget(entry.id)
        self._entries[entry.id] = entry
        if self._sweeper is None or self._sweeper.done():
            self._sweeper = self.tasks.start(self._sweep())
        return entry

    def ttl(self, asked: object) -> int | None:
        """Too long a TTL is capped and not refused, since the CLI's user cannot ask for less."""
        if asked is None:
            return None
        if type(asked) is not int or asked < limits.MIN_TTL_MS:
            raise errors.invalid(f"`ttlMs` must be a whole number, {limits.MIN_TTL_MS} or more.")
        return min(asked, self._max_ttl_ms)

    async def renew(self, entry: Entry, ttl_ms: int | None = None) -> None:
        renewed = await self.service.renew(entry.caller, m.Renew(entry.id, ttl_ms))
        entry.live = entry.live._replace(lease=renewed.lease)
        self._cancel_renewal(entry)
        if entry.running:
            self._schedule_renewal(entry)

    @contextlib.contextmanager
    def in_use(self, entry: Entry) -> Iterator[None]:
        """Renew the lease during a command or a transfer, when the CLI sends no heartbeat."""
        entry.running += 1
        self._schedule_renewal(entry)
        try:
            yield
        finally:
            entry.running -= 1

    async def close(self, entry: Entry, downloads: Iterable[str] = ()) -> None:
        """Its daemon has ended the lease. It is released once `downloads` have been fetched."""
        if entry.closed:
            return
        pending = set(downloads)
        try:
            if not pending:
                with contextlib.suppress(SimleaseError):
                    await self.release(entry)
                    return
            # The holder will be told that it is released, and a restart must not undo that.
            await self.link.closed(entry.id)
        except BaseException:
            self.tasks.start(self.release_eventually(entry.caller, entry.id))
            raise
        if not entry.closed:
            entry.closed, entry.pending_downloads = True, pending
            entry.downloaded = asyncio.Event()
            self.tasks.start(self._release_after_downloads(entry, entry.downloaded))

    def fetched(self, entry: Entry, download: str) -> None:
        entry.pending_downloads.discard(download)
        if entry.downloaded is not None and not entry.pending_downloads:
            entry.downloaded.set()

    async def release(self, entry: Entry) -> bool:
        released = await self.service.release(entry.caller, m.ById(entry.id))
        self._forget(entry.id)
        return released.released

    async def release_eventually(self, caller: Caller, lease_id: str) -> None:
        """Release a lease as soon as its worker can be told, or until it must have expired."""
        deadline = self._loop.time() + self._max_ttl_ms / 1000
        while self._loop.time() < deadline:
            with contextlib.suppress(SimleaseError):
                status = await self.link.lease_status(caller, lease_id)
                if isinstance(status, Live):
                    await self.service.release(caller, m.ById(lease_id))
                if not isinstance(status, Unreachable):
                    break
            await asyncio.sleep(_POLL_SECONDS * 5)
        self._forget(lease_id)

    async def _release_after_downloads(self, entry: Entry, downloaded: asyncio.Event) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_DOWNLOADS_SECONDS if entry.pending_downloads else 0):
                await downloaded.wait()
        await self.release_eventually(entry.caller, entry.id)

    async def _sweep(self) -> None:
        """Forget leases that expired or were ended elsewhere, since nothing notifies the front."""
        while self._entries:
            await asyncio.sleep(_SWEEP_SECONDS)
            for entry in list(self._entries.values()):
                with contextlib.suppress(SimleaseError):
                    status = await self.link.lease_status(entry.caller, entry.id)
                    over = not isinstance(status, Live | Unreachable)
                    if over and self._entries.get(entry.id) is entry:
                        self._forget(entry.id)
                await asyncio.sleep(0)  # A lookup seldom yields, and there may be thousands.

    def _adopt(self, caller: Caller, live: Live) -> Entry | None:
        lease = live.lease
        entry = self._entries.get(lease.id)
        if entry is not None and entry.live.lease.fence == lease.fence:
            entry.live = live
            return entry
        if not live.hosted or (caller.principal, lease.id) in self.allocating:
            return None
        return self.add(Entry(lease.id, caller, live, retained=self.link.is_retained(lease.id)))

    def _forget(self, lease_id: str) -> None:
        if entry := self._entries.pop(lease_id, None):
            entry.closed = True
            self._cancel_renewal(entry)

    def _schedule_renewal(self, entry: Entry, delay: float | None = None) -> None:
        """One timer serves all of a lease's commands, and is not cancelled after the last."""
        if delay is None:
            lease = entry.live.lease
            delay = max(0, lease.remaining_ms - lease.ttl_ms * 2 // 3) / 1000
        due = self._loop.time() + delay
        if entry.renewal is None or due < entry.renewal.when() - _POLL_SECONDS:
            self._cancel_renewal(entry)
            entry.renewal = self._loop.call_later(max(delay, 0.01), self._on_renewal_due, entry)

    def _cancel_renewal(self, entry: Entry) -> None:
        if entry.renewal is not None:
            entry.renewal.cancel()
            entry.renewal = None

    def _on_renewal_due(self, entry: Entry) -> None:
        entry.renewal = None
        if entry.running and not entry.closed:
            self.tasks.start(self._renew_or_retry(entry))

    async def _renew_or_retry(self, entry: Entry) -> None:
        try:
            await self.renew(entry)
        except SimleaseError as error:
            if error.code != "LEASE_ENDED":
                self._schedule_renewal(entry, min(entry.live.lease.ttl_ms / 6000, _RETRY_SECONDS))
