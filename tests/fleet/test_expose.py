"""Each way to ask for an exposed port, and each way that it fails, through a real gateway.

The worker is on this machine, so a test connects to a board's address for the port as it would.
"""

import asyncio
import contextlib
import json
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp import Client, StdioServerParameters
from release import source
from release.surface import RELEASE
from support import xcode
from support.agent_device_stand_in import StandIn
from support.agent_device_wire import Session
from support.fleet import Fleet, lease_ids, pool
from support.lab import SIMLEASE, json_lines
from support.waiting import until
from support.web_app import free_port

import simlease

VARIABLE = "SIMLEASE_EXPOSED_3000"
MARKED = """
import socket, pytest

@pytest.mark.device("board", expose="3000:{port}")
def test_it(device):
    host, port = device.environment["SIMLEASE_EXPOSED_3000"].split(":")
    with socket.create_connection((host, port), 30) as connection:
        assert connection.recv(5) == b"hello"
"""


@pytest.fixture(scope="module")
def shared():
    """Boards, simulators, which share the worker's ports, and a plug-in written for 0.1.0."""
    with contextlib.closing(Fleet()) as fleet:
        worker = fleet.bench = fleet.start().machine("bench")
        metadata = worker.root / "packages" / "simlease_cabinet-1.0.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text("Name: simlease-cabinet\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(
            "[simlease.drivers]\ncabinet = simlease_cabinet:CabinetDriver\n"
        )
        shutil.copy(RELEASE / "simlease_cabinet.py", metadata.parent)
        worker.env |= xcode.install(worker.root / "xcode") | {"PYTHONPATH": str(metadata.parent)}
        drivers = "[ios]\nmaxDevices = 1\n[drivers.cabinet]\ndrawers = 1\n"
        drivers += StandIn(worker.root / "agent-device").config
        capacity = "[capacity]\nmaxRunning = 3\nmemoryBytes = '1000GiB'\n"
        worker.configure(pool("board", more="reset = 'true'") + drivers + capacity + worker.joining)
        worker.start()
        until(lambda: len(fleet.view(worker).get("platforms", ())) == 3)
        fleet.client = fleet.agent()
        yield fleet


@pytest.fixture
def boards(shared):
    yield shared
    shared.client.end_jobs()
    shared.bench.end_jobs()
    shared.clear(shared.bench)


@pytest.fixture
def server():
    with listening() as server:
        yield server


def listening(port=0):
    server = socket.create_server(("127.0.0.1", port))
    server.settimeout(30)
    return server


def to(server):
    return f"3000:{server.getsockname()[1]}"


def connect(environment, variable=VARIABLE):
    host, port = environment[variable].split(":")
    return socket.create_connection((host, int(port)), 30)


def assert_reaches(server, environment, variable=VARIABLE):
    with connect(environment, variable) as device, server.accept()[0] as holder:
        holder.sendall(b"hello")
        assert device.recv(5) == b"hello"


def assert_fails(environment):
    with pytest.raises(ConnectionResetError), connect(environment) as device:
        device.recv(1)


def write_profile(lab):
    base = f"{lab.env['SIMLEASE_URL']}/v1/agent-device"
    profile = {"daemonBaseUrl": base, "daemonAuthToken": lab.secret}
    (lab.root / "agent.json").write_text(json.dumps(profile))
    return "agent.json"


def notices(stderr):
    return [line["notice"] for line in json_lines(stderr) if "notice" in line]


def test_a_held_lease_serves_its_ports_and_says_once_that_nothing_listens(boards):
    port = free_port()
    holder = boards.client.spawn("lease", "--platform", "board", "--expose", f"3000:{port}")
    grant = holder.first_json()
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(assert_fails, [grant["environment"]] * 6))
    [notice] = notices(holder.stderr)
    assert f"localhost:3000, but nothing listens on port {port}" in notice

    with listening(port) as server:
        assert_reaches(server, grant["environment"])
    boards.client.cli("release", grant["lease"]["id"])
    assert holder.wait().code == 14


