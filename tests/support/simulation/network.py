"""Uplinks and HTTP calls. Like TCP, a connection keeps its order, and loses only its tail."""

import asyncio
from collections import deque
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

from aiohttp import WSMsgType
from support.simulation.timeline import resolve

from simlease.contract.errors import SimleaseError
from simlease.contract.records import Caller
from simlease.uplink import frames

NO_ANSWER = "REMOTE_UNREACHABLE"
OUTAGES = (NO_ANSWER, "DAEMON_STOPPING", "STORE_FAILED", "WORKER_UNREACHABLE", "INTERNAL")


class Message(NamedTuple):
    type: WSMsgType
    data: object


class SlowLink(NamedTuple):
    until: float
    latency: float
    bytes_per_second: int


_CLOSED = Message(WSMsgType.CLOSED, None)


class Socket:
    """One end of an uplink: what the product uses of aiohttp's two WebSockets."""

    def __init__(self, process):
        self.process = process
        self.peer = None
        self.mute = False
        """What it sends is lost, and nobody is told."""
        self.closed = False
        self.clear_at = 0.0
        """Nothing that it sends arrives before this."""
        self._inbox = deque()
        self._waiter = None
        self._has_report = False
        process.sockets.append(self)

    def can_prepare(self, request):
        return SimpleNamespace(ok=True)

    async def prepare(self, request):
        pass

    def get_extra_info(self, name, default=None):
        return default

    async def send_bytes(self, data):
        message, link = Message(WSMsgType.BINARY, bytes(data)), self._slow_link()
        if link is None:
            self._send(message)
            return
        seconds = len(data) / link.bytes_per_second
        self._send(message, seconds + link.latency)
        self.process.world.paths["message on a slow link"] += 1
        await asyncio.sleep(seconds)

    def _slow_link(self):
        for end in (self, self.peer):
            link = end.process.machine.slow_link
            if link and link.until > self.process.world.timeline.now:
                return link
        return None

    async def ping(self, message):
        raise AssertionError("only a 0.1.0 peer is sent WebSocket pings")

    async def send_str(self, data):
        self._send(Message(WSMsgType.TEXT, data))

    async def receive(self):
        while not self._inbox:
            if self.closed:
                return _CLOSED
            self._waiter = self.process.loop.create_future()
            await self._waiter
        message = self._inbox.popleft()
        if message.type == WSMsgType.BINARY:
            process = self.process
            for kind, _, payload in frames.unpack(message.data):
                if kind == frames.Kind.REPORT and not self._has_report:
                    self._has_report, now = True, process.world.timeline.now
                    process.has_read.setdefault(self.peer.process.machine, []).append(now)
                elif kind == frames.Kind.CALL:
                    process.world.checker.streams.worker_called(process.machine, bytes(payload))
        return message

    def __aiter__(self):
        return self

    async def __anext__(self):
        if (message := await self.receive()) is _CLOSED:
            raise StopAsyncIteration
        return message

    async def close(self):
        self.abort()

    def abort(self):
        if not self.closed:
            self._send(_CLOSED)
            self._arrive(_CLOSED)

    def reset(self):
        """This end finds out that the connection is gone."""
        self.process.loop.deliver(self._arrive, _CLOSED)

    def _send(self, message, delay=0):
        if self.closed:
            raise ConnectionResetError("the connection is closed")
        world = self.process.world
        if message.type == WSMsgType.BINARY and message.data[0] != frames.Kind.PING:
            self.process.did("sends", _Frames(message.data))
        self.clear_at = max(self.clear_at, world.timeline.now + delay + world.latency())
        world.timeline.later(self.clear_at - world.timeline.now, self._cross, message)
        self.clear_at += 1e-6

    def _cross(self, message):
        if not self.mute:
            self.peer.process.loop.deliver(self.peer._arrive, message)

    def _arrive(self, message):
        if self.closed:
            return
        if message is _CLOSED:
            self.closed = True
            self.process.sockets.remove(self)
        else:
            self._inbox.append(message)
        if self._waiter is not None:
            resolve(self._waiter)


class _Frames:
    """Frames for the trace, which are formatted only if the trace is printed."""

    def __init__(self, data):
        self._data = data

    def __str__(self):
        return " + ".join(
            f"{frames.Kind(kind).name} {channel} {_gist(kind, payload)}".rstrip()
            for kind, channel, payload in frames.unpack(self._data)
        )


