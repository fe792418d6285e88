"""The daemon's CPU for scripted devices: 1,000 starting at once against 100, and at rest."""

import contextlib
import functools
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import psutil

from benchmarks import caller
from benchmarks.harness import Figure, interleave, private_home, timing
from benchmarks.instant import PLATFORM

PARTS = ("start", "idle")

_CHECK = "echo >> checks"
_PROBE_SECONDS = 5
_EXEC_PAUSE_SECONDS = 0.25
_SETTINGS = """
[lease]
defaultTtlMs = "4h"
abandonAfterMs = "4h"

[pools.{platform}]
devices = {devices}
start = "{start}"
check = "{check}"

[pools.other]
devices = ["other"]
tools.echo = ["echo"]
"""


class _Burst(NamedTuple):
    cpu_per_device: float
    seconds: float
    checks: int
    slowest_exec: float
    slowest_renewal: float


def run(quick, part=None):
    if part != "idle":
        yield from _starting((20, 100) if quick else (100, 1_000), rounds=1 if quick else 3)
    if part != "start":
        yield from _at_rest((10, 20, 40) if quick else (100, 200, 400), probes=1 if quick else 3)


def _starting(sizes, rounds):
    trials = (functools.partial(_burst, size) for size in sizes)
    samples = interleave(rounds, *trials, warm_up=False)
    cpu = []
    for size, bursts in zip(sizes, samples, strict=True):
        cpu.append(timing(f"CPU per device, {size:,} at once", [b.cpu_per_device for b in bursts]))
        yield cpu[-1]
        seconds = statistics.median(burst.seconds for burst in bursts)
        note = f"with {statistics.median_low(burst.checks for burst in bursts):,} checks"
        yield Figure("all granted after", seconds, "s", note=note)
    yield Figure("ratio", cpu[1].value / cpu[0].value, "x", at_most=1.5)
    every = [burst for bursts in samples for burst in bursts]
    exec_ms = 1000 * max(burst.slowest_exec for burst in every)
    renewal_ms = 1000 * max(burst.slowest_renewal for burst in every)
    yield Figure("slowest exec in another pool", exec_ms, "ms", at_most=1000)
    yield Figure("slowest renewal in another pool", renewal_ms, "ms", at_most=1000)


def _burst(devices):
    with _worker(devices, start="sleep 3", check=_CHECK) as lab:
        url, token = lab.url, lab.token("agent")
        daemon = psutil.Process(lab.daemon.pid)
        with _neighbour(lab, daemon) as (execs, renewals, cpu_per_round):
            began, before = time.monotonic(), _cpu_seconds(daemon)
            _lease_all(url, token, devices)
            cpu, seconds = _cpu_seconds(daemon) - before, time.monotonic() - began
        # The neighbour's calls would otherwise count for more in the smaller burst.
        cpu -= cpu_per_round * len(execs)
        return _Burst(cpu / devices, seconds, len(lab.lines("checks")), max(execs), max(renewals))


@contextlib.contextmanager
def _neighbour(lab, daemon):
    """Keeps using a lease of the other pool. Yields its calls' times, and their usual cost."""
    token = lab.token("agent")
    with caller.Caller(lab.url, token) as holder:
        path = f"/v1/leases/{holder.granted(holder.ask(platform='other'))['id']}"

    def use():
        began = time.perf_counter()
        echoed = lab.http("POST", f"{path}/exec", {"tool": "echo", "args": ["here"]})
        between = time.perf_counter()
        renewed = lab.http("POST", f"{path}/renew", {})
        if b"here" not in echoed.body or renewed.status != 200:
            raise RuntimeError(f"the other pool's lease failed: {echoed}, {renewed}")
        return between - began, time.perf_counter() - between

    def keep_using():
        while not done.wait(_EXEC_PAUSE_SECONDS):
            for times, seconds in zip((execs, renewals), use(), strict=True):
                times.append(seconds)

    use()
    before = _cpu_seconds(daemon)
    rounds = [use() for _ in range(20)]
    cpu_per_round = (_cpu_seconds(daemon) - before) / len(rounds)
    execs, renewals, done = [], [], threading.Event()
    with ThreadPoolExecutor(1) as thread:
        using = thread.submit(keep_using)
        try:
            yield execs, renewals, cpu_per_round
        finally:
            done.set()
        using.result()


def _at_rest(sizes, probes):
    per_check = []
    for size in sizes:
        share, checks = _idle(size, probes * _PROBE_SECONDS)
        # For each check and not each device, or a daemon that fell behind would look cheap.
        per_check.append(share / checks)
        note = f"{checks:,} checks in {probes * _PROBE_SECONDS} s"
        yield Figure(f"share of one core, {size} at rest", 100 * share, "%", note=note)
    for size, cost in zip(sizes[1:], per_check[1:], strict=True):
        label = f"CPU per check, {size} against {sizes[0]}"
        yield Figure(label, cost / per_check[0], "x", at_most=1.25)


def _idle(devices, seconds):
    """Each device is a process, as a real one is, so the machine's processes grow with them."""
    with _worker(devices, start="sleep 600 >&- 2>&- &", check=_CHECK) as lab:
        _lease_all(lab.url, lab.token("agent"), devices)
        daemon = psutil.Process(lab.daemon.pid)
        time.sleep(_PROBE_SECONDS / 2)
        began, before, checks = time.monotonic(), _cpu_seconds(daemon), len(lab.lines("checks"))
        time.sleep(seconds)
        share = (_cpu_seconds(daemon) - before) / (time.monotonic() - began)
        return share, len(lab.lines("checks")) - checks


@contextlib.contextmanager
def _worker(devices, **hooks):
    names = [f"d{number}" for number in range(devices)]
    with private_home(_SETTINGS.format(platform=PLATFORM, devices=names, **hooks)) as lab:
        yield lab.start()
        # An orderly end would reset every device, which takes longer than the measurement.
        lab.crash()
        for process in lab.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def _lease_all(url, token, devices):
    requests = caller.each(url, token, range(devices), lambda each, _: each.ask())
    leases = caller.each(url, token, requests, caller.Caller.granted)
    if len({lease["deviceId"] for lease in leases}) != devices:
        raise RuntimeError("two requests were granted one device")


def _cpu_seconds(daemon):
    """Without its hooks' own."""
    return sum(daemon.cpu_times()[:2])
