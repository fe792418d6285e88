"""A grant and a start with 10,000 leases and waiters, or a million past events, against 100."""

import contextlib
import functools
import itertools
import random
import signal
import time
from collections import deque

import msgspec
import psutil
import uvloop
from support.stores import free_port

from benchmarks import caller, instant
from benchmarks.harness import Figure, interleave, private_home, timing
from simlease.authority import LocalClaim
from simlease.config.settings import EventLog
from simlease.contract.events import PendingEvent
from simlease.contract.journal import Change
from simlease.contract.policy import LeasePolicy
from simlease.storage.schema import MIGRATIONS
from simlease.storage.sqlite_journal import SqliteJournal
from simlease.system.ids import new_id
from simlease.worker.pool.state import EndedLease

_FEW = 100
_TURNS_PER_TRIAL = 50
_DEADLINE_SECONDS = 60
_BOOT_SECONDS = 2
# Nobody polls for the waiters or renews the leases, which would be load and not size.
_PATIENT = '[lease]\ndefaultTtlMs = "4h"\nabandonAfterMs = "4h"\n'


def run(quick):
    many, real, events = (500, 200, 10_000) if quick else (10_000, 10_000, 1_000_000)
    with contextlib.ExitStack() as stack:
        homes = [
            _Home(stack, f"{_FEW} of each", _FEW).fill(),
            _Home(stack, f"{many:,} of each", many).fill(),
            _Home(stack, f"{many:,}, no two wants alike", many, named=True).fill(),
            _Home(stack, f"{_FEW}, after {events:,} events", _FEW).age(real, events).fill(),
        ]
        starts = interleave(1 if quick else 15, *(home.restart for home in homes))
        answers, grants = ([[s[n] for s in samples] for samples in starts] for n in (0, 1))
        yield from _against_the_first("start", homes, answers, at_most=1.5)
        yield from _against_the_first("start and a grant", homes, grants)
        for home in homes:
            home.start().close()
        turns = interleave(1 if quick else 21, *(home.take_turns for home in homes))
        yield from _against_the_first("release and grant", homes, turns, at_most=1.5)
    sizes = (_FEW, 200 if quick else 1_000)
    bursts = interleave(1 if quick else 3, *(functools.partial(_burst, size) for size in sizes))
    few, many = map(timing, [f"CPU per grant, {n:,} booting at once" for n in sizes], bursts)
    yield from (few, many, Figure("ratio", many.value / few.value, "x", at_most=1.5))


def _burst(devices):
    """The daemon's CPU seconds per grant, when all its devices are asked for before any is up."""
    with private_home("") as lab:
        instant.install(lab, devices, f"bootSeconds = {_BOOT_SECONDS}\n{_PATIENT}")
        url, token = lab.start().url, lab.token("agent")
        caller.each(url, token, range(1), lambda each, _: each.call("GET", "/catalog"))
        daemon = psutil.Process(lab.daemon.pid)
        before = sum(daemon.cpu_times()[:2])
        requests = caller.each(url, token, range(devices), lambda each, _: each.ask())
        if any(request["state"] != "booting" for request in requests):
            raise RuntimeError("a request did not get a booting device")
        caller.each(url, token, requests, caller.Caller.granted)
        return (sum(daemon.cpu_times()[:2]) - before) / devices


def _against_the_first(what, homes, samples, **target):
    base, *others = (timing(f"{what}, {h.name}", s) for h, s in zip(homes, samples, strict=True))
    yield base
    for figure in others:
        yield figure
        yield Figure("ratio", figure.value / base.value, "x", **target)


