"""What the simulator has found, each as the shortest history that shows it."""

import asyncio
import json

import pytest
from support.simulation.agents import Agent, Client, HostedAgent
from support.simulation.devices import CREATED
from support.simulation.scripted import run_scenario
from support.simulation.world import until

from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.journal import Change
from simlease.worker.service import Worker


def test_a_restarted_gateway_knows_the_leases_of_a_worker_that_is_not_back():
    async def scenario(fleet):
        agent = Agent(fleet.world, "ana")
        lease = await agent.take(CREATED, *fleet.ask(agent))
        fleet.keep_worker_away(10)
        await fleet.restart_gateway()

        listed = (await fleet.call("list_leases")).leases
        assert [(each.id, each.state) for each in listed] == [(lease.id, "unreachable")]
        assert await fleet.call("release_all") == m.ReleasedAll([], [lease.id])
        with pytest.raises(SimleaseError, match="already holds"):
            await agent.take(CREATED, *fleet.ask(agent))

    run_scenario(scenario)


def test_a_lease_that_ended_while_the_gateway_was_down_is_dropped_when_its_worker_is_back():
    async def scenario(fleet):
        agent = Agent(fleet.world, "ana")
        key, ask = fleet.ask(agent)
        ask.ttl = 1
        await agent.take(CREATED, key, ask)
        fleet.keep_worker_away(3)
        await fleet.restart_gateway()
        await fleet.until_linked()

        assert (await fleet.call("list_leases")).leases == fleet.gateway.disk.keys("held") == []
        assert await agent.take(CREATED, *fleet.ask(agent))

    run_scenario(scenario)


def test_a_hosted_lease_that_was_refused_after_the_grace_works_when_its_worker_is_back():
    async def scenario(fleet):
        agent = HostedAgent(fleet.world, "ana")
        _, ask = fleet.ask(agent)
        await agent.allocate(ask)
        fleet.keep_worker_away(2 * fleet.gateway.settings.gateway.grace_ms / 1000)
        await fleet.restart_gateway()

        with pytest.raises(SimleaseError, match="not one of yours"):
            await agent.heartbeat(ask)  # It tries again for as long as it is told to.
        await fleet.until_linked()
        await agent.heartbeat(ask)

    run_scenario(scenario)


def test_a_grant_that_is_taken_back_is_not_called_ended_before_its_worker_says_so():
    async def scenario(fleet):
        agent, params = (
            Agent(fleet.world, "ana"),
            m.AskForLease(CREATED, ttl_ms=60_000, lease_id="mine"),
        )
        fleet.worker.disk.stalled_until = fleet.world.timeline.now + 0.5
        request = (await fleet.call("request_lease", params, agent)).request
        await until(lambda: fleet.gateway.disk.keys("placed"))
        fleet.keep_worker_away(10)
        await until(lambda: not fleet.gateway.disk.keys("placed"))

        poll = m.PollRequest(request.id)
        assert (await fleet.call("poll_request", poll, agent)).request.state == "cancelled"
        with pytest.raises(SimleaseError, match="is in use"):
            await fleet.call("request_lease", params, agent)
        assert fleet.world.checker.live()

        await until(lambda: not fleet.gateway.disk.keys("dispatch"))
        assert not fleet.world.checker.live()
        ended = (await fleet.call("poll_request", poll, agent)).request
        assert ended.error["code"] == "LEASE_ENDED"

    run_scenario(scenario)


def test_retain_on_close_outlasts_a_gateways_restart():
    async def scenario(fleet):
        agent = HostedAgent(fleet.world, "ana")
        _, ask = fleet.ask(agent)
        await agent.allocate(ask, retained=True)
        await fleet.restart_gateway()

        await agent.close(ask)
        await agent.heartbeat(ask)

    run_scenario(scenario)


def test_a_close_that_was_answered_before_its_release_is_not_undone_by_a_restart():
    async def scenario(fleet):
        agent = HostedAgent(fleet.world, "ana")
        _, ask = fleet.ask(agent)
        await agent.allocate(ask)
        fleet.world.checker.closing(ask)
        await agent.close(ask, ["video"])
        assert ask.held.reason is None
        await fleet.restart_gateway()

        await until(lambda: ask.held.reason == "released")

    run_scenario(scenario)


