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
from simlease.drivers.loading import changed_drivers
from simlease.runtime.admission_command import AdmissionCommand
from simlease.storage.sqlite_journal import SqliteJournal
from simlease.system.ledger import Ledger
from simlease.system.machine import host_name, memory_bytes, memory_reading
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
    ledger = Ledger(home / "processes")
    host = AgentDeviceHost(
        settings.agent_device, home, lambda: find_sdk(settings.android.sdk, home).root
    )
    runtime = WorkerRuntime(
        _with_memory_budget(settings),
        journal,
        journal.clock,
        ledger,
        lambda alert: load_drivers(settings, DriverHost(home, ledger, alert)),
        home,
        host.check,
    )
    tasks, dialling, recording = Tasks(), Tasks(), contextlib.AsyncExitStack()

    async def reconfigure(new: Settings) -> None:
        nonlocal settings
        running = {(k.platform, k.physical): d for k, d in runtime.drivers.by_key.items()}
        changes = changed_drivers(settings, new, DriverHost(home, ledger, runtime.alert), running)
        redial = _uplink_settings(new) != _uplink_settings(settings)
        dialler = _dialler(new, session) if redial else None
        await runtime.reconfigure(_with_memory_budget(new), changes)
        former, settings = settings, new
        admission.policy, worker.exec_timeout_ms = new.gateway.admission, new.exec.timeout_ms
        worker.baselines.policy = new.baselines
        worker.recorder.policy_changed()
        if new.agent_device != former.agent_device:
            host.reconfigure(new.agent_device)
            await runtime.drivers.read_host()
        if redial:
            await dialling.close()
            dial(dialler)

    def dial(dialler: Dialler | None) -> None:
        runtime.uplink = None
        if dialler is not None:
            session.disconnected("it has not dialled yet")
            dialling.start(dialler.run())

    try:
        await runtime.start()
        tasks.start(runtime.watch_memory(memory_reading))
        tasks.start(host.sweep(runtime.end_resources))
        admission = AdmissionCommand(settings.gateway.admission, ledger, home)
        worker = Worker(runtime, report, settings.exec.timeout_ms, admission)
        worker.baselines.policy = settings.baselines
        recording.push_async_callback(worker.recorder.close)
        await worker.recorder.start()
        link = LocalHostLink(runtime, host)
        session = UplinkSession(runtime, limited(worker), link)
        if settings.gateway.url:
            await journal.settled()  # A join token binds to the key, so that must be stored first.
        dial(_dialler(settings, session))
        yield Running(worker, link, reconfigure)
    finally:
        # Close the uplink first, so that the gateway sees a disconnect and not refused calls.
        await dialling.close()
        await tasks.close()
        await recording.aclose()
        await runtime.stop()


def _with_memory_budget(settings: Settings) -> Settings:
    if settings.capacity.memory_bytes is not None:
        return settings
    total = memory_bytes()
    budget = max(total - _RESERVED_MEMORY_BYTES, total // 2)
    return replace(settings, capacity=replace(settings.capacity, memory_bytes=budget))


def _uplink_settings(settings: Settings) -> tuple[tuple[str, ...], tuple[str, ...], str, str]:
    joined = settings.gateway
    label = joined.label or host_name()
    return as_tuple(joined.url), as_tuple(joined.pin), joined.token or "", label


def _dialler(settings: Settings, session: UplinkSession) -> Dialler | None:
    return Dialler(session, *_uplink_settings(settings)) if settings.gateway.url else None
