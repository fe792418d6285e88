"""Homes and shared stores that release 0.1.0 left behind at a `kill -9` open whole."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from release.homes import RECORDED_BOOT, STATE, restore_home, restore_store
from support.stores import SERVERS
from support.waiting import until

_LASTING_LEASE_FIELDS = (
    *("id", "requestId", "requesterId", "ownerId", "label", "fence", "deviceId"),
    *("platform", "device", "udid", "ttlMs", "workerId"),
)


@pytest.fixture(params=[None, *SERVERS], ids=["no store", *SERVERS])
def store(request):
    """The folder of a recorded fleet, and the settings with which its gateway finds its store."""
    if (kind := request.param) is None:
        yield STATE / "fleet", ""
        return
    if SERVERS[kind].missing:
        pytest.skip(SERVERS[kind].missing)
    with SERVERS[kind]() as server:
        name, folder = server.fresh(), STATE / f"fleet_{kind}"
        restore_store(kind, server.url(name), name, folder)
        yield folder, f'store = "{server.url(name)}"'


def test_a_workers_home_opens_whole_after_a_reboot(lab):
    expected = read_expected(STATE / "worker")
    restore_home(STATE / "worker" / "worker", lab.home)
    lab.start()

    assert_history_is_kept(lab, expected)
    assert_tokens_authenticate(lab, expected)
    assert_leases_are_as_they_were(lab, expected)
    assert_waiters_are_served_in_order(lab, expected)
    assert lab.lines("resets")[:3] == ["b1"] * 3


def test_a_gateway_its_store_and_its_worker_open_whole(store, fleet, lab):
    folder, settings = store
    expected, gateway = read_expected(folder), fleet.gateway
    restore_home(folder / "gateway", gateway.home, STORE=settings)
    gateway.start()
    until(lambda: gateway.http("GET", "/v1/readyz").status == 200)

    # The worker is still away, so the gateway can know all this only from what it stored.
    assert_history_is_kept(gateway, expected)
    assert_tokens_authenticate(gateway, expected)
    fields = ("id", "label", "drained")
    assert pick(listed(gateway, "workers"), fields) == pick(expected["workers"], fields)
    states = {lease["id"]: lease["state"] for lease in listed(gateway, "leases")}
    assert states == dict.fromkeys(expected["live"].values(), "unreachable")

    restore_home(folder / "worker", lab.home, GATEWAY=gateway.url)
    lab.start()
    until(lambda: {lease["state"] for lease in listed(gateway, "leases")} == {"live"})
    assert_leases_are_as_they_were(gateway, expected)
    assert_waiters_are_served_in_order(gateway, expected)


@pytest.mark.skipif(sys.platform != "linux", reason="the records were written on Linux")
def test_a_device_process_that_the_release_started_is_kept_and_later_ended(lab):
    lease_id = read_expected(STATE / "worker")["live"]["box"]
    restore_home(STATE / "worker" / "worker", lab.home)
    with subprocess.Popen(["sleep", "600"], env=lab.env, start_new_session=True) as device:
        try:
            point_records_at(lab.home, device.pid)
            lab.start()
            assert lab.cli("exec", lease_id, "sh", "true").code == 0
            assert device.poll() is None
            assert lab.cli("nuke", "--delete-devices", "--yes").code == 0
            until(lambda: device.poll() is not None)
            assert len(lab.lines("starts")) == 1
        finally:
            device.kill()


def point_records_at(home, pid):
    """Make it the boot in which the home was recorded, with `pid` as the device's process."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    started = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19]
    [record] = home.glob("processes/*/*.json")
    fields = json.loads(record.read_text()) | {"descendants": [[pid, f"{boot}:{started}"]]}
    fields["process"] = fields["descendants"][0]
    record.write_text(json.dumps(fields))
    for state in home.glob("devices/*/*/state.json"):
        state.write_text(state.read_text().replace(RECORDED_BOOT, boot))


def assert_history_is_kept(lab, expected):
    events = lab.http("GET", "/v1/events?after=0&limit=500").json["events"]
    fields, count = expected["events"][0].keys(), len(expected["events"])
    assert pick(events[:count], fields) == pick(expected["events"], fields)
    numbers = [event["seq"] for event in events]
    assert len(numbers) > count
    assert numbers == sorted(set(numbers))
    metrics = lab.http("GET", "/metrics").body.decode()
    assert re.search(r"^simlease_self_fences\w* 1(\.0)?$", metrics, re.MULTILINE)


def assert_tokens_authenticate(lab, expected):
    fields = ("id", "role", "label", "createdAt")
    assert pick(listed(lab, "tokens"), fields) == pick(expected["tokens"], fields)
    for role, secret in expected["secrets"].items():
        assert lab.http("GET", "/v1/identity", token=secret).json["role"] == role
    assert lab.http("GET", "/v1/identity", token=expected["revoked_secret"]).status == 401


def assert_leases_are_as_they_were(lab, expected):
    def call(method, path, body=None):
        return lab.http(method, f"/v1/leases/{path}", body, token=expected["secrets"]["agent"])

    leases = pick(listed(lab, "leases"), _LASTING_LEASE_FIELDS)
    assert leases == pick(expected["leases"], _LASTING_LEASE_FIELDS)
    fields = ("id", "driverDeviceId", "leaseId")
    assert pick(in_use(listed(lab, "devices")), fields) == pick(in_use(expected["devices"]), fields)
    for lease_id in expected["live"].values():
        assert call("POST", f"{lease_id}/renew", {}).status == 200
    for reason, lease_id in expected["ended"].items():
        error = call("POST", f"{lease_id}/renew", {}).error
        assert (error["code"], error["reason"]) == ("LEASE_ENDED", reason)
    assert call("GET", f"{expected['live']['board']}/files/notes.txt").body == b"kept"
    tool = {"tool": "sh", "args": ['test "$COLOUR" = green']}
    assert (
        dict(call("POST", f"{expected['live']['box']}/exec", tool).frames)["exit"]["exitCode"] == 0
    )


def assert_waiters_are_served_in_order(lab, expected):
    def call(method, path, body=None, **options):
        return lab.http(method, f"/v1/{path}", body, token=expected["secrets"]["agent"], **options)

    def request(request_id):
        return call("GET", f"lease-requests/{request_id}").json["request"]

    assert request(expected["cancelled"])["state"] == "cancelled"
    body, key = {"platform": "board", "requesterId": "ed"}, {"Idempotency-Key": "key-ed"}
    repeated = call("POST", "lease-requests", body, headers=key).json["request"]
    assert repeated["id"] == expected["waiters"][0]

    lease = call("GET", f"leases/{expected['live']['board']}").json["lease"]
    for waiter in expected["waiters"]:
        assert call("DELETE", f"leases/{lease['id']}").status == 202
        former, lease = lease, until(lambda: request(waiter).get("lease"))  # noqa: B023
        assert lease["fence"] > former["fence"]


def read_expected(folder):
    return json.loads((folder / "expected.json").read_text())


def listed(lab, what):
    return lab.http("GET", f"/v1/{what}").json[what]


def in_use(devices):
    return [device for device in devices if device["state"] == "leased"]


def pick(records, fields):
    """Only these fields are compared, because a later release may add others."""
    return {each["id"]: {field: each.get(field) for field in fields} for each in records}
