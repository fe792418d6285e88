"""From a browser's release to the next holder's first CDP reply, beside a bare restart."""

import asyncio
import contextlib
import itertools
import os
import re
import signal
import subprocess
import time
import tomllib

from support.lab import OFFLINE_BROWSER

from benchmarks.harness import SETTLE_SECONDS, interleave, one_browser, side_by_side, timing
from scripts.demo_agent import cdp
from simlease.drivers.web.browser import _FLAGS
from simlease.drivers.web.executable import find_browser


def run(quick):
    with one_browser() as lab, contextlib.closing(BareBrowser(lab)) as bare:
        holders = (f"holder-{n}" for n in itertools.count())

        def ask():
            body = {"platform": "web", "requesterId": next(holders)}
            return lab.http("POST", "/v1/lease-requests", body).json["request"]

        def granted(request):
            while "lease" not in request:
                assert request["state"] not in ("failed", "cancelled"), request
                path = f"/v1/lease-requests/{request['id']}?wait=30"
                request = lab.http("GET", path).json["request"]
            return request["lease"]

        def hand_over():
            nonlocal lease
            waiter = ask()
            time.sleep(SETTLE_SECONDS)
            began = time.perf_counter()
            assert lab.http("DELETE", f"/v1/leases/{lease['id']}").json["released"]
            lease = granted(waiter)
            first_reply(lease["address"])
            return time.perf_counter() - began

        def restart():
            time.sleep(SETTLE_SECONDS)
            began = time.perf_counter()
            bare.kill()
            first_reply(bare.start())
            return time.perf_counter() - began

        lease = granted(ask())
        first_reply(bare.start())
        ours, peer = interleave(3 if quick else 30, hand_over, restart)
    yield from side_by_side(
        timing("release, grant and first CDP reply", ours),
        timing("bare kill, new profile and first CDP reply", peer),
        at_most=1.3,
    )


def first_reply(address):
    assert asyncio.run(cdp(address, "Browser.getVersion"))["product"]


class BareBrowser:
    """The driver's browser, with the driver's arguments, run by hand."""

    def __init__(self, lab):
        self._folders = (lab.root / "bare" / str(n) for n in itertools.count())
        self._lab, self._process = lab, None
        self._argv = [
            find_browser(None, lab.home),
            *_FLAGS,
            *tomllib.loads(OFFLINE_BROWSER)["args"],
        ]
        self._argv += ["--no-sandbox"] if os.geteuid() == 0 else []

    def start(self):
        """Returns its CDP address."""
        (folder := next(self._folders)).mkdir(parents=True)
        own = [f"--user-data-dir={folder}/profile", "--remote-debugging-port=0", "about:blank"]
        with open(folder / "log", "wb") as log:
            self._process = subprocess.Popen(
                [*self._argv, *own],
                env=self._lab.env | {"HOME": str(folder)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        deadline = time.monotonic() + 60
        while not (address := re.search(r"(ws://\S+)\s", (folder / "log").read_text())):
            assert time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(0.003)
        return address[1]

    def kill(self):
        if self._process:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None

    close = kill
