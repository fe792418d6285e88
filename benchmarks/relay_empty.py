"""A relay on simlease's libraries that checks nothing: HTTP in, a WebSocket, and HTTP out.

`gateway` prints its port, and then an empty line once its worker has connected.
`worker GATEWAY_PORT DAEMON_PORT` passes each call to the daemon on that loopback port.
"""

import asyncio
import itertools
import sys

import aiohttp
import uvloop
from aiohttp import web

from simlease.agent_device.host.connections import ConnectionPool

_NUMBER_BYTES = 8
_HEAD = (
    b"POST /rpc HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json\r\n"
    b"content-length: %d\r\n\r\n"
)


async def gateway():
    loop, numbers, waiting = asyncio.get_running_loop(), itertools.count(), {}
    socket = web.WebSocketResponse(compress=False)

    async def uplink(request):
        await socket.prepare(request)
        print(flush=True)
        async for message in socket:
            waiting.pop(message.data[:_NUMBER_BYTES]).set_result(message.data[_NUMBER_BYTES:])
        return socket

    async def rpc(request):
        number = next(numbers).to_bytes(_NUMBER_BYTES)
        reply = waiting[number] = loop.create_future()
        await socket.send_bytes(number + await request.read())
        return web.Response(body=await reply, content_type="application/json")

    app = web.Application()
    app.add_routes([web.get("/uplink", uplink), web.post("/rpc", rpc)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(runner.addresses[0][1], flush=True)
    await loop.create_future()


async def worker(gateway_port, daemon_port):
    connections = ConnectionPool(daemon_port)

    async def answer(number, body):
        connection = await connections.acquire()
        connection.send(_HEAD % len(body) + body, whole=True)
        await connection.head()
        reply = await connection.read()
        while not connection.complete:
            reply += await connection.read()
        connections.release(connection, drained=True)
        await socket.send_bytes(number + reply)

    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(f"ws://127.0.0.1:{gateway_port}/uplink") as socket,
        asyncio.TaskGroup() as tasks,
    ):
        async for message in socket:
            tasks.create_task(answer(message.data[:_NUMBER_BYTES], message.data[_NUMBER_BYTES:]))


if __name__ == "__main__":
    role, *ports = sys.argv[1:]
    uvloop.run({"gateway": gateway, "worker": worker}[role](*map(int, ports)))
