"""A holder takes an orderly close for the end of its stream, so only the end may close that way."""

import asyncio
import contextlib

import pytest

from simlease.contract.errors import SimleaseError
from simlease.worker.streams import Streams


async def silence():
    yield await asyncio.Future()


async def answer_and_go_on_reading(stream):
    stream.write_end()
    async for _ in stream.chunks():
        pass


async def test_a_connection_that_a_late_attempt_replaces_ends_with_an_error():
    async with contextlib.AsyncExitStack() as stack, asyncio.timeout(5):
        streams = Streams()
        stack.push_async_callback(streams.close)
        in_use, late = (
            streams.attach(("ana", "s"), answer_and_go_on_reading, silence()) for _ in range(2)
        )
        for connection in (in_use, late):
            stack.push_async_callback(connection.aclose)
            await anext(connection)
        with pytest.raises(SimleaseError, match="newer connection"):
            await anext(in_use)
