"""What `simlease doctor` finds on a worker, and the repairs that it may make."""

import asyncio
import shutil
from collections.abc import Sequence
from pathlib import Path

from simlease.contract.driver import Driver
from simlease.contract.durations import format_duration
from simlease.contract.errors import SimleaseError
from simlease.contract.events import Fact
from simlease.contract.hosting import CAPABILITY
from simlease.contract.journal import Journal
from simlease.contract.messages import Diagnose
from simlease.contract.policy import WarmTarget
from simlease.contract.records import Finding
from simlease.pool.outcome import Moment
from simlease.pool.pool import Pool
from simlease.pool.scheduler import warm_want
from simlease.pool.state import Effect, Source, StoredDevice
from simlease.serving.turns import Turns
from simlease.worker.disk_use import largest_use
from simlease.worker.driver_results import as_failure
from simlease.worker.offers import Offers

_LOW_DISK_BYTES = 2 << 30
_STALLED_MS = 60_000


class Doctor:
    def __init__(
        self,
        pool: Pool,
        turns: Turns[Effect],
        offers: Offers,
        journal: Journal,
        targets: Sequence[WarmTarget],
        home: Path,
    ) -> None:
        self._pool = pool
        self._turns = turns
        self._offers = offers
        self._journal = journal
        self._targets = targets
        self._home = home

    async def examine(self, params: Diagnose) -> list[Finding]:
        await self._offers.refresh(self._offers.drivers)
        await self._offers.read_host()
        reports = await asyncio.gather(
            *(self._driver(*entry, params) for entry in self._offers.drivers.items())
        )
        findings = [finding for report in reports for finding in report] + await self._disk()
        if error := self._offers.host_error:
            findings.append(
                Finding(kind=CAPABILITY, severity="info", message=error.message, hint=error.hint)
            )
        async with self._turns as now:
            findings += filter(None, map(self._warm_target, self._targets))
            for device in list(self._pool.inventory.by_id.values()):
                if finding := self._device(device, now, fix=params.fix):
                    findings.append(finding)
        return findings

    async def _driver(self, source: Source, driver: Driver, params: Diagnose) -> list[Finding]:
        findings: list[Finding] = []
        try:
            findings += await driver.diagnose()
            if error := self._offers.errors.get(source):
                return findings or [_failed(source, error)]
            findings += await self._orphans(driver, purge=params.purge_orphans)
        except Exception as error:
            findings.append(_failed(source, as_failure(error, f"examining {source.platform}")))
        return findings

    async def _orphans(self, driver: Driver, *, purge: bool) -> list[Finding]:
        # Known before or after the listing, so one being created or destroyed is no orphan.
        known = set(self._pool.inventory.by_id)
        listed = await driver.inventory()
        findings = []
        for handle in listed:
            if handle.id in known or handle.id in self._pool.inventory.by_id:
                continue
            if purge:
                await driver.destroy(handle)
                self._journal.commit((), [Fact("device.orphan-purged", {"deviceId": handle.id})])
            findings.append(
                Finding(
                    kind="orphan-device",
                    severity="warning",
                    message=f"{handle.name or handle.id} was made by simlease but has no record.",
                    hint=None if purge else "`simlease doctor --purge-orphans` deletes it.",
                    platform=driver.platform,
                    device_id=handle.id,
                    fixed=purge,
                )
            )
        return findings

    def _device(self, device: StoredDevice, now: Moment, *, fix: bool) -> Finding | None:
        name, age = device.handle.name or device.id, now.ms - device.since
        offer = self._pool.inventory.shelves[device.source].offer
        usual = offer.create_ms + offer.start_ms + offer.reset_ms if offer else 0
        hint = None
        if device.state == "quarantined":
            kind, message = "device-quarantined", f"{name} is quarantined. {device.cause}"
            hint = "Trying it again now." if fix else "`simlease doctor --fix` tries it again now."
            if fix and device.step is None:
                self._pool.lifecycle.retry(device.id, now)
        elif device.state == "absent":
            kind, message = "device-absent", f"{name} is absent: {device.cause}"
        elif device.step and device.state != "leased" and age > max(3 * usual, _STALLED_MS):
            kind = "device-stalled"
            message = f"The {device.step} step of {name} has run for {format_duration(age)}."
            hint = "It is quarantined if it passes its deadline."
        else:
            return None
        return Finding(
            kind=kind,
            severity="warning",
            message=message,
            hint=hint,
            platform=device.source.platform,
            device_id=device.id,
        )

    def _warm_target(self, target: WarmTarget) -> Finding | None:
        try:
            if self._pool.scheduler.fit(warm_want(target)):
                return None
            cause = f"Nothing here lends {target.platform} devices."
        except SimleaseError as error:
            cause = error.message
        return Finding(
            kind="warm-target-missed",
            severity="warning",
            message=f"A warm target cannot be met. {cause}",
            hint="Correct warmPool.targets in config.toml.",
            platform=target.platform,
        )

    async def _disk(self) -> list[Finding]:
        free = shutil.disk_usage(self._home).free
        if free >= _LOW_DISK_BYTES:
            return []
        message = f"Only {free >> 20} MiB are free under {self._home}."
        hint = "Free some space; `simlease cleanup` removes idle devices."
        use = await largest_use(self._home, self._pool)
        if use and use.lease_id:
            hint = (
                f"`simlease release {use.lease_id}` ends that lease and resets its device. {hint}"
            )
        return [
            Finding(
                kind="disk-pressure",
                severity="warning",
                message=f"{message} {use.sentence}" if use else message,
                hint=hint,
                device_id=use.device_id if use else None,
            )
        ]


def _failed(source: Source, error: SimleaseError) -> Finding:
    return Finding(
        kind="driver-unavailable",
        severity="info" if error.code == "NO_DRIVER" else "error",
        message=error.message,
        hint=error.hint,
        platform=source.platform,
    )
