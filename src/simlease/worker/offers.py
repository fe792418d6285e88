"""The drivers, and what each of them last said that it can lend."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from simlease.contract.driver import Driver, Offer, PhoneDriver
from simlease.contract.errors import SimleaseError
from simlease.contract.hosting import CAPABILITY
from simlease.contract.records import Capability, Want
from simlease.pool.matching import no_driver
from simlease.pool.pool import Pool
from simlease.pool.state import Effect, Source
from simlease.serving.turns import Turns
from simlease.system.tasks import Tasks
from simlease.worker.driver_results import as_failure, checked_offer

_FRESH_MS = 5_000
_NO_HOST = SimleaseError("CAPABILITY_MISSING", f"This worker has not found {CAPABILITY}.")


class Offers:
    def __init__(
        self,
        drivers: Iterable[Driver],
        pool: Pool,
        turns: Turns[Effect],
        check_host: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.drivers = {Source(d.platform, isinstance(d, PhoneDriver)): d for d in drivers}
        self.errors: dict[Source, SimleaseError] = {}
        self.revision = 0
        """Grows whenever an offer, or the reason for having none, may have changed."""
        self.host_error: SimleaseError | None = _NO_HOST
        """Why no lease can be hosted, as of the last look."""
        self._check_host = check_host
        self._host_read = check_host is None
        self._pool = pool
        self._turns = turns
        self._tasks = Tasks()
        self._reading: dict[Source, asyncio.Task[None]] = {}
        self._read_at: dict[Source, int] = {}

    @property
    def all_read(self) -> bool:
        return self._host_read and len(self._read_at) == len(self.drivers)

    def start(self) -> None:
        with self._turns.background() as now:
            waited_for = self._pool.requests.queue.sources()
            for source in (waited_for | self._pool.inventory.shelves.keys()) - self.drivers.keys():
                self._pool.withdrawn(source, self.refusal(source), now)
        for source in self.drivers:
            self._read_soon(source)
        self._tasks.start(self.read_host())

    async def close(self) -> None:
        await self._tasks.close()
        for driver in self.drivers.values():
            await driver.close()

    def driver(self, source: Source) -> Driver:
        if source not in self.drivers:
            raise self.refusal(source)
        return self.drivers[source]

    async def refresh(self, sources: Iterable[Source], *, patience: float | None = None) -> None:
        """Ask those drivers again that have not answered in the last few seconds."""
        now = self._turns.now().ms
        stale = [s for s in sources if now - self._read_at.get(s, -_FRESH_MS) >= _FRESH_MS]
        if stale:
            await asyncio.wait([self._read_soon(source) for source in stale], timeout=patience)

    async def first_reading(self, patience: float) -> None:
        await self.refresh(self.drivers.keys() - self._read_at.keys(), patience=patience)

    async def prepare(self, want: Want) -> SimleaseError | None:
        """Make sure that a refusal would rest on a fresh offer. Returns why there is none."""
        source = Source.of(want)
        if want.hosted and self.host_error:
            await self.read_host()
            if self.host_error:
                return self.host_error
        if source not in self.drivers:
            await self.first_reading(patience=1)
            return self.refusal(source)
        try:
            if self._pool.scheduler.fit(want) is not None:
                return None
        except SimleaseError:
            pass  # It may have been installed since.
        await self.refresh([source])
        return None if self._pool.inventory.shelf(source).offer else self.refusal(source)

    async def read_host(self) -> None:
        if self._check_host is None:
            return
        try:
            await self._check_host()
            self.host_error = None
        except Exception as error:
            self.host_error = as_failure(error, f"looking for {CAPABILITY}")
        self._host_read = True
        with self._turns.background():  # The turn sends the new revision to the gateway.
            self.revision += 1

    def capabilities(self) -> list[Capability]:
        host = Capability(CAPABILITY, "available")
        if self.host_error:
            host = Capability(CAPABILITY, "unavailable", str(self.host_error))
        return [host] + [
            Capability(name, "unavailable", str(self.errors[source]))
            if source in self.errors
            else Capability(name, "available")
            for source in self.drivers
            if source in self._read_at
            for name in [f"{source.platform}-physical" if source.physical else source.platform]
        ]

    def refusal(self, source: Source) -> SimleaseError:
        """Why there is no offer from `source`."""
        lending = sorted({s.platform for s in self.drivers if self._may_lend(s)})
        if error := self.errors.get(source):
            return SimleaseError.from_wire({**error.to_wire(), "platforms": lending})
        return no_driver(Want(source.platform, physical=source.physical), lending)

    def _may_lend(self, source: Source) -> bool:
        """A driver of phones works wherever its tool is, and has nothing until one is enrolled."""
        offer = self._pool.inventory.shelf(source).offer
        return source not in self.errors and (not source.physical or bool(offer and offer.kinds))

    def _read_soon(self, source: Source) -> asyncio.Task[None]:
        if source not in self._reading or self._reading[source].done():
            self._reading[source] = self._tasks.start(self._read(source))
        return self._reading[source]

    async def _read(self, source: Source) -> None:
        result: Offer | SimleaseError
        try:
            result = checked_offer(await self.drivers[source].offer(), source)
        except Exception as error:
            result = as_failure(error, f"listing {source.platform} devices")
        with self._turns.background() as now:
            if isinstance(result, Offer):
                self.errors.pop(source, None)
                self._pool.offered(source, result, now)
            else:
                # An earlier offer stands: one failed listing takes nothing away.
                self.errors[source] = result
                if self._pool.inventory.shelf(source).offer is None:
                    self._pool.unavailable(source, result, now)
            self._read_at[source] = now.ms
            self.revision += 1
