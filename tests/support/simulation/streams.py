"""A tunnel over a resumable stream: the holder's end, its connections, and the device's port.

Each end sends numbered bytes at its own pace. What lies between them is the product.
"""

import asyncio
import contextlib
import math

from support.simulation.network import OUTAGES
from support.simulation.stream_checks import DEVICE_CHUNK_BYTES
from support.simulation.timeline import resolve

from simlease.contract import messages as m
from simlease.contract import streams
from simlease.contract.errors import SimleaseError
from simlease.worker import streams as worker_streams

_LONGER_THAN_ANY_RUN = 1_000
_CALL = b'{"operation": "tunnel", "params": {}}\n'


class Holder:
    """Does what `client.streams.Stream` does, which cannot run here because it blocks."""

    def __init__(self, agent, ask, lease, up_bytes, down_bytes):
        self._agent, self._ask, self._lease = agent, ask, lease
        self._world, self._rng, self._checker = agent.world, agent.rng, agent.checker
        self.transfer = self._checker.streams.begin(ask, up_bytes, down_bytes)
        self._state = streams.ResumableStream()
        self._state.write(_CALL)
        self._has_head = False

    async def run(self):
        """Returns when the transfer is complete or has failed, or its program has died."""
        world, transfer, state = self._world, self.transfer, self._state
        try:
            while True:
                await self._connect_and_carry()
                if state.at_end or state.is_reset:
                    break
                if world.faults.occurs("dead program"):
                    return
                # A stopped program's holder may go on renewing, so the worker may give up on it.
                is_stopped = world.faults.occurs("stopped program")
                await asyncio.sleep(self._rng.uniform(*((2, 6) if is_stopped else (0.05, 0.4))))
        except SimleaseError as error:
            self._checker.streams.failed(transfer, error.code)
        else:
            if state.peer_error or state.is_reset:
                self._checker.streams.failed(transfer, getattr(state.peer_error, "code", "a reset"))
            else:
                self._checker.streams.completed(transfer)

    async def _connect_and_carry(self):
        agent, transfer, timeline = self._agent, self.transfer, self._world.timeline
        params = m.AttachStream(self._lease.id, f"s{transfer.number}", transfer.worker is None)
        connection = _Connection(self._world, agent.caller, params)
        sent, worker = timeline.now, transfer.held.machine.process
        on_answer = agent.about(self._ask)
        call = asyncio.create_task(
            agent.call("stream", connection.serve, on_answer, within=_LONGER_THAN_ANY_RUN, tries=1)
        )
        heard, is_open = sent, False
        try:
            while not call.done():
                await asyncio.wait([call], timeout=self._rng.choice([0.03, 0.1, 0.3]))
                for data in connection.take():
                    if not is_open:
                        is_open = True
                        self._checker.streams.connected(transfer, sent, worker)
                        self._state.reconnected()
                    self._state.receive(data)
                    heard = timeline.now
                if is_open:
                    self._read_and_write()
                    while data := self._state.to_send():
                        connection.send(data)
                if timeline.now - heard > worker_streams.SILENCE_SECONDS:
                    agent.prefer_another_server()
                    return
            call.result()
        except SimleaseError as error:
            # However an open connection ends, only the next attempt says whether that is final.
            if not is_open and error.code not in OUTAGES:
                raise
        finally:
            call.cancel()

    def _read_and_write(self):
        state, transfer, checks = self._state, self.transfer, self._checker.streams
        if self._rng.random() < 0.8:
            data = state.read()
            if not self._has_head:
                _, self._has_head, data = data.partition(b"\n")
            checks.arrived(transfer.down, data)
        if rest := transfer.up.unsent(self._rng.choice([50, 400])):
            checks.sent(transfer.up, state.write(rest))
        if not transfer.up.unsent(1):
            state.write_end()


