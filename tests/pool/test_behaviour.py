import json

import pytest
from support.world import World, created, fixed

from simlease.contract.driver import Health, Kind, Offer
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Spec, Want
from simlease.core.matching import resolve

CATALOG = Offer(
    kinds=(
        Kind(Spec("sim", "Phone 1", "17.5", False), "phone", ("p1",)),
        Kind(Spec("sim", "Phone 1", "18.2", False), "phone", ("p1",)),
        Kind(Spec("sim", "Pad", "18.2", False, "store"), "tablet"),
    ),
    default_class="phone",
    max_running=1,
    max_devices=1,
)


def refusal(call, *args, **more):
    with pytest.raises(SimleaseError) as caught:
        call(*args, **more)
    return caught.value


@pytest.mark.parametrize(
    ("want", "best"),
    [
        ({}, 1),
        ({"model": "phone  1"}, 1),
        ({"model": "P1", "os_version": "<18"}, 0),
        ({"device_class": "tablet", "image_tag": "store"}, 2),
    ],
)
def test_a_request_gets_the_newest_kind_that_fits(want, best):
    assert resolve(Want("sim", **want), CATALOG).best == CATALOG.kinds[best]


@pytest.mark.parametrize(
    ("ask", "code", "listed"),
    [
        ({"device": "Watch"}, "UNKNOWN_MODEL", "Phone 1, Pad"),
        ({"device_class": "tv"}, "UNKNOWN_MODEL", "phone, tablet"),
        ({"os": ">=19"}, "RUNTIME_MISSING", "17.5, 18.2"),
        ({"device": "Pad", "image_tag": "plain"}, "RUNTIME_MISSING", "18.2 store"),
    ],
)
def test_an_impossible_request_fails_at_once_and_lists_what_there_is(ask, code, listed):
    world = World(sim=CATALOG)
    error = refusal(world.ask, "sim", **ask)
    assert (error.code, world.store["request"]) == (code, {})
    assert listed in error.message


def test_a_ready_device_comes_first_then_a_stopped_one_then_a_new_one():
    world = World(web=created("web", 3))
    cold, ready = world.take("web"), world.take("web")
    for lease in (cold, ready):
        world.release(lease.id)
        world.settle()
        world.wait(300_000)
    world.settle()
    assert world.lease(world.ask("web")).device_id == ready.device_id
    world.ask("web")
    assert world.running() == ["start"]
    world.ask("web")
    assert world.running() == ["create", "start"]


def test_an_idle_device_is_evicted_and_a_leased_one_is_not():
    world = World(web=created("web"))
    lease = world.take("web", device="a")
    waiter = world.ask("web", device="b")
    assert world.running() == []
    world.release(lease.id)
    world.finish(lease.device_id)
    assert world.running() == ["stop"]
    world.settle()
    assert world.lease(waiter)


def test_a_failed_reset_quarantines_and_retries_until_waiters_are_told():
    world = World(board=fixed("b1"))
    world.release(world.take("board").id)
    waiter = world.ask("board")
    for backoff in (5_000, 10_000, 20_000, 40_000):
        assert waiter in world.waiting
        world.fail("b1")
        world.wait(backoff - 1)
        assert (world.states(), world.running()) == (["quarantined"], [])
        world.wait(1)
    assert world.find("request", waiter).error["code"] == "PROVISION_FAILED"
    assert world.running() == ["repair"]
    world.settle()
    assert world.take("board")


def test_an_idle_device_shuts_down_and_later_goes():
    world = World(web=created("web"))
    world.release(world.take("web").id)
    for ms, states in [(0, ["ready"]), (599_999, ["ready"]), (1, ["shutdown"]), (3_000_000, [])]:
        world.wait(ms)
        world.settle()
        assert world.states() == states


def test_a_warm_target_keeps_a_device_ready_beside_the_leased():
    world = World({"warmPool": {"targets": [{"platform": "web"}]}}, web=created("web", 2))
    world.settle()
    world.wait(86_400_000)
    assert world.lease(world.ask("web"))
    world.settle()
    assert world.states() == ["leased", "ready"]


def test_a_crashed_device_is_restarted_under_its_lease_and_the_holder_is_told():
    world = World(board=fixed("b1"))
    lease = world.take("board")
    world.kill("b1", alert=True)
    world.answer_probes()
    world.settle()
    assert world.find("lease", lease.id).noticed == 2
    assert world.events[-2:] == ["device.crash-detected", "device.recovered"]


def test_a_device_that_is_only_locked_stays_with_its_holder():
    world = World(board=fixed("b1"))
    lease = world.take("board")
    for _ in range(3):
        with world.transaction() as now:
            device = world.pool.devices[lease.device_id]
            world.pool.observed(device, Health("absent", "locked", attached=True), now)
    assert world.find("lease", lease.id).noticed == 0
    assert not world.steps


def test_a_device_that_will_not_restart_ends_its_lease_as_lost():
    world = World(board=fixed("b1"))
    lease = world.take("board")
    world.kill("b1", alert=True)
    world.answer_probes()
    for _ in range(3):
        assert world.held
        world.fail("b1")
        world.wait(5_000)
    assert world.find("ended", lease.id).reason == "device-lost"


def test_an_alert_under_one_lease_does_not_count_against_the_next():
    world = World(board=fixed("b1"))
    lease = world.take("board")
    world.kill("b1", alert=True)
    world.release(lease.id)
    world.probes.clear()  # The reset cancels the probe.
    world.take("board")
    world.wait(5_000)
    world.kill("b1")
    world.answer_probes()
    assert world.running() == []


