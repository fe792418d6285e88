"""Runs the pool's steps and probes on the drivers, one at a time on each device."""

import asyncio
import copy
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from simlease.contract.driver import BaselineDriver, Driver, Handle, Health, RenewingDriver
from simlease.contract.errors import SimleaseError
from simlease.core.matching import no_baselines
from simlease.runtime.engine import Engine
from simlease.system.ledger import Ledger
from simlease.system.tasks import Tasks
from simlease.worker.baseline_files import state_path
from simlease.worker.disk_use import with_full_disk_named
from simlease.worker.driver_results import as_failure, checked_handle, checked_health
from simlease.worker.drivers import Drivers
from simlease.worker.pool.pool import Pool
from simlease.worker.pool.state import Effect, StoredDevice
from simlease.worker.resources import ResourceTracker

T = TypeVar("T")

_log = logging.getLogger(__name__)

_ENDING = ("stop", "destroy")
_STARTING = ("start", "verify", "restart", "reset", "repair")


@dataclass
class _DeviceTasks:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    tasks: set[asyncio.Task[None]] = field(default_factory=set)


class StepRunner:
    def __init__(
        self,
        pool: Pool,
        engine: Engine[Effect],
        drivers: Drivers,
        resources: ResourceTracker,
        ledger: Ledger,
        home: Path,
    ) -> None:
        self._pool = pool
        self._engine = engine
        self._drivers = drivers
        self._resources = resources
        self._ledger = ledger
        self._home = home
        self._tasks = Tasks()
        self._by_device: dict[str, _DeviceTasks] = {}
        self._closed = False

    def run(self, device: StoredDevice) -> None:
        self.cancel(device.id)
        self._enqueue(device, self._run)

    def probe(self, device: StoredDevice) -> None:
        self._enqueue(device, self._probe)

    def cancel(self, device_id: str) -> None:
        for task in self._by_device[device_id].tasks if device_id in self._by_device else ():
            task.cancel()

    async def between_steps(self, device: StoredDevice, work: Callable[[], Awaitable[T]]) -> T:
        """Run `work` while no step or probe runs on the device. A new step cancels it."""
        results: list[T | SimleaseError] = []

        async def run(device: StoredDevice) -> None:
            try:
                results.append(await work())
            except Exception as error:
                results.append(as_failure(error, f"working on {device.name}"))

        if task := self._enqueue(device, run):
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError:
                task.cancel()
                await asyncio.wait([task])
                raise
        if not results:
            raise SimleaseError("DEVICE_BUSY", f"{device.name} was restarted or reset meanwhile.")
        if isinstance(results[0], SimleaseError):
            raise results[0]
        return results[0]

    async def close(self) -> None:
        self._closed = True
        await self._tasks.close()

    def _enqueue(
        self, device: StoredDevice, work: Callable[[StoredDevice], Awaitable[None]]
    ) -> asyncio.Task[None] | None:
        if self._closed:
            return None
        own = self._by_device.setdefault(device.id, _DeviceTasks())

        async def with_lock() -> None:
            # A cancelled step keeps the lock until its tools are dead.
            async with own.lock:
                if self._pool.current(device):
                    await work(device)

        def leave(task: asyncio.Task[None]) -> None:
            own.tasks.remove(task)
            if not own.tasks:
                del self._by_device[device.id]

        task = self._tasks.start(with_lock())
        own.tasks.add(task)
        task.add_done_callback(leave)
        return task

    async def _probe(self, device: StoredDevice) -> None:
        health = await self._check(device)
        with self._engine.deferred() as now:
            self._pool.observed(device, health, now)

    async def _check(self, device: StoredDevice) -> Health:
        try:
            return checked_health(await self._drivers.of(device).check(device.handle))
        except Exception as error:
            return Health("unknown", as_failure(error, f"checking {device.id}").message)

    async def _run(self, device: StoredDevice) -> None:
        try:
            if device.dirty is not None:
                await self._resources.end(device.dirty)
            handle = checked_handle(await self._step(device), device.id)
            while self._is_outdated(device):  # Another reload may come during the hand-over.
                handle = checked_handle(await self._hand_over(device, handle), device.id)
            handle = replace(handle, setup=device.handle.setup)
        except Exception as error:
            failure = as_failure(error, f"running the {device.step} step of {device.id}")
            failure = await with_full_disk_named(failure, self._home, self._pool)
            _log.warning("%s: %s", device.id, failure)
            if failure.code == "BASELINE_STALE":  # Its new offer tells later requests at once.
                await self._drivers.refresh([device.driver])
            absent = device.driver.physical and (
                device.step == "verify" or (await self._check(device)).state != "running"
            )
            with self._engine.deferred() as now:
                self._pool.failed(device, failure, now, absent=absent)
                if device.lease_id is None and (device.fixed or device.step == "destroy"):
                    # The former settings may be the cause, and the reload the repair.
                    self._drivers.hand_over(device)
                self._drivers.step_ended(device, now)
        else:
            with self._engine.deferred() as now:
                self._pool.finished(device, handle, now)
                self._drivers.step_ended(device, now)

    def _is_outdated(self, ran: StoredDevice) -> bool:
        """It would now become ready, although a driver with former settings runs it."""
        if ran.driver.physical or not self._drivers.former_of(ran) or ran.step in _ENDING:
            return False
        device = self._pool.current(ran)
        return device is not None and device.fixed and not (device.lease_id or device.retired)

    async def _hand_over(self, device: StoredDevice, handle: Handle) -> Handle:
        handle = await self._drivers.of(device).stop(handle)
        self._drivers.hand_over(device)
        return await self._step(replace(device, handle=handle, step="start"))

    async def _step(self, device: StoredDevice) -> Handle:
        # A copy, since a driver may change its dictionaries and the stored ones must not change.
        handle = copy.deepcopy(device.handle)
        has_driver = device.driver in self._drivers.by_key or self._drivers.former_of(device)
        if device.step == "destroy" and not has_driver:
            await self._ledger.scope(device.id).end(grace_ms=1_000)
            return handle
        driver = self._drivers.of(device)
        if handle.setup.baseline and device.lease_id is None and device.step in _STARTING:
            return await self._restore(driver, device, handle)
        is_starting_free = device.lease_id is None and device.step in _STARTING
        if is_starting_free and isinstance(driver, RenewingDriver) and driver.needs_reset(handle):
            return await driver.reset(handle)
        match device.step:
            case "create":
                return await driver.create(handle)
            case "start":
                return await driver.start(handle)
            case "verify":
                return await self._verify(driver, device, handle)
            case "restart":
                return await _restart(driver, handle)
            case "reset":
                return await driver.reset(handle)
            case "repair":
                handle = await _restart(driver, handle)
                return handle if device.dirty is None else await driver.reset(handle)
            case "destroy" if not device.fixed:
                await driver.destroy(handle)
                return handle
            case _:
                return await driver.stop(handle) if device.up else handle

    async def _restore(self, driver: Driver, device: StoredDevice, handle: Handle) -> Handle:
        """A stop may lose a part of the state, such as session cookies, so each start restores."""
        assert handle.setup.baseline is not None
        path = state_path(self._home, handle.setup.baseline.id)
        if not isinstance(driver, BaselineDriver):
            raise no_baselines(device.driver.platform)
        if device.step == "verify" and (await self._check(device)).state == "running":
            return handle
        if device.step not in ("start", "reset"):
            handle = await _stop(driver, handle)
        return await driver.restore(handle, path)

    async def _verify(self, driver: Driver, device: StoredDevice, handle: Handle) -> Handle:
        """Nobody holds the device, so a check with no answer is reason enough to restart it."""
        health = await self._check(device)
        if health.state == "running":
            return handle
        if health.state == "stopped" or (health.state == "unknown" and not device.driver.physical):
            return await _restart(driver, handle)
        name = device.name
        raise SimleaseError("TOOL_FAILED", health.reason or f"{name} is {health.state}.")


async def _restart(driver: Driver, handle: Handle) -> Handle:
    return await driver.start(await _stop(driver, handle))


async def _stop(driver: Driver, handle: Handle) -> Handle:
    try:
        return await driver.stop(handle)
    except SimleaseError as error:
        # Stopping a device that has died often fails, and only the start has to succeed.
        _log.info("%s: %s", handle.id, error)
    return handle
