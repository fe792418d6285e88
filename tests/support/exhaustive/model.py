"""The states of the whole fleet, and the steps between them: all that is not the product's code."""

from typing import NamedTuple

from support.exhaustive import checks
from support.exhaustive.processes import CALLERS, WAIT_MS, WORKERS, GatewayProcess, WorkerProcess
from support.exhaustive.snapshots import HORIZON_MS
from support.exhaustive.stores import EMPTY, Stored, written
from support.exhaustive.transitions import ProcessState

FAULTS = (
    "gateway-crash",
    "takeover",
    "worker-crash",
    "lost-link",
    "long-absence",
    "failed-step",
    "expiry",
    "lost-reply",
    "hang-up",
    "cancel",
)
_NO_NEWS = object()


class Bound(NamedTuple):
    faults: int
    """The most in one history, of any of `kinds`."""
    kinds: tuple[str, ...] = FAULTS
    callers: tuple[str, ...] = ("group", "single")
    apart: int = 1
    """Deciding, storing and sending are separate steps until this many faults have happened."""


class Gateway(NamedTuple):
    process: ProcessState
    pending: tuple
    """Outputs that are decided, and not yet stored or sent."""
    inboxes: tuple
    """For each worker, what is on its way here, or None if this end has no link to it."""


class Worker(NamedTuple):
    process: ProcessState
    pending: tuple
    disk: Stored
    link: int | None = None
    """The gateway that it believes itself linked to."""
    inbox: tuple = ()
    newest: int = 0
    """While two gateways run: the later one that has welcomed it. It refuses an earlier one."""
    holders: tuple = ()
    """The leases that its device has been granted under since its last reset."""


class Caller(NamedTuple):
    request_id: str | None = None
    result: str | None = None
    """The last thing that it was told of its request, or `absent` if it takes no part."""
    lease_ids: tuple = ()
    given_up: int = 0
    """How many of the leases it has begun to release."""
    released: int = 0
    cancels: bool = False
    call: tuple | None = None
    """The gateway that owes it a reply, and the worker that this depends on."""
    newest: int = 0
    """Like a worker's: having called the later gateway, it does not go back."""

    @property
    def is_done(self):
        return self.result not in (None, "waiting") and self.released == len(self.lease_ids)

    def next_call(self, index):
        if self.result is None:
            return "ask", index
        if self.result == "waiting":
            return "cancel" if self.cancels else "read", index, self.request_id
        return "release", index, self.lease_ids[self.released]

    def told(self, reply):
        caller = self._replace(call=None)
        if reply.result == "WORKER_UNREACHABLE":
            return caller
        if self.result not in (None, "waiting"):
            return caller._replace(released=self.released + 1)
        request_id = self.request_id or reply.request_id
        return caller._replace(
            request_id=request_id, result=reply.result, lease_ids=reply.lease_ids, cancels=False
        )


class State(NamedTuple):
    store: Stored
    gateways: tuple
    """By epoch, with None for one that has stopped. The last owns the store."""
    workers: tuple
    callers: tuple
    faults: int

    @property
    def stores(self):
        return self.store, self.workers[0].disk, self.workers[1].disk


def first_state(transitions, callers):
    """Both workers are linked, their devices are shut down, and nobody has asked."""
    bound = Bound(0, apart=0)
    waiting = tuple(Caller(result=None if name in callers else "absent") for name, _ in CALLERS)
    draft = Draft(State(EMPTY, (), (), waiting, 0), bound, transitions)
    draft.start_gateway()
    for index in range(len(WORKERS)):
        draft.workers.append(Worker(None, (), EMPTY))
        draft.start_worker(index)
        draft.list_devices(index)
    state = draft.finish()
    while own := [step for step in fair_steps(state) if step[0] is not Draft.call]:
        state = take(state, own[0], bound, transitions)
    return state


def fair_steps(state):
    """Those that need no fault. Each is a method of `Draft`, and its arguments."""
    steps, running = [], []
    for epoch, gateway in enumerate(state.gateways):
        if gateway is None:
            continue
        running.append(epoch)
        if gateway.pending:
            steps.append((Draft.gateway_output, epoch))
        for index, inbox in enumerate(gateway.inboxes):
            if inbox:
                steps.append((Draft.gateway_receive, epoch, index))
            if inbox is not None and state.workers[index].link != epoch:
                steps.append((Draft.gateway_leave, epoch, index))
    if len(running) > 1:
        steps.append((Draft.stop_gateway, running[0]))
    for index, worker in enumerate(state.workers):
        if worker.pending:
            steps.append((Draft.worker_output, index))
        if worker.inbox:
            steps.append((Draft.worker_receive, index))
        if worker.link is None:
            steps += [(Draft.dial, epoch, index) for epoch in running if epoch >= worker.newest]
        elif not _is_linked(state, index):
            steps.append((Draft.worker_leave, index))
        if _step_runs(worker):
            steps.append((Draft.finish_step, index, False))
        if not worker.process.facts.has_listed:
            steps.append((Draft.list_devices, index))
    for index, caller in enumerate(state.callers):
        if caller.call is None and not caller.is_done:
            steps += [(Draft.call, epoch, index) for epoch in running if epoch >= caller.newest]
    return steps


