"""An agent that leases real browsers, with the Python API or with agent-device's CLI.

python -m benchmarks.soak.browser_agent NAME STYLE RECORDS SEED TTL...
"""

import contextlib
import functools
import json
import os
import shutil
import tempfile
import time
from http.client import HTTPException
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import wsproto
from support import real_agent_device
from support.cdp import Cdp
from support.relay import Relay

from benchmarks.soak.agent import Agent, main, serving_url
from benchmarks.soak.checks import is_numbered
from benchmarks.soak.page import markers_in
from benchmarks.soak.records import BROWSER_WORKER, LONGEST_TTL, now
from benchmarks.soak.streams import note_stream

_TEXT = """new Promise((loaded) => document.readyState == "complete" ? loaded() : onload = loaded)
    .then(() => document.body.innerText)"""
_START_COUNTING = "commands = ticks = 0; timer = setInterval(() => tick(String(++ticks)), 50)"
_PADDING_BYTES = 8 << 10
_CONNECTION_BROKE = ("daemon_transport_failure", "daemon_response_read_failure")
_OUTAGES = ("REMOTE_UNREACHABLE", "WORKER_UNREACHABLE", "GATEWAY_STANDBY", "DAEMON_STOPPING")


class BrowserAgent(Agent):
    def _try_a_former_lease(self):
        """A browser has no tool that would record the attempt."""

    def _with_browser(self, ttl):
        self._lease_with_python("web", ttl, self._use_browser, f"{BROWSER_WORKER}-")

    def _use_browser(self, device, _):
        note_stream(self._book, device, "cdp", functools.partial(self._cdp_session, device))

    def _cdp_session(self, device):
        try:
            with contextlib.closing(Cdp(device.address)) as cdp:
                page = cdp.new_page()
                self._leave_marker(device, page)
                return self._exchange_numbers(cdp, page)
        # The CDP client asserts that its WebSocket is open, and that each command succeeds.
        except (AssertionError, HTTPException, wsproto.utilities.ProtocolError) as error:
            raise ConnectionError(repr(error)) from None

    def _leave_marker(self, device, page):
        mark, sent = _new_marker(), now()
        if problem := page.call("Page.navigate", url=_page_url(mark)).get("errorText"):
            raise ConnectionError(problem)
        found = markers_in(page.evaluate(_TEXT))
        self._book.write("marker", sent=sent, device=device.name, mark=mark, found=found)

    def _exchange_numbers(self, cdp, page):
        """The page numbers the commands that reach it, and the events that it sends by itself."""
        page.call("Runtime.enable")
        page.call("Runtime.addBinding", name="tick")
        page.evaluate(_START_COUNTING)
        counted, steps = [], self._rng.randint(30, 80)
        for _ in range(steps):
            padding = os.urandom(_PADDING_BYTES).hex()
            number, echoed = page.evaluate(f"[++commands, '{padding}']")
            counted.append(number if echoed == padding else None)
            time.sleep(0.1)
        ticks = page.evaluate("clearInterval(timer), ticks")
        events = [each for each in cdp.unread if each.get("method") == "Runtime.bindingCalled"]
        heard = [int(event["params"]["payload"]) for event in events]
        return is_numbered(counted, steps) and is_numbered(heard, ticks)

    def _with_agent_device(self, _):
        cli = real_agent_device.Agent(SimpleNamespace(root=Path(tempfile.gettempdir())))
        cli.env["NODE_COMPILE_CACHE"] = str(self._records / "node-cache")
        if certificates := os.environ.get("CERTIFICATES"):
            cli.env["NODE_EXTRA_CA_CERTS"] = certificates
        # The CLI takes one URL, so a relay does the job of a load balancer.
        url = urlsplit(serving_url(self._client))
        with contextlib.closing(Relay(url.port)) as balancer:
            token = os.environ["SIMLEASE_TOKEN"]
            try:
                cli.connect(f"{url.scheme}://127.0.0.1:{balancer.port}", token, "web")
            except AssertionError as error:  # Unconnected, the CLI would act on this machine.
                print(error, flush=True)
            else:
                self._use_agent_device(cli, balancer)
        shutil.rmtree(cli.home)
        time.sleep(1)  # Each command starts Node, and cores are few.

    def _use_agent_device(self, cli, balancer):
        mark, began = _new_marker(), now()

        def run(command, *arguments):
            """Repeats the command through an outage. Returns its output, if it succeeded."""
            deadline = now() + LONGEST_TTL
            while now() < deadline:
                balancer.target_port, sent = urlsplit(serving_url(self._client)).port, now()
                done = cli.run(command, *arguments, "--json", timeout=400)
                facts = _failure(json.loads(done.stdout)["error"]) if done.code else {}
                self._book.write("hosted", sent=sent, mark=mark, command=command, **facts)
                if not done.code:
                    return done.stdout
                if facts["error"] not in _OUTAGES:
                    break
                time.sleep(0.5)
            return None

        if run("open", _page_url(mark)):
            for _ in range(self._rng.randint(1, 4)):
                if not (shown := run("snapshot", "-i")):
                    break
                self._book.write("marker", sent=began, mark=mark, found=markers_in(shown))
                time.sleep(self._rng.uniform(0.5, 2))
        run("close")


def _failure(error):
    code = error.get("details", {}).get("reason") or error["code"]
    if code in _CONNECTION_BROKE or error["message"] == "Remote daemon is unavailable":
        code = "REMOTE_UNREACHABLE"
    return {"error": code, "reason": error["message"]}


def _new_marker():
    return f"m{os.urandom(6).hex()}"


def _page_url(mark):
    return f"{os.environ['MARKER_PAGE']}?{mark}"


if __name__ == "__main__":
    main(BrowserAgent)
