"""A worker's records one at a time, by the keys that its decisions touch."""

from simlease.contract.records import Device, Lease
from simlease.core.outcome import Moment
from simlease.worker.pool.pool import Pool


class PoolRecords:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def all_keys(self) -> list[str]:
        return list(self._pool.devices)

    def keys_under(self, key: str) -> list[str]:
        return []

    def device_by_key(self, key: str, now: Moment) -> Device | None:
        device = self._pool.devices.get(key)
        return self._pool.views.device(device, now) if device else None

    def lease_by_key(self, key: str, now: Moment) -> Lease | None:
        lease = self._pool.leases.get(key)
        return self._pool.views.lease(lease, now) if lease else None

    def worker_by_key(self, key: str, now: Moment) -> None:
        return None

    def worker_name(self, worker_id: str | None) -> None:
        return None
