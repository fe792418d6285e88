"""Spares, learning and memory pressure in real daemons."""

import sys

import pytest
from support.lab import OFFLINE_BROWSER
from support.waiting import until

from simlease.config.load import load_settings

VM = "[pools.vm]\ncreate = 'true'\ndestroy = 'true'\nreset = 'true'\nmax = 2\nmemoryBytes = 1\n"
LEARNING = f"[warmPool]\nlearn = true\n{VM}"


def kept(lab):
    return [(k["origin"], k["ready"], k.get("short")) for k in lab.status()["warmPool"]["targets"]]


def test_a_browser_is_started_beside_the_held_one_and_handed_over_with_the_release(lab):
    lab.configure(f"[web]\nmaxRunning = 1\nspare = 1\n{OFFLINE_BROWSER}")
    held = lab.lease("web")
    until(lambda: kept(lab) == [("spare", 1, None)])
    [spare] = [device for device in lab.status()["devices"] if device["state"] == "ready"]
    body = {"platform": "web", "requesterId": "next"}
    waiter = lab.http("POST", "/v1/lease-requests", body).json["request"]
    assert waiter["state"] == "queued"
    lab.http("DELETE", f"/v1/leases/{held['lease']['id']}")
    granted = lab.http("GET", f"/v1/lease-requests/{waiter['id']}").json["request"]
    assert granted["lease"]["address"] == spare["address"]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux says how much is available.")
def test_what_is_learned_outlasts_a_restart_yields_to_pressure_and_is_forgotten(lab):
    lab.configure(LEARNING)
    lab.http("DELETE", f"/v1/leases/{lab.lease('vm')['lease']['id']}")
    until(lambda: kept(lab) == [("learned", 1, None)])
    # No machine has all of its memory available.
    limits = "pauseWarming.minAvailablePercent = 100\npauseNewDevices.minAvailablePercent = 0\n"
    lab.configure(f"{LEARNING}[memoryPressure]\n{limits}")
    assert lab.cli("daemon", "restart").code == 0
    until(lambda: kept(lab) == [("learned", 0, "memory-pressure")])
    shown = " ".join(lab.cli("status").stdout.split())
    assert "Memory pressure: warn" in shown
    assert "vm learned 0 of 1 memory pressure" in shown
    assert lab.cli("warm", "forget", "vm", "--json").json == {"forgotten": 1}
    assert kept(lab) == []


@pytest.mark.parametrize(
    ("toml", "learns"),
    [
        ("", True),
        ("idle.shutdownAfterMs = '10m'", False),
        ("idle.shutdownAfterMs = '1m'\nwarmPool.learn = true", True),
    ],
)
def test_a_file_that_says_when_idle_devices_stop_does_not_learn_by_default(tmp_path, toml, learns):
    (tmp_path / "config.toml").write_text(toml)
    assert load_settings(str(tmp_path))[0].warm_pool.learn == learns


def test_a_gateway_has_its_workers_forget(fleet):
    worker = fleet.start().worker("one", LEARNING)
    fleet.agent().lease("vm")
    until(lambda: kept(worker) == [("learned", 1, None)])
    assert fleet.gateway.http("DELETE", "/v1/warm-pool/learned").json == {"forgotten": 1}
    assert kept(worker) == []
