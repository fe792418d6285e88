"""Calls and a 1 GiB upload through a gateway and a worker, beside `agent-device proxy`."""

import functools
import hashlib
import json
import os
import secrets
import shutil
import statistics
import subprocess
import time
from typing import NamedTuple

from benchmarks import relay_sides
from benchmarks.harness import Figure, Unavailable, interleave

_MIB = 1 << 20
_DEADLINE_SECONDS = 120
_WARM_UP_SECONDS = 7
"""Node compiles as it goes, and a cold proxy would be too easy to beat."""

# Counts every reply that is not the daemon's list of sessions.
_WRK_SCRIPT = """
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrong = 0
local threads = {}
function setup(thread) table.insert(threads, thread) end
function init(args) wrk.body = args[1] end
function response(status, headers, body)
  if status ~= 200 or not body:find('"ok":true,"data":{"sessions":[', 1, true) then
    wrong = wrong + 1
  end
end
function done(summary)
  local e = summary.errors
  local failed = threads[1]:get("wrong") + e.connect + e.read + e.write + e.timeout
  io.write(string.format("\\n%d %d %d\\n", summary.requests, summary.duration, failed))
end
"""


_EVENTS = {
    "syscalls:sys_enter_epoll_pwait": "loop iterations",
    "context-switches": "context switches",
    "raw_syscalls:sys_enter": "system calls",
}


class Targets(NamedTuple):
    connections: int
    rate_to_pipes: float
    rate_to_proxy: float | None = None
    cpu_to_proxy: float | None = None


_TARGETS = (
    Targets(32, rate_to_pipes=0.9, rate_to_proxy=2, cpu_to_proxy=0.5),
    Targets(1, rate_to_pipes=0.6),
)


class Load(NamedTuple):
    rate: float
    cpu: float
    """Microseconds for each request."""
    requests: int


class Upload(NamedTuple):
    rate: float
    memory: float


def run(quick):
    for program in ("wrk", "curl"):
        if not shutil.which(program):
            raise Unavailable(f"{program} is not installed")
    with (
        relay_sides.simlease() as ours,
        relay_sides.proxy() as peer,
        relay_sides.bare_pipes(peer) as bare,
        relay_sides.empty_handlers(peer) as empty,
    ):
        sides = (ours, peer)
        for side in sides:
            load(side, 32, 1 if quick else _WARM_UP_SECONDS)
        for targets in _TARGETS:
            yield from _calls((ours, peer, bare, empty), targets, 1 if quick else 9)
        size = (64 if quick else 1024) * _MIB
        file, digest = _make_file(ours.lab.root / "app.bin", size)
        trials = (functools.partial(upload, side, file, digest) for side in sides)
        uploads = interleave(1 if quick else 3, *trials, warm_up=False)
        rates = yield from _medians(sides, uploads, "rate", "upload", "MB/s")
        yield Figure("ratio", rates[0] / rates[1], "x", at_least=1)
        largest = [max(sample.memory for sample in samples) for samples in uploads]
        yield Figure("largest process, gateway and worker", largest[0], "MiB", at_most=100)
        yield Figure("largest process, agent-device proxy", largest[1], "MiB")


def _calls(sides, targets, rounds):
    connections = targets.connections
    at = f"at {connections}"
    loads = interleave(rounds, *(functools.partial(load, side, connections) for side in sides))
    ours, peer, bare, empty = yield from _medians(sides, loads, "rate", f"requests {at}", "/s")
    yield Figure("ratio to the proxy", ours / peer, "x", at_least=targets.rate_to_proxy)
    yield Figure("ratio to the bare pipes", ours / bare, "x", at_least=targets.rate_to_pipes)
    yield Figure("empty handlers to the proxy", empty / peer, "x")
    yield Figure("empty handlers to the bare pipes", empty / bare, "x")
    ours, peer, *_ = yield from _medians(sides, loads, "cpu", f"CPU per request {at}", "µs")
    yield Figure("ratio to the proxy", ours / peer, "x", at_most=targets.cpu_to_proxy)
    if _perf_can_count():
        for side in sides:
            for name, count in _counts(side, connections).items():
                yield Figure(f"{name} {at}, {side.name}", count, note="per request")


