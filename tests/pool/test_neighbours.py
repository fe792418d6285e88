"""What one caller or one bad device does must cost the others nothing."""

import pytest
from support.world import World, created, fixed

from simlease.contract.errors import SimleaseError


def test_a_token_that_fills_the_queue_shuts_out_only_itself_from_that_platform():
    world = World({"lease": {"maxWaiting": 3}}, board=fixed("b1"), web=created("web"))
    world.take("board")
    for _ in range(3):
        world.ask("board")
    with pytest.raises(SimleaseError, match="queue is full"):
        world.ask("board")
    assert world.take("web", owner="another")
    assert world.ask("board", owner="another") in world.waiting
    assert world.ask("web") in world.waiting


def test_many_tokens_together_get_no_more_than_twice_the_queues_limit():
    world = World({"lease": {"maxWaiting": 2}}, board=fixed("b1"))
    world.take("board")
    for number in range(4):
        world.ask("board", owner=f"token{number}")
    with pytest.raises(SimleaseError, match="queue is full"):
        world.ask("board", owner="one more")


@pytest.fixture
def crowded_out():
    """A world, and a granted request that newer ones would have pushed out of the records."""
    world = World({"lease": {"maxRequestRecords": 2}}, board=fixed("b1"))
    granted = world.ask("board")
    world.settle()
    for _ in range(5):
        world.cancel(world.ask("board"))
    return world, granted


def test_a_grant_that_nobody_collects_is_taken_back_however_many_requests_follow(crowded_out):
    world, granted = crowded_out
    world.wait(world.policy.lease.abandon_after_ms)
    assert not world.held
    assert world.find("request", granted) is None


def test_a_grant_can_be_collected_however_many_requests_follow(crowded_out):
    world, granted = crowded_out
    assert world.find("request", granted).state == "granted"
    world.poll(granted)
    world.wait(world.policy.lease.abandon_after_ms)
    assert world.lease(granted)
    assert len(world.store["request"]) == 2


def with_a_silent_device(slots):
    """One idle device, whose check was sent two seconds ago."""
    world = World(web=created("web", slots))
    lease = world.take("web")
    world.release(lease.id)
    world.settle()
    world.wait(world.policy.health.probe_interval_ms)
    world.kill(lease.device_id)
    world.wait(2_000)
    return world, lease.device_id


@pytest.mark.parametrize("check", ["is still running", "gave up"])
def test_a_device_with_an_unanswered_check_is_passed_over_for_a_free_slot(check):
    world, silent = with_a_silent_device(slots=2)
    if check == "gave up":
        world.answer_probes("unknown")
    assert world.take("web").device_id != silent


def test_the_only_device_is_restarted_before_its_grant_if_its_check_gets_no_answer():
    world, _ = with_a_silent_device(slots=1)
    waiter = world.ask("web")
    assert (world.lease(waiter), world.running()) == (None, [])
    world.answer_probes("unknown")
    assert world.running() == ["restart"]
    world.settle()
    assert world.lease(waiter)


def test_a_device_that_answers_late_is_granted_as_it_is():
    world, slow = with_a_silent_device(slots=1)
    waiter = world.ask("web")
    world.devices[slow].dead = False
    world.answer_probes()
    assert world.lease(waiter).device_id == slow


def test_a_ttl_just_over_the_maximum_is_told_apart_from_it():
    with pytest.raises(SimleaseError, match="4h1ms is over the maximum, 4h"):
        World(board=fixed("b1")).ask("board", ttl_ms=4 * 3_600_000 + 1)
