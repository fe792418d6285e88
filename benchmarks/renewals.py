"""Durable renewals over HTTP at 64 clients, beside puts to single-node etcd on the same disk."""

import base64
import contextlib
import functools
import itertools
import json
import shutil
import sqlite3
import statistics
import subprocess
import threading
import urllib.request
from typing import NamedTuple

import psutil
from support.stores import free_port
from support.waiting import until

from benchmarks import ROOT, caller, instant
from benchmarks.harness import Figure, Unavailable, interleave, private_home

_CLIENTS = 64
_LEASES = 1_000
_VALUE_BYTES = 200
_DEADLINE_SECONDS = 60
_TTL_MS = 900_000

# Sends the calls of a file in turn, and counts every reply that lacks the mark of a success.
_WRK_SCRIPT = """
wrong = 0
local threads, calls, sent, mark = {}, {}, 0
function setup(thread) table.insert(threads, thread) end
function init(args)
  mark = args[2]
  for line in io.lines(args[1]) do
    local path, body = line:match("(%S+) (.*)")
    table.insert(calls, wrk.format("POST", path, nil, body))
  end
end
function request()
  sent = sent + 1
  return calls[sent % #calls + 1]
end
function response(status, headers, body)
  if status ~= 200 or not body:find(mark, 1, true) then wrong = wrong + 1 end
end
function done(summary, latency)
  local e = summary.errors
  local failed = threads[1]:get("wrong") + e.connect + e.read + e.write + e.timeout
  local p99 = latency:percentile(99)
  io.write(string.format("\\n%d %d %d %d\\n", summary.requests, summary.duration, p99, failed))
end
"""

# Also prints, for each lease, the least time from a deadline that was shown to the end of its hold.
_WRK_DEADLINES = """
gaps = {}
function response(status, headers, body)
  if status == 200 then
    local id = body:match('"leaseId":"(.-)"')
    local gap = body:match('"holdRemainingMs":(%d+)') - body:match('"remainingMs":(%d+)')
    gaps[id] = math.min(gap, gaps[id] or gap)
  end
end
function done()
  for id, gap in pairs(threads[1]:get("gaps")) do print("gap", id, gap) end
end
"""


class Side(NamedTuple):
    name: str
    process: psutil.Process
    target: object
    """Gives wrk's headers, URL, file of calls and mark for one trial."""
    stored: object
    """Counts the writes that the server has made."""
    stores_each: bool = True


class Load(NamedTuple):
    rate: float
    cpu: float
    p99: float
    stored: float


def run(quick):
    etcd = shutil.which("etcd") or shutil.which("etcd", path=ROOT / ".tools" / "etcd" / "bin")
    if not (etcd and shutil.which("wrk")):
        raise Unavailable("wrk and etcd are needed. scripts/bench installs them.")
    with private_home("") as lab, _etcd(etcd, lab) as peer:
        ours = _simlease(lab)
        sides, script = (*ours, peer), lab.root / "load.lua"
        script.write_text(_WRK_SCRIPT)
        trials = (functools.partial(_load, side, script, 1 if quick else 2) for side in sides)
        rates = []
        for side, loads in zip(sides, interleave(1 if quick else 9, *trials), strict=True):
            middle = Load(*map(statistics.median, zip(*loads, strict=True)))
            note = (
                f"median of {len(loads)}, min {min(loads).rate:.0f}, max {max(loads).rate:.0f}; "
                f"{middle.cpu:.0f} µs of CPU each, p99 {middle.p99:.0f} ms, "
                f"{middle.stored:.0%} written"
            )
            rates.append(middle.rate)
            yield Figure(side.name, middle.rate, "/s", note=note)
        yield Figure("ratio", rates[0] / rates[2], "x", at_least=1)
        yield Figure("ratio when each is written", rates[1] / rates[2], "x")
        script.write_text(_WRK_SCRIPT + _WRK_DEADLINES)
        lost = sum(_lost_by_a_kill(lab, side, script) for side in ours)
        yield Figure("leases stored with less time than was shown", lost, at_most=0)


