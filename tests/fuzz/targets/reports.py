"""A worker's reports, one to a line, read and then applied by a real gateway.

The gateway has a sound worker with a lease, and the lying one, with a lease, two dispatches
and a request that waits for it.
A line that is `link` makes the liar dial again, and one that is `wait` lets time pass.
"""

import contextlib

import msgspec
from fuzz.harness import Target, lines_of
from support.fleet_world import FleetWorld
from support.world import caller, created, fixed

from simlease.contract import fleet as wire
from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.records import LOCAL
from simlease.gateway.fleet.workers import InvalidReport
from simlease.uplink.calls import decode_report

LIAR = "wrk_liar"


def scene():
    world = FleetWorld()
    world.add("wrk_sound", board=fixed("b1"))
    liar = world.add(LIAR, web=created("web", 3))
    kept, _ = world.take("board"), world.take("web")
    world.ask("web")
    world.ask("web", lease_id="chosen")
    world.ask("web", os="1")
    while world.unstored:
        world.commit()
    return world, liar, kept.lease.id


def check(data):
    world, _, kept = scene()
    fleet, link = world.fleet, world.links[LIAR].number
    before = fleet.leases[kept]
    for line in data.split(b"\n", 20):
        world.ms += 40_000 if line == b"wait" else 1
        with world.transaction() as now:
            try:
                if line == b"link":
                    link = fleet.joined(wire.JoiningWorker(LIAR, LIAR, f"tok_{LIAR}"), now)
                elif line != b"wait":
                    fleet.reported(LIAR, link, decode_report(line), now)
            except (SimleaseError, InvalidReport):
                fleet.left(LIAR, link, "it broke the protocol", now)
        show_everything(world)
        assert fleet.leases[kept] == before, "it spoke for another worker's lease"
        assert fleet.workers["wrk_sound"].lease_ids == {kept}
    with world.transaction() as now, contextlib.suppress(SimleaseError):
        fleet.ask(caller("tok_2"), m.AskForLease("web", device="b"), now)
    while world.unstored:
        world.commit()
    world.crash()  # What it stored can be read back.
    show_everything(world)


def show_everything(world):
    fleet = world.fleet
    with world.transaction() as now:
        requests = [fleet.requests.find(key) for key in world.store.rows["request"]]
        shown = [
            fleet.views.capacity(),
            fleet.views.capabilities(),
            fleet.views.catalog(None),
            fleet.views.workers(now),
            [fleet.views.lease(lease, now) for lease in fleet.leases.values()],
            [world.view(request, now) for request in requests if request],
            fleet.requests.waiting(LOCAL, now),
        ]
    msgspec.json.encode(shown)
    for lease_id, entry in fleet.leases.items():
        assert lease_id in fleet.workers[entry.worker_id].lease_ids


def seeds():
    """What the worker would truly have said next, and a refusal."""
    world, liar, kept = scene()
    first = next(iter(world.fleet._dispatches.by_id))
    while liar.link.down:
        liar.answer()
    while liar.steps:
        liar.finish(next(iter(liar.steps)))
    liar.release(next(iter(liar.leases)))
    changes = [report for _, report in liar.link.up]
    chosen = next(r for r in changes if any(each.lease.id == "chosen" for each in r.leases))
    error = {"code": "PROVISION_FAILED", "message": "It broke.", "hint": "Mend it."}
    refusal = wire.Report(wall=1, dispatches=[wire.Progress(first, "failed", 1.5, error)])
    return [
        *map(lines_of, changes),
        lines_of(*changes[:3]),
        lines_of(chosen, wire.Report(wall=1, ended={"chosen": "released"})) + b"\nwait\nwait",
        lines_of(refusal) + b"\nwait",
        lines_of(wire.Report(wall=1, ended={kept: "killed"}, gone_devices=["dev_1"])),
        b"link\n" + lines_of(liar.reports.everything(liar.now)) + b"\nwait",
    ], [kept, "chosen", "wrk_sound", *world.fleet._dispatches.by_id]


SEEDS, IDS = seeds()
TARGET = Target(
    check,
    covers=[f"gateway.fleet.{name}" for name in ("workers", "leases", "views", "candidates")],
    seeds=SEEDS,
    words=[
        *IDS,
        *("board", "fixed", "stranded", "crowded", "aliases", "installHint", "imageTag", "error"),
        *("quarantined", "ready", "cancelled", "queued", "NO_CAPACITY", "\nlink\n", "\nwait\n"),
    ],
)
