"""Builds a gateway from the settings."""

import contextlib
from collections.abc import AsyncIterator

from simlease.api.app import Route
from simlease.config.settings import Settings
from simlease.contract import fleet as wire
from simlease.contract.journal import Change, Journal
from simlease.contract.service import DaemonReport
from simlease.daemon.parts import Running
from simlease.gateway.fleet import Fleet
from simlease.gateway.hosted import RelayedHostLink
from simlease.gateway.links import Links
from simlease.gateway.service import Gateway
from simlease.gateway.state import LastHeard, Placement, Stored, StoredDispatch, StoredWorker
from simlease.pool.state import StoredRequest
from simlease.system.clocks import ListeningClock
from simlease.system.ids import new_id
from simlease.system.tasks import Tasks


@contextlib.asynccontextmanager
async def running_gateway(
    settings: Settings, journal: Journal, clock: ListeningClock, report: DaemonReport
) -> AsyncIterator[Running]:
    gateway_id = journal.find("gateway", "id", str)
    if gateway_id is None:
        gateway_id = new_id("gtw")
        journal.commit([Change("gateway", "id", gateway_id)])
    stored = Stored(
        journal.load("worker", StoredWorker),
        journal.load("request", StoredRequest),
        journal.load("dispatch", StoredDispatch),
        journal.load("placed", Placement),
        journal.load("held", LastHeard),
    )
    named = {d.worker_id for d in stored.dispatches} | {p.worker_id for p in stored.placements}
    if missing := named - {worker.id for worker in stored.workers}:
        raise journal.damaged(f"it has no record of worker {min(missing)}")
    fleet = Fleet(gateway_id, settings.lease, settings.gateway, new_id)
    links = Links(fleet, journal, clock, wire.Welcome(gateway_id, report.describe().epoch))
    with links.turns.background() as now:
        fleet.restore(stored, now)
    tasks = Tasks()
    tasks.start(links.turns.keep_time())
    try:
        uplink = Route("GET", wire.UPLINK_PATH, "join", links.accept)
        yield Running(
            Gateway(fleet, links, journal, report), RelayedHostLink(fleet, links, journal), [uplink]
        )
    finally:
        links.turns.closing = True
        links.close()
        await tasks.close()
