"""Priority, fair share and limits."""

import pytest
from support.sharing import Agent, Alone, Competition

from simlease.contract.errors import SimleaseError

RED_AND_BLUE = {"red": {"weight": 3}, "blue": {}}


def order_served(site, holder, **waiters):
    """Releases the one device again and again."""
    order = ""
    while waiters:
        site.wait(10)
        site.release(holder)
        site.settle()
        [name] = (name for name, request in waiters.items() if site.leases(request))
        order, holder = order + name, waiters.pop(name)
    return order


def test_with_no_teams_and_no_priorities_the_order_is_that_of_arrival(site):
    site = site(1)
    holder = site.ask("board")
    teams = dict(zip("abcde", ["red", "red", "red", "blue", None], strict=True))
    waiters = {name: site.ask("board", team=team) for name, team in teams.items()}
    assert order_served(site, holder, **waiters) == "abcde"


def test_a_higher_priority_goes_first_and_takes_nothing_from_a_holder_even_after_a_crash(site):
    site = site(1)
    holder = site.ask("board", priority=-1000)
    waiters = {n: site.ask("board", priority=p) for n, p in zip("abcd", [-1, 0, 5, 5], strict=True)}
    assert [site.view(each).queue_position for each in waiters.values()] == [4, 3, 1, 2]
    site.crash()
    site.settle()
    assert site.leases(holder)
    assert order_served(site, holder, **waiters) == "cdba"


def test_each_step_of_waiting_is_worth_a_point_of_priority(site):
    site = site(1, priorityStepMs=1_000)
    holder, old = site.ask("board"), site.ask("board")
    site.wait(10_500)
    waiters = {"a": old, "b": site.ask("board", priority=10), "c": site.ask("board", priority=11)}
    assert order_served(site, holder, **waiters) == "cab"


def test_priority_counts_across_teams_up_to_each_teams_cap(site):
    site = site(1, teams={"red": {"maxPriority": 5, "weight": 100}, "blue": {}})
    holder = site.ask("board", team="blue")
    red, blue = (
        site.ask("board", team="red", priority=1000),
        site.ask("board", team="blue", priority=6),
    )
    assert (site.view(red).priority, site.view(red).queue_position) == (5, 2)
    assert order_served(site, holder, r=red, b=blue) == "br"


def test_one_job_of_another_team_does_not_wait_for_twenty_nightly_ones(site):
    site = site(1, teams={"nightly": {}, "app": {}})
    holder, *_ = (site.ask("board", team="nightly") for _ in range(21))
    site.wait(60_000)
    urgent = site.ask("board", team="app")
    assert site.view(urgent).queue_position <= 2
    site.release(holder)
    site.settle()
    assert site.leases(urgent)


def test_the_positions_shown_are_the_order_in_which_requests_are_served(site):
    site = site(1, teams=RED_AND_BLUE)
    first = site.ask("board")
    site.wait(10)
    site.release(first)
    holder = site.ask("board")
    waiters = {n: site.ask("board", team="red" if n in "abcdef" else "blue") for n in "abcdefxyz"}
    shown = sorted(waiters, key=lambda name: site.view(waiters[name]).queue_position)
    assert order_served(site, holder, **waiters) == "".join(shown)


