"""What `simlease doctor` finds on a worker, and the repairs that it may make."""

import asyncio
import shutil

from simlease.contract.driver import Driver
from simlease.contract.durations import format_duration
from simlease.contract.errors import SimleaseError
from simlease.contract.events import PendingEvent
from simlease.contract.hosting import CAPABILITY
from simlease.contract.messages import Diagnose
from simlease.contract.policy import WarmTarget
from simlease.contract.records import Finding
from simlease.core.outcome import Moment
from simlease.core.state import DriverKey
from simlease.worker.disk_use import largest_use
from simlease.worker.driver_results import as_failure
from simlease.worker.pool.state import StoredDevice
from simlease.worker.pool.wishes import warm_want
from simlease.worker.runtime import WorkerRuntime

_LOW_DISK_BYTES = 2 << 30
_STALLED_MS = 60_000


class Doctor:
    def __init__(self, runtime: WorkerRuntime) -> None:
        self._pool = runtime.pool
        self._engine = runtime.engine
        self._drivers = runtime.drivers
        self._journal = runtime.journal
        self._runtime = runtime
        self._home = runtime.home

    async def examine(self, params: Diagnose) -> list[Finding]:
        await self._drivers.refresh(self._drivers.by_key)
        await self._drivers.read_host()
        reports = await asyncio.gather(
            *(self._driver(*entry, params) for entry in self._drivers.by_key.items())
        )
        findings = [finding for report in reports for finding in report] + await self._disk()
        if error := self._drivers.host_error:
            findings.append(
                Finding(kind=CAPABILITY, severity="info", message=error.message, hint=error.hint)
            )
        async with self._engine.transaction() as now:
            findings += filter(None, map(self._warm_target, self._runtime.policy.warm_pool.targets))
            for device in list(self._pool.devices.values()):
                if finding := self._device(device, now, fix=params.fix):
                    findings.append(finding)
        return findings

    async def _driver(self, key: DriverKey, driver: Driver, params: Diagnose) -> list[Finding]:
        findings: list[Finding] = []
        try:
            findings += await driver.diagnose()
            if error := self._drivers.errors.get(key):
                return findings or [_failed(key, error)]
            findings += await self._orphans(driver, purge=params.purge_orphans)
        except Exception as error:
            findings.append(_failed(key, as_failure(error, f"examining {key.platform}")))
        return findings

    async def _orphans(self, driver: Driver, *, purge: bool) -> list[Finding]:
        # A device that is created or destroyed meanwhile is known before or after the listing.
        known = set(self._pool.devices)
        listed = await driver.inventory()
        findings = []
        for handle in listed:
            if handle.id in known or handle.id in self._pool.devices:
                continue
            if purge:
                await driver.destroy(handle)
                self._journal.commit(
                    (), [PendingEvent("device.orphan-purged", {"deviceId": handle.id})]
                )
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
        name, age = device.name, now.ms - device.since
        offer = self._pool.offer(device.driver)
        usual = offer.create_ms + offer.start_ms + offer.reset_ms if offer else 0
        hint = None
        if device.state == "quarantined":
            kind, message = "device-quarantined", f"{name} is quarantined. {device.cause}"
            hint = "Trying it again now." if fix else "`simlease doctor --fix` tries it again now."
            if fix and device.step is None:
                self._pool.retry(device.id, now)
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
            platform=device.driver.platform,
            device_id=device.id,
        )

    def _warm_target(self, target: WarmTarget) -> Finding | None:
        try:
            if self._pool.can_serve(warm_want(target)):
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


def _failed(key: DriverKey, error: SimleaseError) -> Finding:
    return Finding(
        kind="driver-unavailable",
        severity="info" if error.code == "NO_DRIVER" else "error",
        message=error.message,
        hint=error.hint,
        platform=key.platform,
    )
