"""The faults, and the loop that lets them overlap.

A fault is a generator: it injects the fault, yields, and undoes it when it is resumed.
"""

import contextlib
import itertools
import os
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import psutil
from support.disks import SizeLimit

from benchmarks.soak import noise
from benchmarks.soak.parts import FLOOD, NOISE, STORE_CRASH, UPGRADING
from benchmarks.soak.records import now
from benchmarks.soak.site import NODE_TTL

_BRIEF = (0.02, 0.4)
_SHORT = (0.1, 2)
_PAST_THE_NODE_TTL = (NODE_TTL + 0.3, 2 * NODE_TTL)
_PAST_A_LEASE_TTL = (4, 9)
_PAST_EVERY_TIMEOUT = (15, 18)
"""A silent uplink is dropped after 14 s."""
_SEVERAL_AT_ONCE = 0.25
_AIMED = 0.4


def kill(member):
    """Kill the process, and an agent's `simlease run`. Commands and tools are left running."""
    children = []
    if member.name.startswith("a"):
        with contextlib.suppress(psutil.Error):
            children = psutil.Process(member.pid).children()
    for process in (member.process, *children):
        with contextlib.suppress(psutil.Error):
            process.kill()
    member.held_down = True
    yield
    member.held_down = False


def terminate(member):
    member.process.terminate()
    yield


def freeze(member):
    """Stop the process group. A daemon's tools are in sessions of their own, and keep running."""
    process = member.process
    os.killpg(process.pid, signal.SIGSTOP)
    yield
    # What is left of a group keeps its number, even if the leader was killed meanwhile.
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGCONT)


def cut(relays):
    for relay in relays:
        relay.cut()
    yield
    for relay in relays:
        relay.restore()


def black_hole(relays):
    """Hold all traffic. It is delivered late, as TCP's retransmissions would deliver it."""
    for relay in relays:
        relay.stall()
    yield
    for relay in relays:
        relay.restore()


def lose_replies(relays):
    """Calls arrive and take effect, and their answers never do."""
    for relay in relays:
        relay.stall("down")
    yield
    for relay in relays:
        relay.cut()
        relay.restore()


def lose_reports(relays):
    """Like `lose_replies`, for an uplink, where the answers travel from worker to gateway."""
    for relay in relays:
        relay.stall("up")
    yield
    for relay in relays:
        relay.cut()
        relay.restore()


def fill_disk(worker):
    worker.disk.fill(worker.pid)
    yield
    worker.disk.free()


def restart_on_full_disk(worker):
    """A clean stop gives up the database's log, for which there is then no room."""
    worker.process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        worker.process.wait(0.3)
    yield from fill_disk(worker)


def refuse_writes(worker):
    """A database may need no new block for a while, so a full disk alone seldom fails a commit."""
    limit = SizeLimit()
    limit.fill(worker.pid)
    yield
    limit.free()


def jam(flag):
    flag.touch()
    yield
    flag.unlink()


def crash_store(site):
    site.store.crash()
    site.store_is_down = True
    yield
    site.store_is_down = False


def flood(neighbour):
    flag, loads = neighbour
    flag.write_text(next(loads))
    yield
    flag.unlink()


# A victim has at most one link fault and one disk fault at a time. Other faults can overlap.
_LANES = dict.fromkeys((cut, black_hole, lose_replies, lose_reports), "link")
_LANES |= dict.fromkeys((fill_disk, restart_on_full_disk, refuse_writes), "disk")


class Kind(NamedTuple):
    label: str
    weight: float
    inject: Callable
    victims: str
    """A key of `_victims`."""
    seconds: tuple[float, float]
    ends_a_gateway: bool = False


CRASH = Kind("kill -9 of the store", 1, crash_store, "stores", (0, 2), True)
KINDS = (
    CRASH,
    Kind("flood from a noisy token", 1.5, flood, "neighbours", (1, 3)),
    Kind("kill -9 of a gateway", 6, kill, "gateways", (0, 2.5), True),
    Kind("kill -9 of a worker", 7, kill, "killable workers", (0, 1.5)),
    Kind("kill -9 of an agent", 10, kill, "killable agents", (0, 1)),
    Kind("SIGTERM of a gateway", 2, terminate, "gateways", (0, 0), True),
    Kind("SIGTERM of a worker", 1.5, terminate, "killable workers", (0, 0)),
    Kind("short SIGSTOP of a gateway", 6, freeze, "gateways", _BRIEF),
    Kind("SIGSTOP of a gateway past its TTL", 3, freeze, "gateways", _PAST_THE_NODE_TTL, True),
    Kind("SIGSTOP of a gateway past its TTL", 0.3, freeze, "gateways", _PAST_EVERY_TIMEOUT, True),
    Kind("short SIGSTOP of a worker", 6, freeze, "workers", _SHORT),
    Kind("long SIGSTOP of a worker", 2, freeze, "workers", _PAST_A_LEASE_TTL),
    Kind("long SIGSTOP of a worker", 0.4, freeze, "workers", _PAST_EVERY_TIMEOUT),
    Kind("short SIGSTOP of an agent", 6, freeze, "agents", _SHORT),
    Kind("long SIGSTOP of an agent", 6, freeze, "agents", _PAST_A_LEASE_TTL),
    Kind("uplink cut", 6, cut, "uplinks", _SHORT),
    Kind("uplink black-holed", 3, black_hole, "uplinks", _SHORT),
    Kind("uplink black-holed", 0.4, black_hole, "uplinks", _PAST_EVERY_TIMEOUT),
    Kind("uplink losing one direction", 3, lose_reports, "uplinks", _SHORT),
    Kind("uplink losing one direction", 2, lose_replies, "uplinks", _SHORT),
    Kind("agents' link cut", 5, cut, "agent links", _SHORT),
    Kind("agents' link cut", 1, cut, "agent links", _PAST_A_LEASE_TTL),
    Kind("agents' link black-holed", 3, black_hole, "agent links", _SHORT),
    Kind("agents' link black-holed", 1, black_hole, "agent links", _PAST_A_LEASE_TTL),
    Kind("agents' link losing replies", 4, lose_replies, "agent links", _SHORT),
    Kind("store link cut", 3, cut, "store links", _BRIEF),
    Kind("store link cut", 1.5, cut, "store links", _PAST_THE_NODE_TTL, True),
    Kind("store link black-holed", 2, black_hole, "store links", _BRIEF),
    Kind("store link black-holed", 1.5, black_hole, "store links", _PAST_THE_NODE_TTL, True),
    Kind("store link losing replies", 3, lose_replies, "store links", _BRIEF),
    Kind("full disk on a worker", 4, fill_disk, "disks", (0.3, 3)),
    Kind("full disk as a worker restarts", 1.5, restart_on_full_disk, "disks", (1, 3)),
    Kind("a worker's writes refused", 2, refuse_writes, "disks", _SHORT),
    Kind("reset that fails", 2, jam, "devices", _SHORT),
)


