"""Which of a command's checks wait for the journal, on a real pool and fleet with no processes."""

import asyncio
from types import SimpleNamespace

import pytest
from support.fleet_world import AGENT, FleetWorld
from support.waiting import eventually
from support.world import caller, fixed

from benchmarks.instant import InstantDriver
from simlease.contract.errors import SimleaseError
from simlease.contract.hosting import AskForHostedLease, HostCall, Live, ReplyHead, Unreachable
from simlease.contract.policy import Policy
from simlease.gateway.hosted import RelayedHostLink
from simlease.runtime.engine import Engine
from simlease.system.clocks import ListeningClock
from simlease.system.ledger import Ledger
from simlease.worker.hosted import LocalHostLink
from simlease.worker.runtime import WorkerRuntime

TTL_MS = 1_000


class Journal:
    """It starts empty. While `writing` is clear, nothing gets stored."""

    def __init__(self):
        self.writing, self.replaced = asyncio.Event(), False
        self.writing.set()

    def admit(self):
        if self.replaced:
            raise SimleaseError("DAEMON_STOPPING", "Another daemon has taken over.")

    def commit(self, changes, events=(), then=None):
        if then and self.writing.is_set():
            asyncio.get_running_loop().call_soon(then)

    async def settled(self):
        await self.writing.wait()

    def find(self, *_):
        return None

    def load(self, *_):
        return []


class Host:
    """It is its own daemon, and counts the calls that reach it."""

    calls = 0

    def open(self, *_):
        return self

    async def call(self, *_):
        self.calls += 1
        yield ReplyHead(200, {}, 2, b"ok")

    async def close(self):
        pass


async def started(work):
    """Its task, once it has had time for all that needs no write."""
    task = asyncio.create_task(work)
    for _ in range(20):
        await asyncio.sleep(0)
    return task


@pytest.fixture
async def worker(tmp_path):
    worker = SimpleNamespace(ms=0, journal=Journal(), host=Host())
    clock = ListeningClock(max_stall_ms=TTL_MS, source=lambda: worker.ms)
    runtime = WorkerRuntime(
        Policy(), worker.journal, clock, Ledger(tmp_path), lambda _: [InstantDriver(1)], tmp_path
    )
    await runtime.start()
    await runtime.drivers.first_reading(timeout=30)
    async with runtime.engine.transaction() as now:
        runtime.pool.ask(AGENT, AskForHostedLease("board", lease_id="mine", ttl_ms=TTL_MS), now)
    await eventually(lambda: runtime.pool.leases)
    link, call = LocalHostLink(runtime, worker.host), HostCall(id="mine", method="GET", path="/")
    worker.runtime, worker.relay = runtime, lambda who=AGENT: link.relay(who, call)
    yield worker
    worker.journal.replaced = False
    worker.journal.writing.set()
    await runtime.stop()


async def test_no_call_reaches_a_daemon_before_its_grant_is_stored(worker):
    worker.journal.writing.clear()
    calls = [await started(worker.relay()) for _ in range(2)]
    assert worker.host.calls == 0
    worker.journal.writing.set()
    assert [reply.whole for reply in await asyncio.gather(*calls)] == [b"ok", b"ok"]


async def test_a_later_call_waits_for_no_write_until_the_deadline(worker):
    await worker.relay()
    worker.journal.writing.clear()
    worker.ms = TTL_MS - 1
    call = await started(worker.relay())
    assert call.result().whole == b"ok"


@pytest.mark.parametrize(
    ("cause", "code"),
    [("expired", "LEASE_ENDED"), ("released", "LEASE_ENDED"), ("stranger", "FORBIDDEN")],
)
async def test_a_refused_call_reaches_no_daemon_and_is_told_once_that_is_stored(
    worker, cause, code
):
    await worker.relay()
    worker.journal.writing.clear()
    if cause == "expired":
        worker.ms = TTL_MS
    elif cause == "released":
        with worker.runtime.engine.deferred() as now:
            worker.runtime.pool.end_lease("mine", "released", now)
    call = await started(worker.relay(caller("other") if cause == "stranger" else AGENT))
    assert not call.done()
    worker.journal.writing.set()
    with pytest.raises(SimleaseError) as refused:
        await call
    assert (refused.value.code, worker.host.calls) == (code, 1)


async def test_a_worker_that_was_replaced_relays_nothing(worker):
    await worker.relay()
    worker.journal.replaced = True
    with pytest.raises(SimleaseError, match="taken over"):
        await worker.relay()
    assert worker.host.calls == 1


async def test_a_gateway_waits_for_its_writes_unless_the_lease_is_live_and_the_callers():
    world, journal = FleetWorld(), Journal()
    machine = world.add("wrk_a", board=fixed("b1"))
    lease_id = world.take("board").lease.id
    engine = Engine(world.fleet, journal, ListeningClock(source=lambda: 0), lambda _: None)
    link = RelayedHostLink(world.fleet, SimpleNamespace(engine=engine), journal)
    journal.writing.clear()

    own = await started(link.lease_status(AGENT, lease_id))
    assert isinstance(own.result(), Live)
    foreign = await started(link.lease_status(caller("other"), lease_id))
    journal.replaced = True
    with pytest.raises(SimleaseError, match="taken over"):
        await link.lease_status(AGENT, lease_id)
    journal.replaced = False
    world.cut(machine)
    away = await started(link.lease_status(AGENT, lease_id))
    assert not foreign.done()
    assert not away.done()

    journal.writing.set()
    assert await foreign == "foreign"
    assert isinstance(await away, Unreachable)