def _gist(kind, payload):
    text = payload.decode(errors="replace")
    if kind == frames.Kind.REPORT:
        starts = [text.find(f'"{name}":') for name in ("holdings", "ended", "dispatches")]
        return text[min((start for start in starts if start > 0), default=len(text)) :][:160]
    return text[:200] if kind in (frames.Kind.CALL, frames.Kind.FAIL) else ""


class Session:
    """A worker's `aiohttp.ClientSession`."""

    def __init__(self, process):
        self._process = process

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass

    async def ws_connect(self, url, *, headers, **options):
        worker, world = self._process, self._process.world
        machine = world.machines[url.split("/")[2]]
        await asyncio.sleep(world.latency())
        if max(worker.machine.isolated_until, machine.isolated_until) > world.timeline.now:
            await asyncio.Future()
        gateway = machine.process
        if gateway is None or gateway.api is None or gateway.api.stopping():
            raise ConnectionRefusedError("it is not serving")
        ours, theirs = Socket(worker), Socket(gateway)
        ours.peer, theirs.peer = theirs, ours
        token = f"tok_{worker.machine.token}"
        request = SimpleNamespace(headers=headers, transport=theirs)
        worker.machine.dials += 1
        worker.did("dials", machine.name)
        gateway.loop.deliver(gateway.accept, request, Caller(token, token, "worker", "token"))
        return ours


@dataclass(slots=True)
class Answer:
    """An answer at the moment it leaves its server. The caller may never get it."""

    name: str
    process: object
    sent: float
    arrived: float
    value: object = None
    error: SimleaseError | None = None


class Call:
    """One HTTP request. `operate(api)` runs in the server; `on_answer` sees its answer leave."""

    def __init__(self, client, machine, name, operate, on_answer):
        world = self._world = client.world
        self._who, self._principal, self._machine = client.name, client.caller.principal, machine
        self._name, self._operate, self._on_answer = name, operate, on_answer
        self._sent = world.timeline.now
        self._reply = world.callers.create_future()
        self._process = self._handler = None
        self._hung_up = False

    async def result(self, within):
        world = self._world
        world.counts["calls"] += 1
        if not world.faults.occurs("lost request"):
            world.timeline.later(self._delay(), self._arrive)
        timer = world.callers.call_later(within, self.reset)
        try:
            value, error = await self._reply
        finally:
            timer.cancel()
            if self._handler is None or not self._handler.done():
                self._hung_up = True
                world.timeline.later(self._delay(), self._hang_up)
        if error is not None:
            raise error
        return value

    def reset(self):
        resolve(self._reply, (None, SimleaseError(NO_ANSWER, "There was no answer.")))

    def _delay(self):
        world = self._world
        slow = world.faults.occurs("delayed call")
        return world.rng.uniform(0.2, 2) if slow else world.latency()

    def _arrive(self):
        process = self._process = self._machine.process
        if process is None or process.api is None:
            self.reset()
        else:
            process.calls[self] = None
            process.loop.deliver(self._start)

    def _start(self):
        self._handler = self._process.serve(self._answer())
        self._handler.add_done_callback(self._finish)
        if self._hung_up:
            self._world.timeline.later(self._delay(), self._hang_up)

    def _hang_up(self):
        if self._handler is not None and not self._handler.done():
            self._process.did("loses caller", self._who, self._name)
            self._process.loop.deliver(self._handler.cancel)

    def _finish(self, handler):
        del self._process.calls[self]
        if handler.cancelled():
            self.reset()

    async def _answer(self):
        world, process = self._world, self._process
        answer = Answer(self._name, process, self._sent, world.timeline.now)
        process.did("is called", self._who, self._name)
        world.checker.streams.worker_called(process.machine, f'"{self._principal}"'.encode())
        try:
            process.api.refuse_if_stopping()
            answer.value = await self._operate(process.api)
        except SimleaseError as error:
            answer.error = SimleaseError.from_wire(error.to_wire())
        except Exception as error:
            world.crashed(f"{self._name} failed", error)
            answer.error = SimleaseError("INTERNAL", "The call failed unexpectedly.")
        if not world.timeline.running:
            return
        process.did("answers", self._who, self._name, answer.error.code if answer.error else "ok")
        world.checker.answered(answer)
        self._on_answer(answer)
        if not world.faults.occurs("lost reply"):
            reply = answer.value, answer.error
            world.timeline.later(self._delay(), resolve, self._reply, reply)
