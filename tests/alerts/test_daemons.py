"""Real daemons that send to real servers."""

import hashlib
import hmac
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from release import source
from support.api import ask, take
from support.fleet import BOARD
from support.gateways import Gateways
from support.lab import Lab
from support.waiting import until
from support.webhooks import HANG

ROOT = Path(__file__).parents[2]


@pytest.fixture
def gateways():
    gateways = Gateways()
    yield gateways
    gateways.close()


def findings(lab):
    found = lab.http("POST", "/v1/doctor", {}).json["findings"]
    return [f"{each['message']} {each['hint']}" for each in found if each["kind"] == "alerts"]


def history(lab, name):
    events = lab.http("GET", "/v1/events").json["events"]
    return [event["id"] for event in events if event["event"] == name]


def ids(bodies):
    """In order of first arrival, since an alert may arrive twice."""
    return list(dict.fromkeys(body["id"] for body in bodies))


def reload(lab, toml):
    lab.configure(toml)
    assert lab.http("POST", "/v1/reload", {}).status == 200


def test_a_worker_signs_its_alerts_and_a_broken_destination_holds_up_no_other(
    lab, receiver, certificate
):
    context, lab.env["SSL_CERT_FILE"] = certificate
    good, slack, hanging, refusing = (
        receiver(tls=context),
        receiver(),
        receiver(HANG),
        receiver(410),
    )
    refusing.reply = b"channel_is_archived"
    lab.configure(
        f"{BOARD}[lease]\nlongWaitMs = 200\n"
        + hanging.destination("hanging", "*")
        + refusing.destination("refusing", "lease.granted", "token.*")
        + good.destination("good", "daemon.started", "lease.long-*", secret="ownsecret")
        + slack.destination("slack", format="slack")
    )
    lab.start()
    take(lab)
    request = ask(lab, requesterId="bo", label="<!channel>").json["request"]
    started, waited = good.until_taken(2)
    assert [started["id"], waited["id"]] == [
        *history(lab, "daemon.started"),
        *history(lab, "lease.long-wait-detected"),
    ]
    assert (waited["seq"], waited["payload"]["requestId"]) == (2, request["id"])
    post = good.posts[1]
    digest = hmac.new(b"ownsecret", post.body, hashlib.sha256).hexdigest()
    for prefix in ("X-Simlease", "X-Simlock"):
        headers = [post.headers[f"{prefix}-{name}"] for name in ("Event", "Delivery", "Signature")]
        assert headers == ["lease.long-wait-detected", waited["id"], f"sha256={digest}"]
    assert "label: &lt;!channel&gt; | team: " in slack.until_taken(1)[0]["text"]
    assert "X-Simlease-Signature" not in slack.posts[0].headers
    assert ids(post.json for post in hanging.posts) == [started["id"]]

    sent = lab.cli("alerts", "test", "good", "--json").json
    assert (good.taken[2]["event"], good.taken[2]["id"]) == ("alerts.test-sent", sent["eventId"])
    unknown = lab.cli("alerts", "test", good.url)
    assert (unknown.code, unknown.error["code"]) == (12, "UNKNOWN_ALERT_DESTINATION")
    failed = lab.cli("alerts", "test", "refusing")
    assert (failed.code, failed.error["code"]) == (1, "ALERT_SEND_FAILED")
    assert "it answered HTTP 410 (channel_is_archived)" in failed.error["message"]
    forbidden = lab.http("POST", "/v1/alerts/test", {"name": "good"}, token=lab.token("agent"))
    assert forbidden.status == 403

    refusing.status = lambda body: 410 if b"lease.granted" in body else 200
    assert refusing.until_taken(1)[0]["event"] == "token.created"
    assert "refusing has missed 1 alert because it refused" in " ".join(findings(lab))

    shown = [unknown, failed, lab.cli("doctor"), lab.cli("config"), lab.lines("daemon.log")]
    shown += [lab.http("GET", "/v1/events").body]
    assert not re.search("pathsecret|ownsecret", str(shown))


