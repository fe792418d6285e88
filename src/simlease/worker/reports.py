"""Tells one gateway what this worker has, and then every change to it."""

from collections.abc import Iterable

from msgspec.structs import replace

from simlease._version import __version__
from simlease.contract import fleet
from simlease.contract.records import Device
from simlease.core.outcome import Moment, Outcome
from simlease.core.state import StoredRequest
from simlease.runtime.host import this_host
from simlease.worker.pool.state import Effect, EndedLease, StoredDevice, StoredLease
from simlease.worker.runtime import WorkerRuntime


class Reports:
    """The leases and requests of the worker's local callers are left out."""

    def __init__(self, runtime: WorkerRuntime, gateway_id: str) -> None:
        self._runtime = runtime
        self._pool = runtime.pool
        self._prefix = fleet.owner_prefix(gateway_id)
        self._drivers_revision = -1
        self._rooms: list[fleet.Room] | None = None

    def everything(self, now: Moment) -> fleet.Report:
        pool = self._pool
        report = self._report(
            now, pool.devices.values(), pool.leases.values(), pool.requests.in_order()
        )
        return replace(report, last_seq=self._runtime.journal.last_seq)

    def changes(self, outcome: Outcome[Effect], now: Moment) -> fleet.Report | None:
        if not outcome.touched and self._drivers_revision == self._runtime.drivers.revision:
            return None
        values = [change.value for change in outcome.changes.values()]
        requests = filter(None, map(self._pool.requests.find, sorted(outcome.touched)))
        report = self._report(
            now,
            [value for value in values if isinstance(value, StoredDevice)],
            # From the pool, since a stored deadline may have a margin.
            [self._pool.leases[value.id] for value in values if isinstance(value, StoredLease)],
            requests,
        )
        report = replace(
            report,
            gone_devices=[
                key
                for (kind, key), c in outcome.changes.items()
                if kind == "device" and not c.value
            ],
            ended={v.id: v.reason for v in values if isinstance(v, EndedLease) and self._ours(v)},
        )
        return None if report == fleet.Report(wall=now.wall) else report

    def _report(
        self,
        now: Moment,
        devices: Iterable[StoredDevice],
        leases: Iterable[StoredLease],
        requests: Iterable[StoredRequest],
    ) -> fleet.Report:
        shown = [self._device(device, now) for device in devices]
        profile = self._profile()
        rooms = self._pool.views.rooms()
        changed, self._rooms = rooms != self._rooms, rooms
        return fleet.Report(
            wall=now.wall,
            profile=profile,
            rooms=rooms if changed else None,
            capacity=self._pool.views.capacity() if shown or profile else None,
            devices=shown,
            leases=[
                self._pool.views.lease_report(lease, now) for lease in leases if self._ours(lease)
            ],
            dispatches=[
                self._progress(request, now)
                for request in requests
                if self._ours(request) and request.state != "granted"
            ],
        )

    def _ours(self, record: StoredLease | StoredRequest | EndedLease) -> bool:
        return record.owner.startswith(self._prefix)

    def _profile(self) -> fleet.Profile | None:
        drivers = self._runtime.drivers
        if self._drivers_revision == drivers.revision:
            return None
        self._drivers_revision = drivers.revision
        return fleet.Profile(
            version=__version__,
            host=this_host(),
            offers=self._pool.views.offers(),
            capabilities=drivers.capabilities(),
            complete=drivers.all_read,
            tags=self._pool.tags,
            installs=tuple(replace(each, percent=None) for each in self._runtime.installs.shown()),
            baselines=tuple(
                k for k, c in self._pool.copies.items() if c.owner_prefix == self._prefix
            ),
        )

    def _device(self, device: StoredDevice, now: Moment) -> Device:
        shown = self._pool.views.device(device, now)
        lease = self._pool.leases.get(device.lease_id or "")
        return shown if lease and self._ours(lease) else replace(shown, lease_id=None, address=None)

    def _progress(self, request: StoredRequest, now: Moment) -> fleet.Progress:
        shown = self._pool.requests.view(request, now)
        return fleet.Progress(shown.id, shown.state, shown.eta_seconds, shown.error)
