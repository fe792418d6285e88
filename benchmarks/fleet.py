"""One gateway with 5,000 workers and 50,000 leases that are renewed: memory, CPU, and a restart."""

import asyncio
import contextlib
import io
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil
import uvloop
from support.fleet import GatewayLab

from benchmarks import caller
from benchmarks.fleet_holders import RENEWALS_PER_TTL, Holders
from benchmarks.harness import Figure, Unavailable, peak_memory

_DEVICES = 10
_PER_PROCESS = 1_000
_DEADLINE_SECONDS = 300
_POLL_SECONDS = 1
_RUN_TTL_SECONDS = 60
"""The default of `simlease run` and the Python API. The daemon's own is 15 min."""
_OPEN_FILES = 16_384


def run(quick):
    few, many = (10, 100) if quick else (100, 5_000)
    if sys.platform != "linux":
        raise Unavailable("It reads the gateway's peak memory from Linux.")
    _raise_file_limit()
    with _fleet(few) as fleet:
        _, base = _fill(fleet)
    with _fleet(many) as fleet:
        leases, cost = _fill(fleet)
        yield Figure(f"CPU per grant, {few:,} workers", 1000 * base, "ms")
        yield Figure(f"CPU per grant, {many:,} workers", 1000 * cost, "ms")
        yield Figure("ratio", cost / base, "x", at_most=2)
        seconds = 3.5 if quick else 14  # A whole number of the uplink's heartbeats.
        cpu = fleet.cpu()
        time.sleep(seconds)
        yield Figure(
            "share of one core, idle", 100 * (fleet.cpu() - cpu) / seconds, "%", at_most=25
        )
        yield from uvloop.run(_hold_through_a_kill(fleet, leases, seconds))
        yield from _renew_all(fleet, leases)


class _Fleet:
    def __init__(self, lab, workers):
        self.lab, self.workers = lab, workers
        lab.start()
        self.url, self.token = lab.url, lab.token("operator")
        self.process = psutil.Process(lab.daemon.pid)

    def kill_and_spawn(self):
        self.process.kill()
        self.process = psutil.Process(self.lab.spawn("daemon", "run").pid)

    def cpu(self):
        return sum(self.process.cpu_times()[:2])

    def memory(self):
        return self.process.memory_info().rss / 2**20

    def get(self, path):
        with caller.Caller(self.url, self.token) as operator:
            return operator.call("GET", path)

    def each(self, items, work):
        return caller.each(self.url, self.token, items, work)


def _raise_file_limit():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, _OPEN_FILES), hard))
    except ValueError:
        raise Unavailable(f"`ulimit -Hn` must be at least {_OPEN_FILES}.") from None


@contextlib.contextmanager
def _fleet(workers):
    lab = GatewayLab()
    with contextlib.ExitStack() as stack:
        stack.callback(_close, lab)
        fleet = _Fleet(lab, workers)
        tokens = fleet.each(range(workers), _worker_token)
        for first in range(0, workers, _PER_PROCESS):
            argv = [sys.executable, "-m", "benchmarks.fleet_workers", fleet.url, str(_DEVICES)]
            argv += tokens[first : first + _PER_PROCESS]
            process = subprocess.Popen(argv, env=lab.env, cwd=Path(__file__).parents[1])
            stack.callback(process.wait)
            stack.callback(process.kill)
        yield fleet


def _worker_token(operator, _):
    return operator.call("POST", "/tokens", {"role": "worker"})["secret"]


def _close(lab):
    with contextlib.redirect_stdout(io.StringIO()):  # It prints the daemon's log.
        lab.close()


def _until_all_are_here(fleet):
    deadline = time.monotonic() + _DEADLINE_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(ConnectionError):
            workers = fleet.get("/workers")["workers"]
            here = [w for w in workers if w["connection"] == "connected" and w["platforms"]]
            if len(here) == fleet.workers:
                return
        time.sleep(_POLL_SECONDS)
    raise RuntimeError(f"not every worker was connected after {_DEADLINE_SECONDS} s")


