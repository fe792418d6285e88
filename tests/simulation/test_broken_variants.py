"""Each check catches a product that was broken on purpose."""

import asyncio
import contextlib
import math

import pytest
from support.simulation.agents import Agent, Client
from support.simulation.checker import CHECKS, Violation
from support.simulation.devices import CREATED
from support.simulation.scripted import run_scenario
from support.simulation.streams import Holder
from support.simulation.world import simulate, until

from simlease.authority import Gate, NodeLease
from simlease.authority._cell_log import CellLog
from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError, lease_ended
from simlease.gateway.fleet.fleet import Fleet
from simlease.gateway.forwarding import Forwarder
from simlease.runtime.engine import Engine
from simlease.system.clocks import ListeningClock
from simlease.system.tasks import Tasks
from simlease.worker.pool.lifecycle import Lifecycle
from simlease.worker.pool.plan import Plan
from simlease.worker.resources import LeaseResources, ResourceTracker
from simlease.worker.streams import Stream, Streams
from simlease.worker.uplink_session import UplinkSession


def take_a_failed_reset_for_a_good_one(self, device, cause, now, real=Lifecycle.failed):
    if device.step == "reset":
        return self.finished(device, device.handle, now)
    return real(self, device, cause, now)


async def answer_before_the_write_is_stored(self, *_):
    self._commit(self.now())


def count_time_asleep(self, real=ListeningClock.now):
    real(self)
    asleep = self.take_skipped()
    self._reading += asleep
    self._limit += asleep
    return self._reading


def carry_on_past_a_failed_write(self, log, real=Gate.__init__, **options):
    async def append(payloads, real=log.append):
        with contextlib.suppress(Exception):
            await real(payloads)

    log.append = append
    real(self, log, **options)


async def take_silence_for_an_ending(self, operation, caller, lease_id, real=Forwarder._route):
    try:
        return await real(self, operation, caller, lease_id)
    except SimleaseError as error:
        raise lease_ended(lease_id, None) if error.status == 503 else error from None


async def reset_without_waiting_for_the_holder_to_be_gone(self, fence):
    self.end_soon(fence)


def forget_a_request_whose_dispatch_was_lost(self, dispatch):
    self._dispatches.close(dispatch)


def keep_a_recalled_dispatch(self, dispatch_id):
    pass


def leave_a_task_behind_each_link(self, gateway_id, send, real=UplinkSession.connected):
    self._runtime._tasks.start(self._keep_offers_fresh())
    return real(self, gateway_id, send)


def cut_a_holder_off_twice_at_once(self, fence, real=ResourceTracker.end_soon):
    self._ending.pop(fence, None)
    return real(self, fence)


def grant_a_ready_device_whatever_its_setup(self, *args, answering, setup=None, real=Plan._ready):
    return real(self, *args, answering=answering)


async def drop_what_the_window_has_no_room_for(self, data):
    self.state.write(data)
    self.notify()


def give_a_stream_up_at_its_holders_next_call(self):
    for key in list(self._detached):
        self._drop(key)


async def write_without_waiting_for_room(self, data):
    self.state._unacknowledged += data
    self.state._written += len(data)
    self.notify()


async def leave_streams_running_after_the_lease(self, *args, real=LeaseResources.close):
    self.streams, self._tunnels = Streams(), Tasks()
    await real(self, *args)


VARIANTS = [
    ("holder", Lifecycle, "failed", take_a_failed_reset_for_a_good_one),
    ("lost", Engine, "__aexit__", answer_before_the_write_is_stored),
    ("fence", Gate, "__init__", carry_on_past_a_failed_write),
    ("ended", Forwarder, "_route", take_silence_for_an_ending),
    ("reach", ResourceTracker, "end", reset_without_waiting_for_the_holder_to_be_gone),
    ("reach", LeaseResources, "close", leave_streams_running_after_the_lease),
    ("setup", Plan, "_ready", grant_a_ready_device_whatever_its_setup),
    ("bytes", Stream, "write", drop_what_the_window_has_no_room_for),
    ("resume", Streams, "holder_called", give_a_stream_up_at_its_holders_next_call),
    ("window", Stream, "write", write_without_waiting_for_room),
    ("served", Fleet, "_lost", forget_a_request_whose_dispatch_was_lost),
    ("left", Fleet, "abandon_confirmed", keep_a_recalled_dispatch),
    ("left", UplinkSession, "connected", leave_a_task_behind_each_link),
    ("error", ResourceTracker, "end_soon", cut_a_holder_off_twice_at_once),
]


@pytest.mark.parametrize(
    ("check", "owner", "name", "broken"), VARIANTS, ids=[each[3].__name__ for each in VARIANTS]
)
def test_a_broken_variant_is_caught(monkeypatch, check, owner, name, broken):
    monkeypatch.setattr(owner, name, broken)
    for seed in range(1, 1_000):
        violation = simulate(seed).violation
        if violation and violation.check == check:
            assert str(violation).endswith(f"scripts/simulate --seed {seed} --trace")
            return
    pytest.fail(f"no seed broke '{CHECKS[check]}'")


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
    monkeypatch.setattr(ListeningClock, "now", count_time_asleep)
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


def test_every_check_has_a_broken_variant():
    assert {check for check, *_ in VARIANTS} == CHECKS.keys()
