"""Names, teams, versions and limits, which a worker alone and a gateway must keep alike."""

import contextlib

import pytest
from support import api, saving_toy
from support.fleet import Fleet
from support.saving_toy import copies, disk
from support.waiting import until

LIMITS = "[baselines]\nmaxBytes = 1000\nmaxPerTeam = 2\n[lease]\nmaxPerRequester = 9\n"


@pytest.fixture(scope="module")
def shared():
    with contextlib.closing(Fleet().start(LIMITS)) as fleet:
        fleet.one = fleet.machine("one")
        fleet.until_ready(saving_toy.install(fleet.one, LIMITS + fleet.one.joining).start())
        yield fleet


@pytest.fixture(params=["one", "gateway"], ids=["worker alone", "gateway"])
def daemon(request, shared):
    daemon = getattr(shared, request.param)
    daemon.worker = shared.one
    yield daemon
    assert daemon.http("POST", "/v1/nuke", {"deleteDevices": True}).status == 200
    until(lambda: not copies(shared.one))


class Team:
    def __init__(self, daemon, name, role="agent"):
        self.daemon = daemon
        body = {"role": role, "team": name}
        self.token = daemon.http("POST", "/v1/tokens", body).json["secret"]

    def http(self, method, path, body=None):
        return self.daemon.http(method, f"/v1/{path}", body, token=self.token)

    def ask(self, **body):
        return api.ask(self.daemon, self.token, **{"platform": "toy", **body})

    def take(self, **body):
        return api.take(self.daemon, self.token, platform="toy", **body)

    def release(self, lease):
        assert self.http("DELETE", f"leases/{lease['id']}").status == 202

    def save(self, name, text, lease=None, **more):
        disk(lease := lease or self.take()).write_text(text)
        return self.http("POST", "baselines", {"name": name, "leaseId": lease["id"], **more})

    def sees(self, **body):
        text = disk(lease := self.take(**body)).read_text()
        disk(lease).write_text("scribbled")
        self.release(lease)
        return text

    def listed(self):
        return [(b["team"], b["name"]) for b in self.http("GET", "baselines").json["baselines"]]


def test_a_save_ends_the_lease_and_each_later_lease_gets_its_own_copy_and_a_plain_one_none(daemon):
    red = Team(daemon, "red")
    saved = red.save("login", "cookie", note="for tests")
    assert (saved.status, saved.json["baseline"]["sizeBytes"]) == (201, 6)
    assert red.http("GET", f"leases/{saved.json['leaseId']}").error["code"] == "LEASE_ENDED"
    assert [red.sees(baseline="login") for _ in range(3)] == ["cookie"] * 3
    assert red.sees() == ""
    request = api.outcome(daemon, red.ask(baseline="login").json["request"], red.token)
    assert request["device"]["spec"]["baseline"]["version"] == 1
    assert all(
        path.stat().st_mode & 0o077 == 0 for path in daemon.worker.home.glob("baselines.v1*")
    )


def test_a_stopped_device_that_had_a_baseline_shows_none_of_it_to_a_plain_lease(daemon):
    red = Team(daemon, "red")
    red.save("login", "cookie")
    red.sees(baseline="login")

    def all_stopped():
        daemon.worker.http("POST", "/v1/cleanup", {"rule": "idle-shutdown"})
        return {d["state"] for d in daemon.status()["devices"]} == {"shutdown"}

    until(all_stopped)
    assert [disk(red.take()).read_text() for _ in range(2)] == ["", ""]


def test_a_baseline_is_its_teams_until_it_is_shared(daemon):
    red, blue = Team(daemon, "red"), Team(daemon, "blue")
    theirs = red.take()
    assert blue.save("stolen", "x", theirs).status == 403
    red.save("login", "red's", theirs)
    assert (blue.listed(), Team(daemon, "red").listed()) == ([], [("red", "login")])
    for name in ("login", "red/login"):
        assert blue.ask(baseline=name).error["code"] == "UNKNOWN_BASELINE"
        assert blue.http("DELETE", f"baselines/{name}").error["code"] == "UNKNOWN_BASELINE"
    assert Team(daemon, "ops", "operator").ask(baseline="red/login").status == 422

    assert red.http("POST", "baselines/login", {"shared": True}).json["baseline"]["shared"]
    assert blue.sees(baseline="login") == "red's"
    assert blue.http("DELETE", "baselines/login").status == 403
    assert blue.http("POST", "baselines/red/login", {"shared": False}).status == 403
    blue.save("login", "blue's")
    assert (blue.sees(baseline="login"), blue.sees(baseline="red/login")) == ("blue's", "red's")

    blue.take(count=2)
    waiter = blue.ask(baseline="red/login").json["request"]
    red.http("POST", "baselines/login", {"shared": False})
    assert api.outcome(daemon, waiter, blue.token)["error"]["code"] == "UNKNOWN_BASELINE"


