"""What needs real daemons: crashes, admission commands, tags, runs and the end of a hold."""

import contextlib
import json
import signal

import pytest
from support.api import ask, open_stream, outcome, read_until, take
from support.fleet import Fleet, lease_ids, pool
from support.waiting import until

ADMIT = """
read -r question; echo "$question" >> questions
case "$question" in
  *'"say":"hang"'*) sleep 60;;
  *'"say":"crash"'*) echo secret >&2; exit 3;;
  *'"say":"flood"'*) head -c 70000 /dev/zero | tr '\\0' ' '; echo '{}';;
  *'"say":'*) echo "$question" | sed 's/.*"say":"\\(.*\\)"}}$/\\1/; s/\\\\"/"/g';;
  *) echo '{}';;
esac
"""
SHARING = """
[lease]
maxPerRequester = 9
[teams]
short.maxHoldMs = 1500
capped.maxPriority = 1
"""
ADMISSION = '[gateway.admission]\ncommand = ["./admit"]\ntimeoutMs = "2s"\n'


@pytest.fixture(scope="module")
def shared():
    with contextlib.closing(Fleet()) as fleet:
        fleet.gateway.script("admit", ADMIT)
        fleet.start(SHARING + ADMISSION)
        fleet.one = fleet.machine("one")
        fleet.one.script("admit", ADMIT)
        own = f"tags = ['gpu', 'lab-1']\n{pool('board', ['b1', 'b2'])}{SHARING}"
        fleet.one.configure(own + fleet.one.joining + ADMISSION)
        fleet.one.start()
        fleet.two = fleet.worker("two", "tags = ['lab-2']\n" + pool("board", ["b3"]))
        fleet.until_ready(fleet.one)
        yield fleet


@pytest.fixture
def fleet(shared):
    yield shared
    shared.clear(shared.one, shared.two)


@pytest.fixture(params=["one", "gateway"], ids=["worker alone", "gateway"])
def daemon(request, fleet):
    return getattr(fleet, request.param)


def token(daemon, team=None):
    return daemon.http("POST", "/v1/tokens", {"role": "agent", "team": team}).json["secret"]


def test_the_admission_command_sees_each_new_request_once_and_may_deny_it_or_set_its_priority(
    daemon,
):
    secret, before = token(daemon, "capped"), len(daemon.lines("questions"))
    body = {"metadata": {"ticket": "T-1 $(id)", "say": '{"priority":7}'}, "label": "job"}
    first, again = (ask(daemon, secret, "key", **body).json["request"] for _ in range(2))
    assert (first["priority"], again["id"]) == (7, first["id"])
    assert ask(daemon, secret, platform="toaster").error["code"] == "NO_DRIVER"
    [question] = map(json.loads, daemon.lines("questions")[before:])
    assert (question["metadata"], question["team"]) == (body["metadata"], "capped")
    assert question["request"] == {"platform": "board", "label": "job"}
    assert b"T-1" not in daemon.http("GET", "/v1/events").body
    assert not any(b"T-1" in path.read_bytes() for path in daemon.home.glob("simlease.db*"))

    denied = ask(daemon, secret, metadata={"say": '{"deny":"not today"}'})
    assert (denied.status, denied.error["code"], denied.error["reason"]) == (
        403,
        "ADMISSION_DENIED",
        "not today",
    )
    assert daemon.events("lease.rejected")[-1]["reason"] == "admission-denied"


@pytest.mark.parametrize(
    ("say", "told"),
    [
        ("crash", "exited with code 3"),
        ("hang", "did not finish within 2s"),
        ("flood", "more than 64 KiB"),
        ("yes", "did not print an answer"),
        ('{"priority":1001}', "did not print an answer"),
        ('{"deny":null}', "did not print an answer"),
        ('{"allow":true}', "did not print an answer"),
        ('{"deny":"no","priority":1}', "both"),
    ],
)
def test_any_other_answer_of_the_admission_command_admits_nothing(shared, say, told):
    reply = ask(shared.gateway, metadata={"say": say})
    assert (reply.status, reply.error["code"]) == (503, "ADMISSION_FAILED")
    assert told in reply.error["message"]
    assert b"secret" not in reply.body
    assert not lease_ids(shared.gateway)
    assert not list((shared.gateway.home / "processes").glob("*/*"))


