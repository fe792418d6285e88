"""A gateway's operations on its workers' components. It has none of its own."""

import contextlib
from collections.abc import Callable

from msgspec.structs import asdict, replace

from simlease.contract import components as c
from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError, bad_request
from simlease.contract.records import Caller, Install
from simlease.core.state import DriverKey
from simlease.gateway.admin import FleetAdmin, errors_of
from simlease.gateway.fleet.fleet import Fleet
from simlease.gateway.fleet.workers import KnownWorker
from simlease.gateway.uplinks import Uplinks
from simlease.runtime.engine import ChangeWaiter
from simlease.system.tasks import Tasks
from simlease.uplink.calls import decode


class FleetComponents:
    def __init__(self, fleet: Fleet, uplinks: Uplinks, admin: FleetAdmin) -> None:
        self._fleet = fleet
        self._uplinks = uplinks
        self._admin = admin

    def installs(self) -> list[Install]:
        return [
            replace(install, worker_id=worker.id)
            for worker in self._fleet.workers.values()
            if worker.reachable and worker.profile
            for install in worker.profile.installs
        ]

    async def list_components(self, caller: Caller, params: m.ByPlatform) -> c.Components:
        platform = params.platform and params.platform.strip().lower()
        results = await self._admin.ask_all("list_components", caller, m.ByPlatform(), c.Components)
        rows, errors = [], errors_of(results)
        for worker, result in results:
            if isinstance(result, c.Components):
                rows += [replace(each, worker_id=worker.id) for each in result.components]
                errors += [replace(each, worker_id=worker.id) for each in result.errors]
        return c.Components([row for row in rows if platform in (None, row.platform)], errors)

    async def install_component(self, caller: Caller, params: c.InstallComponent) -> m.Frames:
        """On all the workers at once. One that fails does not stop the others."""
        async with self._uplinks.engine.transaction():
            workers = self._chosen(params)
        params, tasks, change = replace(params, workers=None), Tasks(), ChangeWaiter()
        unsent: dict[str | None, c.InstallProgress] = {}

        def on_progress(progress: c.InstallProgress) -> None:
            unsent[progress.worker_id] = progress  # A slow caller gets only each worker's latest.
            change.changed.set()

        each = [self._install_on(worker, caller, params, on_progress) for worker in workers]
        running = [tasks.start(install, awaited=True) for install in each]
        for task in running:
            task.add_done_callback(lambda _: change.changed.set())
        try:
            yield m.OPEN
            while unsent or not all(task.done() for task in running):
                if unsent:
                    yield m.Frame("progress", unsent.pop(next(iter(unsent))))
                else:
                    await change.wait()
        finally:
            await tasks.close()
        results = [task.result() for task in running]
        worst = min(results, key=lambda r: (r.outcome != "failed", r.outcome != "installed"))
        overall = asdict(replace(worst, worker_id=None, error=None))
        yield m.Frame("result", c.InstallResult(**overall, results=results))

    async def remove_component(
        self, caller: Caller, params: c.RemoveComponent
    ) -> c.RemovedComponent:
        if params.worker is None:
            hint = "Pass --worker (worker). `simlease component list` shows which have it."
            raise bad_request("A gateway must be told which worker to remove it from.", hint)
        async with self._uplinks.engine.transaction():
            worker = self._fleet.views.find_worker(params.worker)
            remote = self._uplinks.remote(worker)
        params = replace(params, worker=None)
        removed = await remote.ask("remove_component", caller, params, c.RemovedComponent)
        return replace(removed, worker_id=worker.id)

    def _chosen(self, params: c.InstallComponent) -> list[KnownWorker]:
        if params.workers is None:
            hint = "Pass --worker ID or --all-workers (workers)."
            raise bad_request("A gateway must be told which workers to install it on.", hint)
        if params.workers != "all":
            named = map(self._fleet.views.find_worker, params.workers)
            return list({worker.id: worker for worker in named}.values())
        key = DriverKey(params.platform.strip().lower(), physical=False)
        workers = self._fleet.workers.values()
        # One that is away is included, so that the result says that it was not done.
        if able := [w for w in workers if key in w.offers or key.platform in w.stored.platforms]:
            return able
        hint = "`simlease worker list` shows each worker's platforms."
        raise SimleaseError("NO_DRIVER", f"No worker lends {key.platform} devices.", hint=hint)

    async def _install_on(
        self,
        worker: KnownWorker,
        caller: Caller,
        params: c.InstallComponent,
        on_progress: Callable[[c.InstallProgress], None],
    ) -> c.WorkerResult:
        failure = SimleaseError("INTERNAL", "The worker's answer had no result.")
        try:
            frames = self._uplinks.remote(worker).frames("install_component", caller, params)
            async with contextlib.aclosing(frames):
                async for name, data in frames:
                    if name == "progress":
                        on_progress(replace(decode(data, c.InstallProgress), worker_id=worker.id))
                    elif name == "result":
                        return replace(decode(data, c.WorkerResult), worker_id=worker.id)
        except SimleaseError as error:
            failure = error
        if failure.code == "WORKER_UNREACHABLE":
            hint = "A download that has begun goes on. Run the command again to follow it."
            failure = SimleaseError(failure.code, "The worker is not connected.", hint=hint)
        failure.message = f"{worker.stored.label}: {failure.message}"
        return c.WorkerResult(
            platform=params.platform,
            component=f"{params.platform} {params.version}",
            version=params.version,
            outcome="failed",
            worker_id=worker.id,
            error=failure.to_wire(),
        )


def explain_no_download(error: SimleaseError) -> None:
    """For a request that allowed a download, and was refused because no worker has its OS."""
    version = str(error.details.get("osVersion") or "")
    version = version if version.replace(".", "").isdigit() else "VERSION"
    error.hint = (
        "A gateway never downloads for a lease, even with --allow-download. An operator can run "
        f"`simlease component install {error.details.get('platform')} {version} --all-workers`, "
        "or name a worker with --worker."
    )
