"""Several devices, all or nothing."""

import itertools

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.fleet_world import FleetWorld
from support.sharing import QUIET, Alone, Behind
from support.world import World, created, fixed

from simlease.contract.driver import Offer
from simlease.contract.errors import SimleaseError
from simlease.contract.messages import AskForDevices
from simlease.contract.policy import Policy
from simlease.contract.records import Want
from simlease.core.groups import Machine, assign
from simlease.core.state import DriverKey


def refusal(site, platform, **more):
    with pytest.raises(SimleaseError) as raised:
        site.ask(platform, **more)
    return raised.value


def test_a_group_gets_nothing_until_it_can_have_all_and_later_requests_wait_behind_it(site):
    site = site(3)
    first, second = site.ask("board"), site.ask("board")
    group, later = site.ask("board", count=3), site.ask("board")
    site.release(first)
    site.settle()
    assert len(site.held()) == 1
    assert site.view(group).reason.startswith("2 of its 3 devices are set aside")
    assert (site.view(later).cause, site.view(later).queue_position) == ("group", 2)
    site.release(second)
    site.settle()
    assert sorted(site.devices(group)) == ["b1", "b2", "b3"]
    assert site.is_waiting(later)


def test_devices_that_a_waiting_group_cannot_use_go_to_others(site):
    site = site(4, 1)
    holder = site.ask("board", device="b1")
    group = site.ask("board", device="b1", others=(AskForDevices("board", device="b3"),))
    others = [site.ask("board"), site.ask("board"), site.ask("web")]
    assert sorted(site.devices(others[0]) + site.devices(others[1])) == ["b2", "b4"]
    assert site.leases(others[2])
    site.release(holder)
    site.settle()
    assert site.devices(group) == ["b1", "b3"]


@pytest.mark.parametrize("name", ["b1", "b2", "b3"])
def test_a_member_that_takes_any_device_leaves_the_one_that_another_names(site, name):
    site = site(3)
    devices = site.devices(
        site.ask("board", count=2, others=(AskForDevices("board", device=name),))
    )
    assert (sorted(devices), devices[2]) == (["b1", "b2", "b3"], name)


def test_a_group_that_can_never_fit_fails_at_once_with_the_reason(site):
    site = site(2, 2, {"small": {"maxLeases": 1}}, {"maxRunning": 1})
    too_many = refusal(site, "board", count=3)
    assert (too_many.code, too_many.details["available"]) == ("GROUP_TOO_LARGE", 2)
    assert "asks for 3 of board" in too_many.message
    assert refusal(site, "board", device="b1", count=2).code == "GROUP_TOO_LARGE"
    assert refusal(site, "web", count=3).code == "GROUP_TOO_LARGE"
    assert "team small may hold 1" in refusal(site, "board", count=2, team="small").message
    assert refusal(site, "board", others=(AskForDevices("web", os="9"),)).code == "RUNTIME_MISSING"
    assert "at most 32" in refusal(site, "board", others=(AskForDevices("web", count=32),)).message
    assert "leaseId" in refusal(site, "board", count=2, lease_id="mine").message


def test_a_group_whose_members_do_not_fit_in_one_machines_memory_is_spread_or_refused():
    offers = {"web": created("web", 2, memory_bytes=2), "sim": created("sim", 2, memory_bytes=3)}
    policy, both = QUIET | {"capacity": {"memoryBytes": 4}}, {"others": (AskForDevices("sim"),)}
    with pytest.raises(SimleaseError, match=r"at most 0 of those at once beside its other"):
        World(policy, **offers).ask("web", **both)
    fleet = FleetWorld()
    fleet.add("wrk_a", policy=policy, **offers)
    assert fleet.take("web", **both).error == "GROUP_TOO_LARGE"
    fleet.add("wrk_b", policy=policy, **offers)
    members = fleet.take("web", **both).shown.members
    assert sorted(member.lease.worker_id for member in members) == ["wrk_a", "wrk_b"]
    assert not fleet.seen["refused"]


def test_a_group_counts_as_one_against_the_requesters_limit(site):
    site = site(4, maxPerRequester=2)
    assert len(site.leases(site.ask("board", count=3, requester_id="me", idempotency_key="a"))) == 3
    assert site.leases(site.ask("board", requester_id="me", idempotency_key="b"))
    again = refusal(site, "board", requester_id="me", idempotency_key="c")
    assert (again.code, again.details["requesterId"]) == ("REQUESTER_ALREADY_LEASED", "me")


