"""A gateway and a worker as the search runs them: one input in, and a list of outputs out.

An output is a write or a message, in the order in which the product would let it go. Nothing is
stored or sent here, since when that happens is for the search to choose.
"""

import contextlib
import functools
import types
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from support.fleet_world import AGENT, EPOCH_MS, GATEWAY_ID, Link, Machine, Store, through_json
from support.sharing import QUIET
from support.world import fixed

from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.fleet import JoiningWorker
from simlease.contract.policy import FleetPolicy, LeasePolicy
from simlease.core.outcome import Moment
from simlease.gateway.fleet.fleet import Fleet
from simlease.gateway.fleet.state import Stored
from simlease.gateway.service import Gateway
from simlease.gateway.uplinks import Uplinks
from simlease.runtime.engine import Engine

WORKERS = ("a", "b")
CALLERS = (("group", 2), ("single", 1))
"""Each caller's name, and how many devices it asks for."""
WAIT_MS = FleetPolicy().redispatch_ms


@dataclass(frozen=True, eq=False, slots=True)
class Output:
    """Made only by `output`, so equal ones are one object, and a state is quick to hash."""

    kind: str
    to: int | None
    body: object
    waits: bool
    """It goes only after all earlier writes are stored."""


@functools.cache
def output(kind, to=None, body=None, waits=True):
    return Output(kind, to, body, waits)


class Reply(NamedTuple):
    """What a caller is told. `result` is a request's state, `done` or an error's code."""

    result: str
    request_id: str | None = None
    lease_ids: tuple[str, ...] = ()


class Journal(Store):
    """Reads see every write at once, as a shared store's do."""

    def __init__(self, rows, outputs):
        super().__init__()
        self.outputs, self.was_awaited, self._counts = outputs, False, {}
        for (kind, key), text in rows.items():
            self.rows[kind][key] = text

    def count_id(self, prefix, count):
        """It is stored with the next write, which is the first that can have the id."""
        self.rows["ids"][prefix] = self._counts["ids", prefix] = b"%d" % count

    def write(self, outcome):
        super().write(outcome)
        names, self._counts = [*outcome.changes, *self._counts], {}
        if rows := tuple((name, self.rows[name[0]].get(name[1])) for name in names):
            self.outputs.append(output("write", body=rows))
        # A store has no order, so two histories with the same records are in the same state.
        for kind in sorted(self.rows):
            if table := self.rows.pop(kind):
                self.rows[kind] = dict(sorted(table.items()))

    def commit(self, changes, events=(), then=None):
        if changes := {(change.kind, change.key): change for change in changes}:
            self.write(types.SimpleNamespace(changes=changes))
        if then:
            then()

    def admit(self):
        pass

    def fence(self, cause):
        raise cause

    async def settled(self):
        self.was_awaited = True


class _Process:
    def __init__(self, rows, ms):
        self.ms, self.outputs = ms, []
        self.journal = Journal(rows, self.outputs)

    def new_id(self, prefix):
        """Counted in the store, so that histories which differ only in their crashes can merge.

        A request's id is made at each repeat too, so only those that were kept are counted.
        """
        rows = self.journal.rows
        if prefix == "req":
            return f"req{sum(len(rows.get(kind, ())) for kind in ('request', 'request.v2')) + 1}"
        count = (self.journal.find("ids", prefix, int) or 0) + 1
        self.journal.count_id(prefix, count)
        return f"{prefix}{count}"

    def handle(self, name, *arguments):
        getattr(self, name)(*arguments)
        outputs = tuple(self.outputs)
        self.outputs.clear()
        self.journal.was_awaited = False
        return outputs


class _Engine(Engine):
    """With no event loop, each deferred input has a plan and a commit of its own."""

    def now(self):
        # The time of day is only shown, so it stands still.
        return Moment(self._clock.now(), EPOCH_MS - self._clock.now())

    @contextlib.contextmanager
    def deferred(self):
        self._flush_due = True
        with super().deferred() as now:
            yield now
        self._flush()


class _Uplinks(Uplinks):
    async def _sync_events(self, *_):
        """Events are history, and no decision reads them."""