def faults(state, bound):
    if state.faults == bound.faults:
        return []
    serving = len(state.gateways) - 1
    found = [("gateway-crash", Draft.crash_gateway)]
    if not any(state.gateways[:-1]):
        found.append(("takeover", Draft.start_gateway))
    facts = state.gateways[serving].process.facts
    if facts.misses_a_worker and facts.ms < HORIZON_MS:
        found.append(("long-absence", Draft.gateway_wait, serving))
    for index, worker in enumerate(state.workers):
        found.append(("worker-crash", Draft.start_worker, index))
        if _is_linked(state, index):
            found.append(("lost-link", Draft.worker_leave, index))
            found.append(("lost-link", Draft.gateway_leave, worker.link, index))
        if _step_runs(worker):
            found.append(("failed-step", Draft.finish_step, index, True))
        found += [("expiry", Draft.expire, index, key) for key in worker.process.facts.lease_ids]
    for index, caller in enumerate(state.callers):
        if caller.call is None and caller.result in (None, "waiting"):
            found.append(("lost-reply", Draft.call, serving, index, True))
            if caller.result and not caller.cancels:
                found += [("hang-up", Draft.hang_up, index), ("cancel", Draft.give_up, index)]
    return [(Draft.fault, *step) for kind, *step in found if kind in bound.kinds]


def time_can_pass(state):
    """For a state with no other fair step. Timers may yet get the fleet going again."""
    clocks = [each.process.facts.ms for each in (state.gateways[-1], *state.workers)]
    return max(clocks) + WAIT_MS <= HORIZON_MS


def take(state, step, bound, transitions):
    """The next state, or None for a call that would tell its caller nothing."""
    draft = Draft(state, bound, transitions)
    return None if step[0](draft, *step[1:]) is _NO_NEWS else draft.finish()


def _is_linked(state, index):
    link = state.workers[index].link
    gateway = None if link is None else state.gateways[link]
    return gateway is not None and gateway.inboxes[index] is not None


def _step_runs(worker):
    return worker.process.facts.step and not any(each.kind == "step" for each in worker.pending)


def _with(items, index, item):
    return (*items[:index], item, *items[index + 1 :])