def test_alerts_outlast_a_stop_and_kill_9_and_arrive_in_order(lab, receiver):
    server = receiver(503)
    lab.configure(server.destination("ops", "token.*"))
    lab.start()
    lab.token("agent"), lab.token("agent")
    [failing] = until(lambda: findings(lab))
    assert "ops is failing: it answered HTTP 503. It has 2 alerts waiting" in failing
    server.status = HANG
    assert lab.cli("daemon", "restart").code == 0
    until(lambda: server.posts[-1].status == HANG)
    lab.token("agent")
    lab.crash()
    server.status = 200
    lab.start()
    assert ids(server.until_taken(3)) == history(lab, "token.created")
    assert len({post.body for post in server.posts if post.json["seq"] == 1}) == 1

    lab.token("agent")
    server.until_taken(4)
    lab.crash()
    lab.start().token("agent")
    until(lambda: server.taken[-1]["seq"] == 5)
    assert [body["seq"] for body in server.taken] in ([1, 2, 3, 4, 5], [1, 2, 3, 4, 4, 5])


def test_a_reload_adds_mends_and_removes_destinations(lab, receiver):
    busy, good = receiver(429), receiver()
    busy.reply_headers = {"Retry-After": "600"}
    lab.start().token("agent")
    reload(lab, busy.destination("ops", "token.*"))
    lab.token("agent")
    assert re.search("next try is in (9m|10m)", until(lambda: findings(lab))[0])
    reload(lab, busy.destination("ops", "token.*") + good.destination("new", "config.changed"))
    assert good.until_taken(1)[0]["payload"]["keys"] == ["alerts.destinations"]
    assert len(busy.posts) == 1

    reload(lab, good.destination("ops", "token.*"))
    assert ids(good.until_taken(2)[1:]) == history(lab, "token.created")[1:]

    good.status = 503
    lab.token("agent")
    lab.configure("")
    lab.crash()
    assert "waiting, but is not in config.toml" in findings(lab.start())[0]
    reload(lab, "")
    assert findings(lab) == []
    good.status = 200
    reload(lab, good.destination("ops", "token.*"))
    lab.token("agent")
    assert ids(good.until_taken(3)[2:]) == history(lab, "token.created")[-1:]


def test_the_standby_sends_what_the_lost_gateway_stored_and_repeats_no_history(
    gateways, receiver, tmp_path
):
    server, standby_only = receiver(503), receiver()
    first, second = (gateways.add(None, start=False) for _ in range(2))
    for lab in (first, second):
        lab.configure(
            f'[gateway]\nstore = "sqlite://{tmp_path}/shared.db"\nnodeTtlMs = 2000\n'
            + server.destination("ops", "token.*", "worker.drain-*")
            + standby_only.destination("own", "daemon.started", "daemon.stopping")
        )
        gateways.run(lab)
    worker = gateways.worker(first)
    assert first.http("POST", "/v1/workers/one/drain").status == 200
    worker.token("viewer")
    until(lambda: len(first.events("token.created")) == 2)
    joined, relayed = history(first, "token.created")
    expected = [joined, *history(first, "worker.drain-started"), relayed]
    standby_only.until_taken(1)
    assert (
        second.http("POST", "/v1/alerts/test", {"name": "ops"}).error["code"] == "GATEWAY_STANDBY"
    )
    assert ids(standby_only.taken) == history(first, "daemon.started")

    first.job.send(signal.SIGKILL)
    first.job.wait()
    server.status = 200
    worker.token("viewer")  # While no gateway serves.
    gateways.until_serving(second)
    worker.token("viewer")
    expected += history(worker, "token.created")[1:]
    assert [body["id"] for body in server.until_taken(5)] == expected
    assert [body["seq"] for body in server.taken] == [1, 2, 3, 4, 5]

    # The first gateway now copies the worker's events from where it stopped.
    gateways.run(first)
    second.job.send(signal.SIGTERM)
    gateways.until_serving(first)
    until(lambda: len(first.events("token.created")) == 4)
    worker.token("viewer")
    last = history(worker, "token.created")[-1]
    until(lambda: server.taken[-1]["id"] == last)
    assert [body["id"] for body in server.taken[5:]] in ([last], [expected[-1], last])
    until(lambda: len(ids(standby_only.taken)) == 4)
    own = {body["id"]: body["event"].removeprefix("daemon.") for body in standby_only.taken}
    assert list(own.values()) == ["started", "started", "stopping", "started"]


