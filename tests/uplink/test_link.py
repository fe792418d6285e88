"""Credit, order and cancellation, on two links that are joined in memory."""

import asyncio
import gc
from types import SimpleNamespace

import pytest
from aiohttp import WSMsgType
from support.waiting import eventually

from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.fleet import CaptureBaseline
from simlease.contract.records import LOCAL, LeaseFile
from simlease.uplink.calls import Remote, answer_call
from simlease.uplink.frames import CHUNK_BYTES, SMALL_BYTES, WINDOW_BYTES, Kind, pack, unpack
from simlease.uplink.link import Link

LEASE, FILE, PUT = m.ById("l"), m.ByFile("l", "f"), m.PutFile("l", "f")
WINDOW_CHUNKS = WINDOW_BYTES // CHUNK_BYTES


class End:
    def __init__(self):
        self.incoming = asyncio.Queue()
        self.flowing = asyncio.Event()
        self.flowing.set()
        self.sent = []

    async def __aiter__(self):
        while True:
            yield SimpleNamespace(type=WSMsgType.BINARY, data=await self.incoming.get())

    async def send_bytes(self, data):
        await self.flowing.wait()
        self.sent += [frame.kind for frame in unpack(data)]
        self.other.incoming.put_nowait(data)

    async def ping(self, message):
        raise AssertionError("only a 0.1.0 peer is sent WebSocket pings")

    def get_extra_info(self, name, default=None):
        return default


class Source:
    def __init__(self, count):
        self.count, self.made, self.closed = count, 0, False

    async def chunks(self):
        try:
            while self.made < self.count:
                self.made += 1
                yield bytes([self.made]) * CHUNK_BYTES
        finally:
            self.closed = True

    async def get_file(self, caller, params):
        return m.Blob(self.chunks())


async def settle():
    """Nothing here waits for time or I/O, so this lets all happen that can."""
    for _ in range(500):
        await asyncio.sleep(0)


async def nothing(caller, params):
    return None


@pytest.fixture
async def pair(monkeypatch):
    """Its window is that of a fast link, whatever the load of this machine."""
    for name in ("_MIN_BYTES", "_INITIAL_BYTES"):
        monkeypatch.setattr(f"simlease.uplink.window.{name}", 4 * CHUNK_BYTES)
    near, far, methods = End(), End(), {"delete_file": nothing, "release": nothing}
    near.other, far.other = far, near
    gateway, worker = Link(near), Link(far)
    running = [
        asyncio.create_task(gateway.run()),
        asyncio.create_task(worker.run(serve=lambda *call: answer_call(methods.get, *call))),
    ]
    await settle()
    yield SimpleNamespace(
        remote=Remote(gateway), worker=worker, methods=methods, near=near, far=far, running=running
    )
    gateway.close("the test is over")
    worker.close("the test is over")
    await asyncio.gather(*running)


async def download(pair, count):
    source = Source(count)
    pair.methods["get_file"] = source.get_file
    return source, (await pair.remote.blob("get_file", LOCAL, FILE)).chunks


async def test_a_sender_stays_one_window_ahead_of_its_reader_and_blocks_no_other_call(pair):
    source, chunks = await download(pair, 40)
    for number in range(1, 41):
        await settle()
        assert min(40, number + WINDOW_CHUNKS - 1) <= source.made <= number + WINDOW_CHUNKS
        await pair.remote.tell("delete_file", LOCAL, FILE)
        assert await anext(chunks) == bytes([number]) * CHUNK_BYTES
    assert await anext(chunks, None) is None


async def test_an_upload_waits_for_a_worker_that_is_not_reading(pair):
    source, may_read = Source(40), asyncio.Event()

    async def put_file(caller, params, body):
        await may_read.wait()
        return LeaseFile(params.name, sum([len(chunk) async for chunk in body.chunks]))

    pair.methods["put_file"] = put_file
    body = m.Blob(source.chunks())
    call = asyncio.create_task(pair.remote.ask("put_file", LOCAL, PUT, LeaseFile, body))
    await settle()
    assert source.made == WINDOW_CHUNKS + 1
    may_read.set()
    assert (await call).size == 40 * CHUNK_BYTES


async def test_an_upload_that_the_worker_never_answers_has_a_deadline(pair, monkeypatch):
    async def put_file(caller, params, body):
        await asyncio.Event().wait()

    monkeypatch.setattr("simlease.uplink.calls._ANSWER_SECONDS", 0.05)
    pair.methods["put_file"] = put_file
    with pytest.raises(SimleaseError, match="not connected"):
        await pair.remote.ask("put_file", LOCAL, PUT, LeaseFile, m.Blob(Source(40).chunks()))


async def test_a_save_outlasts_the_deadline_of_other_calls(pair, monkeypatch):
    may_answer = asyncio.Event()

    async def slow(caller, params):
        await may_answer.wait()

    monkeypatch.setattr("simlease.uplink.calls._ANSWER_SECONDS", 0.05)
    pair.methods |= {"capture_baseline": slow, "drop_baseline": slow}
    capture = CaptureBaseline("lse_1", "bsl_1", 1)
    saving = asyncio.create_task(pair.remote.tell("capture_baseline", LOCAL, capture))
    await settle()
    with pytest.raises(SimleaseError, match="not connected"):
        await pair.remote.tell("drop_baseline", LOCAL, m.ById("bsl_1"))
    may_answer.set()
    await saving


