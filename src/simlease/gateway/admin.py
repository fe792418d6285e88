"""An operator's calls that go to many workers."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Literal, TypeVar

from msgspec.structs import replace

from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.journal import Journal
from simlease.contract.records import Caller, Device, Finding, Want
from simlease.core.matching import no_driver
from simlease.gateway.fleet.fleet import Fleet
from simlease.gateway.fleet.leases import FleetLease
from simlease.gateway.fleet.workers import KnownWorker
from simlease.gateway.uplinks import GATEWAY, Uplinks

T = TypeVar("T")
R = TypeVar("R")

_AT_ONCE = 64
_LACKS_THE_MODEL = ("UNKNOWN_MODEL", "RUNTIME_MISSING")
_AWAY = "It is not connected."


class FleetAdmin:
    def __init__(self, fleet: Fleet, uplinks: Uplinks, journal: Journal) -> None:
        self._fleet = fleet
        self._uplinks = uplinks
        self._journal = journal

    async def release(self, caller: Caller, leases: Iterable[FleetLease]) -> m.ReleasedAll:
        async def release(lease: FleetLease) -> None:
            worker = self._fleet.views.find_worker(lease.worker_id)
            await self._uplinks.remote(worker).tell("release", caller, m.ById(lease.id))

        self._journal.admit()
        results = await _each(leases, release)
        return m.ReleasedAll(
            [lease.id for lease, error in results if error is None],
            [lease.id for lease, error in results if error and error.status >= 500],
        )

    async def doctor(self, caller: Caller, params: m.Diagnose) -> list[Finding]:
        findings = []
        for worker, result in await self.ask_all("doctor", caller, params, m.Findings):
            label = worker.stored.label
            if isinstance(result, SimleaseError):
                message = f"Worker {label} could not be asked. {result.message}"
                hint = "`simlease doctor` on that machine says why it has no link."
                found = [Finding(kind="worker", severity="warning", message=message, hint=hint)]
            else:
                found = [replace(f, message=f"{label}: {f.message}") for f in result.findings]
            if self._fleet.limits_holds and worker.profile and worker.profile.version == "0.1.0":
                message = f"Worker {label} runs 0.1.0, which ends no lease at maxHoldMs."
                found.append(
                    Finding(kind="worker", severity="warning", message=message, hint="Upgrade it.")
                )
            findings += [replace(finding, worker_id=worker.id) for finding in found]
        return findings

    async def cleanup(self, caller: Caller, params: m.CleanUp) -> m.CleanedUp:
        results = await self.ask_all("cleanup", caller, params, m.CleanedUp)
        actions = [
            replace(action, worker_id=worker.id)
            for worker, result in results
            if not isinstance(result, SimleaseError)
            for action in result.actions
        ]
        return m.CleanedUp(actions, errors_of(results))

    async def forget_learned(self, caller: Caller, params: m.ForgetLearned) -> m.Forgotten:
        learning = [w for w in self._workers() if not (w.profile and w.profile.version == "0.1.0")]

        async def ask(worker: KnownWorker) -> m.Forgotten:
            remote = self._uplinks.remote(worker)
            return await remote.ask("forget_learned", caller, params, m.Forgotten)

        results = await _each(learning, ask)
        counts = (each.forgotten for _, each in results if not isinstance(each, SimleaseError))
        return m.Forgotten(sum(counts), errors_of(results))

    async def seed(self, caller: Caller, params: m.Seed) -> m.Seeded:
        """On every worker that has the model, since any of them may be given the lease."""

        async def ask(worker: KnownWorker) -> m.Seeded:
            return await self._uplinks.remote(worker).ask("seed", caller, params, m.Seeded)

        platform, workers = params.platform.strip().lower(), self._workers()
        results = await _each([w for w in workers if (platform, False) in w.offers], ask)
        if not results:
            platforms = [name for w in workers for name, physical in w.offers if not physical]
            raise no_driver(Want(platform), platforms)
        done = [
            m.WorkerSeed(worker.id, result.source_id, result.outcome)
            for worker, result in results
            if not isinstance(result, SimleaseError)
        ]
        refused = [(w, error) for w, error in results if isinstance(error, SimleaseError)]
        failed = [(w, error) for w, error in refused if error.code not in _LACKS_THE_MODEL]
        if not done:
            raise (failed or refused)[0][1]
        is_new = any(each.outcome == "settled" for each in done)
        outcome: Literal["settled", "already-settled"] = "settled" if is_new else "already-settled"
        return m.Seeded(done[0].source_id, outcome, done, errors_of(failed))

    async def delete_idle_devices(self) -> tuple[list[str], list[Finding]]:
        results = await self.ask_all("delete_idle_devices", GATEWAY, m.Params(), m.Nuked)
        answers = [result for _, result in results if not isinstance(result, SimleaseError)]
        return [device for answer in answers for device in answer.deleted_devices], errors_of(
            results
        )

    async def add_device(self, caller: Caller, params: m.Enrol) -> Device:
        """On the worker that the phone is plugged into, which is the one that can enrol it."""
        refusals = []
        for worker in self._workers():
            if (params.platform.strip().lower(), True) in worker.offers:
                try:
                    device = await self._uplinks.remote(worker).ask(
                        "add_device", caller, params, Device
                    )
                except SimleaseError as error:
                    refusals.append(f"{worker.stored.label}: {error.message}")
                else:
                    return replace(device, worker_id=worker.id)
        why = " ".join(refusals[:5]) or f"None has the tools for {params.platform} phones."
        raise SimleaseError("DEVICE_NOT_ENROLLABLE", f"No worker could enrol {params.id}. {why}")

    async def remove_device(self, caller: Caller, params: m.ById) -> Device:
        """On every worker that has it: a phone that was moved is enrolled on both."""

        async def remove(worker: KnownWorker) -> Device:
            device = await self._uplinks.remote(worker).ask("remove_device", caller, params, Device)
            return replace(device, worker_id=worker.id)

        having = [
            worker
            for worker in self._workers()
            if any(params.id in (d.id, d.driver_device_id) for d in worker.devices.values())
        ]
        removed = []
        for _, result in await _each(having, remove):
            if isinstance(result, SimleaseError):
                raise result
            removed.append(result)
        if not removed:
            hint = "`simlease list` shows them all."
            raise SimleaseError("UNKNOWN_DEVICE", f"There is no device {params.id}.", hint=hint)
        return removed[0]

    def _workers(self) -> list[KnownWorker]:
        """Calls to them bypass the transaction, so first check that this gateway still leads."""
        self._journal.admit()
        return list(self._fleet.workers.values())

    async def ask_all(
        self, name: str, caller: Caller, params: m.Params, shape: type[R]
    ) -> list[tuple[KnownWorker, R | SimleaseError]]:
        async def ask(worker: KnownWorker) -> R:
            return await self._uplinks.remote(worker).ask(name, caller, params, shape)

        return await _each(self._workers(), ask)


def errors_of(results: Iterable[tuple[KnownWorker, object]]) -> list[Finding]:
    return [
        Finding(
            kind="worker",
            severity="error",
            message=f"{worker.stored.label}: {error.message if worker.reachable else _AWAY}",
            worker_id=worker.id,
        )
        for worker, error in results
        if isinstance(error, SimleaseError)
    ]


async def _each(
    items: Iterable[T], call: Callable[[T], Awaitable[R]]
) -> list[tuple[T, R | SimleaseError]]:
    """Call a few at a time. An error from one does not stop the others."""
    listed = list(items)
    left = iter(enumerate(listed))
    results: dict[int, R | SimleaseError] = {}

    async def work() -> None:
        for place, item in left:
            try:
                results[place] = await call(item)
            except SimleaseError as error:
                results[place] = error

    async with asyncio.TaskGroup() as group:
        for _ in range(min(len(listed), _AT_ONCE)):
            group.create_task(work())
    return [(item, results[place]) for place, item in enumerate(listed)]
