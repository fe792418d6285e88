"""Groups, runs, cancelling and warnings, with the real CLI and daemon."""

import contextlib
import json
import signal

import pytest
from release import source
from support.boards import BOARD, held, process_in, queued
from support.canned import Canned, reply
from support.fleet import pool
from support.lab import Lab, json_lines
from support.terminal import Terminal
from support.waiting import until

from simlease.cli.which_lease import which_lease
from simlease.client.calls import Client
from simlease.client.remote import RemoteEndpoint

CONFIG = f"""
{pool("board", ["b1", "b2"])}
{pool("rack", ["a1"])}
start = 'echo PORT=7 > "$SIMLEASE_OUTPUT"'
[teams.local]
maxPriority = 10
[teams.brief]
maxHoldMs = "2s"
"""
PAIR = (*BOARD, "--count", "2")
SHOW = ("--", "python", "-c", "import json, os; print(json.dumps(dict(os.environ)))")


@pytest.fixture(scope="module")
def shared():
    with contextlib.closing(Lab()) as lab:
        lab.configure(CONFIG)
        yield lab.start()


@pytest.fixture
def daemon(shared):
    yield shared
    shared.end_jobs()
    shared.http("POST", "/v1/nuke", {})
    until(lambda: all("step" not in device for device in shared.status()["devices"]))


def pushes(done, name):
    return [line for line in json_lines(done.stderr) if line.get("push") == name]


def notices(done):
    return [line["notice"] for line in json_lines(done.stderr) if "notice" in line]


def test_each_member_has_numbered_variables_and_an_inner_run_gets_none_of_them(daemon):
    mix = (*BOARD, "--and", "platform=rack", "--run", "r1")
    seen = daemon.cli("run", *mix, *SHOW).json
    assert seen["SIMLEASE_DEVICE"] == seen["SIMLEASE_DEVICE_1"] != seen["SIMLEASE_DEVICE_2"] == "a1"
    assert seen["SIMLEASE_LEASE_ID"] == seen["SIMLEASE_LEASE_ID_1"] != seen["SIMLEASE_LEASE_ID_2"]
    assert (seen["PORT_2"], "PORT" in seen, seen["SIMLEASE_RUN"]) == ("7", False, "r1")

    inner = daemon.cli("run", *mix, "simlease", "run", *BOARD, *SHOW, env={"MINE_2": "kept"}).json
    assert [name for name in inner if name[-2:] in ("_1", "_2")] == ["MINE_2"]
    assert held(daemon) == []


def test_commands_inside_a_run_reach_each_member(daemon):
    script = "for id in $SIMLEASE_LEASE_ID_1 $SIMLEASE_LEASE_ID_2; do "
    script += "simlease exec $id sh 'echo $SIMLEASE_DEVICE'; done"
    done = daemon.cli("run", *PAIR, "sh", "-c", script)
    assert sorted(done.stdout.split()) == ["b1", "b2"]


def test_a_vendors_tool_takes_the_first_member_of_its_platform(monkeypatch):
    leases = [{"id": "a", "platform": "web"}, {"id": "b", "platform": "android"}]
    for suffix, lease_id in {"": "a", "_1": "a", "_2": "b"}.items():
        monkeypatch.setenv(f"SIMLEASE_LEASE_ID{suffix}", lease_id)
    with Canned({"GET /v1/leases": [reply({"leases": leases})]}) as server:
        client = Client(RemoteEndpoint(server.url, "slk_secret"))
        assert [which_lease(client, None, p) for p in ("android", "ios", None)] == ["b", "a", "a"]


def test_losing_one_member_ends_a_run_or_a_holder_and_releases_the_rest(daemon):
    job = daemon.spawn("run", *PAIR, "sh", "-c", "echo $$ > command; exec sleep 600")
    command = process_in(daemon.root / "command")
    holder = daemon.spawn("lease", *PAIR)
    queued(daemon)
    for each in (job, holder):
        if each is holder:
            assert len(holder.first_json()["members"]) == 2
        victim, other = (lease["id"] for lease in reversed(held(daemon)))
        daemon.http("DELETE", f"/v1/leases/{victim}")
        done = each.wait()
        assert (done.code, [x["leaseId"] for x in pushes(done, "lease-lost")]) == (14, [victim])
        assert daemon.http("GET", f"/v1/leases/{other}").error["reason"] == "released"
    assert not command.is_alive()


def test_a_waiting_group_holds_nothing_says_why_and_can_be_cancelled(daemon):
    mine = daemon.lease("board")["lease"]["id"]
    first = daemon.spawn("run", *PAIR, "--priority", "50", "true")
    until(lambda: notices(first))
    assert "priority 10, not the 50" in notices(first)[0]
    assert [lease["id"] for lease in held(daemon)] == [mine]
    with Terminal(daemon, "lease", *PAIR) as terminal:
        terminal.expect("Waiting for 2 devices: number 2 in the queue, 1 ahead")
        terminal.type("\x03")
        assert terminal.wait() == 0
    progress = pushes(first, "progress")[0]
    assert (progress["cause"], bool(progress["reason"])) == ("busy", True)

    request_id = progress["requestId"]
    assert daemon.cli("cancel", request_id).json == {"requestId": request_id}
    error = first.wait().error
    assert (error["code"], error["requestId"]) == ("REQUEST_CANCELLED", request_id)
    assert daemon.status()["queueDepth"] == 0
    assert "release" in daemon.cli("cancel", mine).error["hint"]
    assert "simlease status" in daemon.cli("cancel", "req_none").error["hint"]


