import contextlib
import http.client
import json
import shutil
import signal

import pytest
from support.agent_device_stand_in import StandIn
from support.agent_device_wire import Session
from support.api import ask, outcome, take
from support.fleet import lease_ids, pool
from support.lab import OFFLINE_BROWSER
from support.nginx import needs_nginx, running_nginx
from support.relay import Relay
from support.rig import lease_of
from support.waiting import until

pytestmark = pytest.mark.outside


@pytest.fixture
def url(tmp_path):
    return f"sqlite://{tmp_path}/shared.db"


def fence_lines(lab):
    return [line for line in lab.job.stderr.splitlines() if line.startswith("SELF-FENCE: ")]


def test_after_kill_9_the_standby_has_the_tokens_drain_marks_places_and_leases(gateways, remote):
    url = remote.url(remote.fresh())
    first, second = gateways.add(url), gateways.add(url)
    worker, user = gateways.worker(first), gateways.agent(first)
    holder = user.spawn("lease", "--platform", "board", "--ttl", "20s")
    lease = holder.first_json()["lease"]["id"]
    waiters = [ask(first, user.secret, key=n, requesterId=n).json["request"] for n in "bc"]
    gateways.worker(first, pool("spare"), label="two")
    assert first.http("POST", "/v1/workers/two/drain").status == 200

    first.job.send(signal.SIGKILL)
    first.job.wait()
    shutil.rmtree(first.home)
    gateways.until_serving(second)
    gateways.until_linked(second)

    status = second.status()
    assert status["daemon"]["epoch"] == 2
    assert lease_ids(second) == [lease]
    assert holder.running
    assert user.cli("lease", "renew", lease).json["id"] == lease == lease_of(worker, lease)["id"]
    assert (
        ask(second, user.secret, key="c", requesterId="c").json["request"]["id"] == waiters[1]["id"]
    )
    assert [worker["drained"] for worker in status["workers"]] == [False, True]
    assert [waiter["id"] for waiter in status["waiting"]] == [waiter["id"] for waiter in waiters]
    holder.send(signal.SIGTERM)
    assert outcome(second, waiters[0], user.secret)["state"] == "granted"


