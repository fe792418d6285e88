"""Random histories, judged by support.world. SIMLEASE_TEST_EXAMPLES asks for more of them."""

import contextlib
import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from support.world import WITH_SETUPS, World, created, fixed, simulators

from simlease.contract.driver import Offer, Setup
from simlease.contract.errors import SimleaseError
from simlease.contract.hosting import DAEMON_BYTES, AskForHostedLease
from simlease.contract.messages import AskForDevices

UNIT = DAEMON_BYTES
WANTS = [
    *[(platform, model) for platform in ("web", "sim", "ios") for model in (None, "a", "b")],
    *[("board", name) for name in (None, "b1", "b2")],
    *[("phone", name) for name in (None, "p1")],
]
OFFERS = [
    ("web", created("web", 2, memory_bytes=UNIT, reset_ms=500, **WITH_SETUPS)),
    ("sim", created("sim", 2, memory_bytes=3 * UNIT, start_ms=5_000, setup=Setup())),
    ("board", fixed("b1", "b2", memory_bytes=UNIT, check_before_grant=True, **WITH_SETUPS)),
    ("phone", Offer(kinds=(), max_running=0, max_devices=0)),
    ("web", created("web", 1, memory_bytes=UNIT, max_devices=1)),
    ("web", created("web", 3, memory_bytes=UNIT)),
    ("web", created("web", 2, memory_bytes=UNIT, setup=Setup(by_token=True))),
    ("web", created("web", 1, memory_bytes=UNIT, spare=1, setup=Setup(), **WITH_SETUPS)),
    ("web", created("web", 2, memory_bytes=UNIT, spare=2, max_devices=4, **WITH_SETUPS)),
    ("board", fixed("b2", memory_bytes=UNIT)),
    ("board", fixed("b1", "b2", "b3", memory_bytes=UNIT, max_running=2)),
]
CAPACITIES = [
    {"memoryBytes": 4 * UNIT},
    {"memoryBytes": 2 * UNIT},
    {"memoryBytes": 7 * UNIT, "maxRunning": 3},
]
ASKS = [
    *[{}] * 4,
    *[{"shape": AskForHostedLease}] * 2,
    *[{"owner": "local"}] * 2,
    {"no_wait": True},
    *[{"platform": "ios", "mode": "slim"}] * 3,
    {"platform": "ios", "mode": "slim", "count": 3},
    {"platform": "ios", "mode": "slim", "slim_except": ("siri",)},
    *[{"options": {"size": size}} for size in ("s", "l")],
    *[{"baseline": "login"}] * 2,
    {"baseline": "login", "options": {"size": "s"}, "count": 2},
    *[{"count": 2}] * 2,
    {"count": 2, "no_wait": True},
    {"others": (AskForDevices("board", device="b2"),)},
    {"others": (AskForDevices("web", device="b"), AskForDevices("phone", physical=True))},
    {"others": (AskForDevices("sim"),), "timeout_ms": 3_000},
    {"timeout_ms": 3_000},
    {"ttl_ms": 2_000},
    {"lease_id": "mine"},
    {"requester_id": "same"},
    {"requester_id": "same", "idempotency_key": "key"},
]
index = st.integers(0, 7)


def pick(items, number):
    items = list(items)
    return items[number % len(items)]


def refusable():
    return contextlib.suppress(SimleaseError)


