"""Spares, the choice among setups, learned kinds and memory pressure."""

import json

import pytest
from support.world import WITH_SETUPS, World, created, fixed

from simlease.contract.driver import Setup
from simlease.contract.messages import ForgetLearned
from simlease.contract.policy import MINUTE
from simlease.worker.pool.learned import HOUR_MS, MAX_KINDS

NO_LEARNING = {"warmPool": {"learn": False}}
SMALL, LARGE = {"options": {"size": "s"}}, {"options": {"size": "l"}}
LOGIN = {"baseline": "login"}


def web(most=1, spare=0):
    more = {"memory_bytes": 1, "reset_ms": 500, "start_ms": 500, "setup": Setup(), **WITH_SETUPS}
    return created("web", most, spare=spare, max_devices=most + spare, **more)


def use(world, times=1, **more):
    for _ in range(times):
        world.release(world.take("web", **more).id)
        world.settle()


def is_granted_at_once(world, **more):
    if lease := world.lease(request_id := world.ask("web", **more)):
        world.poll(request_id)
    return lease


def idle_for(world, ms):
    world.wait(ms)
    world.settle()


def kept(world):
    return [(k.origin, k.wanted, k.ready, k.short) for k in world.kept()]


def payloads(world, name):
    return [payload for event, payload in world.payloads if event == name]


@pytest.mark.parametrize("more", [{}, {"owner": "local"}, SMALL, LOGIN], ids=str)
def test_a_release_hands_the_spare_to_the_next_waiter_at_once(more):
    world = World(NO_LEARNING, web=web(spare=1))
    world.save("login")
    assert world.states() == [], "nobody has asked yet"
    held = world.take("web")
    waiter = world.ask("web", **more)
    world.settle()
    assert (world.lease(waiter), world.states()) == (None, ["leased", "ready"])
    assert world.view(waiter).reason == "all are busy: 1 leased"
    world.release(held.id)
    assert world.lease(waiter).device_id != held.device_id
    assert held.fence not in world.connected
    assert world.running() == ["reset"]


def test_a_spare_stays_while_a_lease_does_and_then_idles_away():
    world = World(NO_LEARNING, web=web(spare=1))
    held = world.take("web")
    idle_for(world, 11 * MINUTE)
    assert (world.states(), kept(world)) == (["leased", "ready"], [("spare", 1, 1, None)])
    world.release(held.id)
    world.settle()
    idle_for(world, 10 * MINUTE)
    assert (world.states(), kept(world)) == (["shutdown"] * 2, [])


@pytest.mark.parametrize("is_ready", [True, False])
def test_a_spare_is_the_first_thing_given_up_for_memory(is_ready):
    offers = {name: created(name, memory_bytes=1) for name in ("sim", "tv")}
    world = World({"capacity": {"memoryBytes": 3}, **NO_LEARNING}, web=web(spare=1), **offers)
    world.release(world.take("sim").id)
    world.settle()
    world.wait(1_000)
    request_id = world.ask("web")
    while not world.lease(request_id) or (is_ready and world.steps):
        world.finish(next(iter(world.steps)))
    assert world.take("tv", no_wait=True)
    running = [device.spec.platform for device in world.devices.values() if device.up]
    assert sorted(running) == ["sim", "tv", "web"]
    assert kept(world) == [("spare", 1, 0, "memory")]


def test_a_gateway_is_told_of_room_for_leases_and_not_for_spares():
    world = World(NO_LEARNING, web=web(2, spare=1))

    def slots():
        return world.pool.views.rooms()[0].slots

    first = world.ask("web")
    assert slots() == 1
    while not world.lease(first):
        world.finish(next(iter(world.steps)))
    assert (world.running(), slots()) == (["create"], 1)
    world.take("web")
    row = world.pool.views.capacity()["web"]
    assert (slots(), row["running"], row["warm"], row["overLimit"]) == (0, 2, 1, 0)
    world.release(world.lease(first).id)
    assert (world.running(), slots()) == (["reset"], 1)


