"""Baselines in a fleet: copied where they are needed, and whole after any crash."""

import asyncio
import contextlib
import http.client
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import api, saving_toy
from support.fleet import Fleet
from support.saving_toy import copies, disk
from support.waiting import eventually, until

from simlease.worker import baseline_files
from simlease.worker.baseline_files import BaselineFiles

LARGE = "0123456789" * 300_000


@pytest.fixture(scope="module")
def shared():
    with contextlib.closing(Fleet().start("[lease]\nmaxPerRequester = 9\n")) as fleet:
        for name in ("one", "two"):
            setattr(fleet, name, worker := fleet.machine(name))
            fleet.until_ready(saving_toy.install(worker, worker.joining).start())
        yield fleet


@pytest.fixture
def fleet(shared):
    shared.drain(shared.two)
    yield shared
    shared.clear(shared.one, shared.two)
    assert shared.gateway.http("POST", "/v1/nuke", {"deleteDevices": True}).status == 200
    until(lambda: not copies(shared.one) + copies(shared.two))


def take(fleet, **body):
    return api.take(fleet.gateway, platform="toy", **body)


def save(fleet, text, lease=None):
    disk(lease := lease or take(fleet)).write_text(text)
    return fleet.gateway.http("POST", "/v1/baselines", {"name": "login", "leaseId": lease["id"]})


def only_two(fleet):
    fleet.drain(fleet.one)
    fleet.drain(fleet.two, False)


def listed(fleet):
    return fleet.gateway.http("GET", "/v1/baselines").json["baselines"]


def test_it_is_copied_to_a_worker_that_needs_it_and_removed_there_even_if_that_was_away(fleet):
    save(fleet, LARGE)
    only_two(fleet)
    ask = api.ask(fleet.gateway, platform="toy", baseline="login", count=2)
    members = api.outcome(fleet.gateway, ask.json["request"])["members"]
    assert [disk(member["lease"]).read_text() == LARGE for member in members] == [True, True]
    assert len(listed(fleet)[0]["workerIds"]) == 2
    assert fleet.two.http("GET", "/v1/baselines").json == {"baselines": []}

    assert fleet.gateway.http("DELETE", "/v1/leases").status == 200
    fleet.cut(fleet.two)
    assert fleet.gateway.http("DELETE", "/v1/baselines/login").status == 200
    fleet.restore(fleet.two)
    until(lambda: not copies(fleet.two))


def test_a_request_waits_while_no_worker_that_has_the_baseline_is_connected(fleet):
    save(fleet, "cookie")
    only_two(fleet)
    fleet.cut(fleet.one)
    request = api.ask(fleet.gateway, platform="toy", baseline="login").json["request"]
    assert (request["cause"], "has the baseline" in request["reason"]) == ("away", True)
    fleet.restore(fleet.one)
    assert disk(api.outcome(fleet.gateway, request)["lease"]).read_text() == "cookie"


def test_a_copy_that_does_not_match_its_checksum_is_never_used(fleet):
    save(fleet, "cookie")
    [state] = fleet.one.home.glob("baselines.v1/*/state")
    state.write_text("rookie")
    only_two(fleet)
    reply = api.ask(fleet.gateway, platform="toy", baseline="login")
    error = api.outcome(fleet.gateway, reply.json["request"])["error"]
    assert "from one to two" in error["message"]
    assert "checksum" in error["message"]
    assert not copies(fleet.two)


@pytest.mark.parametrize("victim", ["one", "gateway"])
def test_a_crash_during_a_save_leaves_the_earlier_version_and_the_lease(fleet, victim):
    save(fleet, "first")
    lease, victim = take(fleet), getattr(fleet, victim)
    (fleet.one.home / "hang").touch()
    with ThreadPoolExecutor(1) as thread:
        saving = thread.submit(save, fleet, "second", lease)
        until(lambda: copies(fleet.one) == ["first", "half"])
        victim.crash()
        with contextlib.suppress(OSError, http.client.HTTPException):
            assert saving.result().status == 503
    (fleet.one.home / "hang").unlink()
    victim.start()
    fleet.until_ready(fleet.one, fleet.two)
    until(lambda: copies(fleet.one) == ["first"])
    assert disk(take(fleet, baseline="login")).read_text() == "first"
    assert save(fleet, "second", lease).json["baseline"]["version"] == 2


