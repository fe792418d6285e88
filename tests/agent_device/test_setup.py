import json
import os
import signal
import sys

import pytest
from support import real_agent_device as real
from support.lab import OFFLINE_BROWSER
from support.waiting import until

from simlease.config.agent_device import AGENT_DEVICE_VERSION, PACKAGES

pytestmark = pytest.mark.outside

# It writes a package.json for each package, then does what the test left in `then`.
NPM = """
import json, os, pathlib, sys
home = pathlib.Path(os.environ["SIMLEASE_HOME"])
with open(home / "npm.log", "a") as log:
    print(json.dumps(sys.argv[1:]), file=log)
prefix = pathlib.Path(sys.argv[sys.argv.index("--prefix") + 1])
asked = dict(word.split("@") for word in sys.argv[1:] if "@" in word)
(prefix / "package.json").write_text(json.dumps({"dependencies": asked}))
for name, version in asked.items():
    (prefix / "node_modules" / name).mkdir(parents=True)
    (prefix / "node_modules" / name / "package.json").write_text(json.dumps({"version": version}))
if (home / "then").exists():
    exec((home / "then").read_text())
"""


@pytest.fixture
def machine(lab):
    """A lab with a stand-in node and npm."""
    lab.script("node", "echo v22.12.0")
    lab.script("npm", "").write_text(f"#!{sys.executable}\n{NPM}")
    lab.configure("[agentDevice]\nnode = './node'")
    return lab


def install_old(lab, **manifest):
    package = lab.home / "agent-device" / "node_modules" / "agent-device"
    package.mkdir(parents=True)
    (package / "package.json").write_text('{"version": "0.9.1"}')
    manifest = {"dependencies": {"agent-device": "0.9.1"}} | manifest
    (lab.home / "agent-device" / "package.json").write_text(json.dumps(manifest))
    return package / "package.json"


def complaints(lab):
    findings = json.loads(lab.cli("doctor").stdout)["findings"]
    return " ".join(json.dumps(f) for f in findings if "agent-device" in json.dumps(f))


def test_setup_installs_the_pinned_packages_once_and_runs_no_install_script(machine):
    assert machine.cli("agent-device", "setup", "--json").json["status"] == "installed"
    assert machine.cli("agent-device", "setup", "--json").json["status"] == "up-to-date"
    [argv] = map(json.loads, machine.lines("npm.log"))
    assert {"--ignore-scripts", *(f"{n}@{v}" for n, v in PACKAGES.items())} <= set(argv)
    assert not (machine.home / "simlease.db").exists()


def test_two_setups_at_once_install_once(machine):
    jobs = [machine.spawn("agent-device", "setup", "--json") for _ in range(2)]
    assert sorted(job.wait().json["status"] for job in jobs) == ["installed", "up-to-date"]


def test_doctor_explains_a_missing_or_old_agent_device_until_setup_has_run(machine):
    machine.start()
    assert "is not installed" in complaints(machine)
    install_old(machine)
    assert "0.9.1" in (said := complaints(machine))
    assert "too old" in said
    assert "simlease agent-device setup" in said
    assert machine.cli("agent-device", "setup").code == 0
    assert complaints(machine) == ""
    machine.script("node", "echo v22.11.9")
    assert "too old (v22.11.9)" in complaints(machine)


def test_after_setup_a_running_worker_advertises_agent_device(fleet):
    lab = fleet.start().machine("w")
    lab.script("node", "echo v24.0.0")
    lab.script("npm", "").write_text(f"#!{sys.executable}\n{NPM}")
    lab.configure(f"[agentDevice]\nnode = './node'\n{lab.joining}")
    fleet.until_connection(lab.start(), "connected")

    def state():
        return {c["name"]: c["state"] for c in fleet.view(lab)["capabilities"]}.get("agent-device")

    until(lambda: state() == "unavailable")
    assert lab.cli("agent-device", "setup").code == 0
    until(lambda: state() == "available")


@pytest.mark.parametrize(
    ("then", "said"),
    [
        ("sys.exit('npm error network')", "npm error network"),
        ("(prefix / 'node_modules/agent-browser/package.json').unlink()", "agent-browser"),
    ],
)
def test_a_failed_install_leaves_what_was_there(machine, then, said):
    old = install_old(machine)
    (machine.home / "then").write_text(then)
    error = machine.cli("agent-device", "setup").error
    assert error["code"] == "TOOL_FAILED"
    assert said in error["message"]
    assert "0.9.1" in old.read_text()
    assert not list(machine.home.glob(".npm-*"))