class _Connection:
    """A WebSocket. It keeps its order, splits messages anywhere, and may lose its tail."""

    def __init__(self, world, caller, params):
        self._world, self._caller, self._params = world, caller, params
        self._to_holder, self._to_server = [], asyncio.Queue()
        self._handler = None
        self._clear_at = {"up": 0.0, "down": 0.0}

    async def serve(self, api):
        """Runs in the server, in place of `api.tunnel.serve_tunnel`."""
        self._handler = asyncio.current_task()
        blob = await api.service.stream(self._caller, self._params, m.Blob(self._incoming()))
        async with contextlib.aclosing(blob.chunks) as chunks:
            self._handler.get_loop().process.did("carries a stream", self._params.name)
            self._transmit("down", self._to_holder.append, b"")
            async for chunk in chunks:
                self._transmit("down", self._to_holder.append, chunk)

    def send(self, data):
        deliver = self._handler.get_loop().deliver
        self._transmit("up", lambda part: deliver(self._to_server.put_nowait, part), data)

    def take(self):
        arrived, self._to_holder[:] = self._to_holder[:], []
        return arrived

    async def _incoming(self):
        while True:
            yield await self._to_server.get()

    def _transmit(self, direction, arrive, data):
        world, rng, clear_at = self._world, self._world.rng, self._clear_at
        cut = rng.randrange(1, len(data)) if len(data) > 1 and rng.random() < 0.2 else 0
        for part in (data[:cut], data[cut:]) if cut else (data,):
            if clear_at[direction] == math.inf:
                return
            clear_at[direction] = max(clear_at[direction], world.timeline.now + world.latency())
            world.timeline.later(clear_at[direction] - world.timeline.now, arrive, part)
            clear_at[direction] += 1e-6
            if world.faults.occurs("half-open stream"):
                clear_at["down"] = math.inf
                clear_at["up"] = rng.choice([math.inf, clear_at["up"]])
            elif world.faults.occurs("cut stream"):
                clear_at["down"] = clear_at["up"] = math.inf
                self._handler.get_loop().deliver(self._handler.cancel)


class DeviceConnection:
    """A connection to a device's port: what the product uses of asyncio's reader and writer.

    The first bytes name the transfer. The device ends its answer only when it has had them all.
    """

    def __init__(self, process, device_name):
        self.transport = self
        self._process, self._world = process, process.world
        self._device = process.machine.devices.get(device_name)
        self._checks = self._world.checker.streams
        self._transfer, self._waiters = None, []
        self._start, self._in_flight = b"", 0
        self._input_ended = self._aborted = False

    async def read(self, most):
        while not self._aborted:
            if self._transfer:
                down = self._transfer.down
                if data := down.unsent(min(most, DEVICE_CHUNK_BYTES)):
                    if self._world.rng.random() < 0.2:
                        await asyncio.sleep(self._world.rng.uniform(0, 0.4))
                    self._checks.sent(down, len(data))
                    return data
            if self._input_ended:
                break
            await self._until_changed()
        return b""

    def write(self, data):
        self._in_flight += 1
        self._world.timeline.later(self._world.rng.choice([0.001, 0.001, 0.3]), self._arrive, data)

    async def drain(self):
        while self._in_flight:
            await self._until_changed()
        if self._aborted:
            raise ConnectionResetError("the connection is closed")

    def write_eof(self):
        self._input_ended = True
        self._notify()

    def abort(self):
        self._aborted = True
        self._notify()

    def _arrive(self, data):
        self._in_flight -= 1
        if self._aborted or not self._process.loop.alive:
            return
        if self._transfer is None:
            self._start = data = self._start + data
            self._transfer = self._checks.named_by(data)
        if self._transfer:
            self._checks.reached(self._transfer, self._device, data)
        self._process.loop.deliver(self._notify)

    async def _until_changed(self):
        self._waiters.append(waiter := self._process.loop.create_future())
        await waiter

    def _notify(self):
        while self._waiters:
            resolve(self._waiters.pop())