def test_a_group_that_will_not_wait_takes_nothing_but_counts_on_a_device_being_reset(site):
    site = site(2)
    holder = site.ask("board")
    assert "2 devices are not all free" in refusal(site, "board", count=2, no_wait=True).message
    assert len(site.held()) == 1
    site.release(holder)
    while isinstance(site, Behind) and site.scheduler.leases:
        site.world.moves()[0]()
    assert len(site.leases(site.ask("board", count=2, no_wait=True))) == 2


def test_cancelling_a_group_frees_what_was_set_aside(site):
    site = site(2)
    site.ask("board")
    group, later = site.ask("board", count=2), site.ask("board")
    site.cancel(group)
    site.settle()
    assert site.leases(later)


def test_nothing_is_set_aside_for_a_group_that_needs_a_drained_worker():
    site = Behind(2)
    site.world.drain(site.world.machines["wrk_1"])
    group = site.ask("board", count=2)
    assert site.devices(site.ask("board")) == ["b1"]
    assert (site.view(group).cause, site.view(group).reason) == (
        "drained",
        "worker wrk_1 is drained, and the others have too few devices",
    )


def test_nothing_is_set_aside_for_a_group_that_needs_a_quarantined_device():
    site = Alone(2)
    site.release(site.ask("board", device="b2"))
    site.world.fail("b2")
    group = site.ask("board", count=2)
    assert site.devices(site.ask("board")) == ["b1"]
    assert site.view(group).cause == "out-of-service"


def test_a_member_that_is_ready_early_outlasts_its_ttl_while_the_other_boots():
    world = FleetWorld()
    quick, slow = (world.add(n, policy=QUIET, web=created("web")) for n in ("wrk_a", "wrk_b"))

    def all_but_the_slow_boot():
        while moves := world.moves(but_steps_of=slow):
            moves[0]()

    group = world.ask("web", count=2, ttl_ms=3_000)
    all_but_the_slow_boot()
    [early] = quick.leases
    for _ in range(10):
        world.wait(1_000)
        all_but_the_slow_boot()
    assert (list(quick.leases), dict(world.fleet.leases)) == ([early], {})
    world.settle()
    world.poll(group)
    world.settle()
    assert early in [member.lease.id for member in group.shown.members]


def test_the_phones_of_a_group_are_checked_together_once_all_are_free():
    world = World(QUIET, phone=Offer(kinds=(), max_running=0, max_devices=0))
    world.enrol("p1"), world.enrol("p2")
    holder = world.take("phone")
    world.wait(5_000)
    group = world.ask("phone", count=2)
    world.wait(5_000)
    assert not world.steps
    world.release(holder.id)
    world.finish(holder.device_id)
    assert world.running() == ["verify"]
    world.wait(5_000)  # By now the first phone's reset is no recent check, and yet it must count.
    world.settle()
    assert len(world.leases(group)) == 2


NAMES = ["b1", "b2", "b3", "b4"]


class Admits(frozenset):
    best = fixed("b1").kinds[0]

    def admits(self, spec, name):
        return name in self


@settings(deadline=None, database=None, derandomize=True, max_examples=200)
@given(
    members=st.lists(st.frozensets(st.sampled_from(NAMES), min_size=1), min_size=1, max_size=4),
    most=st.tuples(st.integers(1, 2), st.integers(1, 2)),
)
def test_members_are_assigned_whenever_any_assignment_exists(members, most):
    key = DriverKey("board", False)
    halves = [
        fixed(*names, max_running=n) for names, n in zip((NAMES[:2], NAMES[2:]), most, strict=True)
    ]
    machines = [Machine.empty("", {key: offer}, None, None) for offer in halves]
    wants = [Want("board", " ".join(sorted(names))) for names in members]
    slots = assign(wants, lambda want: [(m, Admits(want.model.split())) for m in machines])

    def is_valid(names):
        first = sum(name in NAMES[:2] for name in names)
        within = first <= most[0] and len(names) - first <= most[1]
        return within and all(name in member for name, member in zip(names, members, strict=True))

    assert all(slots) == any(map(is_valid, itertools.permutations(NAMES, len(members))))
    if all(slots):
        names = [slot.device.name for slot in slots]
        assert is_valid(names)
        assert len(set(names)) == len(names)


def test_a_waiting_group_survives_a_reload_that_lowers_both_the_budget_and_its_devices_memory():
    world = World({"capacity": {"memoryBytes": 8}}, web=created("web", 2, memory_bytes=4))
    world.take("web")
    group, smaller = world.ask("web", count=2), created("web", 2, memory_bytes=1)
    policy = msgspec.convert({"capacity": {"memoryBytes": 2}}, Policy)
    with world.transaction() as now:
        world.pool.reconfigure(
            policy, now, lambda now: world.pool.offered(DriverKey("web", False), smaller, now)
        )
    assert group in world.waiting