class Draft:
    """A state that one step is changing."""

    __slots__ = ("bound", "callers", "faults", "gateways", "store", "transitions", "workers")

    def __init__(self, state, bound, transitions):
        self.store, self.faults = state.store, state.faults
        self.gateways, self.workers = list(state.gateways), list(state.workers)
        self.callers = list(state.callers)
        self.bound, self.transitions = bound, transitions

    def finish(self):
        gateways, workers = self.gateways, self.workers
        if self.faults >= self.bound.apart:
            for epoch in range(len(gateways)):
                while gateways[epoch] and gateways[epoch].pending:
                    self.gateway_output(epoch)
            for index in range(len(workers)):
                while workers[index].pending:
                    self.worker_output(index)
        return State(self.store, tuple(gateways), tuple(workers), tuple(self.callers), self.faults)

    def fault(self, step, *arguments):
        self.faults += 1
        return step(self, *arguments)

    def wait(self):
        self.gateway_wait(len(self.gateways) - 1)
        for index in range(len(self.workers)):
            self._worker_input(index, "wait")

    def start_gateway(self):
        process, outputs = self.transitions.start(GatewayProcess, self.store)
        self.gateways.append(Gateway(process, outputs, (None,) * len(WORKERS)))

    def stop_gateway(self, epoch):
        """What it has sent may still arrive."""
        self.gateways[epoch] = None
        self._fail_calls(lambda call: call[0] == epoch)
        if not any(self.gateways[:-1]):
            self.workers[:] = [each._replace(newest=0) for each in self.workers]
            self.callers[:] = [each._replace(newest=0) for each in self.callers]

    def crash_gateway(self):
        self.stop_gateway(len(self.gateways) - 1)
        self.start_gateway()

    def owns_store(self, epoch):
        return epoch == len(self.gateways) - 1

    def gateway_wait(self, epoch):
        self._gateway_input(epoch, ("wait",))

    def gateway_output(self, epoch):
        process, pending, inboxes = self.gateways[epoch]
        self.gateways[epoch] = Gateway(process, pending[1:], inboxes)
        if pending[0].kind != "write":
            self._gateway_send(epoch, pending[0])
        elif self.owns_store(epoch):
            self.store = written(self.store, pending[0], process.facts.ms)
        else:
            self.stop_gateway(epoch)  # The store refuses it, which fences the gateway.

    def gateway_receive(self, epoch, index):
        process, pending, inboxes = self.gateways[epoch]
        self.gateways[epoch] = Gateway(process, pending, _with(inboxes, index, inboxes[index][1:]))
        self._gateway_input(epoch, ("receive", index, inboxes[index][0]))

    def gateway_leave(self, epoch, index):
        self._drop_link(epoch, index, None)
        self._gateway_input(epoch, ("leave", index))

    def dial(self, epoch, index):
        self._drop_link(epoch, index, ())
        self.workers[index] = self.workers[index]._replace(link=epoch)
        self._gateway_input(epoch, ("join", index))

    def start_worker(self, index):
        old = self.workers[index]
        process, outputs = self.transitions.start(WorkerProcess, old.disk, WORKERS[index])
        self.workers[index] = Worker(process, outputs, old.disk, holders=old.holders)

    def worker_output(self, index):
        process, pending, disk, link, inbox, newest, holders = self.workers[index]
        first = pending[0]
        if first.kind == "write":
            before, disk = checks.leases_on(disk), written(disk, first, process.facts.ms)
            holders += tuple(key for key in checks.leases_on(disk) if key not in before)
            checks.check_device(index, holders)
        elif first.kind != "step" and _is_linked(self, index):
            gateway = self.gateways[link]
            inboxes = _with(gateway.inboxes, index, (*gateway.inboxes[index], first))
            self.gateways[link] = Gateway(gateway.process, gateway.pending, inboxes)
        self.workers[index] = Worker(process, pending[1:], disk, link, inbox, newest, holders)

    def worker_receive(self, index):
        worker = self.workers[index]
        newest = self._newest(worker.link) if worker.inbox[0].kind == "welcome" else worker.newest
        self.workers[index] = worker._replace(inbox=worker.inbox[1:], newest=newest)
        self._worker_input(index, "receive", worker.inbox[0])

    def worker_leave(self, index):
        worker = self.workers[index]
        pending = tuple(each for each in worker.pending if each.kind in ("write", "step"))
        self.workers[index] = worker._replace(link=None, inbox=(), pending=pending)
        self._worker_input(index, "leave")

    def list_devices(self, index):
        self._worker_input(index, "list_devices")

    def finish_step(self, index, broken):
        worker = self.workers[index]
        if worker.process.facts.step in ("reset", "repair") and not broken:
            self.workers[index] = worker._replace(holders=())
        self._worker_input(index, "finish", broken)

    def expire(self, index, lease_id):
        self._worker_input(index, "expire", lease_id)

    def call(self, epoch, index, reply_is_lost=False):
        caller = self.callers[index]
        given = caller.next_call(index)
        process = self.gateways[epoch].process
        if given[0] == "read" and caller.request_id in process.facts.no_news:
            return _NO_NEWS
        _, outputs = self.transitions.after(process, given)
        # A caller repeats such a call until its answer is another, so only the last is a step.
        first = outputs[0]
        if len(outputs) == 1 and first.kind == "reply" and caller.told(first.body) == caller:
            return _NO_NEWS
        if not reply_is_lost:
            is_release = given[0] == "release"
            via = next((each.to for each in outputs if is_release and each.kind == "call"), None)
            given_up = caller.released + is_release
            newest = self._newest(epoch)
            self.callers[index] = caller._replace(
                call=(epoch, via), given_up=given_up, newest=newest
            )
        return self._gateway_input(epoch, given, reply_is_lost)

    def hang_up(self, index):
        self._gateway_input(len(self.gateways) - 1, ("hang_up", self.callers[index].request_id))

    def give_up(self, index):
        self.callers[index] = self.callers[index]._replace(cancels=True)

    def _newest(self, epoch):
        return epoch if any(self.gateways[:epoch]) else 0

    def _gateway_input(self, epoch, given, reply_is_lost=False):
        process, pending, inboxes = self.gateways[epoch]
        process, outputs = self.transitions.after(process, given)
        for each in outputs:
            if reply_is_lost and each.kind == "reply":
                continue
            if each.waits:
                pending += (each,)
            else:
                self._gateway_send(epoch, each)
        self.gateways[epoch] = Gateway(process, pending, inboxes)

    def _gateway_send(self, epoch, message):
        if message.kind == "reply":
            self.callers[message.to] = self.callers[message.to].told(message.body)
        elif (worker := self.workers[message.to]).link == epoch:
            self.workers[message.to] = worker._replace(inbox=(*worker.inbox, message))

    def _worker_input(self, index, *given):
        process, pending, *rest = self.workers[index]
        process, outputs = self.transitions.after(process, given)
        self.workers[index] = Worker(process, pending + outputs, *rest)

    def _drop_link(self, epoch, index, inbox):
        """At the gateway's end. All that was on it, or waiting to be sent on it, is lost."""
        process, pending, inboxes = self.gateways[epoch]
        pending = tuple(each for each in pending if each.kind == "reply" or each.to != index)
        self.gateways[epoch] = Gateway(process, pending, _with(inboxes, index, inbox))
        self._fail_calls(lambda call: call == (epoch, index))

    def _fail_calls(self, is_affected):
        for index, caller in enumerate(self.callers):
            if caller.call and is_affected(caller.call):
                self.callers[index] = caller._replace(call=None)
