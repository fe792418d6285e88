"""Stores which devices each worker has, but not their states, which change too often.

After a restart, the devices of a worker that is not back yet are then unknown rather than gone.
"""

from collections.abc import Iterable, Mapping

from simlease.contract import fleet
from simlease.contract.overview import device_key
from simlease.contract.records import Device
from simlease.core.outcome import Outcome
from simlease.gateway.fleet.state import KNOWN_DEVICE, Effect, Stored, StoredDevice
from simlease.gateway.fleet.workers import KnownWorker


class KnownDevices:
    def __init__(self, outcome: Outcome[Effect]) -> None:
        self._outcome = outcome

    def restore(self, stored: Stored, workers: Mapping[str, KnownWorker]) -> None:
        """Call it once the leases are restored."""
        for device in stored.devices:
            if worker := workers.get(device.worker_id):
                worker.unreported[device.id] = device
            else:  # An older version, which does not update these records, has removed the worker.
                self._outcome.store(KNOWN_DEVICE, device_key(device.worker_id, device.id), None)
        for held in stored.leases:
            lease, worker = held.report.lease, workers.get(held.worker_id)
            if worker is not None and lease.id in worker.lease_ids:
                worker.restored_leases[lease.device_id] = lease.id

    def before_report(self, worker: KnownWorker, report: fleet.Report) -> None:
        """Call it before the report is applied. The first on a link lists all devices."""
        gone: Iterable[str] = report.gone_devices
        if not worker.reachable:
            gone = {*worker.devices, *worker.unreported} - {each.id for each in report.devices}
        self._forget(worker, gone)
        for device in report.devices:
            key, new = device_key(worker.id, device.id), _stored(worker, device)
            known = worker.devices.get(device.id)
            if new != (_stored(worker, known) if known else worker.unreported.get(device.id)):
                self._outcome.store(KNOWN_DEVICE, key, new)
            self._outcome.touched.add(key)
        worker.unreported.clear()
        worker.restored_leases.clear()

    def before_removal(self, worker: KnownWorker) -> None:
        self._forget(worker, [*worker.devices, *worker.unreported])

    def _forget(self, worker: KnownWorker, device_ids: Iterable[str]) -> None:
        for device_id in sorted(device_ids):
            self._outcome.store(KNOWN_DEVICE, device_key(worker.id, device_id), None)


def _stored(worker: KnownWorker, device: Device) -> StoredDevice:
    return StoredDevice(worker.id, device.id, device.driver_device_id, device.spec)