def test_saving_again_gives_waiters_the_new_version_and_leaves_holders_theirs(daemon):
    red = Team(daemon, "red")
    red.save("login", "first")
    holder, editor = red.take(baseline="login"), red.take(baseline="login")
    waiter = api.ask(daemon, red.token, "key", platform="toy", baseline="login").json["request"]
    assert red.save("login", "second", editor).json["baseline"]["version"] == 2
    lease = api.outcome(daemon, waiter, red.token)["lease"]
    assert (disk(lease).read_text(), lease["baseline"]["version"]) == ("second", 2)
    again = api.ask(daemon, red.token, "key", platform="toy", baseline="login").json["request"]
    assert again["id"] == waiter["id"]
    until(lambda: copies(daemon.worker) == ["second"])
    assert disk(holder).read_text() == "first"
    red.release(holder)
    assert red.sees(baseline="login") == "second"


def test_removing_waits_for_its_leases_and_then_leaves_no_trace_on_idle_devices(daemon):
    red = Team(daemon, "red")
    red.save("login", "cookie")
    lease = red.take(baseline="login")
    assert red.http("DELETE", "baselines/login").error["code"] == "BASELINE_IN_USE"
    red.release(lease)
    until(lambda: {d["state"] for d in daemon.status()["devices"]} == {"ready"})
    assert red.http("DELETE", "baselines/login").json["versions"] == [1]
    until(lambda: not copies(daemon.worker) and disk(lease).read_text() == "")
    assert red.ask(baseline="login").error["code"] == "UNKNOWN_BASELINE"


def test_a_save_that_fails_or_is_over_a_limit_keeps_the_lease_and_the_earlier_version(daemon):
    red = Team(daemon, "red")
    red.save("login", "first")
    assert red.http("PUT", "baselines/other?platform=toy", "from a file").status == 201
    lease = red.take()
    assert "baselines.maxBytes" in red.save("login", "x" * 1001, lease).error["hint"]
    assert "baselines.maxPerTeam" in red.save("third", "x", lease).error["hint"]
    assert red.http("PUT", "baselines/other?platform=toy", "x" * 1001).status == 413
    (daemon.worker.home / "fail").touch()
    failed = red.save("login", "second", lease)
    (daemon.worker.home / "fail").unlink()
    assert (failed.error["code"], failed.error["message"]) == (
        "BASELINE_SAVE_FAILED",
        "The toy broke.",
    )
    assert red.http("POST", f"leases/{lease['id']}/renew", {}).status == 200
    assert copies(daemon.worker) == ["first", "from a file"]
    assert red.sees(baseline="other") == "from a file"


def test_a_request_that_disagrees_with_its_baseline_or_has_a_bad_option_fails_at_once(daemon):
    red = Team(daemon, "red")
    red.save("login", "cookie")
    red.take(count=2)
    assert red.ask(baseline="login", **{"class": "phone"}).status == 400
    assert red.ask(options={"size": "1"}).error["choices"] == ["colour", "proxy"]
    assert red.ask(options={"colour": "green"}).error["choices"] == ["red", "blue"]
    assert red.ask(options={"proxy": "ftp://x"}).error["message"] == "A proxy starts with http://."
    assert red.ask(options={"proxy": "http://ann:s3@cret@host:1"}).status == 201
    for path in ("status", "lease-requests", "events"):
        shown = daemon.http("GET", f"/v1/{path}").body
        assert (b"http://ann:***@host:1" in shown, b"cret" in shown) == (True, False)
