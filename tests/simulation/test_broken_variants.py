"""Each check catches a product that was broken on purpose."""

import asyncio
import contextlib
import itertools
import json
import math

import pytest
from msgspec.structs import replace
from support.simulation.agents import LONG_TTL, Agent, Client
from support.simulation.checker import CHECKS, Violation
from support.simulation.devices import CREATED
from support.simulation.group_agents import GroupAgent
from support.simulation.scripted import run_scenario
from support.simulation.streams import Holder
from support.simulation.world import GROUPS_EVERY, RUSH_EVERY, all_finish, simulate, until

from simlease.authority import Gate, NodeLease
from simlease.authority._cell_log import CellLog
from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError, lease_ended
from simlease.core import order, queue
from simlease.core.placement import Blocked
from simlease.core.teams import Teams
from simlease.gateway.fleet.fleet import Fleet
from simlease.gateway.fleet.placement import WorkerPlacement
from simlease.gateway.forwarding import Forwarder
from simlease.runtime import request_service
from simlease.runtime.engine import Engine
from simlease.system.clocks import ListeningClock
from simlease.system.tasks import Tasks
from simlease.worker.pool.leases import Leases
from simlease.worker.pool.lifecycle import Lifecycle
from simlease.worker.pool.placement import DevicePlacement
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


def show_the_members_that_are_left(each, lease_ids, real=request_service.group_view):
    return real([one for one in each if one.lease] or each, lease_ids)


def list_each_member_as_it_is_granted(self, worker, report, now, real=Fleet._lease_reported):
    dispatch = self._dispatches.find(worker, report.lease.request_id)
    if dispatch and not dispatch.abandoned and dispatch.member is not None:
        self._leases.put(worker, report, self._requests.by_id[dispatch.request_id].owner, now)
    real(self, worker, report, now)


def leave_the_granted_members_of_a_failed_group(self, request):
    for dispatch in self._dispatches.of(request.id):
        is_granted = dispatch.id in self._dispatches.granted
        (self._dispatches.close if is_granted else self._dispatches.abandon)(dispatch)


def keep_what_was_set_aside_from_groups_ahead(self, group, now, real=DevicePlacement._plan_group):
    kept = vars(self).setdefault("kept", {})
    others = self._requests.waiting - {group.id}
    self._plan._claimed |= {device for device, request in kept.items() if request in others}
    answer = real(self, group, now)
    if isinstance(answer, Blocked) and answer.set_aside:
        kept |= {a.device.id: group.id for a in answer.set_aside.actions if a and a.device}
    return answer


def set_nothing_aside_for_a_group(self, group, now, real=WorkerPlacement._plan_group):
    before = dict(self._partly_set_aside)
    answer = real(self, group, now)
    self._partly_set_aside = before
    return answer


def never_let_waiting_make_up_for_priority(request, step_ms):
    return order.rank(request, 1_000 * step_ms)


def count_a_group_as_one_device(self, request, real=Teams.is_at_limit):
    return real(self, replace(request, others=()))


def count_only_what_workers_have_granted(self, key, holder, platform, real=Teams.began):
    if not key.startswith("req_"):
        real(self, key, holder, platform)


def renew_past_the_limit(self, lease, ttl_ms, now, real=Leases.renew):
    return real(self, replace(lease, hold_until=None), ttl_ms, now)


def give_no_warning(self, lease_id, now):
    pass


VARIANTS = [
    ("holder", Lifecycle, "failed", take_a_failed_reset_for_a_good_one),
    ("lost", Engine, "__aexit__", answer_before_the_write_is_stored),
    ("ended", Forwarder, "_route", take_silence_for_an_ending),
    ("reach", LeaseResources, "close", leave_streams_running_after_the_lease),
    ("setup", Plan, "_ready", grant_a_ready_device_whatever_its_setup),
    ("bytes", Stream, "write", drop_what_the_window_has_no_room_for),
    ("resume", Streams, "holder_called", give_a_stream_up_at_its_holders_next_call),
    ("window", Stream, "write", write_without_waiting_for_room),
    ("partial", Fleet, "_lease_reported", list_each_member_as_it_is_granted),
    ("limit", Teams, "began", count_only_what_workers_have_granted),
    ("hold", Leases, "_warn", give_no_warning),
    ("hold", Leases, "renew", renew_past_the_limit),
    ("starved", WorkerPlacement, "_plan_group", set_nothing_aside_for_a_group),
    ("starved", queue, "rank", never_let_waiting_make_up_for_priority),
    ("left", Fleet, "abandon_confirmed", keep_a_recalled_dispatch),
    ("left", UplinkSession, "connected", leave_a_task_behind_each_link),
    ("error", ResourceTracker, "end_soon", cut_a_holder_off_twice_at_once),
]


def likely_seeds(check):
    """Those in which the check has most to judge."""
    if step := {"starved": RUSH_EVERY, "partial": GROUPS_EVERY, "limit": GROUPS_EVERY}.get(check):
        return itertools.count(step, step)
    return (seed for seed in itertools.count(1) if seed % RUSH_EVERY and seed % GROUPS_EVERY)


@pytest.mark.parametrize(
    ("check", "owner", "name", "broken"), VARIANTS, ids=[each[3].__name__ for each in VARIANTS]
)
def test_a_broken_variant_is_caught(monkeypatch, check, owner, name, broken):
    monkeypatch.setattr(owner, name, broken)
    for seed in itertools.islice(likely_seeds(check), 1_000):
        violation = simulate(seed).violation
        if violation and violation.check == check:
            assert str(violation).endswith(f"scripts/simulate --seed {seed} --trace")
            return
    pytest.fail(f"no seed broke '{CHECKS[check]}'")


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


RARE_VARIANTS = {
    a_disk_fills_between_renewals: ("fence", Gate, "__init__", carry_on_past_a_failed_write),
    holders_leave_programs_on_their_devices: (
        ("reach", ResourceTracker, "end", reset_without_waiting_for_the_holder_to_be_gone)
    ),
    a_dispatch_is_lost_with_its_link: (
        ("served", Fleet, "_lost", forget_a_request_whose_dispatch_was_lost)
    ),
    a_member_ends_before_the_grant_is_read: (
        ("partial", request_service, "group_view", show_the_members_that_are_left)
    ),
    a_group_is_cancelled_when_one_member_is_ready: (
        ("partial", WorkerPlacement, "withdraw", leave_the_granted_members_of_a_failed_group)
    ),
    a_team_with_one_place_left_asks_for_two: (
        ("limit", Teams, "is_at_limit", count_a_group_as_one_device)
    ),
    an_urgent_group_passes_one_that_has_a_device_set_aside: (
        ("deadlock", DevicePlacement, "_plan_group", keep_what_was_set_aside_from_groups_ahead)
    ),
}
"""Seeds catch these too, but it may take dozens or hundreds."""


@pytest.mark.parametrize("scenario", RARE_VARIANTS, ids=lambda s: RARE_VARIANTS[s][3].__name__)
def test_a_broken_variant_is_caught_in_the_history_that_shows_it(monkeypatch, scenario):
    check, *patch = RARE_VARIANTS[scenario]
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
    assert {check for check, *_ in [*VARIANTS, *RARE_VARIANTS.values()]} == CHECKS.keys()