def _simlease(lab):
    """Plain renewals, and renewals that change the TTL, which are always written."""
    instant.install(lab, _LEASES, '[lease]\nmaxHoldMs = "4h"')
    url, token = lab.start().url, lab.token("agent")
    leases = caller.each(url, token, range(_LEASES), caller.lease)
    calls, ttls = lab.root / "renewals", itertools.count(_TTL_MS + 1)

    def target(*bodies):
        lines = (f"/v1/leases/{x['id']}/renew {body}\n" for body in bodies for x in leases)
        calls.write_text("".join(lines))
        return ["-H", f"Authorization: Bearer {token}", url, "--", calls, '"state":"live"']

    def with_new_ttls():
        return target(*(json.dumps({"ttlMs": next(ttls)}) for _ in range(2)))

    def stored():
        return _read(lab, "SELECT max(seq) FROM events")[0][0]  # Each write has an event.

    process = psutil.Process(lab.daemon.pid)
    return (
        Side("renewals, simlease", process, lambda: target(""), stored, stores_each=False),
        Side("renewals that are each written", process, with_new_ttls, stored),
    )


def _read(lab, query):
    """Another connection sees only what is committed."""
    database = sqlite3.connect(f"file:{lab.home}/simlease.db?mode=ro", uri=True)
    with contextlib.closing(database):
        return database.execute(query).fetchall()


def _lost_by_a_kill(lab, side, script):
    """Kills the daemon under load, and counts the leases whose last renewal is not on disk.

    Replies show the time of day and records do not, so both are measured from the end of the hold.
    """
    kill = threading.Timer(2.5, psutil.Process(lab.daemon.pid).kill)
    kill.start()
    report = _wrk(side, script, 3)
    kill.join()
    shown = [line.split()[1:] for line in report if line.startswith("gap")]
    if not shown:
        raise RuntimeError(f"{side.name}: none was answered before the kill")
    leases = (json.loads(x) for (x,) in _read(lab, "SELECT value FROM records WHERE kind='lease'"))
    stored = {lease["id"]: lease["holdUntil"] - lease["deadline"] for lease in leases}
    lab.start()
    return sum(stored[lease_id] > int(gap) for lease_id, gap in shown)


@contextlib.contextmanager
def _etcd(program, lab):
    url, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    argv = [program, "--data-dir", lab.root / "etcd", "--initial-cluster", f"default={peers}"]
    argv += ["--listen-client-urls", url, "--advertise-client-urls", url]
    argv += ["--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers]
    value = base64.b64encode(b"v" * _VALUE_BYTES).decode()
    keys = [base64.b64encode(b"lease/%d" % number).decode() for number in range(_LEASES)]
    calls = lab.root / "puts"
    calls.write_text("".join(f'/v3/kv/put {{"key":"{key}","value":"{value}"}}\n' for key in keys))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def stored():
        ask = json.dumps({"key": keys[0], "value": value}).encode()
        with contextlib.suppress(OSError), direct.open(f"{url}/v3/kv/put", ask, 10) as reply:
            return int(json.load(reply)["header"]["revision"])

    version = subprocess.check_output([program, "--version"], text=True).split()[2]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, env=lab.env, **quiet) as process:
        try:
            until(stored, timeout=_DEADLINE_SECONDS)
            target = [url, "--", calls, '"revision":"']
            yield Side(f"puts, etcd {version}", psutil.Process(process.pid), lambda: target, stored)
        finally:
            process.kill()


def _wrk(side, script, seconds):
    argv = ["wrk", "-t1", f"-c{_CLIENTS}", f"-d{seconds}s", "--timeout", f"{_DEADLINE_SECONDS}s"]
    argv += ["-s", script, "-H", "Content-Type: application/json", *side.target()]
    return subprocess.check_output(argv, text=True, timeout=2 * _DEADLINE_SECONDS).splitlines()


def _load(side, script, seconds):
    before, cpu = side.stored(), _cpu(side)
    report = _wrk(side, script, seconds)
    cpu, stored = _cpu(side) - cpu, side.stored() - before
    answered, microseconds, p99, failed = map(int, report[-1].split())
    if failed or not answered or (side.stores_each and stored < answered):
        raise RuntimeError(f"{side.name}: {answered} answered, {failed} wrongly, {stored} stored")
    rate, share = 1e6 * answered / microseconds, min(stored / answered, 1)
    return Load(rate, 1e6 * cpu / answered, p99 / 1000, share)


def _cpu(side):
    return sum(side.process.cpu_times()[:2])
