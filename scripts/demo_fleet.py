"""An agent drives a browser through a gateway, and keeps it through two outages.

Everything is real but the network: the uplink passes through the tests' relay, which can be cut.
"""

import contextlib
import http.server
import io
import json
import shlex
import sys
import threading
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

from support import real_agent_device
from support.fleet import Fleet
from support.lab import OFFLINE_BROWSER

from simlease.contract.errors import SimleaseError

TYPED = "still mine"
PAGE = b"<!doctype html><title>Notes</title><input aria-label=Note>"


class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(PAGE)

    def log_message(self, *_):
        pass


def why_unavailable():
    """Why agent-device cannot run here, if it cannot."""
    try:
        real_agent_device.find()
    except SimleaseError as error:
        return error.message
    return None


def play(console, browser):
    """Raises AssertionError if the story does not go as it is told."""
    with contextlib.ExitStack() as stack:
        page = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Page))
        threading.Thread(target=page.serve_forever).start()
        stack.callback(page.shutdown)
        fleet = Fleet()
        stack.callback(close, fleet)
        config = f"{real_agent_device.config()}[web]\nmaxRunning = 1\n{OFFLINE_BROWSER}\n"
        config += f"executable = {json.dumps(browser, ensure_ascii=False)}\n" if browser else ""
        worker = fleet.start().worker("worker", config)
        agent = real_agent_device.Agent(worker)
        profile = agent.home / "agent.json"
        made = fleet.gateway.cli("agent-device", "profile", profile, "--platform", "web")
        assert made.code == 0, made.stderr
        agent.ok("connect", "--remote-config", profile)

        def run(*args, shows, fails=False):
            console.print(f"$ agent-device {shlex.join(args)}", style="cyan", markup=False)
            done = agent.run(*args)
            said = done.stdout + done.stderr
            lines = [line for line in said.splitlines() if shows in line]
            as_told = lines and bool(done.code) == fails
            assert as_told, f"agent-device {args[0]} said: {said}"
            console.print(lines[0].strip(), style="yellow" if fails else "", markup=False)

        run("open", f"http://127.0.0.1:{page.server_port}/", shows="Opened")
        run("snapshot", "-i", shows='Note"')
        run("fill", "@e1", TYPED, shows="Filled")
        fleet.cut(worker)
        console.print("# The worker's link to the gateway is cut.", style="bold")
        run("snapshot", "-i", shows="try again", fails=True)
        fleet.restore(worker)
        fleet.restart(worker)
        console.print("# The link is back. The gateway gets kill -9, and restarts.", style="bold")
        run("snapshot", shows=TYPED)
        run("close", shows="Closed")


def close(fleet):
    with contextlib.redirect_stdout(io.StringIO()):  # It prints the daemons' logs.
        fleet.close()
