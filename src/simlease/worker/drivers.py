"""The drivers, and what each of them last said that it can lend."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence

from msgspec.structs import replace

from simlease.contract import recordings
from simlease.contract.driver import Driver, ExposingDriver, Offer, OptionDriver, PhoneDriver
from simlease.contract.errors import SimleaseError
from simlease.contract.hosting import CAPABILITY
from simlease.contract.records import Capability, Spec, Want
from simlease.contract.reload import DriverChange, ListingDriver
from simlease.contract.screens import InputDriver, ScreencastDriver
from simlease.core.matching import no_driver
from simlease.core.outcome import Moment
from simlease.core.state import DriverKey
from simlease.runtime.engine import Engine
from simlease.system.tasks import Tasks
from simlease.worker.driver_results import as_failure, checked_offer
from simlease.worker.former_drivers import Former, FormerDrivers, close_driver
from simlease.worker.pool.pool import Pool
from simlease.worker.pool.state import Effect, StoredDevice

_FRESH_MS = 5_000
_NEW_OFFER_SECONDS = 120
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
        self._formers = FormerDrivers(self.by_key)
        self._coming: list[Driver] = []
        """The drivers of a reload that is under way."""
        self._own_offers: dict[DriverKey, Offer] = {}
        """Offers to which room was added for unlisted devices, as their drivers made them."""
        self._withheld: dict[DriverKey, Callable[[Spec], bool]] = {}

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
        for driver in self._formers.take_all():
            await close_driver(driver)

    def get(self, key: DriverKey) -> Driver:
        if key not in self.by_key:
            raise self.refusal(key)
        return self.by_key[key]

    def of(self, device: StoredDevice) -> Driver:
        """A device keeps the driver that it had when a reload removed or outdated that."""
        return self.former_of(device) or self.get(device.driver)

    def former_of(self, device: StoredDevice) -> Driver | None:
        former = self._formers.by_device.get(device.id)
        return former.driver if former else None

    def offer_of(self, device: StoredDevice) -> Offer | None:
        former = self._formers.by_device.get(device.id)
        return former.offer if former else self._pool.offer(device.driver)

    def hand_over(self, device: StoredDevice) -> None:
        """From now on the device has its platform's current driver, if there is one."""
        if device.driver in self.by_key and self.former_of(device):
            self._formers.by_device.pop(device.id, None)
            self._close_unused()

    def step_ended(self, device: StoredDevice, now: Moment) -> None:
        if self._formers.by_device:
            self._close_unused()
        if device.retired and (offer := self._own_offers.get(device.driver)):
            self._record(device.driver, offer, now)

    @contextlib.asynccontextmanager
    async def replacing(
        self, changes: Sequence[DriverChange]
    ) -> AsyncIterator[Callable[[Moment], None]]:
        """Try the new drivers, and yield the function that puts them to use in a transaction.

        Raises BAD_CONFIG if one has nothing to lend where the running one has, because a slip
        in a path would otherwise fail every request that waits for that platform.
        """
        by_key = {DriverKey(each.platform, each.physical): each for each in changes}
        new = {key: each.driver for key, each in by_key.items() if each.driver is not None}
        self._coming = list(new.values())
        try:
            for key, driver in new.items():
                self._formers.add(key, driver)
            results = await asyncio.gather(*map(_first_offer, new, new.values()))
            offers = dict(zip(new, results, strict=True))
            for key, result in offers.items():
                works = self._pool.offer(key) is not None and self._may_lend(key)
                if works and isinstance(result, SimleaseError):
                    message = f"With these settings no {key.platform} device could be lent."
                    raise SimleaseError(
                        "BAD_CONFIG", f"{message} {result.message}", hint=result.hint
                    )

            def put_to_use(now: Moment) -> None:
                for key, change in by_key.items():
                    self._replace(key, change, offers.get(key), now)
                self.revision += 1

            yield put_to_use
        finally:
            self._coming = []
            self._close_unused()

    async def refresh(self, keys: Iterable[DriverKey], *, timeout: float | None = None) -> None:
        """Ask those drivers again that have not answered in the last few seconds."""
        now = self._engine.now().ms
        stale = [s for s in keys if now - self._read_at.get(s, -_FRESH_MS) >= _FRESH_MS]
        if stale:
            await asyncio.wait([self._read_soon(key) for key in stale], timeout=timeout)

    async def read_again(self, key: DriverKey, *, withholding: bool = True) -> None:
        """For a change that a reading which is under way may have missed."""
        if key in self._reading:
            await asyncio.wait([self._reading[key]])
        if not withholding:
            self._withheld.pop(key, None)
        await asyncio.wait([self._read_soon(key)])

    def withhold(self, key: DriverKey, is_withheld: Callable[[Spec], bool], now: Moment) -> None:
        """Leave some kinds out of the driver's offers, until `read_again` ends that."""
        self._withheld[key] = is_withheld
        if offer := self._pool.offer(key):
            self._record(key, offer, now)

    def announce(self) -> None:
        """Have the worker's profile sent to its gateway again."""
        with self._engine.deferred():
            self.revision += 1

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
                return self.bad_options(want)
        except SimleaseError:
            pass  # It may have been installed since.
        await self.refresh([key])
        return self.bad_options(want) if self._pool.offer(key) else self.refusal(key)

    def bad_options(self, want: Want) -> SimleaseError | None:
        """The pool checks names and fixed choices, and only the driver can check the rest."""
        driver = self.by_key.get(DriverKey.of(want))
        try:
            if want.options and self._pool.can_serve(want) and isinstance(driver, OptionDriver):
                driver.check_options({option.name: option.value for option in want.options})
        except Exception as error:
            return as_failure(error, "checking options")
        return None

    async def read_host(self) -> None:
        if self._check_host is None:
            return
        try:
            await self._check_host()
            self.host_error = None
        except Exception as error:
            self.host_error = as_failure(error, f"looking for {CAPABILITY}")
        self._host_read = True
        self.announce()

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
        if (driver := self.by_key.get(key)) is None:
            return
        result = await _offer_or_error(key, driver)
        if self.by_key.get(key) is driver:  # A reload may have replaced it meanwhile.
            with self._engine.deferred() as now:
                self._record(key, result, now)

    def _record(self, key: DriverKey, result: Offer | SimleaseError, now: Moment) -> None:
        if isinstance(result, Offer):
            self.errors.pop(key, None)
            if is_withheld := self._withheld.get(key):
                kinds = tuple(kind for kind in result.kinds if not is_withheld(kind.spec))
                result = replace(result, kinds=kinds)
            self._pool.offered(key, self._with_room_for_unlisted(key, result), now)
        else:
            # An earlier offer stays valid: one failed listing takes nothing away.
            self.errors[key] = result
            if self._pool.offer(key) is None:
                self._pool.unavailable(key, result, now)
        self._read_at[key] = now.ms
        self.revision += 1

    def _with_room_for_unlisted(self, key: DriverKey, offer: Offer) -> Offer:
        """A removed device that is finishing its lease must not keep a listed one from running."""
        driver = self.by_key[key]
        self._own_offers.pop(key, None)
        if offer.fixed is None or not isinstance(driver, ListingDriver):
            return offer
        running = {device.id for device in self._devices(key) if device.up}
        devices = len(running.union(handle.id for handle in offer.fixed))
        if devices == len(offer.fixed):
            return offer
        self._own_offers[key] = offer
        most = min(driver.running_limit or devices, devices)
        return replace(offer, max_running=most, max_devices=devices)

    def _replace(
        self,
        key: DriverKey,
        change: DriverChange,
        result: Offer | SimleaseError | None,
        now: Moment,
    ) -> None:
        former = self.by_key.get(key)
        if former is not None and not change.takes_over:
            devices = self._devices(key)
            self._formers.keep(devices, Former(former, self._pool.offer(key)))
            # Created devices are then destroyed. The new offer lists fixed ones again, stopped.
            for device in () if key.physical else devices:
                self._pool.retire(device.id, now)
        for table in (self.errors, self._read_at, self._reading, self._own_offers):
            table.pop(key, None)
        if change.driver is None or result is None:
            self.by_key.pop(key, None)
            self._pool.withdrawn(key, self.refusal(key), now)
        else:
            self.by_key[key] = change.driver
            self._record(key, result, now)

    def _devices(self, key: DriverKey) -> list[StoredDevice]:
        return [device for device in self._pool.devices.values() if device.driver == key]

    def _close_unused(self) -> None:
        current = [*self.by_key.values(), *self._coming]
        for driver in self._formers.take_unused(self._pool.devices, current):
            self._tasks.start(close_driver(driver))


async def _offer_or_error(key: DriverKey, driver: Driver) -> Offer | SimleaseError:
    try:
        offer = checked_offer(await driver.offer(), key)
    except Exception as error:
        return as_failure(error, f"listing {key.platform} devices")
    abilities = {
        "expose": isinstance(driver, ExposingDriver),
        "screencast": isinstance(driver, ScreencastDriver),
        "input": isinstance(driver, InputDriver),
        recordings.ABILITY: True,
    }
    more = [name for name, has_it in abilities.items() if has_it]
    return replace(offer, abilities=(*offer.abilities, *more))


async def _first_offer(key: DriverKey, driver: Driver) -> Offer | SimleaseError:
    """With a deadline of our own, since every later reload waits for this one."""
    try:
        return await asyncio.wait_for(_offer_or_error(key, driver), _NEW_OFFER_SECONDS)
    except TimeoutError:
        message = f"The {key.platform} driver did not list its devices in {_NEW_OFFER_SECONDS} s."
        return SimleaseError("TOOL_FAILED", message)