class _Remote:
    """A call becomes an output, and its coroutine is dropped where it would wait for the answer."""

    def __init__(self, process, worker):
        self._process, self._worker = process, worker

    @types.coroutine
    def tell(self, name, caller, params, *_):
        process = self._process
        waits = not isinstance(process.origin, int) or process.journal.was_awaited
        body = name, through_json(params), process.origin
        process.outputs.append(output("call", self._worker, body, waits))
        yield

    ask = tell


class _Answered:
    """The same call, made again when its answer has come, so that the rest of its code runs."""

    def __init__(self, error):
        self._error = error

    async def tell(self, *_):
        if self._error:
            raise SimleaseError.from_peer(msgspec.json.decode(self._error))


def _run(coroutine):
    """Its result, or None if it has called a worker."""
    with contextlib.closing(coroutine):
        try:
            coroutine.send(None)
        except StopIteration as end:
            return end.value


class GatewayFacts(NamedTuple):
    ms: int
    misses_a_worker: bool
    no_news: frozenset[str]
    """The requests for which a poll would stay open."""


class GatewayProcess(_Process):
    origin = None
    """The effect or the caller for which a worker is being called."""

    def __init__(self, rows, ms):
        super().__init__(rows, ms)
        self.fleet = Fleet(GATEWAY_ID, LeasePolicy(), FleetPolicy(), self.new_id)
        self.links = [None] * len(WORKERS)

    def __getstate__(self):
        """The service and the uplinks keep nothing between inputs, so a copy builds its own."""
        return {k: v for k, v in vars(self).items() if k not in ("_uplinks", "_service", "origin")}

    def facts(self):
        fleet = self.fleet
        waiting = frozenset(each.id for each in fleet.requests.in_order() if not each.away)
        return GatewayFacts(self.ms, not all(w.reachable for w in fleet.workers.values()), waiting)

    def start(self):
        with self._uplinks.engine.deferred() as now:
            self.fleet.restore(Stored.load(self.journal), now)

    def wait(self):
        self.ms += WAIT_MS
        with self._uplinks.engine.deferred():
            pass

    def join(self, worker):
        name = WORKERS[worker]
        # Nothing of an older link gets this far, so a worker's links can all have one number.
        self.fleet._registry._links = worker
        with self._uplinks.engine.deferred() as now:
            self.links[worker] = self.fleet.joined(JoiningWorker(name, name, f"tok_{name}"), now)
            self._uplinks._connections[name] = self._connection(worker)
        self.fleet._registry._links = 0
        self.outputs.append(output("welcome", worker))

    def leave(self, worker):
        del self._uplinks._connections[WORKERS[worker]]
        number, self.links[worker] = self.links[worker], None
        with self._uplinks.engine.deferred() as now:
            self.fleet.left(WORKERS[worker], number, "it was cut", now)

    def receive(self, worker, message):
        uplinks, name = self._uplinks, WORKERS[worker]
        if message.kind == "report":
            uplinks._read(name, uplinks._connections[name], message.body)
            return
        origin, error = message.body
        if isinstance(origin, int):
            self.outputs.append(output("reply", origin, Reply("done"), False))
        else:
            _run(uplinks._call(_Answered(error), origin))

    def ask(self, caller):
        name, count = CALLERS[caller]
        ask = m.AskForLease("board", count=count, requester_id=name, idempotency_key=name)
        self._serve(caller, self._service._submit(AGENT, ask))

    def read(self, caller, request_id):
        self._serve(caller, self._service.poll_request(AGENT, m.PollRequest(request_id, 0)))

    def cancel(self, caller, request_id):
        self._serve(caller, self._service.cancel_request(AGENT, m.ById(request_id)))

    def release(self, caller, lease_id):
        self._serve(caller, self._service.release(AGENT, m.ById(lease_id)))

    def hang_up(self, request_id):
        with contextlib.suppress(ConnectionError), self._service._caller_present(request_id):
            raise ConnectionError

    def _serve(self, caller, call):
        self.origin = caller
        try:
            answer = _run(call)
        except SimleaseError as error:
            reply = _error_reply(error.to_wire())
        else:
            if any(each.kind == "call" and each.body[2] == caller for each in self.outputs):
                return
            reply = _request_reply(answer.request) if answer else Reply("done")
        self.outputs.append(output("reply", caller, reply, self.journal.was_awaited))

    @functools.cached_property
    def _uplinks(self):
        def run_effect(effect):
            caller, self.origin = self.origin, effect
            uplinks._run_effect(effect)
            self.origin = caller

        clock = types.SimpleNamespace(now=lambda: self.ms, take_skipped=int)
        uplinks = _Uplinks(self.fleet, self.journal, clock, None)
        uplinks.engine = _Engine(self.fleet, self.journal, clock, run_effect)
        for worker, name in enumerate(WORKERS):
            if self.links[worker]:
                uplinks._connections[name] = self._connection(worker)
        return uplinks

    @functools.cached_property
    def _service(self):
        return Gateway(self.fleet, self._uplinks, self.journal, None)

    def _connection(self, worker):
        remote = _Remote(self, worker)
        return types.SimpleNamespace(number=self.links[worker], remote=remote, start=_run)


