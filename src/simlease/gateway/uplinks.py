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
from simlease.contract.errors import SimleaseError, bad_request, worker_unreachable
from simlease.contract.journal import Journal
from simlease.contract.records import Caller
from simlease.contract.text import as_one_line
from simlease.gateway.baseline_copies import BaselineCopies
from simlease.gateway.event_sync import mark_start, sync_events
from simlease.gateway.fleet.fleet import Fleet
from simlease.gateway.fleet.state import DropBaseline, Effect, SendAbandon, SendDispatch, SendRenew
from simlease.gateway.fleet.workers import KnownWorker
from simlease.gateway.routing import former_locations
from simlease.gateway.shared_values import with_shared_values
from simlease.runtime.engine import Engine
from simlease.system.clocks import ListeningClock
from simlease.system.tasks import Tasks
from simlease.uplink.calls import Remote, decode_report
from simlease.uplink.frames import MAX_MESSAGE_BYTES, ProtocolError
from simlease.uplink.link import Link

_log = logging.getLogger(__name__)

GATEWAY = Caller("gateway", "gateway", "operator", "token")
_PROBE_SECONDS = 1
_KEY_CHARS = range(32, 201)


class _Connection(NamedTuple):
    number: int
    instance: str
    remote: Remote
    tasks: Tasks

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        """If `work` fails, the link ends and the daemon goes on."""
        self.tasks.start(work, awaited=True).add_done_callback(self.remote.link.end_on_failure)