class Histories(RuleBasedStateMachine):
    world = None

    @initialize(
        capacity=st.sampled_from(CAPACITIES),
        warm=st.sampled_from([None, "web", "sim"]),
        learn=st.booleans(),
        web=st.sampled_from([OFFERS[0], *OFFERS[7:9]]),
    )
    def start(self, capacity, warm, learn, web):
        policy = {
            "capacity": capacity,
            "lease": {"defaultTtlMs": 200_000, "maxWaiting": 8, "maxRequestRecords": 6},
            "idle": {"shutdownAfterMs": 20_000, "deleteAfterMs": 50_000},
            "health": {"maxRecoveryAttempts": 2},
            "warmPool": {
                "learn": learn,
                "baselineLearnAfter": 2,
                "targets": [{"platform": warm}] if warm else [],
                "quarantine": {"maxRetries": 1, "maxRetryBackoffMs": 10_000},
            },
        }
        self.world = World(policy, **dict([*OFFERS[:4], web]), ios=simulators(4, 3 * UNIT, UNIT))
        self.world.save("login")
        self.world.enrol("p1")

    @rule(asks=st.lists(st.tuples(st.sampled_from(WANTS), st.sampled_from(ASKS)), max_size=4))
    def ask(self, asks):
        for (platform, model), more in asks:
            with refusable():
                self.world.ask(**{"platform": platform, "device": model, **more})

    @rule(
        want=st.sampled_from(WANTS),
        more=st.sampled_from([{}, {}, {"baseline": "login"}, {"options": {"size": "s"}}]),
    )
    def take(self, want, more):
        with refusable():
            self.world.take(want[0], device=want[1], **more)

    @rule(platform=st.sampled_from(["web", "web", "board", None]))
    def change_the_baseline(self, platform):
        with refusable():
            self.world.save("login", platform) if platform else self.world.remove_baseline("login")

    @rule(available_percent=st.sampled_from([50, 50, 15, 5]))
    def read_memory(self, available_percent):
        self.world.memory(available_percent)

    @precondition(lambda self: self.world.waiting)
    @rule(n=index, action=st.sampled_from(["poll", "hang up", "cancel"]))
    def attend(self, n, action):
        request_id = pick(self.world.waiting, n)
        if action == "cancel":
            self.world.cancel(request_id)
        else:
            self.world.poll(request_id, hang_up=action == "hang up")

    @precondition(lambda self: self.world.held)
    @rule(n=index, ttl_ms=st.sampled_from([1_000, 100_000]))
    def renew(self, n, ttl_ms):
        self.world.renew(pick(self.world.held, n), ttl_ms)

    @precondition(lambda self: self.world.held)
    @rule(n=index)
    def release(self, n):
        self.world.release(pick(self.world.held, n))

    @rule(ms=st.sampled_from([1, 999, 2_000, 5_000, 21_000, 60_000]))
    def wait(self, ms):
        self.world.wait(ms)

    @precondition(lambda self: self.world.steps)
    @rule(n=index, full=st.booleans())
    def finish(self, n, full):
        self.world.finish(pick(self.world.steps, n), full)

    @precondition(lambda self: self.world.steps)
    @rule(n=index, absent=st.booleans(), code=st.sampled_from(["TOOL_FAILED", "NO_DRIVER"]))
    def fail(self, n, absent, code):
        self.world.fail(pick(self.world.steps, n), absent, code)

    @precondition(lambda self: self.world.late)
    @rule(n=index)
    def arrive_late(self, n):
        self.world.arrive_late(pick(self.world.late, n))

    @precondition(lambda self: self.world.devices)
    @rule(n=index, alert=st.booleans())
    def kill(self, n, alert):
        self.world.kill(pick(self.world.devices, n), alert)

    @precondition(lambda self: self.world.probes)
    @rule(health=st.sampled_from(["stopped", "missing", "absent", "unknown"]))
    def probe(self, health):
        self.world.answer_probes(health)

    @rule(offer=st.sampled_from(OFFERS))
    def offer(self, offer):
        self.world.offer(*offer)

    @rule(action=st.sampled_from(["enrol", "remove"]), name=st.sampled_from(["p1", "p2"]))
    def change_phones(self, action, name):
        with refusable():
            getattr(self.world, action)(name)

    @rule(action=st.sampled_from(["clean up", "clean up", "nuke", "nuke and delete"]))
    def tidy(self, action):
        if action != "clean up":
            self.world.nuke(action == "nuke and delete")
            return
        with self.world.transaction() as now:
            self.world.pool.clean_up(None, now, dry_run=False)

    @rule(order=st.permutations(["web", "sim", "ios", "board", "phone"]), slow=st.integers(0, 2))
    def crash(self, order, slow):
        self.world.crash()
        for platform in order[slow:]:
            self.world.offer(platform, self.world.offers[platform])

    def teardown(self):
        if self.world:
            self.world.drain()


TestEveryHistoryKeepsThePromises = Histories.TestCase
TestEveryHistoryKeepsThePromises.settings = settings(
    max_examples=int(os.environ.get("SIMLEASE_TEST_EXAMPLES", "400")),
    stateful_step_count=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