class _Home:
    """A worker with as many leases and as many waiters as it has devices."""

    def __init__(self, stack, name, devices, *, named=False):
        self.name, self._devices, self._named = name, devices, named
        self._lab = stack.enter_context(private_home(""))
        port = free_port()
        instant.install(self._lab, devices, f"{_PATIENT}[http]\nport = {port}\n")
        self._url, self._token = f"http://127.0.0.1:{port}", self._lab.start().token("agent")
        self._random = random.Random(devices)
        self._leases, self._waiters = [], {}

    def age(self, real, events):
        """Real cycles, and then their events and ended leases again through the journal."""
        self._each(range(real), caller.cycle)
        self._lab.crash()
        uvloop.run(_repeat_history(self._lab.home / "simlease.db", events))
        self._lab.start()
        return self

    def fill(self):
        self._leases = self._each(range(self._devices), caller.lease)
        with caller.Caller(self._url, self._token) as holder:
            for lease in self._leases:
                self._queue_for(holder, lease)
        status = self._lab.status()
        if not len(status["leases"]) == status["queueDepth"] == self._devices:
            raise RuntimeError(f"{self.name}: {len(status['leases'])}, {status['queueDepth']}")
        self._lab.crash()
        return self

    def start(self):
        """Returns a caller that the new daemon has told the truth about a lease."""
        lease = self._random.choice(self._leases)
        self.daemon = self._lab.spawn("daemon", "run")
        deadline = time.monotonic() + _DEADLINE_SECONDS
        while True:
            try:
                holder = caller.Caller(self._url, self._token)
                break
            except ConnectionRefusedError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.002)
        shown = holder.call("GET", f"/leases/{lease['id']}")["lease"]
        if any(shown[field] != lease[field] for field in ("state", "deviceId", "fence")):
            raise RuntimeError(f"after a restart, {lease} became {shown}")
        return holder

    def restart(self):
        """The seconds until the first answer, and until the first grant."""
        began = time.perf_counter()
        with self.start() as holder:
            answered = time.perf_counter()
            self._take_turn(holder)
            granted = time.perf_counter()
        self.daemon.send(signal.SIGKILL)
        self.daemon.wait()
        return answered - began, granted - began

    def take_turns(self):
        """The mean seconds of one."""
        with caller.Caller(self._url, self._token) as holder:
            began = time.perf_counter()
            for _ in range(_TURNS_PER_TRIAL):
                self._take_turn(holder)
            return (time.perf_counter() - began) / _TURNS_PER_TRIAL

    def _take_turn(self, holder):
        """Some holder releases, the oldest that waits for its device gets it, and another asks."""
        place = self._random.randrange(self._devices)
        old = self._leases[place]
        holder.release(old)
        new = self._leases[place] = holder.granted(self._line_for(old).popleft())
        if new["deviceId"] != old["deviceId"] or new["fence"] <= old["fence"]:
            raise RuntimeError(f"{old} was followed by {new}")
        self._queue_for(holder, new)

    def _queue_for(self, holder, lease):
        request = holder.ask(device=lease["udid"]) if self._named else holder.ask()
        if request["state"] != "queued":
            raise RuntimeError(f"no device is free, and yet: {request}")
        self._line_for(lease).append(request)

    def _line_for(self, lease):
        return self._waiters.setdefault(lease["udid"] if self._named else None, deque())

    def _each(self, items, work):
        return caller.each(self._url, self._token, items, work)


async def _repeat_history(database, events):
    keep_ms = LeasePolicy().ended_id_retention_ms
    async with await LocalClaim.take(database, migrations=MIGRATIONS) as claim:
        journal = SqliteJournal(claim, EventLog())
        past = journal.history(limit=events)
        facts = itertools.cycle(PendingEvent(event.event, event.payload) for event in past)
        ended = itertools.cycle(journal.load("ended", EndedLease))
        while journal.last_seq < events:
            batch = list(itertools.islice(facts, min(events - journal.last_seq, 20_000)))
            ids = [new_id("lse") for fact in batch if fact.event == "lease.released"]
            records = (msgspec.structs.replace(next(ended), id=key) for key in ids)
            journal.commit([Change("ended", r.id, r, keep_ms) for r in records], batch)
            await journal.settled()
