"""Wires a worker's pool to its engine, drivers and lease resources, and starts and stops them."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import assert_never

from simlease.contract.driver import Driver, ExposingDriver
from simlease.contract.errors import SimleaseError, lease_ended, lease_of_another, unknown_lease
from simlease.contract.journal import Change, Journal
from simlease.contract.policy import Policy
from simlease.contract.records import LOCAL, Caller, ExposedPort, Pressure, Uplink
from simlease.contract.reload import DriverChange
from simlease.core.matching import cannot_expose
from simlease.core.state import StoredBaseline, load_requests
from simlease.runtime.engine import Engine
from simlease.system.clocks import ListeningClock
from simlease.system.ids import new_id
from simlease.system.ledger import Ledger
from simlease.system.tasks import Tasks
from simlease.worker.baseline_files import BaselineFiles
from simlease.worker.driver_results import as_failure
from simlease.worker.drivers import Drivers
from simlease.worker.enrolment import Enrolment
from simlease.worker.installs import Installs
from simlease.worker.pool.pool import Pool
from simlease.worker.pool.pressure import MemoryReading
from simlease.worker.pool.state import (
    DeleteCopy,
    Effect,
    EndedLease,
    EndResources,
    ExposeAgain,
    LearnedKind,
    Probe,
    RunStep,
    StartRecording,
    Stored,
    StoredCopy,
    StoredDevice,
    StoredLease,
)
from simlease.worker.resources import LeaseResources, ResourceTracker
from simlease.worker.steps import StepRunner

_log = logging.getLogger(__name__)

LoadDrivers = Callable[[Callable[[str], None]], Sequence[Driver]]
"""Makes the drivers, given the function with which they raise an alert about a device."""

CLEANUP_SECONDS = 25
_WIND_DOWN_SECONDS = 3
_MEMORY_SECONDS = 5


class WorkerRuntime:
    def __init__(
        self,
        policy: Policy,
        journal: Journal,
        clock: ListeningClock,
        ledger: Ledger,
        load_drivers: LoadDrivers,
        home: Path,
        check_host: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.policy = policy
        self.journal = journal
        self.home = home
        self.key = journal.find("worker", "key", str) or self._make_key()
        """This worker's secret, from which its id comes."""
        self.uplink: Uplink | None = None
        self.pool = Pool(policy, new_id)
        self.engine = Engine(self.pool, journal, clock, self._run_effect)
        self.drivers = Drivers(load_drivers(self.alert), self.pool, self.engine, check_host)
        self.installs = Installs(
            lambda: self.policy.downloads, self.pool, self.engine, self.drivers, journal
        )
        self.baseline_files = BaselineFiles(home)
        self.on_recorded_grant: Callable[[str], None] | None = None
        """Is told the id of each new lease that is to be recorded."""
        self.ledger = ledger
        self._resources = ResourceTracker(ledger, home / "leases")
        self.steps = StepRunner(self.pool, self.engine, self.drivers, self._resources, ledger, home)
        self.enrolment = Enrolment(self.pool, self.engine, self.drivers, journal, self.steps.cancel)
        self._tasks = Tasks()

    async def start(self) -> None:
        # This comes first, since a hook that the last daemon began may still be changing a device.
        await self.ledger.end_tools()
        stored = Stored(
            self.journal.load("device", StoredDevice),
            self.journal.load("lease", StoredLease),
            load_requests(self.journal),
            self.journal.find("counter", "fence", int) or 0,
            self.journal.load("baseline-copy", StoredCopy),
            self.journal.load("baseline", StoredBaseline),
            self.journal.load("learned-kind", LearnedKind),
        )
        if problem := _inconsistency(stored):
            raise self.journal.damaged(problem)
        with self.engine.deferred() as now:
            self.pool.restore(stored, now)
        self._resources.sweep({lease.fence for lease in stored.leases})
        for name in self.baseline_files.leftovers({each.copy.id for each in stored.copies}):
            await self.baseline_files.delete(name)
        self.drivers.start()
        self.installs.serve_waiters()
        self._tasks.start(self.engine.run_timers())
        self._tasks.start(self.enrolment.watch(lambda: self.policy))

    async def stop(self) -> None:
        """Leased devices keep running. Idle ones are shut down, since nothing else would."""
        self.engine.stopping = True
        await self.installs.close()
        await self._resources.stop_commands()
        with contextlib.suppress(SimleaseError):
            async with self.engine.transaction() as now:
                self.pool.wind_down(now)
            await self.until_at_rest(list(self.pool.devices), _WIND_DOWN_SECONDS)
        await self._tasks.close()
        await self.steps.close()
        await self._resources.close()
        await self.drivers.close()

    async def reconfigure(self, policy: Policy, changes: Sequence[DriverChange]) -> None:
        """Raises BAD_CONFIG, and changes nothing, if a new driver does not work."""
        async with self.drivers.replacing(changes) as replace, self.engine.transaction() as now:
            self.policy = policy
            self.pool.reconfigure(policy, now, replace)

    async def watch_memory(self, read: Callable[[], tuple[float | None, Pressure]]) -> None:
        while True:
            reading = (
                MemoryReading(*read()) if self.policy.memory_pressure.enabled else MemoryReading()
            )
            with self.engine.deferred() as now:
                self.pool.memory_read(reading, now)
            await asyncio.sleep(_MEMORY_SECONDS)

    def alert(self, device_id: str) -> None:
        with self.engine.deferred() as now:
            self.pool.alerted(device_id, now)

    async def end_resources(self, fence: int) -> None:
        """Returns once nothing is left of the holder of an ended lease."""
        await self._resources.end(fence)

    async def until_at_rest(self, device_ids: Iterable[str], seconds: float) -> None:
        """Wait until no step runs on those devices, or else for `seconds`."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for device_id in device_ids:
                    with self.engine.watch(device_id) as change:
                        while await self._is_busy(device_id):
                            await change.wait()

    async def deleted(self, device_ids: Sequence[str]) -> list[str]:
        """Wait a while for devices that are being destroyed. Returns those that are gone."""
        await self.until_at_rest(device_ids, CLEANUP_SECONDS)
        async with self.engine.transaction():
            return [device for device in device_ids if device not in self.pool.devices]

    def ended(self, lease_id: str) -> EndedLease | None:
        recent = self.pool.just_ended(lease_id)
        return recent or self.journal.find("ended", lease_id, EndedLease)

    def lease(self, caller: Caller, lease_id: str, *, change: bool) -> StoredLease:
        """The live lease, if the caller may see or change it. Call it in a transaction."""
        lease = self.pool.leases.get(lease_id) or self.ended(lease_id)
        if lease is None or not (change or caller.may_read(lease.owner)):
            raise unknown_lease(lease_id)
        if change and not caller.may_change(lease.owner):
            raise lease_of_another(lease_id)
        if isinstance(lease, EndedLease):
            raise lease_ended(lease_id, lease.reason)
        if caller.principal == lease.owner:
            self.pool.collect(lease.request_id)
            self._resources.holder_called(lease.fence)
        return lease

    def resources(self, lease: StoredLease) -> LeaseResources:
        """Call it in the transaction that found the lease."""

        def refusal() -> SimleaseError:
            ended = self.ended(lease.id)
            return lease_ended(lease.id, ended.reason if ended else None)

        return self._resources.of(lease.fence, self.pool.devices[lease.device_id].handle, refusal)

    async def expose(
        self,
        lease: StoredLease,
        resources: LeaseResources,
        device: StoredDevice,
        ports: Sequence[ExposedPort],
    ) -> None:
        """Have the lease's driver lead `ports` to the holder. Call it outside a transaction."""
        driver, local = self.drivers.of(device), lease.owner == LOCAL.principal
        if not isinstance(driver, ExposingDriver):
            raise cannot_expose(device.driver.platform)
        try:
            await resources.run(resources.exposed.expose(driver, device.handle, ports, local=local))
        except Exception as error:
            raise as_failure(error, f"exposing ports on {device.name}") from None

    async def _expose_again(self, lease_id: str) -> None:
        try:
            async with self.engine.transaction():
                if (lease := self.pool.leases.get(lease_id)) is None:
                    return
                resources, device = self.resources(lease), self.pool.devices[lease.device_id]
            resources.exposed.device_restarted()
            await self.expose(lease, resources, device, lease.exposed)
        except SimleaseError as error:
            _log.warning("%s: cannot expose its ports again: %s", lease_id, error)

    def _make_key(self) -> str:
        key = secrets.token_hex(32)
        self.journal.commit([Change("worker", "key", key)])
        return key

    async def _is_busy(self, device_id: str) -> bool:
        async with self.engine.transaction():
            device = self.pool.devices.get(device_id)
        return device is not None and device.step is not None

    def _run_effect(self, effect: Effect) -> None:
        match effect:
            case RunStep(device):
                self.steps.run(device)
            case Probe(device):
                self.steps.probe(device)
            case EndResources(fence):
                self.pool.ending_stored(fence)
                self._resources.end_soon(fence)
            case DeleteCopy(baseline_id):
                self._tasks.start(self.baseline_files.delete(baseline_id))
            case ExposeAgain(lease_id):
                self._tasks.start(self._expose_again(lease_id))
            case StartRecording(lease_id):
                if self.on_recorded_grant is not None:
                    self.on_recorded_grant(lease_id)
            case _:
                assert_never(effect)


def _inconsistency(stored: Stored) -> str | None:
    """Finds records that disagree although they are always written together."""
    unnamed = {lease.id: lease.device_id for lease in stored.leases}
    for device in stored.devices:
        if device.lease_id and unnamed.pop(device.lease_id, None) != device.handle.id:
            return f"lease {device.lease_id} and device {device.id} do not name each other"
    for lease_id, device_id in unnamed.items():
        return f"lease {lease_id} and device {device_id} do not name each other"
    if any(lease.fence > stored.fence for lease in stored.leases):
        return "its count of grants is behind its leases"
    return None