def _fill(fleet):
    """Lease every device. Returns the leases, and the gateway's CPU seconds for each."""
    _until_all_are_here(fleet)
    time.sleep(1)
    before = fleet.cpu()
    leases = fleet.each(range(fleet.workers * _DEVICES), caller.lease)
    time.sleep(0.2)  # The last grants' events are still on their way.
    if len({(lease["workerId"], lease["deviceId"]) for lease in leases}) != len(leases):
        raise RuntimeError("a device was granted twice")
    return leases, (fleet.cpu() - before) / len(leases)


async def _hold_through_a_kill(fleet, leases, seconds):
    holders = Holders(fleet.url, fleet.token, leases)
    async with asyncio.timeout(2 * _DEADLINE_SECONDS), holders.renewing():
        figures = await _steady(fleet, holders, seconds, "before the kill")
        figures += await asyncio.to_thread(_restart, fleet, leases)
        figures += await _steady(fleet, holders, seconds, "after it")
    note = f"{len(holders.waits):,} renewals, {holders.retries:,} retries"
    figures.append(Figure("a holder's longest wait", max(holders.waits), "s", note=note))
    lost = holders.refused | _not_live(fleet, leases)
    return [*figures, Figure("leases lost", len(lost), at_most=0, note=f"of {len(leases):,}")]


async def _steady(fleet, holders, seconds, when):
    began, cpu, done = time.monotonic(), fleet.cpu(), len(holders.waits)
    await asyncio.sleep(seconds)
    seconds, waits = time.monotonic() - began, holders.waits[done:]
    share, rate = 100 * (fleet.cpu() - cpu) / seconds, len(waits) / seconds
    note = f"{holders.rate:.1f} are due; median wait {1000 * statistics.median(waits):.0f} ms"
    peak, now = peak_memory(fleet.process.pid), f"{fleet.memory():.0f} MiB now"
    return [
        Figure(f"renewals {when}", rate, "/s", note=note),
        Figure("the gateway's share of one core", share, "%"),
        Figure("its most resident memory", peak, "MiB", at_most=500, note=now),
    ]


def _restart(fleet, leases):
    began = time.monotonic()
    fleet.kill_and_spawn()
    _until_all_are_here(fleet)
    connected = time.monotonic() - began
    fleet.each({lease["workerId"]: lease for lease in leases}.values(), _renew)
    missing = _not_live(fleet, leases)
    usable, note = time.monotonic() - began, f"the gateway used {fleet.cpu():.1f} s of CPU"
    return [
        Figure("kill -9 until every worker is connected", connected, "s"),
        Figure("until every lease is usable", usable, "s", at_most=15, note=note),
        Figure("leases not live by then", len(missing), at_most=0),
    ]


def _renew_all(fleet, leases):
    """As fast as the gateway can, to show how many holders with a short TTL it could serve."""

    def on_a_new_connection(_, lease):
        with caller.Caller(fleet.url, fleet.token) as holder:
            _renew(holder, lease)

    began, cpu = time.monotonic(), fleet.cpu()
    fleet.each(leases, on_a_new_connection)
    rate, cost = len(leases) / (time.monotonic() - began), (fleet.cpu() - cpu) / len(leases)
    due = len(leases) * RENEWALS_PER_TTL / _RUN_TTL_SECONDS
    note = f"what a TTL of {_RUN_TTL_SECONDS} s needs"
    yield Figure("renewals at full speed", rate, "/s", at_least=due, note=note)
    note = f"{100 * due * cost:.0f}% of one core at that TTL"
    yield Figure("the gateway's CPU for each", 1e6 * cost, "µs", note=note)


def _renew(holder, lease):
    holder.call("POST", f"/leases/{lease['id']}/renew")  # A refusal ends the benchmark.


def _not_live(fleet, leases):
    live = {lease["id"] for lease in fleet.get("/leases")["leases"] if lease["state"] == "live"}
    return {lease["id"] for lease in leases} - live