def test_an_interrupted_install_leaves_nothing(machine):
    (machine.home / "then").write_text("(home / 'busy').touch(); import time; time.sleep(60)")
    job = machine.spawn("agent-device", "setup")
    until((machine.home / "busy").exists)
    job.send(signal.SIGTERM)
    assert job.wait().code == 128 + signal.SIGTERM
    assert not [*machine.home.glob(".npm-*"), *machine.home.glob("agent-device")]


def test_setup_does_not_replace_a_project_of_the_users(machine):
    old = install_old(machine, name="my-app")
    assert "holds other things" in machine.cli("agent-device", "setup").error["message"]
    assert "0.9.1" in old.read_text()


@pytest.mark.parametrize(
    ("node", "said"), [("echo v20.20.2", "too old (v20.20.2)"), ("exit 1", "does not run")]
)
def test_setup_names_a_node_that_will_not_do(machine, node, said):
    machine.script("node", node)
    error = machine.cli("agent-device", "setup").error
    assert error["code"] == "CAPABILITY_MISSING"
    assert said in error["message"]
    assert "agentDevice.node" in error["hint"]
    assert machine.lines("npm.log") == []


def test_an_old_node_earlier_on_the_path_is_passed_over(machine):
    machine.configure("")
    (machine.home / "old").mkdir()
    machine.script("old/node", "echo v18.0.0")
    path = os.pathsep.join([str(machine.home / "old"), str(machine.home)])
    done = machine.cli("agent-device", "setup", "--json", env={"PATH": path}).json
    assert (done["node"], done["version"]) == (str(machine.home / "node"), AGENT_DEVICE_VERSION)


def profile(lab, name, *flags, platform="web"):
    return lab.cli("agent-device", "profile", name, "--platform", platform, *flags)


def test_each_profile_is_private_and_has_an_agent_token_of_its_own(lab):
    operator = ["--url", lab.start().url, "--token", lab.token("operator")]
    files = [lab.root / profile(lab, n, *f).json["file"] for n, f in [("a", []), ("b", operator)]]
    first, second = (json.loads(file.read_text()) for file in files)
    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}
    assert first["daemonAuthToken"] != second["daemonAuthToken"]
    for written in (first, second):
        assert written["daemonBaseUrl"] == f"{lab.url}/v1/agent-device"
        reply = lab.http("GET", "/v1/status", token=written["daemonAuthToken"])
        assert reply.headers["X-Simlease-Role"] == "agent"


def test_a_profile_that_fails_leaves_no_file_and_no_token(lab):
    (lab.root / "taken").write_text("mine")
    agent = ["--url", lab.start().url, "--token", lab.token("agent")]
    assert profile(lab, "taken").error["code"] == "USAGE"
    assert profile(lab, "no/such/folder").error["code"] == "USAGE"
    assert profile(lab, "new", *agent).error["code"] == "FORBIDDEN"
    assert (lab.root / "taken").read_text() == "mine"
    assert not (lab.root / "new").exists()
    assert len(lab.cli("token", "list").json["tokens"]) == 1


def test_a_profile_needs_the_tcp_port(lab):
    lab.configure("[http]\nenabled = false")
    assert "http.enabled" in profile(lab, "a").error["hint"]


def test_the_real_cli_trusts_a_gateways_own_certificate_as_the_profile_advises(fleet):
    fleet.start("[http]\nport = 0\ntls = true")
    joined = fleet.gateway.cli("token", "create", "--role", "worker").json["setup"]
    worker = fleet.machine("w", token="unused")
    worker.configure(f"[web]\nmaxRunning = 1\n{OFFLINE_BROWSER}\n{real.config()}")
    assert worker.cli(*joined.split()[1:], "--label", "w").code == 0
    fleet.until_ready(worker)
    *exports, connect, _, _ = profile(fleet.gateway, "agent.json").json["commands"]
    agent = real.Agent(worker)
    del agent.env["AGENT_DEVICE_SESSION"]  # The printed commands must be enough.
    agent.env.update(line.removeprefix("export ").split("=") for line in exports)
    agent.ok(*connect.split()[1:])
    agent.ok("open", "about:blank")
    assert len(worker.status()["leases"]) == 1
    agent.ok("close")
    until(lambda: not worker.status()["leases"])
