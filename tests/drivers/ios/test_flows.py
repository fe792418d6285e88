"""iOS devices through the real daemon, over HTTP."""

import socket
from pathlib import Path

import pytest
from support.android_sdk import free_port
from support.api import ask, expose, outcome, take
from support.waiting import until
from support.xcode import PHONE, Xcode, info_plist, install

pytestmark = pytest.mark.outside


@pytest.fixture
def mac(lab):
    lab.env |= install(lab.root / "xcode")
    lab.configure(
        "[ios]\nmaxDevices = 1\n[health]\nprobeIntervalMs = 200\nrecoveryBackoffMs = 100\n"
    )
    lab.start()
    xcode = Xcode(lab.root / "xcode")
    yield xcode
    assert xcode.state["unknown"] == []


def run(lab, lease, tool, *args, token=None):
    body = {"tool": tool, "args": args}
    return lab.http("POST", f"/v1/leases/{lease['id']}/exec", body, token=token)


def printed(reply):
    assert reply.frames[-1] == ("exit", {"exitCode": 0}), reply
    return "".join(data["chunk"] for name, data in reply.frames if name == "output")


def upload_app(lab, lease, token):
    path = f"/v1/leases/{lease['id']}/files/My.app/Info.plist"
    assert lab.http("PUT", path, info_plist("com.example.mine"), token=token).status == 201


def test_an_uploaded_app_is_installed_and_gone_for_the_next_holder(lab, mac):
    token = lab.token("agent")
    lease = take(lab, token, platform="ios")
    upload_app(lab, lease, token)
    printed(run(lab, lease, "simctl", "install", "My.app", token=token))
    assert "com.example.mine" in printed(run(lab, lease, "simctl", "listapps", token=token))
    refused = run(lab, lease, "simctl", "install", str(lab.root), token=token)
    assert refused.error["code"] == "PASSTHROUGH_REFUSED"
    lab.http("DELETE", f"/v1/leases/{lease['id']}")
    following = take(lab, platform="ios")
    assert "com.example.mine" not in printed(run(lab, following, "simctl", "listapps"))
    assert mac.state["first_boots"] == 1


def test_failed_listings_end_no_lease_and_a_shutdown_is_undone(lab, mac):
    lease = take(lab, platform="ios")
    [udid] = mac.simulators()
    mac.fault("list", "fail", "cut", "fail", "empty", "empty", "fail")
    until(lambda: not mac.state["faults"]["list"])
    assert not lab.events("device.crash-detected")
    mac.simulator(udid, state="Shutdown", apps=["com.example.mine"])
    until(lambda: lab.events("device.recovered"))
    assert "com.example.mine" in printed(run(lab, lease, "simctl", "listapps", udid))


def test_a_daemon_killed_in_a_clone_leaves_no_simulator_behind(lab, mac):
    mac.fault("clone", "none", "hang-after")  # The first clone is the seed.
    request = ask(lab, platform="ios").json["request"]
    until(lambda: mac.state["hangs"])
    [interrupted] = mac.simulators()
    lab.crash()
    lab.start()
    assert outcome(lab, request)["state"] == "granted"
    assert interrupted not in mac.simulators()
    assert (len(mac.simulators()), mac.state["first_boots"]) == (1, 1)


def test_a_baseline_is_used_goes_stale_and_leaves_nothing_when_it_is_removed(lab, mac):
    note = ("spawn", "defaults", "write", "test", "note", "logged in")
    printed(run(lab, lease := take(lab, platform="ios"), "simctl", *note))
    assert lab.cli("baseline", "save", "login", "--lease", lease["id"]).code == 0
    lease = take(lab, platform="ios", baseline="login")
    said = printed(run(lab, lease, "simctl", "spawn", "defaults", "read", "test", "note"))
    assert (said, len(list(lab.home.rglob("defaults.json")))) == ("logged in\n", 2)
    lab.http("DELETE", f"/v1/leases/{lease['id']}")

    with mac.edit() as state:
        state["runtimes"][1]["buildversion"] = "22E240"
    # It is refused at once if the worker has read the catalog since, and else fails in the driver.
    reply = ask(lab, platform="ios", baseline="login").json
    failed = reply if "error" in reply else outcome(lab, reply["request"])
    assert failed["error"]["code"] == "BASELINE_STALE"
    assert lab.http("DELETE", "/v1/baselines/login").status == 200
    following = take(lab, platform="ios")
    until(lambda: not list(lab.home.glob("baselines.v1/*")))
    assert list(lab.home.rglob("defaults.json")) == []
    logs = Path(lab.env["HOME"], "Library/Logs/CoreSimulator")
    assert [path.name for path in logs.iterdir()] == [following["udid"]]


def test_a_simulator_of_the_first_release_is_replaced_before_it_is_lent_again(lab, mac):
    lab.http("DELETE", f"/v1/leases/{take(lab, platform='ios')['id']}")
    until(lambda: lab.events("device.reclaimed"))
    lab.cli("daemon", "stop")
    [old] = mac.simulators()
    (lab.home / "devices/ios/set" / old / ".simlease-independent.v1").unlink()
    lab.start()
    assert take(lab, platform="ios")["udid"] != old
    assert old not in mac.simulators()


def test_an_unplugged_phone_is_granted_only_once_it_is_back_and_clean(lab, mac):
    assert lab.http("POST", "/v1/devices", {"platform": "ios", "id": PHONE}).status == 201
    token = lab.token("agent")
    lease = take(lab, token, platform="ios", physical=True)
    upload_app(lab, lease, token)
    printed(run(lab, lease, "devicectl", "device", "install", "app", "My.app", token=token))
    assert "com.example.mine" in mac.state["phones"][PHONE]["apps"]
    lab.http("DELETE", f"/v1/leases/{lease['id']}")
    until(lambda: lab.events("device.reclaimed"))
    assert mac.state["phones"][PHONE]["apps"] == ["com.example.enrolled"]

    mac.phone(transport=None)
    request = ask(lab, platform="ios", physical=True).json["request"]
    until(lambda: lab.events("device.absence-detected"))
    assert len(lab.events("lease.granted")) == 1
    mac.phone(transport="wired")
    assert outcome(lab, request)["state"] == "granted"


def test_a_simulator_shares_the_workers_ports_and_a_phone_exposes_none(lab):
    lab.env |= install(lab.root / "xcode")
    lab.configure("[ios]\nmaxRunning = 2\nmemoryBytes = 1024\n")
    token, port = lab.start().token("agent"), free_port()
    local, remote = take(lab, platform="ios"), take(lab, token, platform="ios")

    def assert_in_use(reply, port):
        assert reply.error["code"] == "PORT_IN_USE"
        assert f"port {port} is in use" in reply.error["message"]

    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        own = server.getsockname()[1]
        assert expose(lab, local, own, own).status == 200
        assert expose(lab, local, port, own).status == 200
        with socket.create_connection(("127.0.0.1", port), 30) as app, server.accept()[0] as served:
            served.sendall(b"hello")
            assert app.recv(5, socket.MSG_WAITALL) == b"hello"
        assert_in_use(expose(lab, remote, own, own, token), own)
        assert_in_use(expose(lab, remote, port, port, token), port)
    lab.http("DELETE", f"/v1/leases/{local['id']}")
    until(lambda: expose(lab, remote, port, port, token).status == 200)

    assert lab.http("POST", "/v1/devices", {"platform": "ios", "id": PHONE}).status == 201
    refused = ask(lab, platform="ios", physical=True, expose=[{"port": port, "to": port}])
    assert refused.error["code"] == "CAPABILITY_MISSING"
