"""What counts as silence, on a real WebSocket."""

import asyncio
import contextlib
import struct

from aiohttp import web

from simlease.uplink.frames import Kind, pack
from simlease.uplink.link import Link

HEARTBEAT_SECONDS = 0.1
HANDSHAKE = (
    b"GET / HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)


@contextlib.asynccontextmanager
async def linked(monkeypatch):
    """A raw connection to a link, the reports that it read, and why it ended."""
    monkeypatch.setattr("simlease.uplink.link.HEARTBEAT_SECONDS", HEARTBEAT_SECONDS)
    reports, ended = [], asyncio.get_running_loop().create_future()

    async def accept(request):
        ws = web.WebSocketResponse(autoping=False, timeout=0.1)
        await ws.prepare(request)
        ended.set_result(await Link(ws).run(on_report=reports.append))
        return ws

    runner = web.ServerRunner(web.Server(accept))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        reader, writer = await asyncio.open_connection(*runner.addresses[0])
        with contextlib.closing(writer):
            writer.write(HANDSHAKE)
            await reader.readuntil(b"\r\n\r\n")
            async with asyncio.timeout(30):
                yield writer, reports, ended
    finally:
        await runner.cleanup()


async def test_a_message_that_takes_many_beats_to_arrive_is_not_silence(monkeypatch):
    message = pack(Kind.REPORT, 0, bytes(20_000))
    async with linked(monkeypatch) as (writer, reports, ended):
        writer.write(struct.pack("!BBHI", 0x82, 0xFE, len(message), 0))
        for start in range(0, len(message), 1000):
            writer.write(message[start : start + 1000])
            await asyncio.sleep(HEARTBEAT_SECONDS / 2)
        assert await ended == "nothing was heard from the other side"
        assert reports == [bytes(20_000)]


async def test_the_pings_of_a_proxy_do_not_hide_that_the_other_side_is_gone(monkeypatch):
    async with linked(monkeypatch) as (writer, _, ended):
        while not ended.done():
            writer.write(struct.pack("!BBI", 0x89, 0x80, 0))
            await asyncio.sleep(HEARTBEAT_SECONDS / 2)
        assert ended.result() == "nothing was heard from the other side"