@pytest.mark.parametrize("where", ["client", "bench"], ids=["remote", "on the worker"])
def test_expose_serves_a_lease_that_exists_until_it_ends(boards, server, where):
    lab = getattr(boards, where)
    detached = lab.cli("lease", "--platform", "board", "--detach", "--expose", to(server))
    lease_id = detached.json["lease"]["id"]
    command = ["expose", to(server), "--lease", lease_id]
    advised = [shlex.split(text) for text in re.findall("`simlease (.*)`", detached.stderr)]
    assert advised == ([command] if where == "client" else [])

    first = lab.spawn(*command)
    assert_reaches(server, first.first_json()["environment"])
    first.send(signal.SIGINT)
    assert first.wait().code == 0

    second = lab.spawn("expose", to(server), f"4000:{server.getsockname()[1]}")
    ready = second.first_json()
    assert (ready["leaseId"], [each["port"] for each in ready["ports"]]) == (lease_id, [3000, 4000])
    assert_reaches(server, ready["environment"])
    assert_reaches(server, ready["environment"], "SIMLEASE_EXPOSED_4000")
    assert "cannot lead to both" in lab.cli("expose", "3000:1").error["message"]

    lab.cli("release", lease_id)
    ended = second.wait()
    assert ended.code == 14
    assert [(x["push"], x["reason"]) for x in json_lines(ended.stderr)] == [
        ("lease-lost", "released")
    ]
    assert lab.cli(*command).error["code"] == "LEASE_ENDED"


async def test_python_serves_its_ports_and_logs_that_nothing_listens(boards, server, caplog):
    daemon, port = {"url": boards.url, "token": boards.client.secret}, server.getsockname()[1]
    with simlease.lease("board", expose=port, **daemon) as device:
        assert_reaches(server, device.environment, f"SIMLEASE_EXPOSED_{port}")
    async with simlease.lease("board", expose=[port, f"3000:{free_port()}"], **daemon) as device:
        assert_reaches(server, device.environment, f"SIMLEASE_EXPOSED_{port}")
        assert_fails(device.environment)
    assert "nothing listens on port" in caplog.text


def test_the_pytest_marker_serves_its_ports(boards, server, tmp_path):
    (tmp_path / "test_it.py").write_text(MARKED.format(port=server.getsockname()[1]))
    env = boards.client.env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    argv = [sys.executable, "-m", "pytest", "-p", "simlease"]
    with subprocess.Popen(argv, env=env, cwd=tmp_path) as suite, server.accept()[0] as holder:
        holder.sendall(b"hello")
        assert suite.wait(60) == 0


async def test_mcp_serves_its_ports_and_tells_the_agent_that_nothing_listens(boards):
    lab, port = boards.client, free_port()
    command = StdioServerParameters(command=SIMLEASE, args=["mcp"], env=lab.env, cwd=lab.root)
    async with Client(command, read_timeout_seconds=60) as agent:

        async def call(name, **arguments):
            return json.loads((await agent.call_tool(name, arguments)).content[0].text)

        bad = await call("lease_simulator", platform="board", expose=[0])
        assert (bad["code"], "1 to 65535" in bad["message"]) == ("BAD_REQUEST", True)
        with listening() as taken:
            clash = await call("lease_simulator", platform="ios", expose=[taken.getsockname()[1]])
        assert (clash["code"], lease_ids(boards.bench)) == ("PORT_IN_USE", [])

        grant = await call("lease_simulator", platform="board", expose=[f"3000:{port}"])
        for _ in range(2):
            await asyncio.to_thread(assert_fails, grant["environment"])
        [notice] = (await call("lease_status"))["notices"]
        assert notice["event"] == "exposed_port_failed"
        assert f"nothing listens on port {port}" in notice["cause"]
        with listening(port) as server:
            await asyncio.to_thread(assert_reaches, server, grant["environment"])


def test_a_bad_port_or_profile_is_refused_before_any_request(lab):
    for bad in (0, 65536, "", "http", "3000:", "1:2:3", "-1", "٣", 3000.0, True, b"30", [[3000]]):
        with pytest.raises(simlease.SimleaseError, match="a port is a number from 1 to 65535"):
            simlease.lease("board", expose=bad)
    with pytest.raises(simlease.SimleaseError, match="at most 32"):
        simlease.lease("board", expose=list(range(1, 34)))

    (lab.root / "other.json").write_text('{"daemonBaseUrl": "http://a", "daemonAuthToken": "t"}')
    for line, words in {
        "lease --platform board --expose 70000": "'70000': a port is a number",
        "expose 3000:1 3000:2": "cannot lead to both 1 and 2",
        "expose 3000 --profile absent.json": "Cannot read the profile absent.json",
        "expose 3000 --profile other.json": "other.json is not a profile",
        "expose 3000 --profile other.json --lease L": "--profile and --lease",
    }.items():
        done = lab.cli(*line.split())
        assert (done.code, words in done.error["message"]) == (2, True), done
    assert not (lab.home / "daemon.sock").exists()


