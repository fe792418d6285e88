"""A leased device fills the home's disk and keeps writing, and nobody else loses a lease."""

import contextlib
import itertools
import json
import shutil
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor

from support.disks import Tmpfs, in_mount_namespace, make_disk
from support.lab import OFFLINE_BROWSER, Lab
from support.waiting import until

# Once told to, a noisy device keeps appending to its log, and so takes every block that is freed.
TTLS = itertools.count(900_001)
POOLS = """
[health]
probeIntervalMs = 200

[pools.noisy]
max = 1
create = "true"
start = '''
cd "$SIMLEASE_DEVICE_DIR"
(for _ in $(seq 30000); do [ -e go ] && cat /dev/zero >> device.log; sleep 0.01; done) \
  >/dev/null 2>&1 &
'''

[pools.board]
devices = ["b1", "b2"]
start = "true"
check = "true"
reset = "true"
stop = "true"
tools.echo = ["echo"]
"""


@contextlib.contextmanager
def lab_on_small_disk(toml, *, megabytes=48):
    lab = Lab()
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, lab.root, ignore_errors=True)
        disk = stack.enter_context(make_disk(lab.home, megabytes=megabytes))
        stack.callback(lab.close)
        assert isinstance(disk, Tmpfs)
        lab.configure(toml)
        yield lab


def take(lab, platform, agent):
    return lab.lease(platform, "--agent-id", agent)["lease"]


def is_full(lab):
    return shutil.disk_usage(lab.home).free == 0


def fill(lab):
    """Returns the lease whose device fills the disk, and its log."""
    lease = take(lab, "noisy", "noisy")
    [scratch] = lab.home.glob("devices/noisy/*/scratch")
    (scratch / "go").touch()
    until(lambda: is_full(lab))
    return lease, scratch / "device.log"


def append_until_full(log):
    with log.open("ab") as output:
        subprocess.run(["cat", "/dev/zero"], stdout=output, stderr=subprocess.DEVNULL)


def renew(lab, lease, times=1):
    """Each changes the TTL, so that each is written."""
    with contextlib.closing(lab.connect()) as connection:
        for _ in range(times):
            body = json.dumps({"ttlMs": next(TTLS)})
            connection.request("POST", f"/v1/leases/{lease['id']}/renew", body)
            reply = connection.getresponse()
            body = reply.read()
            assert reply.status == 200, body


def disk_finding(lab, *flags):
    findings = json.loads(lab.cli("doctor", "--json", *flags).stdout)["findings"]
    return next(finding for finding in findings if finding["kind"] == "disk-pressure")


@in_mount_namespace
def test_other_leases_and_commands_go_on_while_a_device_keeps_the_disk_full():
    with lab_on_small_disk(POOLS) as lab:
        bystander = take(lab, "board", "bystander")
        noisy, log = fill(lab)
        daemon = lab.daemon

        # Their events are more than the database's free pages can hold.
        with ThreadPoolExecutor(16) as threads:
            list(threads.map(lambda _: renew(lab, bystander, 800), range(16)))
        assert lab.cli("exec", bystander["id"], "echo", "hello").stdout == "hello\n"
        for _ in range(2):
            assert lab.cli("release", take(lab, "board", "passer-by")["id"]).code == 0
        assert lab.cli("cleanup").code == 0
        finding = disk_finding(lab, "--fix")
        assert str(log) in finding["message"]
        assert f"device {noisy['udid']}, which lease {noisy['id']} holds" in finding["message"]
        assert f"simlease release {noisy['id']}" in finding["hint"]
        until(lambda: str(log) in (lab.home / "daemon.log").read_text())
        assert (lab.home / "daemon.log").stat().st_blocks * 512 >= 1 << 20
        until(lambda: is_full(lab))
        assert lab.events("device.quarantined") == []

        assert lab.cli("release", noisy["id"]).code == 0
        until(lambda: shutil.disk_usage(lab.home).free > 16 << 20)
        renew(lab, bystander)
        assert lab.daemon == daemon


@in_mount_namespace
def test_the_daemon_starts_on_a_full_disk_and_nuke_frees_it():
    with lab_on_small_disk(POOLS) as lab:
        bystander = take(lab, "board", "bystander")
        fill(lab)

        for end in (lab.crash, lambda: lab.cli("daemon", "stop")):
            end()
            until(lambda: is_full(lab))
            lab.start()
            renew(lab, bystander, 400)

        assert lab.cli("nuke", "--delete-devices", "--yes").code == 0
        until(lambda: shutil.disk_usage(lab.home).free > 16 << 20)
        lab.cli("daemon", "stop")
        with contextlib.closing(sqlite3.connect(lab.home / "simlease.db")) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert not database.execute(
                "SELECT name FROM sqlite_master WHERE name LIKE '%reserve%'"
            ).fetchall()


@in_mount_namespace
def test_a_step_that_fails_on_a_full_disk_names_the_largest_file_and_its_lease():
    greedy = "[pools.greedy]\nmax = 1\ncreate = 'head -c 1000000 /dev/zero > image'\n"
    with lab_on_small_disk(POOLS + greedy) as lab:
        noisy, log = fill(lab)

        error = lab.cli("lease", "--platform", "greedy", "--detach", "--agent-id", "other").error

        assert str(log) in error["message"]
        assert noisy["id"] in error["message"]


@in_mount_namespace
def test_releasing_a_browser_whose_profile_filled_the_disk_gives_a_working_browser():
    with lab_on_small_disk(f"[web]\nmaxRunning = 1\n{OFFLINE_BROWSER}\n", megabytes=96) as lab:
        lease = take(lab, "web", "noisy")
        [log] = lab.home.glob("devices/web/*/current/browser.log")
        append_until_full(log)

        assert lab.cli("release", lease["id"]).code == 0

        assert take(lab, "web", "next")["udid"] == lease["udid"]
        assert lab.events("device.quarantined") == []
        assert not is_full(lab)


@in_mount_namespace
def test_a_holders_own_file_is_named_and_removed_after_a_start_on_a_disk_that_filled_meanwhile():
    with lab_on_small_disk(POOLS) as lab:
        lab.spawn("daemon", "run")
        until((lab.home / "daemon.sock").exists)
        lease = take(lab, "board", "noisy")
        assert lab.http("PUT", f"/v1/leases/{lease['id']}/files/test.log", b"x").status < 300
        lab.cli("daemon", "stop")
        [log] = lab.home.glob("leases/**/test.log")
        append_until_full(log)

        lab.start()

        assert f"{log} (" in disk_finding(lab)["message"]
        assert f"of lease {lease['id']}" in disk_finding(lab)["message"]
        assert lab.cli("release", lease["id"]).code == 0
        until(lambda: shutil.disk_usage(lab.home).free > 16 << 20)
