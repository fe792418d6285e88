"""A real Fleet and real Pools in virtual time, joined by links that deliver one message at a time.

The gateway's writes wait in line to be stored, and a crash loses those that still wait. Promises
are judged from what is stored, what workers hold and what callers were told.
"""

import contextlib
import itertools
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from types import SimpleNamespace

import msgspec

from simlease.contract import fleet as wire
from simlease.contract.errors import SimleaseError
from simlease.contract.messages import AskForLease, Renew
from simlease.contract.policy import FleetPolicy, LeasePolicy, Policy
from simlease.contract.records import SETTLED_STATES, Caller
from simlease.core.outcome import Moment
from simlease.core.state import DriverKey, StoredRequest
from simlease.core.views import group_view
from simlease.gateway.fleet import state
from simlease.gateway.fleet.fleet import Fleet
from simlease.gateway.routing import former_location, route
from simlease.worker.pool import state as pooled
from simlease.worker.pool.pool import Pool
from simlease.worker.reports import Reports
from simlease.worker.uplink_session import UplinkHandlers

GATEWAY_ID = "gtw_1"
AGENT = Caller("tok_1", "agent", "agent", "token")
EPOCH_MS = 1_800_000_000_000


def through_json(value):
    return msgspec.json.decode(msgspec.json.encode(value), type=type(value))


class Store:
    def __init__(self):
        self.rows = defaultdict(dict)
        self.last_seq = 0

    def write(self, outcome):
        for kind, key, value, _ in outcome.changes.values():
            if value is None:
                self.rows[kind].pop(key, None)
            else:
                self.rows[kind][key] = msgspec.json.encode(value)

    def find(self, kind, key, shape):
        text = self.rows.get(kind, {}).get(key)
        return text and msgspec.json.decode(text, type=shape)

    def load(self, kind, shape):
        return [self.find(kind, key, shape) for key in self.rows.get(kind, ())]


@dataclass
class Link:
    """Each end learns of a cut by itself. What was on its way may still arrive until then."""

    number: int
    up: deque = field(default_factory=deque)
    down: deque = field(default_factory=deque)


class Machine:
    """A worker. It stands in for `WorkerRuntime` under the real reports and uplink handlers."""

    def __init__(self, world, name, offers, skew, policy):
        self.world, self.id, self.lends, self.skew = world, name, offers, skew
        self.policy = msgspec.convert(policy, Policy)
        self.journal, self.baseline_files = Store(), None
        self.engine = SimpleNamespace(transaction=lambda: self)
        self.drivers = SimpleNamespace(revision=0, capabilities=list, prepare=self._prepare)
        self.installs = SimpleNamespace(shown=list)
        self.restart()

    def restart(self):
        self.link, self.steps = None, {}
        self.drivers.all_read = False
        self.pool = Pool(self.policy, self.world.new_id)
        load = self.journal.load
        stored = pooled.Stored(
            load("device", pooled.StoredDevice),
            load("lease", pooled.StoredLease),
            load("request", StoredRequest),
            self.journal.find("counter", "fence", int) or 0,
        )
        with self.transaction() as now:
            self.pool.restore(stored, now)

    def read_offers(self):
        if not self.drivers.all_read:
            with self.transaction() as now:
                for platform, offer in self.lends.items():
                    self.pool.offered(DriverKey(platform, False), offer, now)
                self.drivers.all_read = True
                self.drivers.revision += 1

    def dial(self, link):
        self.link, self.reports = link, Reports(self, GATEWAY_ID)
        link.up.append(("report", through_json(self.reports.everything(self.now))))

    def answer(self):
        link = self.link
        name, params = link.down.popleft()
        if name == "renew":
            with self.transaction() as now:
                if params.id in self.leases:
                    self.pool.renew(params.id, None, now)
            return
        try:
            call = UplinkHandlers(self, None, None, GATEWAY_ID).method(name)(AGENT, params)
            with contextlib.suppress(StopIteration):
                call.send(None)
                raise AssertionError("a call waited for something")
        except SimleaseError as error:
            link.up.append(("refused", (params.id, SimleaseError.from_peer(error.to_wire()))))
        else:
            if name == "abandon":
                link.up.append(("recalled", params.id))

    def finish(self, device_id, broken=False):
        ran = self.steps.pop(device_id)
        with self.transaction() as now:
            if broken:
                self.pool.failed(ran, SimleaseError("TOOL_FAILED", "It broke."), now)
            else:
                self.pool.finished(ran, ran.handle, now)

    def release(self, lease_id):
        self.world.given_up.add(self.leases[lease_id].request_id)
        with self.transaction() as now:
            self.pool.end_lease(lease_id, "released", now)

    def ended(self, lease_id):
        return self.journal.find("ended", lease_id, pooled.EndedLease)

    @property
    def leases(self):
        return self.pool.leases

    @property
    def now(self):
        return Moment(self.world.ms, EPOCH_MS + self.skew)

    @contextlib.contextmanager
    def transaction(self):
        before = dict(self.leases)
        self.pool.advance(self.now)
        try:
            yield self.now
        finally:
            outcome = self.pool.conclude(self.now)
            self.journal.write(outcome)
            for effect in outcome.effects:
                if isinstance(effect, pooled.RunStep):
                    self.steps[effect.device.id] = effect.device
            if self.link and (report := self.reports.changes(outcome, self.now)):
                self.link.up.append(("report", through_json(report)))
            for lease in before.values():
                if lease.id not in self.leases:
                    self.world.judge_ending(lease)
            self.world.judge_leases()

    async def __aenter__(self):
        self._open = self.transaction()
        return self._open.__enter__()

    async def __aexit__(self, *failure):
        return self._open.__exit__(*failure)

    async def _prepare(self, want):
        self.read_offers()


