"""What the simulator found about `worker remove`: leases that it orphaned, or called ended."""

import asyncio

import pytest
from support.simulation.agents import Agent, HostedAgent
from support.simulation.devices import CREATED
from support.simulation.scripted import run_scenario
from support.simulation.world import until

from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError

_AWAY_SECONDS = 1


async def remove_the_worker(fleet):
    fleet.keep_worker_away(_AWAY_SECONDS)
    await asyncio.sleep(0.1)
    fleet.worker.removed_at.append(fleet.world.timeline.now)
    assert (await fleet.call("remove_worker", m.ById("w1"))).removed


async def ask_and_look_away(fleet, **options):
    """The worker grants it only when the call has been answered."""
    agent = Agent(fleet.world, "ana")
    fleet.worker.disk.stalled_until = fleet.world.timeline.now + 0.5
    params = m.AskForLease(CREATED, ttl_ms=600_000, **options)
    return agent, (await fleet.call("request_lease", params, agent)).request


async def until_it_holds_nothing(fleet):
    await fleet.until_linked()
    await until(lambda: not fleet.world.checker.live())
    await until(lambda: not fleet.gateway.disk.keys("dispatch"))
    assert fleet.gateway.disk.keys("removed-dispatch.v1") == []


@pytest.mark.parametrize("lease_id", [None, "mine"])
def test_a_lease_that_its_caller_may_know_of_is_not_called_ended(lease_id):
    async def scenario(fleet):
        agent = Agent(fleet.world, "ana")
        key, ask = fleet.ask(agent)
        ask.chosen_id = lease_id
        lease = await agent.take(CREATED, key, ask)
        await remove_the_worker(fleet)

        poll = m.PollRequest(ask.request_id)
        error = (await fleet.call("poll_request", poll, agent)).request.error
        assert (error["code"], error["leaseId"]) == ("UNKNOWN_LEASE", lease.id)
        await fleet.until_linked()
        assert (await fleet.call("poll_request", poll, agent)).request.lease.id == lease.id

    run_scenario(scenario)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("lease_id", [None, "mine"])
def test_a_grant_that_was_not_collected_is_taken_back_when_its_worker_returns(lease_id, restarts):
    async def scenario(fleet):
        agent, request = await ask_and_look_away(fleet, lease_id=lease_id)
        await until(lambda: fleet.gateway.disk.keys("held"))
        await remove_the_worker(fleet)
        if restarts:
            await fleet.restart_gateway()

        poll = m.PollRequest(request.id)
        assert (await fleet.call("poll_request", poll, agent)).request.state == "cancelled"
        assert fleet.world.checker.live()
        await until_it_holds_nothing(fleet)

    run_scenario(scenario)


def test_a_grant_that_was_never_reported_is_taken_back_when_its_worker_returns():
    async def scenario(fleet):
        agent, request = await ask_and_look_away(fleet)
        for socket in fleet.worker.process.sockets:
            socket.mute = True
        await until(fleet.world.checker.live)
        for socket in fleet.gateway.process.sockets:
            socket.reset()
        await remove_the_worker(fleet)
        await fleet.call("cancel_request", m.ById(request.id), agent)
        await until_it_holds_nothing(fleet)

    run_scenario(scenario)


def test_an_allocate_that_was_cut_short_is_taken_back_when_its_worker_returns():
    async def scenario(fleet):
        agent = HostedAgent(fleet.world, "ana")
        _, ask = fleet.ask(agent)
        allocating = asyncio.create_task(agent.allocate(ask))
        await until(lambda: fleet.gateway.disk.keys("placed"), every=0.001)
        await remove_the_worker(fleet)
        with pytest.raises(SimleaseError):
            await allocating
        await until_it_holds_nothing(fleet)

    run_scenario(scenario)


def test_a_grant_whose_reply_waited_for_the_store_is_not_shown_once_it_is_taken_back():
    async def scenario(fleet):
        agent, request = await ask_and_look_away(fleet)
        poll = asyncio.create_task(fleet.call("poll_request", m.PollRequest(request.id, 30), agent))
        await until(fleet.world.checker.live, every=0.0001)
        fleet.gateway.disk.stalled_until = fleet.world.timeline.now + 0.5
        await asyncio.sleep(0.1)
        await remove_the_worker(fleet)

        assert (await poll).request.state == "cancelled"
        await until_it_holds_nothing(fleet)

    run_scenario(scenario)
