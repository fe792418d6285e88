"""Runs downloads: one for each platform at a time, shared by all who want the same version."""

import asyncio
import contextlib
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from simlease.contract.components import ComponentTools, DownloadingDriver, Installed, Space
from simlease.contract.durations import format_duration
from simlease.contract.errors import SimleaseError
from simlease.contract.events import EventName, PendingEvent
from simlease.contract.journal import Change, Journal
from simlease.contract.policy import DownloadPolicy
from simlease.contract.records import Install, Record
from simlease.contract.versions import parse_os_range
from simlease.core.state import Download, DriverKey
from simlease.runtime.engine import ChangeWaiter, Engine
from simlease.system.tasks import Tasks
from simlease.worker.driver_results import as_failure, checked
from simlease.worker.drivers import Drivers
from simlease.worker.pool.pool import Pool
from simlease.worker.pool.state import Effect

STORED_KIND = "component.v1"
_MOST_PER_PLATFORM = 8

Outcome = Literal["installed", "already-installed"]


class StoredComponent(Record, frozen=True):
    """Proof that simlease installed a component. Its key is `key_of` that component."""

    version: str
    installed_at: int


def key_of(platform: str, component: Installed) -> str:
    return f"{platform} {component.id}"


def is_version(component: Installed, version: str, tools: ComponentTools) -> bool:
    """Whether it is what downloading `version` brings."""
    has_version = parse_os_range(version).admits(component.version)
    return has_version and component.image_tag == tools.image_tag


@dataclass
class Job:
    download: Download
    is_ordered: bool = False
    """An operator asked for it, so it runs even if no request waits for it any more."""
    started_at: int | None = None
    percent: int | None = None
    result: Outcome | SimleaseError | None = None
    task: asyncio.Task[None] | None = None
    watchers: set[ChangeWaiter] = field(default_factory=set)

    def shown(self) -> Install:
        platform, version = self.download.platform, self.download.version
        waiting = self.started_at is None
        return Install(platform, version, waiting, self.percent, self.started_at)

    @contextlib.contextmanager
    def watch(self) -> Iterator[ChangeWaiter]:
        self.watchers.add(waiter := ChangeWaiter())
        try:
            yield waiter
        finally:
            self.watchers.remove(waiter)

    def wake(self) -> None:
        for waiter in self.watchers:
            waiter.changed.set()

    def report(self, percent: int) -> None:
        if self.percent is None or percent > self.percent:
            self.percent = percent
            self.wake()