def _request_reply(shown):
    if shown.error:
        return _error_reply(shown.error)._replace(request_id=shown.id)
    leases = [member.lease for member in shown.members] or filter(None, [shown.lease])
    state = shown.state if shown.state in ("granted", "cancelled") else "waiting"
    return Reply(state, shown.id, tuple(lease.id for lease in leases))


def _error_reply(error):
    return Reply(error["code"], None, tuple(error.get("leaseIds", ())))


class WorkerFacts(NamedTuple):
    ms: int
    step: str | None
    """What its driver is doing."""
    has_listed: bool
    lease_ids: tuple[str, ...]


class WorkerProcess(_Process):
    """The world of one `Machine`, which has one device."""

    def __init__(self, rows, ms, name):
        super().__init__(rows, ms)
        self.machine = Machine(self, name, {"board": fixed(f"board-{name}")}, -ms, QUIET)
        self.machine.journal = self.journal

    def handle(self, name, *arguments):
        before = dict(self.machine.steps)
        outputs = [self._translate(each, arguments) for each in super().handle(name, *arguments)]
        vars(self.machine).pop("_open", None)  # Its last transaction, which has ended.
        if self.machine.steps and self.machine.steps != before:
            outputs.append(output("step"))
        return tuple(outputs)

    def facts(self):
        machine = self.machine
        step = next((device.step for device in machine.steps.values()), None)
        return WorkerFacts(self.ms, step, machine.drivers.all_read, tuple(machine.leases))

    def start(self):
        self.machine.restart()

    def list_devices(self):
        self.machine.read_offers()

    def wait(self):
        self.ms += WAIT_MS
        self.machine.skew -= WAIT_MS
        with self.machine.transaction():
            pass

    def finish(self, broken):
        [device_id] = self.machine.steps
        self.machine.finish(device_id, broken)

    def expire(self, lease_id):
        with self.machine.transaction() as now:
            self.machine.pool.end_lease(lease_id, "expired", now)

    def leave(self):
        self.machine.link = self.machine.reports = None

    def receive(self, message):
        machine = self.machine
        if message.kind == "welcome":
            machine.dial(Link(0, self.outputs, deque()))
            return
        name, params, origin = message.body
        if name != "release":
            machine.link.down.append((name, params))
            machine.answer()
            return
        if params.id in machine.leases:
            machine.release(params.id)
        self.outputs.append(output("answer", body=(origin, None)))

    @staticmethod
    def _translate(sent, arguments):
        """From what a `Machine` puts on its link."""
        if isinstance(sent, Output):
            return sent
        kind, body = sent
        if kind == "report":
            return output("report", body=msgspec.json.encode(body))
        error = msgspec.json.encode(body[1].to_wire()) if kind == "refused" else None
        return output("answer", body=(arguments[0].body[2], error))

    # A `Machine` has its world judge it. Here the checks see the whole fleet instead.
    given_up = property(lambda self: set())

    def judge_ending(self, lease):
        pass

    def judge_leases(self):
        pass
