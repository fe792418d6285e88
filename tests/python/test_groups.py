"""`simlease.leases`, the `devices` fixture, and the warnings of a waiter and a holder."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.boards import held, queued
from support.lab import Background
from support.waiting import eventually, until

import simlease

PYTEST = ("-m", "pytest", "-p", "simlease")
ALONE = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]


def test_a_group_comes_in_the_order_asked_for_with_every_option(local):
    options = {"label": "chat", "run_id": "r1", "priority": -3, "metadata": {"a": "b"}}
    with simlease.leases("solo", others=[{"platform": "board", "count": 2}], **options) as devices:
        assert (devices[0].name, {each.name for each in devices[1:]}) == ("s1", {"b1", "b2"})
        for device in devices:
            assert device.exec("sh", "printf $SIMLEASE_DEVICE").stdout.decode() == device.name
            assert device.environment["SIMLEASE_LEASE_ID"] == device.lease_id
        assert [(x["label"], x["runId"]) for x in held(local)] == [("chat", "r1")] * 3
    for wanted, code in [
        ({"count": 3}, "GROUP_TOO_LARGE"),
        ({"requires": "x"}, "CAPABILITY_MISSING"),
    ]:
        with pytest.raises(simlease.SimleaseError) as refused, simlease.leases("board", **wanted):
            pass
        assert refused.value.code == code


def test_losing_one_member_raises_from_all_and_the_rest_are_kept_until_the_block_ends(local):
    def use():
        with simlease.leases("board", count=2) as (first, second):
            local.http("DELETE", f"/v1/leases/{second.lease_id}")
            until(lambda: first.lost)
            with pytest.raises(simlease.LeaseLost, match=second.lease_id):
                first.screenshot()
            assert [lease["id"] for lease in held(local)] == [first.lease_id]

    with pytest.raises(simlease.LeaseLost, match="released"):
        use()


async def test_async_groups_take_turns_and_a_cancelled_one_leaves_the_queue(local):
    async def use():
        async with simlease.leases("board", count=2) as devices:
            return {(await x.exec("sh", "printf $SIMLEASE_DEVICE")).stdout for x in devices}

    async with simlease.lease("board"):
        waiting = asyncio.create_task(use())
        await eventually(lambda: local.status()["queueDepth"])
        waiting.cancel()
        await asyncio.wait([waiting])
        assert (local.status()["queueDepth"], len(held(local))) == (0, 1)
    assert await asyncio.gather(use(), use(), use()) == [{b"b1", b"b2"}] * 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"count": True}, "count must be a whole number"),
        ({"count": "2"}, "count must be a whole number"),
        ({"others": {"platform": "ios"}}, "list of dicts"),
        ({"others": [{"os": "18"}]}, "needs a platform"),
        ({"others": [{"platform": "ios", "os": 18}]}, "os must be a string"),
        ({"others": [{"platform": "ios", "ttl": 1}]}, "'ttl' is not a key"),
        ({"priority": 1.5}, "priority must be a whole number"),
        ({"metadata": {"build": 7}}, "must be text"),
        ({"metadata": "a=b"}, "must be a dict"),
        ({"requires": 7}, "list of names"),
        ({"run_id": 7}, "run id must be"),
    ],
)
def test_a_bad_option_is_refused_before_any_request(options, words):
    with pytest.raises(simlease.SimleaseError, match=words):
        simlease.leases("board", **options)


def test_a_block_inside_another_is_warned_of_a_deadlock_and_one_beside_it_is_not(local, caplog):
    def wait_for_the_device():
        with pytest.raises(simlease.SimleaseError, match="cancelled"), simlease.lease("solo"):
            pass

    def request():
        [waiting] = local.status()["waiting"]
        return f"/v1/lease-requests/{waiting['id']}"

    with ThreadPoolExecutor(1) as waiter, ThreadPoolExecutor(1) as sibling:
        with simlease.lease("solo"):
            waiting = waiter.submit(wait_for_the_device)
            [warning] = until(lambda: warnings(caplog))
            assert ("--count" in warning, "simlease.leases" in warning) == (True, True)
            local.http("DELETE", request())
            waiting.result()

        block = simlease.lease("solo")
        sibling.submit(block.__enter__).result()
        waiting = waiter.submit(wait_for_the_device)
        queued(local)
        assert "warning" not in local.http("GET", request()).json["request"]
        local.http("DELETE", request())
        waiting.result()
        sibling.submit(block.__exit__, None, None, None).result()


def test_max_hold_is_a_warning_and_then_a_loss_that_says_so(lab, caplog):
    lab.configure("[pools.board]\ndevices = ['b1']\n[lease]\nmaxHoldMs = '1s'")
    remote = {"url": lab.start().url, "token": lab.token("agent")}
    with (
        pytest.raises(simlease.LeaseLost, match=r"\(max-hold\).*maxHoldMs"),
        simlease.lease("board", **remote) as device,
    ):
        until(lambda: device.lost)
    assert f"Lease {device.lease_id} ends in 1s" in warnings(caplog)[0]


SUITE = """
import subprocess, pytest, simlease

@pytest.mark.device("board", count=2, run_id="r")
def test_wrong(device, devices):
    assert device is devices[0]
    assert len(devices) == 3, "on purpose"

@pytest.mark.device("board", others=[{"platform": "solo"}])
def test_lost(devices):
    subprocess.run(["simlease", "release", devices[1].lease_id], check=True)

@pytest.mark.device("solo")
def test_stuck(device):
    with simlease.lease("solo"):
        pass
"""


def test_pytest_reports_on_each_member_and_shows_a_deadlock_while_it_lasts(local, tmp_path):
    (tmp_path / "test_it.py").write_text(SUITE)
    argv = [sys.executable, *PYTEST, "-p", "xdist", "-n1"]
    job = Background(argv, tmp_path / "output", env=local.env | ALONE, cwd=tmp_path)
    try:
        until(lambda: "--count" in job.stderr or not job.running)
        assert "simlease: test_it.py::test_stuck: " in job.stderr, job.stdout
    finally:
        for waiting in local.status()["waiting"]:
            local.http("DELETE", f"/v1/lease-requests/{waiting['id']}")
        done = job.wait()
    assert " 3 failed in " in done.stdout, done.stdout
    assert "AssertionError: on purpose" in done.stdout
    assert "on s1 was lost (released)" in done.stdout
    assert len(list(tmp_path.glob("simlease-screenshots/*test_wrong*.png"))) == 2


async def test_each_kind_has_its_own_baseline_and_options(local, monkeypatch):
    monkeypatch.setenv("SIMLEASE_BASELINE", "login")
    with pytest.raises(simlease.SimleaseError, match="SIMLEASE_BASELINE names this baseline"):
        async with simlease.lease("board"):
            pass
    for other, words in (
        ({"baseline": "bo"}, "baseline.*bo"),
        ({"options": {"hue": "red"}}, "hue"),
    ):
        group = simlease.leases("board", baseline="", others=[{"platform": "solo", **other}])
        with pytest.raises(simlease.SimleaseError, match=words), group:
            pass
    async with simlease.leases("board", baseline="") as (device,):
        await device.check()
