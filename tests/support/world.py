"""Drives a Pool as a worker does, with a virtual clock, a JSON store and modelled devices.

After every input the pool's promises are judged from what it stored and what it asked for.
"""

import contextlib
import itertools
import math
from dataclasses import dataclass

import msgspec

from simlease.contract.driver import Handle, Health, Kind, Offer, Setup
from simlease.contract.errors import SimleaseError, id_was_used
from simlease.contract.fleet import BaselineCopy
from simlease.contract.hosting import DAEMON_BYTES
from simlease.contract.messages import AskForLease, ForgetLearned, NewBaseline
from simlease.contract.policy import Policy
from simlease.contract.records import Caller, OptionSpec, Spec
from simlease.core.outcome import Moment
from simlease.core.state import DriverKey, StoredBaseline, StoredRequest
from simlease.worker.pool import state
from simlease.worker.pool.pool import Pool
from simlease.worker.pool.pressure import MemoryReading

SHAPES = {
    "device": state.StoredDevice,
    "lease": state.StoredLease,
    "request": StoredRequest,
    "request.v2": StoredRequest,
    "ended": state.EndedLease,
    "counter": int,
    "baseline": StoredBaseline,
    "baseline-copy": state.StoredCopy,
    "learned-kind": state.LearnedKind,
}
LEAVING = ("stop", "destroy")
STARTING = ("start", "verify", "restart", "reset", "repair")
WITH_SETUPS = {"abilities": ("baselines", "portable-baselines"), "options": (OptionSpec("size"),)}
"""For an offer whose devices take baselines and options."""


def caller(owner, team=None):
    return Caller(owner, owner, "agent", "token", team)


def kind(platform, model, physical=False):
    return Kind(Spec(platform, model, "1", physical))


def created(platform, most=1, **more):
    kinds = (kind(platform, "a"), kind(platform, "b"))
    return Offer(**{"kinds": kinds, "max_running": most, "max_devices": most + 1, **more})


def simulators(most, full, slim, **more):
    """Model `a` can be slim, and `b` cannot."""
    kinds = (msgspec.structs.replace(kind("ios", "a"), can_be_slim=True), kind("ios", "b"))
    modes = {"modes": ("full", "slim"), "memory_bytes": full, "slim_memory_bytes": slim}
    return created("ios", most, **{"kinds": kinds, **modes, **more})


def fixed(*names, **more):
    board = kind("board", "board")
    handles = tuple(Handle(id=name, name=name, spec=board.spec) for name in names)
    most = {"max_running": len(names), "max_devices": len(names)}
    return Offer(kinds=(board,), fixed=handles, **{**most, **more})


@dataclass
class Device:
    spec: Spec
    name: str
    up: bool = False
    dead: bool = False
    used_by: int | None = None
    fence: int = 0
    setup: Setup | None = None
    """What it was last started with."""
    wiped_with: Setup | None = None
    """The setup of its last reset or restore, whose baseline and options outlast a stop."""
    came_up_full: bool = False
    """It is meant to be slim, and its last boot was not."""


