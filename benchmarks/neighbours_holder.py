"""The holder whose renewals are timed. It is a process of its own, so no load delays its code."""

import contextlib
import json
import select
import subprocess
import sys
import time
from typing import NamedTuple

from benchmarks import ROOT
from benchmarks.caller import Caller

PLATFORM = "quiet"
_PAUSE_SECONDS = 0.3


class Renewal(NamedTuple):
    sent: float
    answered: float
    error: str | None = None


@contextlib.contextmanager
def holding(url, token, ttl_ms):
    """Yields a list that has the renewals once the block is left. The last is sent after that."""
    argv = [sys.executable, "-m", __name__]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, cwd=ROOT, text=True, **pipes) as holder:
        try:
            print(json.dumps([url, token, ttl_ms]), file=holder.stdin, flush=True)
            if not holder.stdout.readline():
                raise RuntimeError("the holder got no lease")
            renewals = []
            yield renewals
            renewals += [Renewal(*each) for each in json.loads(holder.communicate(timeout=150)[0])]
        finally:
            holder.kill()


def _renew(url, token, lease):
    """On a new connection, as the CLI does."""
    sent, error = time.monotonic(), None
    try:
        with Caller(url, token) as caller:
            caller.call("POST", f"/leases/{lease['id']}/renew")
    except (OSError, RuntimeError) as failure:
        error = repr(failure)
    return Renewal(sent, time.monotonic(), error)


def main():
    url, token, ttl_ms = json.loads(input())
    with Caller(url, token) as caller:
        lease = caller.granted(caller.ask(platform=PLATFORM, ttlMs=ttl_ms))
    print("granted", flush=True)
    renewals, is_last = [], False
    while not is_last:
        is_last = bool(select.select([sys.stdin], [], [], _PAUSE_SECONDS)[0])
        renewals.append(_renew(url, token, lease))
    print(json.dumps(renewals))


if __name__ == "__main__":
    main()