async def test_a_refused_upload_stops_being_read(pair):
    async def put_file(caller, params, body):
        raise SimleaseError("TOO_LARGE", "Too large.")

    source, pair.methods["put_file"] = Source(200), put_file
    with pytest.raises(SimleaseError, match="Too large"):
        await pair.remote.ask("put_file", LOCAL, PUT, LeaseFile, m.Blob(source.chunks()))
    assert source.closed
    assert source.made <= WINDOW_CHUNKS + 1


async def test_an_upload_whose_source_fails_is_cancelled_and_never_looks_whole(pair):
    seen = []

    async def broken():
        yield b"half"
        await settle()
        raise ConnectionResetError

    async def put_file(caller, params, body):
        try:
            async for chunk in body.chunks:
                seen.append(chunk)
        except asyncio.CancelledError:
            seen.append("cancelled")
            raise

    pair.methods["put_file"] = put_file
    with pytest.raises(ConnectionResetError):
        await pair.remote.ask("put_file", LOCAL, PUT, LeaseFile, m.Blob(broken()))
    await eventually(lambda: seen == [b"half", "cancelled"])


async def test_an_urgent_answer_goes_ahead_of_bulk_data_that_is_waiting(pair):
    downloads = [(await download(pair, 20))[1] for _ in range(5)]
    await settle()
    pair.far.flowing.clear()
    for chunks in downloads:
        await anext(chunks)
    await settle()
    call = asyncio.create_task(pair.remote.tell("release", LOCAL, LEASE))
    await settle()
    pair.far.sent.clear()
    pair.far.flowing.set()
    await call
    await settle()
    sent = [kind for kind in pair.far.sent if kind not in (Kind.PING, Kind.MARK)]
    assert sent == [Kind.DATA, Kind.DONE, *[Kind.DATA] * 4]
    for chunks in downloads:
        await chunks.aclose()


async def test_a_reader_that_leaves_closes_the_source(pair):
    source, chunks = await download(pair, 200)
    await anext(chunks)
    await chunks.aclose()
    await eventually(lambda: source.closed)
    assert source.made < 200


async def test_a_lost_link_fails_its_calls_and_ends_them_on_the_worker(pair):
    source, chunks = await download(pair, 200)
    await settle()
    pair.remote.link.close("cut")
    pair.worker.close("cut")
    assert await asyncio.gather(*pair.running) == ["cut", "cut"]
    assert source.closed
    with pytest.raises(SimleaseError, match="not connected"):
        [chunk async for chunk in chunks]
    with pytest.raises(SimleaseError, match="not connected"):
        await pair.remote.tell("delete_file", LOCAL, FILE)


@pytest.mark.parametrize("size", [0, CHUNK_BYTES])
async def test_data_beyond_the_credit_given_costs_the_link(pair, size):
    channel = pair.remote.link.open(b"")
    pair.far.flowing.clear()
    for _ in range(8 if size else 5000):
        pair.near.incoming.put_nowait(pack(Kind.DATA, channel.number, bytes(size)))
    assert "without credit" in await pair.running[0]


async def test_a_frame_or_call_from_a_later_version_does_not_cost_the_link(pair):
    for end in (pair.near, pair.far):
        end.incoming.put_nowait(pack(200, 1, b"new"))
    with pytest.raises(SimleaseError, match="Upgrade the worker"):
        await pair.remote.tell("teleport", LOCAL, LEASE)
    await pair.remote.tell("delete_file", LOCAL, FILE)


async def test_calls_that_are_ready_together_share_messages_and_keep_their_order(pair):
    seen, messages, send = [], [], pair.near.other.incoming.put_nowait

    async def delete_file(caller, params):
        seen.append(params.name)

    pair.methods["delete_file"] = delete_file
    pair.far.incoming.put_nowait = lambda data: (messages.append(data), send(data))
    names = [f"{number:0200}" for number in range(2_000)]
    await asyncio.gather(*(pair.remote.tell("delete_file", LOCAL, m.ByFile("l", n)) for n in names))
    assert seen == names
    assert 1 < len(messages) < 20


@pytest.mark.parametrize(
    ("body", "frames"),
    [
        (b"", [Kind.DONE]),
        (b"\ntwo\nlines\n", [Kind.DONE]),
        (bytes(SMALL_BYTES + 1), [Kind.HEAD, Kind.DATA, Kind.DONE]),
    ],
    ids=["empty", "lines", "large"],
)
async def test_a_small_reply_that_is_whole_takes_one_frame(pair, body, frames):
    async def get_file(caller, params):
        return m.Blob.of(body, "text/plain", 404, {"range": "0-1"})

    pair.methods["get_file"] = get_file
    blob = await pair.remote.blob("get_file", LOCAL, FILE)
    assert b"".join([chunk async for chunk in blob.chunks]) == body
    assert blob[1:5] == (len(body), "text/plain", 404, {"range": "0-1"})
    assert [kind for kind in pair.far.sent if kind != Kind.PING] == frames


async def test_a_link_that_is_closed_as_it_starts_leaves_no_coroutine_behind(recwarn):
    link = Link(End())
    running = asyncio.create_task(link.run())
    asyncio.get_running_loop().call_soon(link.close, "it was replaced")
    assert await running == "it was replaced"
    gc.collect()
    assert [str(warning.message) for warning in recwarn] == []
