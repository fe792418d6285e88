"""Broken variants that few seeds catch, each in the history that shows it."""

import asyncio
import json
import math

import pytest
from support.simulation import broken_variants as broken
from support.simulation.agents import LONG_TTL, Agent, Client
from support.simulation.checker import CHECKS, Violation
from support.simulation.devices import CREATED
from support.simulation.group_agents import GroupAgent
from support.simulation.scripted import run_scenario
from support.simulation.streams import Holder
from support.simulation.world import all_finish, until

from simlease.authority import Gate, NodeLease
from simlease.authority._cell_log import CellLog
from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.core.teams import Teams
from simlease.gateway.fleet.fleet import Fleet
from simlease.gateway.fleet.placement import WorkerPlacement
from simlease.runtime import request_service
from simlease.system.clocks import ListeningClock
from simlease.worker.pool.placement import DevicePlacement
from simlease.worker.resources import ResourceTracker
from simlease.worker.streams import Streams


def ask_for_two(agent, **options):
    """The group, and the task that takes and releases it."""
    key, group = agent.new_group([(CREATED, None)] * 2)
    group.ttl = LONG_TTL

    async def visit():
        if leases := await agent.take_group(key, group, **options):
            await agent.release_group(group, leases)

    return group, asyncio.create_task(visit())


async def a_member_ends_before_the_grant_is_read(fleet):
    agent = GroupAgent(fleet.world, "ana", local_to=fleet.worker)
    key, group = agent.new_group([(CREATED, None)] * 2)
    names = dict.fromkeys(["label", "requester_id", "idempotency_key"], key)
    params = m.AskForLease(CREATED, count=2, ttl_ms=60_000, **names)
    await fleet.call("request_lease", params, agent)
    await until(fleet.world.checker.live)
    operator = Client(fleet.world, "operator", "operator", fleet.worker)
    await fleet.call("release", m.ById(fleet.world.checker.live()[0].id), operator)
    assert await agent.take_group(key, group) == []


async def a_group_is_cancelled_when_one_member_is_ready(fleet):
    checker, agent = fleet.world.checker, GroupAgent(fleet.world, "ana")
    key, ask = fleet.ask(agent)
    await agent.release(ask, await agent.take(CREATED, key, ask))
    await asyncio.sleep(0.5)  # One device is now warm, and the other has yet to be made.
    group, visit = ask_for_two(agent)
    while not checker.live():  # noqa: ASYNC110
        await asyncio.sleep(0.001)
    fleet.worker.disk.stalled_until = fleet.world.timeline.now + 1
    await until(lambda: group.request_id)
    await fleet.call("cancel_request", m.ById(group.request_id), agent)
    await visit
    await asyncio.sleep(100)
    checker.groups.check_overdue(since=0)


async def a_team_with_one_place_left_asks_for_two(fleet):
    fleet.world.add_worker({CREATED: 1}).start()
    agent = GroupAgent(fleet.world, "ana", team="red")
    key, ask = fleet.ask(agent)
    lease = await agent.take(CREATED, key, ask)
    _, visit = ask_for_two(agent)
    await asyncio.sleep(3)
    await agent.release(ask, lease)
    await visit


async def an_urgent_group_passes_one_that_has_a_device_set_aside(fleet):
    ana, bo, cy = (GroupAgent(fleet.world, n, local_to=fleet.worker) for n in ("ana", "bo", "cy"))
    key, ask = fleet.ask(ana)
    lease = await ana.take(CREATED, key, ask)
    visits = {ask_for_two(bo)[1]: bo}
    await asyncio.sleep(1)
    visits[ask_for_two(cy, priority=5)[1]] = cy
    await asyncio.sleep(1)
    await ana.release(ask, lease)
    await all_finish(fleet.world, visits)


async def a_dispatch_is_lost_with_its_link(fleet):
    agent = GroupAgent(fleet.world, "ana")
    for socket in fleet.gateway.process.sockets:
        socket.mute = True
    taking = asyncio.create_task(agent.take(CREATED, *fleet.ask(agent)))
    await until(lambda: fleet.gateway.disk.keys("dispatch"))
    fleet.keep_worker_away(0)
    await all_finish(fleet.world, {taking: agent})


async def a_disk_fills_between_renewals(fleet):
    agent = Agent(fleet.world, "ana", local_to=fleet.worker)
    lease = await agent.take(CREATED, *fleet.ask(agent))
    fleet.worker.disk.full = True
    for _ in range(2):
        await fleet.call("renew", m.Renew(lease.id), agent)


async def holders_leave_programs_on_their_devices(fleet):
    agent = Agent(fleet.world, "ana", local_to=fleet.worker)

    async def leave_a_program(api):
        params = m.Exec(lease.id, "use", [json.dumps([0.01, fleet.world.timeline.now, True])])
        return [frame async for frame in api.service.exec(agent.caller, params)]

    for _ in range(20):  # Only some programs are slow to end.
        key, ask = fleet.ask(agent)
        lease = await agent.take(CREATED, key, ask)
        await agent.call("exec", leave_a_program, lambda answer: None)
        await agent.release(ask, lease)


VARIANTS = {
    a_disk_fills_between_renewals: ("fence", Gate, "__init__", broken.carry_on_past_a_failed_write),
    holders_leave_programs_on_their_devices: (
        ("reach", ResourceTracker, "end", broken.reset_without_waiting_for_the_holder_to_be_gone)
    ),
    a_dispatch_is_lost_with_its_link: (
        ("served", Fleet, "_lost", broken.forget_a_request_whose_dispatch_was_lost)
    ),
    a_member_ends_before_the_grant_is_read: (
        ("partial", request_service, "group_view", broken.show_the_members_that_are_left)
    ),
    a_group_is_cancelled_when_one_member_is_ready: (
        ("partial", WorkerPlacement, "withdraw", broken.leave_the_granted_members_of_a_failed_group)
    ),
    a_team_with_one_place_left_asks_for_two: (
        ("limit", Teams, "is_at_limit", broken.count_a_group_as_one_device)
    ),
    an_urgent_group_passes_one_that_has_a_device_set_aside: (
        (
            "deadlock",
            DevicePlacement,
            "_plan_group",
            broken.keep_what_was_set_aside_from_groups_ahead,
        )
    ),
}
"""Seeds catch these too, but it may take dozens or hundreds."""