def test_a_driver_without_the_ability_says_so_and_the_catalog_shows_it(boards):
    lab = boards.client
    rows = {row.split()[0]: row for row in lab.cli("catalog").stdout.splitlines()}
    assert "ABILITIES" in rows["PLATFORM"]
    assert ("expose" in rows["board"], "expose" in rows["cabinet"]) == (True, False)

    asked = lab.cli("lease", "--platform", "cabinet", "--expose", 3000)
    lease_id = lab.lease("cabinet")["lease"]["id"]
    for done in (asked, lab.cli("expose", 3000)):
        assert (done.code, done.error["code"]) == (12, "CAPABILITY_MISSING")
        assert "cabinet devices cannot reach an exposed port" in done.error["message"]
    assert lease_ids(boards.bench) == [lease_id]


def test_a_failure_to_expose_releases_the_lease(boards, server):
    taken = server.getsockname()[1]
    for line in ("lease --detach", "run true"):
        name, last = line.split()
        done = boards.client.cli(name, "--platform", "ios", "--expose", taken, last)
        assert (done.code, done.error["code"], done.stdout) == (13, "PORT_IN_USE", "")
        assert lease_ids(boards.bench) == []
    block = simlease.lease("ios", expose=taken, url=boards.url, token=boards.client.secret)
    with pytest.raises(simlease.SimleaseError, match=f"port {taken} is in use"), block:
        pass
    assert lease_ids(boards.bench) == []


def test_a_profiles_ports_count_for_its_token_and_only_while_expose_runs(boards, server):
    """The port is in use on the worker, so an allocate fails exactly if it tries to expose it."""
    lab, taken = boards.agent(), server.getsockname()[1]
    command = ["expose", taken, "--profile", write_profile(lab)]

    def allocate(token):
        session = Session(boards.url, token, platform="ios")
        answer = session.allocate()
        if "error" in answer.json:
            return answer.reason
        assert session.release().data["released"]
        return "granted"

    serving = lab.spawn(*command)
    serving.first_json()
    second = lab.cli("expose", f"{taken}:1", "--profile", "agent.json")
    assert (second.code, second.error["code"]) == (13, "PORT_IN_USE")
    assert allocate(lab.secret) == "PORT_IN_USE"
    until(lambda: not lease_ids(boards.bench))
    assert allocate(boards.client.secret) == "granted"

    serving.send(signal.SIGKILL)
    serving.wait()
    assert allocate(lab.secret) == "granted"

    serving = lab.spawn(*command)
    serving.first_json()
    token_id = lab.cli("whoami", "--json").json["principal"]
    assert boards.gateway.http("DELETE", f"/v1/tokens/{token_id}").json["revoked"]
    assert serving.wait().error["code"] == "UNAUTHENTICATED"


def test_a_daemon_gateway_or_worker_of_the_first_release_is_named_as_too_old(
    shared, fleet, tmp_path
):
    if reason := source.why_missing():
        pytest.skip(reason)
    source.extract(tmp_path / "release", "src")
    released = {"PYTHONPATH": str(tmp_path / "release" / "src")}

    def assert_too_old(lab, *args):
        done = lab.cli(*args)
        assert (done.code, done.error["code"]) == (12, "CAPABILITY_MISSING"), done
        assert "0.2.0" in done.error["hint"]

    old_worker = shared.worker("old", pool("old", more="reset = 'true'"), env=released)
    del old_worker.env["PYTHONPATH"]  # Its daemon is running, and its CLI is this version.
    for lab in (shared.client, old_worker):
        assert_too_old(lab, "lease", "--platform", "old", "--expose", 3000)
        lease_id = lab.lease("old")["lease"]["id"]
        assert_too_old(lab, "expose", 3000, "--lease", lease_id)
        assert lab.cli("release", lease_id).code == 0

    fleet.gateway.env |= released
    agent = fleet.start().agent()
    assert_too_old(agent, "run", "--platform", "board", "--expose", 3000, "true")
    assert_too_old(agent, "expose", 3000, "--profile", write_profile(agent))