@pytest.mark.parametrize("signum", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_running_command_goes_on_through_a_failover(gateways, url, signum):
    first, _ = gateways.add(url), gateways.add(url)
    worker, user = gateways.worker(first), gateways.agent(first)
    lease = user.lease("board")["lease"]["id"]
    script = "echo before; for _ in $(seq 999); do [ -e go ] && break; sleep .05; done; echo after"
    job = user.spawn("exec", lease, "sh", script)
    until(lambda: job.stdout)
    first.job.send(signum)
    [folder] = worker.home.glob("leases/*/files")
    (folder / "go").touch()
    done = job.wait()
    assert (done.code, done.stdout, done.stderr) == (0, "before\nafter\n", "")
    first.job.send(signal.SIGKILL)


def test_a_standby_answers_503_and_says_so_on_its_own_socket(gateways, url):
    serving, standby = gateways.add(url), gateways.add(url)
    token = serving.token("operator")
    assert serving.http("GET", "/v1/readyz", token="").json == {"ok": True}
    for path in ("/v1/readyz", "/v1/status", "/v1/leases/x", "/v1/uplink"):
        reply = standby.http("GET", path, token=token)
        assert (reply.status, reply.error["code"]) == (503, "GATEWAY_STANDBY")
        assert reply.headers["Retry-After"] == "1"
    assert standby.http("GET", "/v1/healthz", token="").status == 200
    assert b"simlease_serving 1.0" in serving.http("GET", "/metrics", token=token).body
    scraped = standby.http("GET", "/metrics", token="")
    samples = [line for line in scraped.body.splitlines() if not line.startswith(b"#")]
    assert (scraped.status, samples[1:]) == (
        200,
        [b"simlease_serving 0.0", b"simlease_self_fences_total 0.0"],
    )
    assert standby.cli("status", "--json").json["daemon"]["health"] == "standby"
    assert "standby" in standby.cli("status").stdout
    assert standby.cli("token", "list").error["code"] == "GATEWAY_STANDBY"
    for lab, said in ((standby, "is standing by"), (serving, "the one that serves")):
        [finding] = [f for f in lab.cli("doctor").json["findings"] if f["kind"] == "store"]
        assert said in finding["message"]
    standby.job.send(signal.SIGTERM)
    assert standby.job.wait().code == 0


def test_sigterm_hands_over_with_no_wait_for_the_ttl(gateways, url):
    first, second = gateways.add(url, 600_000), gateways.add(url, 600_000)
    token = first.token("agent")
    first.job.send(signal.SIGTERM)
    assert (first.job.wait().code, fence_lines(first)) == (0, [])
    gateways.until_serving(second)
    assert second.http("GET", "/v1/identity", token=token).status == 200


def test_a_killed_gateway_that_is_restarted_serves_again_at_once(gateways, url):
    only = gateways.add(url, 600_000)
    token = only.token("agent")
    only.job.send(signal.SIGKILL)
    only.job.wait()
    assert gateways.run(only).http("GET", "/v1/identity", token=token).status == 200


def test_a_thawed_gateway_answers_nothing_fences_itself_and_exits_3(gateways, url):
    first, second = gateways.add(url), gateways.add(url)
    with contextlib.closing(first.connect()) as asking:
        first.job.send(signal.SIGSTOP)
        asking.request("POST", "/v1/tokens", json.dumps({"role": "agent"}))
        gateways.until_serving(second)
        first.job.send(signal.SIGCONT)
        with contextlib.suppress(http.client.RemoteDisconnected, ConnectionError):
            assert asking.getresponse().status == 503
    assert first.job.wait().code == 3
    [line] = fence_lines(first)
    assert "not renewed within 2000 ms" in line
    assert second.http("GET", "/v1/tokens").json == {"tokens": []}


def test_a_gateway_cut_from_its_store_fails_its_write_and_fences_itself(gateways, remote):
    name = remote.fresh()
    with contextlib.closing(Relay(remote.port)) as relay:
        first, second = gateways.add(remote.url(name, relay.port)), gateways.add(remote.url(name))
        token = first.token("agent")
        relay.stall()
        assert first.http("POST", "/v1/tokens", {"role": "agent"}).status == 503
        assert first.job.wait().code == 3
    assert len(fence_lines(first)) == 1
    assert "testsecret" not in first.job.stderr + first.cli("config").stdout
    gateways.until_serving(second)
    assert second.http("GET", "/v1/identity", token=token).status == 200


def test_local_state_is_carried_into_the_store_and_then_never_silently_left(
    gateways, url, tmp_path
):
    old = gateways.add(None)
    for _ in range(2):
        old.cli("daemon", "stop")
        gateways.run(old)
    gateways.worker(old)
    token = old.token("agent")
    lease = take(old, token, leaseId="kept")
    old.cli("daemon", "stop")

    old.cli("config", "set", "gateway.store", url)
    assert gateways.run(old).status()["daemon"]["epoch"] == 5
    gateways.until_linked(old)
    assert old.http("POST", "/v1/leases/kept/renew", token=token).json["leaseId"] == lease["id"]
    old.cli("daemon", "stop")
    assert gateways.add(url).http("GET", "/v1/identity", token=token).status == 200

    for other, said in (("null", "is not set"), (f"sqlite://{tmp_path}/typo.db", "does not hold")):
        old.cli("config", "set", "gateway.store", other)
        assert said in old.cli("daemon", "start").error["message"]


def test_local_state_is_not_given_up_to_a_store_that_is_in_use(gateways, url):
    gateways.add(url)
    old = gateways.add(None)
    token = old.token("agent")
    old.cli("daemon", "stop")
    old.cli("config", "set", "gateway.store", url)
    assert "start this gateway first" in old.cli("daemon", "start").error["hint"]
    old.cli("config", "set", "gateway.store", "null")
    assert old.start().http("GET", "/v1/identity", token=token).status == 200


def test_a_store_that_cannot_be_opened_stops_the_start_with_its_cause(gateways):
    error = gateways.add("redis://x", start=False).cli("daemon", "start").error
    assert "sqlite://" in error["hint"]


def test_sigterm_ends_a_start_whose_store_hangs(gateways, remote):
    with contextlib.closing(Relay(remote.port)) as relay:
        relay.stall()
        job = gateways.add(remote.url("none", relay.port), start=False).spawn("daemon", "run")
        until(lambda: relay.connections)
        job.send(signal.SIGTERM)
        assert job.wait().code == 0


@needs_nginx
def test_nginx_sends_each_call_to_the_one_that_serves(gateways, url, tmp_path):
    first, second = gateways.add(url), gateways.add(url)
    with running_nginx("failover.conf", tmp_path, first.address, second.address) as port:
        front = f"http://127.0.0.1:{port}"
        gateways.worker(first, urls=[front])
        user = gateways.agent(first)
        user.env["SIMLEASE_URL"] = front
        holder = user.spawn("lease", "--platform", "board", "--ttl", "20s")
        lease = holder.first_json()["lease"]["id"]
        for _ in range(2):  # nginx asks each of them first in turn.
            refusal = user.cli("lease", "--platform", "board", "--detach", "--no-wait").error
            assert refusal["code"] == "NO_CAPACITY"
        (user.root / "app").write_bytes(bytes(4 << 20))
        assert user.cli("files", "put", "--lease", lease, "app").code == 0

        first.job.send(signal.SIGKILL)
        gateways.until_serving(second)
        gateways.until_linked(second)
        assert user.cli("exec", lease, "sh", "wc -c < app").stdout.strip() == str(4 << 20)
        assert holder.running


def test_an_agent_device_agent_carries_on_with_the_same_device(gateways, url, tmp_path):
    first, second = gateways.add(url), gateways.add(url)
    stand_in = StandIn(tmp_path / "agent-device")
    gateways.worker(first, f"{stand_in.config}[web]\n{OFFLINE_BROWSER}")
    until(lambda: "web" in first.status()["capacity"])
    session = Session(first.address, first.token("agent"), "web")
    session.allocate()
    assert session.command("open", "about:blank").data
    [before], [daemon] = first.status()["leases"], stand_in.daemons()

    first.job.send(signal.SIGKILL)
    gateways.until_serving(second)
    gateways.until_linked(second)
    session.url = second.address  # As a load balancer would.
    stand_in.forget()
    assert session.heartbeat().data["lease"]["leaseId"] == session.id
    assert session.command("snapshot").data["command"] == "snapshot"
    assert [request.pid for request in stand_in.received()] == [daemon["pid"]] * 2
    [after] = second.status()["leases"]
    assert (after["fence"], after["address"]) == (before["fence"], before["address"])
