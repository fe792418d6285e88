"""A gateway's start, stop and journal in one process, where a step can be held or cut short."""

import asyncio
import contextlib
import time

import pytest

from simlease.authority import LocalClaim, Released
from simlease.config.settings import EventLog
from simlease.contract.errors import SimleaseError
from simlease.contract.events import PendingEvent
from simlease.contract.journal import Change
from simlease.storage.failover import Failover, require_own_state
from simlease.storage.schema import MIGRATIONS
from simlease.storage.sqlite_journal import SqliteJournal


@pytest.fixture
async def homes(tmp_path):
    async with contextlib.AsyncExitStack() as stack:

        async def home(name, *tokens):
            claim = await LocalClaim.take(str(tmp_path / name), migrations=MIGRATIONS)
            local = SqliteJournal(await stack.enter_async_context(claim), EventLog())
            if tokens:
                local.commit([Change("gateway", "id", name), *map(token, tokens)])
            await local.settled()
            return local

        yield home


def token(name):
    return Change("token", name, name)


class Run:
    """One start of a gateway."""

    def __init__(self, local, store, ttl_ms=600_000):
        self.stop, self.standing_by = asyncio.Event(), asyncio.Event()
        self._journal = asyncio.get_running_loop().create_future()
        failover = Failover(local, 1, self._stand_by, self._serve, self.stop.wait)
        self.task = asyncio.create_task(failover.run(store, ttl_ms))

    async def journal(self):
        await asyncio.wait([self._journal, self.task], timeout=10, return_when="FIRST_COMPLETED")
        return self.task.result() if self.task.done() else self._journal.result()

    async def end(self):
        self.stop.set()
        return await asyncio.wait_for(self.task, 8)

    async def _stand_by(self):
        self.standing_by.set()

    async def _serve(self, journal, epoch, until):
        self._journal.set_result(journal)
        await until()


@contextlib.contextmanager
def hanging(store, method, part):
    """Such a call takes effect, and never returns."""
    real, reached = getattr(store, method), asyncio.Event()

    async def call(key, *arguments):
        result = await real(key, *arguments)
        if part in key:
            reached.set()
            await asyncio.Future()
        return result

    setattr(store, method, call)
    yield reached
    setattr(store, method, real)


async def interrupt(local, store, method="put", part=".snapshot"):
    with hanging(store, method, part) as reached:
        run = Run(local, store)
        await asyncio.wait_for(reached.wait(), 10)
        await run.end()


@pytest.mark.parametrize(
    "step", [("swap", "probes/"), ("get", "nodes/"), ("swap", "owner.json"), ("put", ".snapshot")]
)
async def test_a_start_that_hangs_can_be_stopped_and_the_next_moves_the_state(homes, store, step):
    local, before = await homes("a", "t1"), asyncio.all_tasks()
    await interrupt(local, store, *step)
    assert asyncio.all_tasks() <= before
    run = Run(local, store)
    assert (await run.journal()).load("token", str) == ["t1"]
    assert local.load("token", str) == []
    assert isinstance(await run.end(), Released)


async def test_the_stale_copy_of_an_interrupted_move_never_replaces_newer_state(homes, store):
    local = await homes("a", "t1")
    await interrupt(local, store)
    require_own_state(local)
    local.commit([token("t2")])
    await local.settled()
    for _ in range(2):
        with pytest.raises(SimleaseError, match="does not hold"):
            await Run(local, store).journal()
        await local.settled()
    assert local.load("token", str) == ["t1", "t2"]


async def test_a_gateway_stands_by_if_another_finished_its_interrupted_move(homes, store):
    local = await homes("a", "t1")
    await interrupt(local, store)
    other = Run(await homes("b"), store)
    (await other.journal()).commit([token("t2")])
    run = Run(local, store)
    await asyncio.wait_for(run.standing_by.wait(), 10)
    await other.end()
    assert (await run.journal()).load("token", str) == ["t1", "t2"]
    await run.end()


async def test_an_event_with_no_write_is_stored_once_the_journal_has_settled(homes, store):
    run = Run(await homes("a"), store)
    journal = await run.journal()
    journal.commit((), [PendingEvent("daemon.woke", {})])
    await journal.settled()
    assert [event.event for event in journal.history(limit=9)] == ["daemon.woke"]
    await run.end()


async def test_a_thawed_gateway_acts_on_nothing_before_its_timer_has_run(homes, store):
    run, acted = Run(await homes("a"), store, ttl_ms=900), []
    journal = await run.journal()
    time.sleep(0.95)  # noqa: ASYNC251 - The freeze itself: no timer runs meanwhile.
    journal.commit((), then=lambda: acted.append("dispatched"))
    assert "not renewed" in str((await run.task).cause)
    assert acted == []
