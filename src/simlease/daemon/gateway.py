"""Builds a gateway from the settings."""

import contextlib
from collections.abc import AsyncIterator

from simlease._version import __version__
from simlease.api.app import Route
from simlease.config.settings import Settings
from simlease.contract import fleet as wire
from simlease.contract.journal import Change, Journal
from simlease.contract.service import DaemonReport
from simlease.daemon.running import Running
from simlease.gateway.fleet.fleet import Fleet
from simlease.gateway.fleet.state import Stored
from simlease.gateway.hosted import RelayedHostLink
from simlease.gateway.service import Gateway
from simlease.gateway.uplinks import Uplinks
from simlease.runtime.admission_command import AdmissionCommand
from simlease.system.clocks import ListeningClock
from simlease.system.ids import new_id
from simlease.system.tasks import Tasks


@contextlib.asynccontextmanager
async def running_gateway(
    settings: Settings,
    journal: Journal,
    clock: ListeningClock,
    report: DaemonReport,
    admission: AdmissionCommand | None = None,
) -> AsyncIterator[Running]:
    gateway_id = journal.find("gateway", "id", str)
    if gateway_id is None:
        gateway_id = new_id("gtw")
        journal.commit([Change("gateway", "id", gateway_id)])
    stored = Stored.load(journal)
    named = {d.worker_id for d in stored.dispatches} | {p.worker_id for p in stored.locations}
    if missing := named - {worker.id for worker in stored.workers}:
        raise journal.damaged(f"it has no record of worker {min(missing)}")
    fleet = Fleet(gateway_id, settings.lease, settings.gateway, new_id, settings.teams)
    welcome = wire.Welcome(gateway_id, report.describe().epoch, version=__version__)
    uplinks = Uplinks(fleet, journal, clock, welcome)
    with uplinks.engine.deferred() as now:
        fleet.restore(stored, now)
    del stored  # Workers' reports replace these records, which would otherwise stay in memory.

    service = Gateway(fleet, uplinks, journal, report, admission)
    service.baselines.policy = settings.baselines

    async def reconfigure(new: Settings) -> None:
        async with uplinks.engine.transaction():
            fleet.reconfigure(new.lease, new.teams, new.gateway)
        service.baselines.policy = new.baselines
        if admission is not None:
            admission.policy = new.gateway.admission

    tasks = Tasks()
    tasks.start(uplinks.engine.run_timers())
    try:
        uplink = Route("GET", wire.UPLINK_PATH, "join", uplinks.accept)
        yield Running(
            service,
            RelayedHostLink(fleet, uplinks, journal),
            reconfigure,
            [uplink],
        )
    finally:
        uplinks.engine.stopping = True
        uplinks.close()
        await tasks.close()