@pytest.mark.parametrize("scenario", VARIANTS, ids=lambda s: VARIANTS[s][3].__name__)
def test_a_broken_variant_is_caught_in_the_history_that_shows_it(monkeypatch, scenario):
    check, *patch = VARIANTS[scenario]
    teams = {"red": {"maxLeases": 2}}
    run_scenario(scenario, teams=teams)
    monkeypatch.setattr(*patch)
    with pytest.raises(Violation, match=CHECKS[check]):
        run_scenario(scenario, teams=teams)


def test_a_gateway_that_answers_a_read_after_its_node_lease_is_caught(monkeypatch):
    """Few seeds show this, since nearly always a write comes first and finds the new owner."""

    async def scenario(fleet):
        frozen = fleet.gateway.process
        frozen.freeze(4)
        fleet.gateway.storeless_until = math.inf  # Only its own clock can tell it.
        await asyncio.sleep(3.5)
        assert frozen.deposed_at
        its_own = Client(fleet.world, "operator", "operator", fleet.gateway)
        with pytest.raises(SimleaseError):
            await fleet.call("list_leases", client=its_own, tries=1)

    run_scenario(scenario, standby=True)
    monkeypatch.setattr(NodeLease, "_expire", lambda self: None)
    with pytest.raises(Violation, match="acknowledged list_leases after it was replaced"):
        run_scenario(scenario, standby=True)


def test_a_gateway_that_trusts_its_clock_and_skips_the_ownership_read_is_caught(monkeypatch):
    """Seeds show this too, but only those that pause the serving gateway, which takes many."""

    async def scenario(fleet):
        paused, objects = fleet.gateway.process, fleet.world.bucket.objects
        node = next(key for key in objects if key.startswith("nodes/g1"))
        before = objects[node]
        await until(lambda: objects[node] != before)  # So that its next renewal is far off.
        await asyncio.sleep(0.1)
        fleet.world.checker.clocks_are_accurate = False
        paused.freeze(4, ["monotonic", "elapsed"])
        await until(lambda: paused.deposed_at)
        agent = Agent(fleet.world, "ana", local_to=fleet.gateway)
        with pytest.raises(SimleaseError):
            await agent.take(CREATED, *fleet.ask(agent), careless=True)

    async def prove_nothing(self):
        pass

    run_scenario(scenario, standby=True)
    monkeypatch.setattr(CellLog, "_check_owner", prove_nothing)
    with pytest.raises(Violation, match="stored and acknowledged request after it was replaced"):
        run_scenario(scenario, standby=True)


def test_a_worker_that_counts_time_asleep_against_a_ttl_is_caught(monkeypatch):
    async def scenario(fleet):
        agent = Agent(fleet.world, "ana")
        key, ask = fleet.ask(agent)
        ask.ttl = 2
        await agent.take(CREATED, key, ask)
        fleet.worker.process.freeze(4, ["monotonic"])
        await until(lambda: ask.held.reason == "expired")

    run_scenario(scenario)
    monkeypatch.setattr(ListeningClock, "now", broken.count_time_asleep)
    with pytest.raises(Violation, match="before its acknowledged TTL"):
        run_scenario(scenario)


def test_a_worker_that_gives_a_stream_up_after_one_call_and_a_long_outage_is_caught(monkeypatch):
    """Seeds have no outage that is long enough."""

    async def scenario(fleet):
        agent = Agent(fleet.world, "ana")
        key, ask = fleet.ask(agent)
        lease = await agent.take(CREATED, key, ask)
        holder = Holder(agent, ask, lease, up_bytes=1_500, down_bytes=1_500)
        running = asyncio.create_task(holder.run())
        await until(lambda: holder.transfer.down.arrived)
        fleet.keep_worker_away(10)
        await asyncio.sleep(0.1)
        worker = fleet.worker.process  # As if the network had come back for one renewal.
        worker.loop.deliver(worker.api.service._runtime._resources.holder_called, lease.fence)
        await running
        assert fleet.world.paths["stream resumed"] == fleet.world.paths["stream completed"] == 1

    def start_the_timer_at_once(self):
        for key, since in self._detached.items():
            self._detached[key] = since or asyncio.get_running_loop().call_later(3, self._drop, key)

    run_scenario(scenario)
    monkeypatch.setattr(Streams, "holder_called", start_the_timer_at_once)
    with pytest.raises(Violation, match="failed with STREAM_CLOSED, for no cause"):
        run_scenario(scenario)


def test_a_stream_may_be_given_up_while_its_holder_goes_on_renewing():
    async def scenario(fleet):
        agent = Agent(fleet.world, "ana")
        key, ask = fleet.ask(agent)
        lease = await agent.take(CREATED, key, ask)
        holder = Holder(agent, ask, lease, up_bytes=1_500, down_bytes=1_500)
        running = asyncio.create_task(holder.run())
        await until(lambda: holder.transfer.down.arrived)
        running.cancel()
        for _ in range(8):
            await asyncio.sleep(1)
            await fleet.call("renew", m.Renew(lease.id), agent)
        await holder.run()
        assert fleet.world.paths["stream ended with its program"] == 1

    run_scenario(scenario)
