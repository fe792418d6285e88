"""What a waiting caller is told."""

import pytest
from support.fleet_world import FleetWorld
from support.sharing import QUIET, Behind
from support.world import World, created


def test_the_estimate_follows_recent_holds_and_the_place_in_the_queue(site):
    site = site(2)
    held = [site.ask("board"), site.ask("board")]
    waiters = [site.ask("board") for _ in range(6)]
    assert site.view(waiters[0]).eta_seconds is None
    site.wait(100_000)
    site.release(held[0]), site.release(held[1])
    site.settle()
    site.wait(30_000)
    assert [site.view(each).eta_seconds for each in waiters[2:]] == [70, 70, 170, 170]
    site.wait(200_000)
    assert site.view(waiters[2]).eta_seconds == 230 / 4


def test_a_wait_for_memory_says_so():
    offers = {"web": created("web", 4, memory_bytes=2), "sim": created("sim", memory_bytes=3)}
    policy = QUIET | {"capacity": {"memoryBytes": 4}}
    world, fleet = World(policy, **offers), FleetWorld()
    fleet.add("wrk_a", policy=policy, **offers)
    world.take("sim"), fleet.take("sim")
    for shown in (world.view(world.ask("web")), fleet.take("web").shown):
        assert (shown.cause, "memory" in shown.reason) == ("memory", True)


def test_the_reason_names_workers_that_are_drained_or_away_beside_the_busy_ones():
    site = Behind(3, workers=3)
    _, drained, away = site.world.machines.values()
    holder = site.ask("board", device="b1")
    site.world.drain(drained)
    site.world.cut(away)
    shown = site.view(site.ask("board"))
    assert (shown.cause, shown.reason) == (
        "busy",
        "worker wrk_1 is drained, worker wrk_2 is not connected, "
        "and every other worker that has one is busy",
    )
    assert site.view(site.ask("board", device="b2")).cause == "drained"
    assert site.view(site.ask("board", device="b3")).cause == "away"
    assert site.leases(holder)


def holding(site, request):
    return tuple(lease.id for lease in site.leases(request))


def test_two_holders_that_each_wait_for_the_others_device_are_told_of_count(site):
    site = site(2)
    one, two = site.ask("board"), site.ask("board")
    first = site.ask("board", holding=holding(site, one))
    assert site.view(first).warning is None, "the other holder may yet release"
    bystander, second = site.ask("board"), site.ask("board", holding=holding(site, two))
    assert all("--count" in site.view(each).warning for each in (first, second))
    assert site.view(bystander).warning is None
    site.cancel(second)
    assert site.view(first).warning is None


def test_a_holder_that_waits_for_something_that_will_come_is_no_deadlock(site):
    site = site(1, 1)
    board, browser = site.ask("board"), site.ask("web")
    site.ask("web", holding=holding(site, board))
    other = site.ask("board", holding=("lse_unknown",))
    assert site.view(other).warning is None
    circle = site.ask("board", holding=holding(site, browser))
    assert "--count" in site.view(circle).warning


@pytest.mark.parametrize("teams", [{}, {"red": {"maxLeases": 1}}], ids=["devices", "team limit"])
def test_a_requester_that_waits_for_what_it_holds_itself_is_told(site, teams):
    site = site(2 if teams else 1, teams=teams, maxPerRequester=2)
    site.ask("board", team="red", requester_id="me", idempotency_key="first")
    second = site.ask("board", team="red", requester_id="me", idempotency_key="second")
    assert "--count" in site.view(second).warning