class World:
    def __init__(self, policy=None, **offers):
        self.policy = msgspec.convert(policy or {}, Policy)
        self.ms = 0
        self.offers, self.known = {}, set()
        self.store = {name: {} for name in SHAPES}
        self.devices, self.steps = {}, {}
        self.probes, self.late, self.events = [], [], []
        self.exposed_again, self.payloads = [], []
        self.held, self.deadlines, self.given_up = {}, {}, set()
        self.hold_ends = {}
        self.connected = set()
        self.waiting, self.away, self.seen, self.collected = {}, set(), {}, set()
        self._ids = itertools.count(1)
        self.pool = Pool(self.policy, self.new_id)
        for platform, offer in offers.items():
            self.offer(platform, offer)

    def new_id(self, prefix):
        return f"{prefix}_{next(self._ids)}"

    def load(self, name):
        return {key: self.find(name, key) for key in self.store[name]}

    def find(self, name, key):
        text = self.store[name].get(key)
        return text and msgspec.json.decode(text, type=SHAPES[name])

    def requests(self):
        return self.load("request") | self.load("request.v2")

    def states(self):
        return sorted(device.state for device in self.load("device").values())

    def running(self):
        return sorted(device.step for device in self.steps.values())

    def lease(self, request_id):
        return next((x for x in self.held.values() if x.request_id == request_id), None)

    def leases(self, request_id):
        return [x for x in self.held.values() if x.request_id == request_id]

    def view(self, request_id):
        return self.pool.requests.view(self.pool.requests.find(request_id), Moment(self.ms))

    def reconfigure(self, policy):
        self.policy = msgspec.convert(policy, Policy)
        with self.transaction() as now:
            self.pool.reconfigure(self.policy, now)

    @contextlib.contextmanager
    def transaction(self):
        now = Moment(self.ms)
        self.pool.advance(now)
        try:
            yield now
        finally:
            self._commit(self.pool.conclude(now))

    def offer(self, platform, offer):
        self.offers[platform] = offer
        self.known.add(platform)
        with self.transaction() as now:
            self.pool.offered(DriverKey(platform, platform == "phone"), offer, now)

    def enrol(self, name):
        phone = kind("phone", "phone", physical=True)
        with self.transaction() as now:
            handle = Handle(id=self.new_id("dev"), name=name, spec=phone.spec)
            self.pool.enrol(handle, phone, now)
            self.devices[handle.id] = Device(phone.spec, name, up=True)

    def remove(self, name):
        with self.transaction() as now:
            self._supersede(self.pool.remove(name, now).id)

    def ask(self, platform, shape=AskForLease, owner="owner", team=None, **more):
        more.setdefault("requester_id", self.new_id("agent"))
        ask = shape(platform, physical=platform == "phone", **more)
        with self.transaction() as now:
            ended = self.find("ended", ask.lease_id)
            taken = ended and id_was_used(ended.id, ended.reason)
            request = self.pool.ask(caller(owner, team), ask, now, id_taken=taken)
            if request.id not in self.seen:
                self.waiting[request.id], self.seen[request.id] = request, self.ms
        return request.id

    def take(self, platform, **more):
        """Ask, let the devices do their work, and collect the lease."""
        request_id = self.ask(platform, **more)
        self.settle()
        self.poll(request_id)
        return self.lease(request_id)

    def save(self, name, platform="web"):
        """A portable baseline that every caller may use."""
        spec = self.offers[platform].kinds[0].spec
        copy = BaselineCopy(id=self.new_id("bsl"), spec=spec, size_bytes=1, sha256="0")
        with self.transaction() as now:
            self.pool.add_copy(state.StoredCopy(copy, ""))
            self.pool.baselines.save(caller("saver"), NewBaseline(name, shared=True), copy, now)

    def remove_baseline(self, name):
        with self.transaction() as now:
            self.pool.baselines.remove(caller("saver"), name, now)

    def memory(self, available_percent):
        with self.transaction() as now:
            self.pool.memory_read(MemoryReading(available_percent), now)

    def kept(self, role="operator"):
        return self.pool.views.warm_pool(Caller("reader", "reader", role, "token")).targets

    def poll(self, request_id, hang_up=False):
        with self.transaction() as now:
            self.pool.watch(request_id, now)
            if not hang_up and self.lease(request_id):
                self.pool.collect(request_id)
                self.collected.add(request_id)
            self.pool.unwatch(request_id, now, hung_up=hang_up)
            self.seen[request_id] = self.ms
            (self.away.add if hang_up else self.away.discard)(request_id)

    def cancel(self, request_id):
        with self.transaction() as now:
            self.pool.cancel(request_id, now)

    def renew(self, lease_id, ttl_ms):
        with self.transaction() as now:
            lease = self.pool.leases[lease_id]
            self.pool.collect(lease.request_id)
            self.collected.add(lease.request_id)
            self.pool.renew(lease_id, ttl_ms, now)
            self.deadlines[lease_id] = min(self.ms + ttl_ms, self.hold_ends[lease_id])

    def release(self, lease_id):
        with self.transaction() as now:
            self.given_up.add(lease_id)
            self.pool.end_lease(lease_id, "released", now)

    def nuke(self, delete_devices):
        with self.transaction() as now:
            self.given_up |= self.held.keys()
            self.pool.cancel_all(now)
            self.pool.end_all_leases(now)
            self.pool.forget_learned(ForgetLearned())
            if delete_devices:
                self.pool.delete_idle(now)

    def wait(self, ms):
        self.ms += ms
        with self.transaction():
            pass

    def finish(self, device_id, full=False):
        """With `full`, a slim device that boots in this step comes up full."""
        ran, device = self.steps.pop(device_id), self.devices[device_id]
        # As worker/steps.py does it.
        setup, is_sound = ran.handle.setup, ran.step == "verify" and not device.dead
        restores = setup.baseline and not ran.lease_id and ran.step in STARTING and not is_sound
        if restores or ran.step == "reset" or (ran.step == "repair" and ran.dirty is not None):
            assert device.used_by not in self.connected, "reset before the cut-off"
            device.used_by, device.wiped_with = None, setup
        if ran.step in ("start", "restart", "reset", "repair"):
            device.setup, device.wiped_with = setup, device.wiped_with or setup
        handle, was_full = ran.handle, device.came_up_full
        if device.spec.mode and ran.step not in ("create", *LEAVING) and not is_sound:
            device.came_up_full = full
            handle = msgspec.structs.replace(handle, not_slim="It is full." if full else None)
        device.dead = False
        device.up = device.up and ran.step not in LEAVING
        if ran.step == "destroy" and not ran.fixed:
            del self.devices[device_id]
        with self.transaction() as now:
            self.pool.finished(ran, handle, now)
        if device.came_up_full and not was_full:
            self._judge_growth(device_id, held=ran.lease_id is not None)

    def fail(self, device_id, absent=False, code="TOOL_FAILED"):
        ran = self.steps.pop(device_id)
        with self.transaction() as now:
            error = SimleaseError(code, "It broke.")
            self.pool.failed(ran, error, now, absent=absent and ran.driver.physical)

    def arrive_late(self, ran):
        with self.transaction() as now:
            self.pool.finished(ran, ran.handle, now)

    def kill(self, device_id, alert=False):
        self.devices[device_id].dead = True
        if alert:
            with self.transaction() as now:
                self.pool.alerted(device_id, now)

    def answer_probes(self, if_dead="stopped"):
        probes, self.probes = self.probes, []
        for probed in probes:
            device = self.devices.get(probed.id)
            health = if_dead if device is None or device.dead else "running"
            if health == "absent" and not probed.driver.physical:
                health = "stopped"
            with self.transaction() as now:
                self.pool.observed(probed, Health(health), now)

    def settle(self):
        for _ in range(200):
            if not self.steps:
                return
            self.finish(next(iter(self.steps)))
        raise AssertionError("the steps never end")

    def crash(self):
        """Start again from the store alone. No driver has made its offer yet."""
        self.steps, self.probes, self.late = {}, [], []
        self.known = set()
        self.given_up |= {lease.id for lease in self.held.values() if lease.hosted}
        self.seen = dict.fromkeys(self.seen, self.ms)
        self.pool = Pool(self.policy, self.new_id)
        tables = self.load("device"), self.load("lease"), self.requests()
        self.deadlines |= {key: lease.deadline for key, lease in tables[1].items()}
        records = [list(table.values()) for table in tables]
        records.append(self.find("counter", "fence") or 0)
        records += [
            list(self.load(n).values()) for n in ("baseline-copy", "baseline", "learned-kind")
        ]
        with self.transaction() as now:
            self.pool.restore(state.Stored(*records), now)

    def offer_again(self):
        for platform in sorted(self.offers.keys() - self.known):
            self.offer(platform, self.offers[platform])

    def _commit(self, outcome):
        self.events += [event[0] for event in outcome.events]
        self.payloads += outcome.events
        for name, key, value, _ in outcome.changes.values():
            if value is None:
                self.store[name].pop(key, None)
            else:
                self.store[name][key] = msgspec.json.encode(value)
        leases, devices, requests = self.load("lease"), self.load("device"), self.requests()
        self._judge_endings(leases)
        # A waiter gets the latest version of its baseline.
        self.waiting = {key: requests.get(key, each) for key, each in self.waiting.items()}
        granted = [lease for lease in leases.values() if lease.id not in self.held]
        begun = {e.device.id for e in outcome.effects if isinstance(e, state.RunStep)}
        for lease in granted:
            self._judge_grant(lease, busy=begun | self.steps.keys())
        for lease in granted:
            size = self.waiting[lease.request_id].size
            assert len(self.leases(lease.request_id)) == size, "a partial group"
        for key, device in self.devices.items():
            # A listed device that is taken off the list is no longer the pool's to count.
            if device.spec.platform == "board" and (
                key not in devices or devices[key].state == "absent"
            ):
                device.up = False
        for effect in outcome.effects:
            self._perform(effect)
        order = list(self.waiting)
        self.waiting = {
            key: request
            for key, request in self.waiting.items()
            if key in requests and requests[key].state == "waiting"
        }
        by_arrival = not (self.policy.teams or any(r.priority for r in requests.values()))
        for lease in granted if by_arrival else ():
            for older in order[: order.index(lease.request_id)]:
                # A group may be passed for what it has enough of. support.sharing judges groups.
                if older in self.waiting and not (older in self.away or requests[older].others):
                    want = self.waiting[older].want
                    # A plain lease may pass one that waits for the memory of its daemon.
                    for_memory = want.hosted and not lease.hosted
                    # Any lease may pass one whose device is booting with another setup.
                    for_setup = self.offers[want.platform].setup is not None and (
                        (self.waiting[older].owner == "local") != (lease.owner == "local")
                    )
                    got = devices[lease.device_id].handle.setup
                    for_setup |= (want.options, want.baseline) != (got.options, got.baseline)
                    if not (for_memory or for_setup):
                        self._judge_fairness(want, self.devices[lease.device_id])
        assert devices == self.pool.devices, "the store differs"
        self._judge_stored_leases(leases)
        assert requests == {key: self.pool.requests.find(key) for key in requests}, "store differs"
        in_order = [r.id for r in self.pool.requests.in_order()]
        in_order = in_order if by_arrival else sorted(in_order, key=order.index)
        assert list(self.waiting) == in_order, "the store differs"

    def _judge_stored_leases(self, leases):
        """A frequent renewal may be missing, if the stored deadline covers it."""
        assert leases.keys() == self.pool.leases.keys(), "the store differs"
        for stored in leases.values():
            live = self.pool.leases[stored.id]
            latest = min(live.deadline + min(live.ttl_ms // 10, 1_000), self.hold_ends[live.id])
            assert stored.deadline >= live.deadline, "a renewal is not durable"
            assert stored.deadline <= latest, "the stored deadline is too far ahead"
            times = {"deadline": live.deadline, "renewed_at": live.renewed_at}
            assert msgspec.structs.replace(stored, **times) == live, "the store differs"

    def _judge_endings(self, leases):
        for lease in list(self.held.values()):
            due = self.ms >= self.deadlines[lease.id]
            if lease.id in leases:
                assert not due, "a lease outlived its deadline"
                continue
            silence = self.ms - self.seen[lease.request_id]
            unclaimed = (
                lease.request_id not in self.collected
                and silence >= self.policy.lease.abandon_after_ms
            )
            lost = self.find("ended", lease.id).reason == "device-lost"
            excused = self.devices[lease.device_id].dead if lost else due or unclaimed
            assert excused or lease.id in self.given_up, "a lease ended early"
            del self.held[lease.id]

    def _judge_grant(self, lease, busy):
        device = self.devices[lease.device_id]
        assert all(x.device_id != lease.device_id for x in self.held.values()), "two holders"
        assert lease.device_id not in busy, "granted mid-step"
        assert device.used_by is None, "granted dirty"
        assert device.up, "granted while shut down"
        assert lease.fence > device.fence, "the fence did not grow"
        assert lease.request_id not in self.away, "granted to a waiter that has gone"
        request = self.waiting[lease.request_id]
        want = request.wants[len(self.leases(request.id))]
        assert _suits(want, device), "granted the wrong device"
        if self.offers[device.spec.platform].setup is not None:
            by_token = lease.owner != "local"
            assert device.setup.by_token == by_token, "started for another kind of holder"
        for setup in filter(None, [device.setup, device.wiped_with]):
            assert setup.options == want.options, "granted with other options"
            assert setup.baseline == want.baseline, "granted with another baseline's state"
        offer = self.offers[want.platform]
        if offer.fixed is None and not want.physical:
            held = [self.devices[x.device_id].spec.platform for x in self.held.values()]
            assert held.count(want.platform) < offer.max_running, "more leases than maxRunning"
        device.fence = device.used_by = lease.fence
        self.connected.add(lease.fence)
        self.held[lease.id] = lease
        team = self.policy.teams.get(request.team)
        most = (team and team.max_hold_ms) or self.policy.lease.max_hold_ms or math.inf
        self.hold_ends[lease.id] = self.ms + most
        self.deadlines[lease.id] = self.ms + min(request.ttl_ms, most)
        if lease.hosted:
            self._judge_memory()

    def _judge_fairness(self, want, granted):
        """`want` is an older request's, which goes on waiting."""
        assert not _suits(want, granted), "unfair: the older request could use that device"
        offer = self.offers[want.platform]
        if want.platform not in self.known or want.physical or offer.fixed is not None:
            return
        for key, ran in self.steps.items():
            if ran.step in LEAVING or _suits(want, self.devices[key]):
                return
        own = [d for d in self.devices.values() if d.spec.platform == want.platform]
        room = sum(d.up for d in own) < offer.max_running and len(own) < offer.max_devices
        shared = room and self.offers[granted.spec.platform].memory_bytes
        assert not shared, "unfair: the older request waits for that capacity"
        assert want.platform != granted.spec.platform, "unfair: the older one waits for that slot"

    def _perform(self, effect):
        if isinstance(effect, state.EndResources):
            self.connected.discard(effect.fence)
        elif isinstance(effect, state.ExposeAgain):
            self.exposed_again.append(effect.lease_id)
        elif isinstance(effect, state.DeleteCopy):
            assert effect.baseline_id not in self.store["baseline-copy"]
        elif isinstance(effect, state.Probe):
            self.probes.append(effect.device)
        else:
            ran = effect.device
            self._supersede(ran.id)
            self.steps[ran.id] = ran
            device = self.devices.setdefault(ran.id, Device(ran.kind.spec, ran.handle.name))
            if any(lease.device_id == ran.id for lease in self.held.values()):
                assert ran.step == "restart", "a held device was disturbed"
                assert device.dead, "a held device was disturbed"
            if ran.step not in LEAVING and not device.up:
                device.up = True
                self._judge_capacity(device.spec, ran.step)

    def _supersede(self, device_id):
        if device_id in self.steps:
            self.late.append(self.steps.pop(device_id))

    def _judge_capacity(self, spec, step):
        if spec.physical:
            return
        offer, shared = self.offers[spec.platform], self.policy.capacity
        own = [d for d in self.devices.values() if d.spec.platform == spec.platform]
        assert sum(d.up for d in own) <= offer.max_running + offer.spare, (
            "over the platform's capacity"
        )
        assert step != "create" or len(own) <= offer.max_devices, "over the platform's devices"
        sizes = [self.offers[d.spec.platform].memory_bytes for d in self.devices.values() if d.up]
        sizes = [size for size in sizes if size]
        if offer.memory_bytes and len(sizes) > 1:
            assert len(sizes) <= (shared.max_running or len(sizes)), "over the overall capacity"
        if offer.memory_bytes:
            self._judge_memory()

    def _judge_growth(self, device_id, held):
        """Only a lease, which is never ended for it, may keep the memory over the budget."""
        staying = {
            k for k in self.devices if k not in self.steps or self.steps[k].step not in LEAVING
        }
        if held:
            ready = [d for d in self.pool.devices.values() if d.state == "ready" and d.memory_bytes]
            if ready:
                self._judge_memory(staying)
        elif device_id in staying:
            self._judge_memory(staying)

    def _size(self, device):
        offer = self.offers[device.spec.platform]
        is_slim = device.spec.mode and not device.came_up_full
        return offer.slim_memory_bytes if is_slim else offer.memory_bytes

    def _judge_memory(self, among=None):
        """One device, with its daemon, may run however little memory there is."""
        hosted = {lease.device_id for lease in self.held.values() if lease.hosted}
        sizes = [
            self._size(device) + (key in hosted) * DAEMON_BYTES
            for key, device in self.devices.items()
            if device.up and (among is None or key in among)
        ]
        budget = self.policy.capacity.memory_bytes or sum(sizes)
        assert sum(map(bool, sizes)) <= 1 or sum(sizes) <= budget, "over the memory budget"

    def drain(self):
        """Faults stop and holders release: every waiter is served or told, and nothing stays."""
        self.offer_again()
        for _ in range(len(self.waiting) + 12):
            self.memory(100)
            self.settle()
            for key in list(self.held):
                if key in self.held:
                    self.release(key)
            for device in self.devices.values():
                device.dead = False
            self.answer_probes()
            for key in list(self.waiting):
                self.poll(key)
            if not (self.waiting or self.held):
                break
            self.wait(self.policy.lease.abandon_after_ms - 1)
        assert not self.waiting, "a waiter starved"
        for _ in range(5):
            self.settle()
            self.answer_probes()
            self.wait(86_400_000)
        self.settle()
        left = [d for d in self.devices.values() if not d.spec.physical]
        left = [d for d in left if d.up or d.spec.platform != "board"]
        warm = sum(target.count for target in self.policy.warm_pool.targets)
        assert len(left) <= warm, "devices are left over"
        assert not any((self.store["lease"], self.requests(), self.connected)), "left over"
        assert not self.store["learned-kind"], "a learned kind is left over"


def _suits(want, device):
    named = want.model in (None, device.spec.model, device.name)
    is_slim = (want.platform, want.mode) == ("ios", "slim")
    mode = "slim" if is_slim and device.spec.model == "a" else None
    is_best = not (is_slim and want.model is None and device.spec.model == "b")
    return named and is_best and (want.platform, mode) == (device.spec.platform, device.spec.mode)
