"""A bug in one of a node's background tasks fences the node, and is named."""

import asyncio

import pytest
from support.cell_writer import Notes

from simlease.authority import Fenced, hold_node


@pytest.mark.parametrize(
    ("task", "method"),
    [("node renewal", "swap"), ("probe sweep", "keys"), ("cell compaction", "keys")],
)
async def test_an_unexpected_exception_in_a_background_task_fences_the_node(store, task, method):
    real = getattr(store, method)

    async def broken(*arguments):
        if asyncio.current_task().get_name() == task:
            raise KeyError("a bug")
        return await real(*arguments)

    async def holder(lease):
        if task == "cell compaction":
            await lease.claim("notes", Notes)
        return await asyncio.wait_for(lease.ended(), 15)

    setattr(store, method, broken)
    ending = await hold_node(store, "node", holder, ttl_ms=3000)
    assert isinstance(ending, Fenced)
    assert f"the {task} failed: KeyError('a bug')" in str(ending.cause)
