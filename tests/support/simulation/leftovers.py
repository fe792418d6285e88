"""What must be gone once faults have stopped and callers have left.

Unlike the checker, this reads the daemons' memory.
"""

from collections import Counter
from pathlib import Path

from support.simulation.devices import CREATED, RIVAL


def tasks_of(world):
    return Counter(
        task.function
        for machine in world.machines.values()
        if machine.process
        for task in machine.process.loop.tasks
    )


def leftovers(world, idle_tasks):
    """`idle_tasks` are the tasks of a fleet of the same size that has had no callers."""
    found = {"leases": [held.id for held in world.checker.live()]}
    if found["leases"]:
        return found
    found["tasks"] = list(tasks_of(world) - idle_tasks)
    found["second daemons"] = [m.name for m in world.machines.values() if len(m.processes) > 1]
    apis = {m: m.process.api for m in world.machines.values() if m.process and m.process.api}
    serving = [machine.name for machine in world.gateways if machine in apis]
    if len(serving) != min(len(world.gateways), 1):
        found["serving gateways"] = serving or ["none"]
    found["workers that are down"] = [w.name for w in world.workers if w not in apis]
    for machine, api in apis.items():
        parts = _of_gateway(api.service) if machine.lends is None else _of_worker(machine, api)
        for what, left in (parts | _of_front(api.front_leases)).items():
            found[f"{what} on {machine.name}"] = list(left)
    return {what: left for what, left in found.items() if left}


def _of_requests(scheduler, engine):
    return {
        "requests": scheduler._requests.waiting,
        "queued requests": scheduler._requests.queue._requests,
        "watchers": scheduler._watchers,
        "change waiters": engine._waiters,
    }


def _of_gateway(service):
    fleet, journal = service._fleet, service._journal
    workers, dispatches = fleet.workers.values(), fleet._dispatches
    return _of_requests(fleet, service._engine) | {
        "dispatches": [*dispatches.by_id, *dispatches.progress, *dispatches.sent],
        "stored records": [
            row
            for kind in ("dispatch", "placed", "held", "alert.v1")
            for row in journal.load(kind, dict)
        ],
        "index entries": [*fleet.leases, *fleet.views.locations],
        "workers' marks": [x for w in workers for x in (*w.in_flight, *w.lease_ids)],
        "workers that are away": [w.stored.label for w in workers if not w.reachable],
    }


def _of_worker(machine, api):
    runtime = api.service._runtime
    devices = runtime.pool.devices.values()
    # A fixed device that a reload has removed from its pool is still there.
    created = {
        name for name in machine.devices if machine.devices[name].platform in (CREATED, RIVAL)
    }
    folders = [Path(machine.folder, name) for name in ("leases", "baselines.v1") if machine.folder]
    return _of_requests(runtime.pool, runtime.engine) | {
        "files": [f"{folder.name}/{path.name}" for folder in folders for path in folder.glob("*")],
        "stored alerts": machine.disk.keys("alert.v1"),
        "stored copies of baselines": machine.disk.keys("baseline-copy"),
        "stored leases": machine.disk.keys("lease"),
        "lease resources": runtime._resources._open,
        "ended leases in memory": runtime.pool._leases.just_ended,
        "programs": [f"{program.kind} of {program.scope}" for program in machine.programs],
        "unusable devices": [d.id for d in devices if not _is_at_rest(d)],
        "forgotten devices": sorted(created - {d.handle.name for d in devices}),
    }


def _is_at_rest(device):
    """The record of a removed device whose reset failed is kept, in case it is listed again."""
    removed = device.state == "absent" and device.retired and device.dirty is not None
    return removed or device.state in ("ready", "shutdown")


def _of_front(leases):
    return {"allocates": leases.allocating, "entries of the front": leases._entries}
