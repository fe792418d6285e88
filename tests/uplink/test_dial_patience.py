import asyncio
import contextlib

import msgspec
from aiohttp import web
from aiohttp.test_utils import TestServer

from simlease.contract import fleet
from simlease.uplink import dial


class Worker:
    key = "k" * 32

    def __init__(self):
        self.failures, self.linked = [], asyncio.Event()
        self.disconnected = self.failures.append

    @contextlib.asynccontextmanager
    async def connected(self, welcome, send):
        self.linked.set()
        yield None


async def test_a_worker_gets_into_a_gateway_whose_queue_is_longer_than_its_first_wait(monkeypatch):
    monkeypatch.setattr(dial, "_CONNECT_SECONDS", 0.02)

    async def answer_late(request):
        await asyncio.sleep(0.1)
        ws = web.WebSocketResponse()
        await ws.prepare(request)
        await ws.send_str(msgspec.json.encode(fleet.Welcome("gtw", 1)).decode())
        await ws.receive()
        return ws

    app, worker = web.Application(), Worker()
    app.router.add_get(fleet.UPLINK_PATH, answer_late)
    async with TestServer(app) as server, asyncio.timeout(30), asyncio.TaskGroup() as group:
        url = str(server.make_url(""))
        dialling = group.create_task(dial.Dialler(worker, [url], [], "slk_x", "one").run())
        await worker.linked.wait()
        dialling.cancel()
    assert "did not answer in time" in worker.failures[0]
