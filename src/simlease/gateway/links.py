"""The gateway's end of the uplinks: lets workers in, reads their reports, and calls them."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine
from typing import Any, NamedTuple, assert_never
from urllib.parse import unquote

import msgspec
from aiohttp import web

from simlease.contract import fleet as wire
from simlease.contract import limits
from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError, worker_unreachable
from simlease.contract.journal import Journal
from simlease.contract.records import Caller
from simlease.contract.text import as_one_line
from simlease.gateway.fleet import Fleet
from simlease.gateway.relay import mark_start, relay_events
from simlease.gateway.routing import formerly_placed
from simlease.gateway.state import Effect, Recall, Send
from simlease.gateway.workers import WorkerView
from simlease.serving.turns import Turns
from simlease.system.clocks import ListeningClock
from simlease.system.tasks import Tasks
from simlease.uplink.calls import Remote, decode_report
from simlease.uplink.frames import MAX_MESSAGE_BYTES, Garbled
from simlease.uplink.link import Link

_log = logging.getLogger(__name__)

GATEWAY = Caller("gateway", "gateway", "operator", "token")
_PROBE_SECONDS = 1
_KEY_CHARS = range(32, 201)


class _Linked(NamedTuple):
    number: int
    instance: str
    remote: Remote
    tasks: Tasks

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        """If `work` fails, the link ends and the daemon goes on."""
        self.tasks.start(work, awaited=True).add_done_callback(self.remote.link.end_on_failure)


class Links:
    def __init__(
        self, fleet: Fleet, journal: Journal, clock: ListeningClock, welcome: wire.Welcome
    ) -> None:
        self.turns = Turns(fleet, journal, clock, self._perform)
        self.prefix = wire.owner_prefix(welcome.gateway_id)
        self._fleet = fleet
        self._journal = journal
        self._welcome = welcome
        self._linked: dict[str, _Linked] = {}

    def remote(self, worker: WorkerView) -> Remote:
        linked = self._linked.get(worker.id)
        if linked is None or not worker.reachable:
            raise worker_unreachable(worker.id)
        return linked.remote

    def close(self) -> None:
        for linked in self._linked.values():
            linked.remote.link.close("the gateway is stopping")

    async def accept(self, request: web.Request, caller: Caller) -> web.StreamResponse:
        """Serves one worker's uplink for as long as it lasts."""
        applicant = _applicant(request, caller)
        ws = web.WebSocketResponse(
            max_msg_size=MAX_MESSAGE_BYTES, compress=False, timeout=0.1, autoping=False
        )
        if not ws.can_prepare(request).ok:
            raise SimleaseError("BAD_REQUEST", "The uplink is a WebSocket.")
        try:
            await ws.prepare(request)
        except ConnectionError:
            return web.Response()  # It hung up. aiohttp cannot finish a half-opened WebSocket.
        try:
            instance = request.headers.get(wire.INSTANCE_HEADER, "")
            await self._refuse_a_twin(applicant.id, instance)
            await self._serve(applicant, instance, ws)
        except SimleaseError as error:
            refusal = msgspec.structs.replace(self._welcome, refusal=str(error))
            with contextlib.suppress(ConnectionError):
                await ws.send_str(msgspec.json.encode(refusal).decode())
        except ConnectionError:
            pass
        except asyncio.CancelledError:
            _cut(request)
            raise
        else:
            _cut(request)
        return ws

    async def _refuse_a_twin(self, worker_id: str, instance: str) -> None:
        """Two machines with one copied home would take each other's link, and leases, in turn."""
        linked = self._linked.get(worker_id)
        if linked is None or linked.instance == instance:
            return
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                await linked.remote.tell("list_workers", GATEWAY, m.Params())
        except (SimleaseError, TimeoutError):
            return
        raise SimleaseError(
            "WORKER_CONNECTED",
            f"Worker {worker_id} is connected from another process.",
            hint="If this home was copied from another machine, start with an empty one.",
        )

    async def _serve(
        self, applicant: wire.Applicant, instance: str, ws: web.WebSocketResponse
    ) -> None:
        link, linked, why = Link(ws), None, "the connection was closed"
        try:
            async with self.turns as now:
                number = self._fleet.joined(applicant, now)
                if replaced := self._linked.get(applicant.id):
                    replaced.remote.link.close("a new link replaced it")
                linked = _Linked(number, instance, Remote(link), Tasks())
                self._linked[applicant.id] = linked
            await ws.send_str(msgspec.json.encode(self._welcome).decode())
            why = await link.run(on_report=lambda data: self._read(applicant.id, linked, data))
        finally:
            if linked is not None:
                link.close(why)
                if self._linked.get(applicant.id) is linked:
                    del self._linked[applicant.id]
                with self.turns.background() as now:
                    self._fleet.left(applicant.id, linked.number, why, now)
                await linked.tasks.close()

    def _read(self, worker_id: str, linked: _Linked, data: bytes) -> None:
        try:
            report = decode_report(data)
            first = not self._fleet.workers[worker_id].reachable
            if first and report.last_seq is not None:
                mark_start(self._journal, worker_id, report.last_seq)
            former = formerly_placed(self._fleet, self._journal, report) if first else []
            with self.turns.background() as now:
                self._fleet.reported(worker_id, linked.number, report, now, former)
        except SimleaseError as error:
            _log.warning("worker %s loses its link: %s", worker_id, error)
            raise Garbled(str(error)) from None
        if first:
            linked.start(self._relay(worker_id, linked))

    async def _relay(self, worker_id: str, linked: _Linked) -> None:
        try:
            await relay_events(linked.remote, GATEWAY, self._journal, worker_id, self.prefix)
        except SimleaseError as error:
            linked.remote.link.close(f"its events could not be read: {error.message}")

    def _perform(self, effect: Effect) -> None:
        linked = self._linked.get(effect.worker_id)
        if linked is not None and linked.number == effect.link:
            linked.start(self._call(linked.remote, effect))

    async def _call(self, remote: Remote, effect: Effect) -> None:
        try:
            match effect:
                case Send(_, _, owner, dispatch):
                    await remote.tell("dispatch", Caller(owner, owner, "agent", "token"), dispatch)
                case Recall(_, _, abandon):
                    await remote.tell("abandon", GATEWAY, abandon)
                    with self.turns.background():
                        self._fleet.recalled(abandon.id)
                case _:
                    assert_never(effect)
        except SimleaseError as error:
            if isinstance(effect, Send) and error.code != "WORKER_UNREACHABLE":
                with self.turns.background() as now:
                    self._fleet.refused(effect.dispatch.id, error, now)
            else:
                # What became of it is unknown, and the next link's first report will say.
                remote.link.close(f"a call went unanswered: {error.message}")


def _applicant(request: web.Request, caller: Caller) -> wire.Applicant:
    key = request.headers.get(wire.KEY_HEADER, "")
    if len(key) not in _KEY_CHARS:
        raise SimleaseError("BAD_REQUEST", f"{wire.KEY_HEADER} must have 32 to 200 characters.")
    worker_id = wire.worker_id_of(key)
    label = unquote(request.headers.get(wire.LABEL_HEADER, ""))[: limits.LABEL_CHARS]
    return wire.Applicant(worker_id, as_one_line(label) or worker_id, caller.principal)


def _cut(request: web.Request) -> None:
    """With no closing handshake, which a dead link would never answer."""
    if request.transport is not None:
        request.transport.abort()