@dataclass
class Asker:
    """A caller, and what it has been told."""

    ask: AskForLease
    request_id: str | None = None
    caller: Caller = AGENT
    shown: object = None
    lease: object = None
    error: str | None = None
    refusal: SimleaseError | None = None
    gone: bool = False

    @property
    def waiting(self):
        return not (self.lease or self.error or self.gone)


class FleetWorld:
    def __init__(self, lease=None, teams=None):
        self.policy = msgspec.convert({"lease": lease or {}, "teams": teams or {}}, Policy)
        self.ms = 0
        self.store, self.machines, self.askers = Store(), {}, []
        self.abandoned, self.given_up, self.handed, self.presumed = set(), set(), set(), {}
        self.sizes = {}
        self.seen = Counter()
        self._ids = itertools.count(1)
        self.crash()

    def new_id(self, prefix):
        return f"{prefix}_{next(self._ids)}"

    def add(self, name, *, skew=0, policy=None, **offers):
        machine = self.machines[name] = Machine(self, name, offers, skew, policy or {})
        machine.read_offers()
        self.dial(machine)
        self.settle()
        return machine

    def crash(self):
        self.unstored, self.links = deque(), {}
        self.fleet = Fleet(
            GATEWAY_ID, self.policy.lease, FleetPolicy(), self.new_id, self.policy.teams
        )
        stored = state.Stored.load(self.store)
        # A new gateway cannot know whether these were collected, so they are left to their TTL.
        self.presumed |= {r.id: r.key for r in stored.requests if r.state == "granted"}
        with self.transaction() as now:
            self.fleet.restore(stored, now)

    @contextlib.contextmanager
    def transaction(self):
        now = Moment(self.ms, EPOCH_MS)
        self.fleet.advance(now)
        try:
            yield now
        finally:
            outcome = self.fleet.conclude(now)
            if outcome.changes or outcome.effects:
                self.once_stored(lambda: self._store(outcome))

    def once_stored(self, then):
        self.unstored.append(then)

    def commit(self):
        self.unstored.popleft()()

    def dial(self, machine):
        with self.transaction() as now:
            applicant = wire.JoiningWorker(machine.id, machine.id, f"tok_{machine.id}")
            link = self.links[machine.id] = Link(self.fleet.joined(applicant, now))
        machine.link = None
        self.once_stored(lambda: self.links.get(machine.id) is link and machine.dial(link))

    def notice_cut(self, machine):
        if link := self.links.pop(machine.id, None):
            with self.transaction() as now:
                self.fleet.left(machine.id, link.number, "it was cut", now)

    def cut(self, machine):
        machine.link = None
        self.notice_cut(machine)

    def hear(self, machine):
        link = self.links[machine.id]
        kind, message = link.up.popleft()
        self.seen[kind] += 1
        with self.transaction() as now:
            if kind == "report":
                self.fleet.reported(machine.id, link.number, message, now)
            elif kind == "refused":
                self.fleet.refused(*message, now)
            else:
                self.fleet.abandon_confirmed(message)

    def wait(self, ms):
        self.ms += ms
        for party in (self, *self.machines.values()):
            with party.transaction():
                pass

    def set_teams(self, teams):
        teams = msgspec.convert({"teams": teams}, Policy).teams
        self.policy = msgspec.structs.replace(self.policy, teams=teams)
        with self.transaction():
            self.fleet.reconfigure(self.policy.lease, teams, FleetPolicy())

    def drain(self, machine, drained=True):
        with self.transaction():
            self.fleet.drain(machine.id, drained)

    def ask(self, platform, team=None, **more):
        name = self.new_id("agent")
        ask = AskForLease(platform, **{"requester_id": name, "idempotency_key": name, **more})
        asker = Asker(ask, caller=msgspec.structs.replace(AGENT, team=team))
        self.askers.append(asker)
        self.poll(asker)
        return asker

    def poll(self, asker, hang_up=False):
        """As `RequestService` does. A caller that got no first answer asks again with its key."""
        requests = self.fleet.requests
        try:
            with self.transaction() as now:
                request = requests.find(asker.request_id) or self._submit(asker, now)
                self.fleet.watch(request.id, now)
                request = requests.find(request.id)
                shown = self.view(request, now)
                if shown.state == "failed":
                    self.fleet.give_up(request.id, now)
        except SimleaseError as error:
            code, asker.refusal = error.code, error
            self.once_stored(lambda: setattr(asker, "error", code))
            return

        def answer():
            with self.transaction() as now:
                if not hang_up:
                    self._tell(asker, shown)
                    if shown.state == "granted":
                        self.fleet.collect(shown.id)
                self.fleet.unwatch(shown.id, now, hung_up=hang_up)

        self.once_stored(answer)

    def view(self, request, now):
        shown = self.fleet.requests.view(request, now)
        each = [self.fleet.views.grant(shown, lease_id, now) for lease_id in request.lease_ids]
        return group_view(each, request.lease_ids) if len(each) > 1 else (*each, shown)[0]

    def cancel(self, asker):
        with contextlib.suppress(SimleaseError), self.transaction() as now:
            if request := self.fleet.requests.find(asker.request_id):
                self.fleet.cancel(request.id, now)

    def use(self, asker):
        """A call about a lease that is held must lead to its worker, and it must not look ended."""
        held = self.holding(asker.request_id)
        with self.transaction() as now:
            for machine, lease in held:
                worker = route(self.fleet, self.store, AGENT, lease.id, now, change=True)
                assert worker.id == machine.id, "routed to the wrong worker"
                request = self.fleet.requests.find(asker.request_id)
                if request and len(held) == request.size:
                    shown = self.view(request, now)
                    assert shown.state != "failed", "called ended while its worker holds it"
                    if shown.lease and shown.lease.id == lease.id:
                        ours = lease.granted_at - machine.skew
                        assert abs(shown.lease.granted_at - ours) <= self.ms, "a skewed time shows"

    def release(self, asker):
        for machine, lease in self.holding(asker.request_id):
            machine.release(lease.id)

    def holding(self, request_id):
        """The request's live leases, other than those that are stored as abandoned."""
        return [
            (machine, lease)
            for machine in self.machines.values()
            for lease in machine.leases.values()
            if state.request_of(lease.request_id) == request_id
            and lease.request_id not in self.abandoned
        ]

    def moves(self, but_steps_of=None):
        """All that could happen next with no fault and no caller."""
        moves = [self.commit] if self.unstored else []
        for machine in self.machines.values():
            if machine.id in self.links and self.links[machine.id].up:
                moves.append(lambda machine=machine: self.hear(machine))
            if machine.link and machine.link.down:
                moves.append(machine.answer)
            if not machine.drivers.all_read:
                moves.append(machine.read_offers)
            if machine is not but_steps_of:
                moves += [lambda m=machine, key=key: m.finish(key) for key in machine.steps]
        return moves

    def settle(self):
        for _ in range(5_000):
            if not (moves := self.moves()):
                return
            moves[0]()
        raise AssertionError("the fleet never comes to rest")

    def take(self, platform, **more):
        asker = self.ask(platform, **more)
        self.settle()
        if asker.waiting:
            self.poll(asker)
            self.settle()
        return asker

    def wind_up(self):
        """Faults stop and holders release: every waiter is served or told, and nothing stays."""
        self.settle()
        for machine in self.machines.values():
            if machine.link is None or machine.link is not self.links.get(machine.id):
                self.dial(machine)
            self.drain(machine, False)
        self.settle()
        held = {x.request_id for machine in self.machines.values() for x in machine.leases.values()}
        assert not held & self.abandoned, "an orphan"
        for round_number in range(len(self.askers) + 20):
            for asker in self.askers:
                if asker.waiting:
                    self.poll(asker)
                elif asker.lease:
                    self.use(asker)
                    self.release(asker)
            self._run_out_unclaimed()
            self.settle()
            self.wait(31_000)
            self.settle()
            if round_number > 3 and not any(asker.waiting for asker in self.askers):
                break
        assert not any(asker.waiting for asker in self.askers), "a waiter starved"
        for asker in self.askers:
            if asker.lease:
                self.release(asker)
        self.settle()
        assert not any(machine.leases for machine in self.machines.values()), "an orphan"
        fleet, rows = self.fleet, self.store.rows
        left = [
            rows["dispatch"],
            rows["group-dispatch"],
            fleet._dispatches.granted,
            fleet._teams._uses,
            rows["placed"],
            fleet._dispatches.by_id,
            fleet._dispatches.progress,
        ]
        left += [fleet.leases, fleet.requests.in_order(), len(fleet._requests.queue)]
        left += [w.in_flight or w.lease_ids or w.dispatch_ids for w in fleet.workers.values()]
        left += [machine.pool.requests.in_order() for machine in self.machines.values()]
        assert not any(left), f"left over: {left}"

    def judge_leases(self):
        held = Counter(
            state.request_of(lease.request_id)
            for machine in self.machines.values()
            for lease in machine.leases.values()
            if lease.request_id not in self.abandoned
        )
        for request_id, count in held.items():
            assert count <= self.sizes.get(request_id, 1), "two leases for one request"

    def judge_ending(self, lease):
        if lease.request_id not in self.given_up and self.ms < lease.deadline:
            assert lease.request_id in self.abandoned, "released, but not stored as abandoned"
            assert lease.request_id not in self.handed, "taken from its holder"
            self.seen["taken back"] += 1

    def _run_out_unclaimed(self):
        """The TTL of a grant from before a crash, whose caller did not come back in time."""
        late = "UNKNOWN_LEASE_REQUEST"
        gone = {a.ask.idempotency_key for a in self.askers if a.gone or a.error == late}
        for request_id, key in self.presumed.items():
            for machine, lease in self.holding(request_id) if key in gone else ():
                machine.release(lease.id)

    def _submit(self, asker, now):
        if asker.request_id is not None:
            assert self.ms >= LeasePolicy().request_retention_ms, "an acknowledged request is lost"
            raise SimleaseError("UNKNOWN_LEASE_REQUEST", "It was forgotten.")
        chosen = asker.ask.lease_id
        former = chosen and former_location(self.fleet, self.store, chosen)
        taken = chosen and self.fleet.views.why_id_is_taken(chosen, former)
        request = self.fleet.ask(asker.caller, asker.ask, now, id_taken=taken)
        self.sizes[request.id] = request.size
        return request

    def _tell(self, asker, shown):
        assert asker.request_id in (None, shown.id), "one key, two requests"
        asker.request_id, asker.shown = shown.id, shown
        if lease := shown.lease:
            same = asker.lease or lease
            assert (same.worker_id, same.fence) == (lease.worker_id, lease.fence), "handed two"
            asker.lease = lease
            self.seen["granted"] += 1
            leases = [member.lease for member in shown.members] or [lease]
            assert len({each.id for each in leases}) == self.sizes[shown.id], "a partial group"
            self.seen["group"] += len(leases) > 1
            for lease in leases:
                held = self.machines[lease.worker_id].leases.get(lease.id)
                if held and held.fence == lease.fence:
                    assert held.request_id not in self.abandoned, "handed an abandoned lease"
                    self.handed.add(held.request_id)
        elif shown.state in SETTLED_STATES:
            asker.error = shown.error["code"] if shown.error else "cancelled"
            if asker.error == "LEASE_ENDED":
                held = len(self.holding(shown.id))
                assert held < self.sizes[shown.id], "called ended while its worker holds it"
                self.release(asker)  # As a client does with the `leaseIds` of the error.

    def _store(self, outcome):
        self.store.write(outcome)
        for change in outcome.changes.values():
            if change.kind.endswith("dispatch") and change.value and change.value.abandoned:
                self.abandoned.add(change.key)
        for effect in outcome.effects:
            if isinstance(effect, state.SendDispatch):
                self._judge_dispatch(effect.dispatch)
                call = "dispatch", through_json(effect.dispatch)
            elif isinstance(effect, state.SendRenew):
                call = "renew", Renew(effect.lease_id)
            else:
                call = "abandon", through_json(effect.abandon)
            link = self.links.get(effect.worker_id)
            if link and link.number == effect.link:
                link.down.append(call)

    def _judge_dispatch(self, sent):
        load = self.store.load
        dispatches = load("dispatch", state.StoredDispatch)
        dispatches += load("group-dispatch", state.StoredDispatch)
        assert sent.id in {dispatch.id for dispatch in dispatches}, "sent before it was stored"
        live = [dispatch for dispatch in dispatches if not dispatch.abandoned]
        members = Counter((dispatch.request_id, dispatch.member) for dispatch in live)
        assert max(members.values(), default=0) <= 1, "with two workers at once"
        placed = {dispatch.request_id for dispatch in live}
        singles, groups = load("request", StoredRequest), load("request.v2", StoredRequest)
        if self.policy.teams or any(each.priority for each in singles + groups):
            return
        [request] = (each for each in singles + groups if each.id == state.request_of(sent.id))
        for older in singles:  # support.sharing judges whether groups are served.
            if older.state == "waiting" and older.arrival < request.arrival and not older.away:
                # Every worker that creates devices here can create each model.
                alike = older.want in request.wants or (
                    older.want.platform == sent.want.platform != "board"
                )
                assert older.id in placed or not alike, "unfair: an older request was passed over"