def test_a_late_result_from_before_a_device_was_unlisted_is_ignored():
    world = World(board=fixed("b1", "b2"))
    world.ask("board", device="b1")
    world.offer("board", fixed("b2"))
    world.settle()
    world.offer("board", fixed("b1", "b2"))
    waiter = world.ask("board", device="b1")
    world.arrive_late(world.late[0])
    assert waiter in world.waiting


def test_after_a_restart_memory_counts_before_its_driver_has_answered():
    web, sim = created("web", memory_bytes=2), created("sim", memory_bytes=2)
    world = World({"capacity": {"memoryBytes": 3}}, web=web, sim=sim)
    world.take("sim")
    world.ask("web")
    world.crash()
    world.offer("web", web)
    assert world.running() == []


def test_a_grant_that_nobody_collects_is_taken_back():
    world = World(board=fixed("b1", "b2"))
    world.ask("board", lease_id="forgotten")
    kept = world.take("board")
    world.wait(60_000)
    assert list(world.held) == [kept.id]
    assert world.find("ended", "forgotten").reason == "expired"


def test_a_waiter_that_hung_up_is_passed_over_and_keeps_its_place():
    world = World(board=fixed("b1"))
    lease = world.take("board")
    gone, second, third = (world.ask("board") for _ in range(3))
    world.poll(gone, hang_up=True)
    world.release(lease.id)
    world.settle()
    world.poll(gone)
    world.release(world.lease(second).id)
    world.settle()
    assert world.lease(gone)
    assert list(world.waiting) == [third]


def test_a_repeated_key_gives_the_same_request_also_after_a_restart():
    world = World(web=created("web"))
    same = {"requester_id": "me", "idempotency_key": "k"}
    first = world.ask("web", **same)
    world.crash()
    assert world.ask("web", **same) == first
    assert refusal(world.ask, "web", device="b", **same).code == "IDEMPOTENCY_CONFLICT"


def test_each_limit_is_refused_with_its_own_code():
    world = World({"lease": {"maxWaiting": 1}}, board=fixed("b1"))
    world.take("board", requester_id="me", lease_id="mine")
    assert refusal(world.ask, "board", requester_id="me").code == "REQUESTER_ALREADY_LEASED"
    assert refusal(world.ask, "board", lease_id="mine").code == "LEASE_ID_TAKEN"
    assert refusal(world.ask, "board", ttl_ms=10**9).code == "BAD_REQUEST"
    assert "1 leased" in refusal(world.ask, "board", no_wait=True).message
    waiter = world.ask("board", timeout_ms=1_000)
    assert "queue is full" in refusal(world.ask, "board").message
    world.wait(1_000)
    assert world.find("request", waiter).error["code"] == "QUEUE_TIMEOUT"
    world.release("mine")
    assert refusal(world.ask, "board", lease_id="mine").code == "LEASE_ENDED"


def test_the_stored_records_are_format_version_1():
    world = World(board=fixed("b1", memory_bytes=8))
    world.take("board", requester_id="me", lease_id="x", label="job", idempotency_key="k")
    lease = json.loads(world.store["lease"]["x"])
    world.release("x")
    stored = {name: [json.loads(v) for v in rows.values()] for name, rows in world.store.items()}
    spec = {"platform": "board", "model": "board", "osVersion": "1", "physical": False}
    who = {"owner": "owner", "requester": "me", "label": "job", "ttlMs": 900_000}
    assert lease == {
        "id": "x",
        "requestId": "req_2",
        "chosen": True,
        "deviceId": "b1",
        "fence": 1,
        "deadline": 900_000,
        "grantedAt": 0,
        "renewedAt": 0,
        **who,
    }
    device = {"handle": {"id": "b1", "spec": spec, "name": "b1"}, "kind": {"spec": spec}}
    device |= {"fixed": True, "state": "reclaiming", "since": 0, "step": "reset", "turn": 5}
    device |= {"up": True, "dirty": 1, "memoryBytes": 8}
    request = {"id": "req_2", "ticket": 1, "want": {"platform": "board"}, "createdAt": 0, **who}
    request |= {"asked": 0, "chosenId": "x", "key": "k", "state": "granted", "settled": 0}
    assert stored == {
        **{name: [] for name in ("request.v2", "baseline", "baseline-copy", "learned-kind")},
        "device": [device],
        "lease": [],
        "request": [{**request, "leaseId": "x"}],
        "ended": [{"id": "x", "owner": "owner", "deviceId": "b1", "reason": "released"}],
        "counter": [1],
    }


def test_failing_to_stop_a_stopped_device_does_not_start_it():
    world = World(board=fixed("b1", "b2"))
    world.offer("board", fixed("b2"))
    world.offer("board", fixed("b1", "b2"))
    world.fail("b1")
    world.wait(5_000)
    assert (world.states(), world.running()) == (["shutdown", "shutdown"], [])


def test_a_device_that_an_older_waiter_no_longer_needs_goes_to_the_next_in_age():
    world = World(board=fixed("b1", "b2"))
    first, named, last = world.ask("board"), world.ask("board", device="b1"), world.ask("board")
    world.finish("b2")
    world.finish("b1")
    assert (world.lease(first).device_id, world.lease(named).device_id) == ("b2", "b1")
    assert not world.lease(last)