def test_requires_chooses_among_workers_by_tags_and_capabilities(fleet):
    assert take(fleet.gateway, requires=["lab-2", "board"])["worker"]["label"] == "two"
    assert ask(fleet.gateway, requires=["lab-2"]).json["request"]["cause"] == "busy"
    assert take(fleet.one, requires=["gpu"])
    assert fleet.view(fleet.one)["tags"] == ["gpu", "lab-1"]
    for daemon, names, missing in (
        (fleet.one, ["gpu", "lab-2"], ["lab-2"]),
        (fleet.gateway, ["gpu", "nope"], ["nope"]),
        (fleet.gateway, ["gpu", "lab-2"], ["gpu", "lab-2"]),
    ):
        reply = ask(daemon, requires=names)
        assert (reply.status, reply.error["code"]) == (422, "CAPABILITY_MISSING")
        assert reply.error["capabilities"] == missing


def test_releasing_a_run_ends_its_leases_and_requests_and_no_other_tokens(daemon):
    mine, theirs = token(daemon), token(daemon)
    lease = take(daemon, mine, runId="ci-7", device="b1")
    kept = take(daemon, theirs, runId="ci-7", device="b2")
    waiter = ask(daemon, mine, runId="ci-7", device="b1").json["request"]
    assert lease["runId"] == "ci-7"
    ended = daemon.http("DELETE", "/v1/runs/ci-7", token=mine).json
    assert ended == {"leaseIds": [lease["id"]], "requestIds": [waiter["id"]]}
    assert lease_ids(daemon) == [kept["id"]]
    assert daemon.http("DELETE", "/v1/runs/ci-7", token=mine).json["leaseIds"] == []
    assert daemon.http("DELETE", "/v1/runs/ci-7").json["leaseIds"] == [kept["id"]]


def test_a_holder_is_warned_and_then_loses_its_lease_at_max_hold(daemon):
    secret = token(daemon, "short")
    lease = take(daemon, secret, ttlMs=60_000)
    assert lease["remainingMs"] <= lease["holdRemainingMs"] <= 1_500
    path = f"/v1/leases/{lease['id']}"
    connection, stream = open_stream(daemon, "GET", f"{path}/events", token=secret)
    with contextlib.closing(connection):
        assert daemon.http("POST", f"{path}/renew", {}, token=secret).status == 200
        told = "".join(read_until(stream, '"max-hold"'))
    assert told.index("hold_ending") < told.index("lease_lost")
    assert daemon.http("POST", f"{path}/renew", {}, token=secret).error["reason"] == "max-hold"


def test_changes_of_the_queue_and_of_capacity_are_events(fleet):
    take(fleet.one, device="b1")
    waiter = ask(fleet.one, device="b1").json["request"]
    until(lambda: fleet.one.events("queue.changed")[-1:] == [{"depth": 1}])
    warm = fleet.one.status()["capacity"]["board"]["warm"]
    until(lambda: fleet.one.events("capacity.changed")[-1]["board"]["warm"] == warm)
    assert fleet.one.http("DELETE", f"/v1/lease-requests/{waiter['id']}").status == 204
    until(lambda: fleet.one.events("queue.changed")[-1] == {"depth": 0})


@pytest.mark.parametrize("victim", ["gateway", "one", "two"])
def test_a_group_is_whole_or_unseen_across_a_kill_in_the_middle_of_its_grant(fleet, victim):
    gateway, victim = fleet.gateway, getattr(fleet, victim)
    # The frozen worker cannot answer, so the group stays half granted.
    frozen, killed = fleet.two.daemon, victim.daemon
    frozen.send(signal.SIGSTOP)
    try:
        group = ask(gateway, key="group-" + victim.root.name, count=3).json["request"]
        until(lambda: len(lease_ids(fleet.one)) == 2)
        assert (group["state"] == "granted", lease_ids(gateway)) == (False, [])
        killed.send(signal.SIGKILL)
        until(lambda: not killed.is_alive())
    finally:
        frozen.send(signal.SIGCONT)
    victim.start()
    members = outcome(gateway, group)["members"]
    assert sorted(member["lease"]["udid"] for member in members) == ["b1", "b2", "b3"]
    ids = sorted(member["lease"]["id"] for member in members)
    assert lease_ids(gateway) == sorted(lease_ids(fleet.one) + lease_ids(fleet.two)) == ids
