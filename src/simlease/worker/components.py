"""A worker's operations on components: list, install and remove."""

import asyncio
import contextlib

from simlease.contract import components as c
from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.journal import Change
from simlease.contract.records import Caller, Finding, Spec, Want
from simlease.contract.versions import parse_os_range, version_key
from simlease.core.state import Download, DriverKey
from simlease.worker.driver_results import as_failure
from simlease.worker.installs import STORED_KIND, StoredComponent, key_of
from simlease.worker.runtime import WorkerRuntime

_REMOVAL_SECONDS = 100
"""Less than a gateway waits for an answer."""
_HOW_TO_DELETE = "Once they are idle, `simlease cleanup` stops them, and a second run deletes them."


class ComponentService:
    def __init__(self, runtime: WorkerRuntime) -> None:
        self._runtime = runtime
        self._installs = runtime.installs
        self._pool = runtime.pool
        self._drivers = runtime.drivers

    async def list_components(self, caller: Caller, params: m.ByPlatform) -> c.Components:
        drivers = self._drivers.by_key.items()
        platforms = [key.platform for key, each in drivers if isinstance(each, c.DownloadingDriver)]
        rows, errors = [], []
        for platform in [_platform(params.platform)] if params.platform else platforms:
            try:
                found = await self._installs.installed(platform)
            except SimleaseError as error:
                if params.platform:
                    raise
                if error.code != "NO_DRIVER":
                    errors.append(_finding(platform, error))
                continue
            found.sort(key=lambda each: (version_key(each.version), each.variant))
            async with self._runtime.engine.transaction():
                rows += [self._view(platform, each) for each in found]
        return c.Components(rows, errors)

    async def install_component(self, caller: Caller, params: c.InstallComponent) -> m.Frames:
        """`progress` frames, then `result`. The download goes on if the caller leaves."""
        _refuse_workers(params.workers)
        platform = _platform(params.platform)
        version = self._installs.tools(platform).version_to_install(params.version)
        async with self._runtime.engine.transaction():
            job = self._installs.order(download := Download(platform, version))
        with job.watch() as change:
            yield m.OPEN
            last = None
            while download in self._installs.jobs and job.result is None:
                if (progress := self._progress(download)) not in (None, last):
                    yield m.Frame("progress", last := progress)
                else:
                    await change.wait()
        if isinstance(job.result, SimleaseError):
            raise job.result
        assert job.result is not None
        result = c.InstallResult(
            platform=platform, component=str(download), version=version, outcome=job.result
        )
        yield m.Frame("result", result)

    async def remove_component(
        self, caller: Caller, params: c.RemoveComponent
    ) -> c.RemovedComponent:
        _refuse_workers(params.worker)
        # In a task of its own, so that a caller who leaves does not stop it half way.
        removal = self._remove(_platform(params.platform), params.version, params.dry_run)
        return await asyncio.shield(self._installs.tasks.start(removal, awaited=True))

    def _progress(self, download: Download) -> c.InstallProgress | None:
        """None while its turn has come and it is not yet known whether it is installed."""
        job = self._installs.jobs[download]
        if job.started_at is not None:
            fraction = None if job.percent is None else job.percent / 100
            return c.InstallProgress("downloading", fraction)
        first = next(each for each in self._installs.jobs if each.platform == download.platform)
        return None if first == download else c.InstallProgress("waiting")

    async def _remove(self, platform: str, version: str, dry_run: bool) -> c.RemovedComponent:
        tools, turn = self._installs.tools(platform), self._installs.turns[platform]
        if turn.locked():
            message = f"An {platform} component is being downloaded or removed."
            raise SimleaseError("COMPONENT_BUSY", message, hint="Try again when that is over.")
        key, engine = DriverKey(platform, physical=False), self._runtime.engine
        async with turn:
            found = await self._installs.installed(platform)
            async with engine.transaction() as now:
                component = self._ours(platform, version.strip(), found)
                self._check_unused(platform, component)
                if dry_run:
                    return c.RemovedComponent(platform, component.version, "would-remove")
                # From this decision on, no device is created from it.
                self._drivers.withhold(key, lambda spec: _needs(spec, platform, component), now)
            try:
                async with asyncio.timeout(_REMOVAL_SECONDS):
                    await tools.remove(component)
            except TimeoutError:
                message = (
                    f"{platform} {component.version} is still there after {_REMOVAL_SECONDS} s."
                )
                raise SimleaseError("TOOL_FAILED", message) from None
            except Exception as error:
                raise as_failure(error, f"removing {platform} {component.version}") from None
            else:
                async with engine.transaction():
                    gone = Change(STORED_KIND, key_of(platform, component), None)
                    names = {"platform": platform, "version": component.version}
                    self._installs.record("component.removed", gone, **names)
            finally:
                if not engine.stopping:
                    await self._drivers.read_again(key, withholding=False)
        return c.RemovedComponent(platform, component.version, "removed")

    def _ours(self, platform: str, version: str, found: list[c.Installed]) -> c.Installed:
        named = [each for each in found if each.version == version]
        with contextlib.suppress(SimleaseError):  # So that what `install` took names it too.
            admits = parse_os_range(
                self._installs.tools(platform).version_to_install(version)
            ).admits
            named = named or [each for each in found if admits(each.version)]
        if not named:
            message = f"{platform} {version!r} is not installed."
            raise SimleaseError("RUNTIME_MISSING", message, hint="See `simlease component list`.")
        if ours := next((each for each in named if self._stored(platform, each)), None):
            return ours
        raise SimleaseError(
            "COMPONENT_NOT_OWNED",
            f"simlease did not install {platform} {version}, so it does not remove it.",
            hint="Remove it with the tool that installed it.",
        )

    def _check_unused(self, platform: str, component: c.Installed) -> None:
        view = self._view(platform, component)
        wants = [want for request in self._pool.requests.in_order() for want in request.wants]
        copies = [each.copy.spec for each in self._pool.copies.values()]
        users = {
            ("simlease's devices", _HOW_TO_DELETE): view.devices,
            ("your own devices", "Delete them in Xcode or Android Studio."): view.foreign_devices,
            ("baselines", "`simlease baseline remove` deletes one."): sum(
                _needs(spec, platform, component) for spec in copies
            ),
            ("waiting requests", "`simlease status` shows them."): sum(
                _names(want, platform, component) for want in wants
            ),
        }
        for (who, hint), count in users.items():
            if count:
                raise SimleaseError(
                    "COMPONENT_IN_USE",
                    f"{platform} {component.version} is needed by {who} ({count}).",
                    hint=hint,
                    devices=view.devices,
                    foreignDevices=view.foreign_devices,
                )

    def _stored(self, platform: str, component: c.Installed) -> StoredComponent | None:
        return self._runtime.journal.find(STORED_KIND, key_of(platform, component), StoredComponent)

    def _view(self, platform: str, component: c.Installed) -> c.Component:
        stored, devices = self._stored(platform, component), self._pool.devices.values()
        return c.Component(
            platform=platform,
            version=component.version,
            variant=component.variant,
            size_bytes=component.size_bytes,
            is_ours=stored is not None,
            installed_at=stored.installed_at if stored else None,
            devices=sum(_needs(device.kind.spec, platform, component) for device in devices),
            foreign_devices=component.foreign_devices,
        )


def _platform(name: str) -> str:
    return name.strip().lower()


def _needs(spec: Spec, platform: str, component: c.Installed) -> bool:
    runtime = spec.platform, spec.os_version, spec.image_tag
    return not spec.physical and runtime == (platform, component.version, component.image_tag)


def _names(want: Want, platform: str, component: c.Installed) -> bool:
    if want.platform != platform or want.physical or want.os_version is None:
        return False
    return parse_os_range(want.os_version).admits(component.version)


def _refuse_workers(workers: object) -> None:
    if workers is not None:
        raise SimleaseError(
            "UNSUPPORTED_IN_WORKER_MODE",
            "Only a gateway has workers to choose from.",
            hint="Leave out --worker and --all-workers, or pass --gateway or the gateway's --url.",
        )


def _finding(platform: str, error: SimleaseError) -> Finding:
    return Finding(
        kind="component",
        severity="error",
        message=error.message,
        hint=error.hint,
        platform=platform,
    )