def test_a_released_device_is_reset_once_with_the_setup_of_the_next_waiter():
    world = World(web=web())
    held, waiter = world.take("web", **SMALL), world.ask("web", **LARGE)
    world.late.clear()
    world.release(held.id)
    world.finish(held.device_id)
    assert world.lease(waiter)
    assert not world.late, "a step was begun and cancelled"


def test_a_request_waits_for_the_reset_that_has_its_setup():
    world = World(NO_LEARNING, web=web(2))
    small, large = world.take("web", **SMALL), world.take("web", **LARGE)
    world.release(small.id)
    world.release(large.id)
    world.finish(small.device_id)
    waiter = world.ask("web", **LARGE)
    assert list(world.steps) == [large.device_id]
    world.settle()
    assert world.lease(waiter).device_id == large.device_id


def test_free_room_is_used_before_a_device_that_is_kept_for_another_kind():
    world = World({"warmPool": {"learn": False, "targets": [{"platform": "web"}]}}, web=web(2))
    world.settle()
    world.ask("web", **SMALL)
    assert world.running() == ["create"]
    world.ask("web", **LARGE)
    assert world.running() == ["create", "reset"]


def test_the_peak_of_a_day_is_kept_ready_across_a_restart_and_then_forgotten():
    world = World(web=web(4))
    leases = [world.take("web") for _ in range(3)]
    assert kept(world) == [("learned", 1, 1, None)], "at least one"
    for lease in leases:
        world.release(lease.id)
    world.settle()
    idle_for(world, 23 * HOUR_MS)
    assert world.states() == ["ready"] * 3 + ["shutdown"]
    world.crash()
    world.offer_again()
    world.settle()
    assert kept(world) == [("learned", 3, 3, None)]
    idle_for(world, 2 * HOUR_MS)
    idle_for(world, 10 * MINUTE)
    assert "ready" not in world.states()
    assert not world.store["learned-kind"]


@pytest.mark.parametrize("offer", [fixed("b1", "b2", memory_bytes=1), created("board", 2)])
def test_devices_that_memory_pressure_cannot_take_back_are_not_learned(offer):
    world = World(board=offer)
    world.take("board")
    assert (kept(world), "ready" in world.states()) == ([], False)


def test_a_baseline_is_learned_follows_a_new_version_and_goes_with_its_removal():
    world = World(web=web(2))
    world.save("login")
    use(world, 2, **LOGIN)
    assert kept(world) == []
    use(world, **LOGIN)
    world.save("login")
    world.settle()
    assert [(k.spec.baseline.version, k.ready) for k in world.kept()] == [(2, 1)]
    assert world.kept("agent") == []
    world.release(is_granted_at_once(world, **LOGIN).id)
    world.remove_baseline("login")
    world.settle()
    assert not world.store["learned-kind"]
    assert not any(device.wiped_with.baseline for device in world.devices.values())


def test_a_kind_in_steady_use_takes_over_the_device_of_one_that_is_not():
    world = World(web=web(spare=1))
    use(world, 3, **LARGE)
    use(world, 3, **SMALL)
    held = is_granted_at_once(world, **SMALL)
    world.settle()
    world.release(held.id)
    assert is_granted_at_once(world, **SMALL)


def test_two_kinds_that_take_turns_each_keep_a_device():
    world = World(web=web(spare=1))
    for more in (SMALL, LARGE) * 3:
        use(world, **more)
    for more in (SMALL, LARGE) * 2:
        held = is_granted_at_once(world, **more)
        assert world.running() == []
        world.release(held.id)
        world.settle()


def test_a_target_goes_before_a_learned_kind():
    world = World({"warmPool": {"targets": [{"platform": "web"}]}}, web=web())
    use(world, 3, **SMALL)
    assert kept(world) == [("target", 1, 1, None), ("learned", 1, 0, "capacity")]


