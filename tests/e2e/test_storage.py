"""Whatever happens to its files, the daemon says so, and never starts over in silence."""

import contextlib
import resource
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest
from support.lab import SIMLEASE, Result
from support.rig import CONNECTION_ERRORS, Rig, end_reason, lease_of, waiters
from support.waiting import until

from simlease.storage.schema import MIGRATIONS
from simlease.system.identity import identify

SCHEMA_1_TOKEN = "slk_" + "0" * 48


def sql(lab, script):
    with contextlib.closing(sqlite3.connect(lab.home / "simlease.db")) as database:
        database.executescript(script)


def lease_ids(lab):
    return {lease["id"] for lease in lab.cli("list", "--leases", "--json").json}


class Tmpfs:
    """A small file system as the home, with a file that takes nearly all of it."""

    def __init__(self, lab):
        self._lab = lab
        self.options = {}

    def start(self):
        self._lab.start()
        with contextlib.suppress(OSError), open(self._lab.home / "ballast", "wb", 0) as ballast:
            while ballast.write(bytes(4096)):
                pass
            raise AssertionError("the disk never filled")

    def free(self):
        (self._lab.home / "ballast").unlink()


class SizeLimit:
    def __init__(self, lab):
        self._lab = lab
        self.options = self._limit(4096)

    def start(self):
        self._lab.spawn("daemon", "run", **self._limit(600_000))
        until((self._lab.home / "daemon.sock").exists)

    def free(self):
        """The limit ends with the processes that had it."""

    @staticmethod
    def _limit(size):
        return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}


@pytest.fixture(params=["tmpfs if allowed", "size limit"])
def disk(request, lab):
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m,mode=0700", "tmpfs", lab.home]
    if request.param == "size limit" or subprocess.run(mount, capture_output=True).returncode:
        yield SizeLimit(lab)
        return
    try:
        yield Tmpfs(lab)
        lab.cli("daemon", "stop")
        log = (lab.home / "daemon.log").read_bytes()
    finally:
        subprocess.run(["umount", "--lazy", lab.home], check=True)
    (lab.home / "daemon.log").write_bytes(log)


def test_a_full_disk_is_named_and_every_acknowledged_lease_outlasts_it(lab, disk):
    lab.configure(f"[pools.board]\ndevices = {[f'b{n}' for n in range(60)]}\n")
    acknowledged = {lab.lease("board", "--agent-id", "first")["lease"]["id"]}
    lab.cli("daemon", "stop")
    disk.start()

    with contextlib.suppress(*CONNECTION_ERRORS):
        for number in range(59):
            body = {"platform": "board", "requesterId": f"agent{number}"}
            reply = lab.http("POST", "/v1/lease-requests", body)
            if reply.status == 201:
                reply = lab.http("GET", f"/v1/lease-requests/{reply.json['request']['id']}?wait=5")
            if reply.status != 200:
                assert reply.error["code"] == "STORE_FAILED"
                break
            if lease := reply.json["request"].get("lease"):
                acknowledged.add(lease["id"])
        else:
            pytest.fail("every write succeeded")
    until(lambda: not lab.processes())

    argv = [SIMLEASE, "lease", "--platform", "board", "--detach"]
    done = subprocess.run(argv, env=lab.env, capture_output=True, text=True, **disk.options)
    error = Result(done.returncode, done.stdout, done.stderr).error
    assert error["code"] == "STORE_FAILED", error
    assert "simlease.db" in error["message"]
    assert "space" in error["hint"] or "room" in error["hint"]
    disk.free()
    assert lease_ids(lab) >= acknowledged
    assert lab.lease("board", "--agent-id", "last")["lease"]["id"] not in acknowledged


def overwrite(path, offset, size):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xa5" * size)


DAMAGE = {
    "emptied": lambda lab, path: path.write_bytes(b""),
    "removed": lambda lab, path: path.unlink(),
    "cut short": lambda lab, path: path.write_bytes(path.read_bytes()[:8192]),
    "header overwritten": lambda lab, path: overwrite(path, 0, 100),
    "pages overwritten": lambda lab, path: overwrite(path, 8192, 8192),
    "lease garbled": lambda lab, _: sql(lab, "UPDATE records SET value = '{' WHERE kind = 'lease'"),
    "token garbled": lambda lab, _: sql(lab, "UPDATE records SET value = '{' WHERE kind = 'token'"),
    "clock removed": lambda lab, _: sql(lab, "DELETE FROM counters"),
    "device removed": lambda lab, _: sql(lab, "DELETE FROM records WHERE kind = 'device'"),
    "fence removed": lambda lab, _: sql(lab, "DELETE FROM records WHERE kind = 'counter'"),
    "lease removed": lambda lab, _: sql(lab, "DELETE FROM records WHERE kind = 'lease'"),
}