def test_a_workers_first_events_are_not_skipped_by_an_early_failover(gateways, receiver, tmp_path):
    server = receiver()
    first, second = (gateways.add(None, start=False) for _ in range(2))
    for lab in (first, second):
        lab.configure(
            f'[gateway]\nstore = "sqlite://{tmp_path}/shared.db"\nnodeTtlMs = 1000\n'
            + server.destination("ops", "token.revoked")
        )
        gateways.run(lab)
    # It lends nothing, so the gateway has no other reason to write to the store after it joins.
    worker, urls = gateways.lab(Lab), [first.address, second.address]
    worker.configure(f'[gateway]\nurl = {urls}\ntoken = "{first.token("worker")}"\n')
    worker.start()
    until(lambda: first.events("worker.connected"))
    token = worker.http("POST", "/v1/tokens", {"role": "agent"}).json["token"]["id"]
    first.job.send(signal.SIGKILL)
    first.job.wait()
    shutil.rmtree(first.home)
    assert worker.http("DELETE", f"/v1/tokens/{token}").status == 200
    assert ids(server.until_taken(1)) == history(worker, "token.revoked")


@pytest.mark.skipif(bool(source.why_missing()), reason=str(source.why_missing()))
def test_a_gateway_alerts_for_a_worker_of_the_first_release(fleet, receiver, tmp_path):
    source.extract(tmp_path / "old", "src")
    server, default = receiver(), receiver()
    events = ("lease.granted", "lease.long-*", "worker.disconnected")
    tables = server.destination("s", *events, format="slack") + default.destination("default")
    fleet.start("[lease]\nlongWaitMs = 200\n" + tables)
    worker = fleet.worker("mac-3", env={"PYTHONPATH": str(tmp_path / "old/src")})
    take(fleet.gateway)
    waiter = ask(fleet.gateway, requesterId="bo", label="second").json["request"]
    until(lambda: any(waiter["id"] in body["text"] for body in server.taken))
    until(lambda: any("lease.granted | worker: mac-3" in body["text"] for body in server.taken))
    assert fleet.gateway.cli("daemon", "restart").code == 0
    stopping = "worker.disconnected | worker: mac-3 | reason: the gateway is stopping"
    until(lambda: stopping in server.taken[-1]["text"])
    fleet.until_ready(worker)
    fleet.cut(worker)
    until(lambda: default.taken[-1]["event"] == "worker.disconnected")
    assert ids(default.taken) == [
        *history(fleet.gateway, "lease.long-wait-detected"),
        history(fleet.gateway, "worker.disconnected")[1],
    ]
    del worker.env["PYTHONPATH"]
    assert "too old for alerts" in worker.cli("alerts", "test", "s").error["message"]


def test_the_manuals_receiver_takes_only_what_has_its_secret(lab):
    page = (ROOT / "docs/alerts.md").read_text()
    [program] = re.findall(r"(?s)```python\n(.*?)```", page)
    [toml] = [each for each in re.findall(r"(?s)```toml\n(.*?)```", page) if "8080" in each]
    secret = re.search('secret = "(.*)"', toml)[1]
    with subprocess.Popen(
        [sys.executable, "-u", "-c", program.replace("8080", "0")],
        env=lab.env | {"ALERT_SECRET": secret},
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            toml = toml.replace("8080", server.stdout.readline().split()[-1])
            lab.configure(toml + toml.replace(secret, "wrong").replace('"ops"', '"forger"'))
            forged = lab.cli("alerts", "test", "forger").error
            assert ("HTTP 401" in forged["message"], "secret" in forged["hint"]) == (True, True)
            assert "HTTP 204" in lab.cli("alerts", "test", "ops").stdout
            assert server.stdout.readline().split()[0] == "alerts.test-sent"
        finally:
            server.kill()