def test_a_detached_group_is_released_with_its_run(daemon):
    other = daemon.lease("rack")["lease"]["id"]
    grant = daemon.cli("lease", *PAIR, "--detach", env={"SIMLOCK_RUN": "ci.7"}).json
    ids = [member["lease"]["id"] for member in grant["members"]]
    assert (grant["lease"]["id"], grant["lease"]["runId"]) == (ids[0], "ci.7")
    waiter = daemon.spawn("lease", *BOARD, "--run", "ci.7")
    queued(daemon)
    released = daemon.cli("release", "--run", "ci.7").json
    assert (sorted(released["leaseIds"]), len(released["requestIds"])) == (sorted(ids), 1)
    assert waiter.wait().error["code"] == "REQUEST_CANCELLED"
    assert [lease["id"] for lease in held(daemon)] == [other]
    assert daemon.cli("release", "--run", "ci.7").json == {"leaseIds": [], "requestIds": []}


def test_exports_replace_an_earlier_groups_and_name_an_ignored_variable_once(daemon):
    env = {"SIMLEASE_DEVICE_2": "x", "SIMLOCK_HOME": "secret", "SIMLOCK_AGENT_ID": "ana"}
    done = daemon.cli("lease", *BOARD, "--count", "1", "--detach", "--export-env", env=env)
    assert "unset SIMLEASE_DEVICE_2\n" in done.stdout
    assert "export SIMLEASE_DEVICE_1=b" in done.stdout
    [notice] = notices(done)
    assert notice.startswith("SIMLOCK_HOME is set, and ignored")
    assert "secret" not in notice


def test_a_run_that_waits_for_what_the_runs_around_it_hold_is_warned(daemon):
    inner = ("simlease", "run", *BOARD)
    job = daemon.spawn("run", *BOARD, *inner, *inner, "true")
    until(lambda: any("--count" in notice for notice in notices(job)))
    job.send(signal.SIGTERM)
    assert (job.wait().code, held(daemon), daemon.status()["queueDepth"]) == (143, [], 0)


def test_a_holder_is_warned_before_max_hold_ends_its_lease(daemon):
    token = daemon.http("POST", "/v1/tokens", {"role": "agent", "team": "brief"}).json["secret"]
    done = daemon.cli("run", "--url", daemon.url, "--token", token, *BOARD, "sleep", "600")
    assert (done.code, len(pushes(done, "hold-ending"))) == (14, 1)
    assert pushes(done, "lease-lost")[0]["reason"] == "max-hold"


SITE = """
start = '''
echo $SIMLEASE_DEVICE > page
: > log
python -u -m http.server 0 --bind 127.0.0.1 >> log 2>&1 &
until url=$(grep -o -m 1 'http://[0-9.:]*' log); do sleep 0.05; done
echo "SIMLEASE_DEVICE_ADDRESS=$url" > "$SIMLEASE_OUTPUT"
'''
"""
VISIT = """
import json, os, subprocess, urllib.request
seen = {}
for n in "12":
    lease, address = (os.environ[f"SIMLEASE_{k}_{n}"] for k in ("LEASE_ID", "DEVICE_ADDRESS"))
    open("note", "w").write(n)
    subprocess.run(["simlease", "files", "put", "note", "--lease", lease], capture_output=True)
    note = subprocess.check_output(["simlease", "exec", lease, "sh", "cat note"], text=True)
    page = urllib.request.urlopen(f"{address}/page").read().decode().strip()
    seen[address] = [os.environ[f"SIMLEASE_DEVICE_{n}"] == page, note]
print(json.dumps(seen))
"""


def test_through_a_gateway_each_member_has_its_own_tunnel_and_files(fleet):
    fleet.start()
    workers = [fleet.worker(name, pool("board", [name], SITE)) for name in ("w1", "w2")]
    seen = json.loads(fleet.agent().cli("run", *PAIR, "python", "-c", VISIT).stdout)
    assert list(seen.values()) == [[True, "1"], [True, "2"]]
    for worker in workers:
        assert worker.status()["devices"][0].get("address") not in seen
        assert held(worker) == []


def test_a_daemon_of_the_release_says_to_upgrade_and_still_serves_a_nested_run(lab, tmp_path):
    if reason := source.why_missing():
        pytest.skip(reason)
    source.extract(tmp_path / "old", "src")
    lab.configure(pool("board", ["b1", "b2"]))
    assert lab.cli("daemon", "start", env={"PYTHONPATH": str(tmp_path / "old/src")}).code == 0
    new = ["--count=2", "--and=platform=board", "--priority=1", "--meta=a=b", "--requires=a"]
    commands = [("lease", *BOARD, "--detach", flag) for flag in (*new, "--run=r")]
    for *command, flag in [*commands, ("release", "--run=r")]:
        error = lab.cli(*command, flag).error
        assert (error["code"], "Upgrade" in error["hint"]) == ("CAPABILITY_MISSING", True)
        assert flag.partition("=")[0] in error["message"]
    assert lab.cli("run", *BOARD, "simlease", "run", *BOARD, "--count=1", "true").code == 0