@pytest.mark.parametrize("victim", ["one", "two", "gateway"])
def test_a_crash_during_a_copy_leaves_no_part_of_it_and_the_request_is_served(fleet, victim):
    save(fleet, LARGE)
    only_two(fleet)
    victim, fleet.one.relay.rate = getattr(fleet, victim), 200_000
    request = api.ask(fleet.gateway, platform="toy", baseline="login").json["request"]
    until(lambda: any(copies(fleet.two)))
    victim.crash()
    fleet.one.relay.rate = None
    victim.start()
    assert disk(api.outcome(fleet.gateway, request)["lease"]).read_text() == LARGE
    until(lambda: [text == LARGE for text in copies(fleet.two)] == [True])


def test_one_that_is_not_portable_is_served_only_by_its_worker_on_the_same_kind_of_device(fleet):
    worker = fleet.one
    assert worker.cli("config", "set", "drivers.toy.portable", "false").code == 0
    try:
        save(fleet, "cookie")
        only_two(fleet)
        mismatch = api.ask(fleet.gateway, platform="toy", baseline="login", os="2")
        assert mismatch.error["code"] == "BASELINE_MISMATCH"
        request = api.ask(fleet.gateway, platform="toy", baseline="login").json["request"]
        assert (request["cause"], request["reason"]) == ("drained", "worker one is drained")
        fleet.drain(worker, False)
        assert api.outcome(fleet.gateway, request)["lease"]["worker"]["label"] == "one"
    finally:
        assert worker.cli("config", "set", "drivers.toy.portable", "true").code == 0


def test_one_whose_only_worker_was_removed_is_stale_until_that_is_back(fleet):
    save(fleet, "cookie")
    fleet.cut(fleet.one)
    assert fleet.gateway.http("DELETE", "/v1/workers/one").json["removed"]
    assert listed(fleet)[0]["staleReason"] == "no worker has a copy"
    assert (
        api.ask(fleet.gateway, platform="toy", baseline="login").error["code"] == "BASELINE_STALE"
    )
    assert len(fleet.gateway.events("baseline.stale")) == 1
    fleet.restore(fleet.one)
    assert disk(take(fleet, baseline="login")).read_text() == "cookie"


async def test_a_draft_is_removed_even_if_its_writer_is_cancelled_twice(tmp_path):
    loop, threads_are_free = asyncio.get_running_loop(), threading.Event()
    loop.set_default_executor(ThreadPoolExecutor(1))
    busy = loop.run_in_executor(None, threads_are_free.wait, 30)

    async def write():
        async with BaselineFiles(tmp_path).draft() as path:
            path.write_text("half")
            await asyncio.Event().wait()

    writer = asyncio.create_task(write())
    for _ in range(2):
        await asyncio.sleep(0)
        writer.cancel()
    await asyncio.wait([writer])
    assert list(tmp_path.glob("*/*/state"))
    threads_are_free.set()
    await busy
    await eventually(lambda: not list(tmp_path.glob("*/*")), timeout=5)


async def test_a_version_whose_writer_is_cancelled_at_the_last_moment_leaves_no_files(
    tmp_path, monkeypatch
):
    files, renamed, cancelled = BaselineFiles(tmp_path), threading.Event(), threading.Event()

    def slow_sync(path):
        if (path / "bsl_1").exists():
            renamed.set()
            cancelled.wait(30)

    async def write():
        async with files.draft() as path:
            path.write_text("a cookie")
            await files.keep(path, "bsl_1")

    monkeypatch.setattr(baseline_files, "_sync", slow_sync)
    writing = asyncio.create_task(write())
    await eventually(renamed.is_set)
    writing.cancel()
    await asyncio.wait([writing])
    cancelled.set()
    assert files.leftovers(known=()) == []
