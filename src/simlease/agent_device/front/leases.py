"""The front's leases: finding and adopting them, renewing them, and giving them back."""

import asyncio
import contextlib
from collections.abc import Iterable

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
_LOOK_AGAIN_SECONDS = 0.1


class Leases:
    def __init__(
        self, service: LeaseService, link: HostLink, *, hold_ms: int, max_ttl_ms: int
    ) -> None:
        self.service = service
        self.link = link
        self.tasks = Tasks()
        self.asked: dict[tuple[str, str], asyncio.Event] = {}
        """By owner and id: allocates under way or being undone, whose grants are not adopted."""
        self._hold_seconds = hold_ms / 1000
        self._max_ttl_ms = max_ttl_ms
        self._entries: dict[str, Entry] = {}
        self._sweeper: asyncio.Task[None] | None = None
        self._loop = asyncio.get_running_loop()

    async def stop(self) -> None:
        for entry in self._entries.values():
            self._disarm(entry)
        await self.tasks.close()

    async def lease_status(self, caller: Caller, lease_id: str) -> LeaseStatus:
        """As the link has it, after waiting up to holdMs for a worker that is away."""
        standing = await self.link.lease_status(caller, lease_id)
        if isinstance(standing, Unreachable):
            deadline = self._loop.time() + self._hold_seconds
            while isinstance(standing, Unreachable) and (left := deadline - self._loop.time()) > 0:
                await self.link.changed(lease_id, left)
                standing = await self.link.lease_status(caller, lease_id)
        return standing

    async def find(self, caller: Caller, lease_id: str, *, download: bool = False) -> Entry:
        standing = await self.lease_status(caller, lease_id)
        if isinstance(standing, Live):
            entry = self._adopt(caller, standing)
            if entry is None:
                raise errors.not_yours(lease_id)
            if entry.closed and not download:
                raise errors.ended(lease_id, "released")
            return entry
        if isinstance(standing, Unreachable):
            raise errors.unreachable()
        if isinstance(standing, Ended):
            self._forget(lease_id)
            raise errors.ended(lease_id, standing.reason)
        if standing == "overdue":
            raise errors.worker_overdue(lease_id)
        raise errors.not_yours(lease_id)

    async def held(self, caller: Caller) -> list[Entry]:
        """All of them or none: a short list would pass for the truth."""
        deadline = self._loop.time() + self._hold_seconds
        while True:
            held = await self.link.held(caller)
            live = [each for each in held.values() if isinstance(each, Live)]
            if len(live) == len(held):
                entries = [self._adopt(caller, each) for each in live]
                return [entry for entry in entries if entry and not entry.closed]
            if (left := deadline - self._loop.time()) <= 0:
                raise errors.unreachable()
            await asyncio.sleep(min(left, _LOOK_AGAIN_SECONDS))

    def add(self, entry: Entry) -> Entry:
        self._forget(entry.id)
        self._entries[entry.id] = entry
        if self._sweeper is None or self._sweeper.done():
            self._sweeper = self.tasks.start(self._sweep())
        return entry

    def ttl(self, asked: object) -> int | None:
        """The CLI's user cannot be told to ask for less, so it gets what the policy allows."""
        if asked is None:
            return None
        if type(asked) is not int or asked < limits.MIN_TTL_MS:
            raise errors.invalid(f"`ttlMs` must be a whole number, {limits.MIN_TTL_MS} or more.")
        return min(asked, self._max_ttl_ms)

    async def renew(self, entry: Entry, ttl_ms: int | None = None) -> None:
        renewed = await self.service.renew(entry.caller, m.Renew(entry.id, ttl_ms))
        entry.live = entry.live._replace(lease=renewed.lease)
        self._disarm(entry)
        if entry.running:
            self._arm(entry)

    def begin(self, entry: Entry) -> None:
        """A command or transfer starts. The CLI sends no heartbeat until `entry.running` drops."""
        entry.running += 1
        self._arm(entry)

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
            self.tasks.start(self.give_back(entry.caller, entry.id))
            raise
        if not entry.closed:
            entry.closed, entry.pending, entry.collected = True, pending, asyncio.Event()
            self.tasks.start(self._release_when_collected(entry, entry.collected))

    def fetched(self, entry: Entry, download: str) -> None:
        entry.pending.discard(download)
        if entry.collected is not None and not entry.pending:
            entry.collected.set()

    async def release(self, entry: Entry) -> bool:
        released = await self.service.release(entry.caller, m.ById(entry.id))
        self._forget(entry.id)
        return released.released

    async def give_back(self, caller: Caller, lease_id: str) -> None:
        """Release a lease as soon as its worker can be told, or until it must have expired."""
        deadline = self._loop.time() + self._max_ttl_ms / 1000
        while self._loop.time() < deadline:
            with contextlib.suppress(SimleaseError):
                standing = await self.link.lease_status(caller, lease_id)
                if isinstance(standing, Live):
                    await self.service.release(caller, m.ById(lease_id))
                if not isinstance(standing, Unreachable):
                    break
            await asyncio.sleep(_LOOK_AGAIN_SECONDS * 5)
        self._forget(lease_id)

    async def _release_when_collected(self, entry: Entry, collected: asyncio.Event) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_DOWNLOADS_SECONDS if entry.pending else 0):
                await collected.wait()
        await self.give_back(entry.caller, entry.id)

    async def _sweep(self) -> None:
        """Nothing else tells of a lease that expired, or that was ended by someone else."""
        while self._entries:
            await asyncio.sleep(_SWEEP_SECONDS)
            for entry in list(self._entries.values()):
                with contextlib.suppress(SimleaseError):
                    standing = await self.link.lease_status(entry.caller, entry.id)
                    over = not isinstance(standing, Live | Unreachable)
                    if over and self._entries.get(entry.id) is entry:
                        self._forget(entry.id)
                await asyncio.sleep(0)  # A look seldom waits, and there may be thousands.

    def _adopt(self, caller: Caller, live: Live) -> Entry | None:
        lease = live.lease
        entry = self._entries.get(lease.id)
        if entry is not None and entry.live.lease.fence == lease.fence:
            entry.live = live
            return entry
        if not live.hosted or (caller.principal, lease.id) in self.asked:
            return None
        return self.add(Entry(lease.id, caller, live, retained=self.link.is_retained(lease.id)))

    def _forget(self, lease_id: str) -> None:
        if entry := self._entries.pop(lease_id, None):
            entry.closed = True
            self._disarm(entry)

    def _arm(self, entry: Entry, delay: float | None = None) -> None:
        """One timer serves all of a lease's commands, and is left to lapse after the last."""
        if delay is None:
            lease = entry.live.lease
            delay = max(0, lease.remaining_ms - lease.ttl_ms * 2 // 3) / 1000
        due = self._loop.time() + delay
        if entry.renewal is None or due < entry.renewal.when() - _LOOK_AGAIN_SECONDS:
            self._disarm(entry)
            entry.renewal = self._loop.call_later(max(delay, 0.01), self._tick, entry)

    def _disarm(self, entry: Entry) -> None:
        if entry.renewal is not None:
            entry.renewal.cancel()
            entry.renewal = None

    def _tick(self, entry: Entry) -> None:
        entry.renewal = None
        if entry.running and not entry.closed:
            self.tasks.start(self._renew_meanwhile(entry))

    async def _renew_meanwhile(self, entry: Entry) -> None:
        try:
            await self.renew(entry)
        except SimleaseError as error:
            if error.code != "LEASE_ENDED":
                self._arm(entry, min(entry.live.lease.ttl_ms / 6000, _RETRY_SECONDS))
