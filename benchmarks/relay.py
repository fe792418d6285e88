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


class Load(NamedTuple):
    rate: float
    cpu: float
    """Microseconds for each request."""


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
    ):
        sides = (ours, peer)
        for side in sides:
            load(side, 32, 1 if quick else _WARM_UP_SECONDS)
        for connections in (32, 1):
            trials = (functools.partial(load, side, connections) for side in (*sides, bare))
            *loads, least = interleave(1 if quick else 9, *trials)
            at = f"at {connections}"
            yield from _compare(sides, loads, "rate", f"requests {at}", "/s", at_least=2)
            rates = [statistics.median(each.rate for each in own) for own in (least, loads[1])]
            note = "two Python processes that only copy bytes"
            yield Figure(
                "the ratio of a relay that does nothing", rates[0] / rates[1], "x", note=note
            )
            yield from _compare(sides, loads, "cpu", f"CPU per request {at}", "µs", at_most=0.5)
        size = (64 if quick else 1024) * _MIB
        file, digest = _make_file(ours.lab.root / "app.bin", size)
        trials = (functools.partial(upload, side, file, digest) for side in sides)
        uploads = interleave(1 if quick else 3, *trials, warm_up=False)
        yield from _compare(sides, uploads, "rate", "upload", "MB/s", at_least=1)
        largest = [max(sample.memory for sample in samples) for samples in uploads]
        yield Figure("largest process, gateway and worker", largest[0], "MiB", at_most=100)
        yield Figure("largest process, agent-device proxy", largest[1], "MiB")


def _compare(sides, samples, field, label, unit, **target):
    medians = []
    for side, own in zip(sides, samples, strict=True):
        values = [getattr(sample, field) for sample in own]
        medians.append(statistics.median(values))
        note = f"median of {len(values)}, min {min(values):.0f}, max {max(values):.0f}"
        yield Figure(f"{label}, {side.name}", medians[-1], unit, note=note)
    yield Figure("ratio", medians[0] / medians[1], "x", **target)


def load(side, connections, seconds=1):
    script = side.lab.root / "load.lua"
    script.write_text(_WRK_SCRIPT)
    argv = [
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
    return Load(1e6 * requests / microseconds, 1e6 * cpu / requests)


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
