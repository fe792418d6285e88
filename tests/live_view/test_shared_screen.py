"""The sharing of one source among subscribers, with no process."""

import asyncio
import contextlib
import itertools

import pytest
from support.waiting import eventually

from simlease.contract.errors import SimleaseError
from simlease.contract.screens import VIEWERS_PER_LEASE
from simlease.runtime.live_view import unpack
from simlease.runtime.shared_screen import SharedScreen

FAST = 1e6


class Camera:
    def __init__(self):
        self.starts = self.running = self.frames = 0

    async def __call__(self, screen):
        self.starts, self.running = self.starts + 1, self.running + 1
        try:
            for number in itertools.count():
                await screen.wanted()
                self.frames += 1
                screen.show(b"%d" % number)
        finally:
            self.running -= 1


async def test_subscribers_share_a_source_that_stops_with_the_last_and_starts_again():
    screen = SharedScreen(camera := Camera())
    async with screen.subscribe(FAST) as first:
        async with screen.subscribe(FAST) as second:
            assert await first.next_frame() == await second.next_frame()
        await first.next_frame()
        assert (camera.starts, camera.running) == (1, 1)
    await eventually(lambda: not camera.running)
    async with screen.subscribe(FAST) as third:
        assert (await third.next_frame()).jpeg == b"0"
    assert camera.starts == 2


async def test_a_slow_subscriber_gets_the_latest_frame_and_causes_none_to_be_made():
    screen = SharedScreen(camera := Camera())
    async with screen.subscribe(FAST) as quick, screen.subscribe(FAST) as slow:
        frames = [(await quick.next_frame()).jpeg for _ in range(50)]
        assert (await slow.next_frame()).jpeg == frames[-1] == b"49"
        assert camera.frames == 50


async def test_the_source_keeps_the_highest_rate_and_a_subscriber_its_own():
    screen = SharedScreen(camera := Camera())
    async with screen.subscribe(0.001) as rare:
        await rare.next_frame()
        waiting = asyncio.create_task(rare.next_frame())
        done, _ = await asyncio.wait([waiting], timeout=0.05)
        assert (done, camera.frames) == (set(), 1)
        async with screen.subscribe(FAST) as quick, asyncio.timeout(30):
            for _ in range(10):
                await quick.next_frame()
            await waiting
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(rare.next_frame(), 0.05)


async def test_closing_ends_subscriptions_and_the_source_and_refuses_newcomers():
    screen, ended = SharedScreen(camera := Camera()), SimleaseError("LEASE_ENDED", "Over.")
    async with screen.subscribe(FAST) as subscription:
        await subscription.next_frame()
        await screen.close(ended)
        assert camera.running == 0
        for wait in (subscription.next_frame, subscription.next_state):
            with pytest.raises(SimleaseError, match="Over"):
                await wait()
    with pytest.raises(SimleaseError, match="Over"):
        await screen.subscribe(FAST).__aenter__()


async def test_viewers_are_limited_but_do_not_crowd_out_a_recording():
    screen = SharedScreen(Camera())
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(screen.subscribe(FAST, is_viewer=False))
        for _ in range(VIEWERS_PER_LEASE):
            await stack.enter_async_context(screen.subscribe(FAST))
        with pytest.raises(SimleaseError, match="already has 64 viewers"):
            await stack.enter_async_context(screen.subscribe(FAST))
        recording = await stack.enter_async_context(screen.subscribe(FAST, is_viewer=False))
        assert await recording.next_frame()


async def test_messages_are_read_wherever_they_were_cut_and_a_huge_one_is_refused():
    async def chunks():
        for byte in b"\0\0\0\2ab\0\0\0\1c\x7f\0\0\0":
            yield bytes([byte])

    messages = unpack(chunks())
    assert [await anext(messages), await anext(messages)] == [b"ab", b"c"]
    with pytest.raises(ValueError, match="2130706432 bytes"):
        await anext(messages)