def test_the_front_forgets_a_lease_that_expired_with_no_word_from_its_holder():
    async def scenario(fleet):
        agent = HostedAgent(fleet.world, "ana")
        _, ask = fleet.ask(agent)
        ask.ttl = 1
        await agent.allocate(ask)
        entries = fleet.gateway.process.api.front_leases._entries
        assert entries

        await until(lambda: not entries)
        assert ask.held.reason == "expired"

    run_scenario(scenario)


def test_a_gateway_that_was_replaced_while_its_clock_stood_still_lets_go_of_its_workers():
    async def scenario(fleet):
        paused = fleet.gateway.process
        fleet.world.checker.clocks_are_accurate = False
        paused.freeze(4, ["monotonic", "elapsed"])
        await until(lambda: paused.deposed_at)

        # Nobody calls it, so it has no write from which to learn.
        await until(lambda: not paused.loop.alive)
        agent = Agent(fleet.world, "ana")
        assert await agent.take(CREATED, *fleet.ask(agent))

    run_scenario(scenario, standby=True)


@pytest.mark.parametrize(
    ("name", "params"),
    [("release_all", m.Params()), ("cleanup", m.CleanUp()), ("doctor", m.Diagnose(fix=True))],
)
def test_a_thawed_gateway_that_was_replaced_passes_no_admin_call_to_its_workers(name, params):
    async def scenario(fleet):
        agent, frozen = Agent(fleet.world, "ana"), fleet.gateway.process
        await agent.take(CREATED, *fleet.ask(agent))
        await asyncio.sleep(1)
        frozen.freeze(4)
        await asyncio.sleep(3.5)
        assert frozen.deposed_at

        its_own = Client(fleet.world, "operator", "operator", fleet.gateway)
        with pytest.raises(SimleaseError, match="cannot serve"):
            await fleet.call(name, params, its_own, tries=1)
        await asyncio.sleep(1)
        assert fleet.world.checker.live()

    run_scenario(scenario, standby=True)


def test_a_running_command_is_not_told_of_an_ending_that_could_not_be_stored():
    async def scenario(fleet):
        agent, told = Agent(fleet.world, "ana", local_to=fleet.worker), []
        key, ask = fleet.ask(agent)
        lease = await agent.take(CREATED, key, ask)
        params = m.Exec(lease.id, "use", [json.dumps([30, fleet.world.timeline.now, False])])

        async def operate(api):
            return [frame async for frame in api.service.exec(agent.caller, params)]

        running = asyncio.create_task(agent.call("exec", operate, told.append, tries=1))
        await asyncio.sleep(0.5)
        ask.given_up = fleet.worker.disk.full = True
        for call in (fleet.call("release", m.ById(lease.id), agent, tries=1), running):
            with pytest.raises(SimleaseError):
                await call
        assert [answer.error.code for answer in told] == ["DAEMON_STOPPING"]

    run_scenario(scenario)


def test_a_gateway_whose_disk_fails_while_it_waits_for_the_store_acknowledges_nothing():
    async def scenario(fleet):
        gateway, timeline = fleet.gateway, fleet.world.timeline
        journal, local = gateway.process.api._journal, gateway.process.daemon._local
        its_own = Client(fleet.world, "operator", "operator", gateway)
        gateway.disk.stalled_until = timeline.now + 0.5
        draining = asyncio.create_task(fleet.call("drain", m.ById("w1"), its_own, tries=1))
        await asyncio.sleep(0.3)  # The store has the mark, and the disk has yet to take its event.
        gateway.storeless_until = timeline.now + 0.6
        gateway.process.loop.deliver(journal.commit, [Change("other", "write", 1)])
        await asyncio.sleep(0.3)  # The call now waits for that other write.
        assert not draining.done()
        gateway.disk.full = True
        gateway.process.loop.deliver(local.commit, [Change("other", "write", 1)])
        with pytest.raises(SimleaseError, match="disk is full"):
            await draining

    run_scenario(scenario, standby=True)


def test_release_all_names_a_lease_whose_worker_failed_to_release_it(monkeypatch):
    async def fail(self, caller, params):
        raise SimleaseError("INTERNAL", "It failed unexpectedly.")

    async def scenario(fleet):
        agent = Agent(fleet.world, "ana")
        lease = await agent.take(CREATED, *fleet.ask(agent))
        assert await fleet.call("release_all") == m.ReleasedAll([], [lease.id])

    monkeypatch.setattr(Worker, "release", fail)
    run_scenario(scenario)