def _medians(sides, samples, field, label, unit):
    """Yields each side's median as a figure, and returns the medians."""
    medians = []
    for side, own in zip(sides, samples, strict=True):
        values = [getattr(sample, field) for sample in own]
        medians.append(statistics.median(values))
        note = f"median of {len(values)}, min {min(values):.0f}, max {max(values):.0f}"
        yield Figure(f"{label}, {side.name}", medians[-1], unit, note=note)
    return medians


def _perf_can_count():
    """It takes Linux, and usually root."""
    argv = ["perf", "stat", "--event", ",".join(_EVENTS), "--", "true"]
    return shutil.which("perf") and not subprocess.run(argv, capture_output=True).returncode


def _counts(side, connections):
    """The kernel's counts for each request, in a trial of their own, since counting takes time."""
    output = side.lab.root / "counts.csv"
    pids = ",".join(str(process.pid) for process in side.processes)
    perf = ["perf", "stat", "--event", ",".join(_EVENTS), "--pid", pids]
    perf += ["--field-separator", ",", "--output", output, "--"]
    requests = load(side, connections, wrapper=perf).requests
    rows = [line.split(",") for line in output.read_text().splitlines() if line[:1].isdigit()]
    return {_EVENTS[event]: int(count) / requests for count, _, event, *_ in rows}


def load(side, connections, seconds=1, wrapper=()):
    script = side.lab.root / "load.lua"
    script.write_text(_WRK_SCRIPT)
    argv = [
        *wrapper,
        "wrk",
        "-t1",
        f"-c{connections}",
        f"-d{seconds}s",
        "-s",
        script,
        *_headers(side.headers),
    ]
    argv += ["--timeout", f"{_DEADLINE_SECONDS}s", f"{side.url}/rpc", "--", json.dumps(side.call)]
    before = side.cpu()
    report = subprocess.check_output(argv, text=True, timeout=_DEADLINE_SECONDS)
    # Also waits out the calls that wrk abandoned, so that they slow no other trial.
    last = side.post("/rpc", side.call)
    cpu = side.cpu() - before
    side.settle()
    requests, microseconds, failed = map(int, report.splitlines()[-1].split())
    if failed or not requests or "result" not in last:
        raise RuntimeError(f"{side.name} failed {failed} of {requests} calls, then said {last}")
    return Load(1e6 * requests / microseconds, 1e6 * cpu / requests, requests)


def upload(side, file, digest):
    """Upload as the CLI does. The daemon checks the digest when the upload is finalized."""
    size = file.stat().st_size
    ask = {"uploadAttemptId": secrets.token_hex(8), "sha256": digest, "sizeBytes": size}
    ask |= {"fileName": file.name, "artifactType": "file"}
    ticket = side.post("/upload/preflight", ask)
    if "upload" not in ticket:
        raise RuntimeError(f"{side.name} asked for no upload: {ticket}")
    headers = {name.lower(): value for name, value in side.headers.items()}
    headers |= ticket["upload"]["headers"] | {"expect": "", "transfer-encoding": "chunked"}
    argv = ["curl", "--silent", "--show-error", "--fail", "--noproxy", "*", "--upload-file", file]
    argv += ["--max-time", str(_DEADLINE_SECONDS), *_headers(headers), ticket["upload"]["url"]]
    memory, began = 0.0, time.perf_counter()
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as curl:
        while curl.poll() is None:
            memory = max(memory, side.memory())
            time.sleep(0.01)
    seconds = time.perf_counter() - began
    finalized = side.post("/upload/finalize", {"uploadId": ticket["uploadId"]})
    if curl.returncode or not finalized.get("ok"):
        raise RuntimeError(f"an upload through {side.name} failed: {finalized}")
    for copy in side.lab.root.rglob(file.name):
        if copy != file:
            copy.unlink()  # Otherwise, flushing it would slow the next trial.
    return Upload(size / seconds / 1e6, memory)


def _make_file(path, size):
    digest, block = hashlib.sha256(), secrets.token_bytes(_MIB)
    with path.open("wb") as file:
        for _ in range(size // _MIB):
            file.write(block)
            digest.update(block)
        file.flush()
        os.fsync(file.fileno())
    return path, digest.hexdigest()


def _headers(headers):
    return [word for name, value in headers.items() for word in ("-H", f"{name}: {value}")]
