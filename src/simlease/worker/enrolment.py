"""Adds and removes phones, for an operator or, with `devices.autoEnroll`, as they are attached.

A reset uninstalls the apps that a phone gained since it was enrolled. So a phone that nobody chose
to lend is not enrolled if it looks personal, and is forgotten once it has been taken away.
"""

import asyncio
import logging
from collections.abc import Callable, Collection
from typing import Literal

from simlease.contract.driver import (
    HARDWARE_ID,
    DiscoveringDriver,
    Handle,
    Kind,
    PhoneDriver,
)
from simlease.contract.errors import SimleaseError
from simlease.contract.journal import Change, Journal
from simlease.contract.policy import Policy
from simlease.contract.records import Record
from simlease.core.outcome import Moment
from simlease.core.state import DriverKey
from simlease.runtime.engine import Engine
from simlease.system.ids import new_id
from simlease.worker.driver_results import as_failure, checked, checked_handle
from simlease.worker.drivers import Drivers
from simlease.worker.pool.pool import Pool
from simlease.worker.pool.state import Effect, StoredDevice

_log = logging.getLogger(__name__)

_KIND = "phone-enrolment.v1"
_RETRY_MS = 60_000

_Standing = Literal["automatic", "removed"]


class _Stored(Record, frozen=True):
    """A phone that an operator added has none."""

    key: str
    standing: _Standing


class Enrolment:
    def __init__(
        self,
        pool: Pool,
        engine: Engine[Effect],
        drivers: Drivers,
        journal: Journal,
        cancel_steps: Callable[[str], None],
    ) -> None:
        self._pool = pool
        self._engine = engine
        self._drivers = drivers
        self._journal = journal
        self._cancel_steps = cancel_steps
        self._standing = {each.key: each.standing for each in journal.load(_KIND, _Stored)}
        self._away_since: dict[str, int] = {}
        self._refused: dict[DriverKey, dict[str, tuple[int, str]]] = {}
        """When and why each attached phone was last left out."""
        self._adding = asyncio.Lock()

    async def add(self, key: DriverKey, name: str, *, automatic: bool = False) -> StoredDevice:
        driver = self._drivers.get(key)
        assert isinstance(driver, PhoneDriver)
        await self._drivers.refresh([key])
        async with self._adding:
            # Before the driver reconnects the phone, which would cut off its holder.
            self._require_new(key, {name})
            device_id = new_id("dev")
            handle, kind = await driver.enrol(device_id, name)
            handle, kind = checked_handle(handle, device_id), checked(kind, Kind)
            async with self._engine.transaction() as now:
                self._require_new(key, _names(handle))
                if automatic and any(self._is(key, n, "removed") for n in _names(handle)):
                    raise SimleaseError("DEVICE_NOT_ENROLLABLE", "An operator removed it.")
                self._record(key, handle, "automatic" if automatic else None)
                self._drivers.revision += 1
                return self._pool.enrol(handle, kind, now)

    def remove(self, id_or_name: str, now: Moment, *, may_return: bool = False) -> StoredDevice:
        """Call it in a transaction."""
        removed = self._pool.remove(id_or_name, now)
        self._drivers.revision += 1
        self._cancel_steps(removed.id)
        self._away_since.pop(removed.id, None)
        if removed.driver.physical:
            self._record(removed.driver, removed.handle, None if may_return else "removed")
        return removed

    async def watch(self, policy: Callable[[], Policy]) -> None:
        """Runs until it is cancelled. A reload may switch it on or off."""
        failures: dict[DriverKey, str] = {}
        while True:
            if not policy().devices.auto_enroll:
                self._away_since.clear()
            for key, driver in list(self._drivers.by_key.items()):
                if policy().devices.auto_enroll and isinstance(driver, DiscoveringDriver):
                    try:
                        await self._look(key, driver, policy().devices.forget_after_ms)
                    except Exception as error:  # A listing that failed says nothing of a phone.
                        why = str(as_failure(error, f"listing {key.platform} phones"))
                        if failures.get(key) != why:
                            _log.warning("Cannot look for %s phones: %s", key.platform, why)
                        failures[key] = why
            await asyncio.sleep(policy().health.probe_interval_ms / 1000)

    async def _look(self, key: DriverKey, driver: DiscoveringDriver, forget_after_ms: int) -> None:
        if self._pool.offer(key) is None:
            return
        attached = await driver.attached()
        async with self._engine.transaction() as now:
            self._forget_those_away(key, attached, forget_after_ms, now)
        refused = {n: why for n, why in self._refused.get(key, {}).items() if n in attached}
        self._refused[key] = refused
        for name in attached:
            tried_at, reason = refused.get(name, (now.ms - _RETRY_MS, ""))
            is_known = self._enrolled(key, {name}) or self._is(key, name, "removed")
            if is_known or now.ms - tried_at < _RETRY_MS:
                continue
            if why := await self._try(key, driver, name):
                refused[name] = now.ms, why
                if why != reason:
                    _log.warning("%s is not enrolled automatically: %s", name, why)

    async def _try(self, key: DriverKey, driver: DiscoveringDriver, name: str) -> str | None:
        try:
            if why := await driver.why_personal(name):
                return f"{why}. `simlease device add` enrols it all the same."
            await self.add(key, name, automatic=True)
        except SimleaseError as error:
            return str(error)
        return None

    def _forget_those_away(
        self, key: DriverKey, attached: Collection[str], after_ms: int, now: Moment
    ) -> None:
        for device in self._phones(key):
            name = device.handle.name
            if name in attached or not self._is(key, name, "automatic"):
                self._away_since.pop(device.id, None)
                continue
            is_due = now.ms - self._away_since.setdefault(device.id, now.ms) >= after_ms
            if is_due and device.lease_id is None and device.state != "reclaiming":
                # Enrolling one that was never cleaned would record its holder's apps as its own.
                self.remove(device.id, now, may_return=device.dirty is None)
                if device.dirty is not None:
                    _log.warning("%s left before it was cleaned, so it needs `device add`", name)

    def _require_new(self, key: DriverKey, names: set[str]) -> None:
        if device := self._enrolled(key, names):
            raise SimleaseError(
                "DEVICE_NOT_ENROLLABLE",
                f"{device.handle.name} is enrolled already, as {device.id}.",
                hint=f"To record it afresh, first run `simlease device remove {device.id}`.",
            )

    def _enrolled(self, key: DriverKey, names: set[str]) -> StoredDevice | None:
        return next((each for each in self._phones(key) if names & _names(each.handle)), None)

    def _phones(self, key: DriverKey) -> list[StoredDevice]:
        return [device for device in self._pool.devices.values() if device.driver == key]

    def _is(self, key: DriverKey, name: str, standing: _Standing) -> bool:
        return self._standing.get(f"{key.platform}/{name}") == standing

    def _record(self, key: DriverKey, handle: Handle, standing: _Standing | None) -> None:
        for each in (f"{key.platform}/{name}" for name in _names(handle)):
            if standing:
                self._standing[each] = standing
                self._journal.commit([Change(_KIND, each, _Stored(each, standing))])
            elif self._standing.pop(each, None):
                self._journal.commit([Change(_KIND, each, None)])


def _names(handle: Handle) -> set[str]:
    """One phone may be reached both by cable and over the network."""
    return {handle.name, handle.notes.get(HARDWARE_ID, handle.name)}
