"""The host link of a gateway, which relays to the worker that holds the lease."""

from msgspec.structs import replace

from simlease.contract import messages as m
from simlease.contract.hosting import Ended, HostCall, Live, Standing, Unreachable
from simlease.contract.journal import Journal
from simlease.contract.records import Caller
from simlease.gateway.fleet import Fleet
from simlease.gateway.index import Entry
from simlease.gateway.links import Links
from simlease.gateway.routing import route, was_placed
from simlease.pool.outcome import Moment

_LOOK_AGAIN_SECONDS = 0.1


class RelayedHostLink:
    def __init__(self, fleet: Fleet, links: Links, journal: Journal) -> None:
        self._fleet = fleet
        self._links = links
        self._turns = links.turns
        self._journal = journal

    async def standing(self, caller: Caller, lease_id: str) -> Standing:
        fleet = self._fleet
        async with self._turns as now:
            if entry := fleet.index.entries.get(lease_id):
                if entry.owner != caller.principal:
                    return "foreign"
                # Past the grace, an agent is not kept trying for a worker that never came back.
                awaited = fleet.workers[entry.worker_id].profile is not None or self._is_new(now)
                return self._of(entry, now) if awaited else "overdue"
            was = was_placed(fleet, self._journal, lease_id)
            worker = fleet.workers.get(was.worker_id) if was else None
            if was is None or worker is None:
                return Unreachable() if self._is_new(now) else "foreign"
            if was.owner != caller.principal:
                return "foreign"
            # Unreachable outranks ended, which only the worker can say.
            if not worker.reachable:
                return Unreachable()
            return "foreign" if fleet.is_taking_back(lease_id, worker.id) else Ended(was.reason)

    async def held(self, caller: Caller) -> dict[str, Live | Unreachable]:
        index = self._fleet.index
        async with self._turns as now:
            return {
                lease_id: self._of(index.entries[lease_id], now)
                for lease_id in index.self_named(caller.principal)
            }

    async def changed(self, lease_id: str, seconds: float) -> None:
        # A worker's return rings its own bell, and which worker that is may not be known yet.
        with self._turns.bell(lease_id) as bell:
            await bell.wait(min(seconds, _LOOK_AGAIN_SECONDS))

    async def confirm(self, caller: Caller, lease_id: str, *, retained: bool) -> None:
        async with self._turns:
            self._fleet.index.amend(lease_id, unconfirmed=None, retained=retained)

    def is_retained(self, lease_id: str) -> bool:
        placement = self._fleet.index.placements.get(lease_id)
        return placement is not None and placement.retained

    async def closed(self, lease_id: str) -> None:
        async with self._turns:
            self._fleet.index.amend(lease_id, closed=True)

    async def abandon(self, caller: Caller, lease_id: str) -> None:
        async with self._turns as now:
            placement = self._fleet.index.placements.get(lease_id)
            if placement is not None and placement.owner == caller.principal:
                self._fleet.abandon_unconfirmed(placement, now)

    async def relay(self, caller: Caller, call: HostCall, body: m.Blob | None) -> m.Blob:
        # No turn: this shows nothing that is stored here, and the worker checks the lease.
        self._journal.admit()
        worker = route(self._fleet, self._journal, caller, call.id, self._turns.now(), change=True)
        remote = self._links.remote(worker)
        return await remote.blob("relay" if body is None else "relay_body", caller, call, body)

    def _is_new(self, now: Moment) -> bool:
        return now.ms - self._fleet.began < self._fleet.policy.grace_ms

    def _of(self, entry: Entry, now: Moment) -> Live | Unreachable:
        worker = self._fleet.workers[entry.worker_id]
        device = worker.devices.get(entry.holding.lease.device_id)
        if device is None or not worker.reachable:
            return Unreachable()
        lease = replace(entry.holding.lease, remaining_ms=max(entry.deadline - now.ms, 0))
        return Live(lease, device)
