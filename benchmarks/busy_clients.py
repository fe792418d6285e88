"""Client processes that lease, renew and release without a pause, and record every call."""

import contextlib
import json
import multiprocessing
import os
import random
import signal
import time

from benchmarks.history import Call
from simlease.client.calls import Client
from simlease.client.local import LocalEndpoint
from simlease.client.request import LeaseRequest, release
from simlease.contract.errors import SimleaseError

_LONGEST_RUN_SECONDS = 1_800


class BusyClients:
    def __init__(self, lab, platform, count):
        spawn = multiprocessing.get_context("spawn")
        # No locks, which a frozen client could be holding.
        self._latest = spawn.RawArray("d", count)
        self._stopping = spawn.RawValue("b")
        self._records = [lab.root / f"client{n}.jsonl" for n in range(count)]
        self._processes = [
            spawn.Process(
                target=_work, args=(n, lab.env, platform, path, self._latest, self._stopping)
            )
            for n, path in enumerate(self._records)
        ]

    def __enter__(self):
        for process in self._processes:
            process.start()
        return self

    def __exit__(self, *_):
        self._stopping.value = True
        for process in self._processes:
            process.join(30)
            process.kill()
            process.join()

    def answered_since(self, moment):
        """How many clients have had an answer to a call that they sent after `moment`."""
        return sum(sent > moment for sent in self._latest)

    @contextlib.contextmanager
    def frozen(self):
        try:
            self._send(signal.SIGSTOP)
            yield
        finally:
            self._send(signal.SIGCONT)

    def calls(self):
        codes = [process.exitcode for process in self._processes]
        if any(codes):
            raise RuntimeError(f"a client hung or crashed; their exit codes are {codes}")
        lines = (line for path in self._records for line in path.read_text().splitlines())
        return [Call(*json.loads(line)) for line in lines]

    def _send(self, signum):
        for process in self._processes:
            if process.is_alive():
                os.kill(process.pid, signum)


def _work(number, env, platform, path, latest, stopping):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.clear()
    os.environ.update(env)
    client = Client(LocalEndpoint(env["SIMLEASE_HOME"]))
    parent, deadline = os.getppid(), time.monotonic() + _LONGEST_RUN_SECONDS
    rng = random.Random(number)

    def record(kind, action, lease=None):
        sent = time.monotonic()
        try:
            facts = {"lease": lease} | (action(lease) or {})
            latest[number] = sent
        except SimleaseError as error:
            facts = {"lease": lease, "error": error.code}
        call = Call(kind, sent, time.monotonic(), **facts)
        print(json.dumps(call), file=records)
        return call

    def take(_):
        ask = LeaseRequest(client, {"platform": platform, "requesterId": os.urandom(8).hex()})
        lease = ask.wait(lambda _: None).lease
        return {"lease": lease["id"], "device": lease["deviceId"], "fence": lease["fence"]}

    def renew(lease):
        client.call("POST", f"/leases/{lease}/renew", {})

    def status(_):
        daemon = client.call("GET", "/status")["daemon"]
        return {"epoch": daemon["epoch"], "pid": daemon["pid"]}

    with open(path, "w") as records:
        while not stopping.value and os.getppid() == parent and time.monotonic() < deadline:
            if lease := record("lease", take).lease:
                for _ in range(rng.randint(1, 4)):
                    record("status", status)
                    record("renew", renew, lease)
                record("release", lambda lease: release(client, lease), lease)