def test_failed_boots_are_tried_again_after_a_wait_that_doubles_up_to_ten_minutes():
    world = World({"warmPool": {"targets": [{"platform": "web"}]}}, web=web())
    for minutes in (1, 2, 4, 8, 10, 10):
        world.fail(*world.steps)
        world.settle()
        world.wait(minutes * MINUTE - 1)
        assert (world.running(), kept(world)) == ([], [("target", 1, 0, "boot-failed")])
        world.wait(1)
    assert payloads(world, "warm-pool.target-missed")[0]["short"] == "boot-failed"
    world.settle()
    assert kept(world) == [("target", 1, 1, None)]


def test_kinds_are_bounded_and_one_off_options_push_no_learned_kind_out():
    world = World(web=web())
    secret = {"options": {"size": "http://me:hunter2@proxy"}}
    use(world, 3, **secret)
    for number in range(MAX_KINDS + 3):
        use(world, options={"size": str(number)})
    assert len(world.store["learned-kind"]) == MAX_KINDS
    assert [k.spec.options[0].value for k in world.kept()] == ["http://me:***@proxy"]
    assert "hunter2" not in json.dumps(world.payloads, default=repr)


def test_cleanup_stops_a_learned_kind_until_its_next_lease_even_across_a_restart():
    world = World(web=web())
    use(world)
    with world.transaction() as now:
        assert len(world.pool.clean_up(None, now, dry_run=False)) == 1
    world.settle()
    world.crash()
    world.offer_again()
    assert (world.states(), kept(world)) == (["shutdown"], [("learned", 1, 0, "paused")])
    use(world)
    assert kept(world) == [("learned", 1, 1, None)]


def test_only_the_kinds_that_are_named_are_forgotten():
    world = World(web=web(2))
    use(world, device="a")
    use(world, device="b")
    with world.transaction():
        assert world.pool.forget_learned(ForgetLearned("web", "A", "2")) == 0
        assert world.pool.forget_learned(ForgetLearned("web", "A", "1")) == 1
    assert [kind.spec.model for kind in world.kept()] == ["b"]


def test_pressure_sheds_idle_devices_then_stops_boots_and_clears_slowly():
    world = World({"lease": {"abandonAfterMs": 2 * MINUTE}}, web=web(3, spare=1))
    world.take("web")
    world.memory(19)
    world.settle()
    assert world.states() == ["leased", "shutdown"]
    assert kept(world)[0] == ("learned", 1, 0, "memory-pressure")
    assert world.take("web"), "a request is still served"
    world.memory(9)
    waiter = world.ask("web")
    assert (world.running(), world.view(waiter).cause) == ([], "memory")
    [room] = world.pool.views.rooms()
    assert (room.slots, room.pressed) == (0, True)
    for ms in (0, MINUTE - 1, 1):
        assert not world.steps
        world.wait(ms)
        world.memory(50)
    world.settle()
    assert world.lease(waiter)
    changes = [(p["from"], p["to"]) for p in payloads(world, "memory.pressure-changed")]
    assert changes == [("normal", "warn"), ("warn", "critical"), ("critical", "normal")]


def test_one_device_runs_whatever_the_pressure():
    world = World(web=web(2))
    world.memory(1)
    assert world.pool.views.rooms()[0].slots == 1
    assert world.take("web")


@pytest.mark.parametrize("more", [LOGIN, SMALL], ids=str)
def test_a_baseline_or_option_that_fails_costs_its_request_and_not_the_device(more):
    world = World(board=fixed("b1", **WITH_SETUPS))
    world.save("login", "board")
    bad, plain = world.ask("board", **more), world.ask("board")
    for _ in range(2):
        world.fail("b1")
        assert (world.running(), world.steps["b1"].handle.setup) == (["repair"], Setup())
        world.finish("b1")
    assert "It broke." in world.view(bad).error["message"]
    assert world.lease(plain)
    assert "device.quarantined" not in world.events


def test_a_request_that_the_first_release_would_misread_is_stored_apart():
    world = World(web=web())
    world.save("login")
    world.ask("web")
    apart = {world.ask("web", **more) for more in (LOGIN, SMALL, {"requires": ("gpu",)})}
    assert world.store["request.v2"].keys() == apart
    world.crash()
    assert apart < world.waiting.keys()
