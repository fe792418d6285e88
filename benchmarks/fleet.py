"""One gateway with 1,000 workers and 10,000 leases: memory, CPU, and a restart."""

import asyncio
import contextlib
import io
import subprocess
import sys
import time
from pathlib import Path

import aiohttp
import msgspec
import psutil
import uvloop
from support.fleet import GatewayLab

from benchmarks.harness import Figure
from benchmarks.instant import PLATFORM

_DEVICES = 10
_PER_PROCESS = 500
_CALLERS = 16
_DEADLINE_SECONDS = 300


def run(quick):
    few, many = (10, 100) if quick else (100, 1_000)
    with _fleet(few) as fleet:
        base = uvloop.run(_with_session(fleet, _fill))[1]
    with _fleet(many) as fleet:
        leases, cost = uvloop.run(_with_session(fleet, _fill))
        yield Figure(f"CPU per grant, {few:,} workers", 1000 * base, "ms")
        yield Figure(f"CPU per grant, {many:,} workers", 1000 * cost, "ms")
        yield Figure("ratio", cost / base, "x", at_most=2)
        time.sleep(1)
        began, before = time.monotonic(), fleet.cpu()
        time.sleep(7 if quick else 21)  # A whole number of the uplink's heartbeats.
        share = 100 * (fleet.cpu() - before) / (time.monotonic() - began)
        held = f"{len(leases):,} leases"
        yield Figure("share of one core, idle", share, "%", at_most=5, note=held)
        yield Figure("resident memory", fleet.memory(), "MiB", at_most=200)
        yield from uvloop.run(_with_session(fleet, _restart, leases))


class _Fleet:
    def __init__(self, lab, workers):
        self.lab, self.workers = lab, workers
        lab.start()
        self.url, self.token = lab.url, lab.token("operator")
        self.process = psutil.Process(lab.daemon.pid)

    def spawn(self):
        self.process = psutil.Process(self.lab.spawn("daemon", "run").pid)

    def cpu(self):
        return sum(self.process.cpu_times()[:2])

    def memory(self):
        return self.process.memory_info().rss / 2**20


@contextlib.contextmanager
def _fleet(workers):
    lab = GatewayLab()
    with contextlib.ExitStack() as stack:
        stack.callback(_close, lab)
        fleet = _Fleet(lab, workers)
        tokens = [lab.token("worker") for _ in range(workers)]
        for first in range(0, workers, _PER_PROCESS):
            argv = [sys.executable, "-m", "benchmarks.fleet_workers", fleet.url, str(_DEVICES)]
            argv += tokens[first : first + _PER_PROCESS]
            process = subprocess.Popen(argv, env=lab.env, cwd=Path(__file__).parents[1])
            stack.callback(process.wait)
            stack.callback(process.kill)
        yield fleet


def _close(lab):
    with contextlib.redirect_stdout(io.StringIO()):  # It prints the daemon's log.
        lab.close()


async def _with_session(fleet, work, *more):
    headers = {"Authorization": f"Bearer {fleet.token}"}
    session = aiohttp.ClientSession(fleet.url, headers=headers, raise_for_status=True)

    async def call(method, path, body=None):
        async with session.request(method, f"/v1{path}", json=body) as response:
            return msgspec.json.decode(await response.read())

    async with asyncio.timeout(_DEADLINE_SECONDS), session:
        return await work(fleet, call, *more)


async def _each(items, work):
    left = iter(items)

    async def caller():
        return [await work(item) for item in left]

    parts = await asyncio.gather(*(caller() for _ in range(_CALLERS)))
    return [result for part in parts for result in part]


async def _until_all_are_here(fleet, call):
    while True:
        with contextlib.suppress(aiohttp.ClientConnectionError):
            workers = (await call("GET", "/workers"))["workers"]
            here = [w for w in workers if w["connection"] == "connected" and w["platforms"]]
            if len(here) == fleet.workers:
                return
        await asyncio.sleep(0.1)


async def _fill(fleet, call):
    """Lease every device. Returns the leases, and the gateway's CPU seconds for each."""

    async def lease(number):
        ask = {"platform": PLATFORM, "requesterId": f"agent-{number}"}
        request = (await call("POST", "/lease-requests", ask))["request"]
        while request["state"] != "granted":
            if request["state"] in ("failed", "cancelled"):
                raise RuntimeError(f"a request was not granted: {request}")
            request = (await call("GET", f"/lease-requests/{request['id']}?wait=5"))["request"]
        return request["lease"]

    await _until_all_are_here(fleet, call)
    await asyncio.sleep(1)
    before = fleet.cpu()
    leases = await _each(range(fleet.workers * _DEVICES), lease)
    await asyncio.sleep(0.2)  # The last grants' events are still on their way.
    if len({(lease["workerId"], lease["deviceId"]) for lease in leases}) != len(leases):
        raise RuntimeError("a device was granted twice")
    return leases, (fleet.cpu() - before) / len(leases)


async def _restart(fleet, call, leases):
    async def renew(lease):
        await call("POST", f"/leases/{lease['id']}/renew", {})  # A refusal ends the benchmark.

    fleet.lab.crash()
    began = time.monotonic()
    fleet.spawn()
    await _until_all_are_here(fleet, call)
    await _each({lease["workerId"]: lease for lease in leases}.values(), renew)
    listed = (await call("GET", "/leases"))["leases"]
    usable, cpu = time.monotonic() - began, fleet.cpu()
    live = {lease["id"] for lease in listed if lease["state"] == "live"}
    await _each(leases, renew)
    renewed = time.monotonic() - began
    note = f"the gateway used {cpu:.1f} s of CPU"
    return [
        Figure("restart until every lease is usable", usable, "s", at_most=5, note=note),
        Figure("leases not live by then", len({x["id"] for x in leases} - live), at_most=0),
        Figure("restart until every lease is renewed", renewed, "s"),
        Figure("resident memory after that", fleet.memory(), "MiB", at_most=200),
    ]
