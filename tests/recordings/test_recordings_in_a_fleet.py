"""Recordings stay on their workers, and a gateway finds them."""

import contextlib

import pytest
from release import source
from support.api import ask, take
from support.fleet import Fleet, pool
from support.recordings import (
    BOARDS,
    RED,
    colour_of,
    file_of,
    finished,
    listed,
    team_token,
    with_screens,
)
from support.waiting import until

NO_FFMPEG = '[artifacts]\nffmpeg = "no-such-ffmpeg"\n'


@pytest.fixture(scope="module")
def site():
    with contextlib.closing(Fleet().start()) as fleet:
        fleet.one = with_screens(fleet.worker("one", BOARDS + NO_FFMPEG))
        fleet.two = fleet.worker("two", pool("other"))
        yield fleet


def recorded(lab, token=None, **body):
    lease = take(lab, token, record=True, **body)
    assert lab.http("DELETE", f"/v1/leases/{lease['id']}", token=token).status == 202
    finished(lab, lease["recordingId"], token)
    return lease


def test_they_are_found_after_the_gateway_has_forgotten_the_leases(site):
    gateway, token = site.gateway, site.gateway.token("agent")
    made, chosen = recorded(gateway, token), take(gateway, token, record=True, leaseId="job-7")
    # With these, the gateway forgets an ended lease at once.
    gateway.configure("[lease]\nendedIdRetentionMs = 100\nmaxTtlMs = 100\ndefaultTtlMs = 100\n")
    assert gateway.http("POST", "/v1/reload", {}).status == 200
    gateway.http("DELETE", "/v1/leases/job-7")
    finished(gateway, "job-7")
    gateway.configure("")
    site.restart(site.one, site.two)
    assert listed(gateway, token) == ["job-7", made["id"]]
    assert colour_of(file_of(gateway, made["id"], "screenshot.jpg", token)) == RED
    assert finished(gateway, "job-7", token)["workerId"] == chosen["workerId"]

    body = {"leaseId": "job-7", "platform": "other", "record": True}
    until(lambda: ask(gateway, token, **body).status == 201)  # Once the id may be used again.
    again = until(lambda: gateway.http("GET", "/v1/leases/job-7").json.get("lease"))
    gateway.http("DELETE", "/v1/leases/job-7")
    assert finished(gateway, "job-7", token)["id"] == again["recordingId"]
    assert gateway.http("DELETE", "/v1/artifacts/job-7", token=token).status == 204
    assert finished(gateway, "job-7", token)["id"] == chosen["recordingId"]

    site.cut(site.one)
    for named in (made["id"], made["recordingId"], "job-7"):
        error = gateway.http("GET", f"/v1/artifacts/{named}", token=token).error
        assert (error["code"], "worker one" in error["message"]) == ("WORKER_UNREACHABLE", True)
    assert "missing. one: It is not connected" in gateway.cli("artifacts", "list").stderr
    site.restore(site.one)
    assert gateway.http("GET", "/v1/artifacts/never", token=token).status == 404


def test_a_team_of_the_gateway_is_not_the_workers_team_of_that_name(site):
    gateway, worker = site.gateway, site.one
    remote, local = team_token(gateway, "web"), team_token(worker, "web")
    far, near = recorded(gateway, remote)["id"], recorded(worker, local)["id"]
    assert listed(gateway, team_token(gateway, "web")) == [far]
    assert listed(worker, local) == [near]
    assert listed(gateway, team_token(gateway, "ios")) == []
    assert (far in listed(gateway), near in listed(gateway)) == (True, False)
    assert {far, near} <= set(listed(worker))
    assert gateway.http("GET", f"/v1/artifacts/{near}/screenshot.jpg", token=remote).status == 404
    assert worker.http("GET", f"/v1/artifacts/{far}/screenshot.jpg", token=local).status == 404


def test_a_worker_of_the_first_release_is_never_asked_to_record(site, tmp_path):
    if reason := source.why_missing():
        pytest.skip(reason)
    source.extract(tmp_path / "source", "src")
    released = {"PYTHONPATH": str(tmp_path / "source/src")}
    gateway = site.gateway
    old = site.worker("old", pool("dated") + pool("other", ["o1", "o2"]), env=released)
    for asked in ({"platform": "dated"}, {"platform": "other", "device": "o1"}):
        error = ask(gateway, record=True, **asked).error
        assert (error["code"], "can record" in error["message"]) == ("CAPABILITY_MISSING", True)
    assert take(gateway, platform="other", record=True)["worker"]["label"] == "two"
    refused = ask(gateway, platform="other", record=True, noWait=True, requesterId="second")
    assert refused.error["code"] == "NO_CAPACITY"

    plain = take(gateway, platform="dated", requesterId="third")
    assert "too old" in gateway.http("GET", f"/v1/artifacts/{plain['id']}").error["message"]
    assert "errors" not in gateway.http("GET", "/v1/artifacts").json
    for line in ("artifacts list", "lease --platform dated --record"):
        assert (
            "too old for recordings"
            in old.cli(*line.split(), env={"PYTHONPATH": ""}).error["message"]
        )
    gateway.http("DELETE", "/v1/leases")
    until(lambda: not old.status()["leases"])
