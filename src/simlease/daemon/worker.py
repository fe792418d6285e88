"""Builds a worker from the settings."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from msgspec.structs import replace

from simlease.agent_device.host.daemons import AgentDeviceHost
from simlease.api.call_limiter import limited
from simlease.config.constraints import as_tuple
from simlease.config.settings import Settings
from simlease.contract.service import DaemonReport
from simlease.daemon.running import Running
from simlease.drivers import DriverHost, load_drivers
from simlease.drivers.android.sdk import find_sdk
from simlease.runtime.admission_command import AdmissionCommand
from simlease.storage.sqlite_journal import SqliteJournal
from simlease.system.ledger import Ledger
from simlease.system.machine import host_name, memory_bytes
from simlease.system.tasks import Tasks
from simlease.uplink.dial import Dialler
from simlease.worker.hosted import LocalHostLink
from simlease.worker.runtime import WorkerRuntime
from simlease.worker.service import Worker
from simlease.worker.uplink_session import UplinkSession

_RESERVED_MEMORY_BYTES = 4 << 30


@contextlib.asynccontextmanager
async def running_worker(
    settings: Settings, home: Path, journal: SqliteJournal, report: DaemonReport
) -> AsyncIterator[Running]:
    if settings.capacity.memory_bytes is None:
        total = memory_bytes()
        budget = max(total - _RESERVED_MEMORY_BYTES, total // 2)
        settings = replace(settings, capacity=replace(settings.capacity, memory_bytes=budget))
    ledger = Ledger(home / "processes")
    host = AgentDeviceHost(
        settings.agent_device, home, lambda: find_sdk(settings.android.sdk, home).root
    )
    runtime = WorkerRuntime(
        settings,
        journal,
        journal.clock,
        ledger,
        lambda alert: load_drivers(settings, DriverHost(home, ledger, alert)),
        home,
        host.check,
    )
    tasks = Tasks()
    try:
        await runtime.start()
        tasks.start(host.sweep(runtime.end_resources))
        admission = AdmissionCommand(settings.gateway.admission, ledger, home)
        worker = Worker(runtime, report, settings.exec.timeout_ms, admission)
        link = LocalHostLink(runtime, host)
        if (joined := settings.gateway).url:
            await journal.settled()  # A join token binds to the key, so that must be stored first.
            label = joined.label or host_name()
            urls, pins = as_tuple(joined.url), as_tuple(joined.pin)
            session = UplinkSession(runtime, limited(worker), link)
            tasks.start(Dialler(session, urls, pins, joined.token or "", label).run())
        yield Running(worker, link)
    finally:
        # Close the uplink first, so that the gateway sees a disconnect and not refused calls.
        await tasks.close()
        await runtime.stop()
