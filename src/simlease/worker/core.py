"""A worker's moving parts, wired together, started and stopped."""

import asyncio
import contextlib
import secrets
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import assert_never

from simlease.contract.driver import Driver
from simlease.contract.errors import SimleaseError, lease_ended, lease_of_another, unknown_lease
from simlease.contract.journal import Change, Journal
from simlease.contract.policy import Policy
from simlease.contract.records import Caller, Uplink
from simlease.pool.pool import Pool
from simlease.pool.state import (
    CutOff,
    Effect,
    EndedLease,
    Probe,
    RunStep,
    Stored,
    StoredDevice,
    StoredLease,
    StoredRequest,
)
from simlease.serving.turns import Turns
from simlease.system.clocks import ListeningClock
from simlease.system.ids import new_id
from simlease.system.ledger import Ledger
from simlease.system.tasks import Tasks
from simlease.worker.holdings import Holding, Holdings
from simlease.worker.offers import Offers
from simlease.worker.steps import Steps

LoadDrivers = Callable[[Callable[[str], None]], Sequence[Driver]]
"""Makes the drivers, given the function with which they raise an alert about a device."""

CLEANUP_SECONDS = 25
_WIND_DOWN_SECONDS = 3


class Core:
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
        self.turns = Turns(self.pool, journal, clock, self._perform)
        self.offers = Offers(load_drivers(self._alert), self.pool, self.turns, check_host)
        self._ledger = ledger
        self._holdings = Holdings(ledger, home / "leases")
        self.steps = Steps(self.pool, self.turns, self.offers, self._holdings, ledger, home)
        self._tasks = Tasks()

    async def start(self) -> None:
        # First, or a hook that the last daemon began could still be changing a device.
        await self._ledger.end_tools()
        stored = Stored(
            self.journal.load("device", StoredDevice),
            self.journal.load("lease", StoredLease),
            self.journal.load("request", StoredRequest),
            self.journal.find("counter", "fence", int) or 0,
        )
        if flaw := _flaw(stored):
            raise self.journal.damaged(flaw)
        with self.turns.background() as now:
            self.pool.restore(stored, now)
        self._holdings.sweep({lease.fence for lease in stored.leases})
        self.offers.start()
        self._tasks.start(self.turns.keep_time())

    async def stop(self) -> None:
        """Leased devices keep running. Idle ones are shut down, since nothing else would."""
        self.turns.closing = True
        await self._holdings.stop_commands()
        with contextlib.suppress(SimleaseError):
            async with self.turns as now:
                self.pool.wind_down(now)
            await self.until_at_rest(list(self.pool.inventory.by_id), _WIND_DOWN_SECONDS)
        await self._tasks.close()
        await self.steps.close()
        await self._holdings.close()
        await self.offers.close()

    async def end_holding(self, fence: int) -> None:
        """Returns once nothing is left of the holder of an ended lease."""
        await self._holdings.end(fence)

    async def until_at_rest(self, device_ids: Iterable[str], seconds: float) -> None:
        """Wait until no step runs on those devices, or else for `seconds`."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for device_id in device_ids:
                    with self.turns.bell(device_id) as bell:
                        while await self._is_busy(device_id):
                            await bell.wait()

    async def deleted(self, device_ids: Sequence[str]) -> list[str]:
        """Those of the devices being destroyed that are gone after a fair wait."""
        await self.until_at_rest(device_ids, CLEANUP_SECONDS)
        async with self.turns:
            return [device for device in device_ids if device not in self.pool.inventory.by_id]

    def ended(self, lease_id: str) -> EndedLease | None:
        recent = self.pool.leases.just_ended.get(lease_id)
        return recent or self.journal.find("ended", lease_id, EndedLease)

    def lease(self, caller: Caller, lease_id: str, *, change: bool) -> StoredLease:
        """The live lease, if the caller may see or change it. Call it inside a turn."""
        lease = self.pool.leases.live.get(lease_id) or self.ended(lease_id)
        if lease is None or not (change or caller.may_read(lease.owner)):
            raise unknown_lease(lease_id)
        if change and not caller.may_change(lease.owner):
            raise lease_of_another(lease_id)
        if isinstance(lease, EndedLease):
            raise lease_ended(lease_id, lease.reason)
        if caller.principal == lease.owner:
            self.pool.requests.collect(lease.request_id)
        return lease

    def holding(self, lease: StoredLease) -> Holding:
        """Call it in the turn that found the lease."""

        def refusal() -> SimleaseError:
            ended = self.ended(lease.id)
            return lease_ended(lease.id, ended.reason if ended else None)

        return self._holdings.of(lease.fence, refusal)

    def _make_key(self) -> str:
        key = secrets.token_hex(32)
        self.journal.commit([Change("worker", "key", key)])
        return key

    async def _is_busy(self, device_id: str) -> bool:
        async with self.turns:
            device = self.pool.inventory.by_id.get(device_id)
        return device is not None and device.step is not None

    def _alert(self, device_id: str) -> None:
        with self.turns.background() as now:
            self.pool.suspect(device_id, now)

    def _perform(self, effect: Effect) -> None:
        match effect:
            case RunStep(device):
                self.steps.run(device)
            case Probe(device):
                self.steps.probe(device)
            case CutOff(fence):
                self.pool.leases.end_stored(fence)
                self._holdings.end_soon(fence)
            case _:
                assert_never(effect)


def _flaw(stored: Stored) -> str | None:
    """Records that are always written together, and yet disagree."""
    unnamed = {lease.id: lease.device_id for lease in stored.leases}
    for device in stored.devices:
        if device.lease_id and unnamed.pop(device.lease_id, None) != device.handle.id:
            return f"lease {device.lease_id} and device {device.id} do not name each other"
    for lease_id, device_id in unnamed.items():
        return f"lease {lease_id} and device {device_id} do not name each other"
    if any(lease.fence > stored.fence for lease in stored.leases):
        return "its count of grants is behind its leases"
    return None
