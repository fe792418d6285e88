"""Two links across a slow wire with a buffer of any size, in virtual time."""

import asyncio
import base64
import contextlib
import functools
import selectors
from collections import Counter
from types import SimpleNamespace

import msgspec
import pytest
from aiohttp import WSMsgType

from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.fleet import EventBatch
from simlease.contract.hosting import HostCall
from simlease.contract.records import Caller, LeaseFile
from simlease.uplink.calls import Remote, answer_call
from simlease.uplink.frames import Kind, pack, pack_batch, unpack
from simlease.uplink.link import Link

ANA, BO = (Caller(name, name, "agent", "token") for name in ("ana", "bo"))
FAST = 1e9


class SkippingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert self.now < 3600, "the test would never end"
        self.now += timeout
        return []


def in_virtual_time(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        selector = SkippingSelector()
        loop = asyncio.SelectorEventLoop(selector)
        loop.time = lambda: selector.now
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(test(*args, **kwargs))

    return run


def now():
    return asyncio.get_running_loop().time()


class End:
    """Takes whatever is written at once, as a proxy with a large buffer does."""

    def __init__(self, rate, latency, old_peer):
        self.rate, self.latency, self._old_peer = rate, latency, old_peer
        self.incoming = asyncio.Queue()
        self.messages = 0
        self._free_at = 0

    async def __aiter__(self):
        while True:
            yield await self.incoming.get()

    async def send_bytes(self, data):
        if self._old_peer:
            sent = list(unpack(data))
            assert all(frame.kind <= Kind.BATCH for frame in sent), "0.1.0 would ignore it"
            assert all(len(f.payload) <= 1 << 20 for f in sent if f.kind == Kind.DATA)
            data = pack_batch([pack(k, c, b"" if k == Kind.PING else p) for k, c, p in sent])
        self._send(WSMsgType.BINARY, data)

    async def ping(self, message):
        self._send(WSMsgType.PING, message)

    async def pong(self, message):
        self._send(WSMsgType.PONG, message)

    def _send(self, kind, data):
        self.messages += 1
        self._free_at = max(self._free_at, now()) + (len(data) + 6) / self.rate
        arrive = self.other.incoming.put_nowait
        message = SimpleNamespace(type=kind, data=data)
        asyncio.get_running_loop().call_at(self._free_at + self.latency, arrive, message)

    def get_extra_info(self, name, default=None):
        return default


async def endless():
    while True:
        yield bytes(256 << 10)


class Worker:
    def __init__(self):
        self.received = Counter()
        """Bytes of bodies, by lease."""

    async def renew(self, caller, params):
        return "r" * 1500  # With its report, that is what a renewal takes.

    async def exec(self, caller, params):
        while True:
            yield m.Frame("output", m.Output("stdout", "x" * 2000))
            await asyncio.sleep(0.002)

    async def get_file(self, caller, params):
        return m.Blob(endless())

    async def put_file(self, caller, params, body):
        async for chunk in body.chunks:
            self.received[params.id] += len(chunk)

    async def list_files(self, caller, params):
        return m.Files([LeaseFile("f" * 1000, 1)] * 3000)

    async def relay(self, caller, params):
        return m.Blob.of(bytes(4000), m.BYTES)

    async def relay_events(self, caller, params):
        while True:
            yield m.Frame("events", EventBatch(0, ["e" * 300] * 200))


class Pair(contextlib.AbstractAsyncContextManager):
    def __init__(self, up=FAST, down=FAST, latency=0.02, old_peer=False):
        near, self.far = End(down, latency, old_peer), End(up, latency, old_peer)
        near.other, self.far.other = self.far, near
        self.worker, self.remote, link = Worker(), Remote(Link(near)), Link(self.far)
        self.received = self.worker.received
        self.serve = functools.partial(answer_call, functools.partial(getattr, self.worker))
        self.tasks = [
            asyncio.create_task(self.remote.link.run()),
            asyncio.create_task(link.run(serve=lambda *call: self.serve(*call))),
        ]

    async def __aenter__(self):
        await asyncio.sleep(1)
        return self

    async def __aexit__(self, *_):
        for task in self.tasks:
            task.cancel()
        await asyncio.wait(self.tasks)

    def start(self, load, count=1, caller=ANA, lease="a"):
        self.tasks += [asyncio.create_task(load(self, caller, lease)) for _ in range(count)]

    async def slowest_renewal(self, seconds, caller=BO):
        slowest, end = 0, now() + seconds
        while (began := now()) < end:
            await self.remote.tell("renew", caller, m.Renew("b"))
            slowest = max(slowest, now() - began)
            await asyncio.sleep(0.7)
        assert not [task for task in self.tasks if task.done()], "a link or a load has ended"
        return slowest


async def printing(pair, caller, lease):
    async for _ in pair.remote.frames("exec", caller, m.Exec(lease, "sh", [])):
        pass


async def downloading(pair, caller, lease):
    async for chunk in (await pair.remote.blob("get_file", caller, m.ByFile(lease, "f"))).chunks:
        pair.received[lease] += len(chunk)


async def uploading(pair, caller, lease):
    await pair.remote.ask("put_file", caller, m.PutFile(lease, "f"), LeaseFile, m.Blob(endless()))


async def listing(pair, caller, lease):
    while True:
        await pair.remote.tell("list_files", caller, m.ById(lease))


async def relaying(pair, caller, lease, size=3000):
    while True:
        call = HostCall(id=lease, method="POST", path="/rpc", rpc={"text": "t" * size})
        await pair.remote.blob("relay", caller, call)


async def relaying_large_calls(pair, caller, lease):
    await relaying(pair, caller, lease, 900_000)


async def following_events(pair, caller, lease):
    async for _ in pair.remote.frames("relay_events", caller, m.FollowEvents()):
        pass


async def renewing(pair, caller, lease):
    while True:
        await pair.remote.ask("renew", caller, m.Renew(lease), str)


STREAMS = [printing, downloading, uploading, relaying]


@pytest.mark.parametrize("rate", [125_000, 16_000])
@pytest.mark.parametrize("load", [*STREAMS, listing, relaying_large_calls, following_events])
@in_virtual_time
async def test_no_load_holds_up_a_renewal_even_of_the_same_token(load, rate):
    async with Pair(rate, rate) as pair:
        pair.start(load, 10)
        assert await pair.slowest_renewal(25, ANA) < (0.5 if rate > 100_000 else 1)


@in_virtual_time
async def test_a_flood_of_one_leases_renewals_does_not_hold_up_those_of_another():
    async with Pair(16_000) as pair:
        pair.start(renewing, 200)
        assert await pair.slowest_renewal(10) < 1


@pytest.mark.parametrize("load", STREAMS)
@in_virtual_time
async def test_streams_are_paced_by_pongs_for_a_peer_that_knows_no_marks(load):
    async with Pair(16_000, 16_000, old_peer=True) as pair:
        pair.start(load, 10)
        assert await pair.slowest_renewal(25) < 1


@in_virtual_time
async def test_data_flows_to_a_peer_that_knows_no_marks_even_if_pings_are_dropped():
    async def dropped(message):
        pass

    async with Pair(1e6, old_peer=True) as pair:
        pair.far.ping = dropped
        pair.start(downloading)
        await asyncio.sleep(20)
        assert pair.received["a"] > 10e6


@in_virtual_time
async def test_the_delay_does_not_creep_up_under_a_long_load():
    async with Pair(125_000) as pair:
        pair.start(downloading)
        assert await pair.slowest_renewal(300) < 0.4
        assert pair.received["a"] > 0.9 * 300 * 125_000


@in_virtual_time
async def test_a_link_that_became_slow_while_it_was_idle_is_not_flooded():
    async with Pair(10e6) as pair:
        pair.start(downloading)
        await asyncio.sleep(2)
        pair.tasks.pop().cancel()
        await asyncio.sleep(25)
        pair.far.rate = 16_000
        pair.start(downloading)
        assert await pair.slowest_renewal(10) < 1


@in_virtual_time
async def test_a_route_that_becomes_longer_is_soon_filled_again():
    async with Pair(1e6) as pair:
        pair.start(downloading)
        await asyncio.sleep(5)
        pair.far.latency += 0.2
        await asyncio.sleep(20)
        before = pair.received["a"]
        await asyncio.sleep(10)
        assert pair.received["a"] - before > 0.85 * 10 * 1e6


@pytest.mark.parametrize(("rate", "latency"), [(100e6, 0.001), (10e6, 0.02), (2e6, 0.15)])
@in_virtual_time
async def test_one_stream_fills_a_fast_link(rate, latency):
    async with Pair(down=rate, latency=latency) as pair:
        pair.start(uploading)
        await asyncio.sleep(30 * latency)
        before = pair.received["a"]
        await asyncio.sleep(100 * latency)
        assert pair.received["a"] - before > 0.85 * rate * 100 * latency


@in_virtual_time
async def test_a_full_slow_direction_leaves_the_fast_one_most_of_its_speed():
    async with Pair(up=16_000, down=1e6) as pair:
        pair.start(printing)
        pair.start(uploading, caller=BO, lease="b")
        assert await pair.slowest_renewal(30) < 1
        assert pair.received["b"] > 0.5 * 30 * 1e6  # Acknowledgements come late, and in bursts.


@in_virtual_time
async def test_tokens_and_then_leases_share_the_link_however_many_streams_they_open():
    async with Pair(125_000) as pair:
        pair.start(downloading, 40, ANA, "many")
        pair.start(downloading, 1, ANA, "one")
        pair.start(downloading, 1, BO, "other")
        await asyncio.sleep(30)
        shares = {lease: size / pair.received.total() for lease, size in pair.received.items()}
        assert shares == pytest.approx({"many": 0.25, "one": 0.25, "other": 0.5}, abs=0.05)


@in_virtual_time
async def test_an_answer_that_takes_minutes_to_cross_arrives_whole():
    async with Pair(16_000) as pair:
        answer = await pair.remote.ask("list_files", ANA, m.ById("a"), m.Files)
        assert answer == await pair.worker.list_files(ANA, None)
        assert now() > 180


@in_virtual_time
async def test_an_answer_that_nobody_waits_for_any_more_is_not_sent():
    async with Pair(16_000) as pair:
        pair.start(listing)
        await asyncio.sleep(2)
        pair.tasks.pop().cancel()
        await asyncio.sleep(1)
        before = pair.far.messages
        await asyncio.sleep(3)
        assert pair.far.messages - before <= 1  # A keepalive.


@in_virtual_time
async def test_a_token_that_asks_for_more_than_the_link_can_hold_is_refused_alone():
    async def list_files(caller, params):
        return "f" * (8 << 20)

    async with Pair(16_000) as pair:
        pair.worker.list_files = list_files
        pair.start(listing, 20)
        await asyncio.sleep(1)
        pair.start(listing, 1, BO, "b")
        await asyncio.sleep(20)
        gateway, worker, *anas, bos = pair.tasks
        refusals = [task.exception().message for task in anas if task.done()]
        assert set(refusals) <= {"The link to that worker is overloaded."}
        assert [task.done() for task in (gateway, worker, bos)] == [False] * 3


@in_virtual_time
async def test_small_calls_cost_hardly_more_than_one_message_each_way():
    async def delete_file(caller, params):
        return None

    async with Pair(latency=0.001) as pair:
        pair.worker.delete_file = delete_file
        for _ in range(200):
            await pair.remote.tell("delete_file", ANA, m.ByFile("a", "f"))
        assert pair.far.messages + pair.far.other.messages < 2.1 * 200


@pytest.mark.parametrize("old_peer", [False, True])
@pytest.mark.parametrize("encoding", [None, "base64"])
@in_virtual_time
async def test_one_chunk_of_output_over_a_mebibyte_arrives_whole(encoding, old_peer):
    data = b"\0" * (1 << 20) if encoding is None else bytes(range(256)) * 4097
    chunk = data.decode() if encoding is None else base64.b64encode(data).decode()

    async def print_once(caller, params):
        yield m.Frame("output", m.Output("stdout", chunk, encoding))

    async with Pair(old_peer=old_peer) as pair:
        pair.worker.exec = print_once
        frames = pair.remote.frames("exec", ANA, m.Exec("a", "sh", []))
        pieces = [msgspec.json.decode(f.data, type=m.Output).chunk async for f in frames]
        assert b"".join(map(base64.b64decode if encoding else str.encode, pieces)) == data


@in_virtual_time
async def test_a_call_that_fails_unexpectedly_ends_its_link_and_not_the_daemon():
    async def serve(channel, payload):
        raise KeyError

    fatal = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: fatal.append(context))
    async with Pair() as pair:
        pair.serve = serve
        with pytest.raises(SimleaseError, match="not connected"):
            await pair.remote.tell("renew", ANA, m.Renew("a"))
        assert "failed unexpectedly (KeyError)" in pair.tasks[1].result()
    assert fatal == []
