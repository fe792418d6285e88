"""A real link, as a gateway's and as a worker's, whose peer says anything.

Each line of an input is one message: its kind, its channel and its payload, as `4 1 bytes`.
A line of any other form is the message itself.
"""

import asyncio
import contextlib
import re
from collections import Counter
from types import SimpleNamespace

import msgspec
from aiohttp import WSMsgType
from fuzz.harness import Target, run_watched

from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.fleet import UPLINK_OPERATIONS
from simlease.contract.records import LOCAL, LeaseFile
from simlease.uplink.calls import Remote, answer_call
from simlease.uplink.frames import Kind, pack, unpack
from simlease.uplink.link import Link

_MESSAGE = re.compile(rb"(\d\d?) (\d) ?(.*)", re.DOTALL)


class Peer:
    def __init__(self, data):
        self.heard = []
        self.messages = [
            pack(int(found[1]), int(found[2]), found[3])
            if (found := _MESSAGE.match(line))
            else line
            for line in data.split(b"\n")
        ]

    async def __aiter__(self):
        for message in self.messages:
            await asyncio.sleep(0)
            yield SimpleNamespace(type=WSMsgType.BINARY, data=message)
        for _ in range(8):
            await asyncio.sleep(0)

    async def send_bytes(self, data):
        self.heard += unpack(bytes(data))

    async def ping(self, message):
        pass

    def get_extra_info(self, name, default=None):
        return default


async def two_chunks():
    yield b"a"
    yield b"b"


async def ask(remote):
    answer = await remote.ask(
        "put_file", LOCAL, m.PutFile("l", "f"), LeaseFile, m.Blob(two_chunks())
    )
    assert isinstance(answer, LeaseFile)


async def download(remote):
    blob = await remote.blob("get_file", LOCAL, m.ByFile("l", "f"))
    assert 200 <= blob.status <= 599
    for text in (blob.media_type, *blob.headers, *blob.headers.values()):
        assert text.isascii(), "a header cannot be sent on"
        assert text.isprintable(), "a header could forge another"
    body = b"".join([chunk async for chunk in blob.chunks])
    assert blob.size in (None, len(body))


async def follow(remote):
    async for frame in remote.frames("lease_events", LOCAL, m.ById("l")):
        event = frame.name.encode() + bytes(frame.data)
        assert not re.search(rb"[\r\n]", event), "an event could forge another"


async def calling(call, remote):
    try:
        await call(remote)
    except SimleaseError as error:
        assert msgspec.json.decode(msgspec.json.encode(error.to_wire()))["code"] == error.code
        assert 400 <= error.status <= 599


async def as_gateway(data):
    """Channels 1 to 3 are open. Each call ends with the link, in an answer or a known error."""
    link = Link(Peer(data))
    calls = [asyncio.create_task(calling(call, Remote(link))) for call in (ask, download, follow)]
    await link.run(on_report=len)
    async with asyncio.timeout(30):
        await asyncio.gather(*calls)


def method(name):
    operation = UPLINK_OPERATIONS[name]

    async def stream(caller, params):
        yield m.Frame("event", {})

    async def answer(caller, params, body=None):
        assert isinstance(params, operation.params)
        if body is not None:
            async with contextlib.aclosing(body.chunks) as chunks:
                [chunk async for chunk in chunks]
        return m.Blob(two_chunks(), 2) if operation.result is m.Blob else None

    return stream if operation.result is m.Frame else answer


async def as_worker(data):
    """It speaks only on channels that were opened, and gives each call one last word at most."""
    peer, opened = Peer(data), []

    def serve(channel, payload):
        opened.append(channel.number)
        return answer_call(method, channel, payload)

    await Link(peer).run(serve=serve)
    of_the_link = (Kind.PING, Kind.MARK, Kind.ACK)
    assert {channel for kind, channel, _ in peer.heard if kind not in of_the_link} <= set(opened)
    last_words = Counter(c for kind, c, _ in peer.heard if kind in (Kind.DONE, Kind.FAIL))
    assert last_words <= Counter(opened)


def check(data):
    run_watched(as_gateway(data))
    run_watched(as_worker(data))


def call(channel, name, params, **more):
    document = {"name": name, "caller": LOCAL, "params": params, **more}
    return b"2 %d %b" % (channel, msgspec.json.encode(document))


TARGET = Target(
    check,
    covers=["uplink.link", "uplink.channel", "uplink.calls", "uplink.fair_queue", "uplink.window"],
    seeds=[
        b'9 1 \0\1\0\0\n6 1 {"name":"f","size":2}\n1 0 {}\n0 0',
        b'3 2 {"size":2,"mediaType":"image/png","status":200,"headers":{"a":"b"}}\n4 2 ab\n6 2',
        b'4 3 {"name":"lease_lost","data":{"reason":\r"killed"}}\n6 3',
        b'7 1 {"code":"LEASE_ENDED","message":"m","hint":"h"}\n7 2 {"code":"DAEMON_STOPPING"}\n6 3',
        b'0 0 paces\n11 1 {"name":"f",\n12 1\n13 1 \0\0\0\0\0\0\0\1\n6 1 "size":2}\n11 2 a\n8 2',
        call(1, "put_file", {"id": "l", "name": "f"}, size=2) + b"\n4 1 ab\n5 1",
        call(1, "get_file", {"id": "l", "name": "f"}) + b"\n9 1 \0\0\0\1\n8 1",
        call(1, "relay_events", {}) + b"\n" + call(2, "renew", {"id": "l", "ttlMs": 1000}),
        call(4, "relay", {"id": "l", "method": "POST", "path": "/rpc", "rpc": {"a": [1]}}),
    ],
    words=[*UPLINK_OPERATIONS, "\\r\\n", "\\u00e9", "\u00e9", "\n4 2 a", "\n6 2", "[", '{"a":'],
)
