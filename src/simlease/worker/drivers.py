"""The drivers, and what each of them last said that it can lend."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from msgspec.structs import replace

from simlease.contract.driver import Driver, ExposingDriver, Offer, PhoneDriver
from simlease.contract.errors import SimleaseError
from simlease.contract.hosting import CAPABILITY
from simlease.contract.records import Capability, Want
from simlease.core.matching import no_driver
from simlease.core.state import DriverKey
from simlease.runtime.engine import Engine
from simlease.system.tasks import Tasks
from simlease.worker.driver_results import as_failure, checked_offer
from simlease.worker.pool.pool import Pool
from simlease.worker.pool.state import Effect, StoredDevice

_FRESH_MS = 5_000
_NO_HOST = SimleaseError("CAPABILITY_MISSING", f"This worker has not found {CAPABILITY}.")


class Drivers:
    def __init__(
        self,
        drivers: Iterable[Driver],
        pool: Pool,
        engine: Engine[Effect],
        check_host: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.by_key = {DriverKey(d.platform, isinstance(d, PhoneDriver)): d for d in drivers}
        self.errors: dict[DriverKey, SimleaseError] = {}
        self.revision = 0
        """Grows whenever an offer, or the reason for having none, may have changed."""
        self.host_error: SimleaseError | None = _NO_HOST
        """Why no lease can be hosted, as of the last check."""
        self._check_host = check_host
        self._host_read = check_host is None
        self._pool = pool
        self._engine = engine
        self._tasks = Tasks()
        self._reading: dict[DriverKey, asyncio.Task[None]] = {}
        self._read_at: dict[DriverKey, int] = {}

    @property
    def all_read(self) -> bool:
        return self._host_read and len(self._read_at) == len(self.by_key)

    def start(self) -> None:
        with self._engine.deferred() as now:
            for key in self._pool.drivers_in_use() - self.by_key.keys():
                self._pool.withdrawn(key, self.refusal(key), now)
        for key in self.by_key:
            self._read_soon(key)
        self._tasks.start(self.read_host())

    async def close(self) -> None:
        await self._tasks.close()
        for driver in self.by_key.values():
            await driver.close()

    def get(self, key: DriverKey) -> Driver:
        if key not in self.by_key:
            raise self.refusal(key)
        return self.by_key[key]

    def of(self, device: StoredDevice) -> Driver:
        return self.get(device.driver)

    def offer_of(self, device: StoredDevice) -> Offer | None:
        return self._pool.offer(device.driver)

    async def refresh(self, keys: Iterable[DriverKey], *, timeout: float | None = None) -> None:
        """Ask those drivers again that have not answered in the last few seconds."""
        now = self._engine.now().ms
        stale = [s for s in keys if now - self._read_at.get(s, -_FRESH_MS) >= _FRESH_MS]
        if stale:
            await asyncio.wait([self._read_soon(key) for key in stale], timeout=timeout)

    async def first_reading(self, timeout: float) -> None:
        await self.refresh(self.by_key.keys() - self._read_at.keys(), timeout=timeout)

    async def prepare(self, want: Want) -> SimleaseError | None:
        """Refresh the offer if the last one cannot serve `want`. Returns why there is no offer."""
        key = DriverKey.of(want)
        if want.hosted and self.host_error:
            await self.read_host()
            if self.host_error:
                return self.host_error
        if key not in self.by_key:
            await self.first_reading(timeout=1)
            return self.refusal(key)
        try:
            if self._pool.can_serve(want):
                return None
        except SimleaseError:
            pass  # It may have been installed since.
        await self.refresh([key])
        return None if self._pool.offer(key) else self.refusal(key)

    async def read_host(self) -> None:
        if self._check_host is None:
            return
        try:
            await self._check_host()
            self.host_error = None
        except Exception as error:
            self.host_error = as_failure(error, f"looking for {CAPABILITY}")
        self._host_read = True
        with self._engine.deferred():  # This sends the new revision to the gateway.
            self.revision += 1

    def capabilities(self) -> list[Capability]:
        host = Capability(CAPABILITY, "available")
        if self.host_error:
            host = Capability(CAPABILITY, "unavailable", str(self.host_error))
        return [host] + [
            Capability(name, "unavailable", str(self.errors[key]))
            if key in self.errors
            else Capability(name, "available")
            for key in self.by_key
            if key in self._read_at
            for name in [f"{key.platform}-physical" if key.physical else key.platform]
        ]

    def refusal(self, key: DriverKey) -> SimleaseError:
        """Why there is no offer from `key`."""
        lending = sorted({s.platform for s in self.by_key if self._may_lend(s)})
        if error := self.errors.get(key):
            return SimleaseError.from_wire({**error.to_wire(), "platforms": lending})
        return no_driver(Want(key.platform, physical=key.physical), lending)

    def _may_lend(self, key: DriverKey) -> bool:
        """A driver of phones works wherever its tool is, and has nothing until one is enrolled."""
        offer = self._pool.offer(key)
        return key not in self.errors and (not key.physical or bool(offer and offer.kinds))

    def _read_soon(self, key: DriverKey) -> asyncio.Task[None]:
        if key not in self._reading or self._reading[key].done():
            self._reading[key] = self._tasks.start(self._read(key))
        return self._reading[key]

    async def _read(self, key: DriverKey) -> None:
        result: Offer | SimleaseError
        try:
            result = checked_offer(await self.by_key[key].offer(), key)
            if isinstance(self.by_key[key], ExposingDriver):
                result = replace(result, abilities=(*result.abilities, "expose"))
        except Exception as error:
            result = as_failure(error, f"listing {key.platform} devices")
        with self._engine.deferred() as now:
            if isinstance(result, Offer):
                self.errors.pop(key, None)
                self._pool.offered(key, result, now)
            else:
                # An earlier offer stays valid: one failed listing takes nothing away.
                self.errors[key] = result
                if self._pool.offer(key) is None:
                    self._pool.unavailable(key, result, now)
            self._read_at[key] = now.ms
            self.revision += 1