@pytest.mark.parametrize(
    ("devices", "red_hold", "blue_hold"), [(1, 1, 1), (2, 1, 8), (2, 8, 1), (5, 3, 2)]
)
def test_device_time_goes_by_weight_however_long_each_team_holds(
    site, devices, red_hold, blue_hold
):
    holds = {"red": red_hold, "blue": blue_hold}
    agents = [Agent(t, {"platform": "board"}, holds[t]) for t in holds for _ in range(devices + 2)]
    competition = Competition(site(devices, teams=RED_AND_BLUE), agents, RED_AND_BLUE)
    competition.run(300 // devices + 60)
    ticks = competition.device_ticks
    assert ticks["red"] / ticks.total() == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize("teammates", [0, 1])
def test_a_teams_first_request_is_not_starved_by_its_callers_reconnections(site, teammates):
    site = site(2, teams={"red": {}, "blue": {"weight": 4}})
    site.ask("board", team="red", device="b2")
    blues = [site.ask("board", team="blue", device="b1") for _ in range(40)]
    red = site.ask("board", team="red", device="b1")
    for _ in range(teammates):
        site.ask("board", team="red", device="b2")
    site.wait(4_000)
    while not site.leases(red):
        assert len(blues) > 10, "red's score never stops growing, so it must keep an earlier one"
        site.world.poll(red, hang_up=True)
        site.wait(1_000)
        site.view(red)
        site.release(blues.pop(0))
        site.settle()
        site.leases(blues[0])


def test_a_team_may_use_all_that_nobody_wants_and_owes_nothing_for_it(site):
    site = site(4, teams={"red": {}, "blue": {}})
    alone = [site.ask("board", team="red", ttl_ms=4 * 3_600_000) for _ in range(4)]
    assert all(map(site.leases, alone))
    site.wait(1_800_000)
    for team in ("blue", "red") * 4:
        site.ask("board", team=team)
    for request in alone:
        site.release(request)
    site.settle()
    assert sorted(lease.team for lease in site.held()) == ["blue", "blue", "red", "red"]


def test_at_max_leases_a_team_waits_and_others_pass_even_after_a_crash(site):
    site = site(3, 1, {"red": {"maxLeases": 2}})
    held = [site.ask("board", team="red"), site.ask("web", team="red")]
    site.crash()
    waiter = site.ask("board", team="red")
    shown = site.view(waiter)
    assert (shown.cause, shown.reason) == (
        "team-limit",
        "team red may hold only 2 at once (maxLeases)",
    )
    assert site.leases(site.ask("board", team="blue"))
    site.release(held[1])
    site.settle()
    assert site.leases(waiter)


def test_max_waiting_bounds_only_that_teams_queue(site):
    site = site(1, teams={"red": {"maxWaiting": 2}})
    _, first, _ = (site.ask("board", team="red") for _ in range(3))
    with pytest.raises(SimleaseError, match=r"queue of team red is full.*teams.red.maxWaiting"):
        site.ask("board", team="red")
    assert site.is_waiting(site.ask("board", team="blue"))
    site.cancel(first)
    assert site.is_waiting(site.ask("board", team="red"))


def test_new_teams_apply_to_those_who_wait_and_take_nothing_from_holders(site):
    site = site(3)
    held = [site.ask("board", team="red") for _ in range(3)]
    red, group = site.ask("board", team="red"), site.ask("board", team="red", count=2)
    blue = site.ask("board", team="blue")
    site.set_teams({"red": {"maxLeases": 1}})
    site.release(held[0])
    site.settle()
    assert (len(site.held()), bool(site.leases(blue)), site.is_waiting(red)) == (3, True, True)
    site.release(held[1]), site.release(held[2])
    site.settle()
    assert site.leases(red)
    assert site.view(group).error["code"] == "GROUP_TOO_LARGE"


def test_max_hold_ends_a_lease_however_it_is_renewed_after_a_warning_and_across_a_crash():
    site = Alone(2, teams={"slow": {"maxHoldMs": 20_000}}, maxHoldMs=10_000)
    world = site.world
    [lease], [slow] = site.leases(site.ask("board")), site.leases(site.ask("board", team="slow"))
    for second in range(1, 10):
        world.wait(1_000)
        world.renew(lease.id, 60_000)
        notices = [(n.event, n.remaining_ms) for n in world.pool.leases[lease.id].notices]
        assert notices == ([("hold_ending", 2_000)] if second >= 8 else [])
        site.crash()
    world.wait(1_000)
    assert (world.find("ended", lease.id).reason, list(world.held)) == ("max-hold", [slow.id])
    world.wait(10_000)
    assert world.find("ended", slow.id).reason == "max-hold"


def test_a_lease_named_like_a_waiting_request_does_not_let_that_pass_the_limit(site):
    site = site(2, 1, {"red": {"maxLeases": 2}})
    blue, waiter = site.ask("web", team="blue"), site.ask("web", team="red")
    site.ask("board", team="red", lease_id=site.view(waiter).id)
    site.set_teams({"red": {"maxLeases": 1}})
    site.release(blue)
    site.settle()
    assert site.view(waiter).cause == "team-limit"