class Uplinks:
    def __init__(
        self, fleet: Fleet, journal: Journal, clock: ListeningClock, welcome: wire.Welcome
    ) -> None:
        self.engine = Engine(fleet, journal, clock, self._run_effect)
        self.baseline_copies = BaselineCopies(fleet, self.engine, journal, self.remote)
        self._fleet = fleet
        self._journal = journal
        self._welcome = welcome
        self._connections: dict[str, _Connection] = {}

    def remote(self, worker: KnownWorker) -> Remote:
        connection = self._connections.get(worker.id)
        if connection is None or not worker.reachable:
            raise worker_unreachable(worker.id)
        return connection.remote

    def close(self) -> None:
        for connection in self._connections.values():
            connection.remote.link.close("the gateway is stopping")

    async def accept(self, request: web.Request, caller: Caller) -> web.StreamResponse:
        """Serves one worker's uplink for as long as it lasts."""
        joining = _joining_worker(request, caller)
        ws = web.WebSocketResponse(
            max_msg_size=MAX_MESSAGE_BYTES, compress=False, timeout=0.1, autoping=False
        )
        if not ws.can_prepare(request).ok:
            raise bad_request("The uplink is a WebSocket.")
        try:
            await ws.prepare(request)
        except ConnectionError:
            return web.Response()  # It hung up. aiohttp cannot finish a half-opened WebSocket.
        try:
            instance = request.headers.get(wire.INSTANCE_HEADER, "")
            await self._refuse_duplicate(joining.id, instance)
            await self._serve(joining, instance, ws)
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

    async def _refuse_duplicate(self, worker_id: str, instance: str) -> None:
        """Two machines with copies of one home would keep replacing each other's link."""
        connection = self._connections.get(worker_id)
        if connection is None or connection.instance == instance:
            return
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                await connection.remote.tell("list_workers", GATEWAY, m.Params())
        except (SimleaseError, TimeoutError):
            return
        raise SimleaseError(
            "WORKER_CONNECTED",
            f"Worker {worker_id} is connected from another process.",
            hint="If this home was copied from another machine, start with an empty one.",
        )

    async def _serve(
        self, joining: wire.JoiningWorker, instance: str, ws: web.WebSocketResponse
    ) -> None:
        link, connection, why = Link(ws), None, "the connection was closed"
        try:
            async with self.engine.transaction() as now:
                number = self._fleet.joined(joining, now)
                if replaced := self._connections.get(joining.id):
                    replaced.remote.link.close("a new link replaced it")
                connection = _Connection(number, instance, Remote(link), Tasks())
                self._connections[joining.id] = connection
            await ws.send_str(msgspec.json.encode(self._welcome).decode())
            why = await link.run(on_report=lambda data: self._read(joining.id, connection, data))
        finally:
            if connection is not None:
                link.close(why)
                if self._connections.get(joining.id) is connection:
                    del self._connections[joining.id]
                with self.engine.deferred() as now:
                    self._fleet.left(joining.id, connection.number, why, now)
                await connection.tasks.close()

    def _read(self, worker_id: str, connection: _Connection, data: bytes) -> None:
        try:
            report = with_shared_values(decode_report(data))
            first = not self._fleet.workers[worker_id].reachable
            if first and report.last_seq is not None:
                mark_start(self._journal, worker_id, report.last_seq)
            former = former_locations(self._fleet, self._journal, report) if first else []
            with self.engine.deferred() as now:
                self._fleet.reported(worker_id, connection.number, report, now, former)
        except SimleaseError as error:
            _log.warning("worker %s loses its link: %s", worker_id, error)
            raise ProtocolError(str(error)) from None
        if first:
            connection.start(self._sync_events(worker_id, connection, report.last_seq))

    async def _sync_events(
        self, worker_id: str, connection: _Connection, last_seq: int | None
    ) -> None:
        prefix = self._fleet.owner_prefix
        try:
            await sync_events(
                connection.remote, GATEWAY, self._journal, worker_id, prefix, last_seq
            )
        except SimleaseError as error:
            connection.remote.link.close(f"its events could not be read: {error.message}")

    def _run_effect(self, effect: Effect) -> None:
        connection = self._connections.get(effect.worker_id)
        if connection is not None and connection.number == effect.link:
            connection.start(self._call(connection.remote, effect))

    async def _call(self, remote: Remote, effect: Effect) -> None:
        try:
            match effect:
                case SendDispatch(_, _, owner, dispatch, copy):
                    caller = Caller(owner, owner, "agent", "token")
                    if copy is not None:
                        worker = self._fleet.workers[effect.worker_id]
                        await self.baseline_copies.copy_to(worker, caller, copy)
                    # One that was abandoned during the copy may have been confirmed as such.
                    if copy is None or self._fleet.views.is_awaited(dispatch.id):
                        await remote.tell("dispatch", caller, dispatch)
                case DropBaseline(_, _, baseline_id):
                    await remote.tell("drop_baseline", GATEWAY, m.ById(baseline_id))
                case SendAbandon(_, _, abandon):
                    await remote.tell("abandon", GATEWAY, abandon)
                    with self.engine.deferred():
                        self._fleet.abandon_confirmed(abandon.id)
                case SendRenew(_, _, lease_id):
                    with contextlib.suppress(SimleaseError):  # A report says if it has ended.
                        await remote.tell("renew", GATEWAY, m.Renew(lease_id))
                case _:
                    assert_never(effect)
        except SimleaseError as error:
            if isinstance(effect, SendDispatch) and error.code != "WORKER_UNREACHABLE":
                with self.engine.deferred() as now:
                    self._fleet.refused(effect.dispatch.id, error, now)
            else:
                # The call may or may not have run. The next link's first report will tell.
                remote.link.close(f"a call went unanswered: {error.message}")


def _joining_worker(request: web.Request, caller: Caller) -> wire.JoiningWorker:
    key = request.headers.get(wire.KEY_HEADER, "")
    if len(key) not in _KEY_CHARS:
        raise bad_request(f"{wire.KEY_HEADER} must have 32 to 200 characters.")
    worker_id = wire.worker_id_of(key)
    label = unquote(request.headers.get(wire.LABEL_HEADER, ""))[: limits.LABEL_CHARS]
    return wire.JoiningWorker(worker_id, as_one_line(label) or worker_id, caller.principal)


def _cut(request: web.Request) -> None:
    """With no closing handshake, which a dead link would never answer."""
    if request.transport is not None:
        request.transport.abort()
