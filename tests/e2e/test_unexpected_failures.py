"""A bad value from a driver fails its device. A failure in the daemon's own code ends it."""

from pathlib import Path

import pytest
from support.api import take
from support.boards import BOARD, held, with_boards
from support.waiting import until

TESTS = str(Path(__file__).parent.parent)


def with_plugin(lab, body):
    """Installs a variant of the toy driver. `body` may also break the daemon that loads it."""
    site = lab.root / "site"
    (info := site / "faulty-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: faulty\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[simlease.drivers]\ntoy = faulty:Faulty\n")
    (site / "faulty.py").write_text(
        "import os, pathlib\n"
        "from msgspec.structs import replace\n"
        "from simlease.drivers import *\n"
        "from support.toy_driver import Toy\n"
        "class Faulty(Toy):\n"
        "    def __init__(self, settings, host):\n"
        "        super().__init__(host)\n"
        f"{body}\n"
    )
    lab.env["PYTHONPATH"] = f"{site}:{TESTS}"
    return with_boards(lab)


def start_that(does):
    return f"    async def start(self, device):\n        {does}"


def offer_with(fields):
    return f"    async def offer(self):\n        return replace(await super().offer(), {fields})"


BAD_RESULTS = {
    "a path in notes": (start_that("return replace(device, notes={'a': self.root})"), "PosixPath"),
    "a number in notes": (start_that("return replace(device, notes={'a': 1})"), "$.notes"),
    "notes changed in place": (
        start_that("device.notes['a'] = self.root; return device"),
        "PosixPath",
    ),
    "no handle": (start_that("pass"), "got `null`"),
    "another id": (start_that("return replace(device, id='x')"), "the id 'x'"),
    "an error that is not UTF-8": (
        start_that("raise SimleaseError('TOOL_FAILED', os.fsdecode(b'no \\xff'), at=self.root)"),
        "no \\udcff",
    ),
    "an offer with no limit": (offer_with("max_running=None"), "$.maxRunning"),
}


@pytest.mark.parametrize(("body", "cause"), BAD_RESULTS.values(), ids=BAD_RESULTS)
def test_a_bad_value_from_a_driver_fails_its_request_with_the_cause_and_nothing_else(
    lab, body, cause
):
    board = with_plugin(lab, body).lease("board")["lease"]
    daemon = lab.daemon
    refused = lab.cli("lease", "--platform", "toy", "--detach", "--timeout", "20s")
    assert cause in refused.error["message"]
    assert daemon.is_alive()
    lab.crash()
    assert [lease["id"] for lease in held(lab.start())] == [board["id"]]


def breaking(target, does):
    """Plug-in code that replaces a function of the daemon, while the file `break` exists."""
    module, _, name = target.partition(":")
    return (
        f"import {module} as module\n"
        f"def broken(*args, real=module.{name}, **more):\n"
        "    if not os.path.exists(os.environ['HOME'] + '/break'):\n"
        "        return real(*args, **more)\n"
        f"    {does}\n"
        f"module.{name} = broken"
    )


def assert_fenced_itself(lab, daemon, cause):
    until(lambda: not daemon.is_alive())
    (lab.root / "break").unlink()
    log = lab.home / "daemon.log"
    [last] = [line for line in log.read_text().splitlines() if "SELF-FENCE" in line]
    assert cause in last
    log.write_text("")  # The lab would take the traceback for a failure of the test.


def test_a_decision_that_fails_midway_stores_nothing_and_ends_the_daemon(lab):
    with_plugin(lab, breaking("simlease.worker.pool.lifecycle:Lifecycle.reclaim", "1 / 0"))
    lease, daemon = lab.lease("board")["lease"], lab.daemon
    (lab.root / "break").touch()
    assert lab.http("DELETE", f"/v1/leases/{lease['id']}").error["code"] == "INTERNAL"
    assert_fenced_itself(lab, daemon, "ZeroDivisionError")
    assert [each["id"] for each in held(lab.start())] == [lease["id"]]


def test_a_timer_that_fails_ends_the_daemon_and_the_next_one_expires_the_lease(lab):
    with_plugin(lab, breaking("simlease.worker.pool.leases:Leases.end", "1 / 0"))
    (lab.root / "break").touch()
    daemon = lab.start().daemon
    lab.cli("lease", *BOARD, "--detach", "--ttl", "300ms")
    assert_fenced_itself(lab, daemon, "ZeroDivisionError")
    lab.start()
    until(lambda: lab.events("lease.expired"))


def test_a_change_that_cannot_be_encoded_is_not_acknowledged(lab):
    poison = "args[0].changes['x', 'x'] = module.Change('x', 'x', object()); return real(*args)"
    with_plugin(lab, breaking("simlease.core.outcome:Outcome.store", poison))
    lease, daemon = lab.lease("board")["lease"], lab.daemon
    (lab.root / "break").touch()
    assert lab.http("POST", f"/v1/leases/{lease['id']}/renew", {}).status == 500
    assert_fenced_itself(lab, daemon, "could not be encoded")


def test_a_background_task_that_fails_ends_the_daemon(lab):
    with_plugin(lab, breaking("simlease.worker.steps:StepRunner._probe", "1 / 0"))
    with_boards(lab, "[health]\nprobeIntervalMs = 100")
    lab.lease("board")
    daemon = lab.daemon
    (lab.root / "break").touch()
    assert_fenced_itself(lab, daemon, "a background task failed: ZeroDivisionError")


def test_time_in_which_the_daemon_is_too_busy_to_hear_a_renewal_does_not_count(lab):
    busy = "[(__import__('time').sleep(0.1), args[0]._engine.now()) for _ in range(30)]"
    stall = f"{busy}; return real(*args, **more)"
    with_plugin(lab, breaking("simlease.worker.service:Worker.catalog", stall))
    lab.start()
    lease = take(lab, ttlMs=2_500)
    (lab.root / "break").touch()
    lab.http("GET", "/v1/catalog")
    assert lab.http("POST", f"/v1/leases/{lease['id']}/renew", {}).status == 200
