"""`simlease expose --profile`, with the real agent-device CLI and Chromium."""

import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import real_agent_device
from support.fleet import lease_ids
from support.isolated_fleet import IsolatedFleet
from support.real_agent_device import Agent

pytestmark = pytest.mark.outside


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.visited.append(f"http://{self.headers['Host']}{self.path}")
        self.send_response(200)
        self.send_header("content-type", "text/html")
        self.end_headers()
        self.wfile.write(b"<h1>Served on the holder's machine</h1>")

    def log_message(self, *_):
        pass


@pytest.fixture
def dev_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        server.visited = []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def connect_with_profile(daemon, lab):
    """A CLI that is connected with a new profile, which is `agent.json` in the lab."""
    made = daemon.cli("agent-device", "profile", lab.root / "agent.json", "--platform", "web").json
    agent = Agent(lab)
    if made["url"].startswith("https:"):
        agent.env["NODE_EXTRA_CA_CERTS"] = str(daemon.home / "tls-cert.pem")
    agent.ok("connect", "--remote-config", made["file"])
    return agent


def expose(lab, dev_server, env=None):
    return lab.spawn("expose", f"3000:{dev_server.server_port}", "--profile", "agent.json", env=env)


def assert_opens(agent, dev_server, url):
    agent.ok("open", url)
    assert url in dev_server.visited


def test_through_a_gateway_old_and_new_leases_reach_the_dev_server_after_a_restart(dev_server):
    with IsolatedFleet(real_agent_device.config(), shared=[real_agent_device.TOOLS]) as fleet:
        decoy = fleet.worker.serve_decoy(3000)
        agent = connect_with_profile(fleet.gateway, fleet.client)
        agent.ok("open", "http://localhost:3000/?before")
        assert ("/?before" in decoy.stderr, dev_server.visited) == (True, [])

        # The shell has no pin, and names another token, which must not be used.
        shell = {"SIMLEASE_PIN": "", "NODE_EXTRA_CA_CERTS": agent.env["NODE_EXTRA_CA_CERTS"]}
        serving = expose(fleet.client, dev_server, shell)
        assert serving.first_json()["leaseIds"] == lease_ids(fleet.gateway)
        fleet.restart_gateway()
        assert_opens(agent, dev_server, "http://localhost:3000/existing")
        agent.ok("close")

        assert_opens(agent, dev_server, "http://localhost:3000/new")
        assert "Served on the holder's machine" in agent.ok("snapshot")
        serving.send(signal.SIGTERM)
        assert (serving.wait().code, serving.stderr) == (0, "")


def test_on_a_worker_the_first_open_reaches_the_dev_server(lab, dev_server):
    # With a rule of the operator's for localhost, a browser gets its ports only as it starts. So
    # this passes only if they were in the request.
    web = "[web]\nargs = ['--host-resolver-rules=MAP app.localhost 127.0.0.1, MAP * ~NOTFOUND']"
    capacity = "[capacity]\nmemoryBytes = '4GiB'\n"
    lab.configure(f"{real_agent_device.config()}{capacity}{web}")
    agent = connect_with_profile(lab.start(), lab)
    assert expose(lab, dev_server).first_json()["leaseIds"] == []
    assert_opens(agent, dev_server, "http://localhost:3000/first")