def _victims(site, parts):
    """By name. The first worker and some agents are never ended, so their leaks add up."""

    def named(members):
        return {member.name: member for member in members}

    neighbour = site.records / FLOOD, itertools.cycle(noise.LOADS)
    return {
        "stores": {"store": site} if STORE_CRASH in parts else {},
        "neighbours": {noise.NAME: neighbour} if NOISE in parts else {},
        "disks": named(worker for worker in site.workers[1:] if worker.disk),
        "gateways": named(site.gateways),
        "workers": named(site.workers),
        "killable workers": named(site.workers[1:]),
        "agents": named(site.agents),
        "killable agents": named(each for each in site.agents if each.is_killable),
        "uplinks": {f"{worker.name} uplink": worker.links for worker in site.workers},
        "agent links": {f"agent link {n + 1}": links for n, links in enumerate(site.agent_links)},
        "store links": {f"{each.name} store link": [each.store_link] for each in site.gateways},
        "devices": {name: site.records / f"{name}.jammed" for name in site.devices},
    }


class FaultInjector:
    """The seed decides which faults are drawn. One whose victim is not there is left out."""

    def __init__(self, site, rng, shape):
        self.counts = Counter()
        self.moments = []
        self.most_at_once = 0
        self._site, self._rng, self._shape = site, rng, shape
        self._victims = _victims(site, shape.parts)
        self._kinds = [kind for kind in KINDS if self._victims[kind.victims]]
        self._active = {}

    def inject(self, kind=None, *, spare_gateways=False):
        """Wait a moment, then begin one fault, of any kind unless one is given."""
        rng = self._rng
        at_once = rng.random() < _SEVERAL_AT_ONCE
        self._pass(rng.expovariate(1 / (0.05 if at_once else self._shape.gap)))
        kind = kind or rng.choices(self._kinds, [kind.weight for kind in self._kinds])[0]
        name, victim = rng.choice(list(self._victims[kind.victims].items()))
        seconds = min(rng.uniform(*kind.seconds), self._shape.longest_fault)
        if rng.random() < _AIMED:
            self._await_a_grant(name, rng.uniform(0, 0.02))
        lane = name, _LANES.get(kind.inject, kind.inject)
        if lane in self._active or not getattr(victim, "running", True):
            return
        if spare_gateways and kind.ends_a_gateway:
            return
        if kind.inject is flood and (self._site.records / UPGRADING).exists():
            return  # Release 0.1.0 does not share a daemon fairly.
        next(fault := kind.inject(victim))
        self._active[lane] = now() + seconds, fault
        self.counts[kind.label] += 1
        self.moments.append(now())
        self.most_at_once = max(self.most_at_once, len(self._active))
        with (self._site.records / "faults.log").open("a") as log:
            print(f"{now():.2f} to {now() + seconds:.2f} {name}: {kind.label}", file=log)

    def is_affecting(self, member):
        return any(name == member.name for name, _ in self._active)

    def wait_until_undone(self):
        while self._active:
            self._pass(0.02)

    def _await_a_grant(self, victim, delay):
        """A grant follows the end of a reset within milliseconds, which chance would seldom hit."""
        devices = [name for name in self._site.devices if name[:2] == victim[:2]]
        paths = [self._site.records / f"{name}.touches" for name in devices or self._site.devices]
        sizes, deadline = {path: path.stat().st_size for path in paths}, now() + 0.3
        while now() < deadline:
            time.sleep(0.002)
            for path, size in sizes.items():
                if path.stat().st_size > size and b" wiped " in _tail(path, size):
                    time.sleep(delay)
                    return

    def _pass(self, seconds):
        deadline = now() + seconds
        while True:
            for lane, (due, fault) in list(self._active.items()):
                if due <= now():
                    del self._active[lane]
                    next(fault, None)
            self._site.supervise()
            if (left := deadline - now()) <= 0:
                return
            time.sleep(min(left, 0.02))


def _tail(path, start):
    with path.open("rb") as file:
        file.seek(start)
        return file.read()
