import json

import pytest
from msgspec.structs import replace
from support.fleet_world import AGENT, FleetWorld
from support.world import created, fixed

from simlease.contract.errors import SimleaseError
from simlease.contract.messages import AskForLease
from simlease.contract.policy import FleetPolicy, LeasePolicy


@pytest.fixture
def world():
    return FleetWorld()


def refusal(world, platform, **more):
    with pytest.raises(SimleaseError) as raised, world.transaction() as now:
        world.fleet.ask(AGENT, AskForLease(platform, **more), now)
    return raised.value


def until_a_step_runs(world, machine):
    while not machine.steps:
        world.moves()[0]()
    return next(iter(machine.steps))


def test_a_warm_device_comes_first_then_free_capacity_then_the_queue(world):
    world.add("wrk_a", web=created("web"))
    world.add("wrk_b", web=created("web"))
    first = world.take("web")
    world.release(first)
    world.settle()
    warm, free, queued = (world.take("web") for _ in range(3))
    assert (warm.lease.worker_id, warm.lease.device_id) == ("wrk_a", first.lease.device_id)
    assert free.lease.worker_id == "wrk_b"
    assert queued.waiting


def test_a_worker_that_fails_to_start_a_device_is_passed_over_for_a_while(world):
    broken = world.add("wrk_a", web=created("web", 5))
    world.add("wrk_b", web=created("web", 2))
    first = world.ask("web")
    while not world.fleet.workers["wrk_a"].in_cooldown:
        if broken.steps:
            broken.finish(next(iter(broken.steps)), broken=True)
        else:
            world.moves()[0]()
    world.settle()
    world.poll(first)
    second, third = world.take("web"), world.take("web")
    assert first.lease.worker_id == second.lease.worker_id == "wrk_b"
    assert third.waiting
    world.wait(30_000)
    world.settle()
    world.poll(third)
    world.settle()
    assert third.lease.worker_id == "wrk_a"


@pytest.mark.parametrize("is_owed", [False, True])
def test_no_wait_takes_a_device_being_reset_unless_an_older_request_waits_for_it(world, is_owed):
    machine = world.add("wrk_a", board=fixed("b1"))
    holder = world.take("board")
    older = world.take("board") if is_owed else None
    world.release(holder)
    until_a_step_runs(world, machine)
    world.hear(machine)
    hasty = world.take("board", no_wait=True)
    assert hasty.error == ("NO_CAPACITY" if is_owed else None)
    assert world.holding((older or hasty).request_id)


def test_a_request_that_no_worker_could_serve_fails_at_once_and_says_why(world):
    assert "No worker has joined" in refusal(world, "web").message
    world.add("wrk_a", web=created("web"))
    assert refusal(world, "ios").code == "NO_DRIVER"
    assert refusal(world, "web", device="z").code == "UNKNOWN_MODEL"
    assert refusal(world, "web", os="9").code == "RUNTIME_MISSING"


def test_requests_wait_for_a_drained_worker_until_it_has_been_away_for_too_long(world):
    machine = world.add("wrk_a", policy={"health": {"enabled": False}}, web=created("web"))
    holder, earlier = world.take("web"), world.take("web")
    world.drain(machine)
    later = world.take("web")
    world.release(holder)
    for _ in range(FleetPolicy().away_ms // 30_000 + 1):
        world.wait(30_000)
        world.poll(earlier), world.poll(later)
        world.settle()
    assert (earlier.shown.cause, earlier.shown.reason) == ("drained", "worker wrk_a is drained")
    assert "worker wrk_a is drained" in refusal(world, "web", no_wait=True).message
    world.drain(machine, False)
    world.settle()
    assert world.holding(earlier.request_id)
    world.drain(machine)
    world.cut(machine)
    world.wait(FleetPolicy().away_ms)
    assert "away for too long" in refusal(world, "web").message


def test_a_request_waits_for_a_worker_that_is_away_but_not_for_ever(world):
    world.cut(world.add("wrk_a", web=created("web")))
    assert world.take("web").waiting
    world.wait(FleetPolicy().away_ms)
    assert "away for too long" in refusal(world, "web").message


def test_what_a_gateway_stores_is_format_version_1(world):
    """If this fails, a stored format has changed: add a field with a default, or a migration."""
    world.add("wrk_a", board=fixed("b1", "b2", "b3"))
    world.release(world.take("board", lease_id="was"))
    world.take("board", lease_id="is")
    world.drain(world.add("wrk_b"))
    cancelled = world.ask("board", lease_id="never")
    world.cut(world.machines["wrk_a"])
    world.settle()
    world.cancel(cancelled)
    world.settle()
    stored = {kind: json.loads(list(rows.values())[-1]) for kind, rows in world.store.rows.items()}
    stored["worker"] = [json.loads(row) for row in world.store.rows["worker"].values()]
    lease = stored["held"]["holding"].pop("lease")
    assert (lease["id"], lease["requesterId"]) == ("is", "agent_4")
    steps = ("Provision", "Boot", "Reclaim", "Ready")
    assert list(stored["held"]["holding"].pop("timing")) == [f"estimated{s}Ms" for s in steps]
    assert list(stored["known-device.v1"].pop("spec"))[:3] == ["platform", "model", "osVersion"]
    assert stored == {
        "known-device.v1": {"workerId": "wrk_a", "id": "b3", "name": "b3"},
        "held": {"workerId": "wrk_a", "owner": "tok_1", "holding": {}},
        "worker": [
            {
                "id": "wrk_a",
                "label": "wrk_a",
                "tokenIds": ["tok_wrk_a"],
                "platforms": ["board"],
                "seenAt": 1800000000000,
            },
            {
                "id": "wrk_b",
                "label": "wrk_b",
                "tokenIds": ["tok_wrk_b"],
                "drained": True,
                "seenAt": 1800000000000,
            },
        ],
        "request": {
            "id": "req_8",
            "ticket": 3,
            "owner": "tok_1",
            "requester": "agent_7",
            "want": {"platform": "board"},
            "ttlMs": 900000,
            "createdAt": 1800000000000,
            "asked": 0,
            "chosenId": "never",
            "tokenLabel": "agent",
            "key": "agent_7",
            "state": "cancelled",
            "settled": 0,
        },
        "dispatch": {
            "id": "req_8.try_9",
            "workerId": "wrk_a",
            "leaseId": "never",
            "source": ["board", False],
            "abandoned": True,
        },
        "placed": {"leaseId": "is", "workerId": "wrk_a", "owner": "tok_1"},
        "was-placed": {
            "leaseId": "was",
            "workerId": "wrk_a",
            "owner": "tok_1",
            "reason": "released",
        },
    }


def test_workers_that_report_the_same_request_id_cannot_break_the_gateway():
    world = FleetWorld()
    machines = [world.add(name, board=fixed("b1")) for name in ("wrk_a", "wrk_b")]
    world.ask("board"), world.ask("board")
    world.settle()
    fleet = world.fleet
    for machine in machines:
        report = machine.reports.everything(machine.now)
        leases = [replace(x, lease=replace(x.lease, request_id="same")) for x in report.leases]
        with world.transaction() as now:
            fleet.reported(machine.id, machine.link.number, replace(report, leases=leases), now)
    assert len(fleet.leases) == 2
    world.wait(LeasePolicy().abandon_after_ms)
    with world.transaction():
        fleet.abandon_confirmed("same")
    for machine in machines:
        world.cut(machine)
    world.wait(FleetPolicy().redispatch_ms)
    assert not fleet.leases
