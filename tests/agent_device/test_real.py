"""The real agent-device CLI and daemon, through a real gateway and worker."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
from support import android_sdk, real_agent_device
from support.fleet import Fleet, lease_ids
from support.lab import OFFLINE_BROWSER
from support.real_agent_device import Agent
from support.waiting import until

PNG = b"\x89PNG"
PAGE = b"""<!doctype html><title>Form</title>
<input aria-label="Name" oninput="localStorage.name = document.cookie = this.value">
<button></button>
<script>
document.querySelector("button").textContent = `Stored [${localStorage.name ?? document.cookie}]`
</script>"""


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("content-type", "text/html")
        self.end_headers()
        self.wfile.write(PAGE)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def page():
    with ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def shared():
    if not (shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no Chrome or Chromium is installed")
    with contextlib.closing(Fleet()) as fleet:
        worker = fleet.start().machine("real")
        worker.env |= android_sdk.install(worker.root / "android")
        worker.env["AGENT_DEVICE_ANDROID_SNAPSHOT_HELPER_SESSION"] = "0"
        worker.configure(
            real_agent_device.config()
            + f"[web]\nmaxRunning = 2\n{OFFLINE_BROWSER}\n"
            + "[capacity]\nmaxRunning = 3\nmemoryBytes = 1_000_000_000_000\n"
            + android_sdk.config()
            + worker.joining
        )
        fleet.until_ready(worker.start())
        yield fleet, worker


@pytest.fixture
def fleet(shared):
    fleet, worker = shared
    yield fleet
    fleet.clear(worker)


@pytest.fixture
def worker(shared):
    return shared[1]


def connected(fleet, platform="web", session="agent"):
    agent = Agent(fleet.gateway, session)
    return agent.connect(fleet.url, fleet.gateway.token("agent"), platform)


def type_name(agent, text):
    agent.ok("fill", re.search(r'(@e\d+).*"Name"', agent.ok("snapshot", "-i"))[1], text)


def hosted(worker):
    """Each lease's daemon and all that it started, agent-browser's detached process included."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("AGENT_DEVICE_STATE_DIR", "").startswith(str(worker.home)):
                found.append(process)
    return found


def daemon_of(worker):
    [daemon] = [p for p in hosted(worker) if p.cmdline()[-1].endswith("internal/daemon.js")]
    return daemon


def browser_of(worker):
    port = int(daemon_of(worker).environ()["AGENT_BROWSER_CDP"])
    for process in worker.processes():
        with contextlib.suppress(psutil.Error):
            if any(
                c.status == "LISTEN" and c.laddr.port == port for c in process.net_connections()
            ):
                return process
    raise AssertionError(f"no browser listens on {port}")


def assert_nothing_is_left(worker, tmp):
    until(lambda: not lease_ids(worker))
    until(lambda: not hosted(worker))
    until(lambda: not list((worker.home / "hosted").iterdir()))
    assert not os.path.lexists(tmp)


@pytest.mark.outside
def test_what_was_typed_outlives_a_cut_uplink_and_a_killed_gateway(fleet, worker, page):
    agent = connected(fleet)
    agent.ok("open", page)
    type_name(agent, "still here")
    leases = lease_ids(worker)

    fleet.cut(worker)
    refused = agent.run("snapshot", "-i")
    assert (refused.code, "try again" in refused.stderr) == (1, True), refused
    fleet.restore(worker)
    assert "still here" in agent.ok("snapshot")

    fleet.restart(worker)
    assert "still here" in agent.ok("snapshot")
    assert lease_ids(worker) == leases

    agent.ok("screenshot", "page.png")
    assert (agent.home / "page.png").read_bytes().startswith(PNG)
    failed = agent.run("click", "@e99")
    assert "web setup" not in failed.stderr
    with open(re.search(r"Diagnostics Log: (/\S+)", failed.stderr)[1]) as diagnostics:
        assert "Unknown ref: e99" in diagnostics.read()

    tmp = daemon_of(worker).environ()["TMPDIR"]
    assert len(hosted(worker)) > 1
    assert agent.ok("close") == "Closed: agent\n"
    assert_nothing_is_left(worker, tmp)


@pytest.mark.outside
def test_two_agents_see_nothing_of_each_other_and_the_next_sees_nothing_of_them(
    fleet, worker, page
):
    def visit(name):
        agent = connected(fleet, session="a-session-name-too-long-for-a-socket-" * 2)
        agent.ok("open", page)
        type_name(agent, name)
        return agent

    def look_again(agent):
        agent.ok("open", page)
        return re.findall(r"Stored \[(.*?)\]", agent.ok("snapshot", "-i"))

    with ThreadPoolExecutor() as threads:
        agents = list(threads.map(visit, ["left", "right"]))
        assert list(threads.map(look_again, agents)) == [["left"], ["right"]]
    assert len(lease_ids(worker)) == 2
    agents[0].ok("close")
    # Two browsers is all there may be, so this is the one that was just given back.
    assert look_again(agents[0]) == [""]


@pytest.mark.parametrize(
    "victim", [daemon_of, browser_of, None], ids=["daemon", "browser", "worker"]
)
@pytest.mark.outside
def test_after_a_kill_the_lease_has_ended_and_the_hint_gets_the_agent_going(
    fleet, worker, page, victim
):
    agent = connected(fleet)
    agent.ok("open", page)
    tmp = daemon_of(worker).environ()["TMPDIR"]
    if victim:
        victim(worker).send_signal(signal.SIGKILL)
    else:
        worker.crash()
        fleet.until_connection(worker, "disconnected")
        fleet.until_ready(worker.start())
    assert_nothing_is_left(worker, tmp)

    refused = agent.run("snapshot", "--json")
    error = json.loads(refused.stdout)["error"]
    assert (error["code"], error["details"]["reason"]) == ("UNAUTHORIZED", "LEASE_ENDED_BY_HOST")
    reconnect, then = re.findall(r"`([^`]+)`", error["hint"])
    assert then == "agent-device open"
    found = real_agent_device.installation()
    script = f'function agent-device {{ {shlex.join([found.node, found.cli])} "$@"; }}\n{reconnect}'
    unnamed = {name: value for name, value in agent.env.items() if name != "AGENT_DEVICE_SESSION"}
    subprocess.run(["bash", "-c", script], env=unnamed, cwd=agent.home, check=True)
    agent.ok("open", page)
    assert len(lease_ids(worker)) == 1


@pytest.mark.outside
def test_an_android_app_is_opened_read_installed_and_photographed(fleet, worker):
    sdk = android_sdk.Sdk(worker.root / "android")
    # A neighbour on the same adb server, which agent-device would otherwise choose first.
    other = worker.lease("android")["environment"]["ANDROID_SERIAL"]
    agent = connected(fleet, "android")
    agent.ok("open", "com.example.app")
    serial = daemon_of(worker).environ()["ANDROID_SERIAL"]
    assert "Welcome to com.example.app" in agent.ok("snapshot", "-i")
    shutil.copy(real_agent_device.sample_apk(), agent.home / "mine.apk")
    agent.ok("install", "mine.apk")
    agent.ok("screenshot", "screen.png")
    assert (agent.home / "screen.png").read_bytes().startswith(PNG)
    assert ("mine" in sdk.packages(serial), sdk.packages(other)) == (True, [])

    agent.ok("close")
    until(lambda: len(lease_ids(worker)) == 1 and not hosted(worker))
    until(lambda: sdk.packages(serial) == [])
    assert sdk.unknown_calls() == []
