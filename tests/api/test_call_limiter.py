"""The order in which expensive calls start, and the bounds on those that wait."""

import asyncio

import pytest
from support.waiting import eventually

from simlease.api.call_limiter import CallLimiter, Client, limited
from simlease.contract import limits
from simlease.contract.errors import SimleaseError
from simlease.contract.messages import ById
from simlease.contract.records import Caller

ANA, BO = Client("ana"), Client("bo")


class Calls:
    def __init__(self):
        self.limiter, self.started, self.may_end = CallLimiter(), [], asyncio.Event()

    def make(self, client, count=1):
        return [asyncio.create_task(self._call(client)) for _ in range(count)]

    async def _call(self, client):
        async with self.limiter.slot(client, "listing", "status"):
            self.started.append(client)
            await self.may_end.wait()


async def test_a_token_gets_every_second_turn_however_many_local_processes_call():
    calls = Calls()
    calls.may_end.set()
    local = [task for pid in range(20) for task in calls.make(Client("local", pid))]
    await asyncio.gather(*local, *calls.make(BO, 5))
    assert [client.principal for client in calls.started[:10]] == ["local", "bo"] * 5


async def test_only_the_call_past_the_bound_is_refused():
    calls = Calls()
    tasks = calls.make(ANA, 2)
    await eventually(lambda: len(calls.started) == 2)
    *waiting, surplus = calls.make(ANA, limits.WAITING_CALLS + 1)
    with pytest.raises(SimleaseError, match="2000 expensive calls") as refusal:
        await surplus
    assert (refusal.value.status, refusal.value.exit_code) == (429, 11)
    calls.may_end.set()
    await asyncio.gather(*tasks, *waiting, *calls.make(BO))


async def test_a_call_that_waits_too_long_is_refused(monkeypatch):
    calls = Calls()
    running = calls.make(ANA, 2)
    await eventually(lambda: len(calls.started) == 2)
    monkeypatch.setattr(limits, "QUEUED_CALL_SECONDS", 0.01)
    with pytest.raises(SimleaseError, match="kept this one waiting"):
        await calls.make(ANA)[0]
    calls.may_end.set()
    await asyncio.gather(*running)


@pytest.mark.parametrize("passes", range(8))
async def test_callers_that_hang_up_at_any_moment_give_their_turns_back(passes):
    calls = Calls()
    tasks = calls.make(ANA, 4)
    for _ in range(passes):
        await asyncio.sleep(0)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    calls.started.clear()
    tasks = calls.make(ANA, 2)
    await eventually(lambda: len(calls.started) == 2)
    calls.may_end.set()
    await asyncio.gather(*tasks)


async def test_calls_from_a_gateway_wait_their_turn_but_renewals_do_not():
    class Service:
        listing, may_end = [], asyncio.Event()

        async def list_files(self, caller, params):
            self.listing.append(caller.principal)
            await self.may_end.wait()

        async def renew(self, caller, params):
            return "renewed"

    service = limited(Service())
    ana, bo = (Caller(name, name, "agent", "token") for name in ("ana", "bo"))
    tasks = [asyncio.create_task(service.list_files(c, ById("x"))) for c in [ana] * 12 + [bo]]
    await eventually(lambda: len(Service.listing) >= 3)
    assert sorted(Service.listing) == ["ana", "ana", "bo"]
    assert await service.renew(ana, ById("x")) == "renewed"
    Service.may_end.set()
    await asyncio.gather(*tasks)