class Installs:
    def __init__(
        self,
        policy: Callable[[], DownloadPolicy],
        pool: Pool,
        engine: Engine[Effect],
        drivers: Drivers,
        journal: Journal,
    ) -> None:
        self.jobs: dict[Download, Job] = {}
        self.turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """By platform. A removal takes a turn too."""
        self.tasks = Tasks()
        self._policy = policy
        self._pool = pool
        self._engine = engine
        self._drivers = drivers
        self._journal = journal

    async def close(self) -> None:
        await self.tasks.close()

    def shown(self) -> list[Install]:
        return [job.shown() for job in self.jobs.values() if self._is_wanted(job.download)]

    def tools(self, platform: str) -> ComponentTools:
        driver = self._drivers.get(DriverKey(platform, physical=False))
        if not isinstance(driver, DownloadingDriver):
            message = f"{platform} has nothing that simlease can download."
            raise SimleaseError("CAPABILITY_MISSING", message, hint="ios and android do.")
        return driver.components

    async def installed(self, platform: str) -> list[Installed]:
        try:
            return [checked(each, Installed) for each in await self.tools(platform).installed()]
        except Exception as error:
            raise as_failure(error, f"listing {platform} components") from None

    def check_room_for(self, download: Download) -> None:
        """Raises if too many other versions are waiting for their turn."""
        others = [d for d in self.jobs if d.platform == download.platform and self._is_wanted(d)]
        if download not in others and len(others) >= _MOST_PER_PLATFORM:
            message = f"{len(others)} {download.platform} downloads are under way or waiting."
            raise SimleaseError("COMPONENT_BUSY", message, hint="`simlease status` shows them.")

    def order(self, download: Download) -> Job:
        if self._engine.stopping:
            raise _stopping(download)
        self._check_policy()
        self.check_room_for(download)
        job = self._job(download)
        job.is_ordered = True
        return job

    def serve_waiters(self) -> None:
        """Begin each download that a request waits for, unless it has begun."""
        for request in () if self._engine.stopping else self._pool.requests.downloading():
            for download in request.downloads:
                self._job(download)

    def record(self, event: EventName, *changes: Change, **payload: object) -> None:
        """Call it in a transaction."""
        self._journal.commit(changes, [PendingEvent(event, payload)])

    def _job(self, download: Download) -> Job:
        if download not in self.jobs:
            self._drop_unwanted()
            job = self.jobs[download] = Job(download)
            job.task = self.tasks.start(self._run(job))
            self._drivers.announce()
        return self.jobs[download]

    def _drop_unwanted(self) -> None:
        """Or requests that come and go during a long download would pile up jobs."""
        for download in [each for each in self.jobs if not self._is_wanted(each)]:
            if task := self.jobs.pop(download).task:
                task.cancel()

    def _is_wanted(self, download: Download) -> bool:
        job, waiting = self.jobs[download], self._pool.requests.downloading()
        is_kept = job.is_ordered or job.started_at is not None
        return is_kept or any(download in request.downloads for request in waiting)

    def _check_policy(self) -> None:
        if self._policy().policy == "never":
            raise SimleaseError(
                "DOWNLOADS_DISABLED",
                'This worker downloads nothing: its downloads.policy is "never".',
                hint="On the worker, run `simlease config set downloads.policy on-request`.",
            )

    async def _run(self, job: Job) -> None:
        download = job.download
        try:
            async with self.turns[download.platform]:
                if self._is_wanted(download):
                    job.result = await self._attempt(job)
            with self._engine.deferred() as now:
                error = job.result if isinstance(job.result, SimleaseError) else None
                self._pool.download_ended(download, error, now)
        finally:
            # If it was cancelled, its requests stay stored, and the next daemon begins it again.
            job.result = job.result or _stopping(download)
            if self.jobs.get(download) is job:
                del self.jobs[download]
            job.wake()
            self._drivers.announce()

    async def _attempt(self, job: Job) -> Outcome | SimleaseError:
        download = job.download
        names = {"platform": download.platform, "version": download.version}
        try:
            outcome = await self._install(job, names)
        except Exception as error:
            failure = as_failure(error, f"downloading {download}")
            with contextlib.suppress(SimleaseError):  # The daemon is stopping.
                async with self._engine.transaction():
                    why = {"code": failure.code, "message": failure.message}
                    self.record("component.install-failed", **names, **why)
            return failure
        await self._drivers.read_again(DriverKey(download.platform, physical=False))
        return outcome

    async def _install(self, job: Job, names: dict[str, str]) -> Outcome:
        platform, version = job.download.platform, job.download.version
        tools, policy = self.tools(platform), self._policy()
        before = await self.installed(platform)
        if any(is_version(each, version, tools) for each in before):
            return "already-installed"
        self._check_policy()
        _check_space(job.download, tools.space())
        async with self._engine.transaction() as began:
            job.started_at = began.wall
            self.record("component.install-started", **names)
        job.wake()
        self._drivers.announce()
        try:
            async with asyncio.timeout(policy.timeout_ms / 1000):
                accept = policy.accept_android_licenses
                await tools.install(version, job.report, accept_licenses=accept)
        except TimeoutError:
            raise _timed_out(job, policy.timeout_ms) from None
        # Only now is it recorded, so a download that was cut short is never taken for ours.
        new = [each for each in await self.installed(platform) if is_version(each, version, tools)]
        async with self._engine.transaction() as now:
            changes = [
                Change(STORED_KIND, key_of(platform, each), StoredComponent(each.version, now.wall))
                for each in new
            ]
            self.record("component.installed", *changes, **names, durationMs=now.ms - began.ms)
        return "installed"


def _check_space(download: Download, space: Space) -> None:
    free = shutil.disk_usage(space.folder).free
    if free < space.size_bytes:
        raise SimleaseError(
            "INSUFFICIENT_DISK_SPACE",
            f"Downloading {download} needs {space.size_bytes / 2**30:.0f} GiB free on the disk of "
            f"{space.folder}, which has {free * 10 // 2**30 / 10} GiB.",
            hint="Free some space. `simlease component list` shows what is installed.",
            neededBytes=space.size_bytes,
            freeBytes=free,
        )


def _timed_out(job: Job, timeout_ms: int) -> SimleaseError:
    reached = "" if job.percent is None else f", at {job.percent}%"
    return SimleaseError(
        "DOWNLOAD_TIMEOUT",
        f"The download of {job.download} was ended after {format_duration(timeout_ms)}{reached}.",
        hint="Raise downloads.timeoutMs on the worker.",
    )


def _stopping(download: Download) -> SimleaseError:
    message = f"The daemon stopped before {download} was installed."
    return SimleaseError("DAEMON_STOPPING", message, hint="Run the command again.")
