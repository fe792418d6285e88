"""A holder's work ends with its lease, and with nothing else."""

import asyncio

import pytest

from simlease.contract import limits
from simlease.contract.errors import SimleaseError, lease_ended
from simlease.worker.resources import LeaseResources


class Work:
    def __init__(self):
        self.begun, self.may_finish = asyncio.Event(), asyncio.Event()
        self.cleaned_up = False

    async def forever(self):
        self.begun.set()
        try:
            await asyncio.Event().wait()
        finally:
            await self.may_finish.wait()
            self.cleaned_up = True


@pytest.fixture
def holding():
    return LeaseResources(None, None, lambda: lease_ended("l", "expired"))


async def started(holding):
    work = Work()
    caller = asyncio.create_task(holding.run(work.forever()))
    await work.begun.wait()
    return work, caller


async def test_the_end_of_the_lease_waits_for_the_work_and_tells_its_caller_why(holding):
    work, caller = await started(holding)
    closing = [asyncio.create_task(holding.close()) for _ in range(2)]
    for _ in range(20):
        await asyncio.sleep(0)
    assert not any(each.done() for each in closing)
    work.may_finish.set()
    await asyncio.gather(*closing)
    assert work.cleaned_up
    with pytest.raises(SimleaseError, match="expired"):
        await caller
    assert caller.cancelling() == 0
    with pytest.raises(SimleaseError, match="expired"):
        await holding.run(Work().forever())


@pytest.mark.parametrize("lease_ends_too", [False, True])
async def test_a_caller_that_hangs_up_stays_cancelled(holding, lease_ends_too):
    work, caller = await started(holding)
    work.may_finish.set()
    caller.cancel()
    if lease_ends_too:
        await holding.close()
    await asyncio.wait([caller])
    assert caller.cancelled()
    assert work.cleaned_up


async def test_work_past_the_limit_is_refused_until_some_has_ended(holding):
    running = [await started(holding) for _ in range(limits.COMMANDS_PER_LEASE)]
    with pytest.raises(SimleaseError, match="already has 64"):
        await holding.run(asyncio.sleep(0))
    for work, caller in running:
        work.may_finish.set()
        caller.cancel()
    await asyncio.wait([caller for _, caller in running])
    assert await holding.run(asyncio.sleep(0, "ran")) == "ran"
