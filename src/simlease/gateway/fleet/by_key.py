"""A gateway's records one at a time, by the keys that its decisions touch."""

from collections.abc import Mapping

from simlease.contract.overview import device_key
from simlease.contract.records import Device, Lease, Worker, WorkerName
from simlease.core.outcome import Moment
from simlease.gateway.fleet.leases import FleetLease
from simlease.gateway.fleet.views import FleetViews, worker_view
from simlease.gateway.fleet.workers import KnownWorker


class FleetRecords:
    def __init__(
        self, workers: Mapping[str, KnownWorker], live: Mapping[str, FleetLease], views: FleetViews
    ) -> None:
        self._workers = workers
        self._live = live
        self._views = views

    def all_keys(self) -> list[str]:
        return list(self._workers)

    def keys_under(self, key: str) -> list[str]:
        if (worker := self._workers.get(key)) is None:
            return []
        devices = (device_key(key, each) for each in (*worker.devices, *worker.unreported))
        others = worker.lease_ids - {device.lease_id for device in worker.devices.values()}
        # A caller may choose a worker's id for its lease, and then the keys would never run out.
        return [*devices, *(lease_id for lease_id in others if lease_id not in self._workers)]

    def device_by_key(self, key: str, now: Moment) -> Device | None:
        worker_id, _, device_id = key.partition("/")
        worker = self._workers.get(worker_id)
        return self._views.device(worker, device_id) if worker else None

    def lease_by_key(self, key: str, now: Moment) -> Lease | None:
        lease = self._live.get(key)
        return self._views.lease(lease, now) if lease else None

    def worker_by_key(self, key: str, now: Moment) -> Worker | None:
        worker = self._workers.get(key)
        return worker_view(worker, now) if worker else None

    def worker_name(self, worker_id: str | None) -> WorkerName | None:
        """A worker that has been removed goes by its id."""
        if not worker_id:
            return None
        worker = self._workers.get(worker_id)
        return WorkerName(worker_id, worker.stored.label if worker else worker_id)