def test_a_damaged_database_is_refused_and_a_backup_brings_its_lease_back(lab):
    rig = Rig(lab)
    lease = rig.take("A")
    lab.token("agent")
    lab.cli("daemon", "stop")
    backup = {path: path.read_bytes() for path in lab.home.glob("simlease.db*")}

    for name, damage in DAMAGE.items():
        damage(lab, lab.home / "simlease.db")
        error = lab.cli("lease", "--platform", "board", "--detach", "--no-wait").error
        assert error["code"] == "STORE_FAILED", (name, error)
        assert "backup" in error["hint"], (name, error)
        until(lambda: not lab.processes())
        for path in lab.home.glob("simlease.db*"):
            path.unlink()
        for path, content in backup.items():
            path.write_bytes(content)

    assert lease_ids(lab) == {lease["id"]}
    assert rig.record == ["begin start b1", "end start b1"]


def test_a_database_that_lost_its_write_ahead_log_is_not_taken_for_an_empty_one(lab):
    Rig(lab).take("A")
    lab.crash()
    (lab.home / "simlease.db-wal").unlink()

    error = lab.cli("lease", "--platform", "board", "--detach").error

    assert error["code"] == "STORE_FAILED"
    assert "damaged" in error["message"]


def test_a_database_of_schema_1_opens_with_all_that_it_held(lab):
    lab.configure("[pools.board]\ndevices = ['b1']\n")
    sql(lab, Path(__file__).with_name("schema_1.sql").read_text())

    assert lease_ids(lab) == {"live"}

    live = lease_of(lab, "live")
    assert (live["requesterId"], live["udid"], live["fence"]) == ("holder", "b1", 2)
    assert 0 < live["remainingMs"] <= live["ttlMs"]
    assert end_reason(lab, "over") == "released"
    assert waiters(lab) == ["waiter"]
    assert lab.http("GET", "/v1/identity", token=SCHEMA_1_TOKEN).json["role"] == "agent"
    events = lab.http("GET", "/v1/events").json["events"]
    started = [event for event in events if event["event"] != "capacity.changed"][-1]
    assert (started["event"], started["seq"]) == ("daemon.started", 13)
    waiting = lab.status()["waiting"][0]["id"]
    lab.cli("release", "live")
    granted = lab.http("GET", f"/v1/lease-requests/{waiting}/events").frames[-1][1]
    assert granted["lease"]["fence"] == 3


def test_a_database_of_a_newer_version_is_refused_and_left_as_it_is(lab):
    Rig(lab).take("A")
    lab.cli("daemon", "stop")
    sql(lab, f"PRAGMA user_version = {len(MIGRATIONS) + 1}")
    before = (lab.home / "simlease.db").read_bytes()

    error = lab.cli("status").error

    assert error["code"] == "STORE_FAILED"
    assert "newer version" in error["message"]
    assert (lab.home / "simlease.db").read_bytes() == before


def test_a_stranger_with_the_dead_daemons_pid_is_neither_believed_nor_signalled(lab):
    lease = Rig(lab).take("A")
    lab.crash()
    assert (lab.home / "daemon.sock").exists()

    with subprocess.Popen([shutil.which("sleep"), "300"], env={}) as child:
        try:
            stranger = identify(child.pid)
            sql(lab, f"UPDATE authority_claim SET pid = {child.pid}, expires_ms = 1 << 60")

            assert lab.cli("daemon", "status", "--json").json == {"status": "not-running"}
            assert lab.cli("daemon", "stop", "--json").json == {"status": "not-running"}
            started = lab.cli("daemon", "start", "--json").json
            assert started["pid"] != child.pid
            assert lease_ids(lab) == {lease["id"]}
            assert lab.events("daemon.took-over") == [{"previousPid": child.pid, "reason": "dead"}]
            assert lab.cli("daemon", "stop", "--json").json["pid"] == started["pid"]
            assert stranger.is_alive()
        finally:
            child.kill()
