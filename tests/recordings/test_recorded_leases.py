"""Recordings of scripted devices on one machine, through every way in and every ending."""

import contextlib
import os
import signal
import stat
import subprocess
import sys
from unittest import mock

import pytest
from mcp import Client, StdioServerParameters
from PIL import Image
from support.api import ask, take
from support.disks import in_mount_namespace, make_disk
from support.lab import SIMLEASE, Lab
from support.recordings import (
    BLUE,
    BOARDS,
    GREEN,
    RED,
    colour_of,
    file_of,
    finished,
    folder_of,
    listed,
    names_of,
    needs_ffmpeg,
    paint,
    scenes,
    team_token,
    until_a_frame_of,
    with_screens,
)
from support.waiting import until

import simlease

CONFIG = f"""{BOARDS}
[pools.blind]
devices = ["x1"]
[pools.hung]
devices = ["h1"]
screenshot = "sleep 600"
[pools.frail]
devices = ["f1"]
screenshot = "cat screen.png"
check = "! test -e broken"
[health]
probeIntervalMs = 200
maxRecoveryAttempts = 0
[teams.brief]
maxHoldMs = 300
"""
NO_FFMPEG = '[artifacts]\nffmpeg = "no-such-ffmpeg"\n'

TESTS = """
import pytest
pytestmark = pytest.mark.device("board")

@pytest.fixture
def bad_teardown():
    yield
    raise RuntimeError

def test_passes(device): ...
def test_fails(device): assert False
def test_fails_late(bad_teardown, device): ...

@pytest.mark.device("board", record=True)
def test_always(device): ...

@pytest.mark.device("board", record=False)
def test_never(device): assert False
"""


@pytest.fixture(scope="module")
def shared():
    with contextlib.closing(with_screens(Lab())) as lab:
        lab.configure(CONFIG + NO_FFMPEG)
        yield lab.start()


@pytest.fixture
def worker(shared):
    """Without ffmpeg, unless the test calls `reconfigure`."""
    until(lambda: not any("step" in device for device in shared.status()["devices"]))
    paint(shared, RED)
    yield shared
    shared.http("DELETE", "/v1/leases")
    for recording in shared.http("GET", "/v1/artifacts").json["recordings"]:
        assert shared.http("DELETE", f"/v1/artifacts/{recording['id']}").status == 204
    assert not list(shared.home.glob("artifacts.v1/*"))
    reconfigure(shared, NO_FFMPEG)


def reconfigure(lab, toml):
    lab.configure(CONFIG + toml)
    assert lab.http("POST", "/v1/reload", {}).status == 200


def release(lab, lease):
    assert lab.http("DELETE", f"/v1/leases/{lease['id']}").status == 202


def recorded(lab, token=None, **body):
    """A lease that has been recorded and has ended."""
    lease = take(lab, token, record=True, **body)
    if lease["platform"] == "board":
        until((folder_of(lab, lease) / "frames.newer").exists)
    release(lab, lease)
    finished(lab, lease["recordingId"])
    return lease


@needs_ffmpeg
@pytest.mark.outside
def test_a_video_has_true_times_and_every_size_and_nothing_of_the_next_holder(worker):
    reconfigure(worker, "")
    lease = take(worker, record=True)
    until_a_frame_of(worker, lease, RED)
    paint(worker, GREEN, (48, 101))
    until_a_frame_of(worker, lease, GREEN)
    paint(worker, RED)
    release(worker, lease)

    got = worker.cli("artifacts", "get", lease["id"], "saved").json["recording"]
    assert (names_of(got), got.get("notes")) == (["video.webm", "screenshot.jpg"], None)
    shown, facts = scenes((worker.root / "saved/video.webm").read_bytes())
    assert [colour for colour, _ in shown] == [RED, GREEN, RED]
    assert (facts["width"], facts["height"]) == (64, 100)
    length = (got["endedAt"] - got["startedAt"] - got.get("videoOffsetMs", 0)) / 1000
    assert shown[1][1] > 0.5  # A screenshot is taken once a second.
    assert length <= shown[2][1] <= float(facts["duration"]) < length + 2.5
    assert colour_of((worker.root / "saved/screenshot.jpg").read_bytes()) == RED
    until(lambda: colour_of((worker.home / "screen.png").read_bytes()) == BLUE)
    kept = folder_of(worker, lease)
    assert sorted(os.listdir(kept)) == ["recording.json", "screenshot.jpg", "video.webm"]
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (kept.parent, kept, *kept.iterdir())}
    assert modes == {0o700, 0o600}


def test_without_ffmpeg_the_rest_is_kept_and_doctor_says_so(worker):
    recording = finished(worker, recorded(worker)["id"])
    assert names_of(recording) == ["screenshot.jpg"]
    assert "no video. The worker has no program 'no-such-ffmpeg'" in recording["notes"][0]
    refusal = worker.http("GET", f"/v1/artifacts/{recording['id']}/video.webm").error
    assert (refusal["code"], refusal["hint"]) == ("UNKNOWN_FILE", recording["notes"][0])
    findings = worker.http("POST", "/v1/doctor", {}).json["findings"]
    assert [
        "agent-device's `record`" in f["message"] for f in findings if f["kind"] == "ffmpeg"
    ] == [True]


def test_a_hung_or_failing_ffmpeg_costs_only_the_video(worker):
    hung = worker.script("hung", f"echo $$ > {worker.home}/ffmpeg.pid; exec sleep 600")
    reconfigure(worker, f'[artifacts]\nffmpeg = "{hung}"\n')
    release(worker, first := take(worker, record=True, device="b1"))
    pid = int(until(lambda: worker.lines("ffmpeg.pid"))[0])
    assert os.getpriority(os.PRIO_PROCESS, pid) == 19
    release(worker, second := take(worker, record=True, device="b1"))
    refusal = worker.http("GET", f"/v1/artifacts/{second['id']}/screenshot.jpg").error
    assert (refusal["code"], worker.lines("ffmpeg.pid")) == ("RECORDING_UNFINISHED", [str(pid)])

    reconfigure(worker, f'[artifacts]\nffmpeg = "{hung}"\nencodeTimeoutMs = 100\n')
    assert worker.cli("artifacts", "remove", first["id"]).code == 0
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    assert "ffmpeg did not finish" in finished(worker, second["id"])["notes"][0]

    failing = worker.script("failing", "echo Unknown encoder >&2; exit 8")
    reconfigure(worker, f'[artifacts]\nffmpeg = "{failing}"\n')
    recording = finished(worker, recorded(worker)["id"])
    assert names_of(recording) == ["screenshot.jpg"]
    assert recording["notes"] == ["There is no video. ffmpeg exited with 8: Unknown encoder"]


@pytest.mark.parametrize(("platform", "why"), [("blind", "screenshot"), ("hung", "in time")])
def test_a_device_that_gives_no_picture_is_still_handed_over(worker, platform, why):
    recording = finished(worker, recorded(worker, platform=platform)["id"])
    assert (recording["files"], why in recording["notes"][0]) == ([], True), recording
    take(worker, platform=platform)


def test_every_ending_leaves_a_recording(worker):
    leases = {
        "expired": take(worker, record=True, ttlMs=300),
        "max-hold": take(worker, team_token(worker, "brief"), record=True),
        "device-lost": take(worker, record=True, platform="frail", requesterId="other"),
    }
    (worker.home / "broken").touch()
    for reason, lease in leases.items():
        recording = finished(worker, lease["id"])
        assert (recording["endReason"], names_of(recording)) == (reason, ["screenshot.jpg"])
    (worker.home / "broken").unlink()
    ids = {lease["recordingId"] for lease in leases.values()}
    for events in (["lease.granted"], ["lease.expired", "lease.released"]):
        assert ids <= {each.get("recordingId") for name in events for each in worker.events(name)}


def test_recorded_and_plain_leases_share_a_device_and_a_warm_kind(worker):
    made = "[pools.made]\nmax = 1\nmemoryBytes = 1\n"
    made += 'create = "true"\nreset = "true"\ndestroy = "true"\n'
    reconfigure(worker, f"{NO_FFMPEG}{made}[warmPool]\nlearn = true\n")
    release(worker, plain := take(worker, platform="made"))
    assert recorded(worker, platform="made")["deviceId"] == plain["deviceId"]
    kinds = [each["spec"] for each in worker.status()["warmPool"]["targets"]]
    assert ["record" in kind for kind in kinds if kind["platform"] == "made"] == [False]


def test_run_keeps_or_discards_and_does_not_eat_its_command(worker):
    def run(*words):
        return worker.cli("run", "--platform", "board", *words)

    kept = run("--record", "printenv", "SIMLEASE_LEASE_ID")
    assert f"simlease artifacts get {kept.stdout.strip()} " in kept.stderr
    passed = run("--record=on-failure", "--count", "2", "--", "true")
    assert (passed.code, "notice" in passed.stderr, listed(worker)) == (
        0,
        False,
        [kept.stdout.strip()],
    )
    failed = run("--record=on-failure", "--count", "2", "--", "false")
    assert (failed.code, failed.stderr.count("artifacts get"), len(listed(worker))) == (1, 2, 3)
    assert "--record=on-failure, with" in run("--record", "on-failure", "true").error["message"]
    assert worker.cli("lease", "--platform", "board", "--record=on-failure").code == 2

    flags = "--platform", "board", "--record=on-failure", "--ttl", "1s"
    job = worker.spawn("run", *flags, "--", "sh", "-c", "echo $SIMLEASE_LEASE_ID; exec sleep 60")
    lease_id = until(lambda: job.stdout.strip())
    job.send(signal.SIGKILL)
    assert finished(worker, lease_id)["endReason"] == "expired"


def test_get_overwrites_nothing_and_refuses_a_live_lease(worker):
    lease = take(worker, record=True)
    assert (
        worker.cli("artifacts", "get", lease["id"], "out").error["code"] == "RECORDING_UNFINISHED"
    )
    assert worker.http("DELETE", f"/v1/artifacts/{lease['id']}").status == 409
    release(worker, lease)
    (worker.root / "out").mkdir()
    (mine := worker.root / "out/screenshot.jpg").write_text("mine")
    assert "exists" in worker.cli("artifacts", "get", lease["id"], "out").error["message"]
    assert mine.read_text() == "mine"
    assert worker.cli("artifacts", "get", lease["id"], "out", "--overwrite").code == 0
    assert (colour_of(mine.read_bytes()), os.listdir(mine.parent)) == (RED, [mine.name])
    for name in ("recording.json", "..%2F..%2Fconfig.toml"):
        assert worker.http("GET", f"/v1/artifacts/{lease['id']}/{name}").status == 404


async def test_python_asks_for_a_recording(worker):
    with mock.patch.dict(os.environ, worker.env, clear=True):
        with simlease.lease("board", record=True) as device:
            assert device.recording_id
        paths = simlease.get_artifacts(device.lease_id, worker.root / "python")
        assert colour_of(paths["screenshot.jpg"].read_bytes()) == RED
        async with simlease.leases("board", count=2, record=True) as group:
            assert len({each.recording_id for each in group} - {None}) == 2
        with simlease.lease("board") as plain:
            assert plain.recording_id is None
        with pytest.raises(simlease.SimleaseError, match="record must be True or False"):
            simlease.lease("board", record="on-failure")


def test_lease_asks_for_a_recording(worker):
    lease = worker.lease("board", "--record")["lease"]
    assert worker.cli("release", lease["id"]).code == 0
    assert finished(worker, lease["id"])["id"] == lease["recordingId"]
    assert colour_of(file_of(worker, lease["id"], "screenshot.jpg")) == RED


async def test_mcp_asks_for_a_recording(worker):
    server = StdioServerParameters(command=SIMLEASE, args=["mcp"], env=worker.env, cwd=worker.root)
    async with Client(server, read_timeout_seconds=60) as agent:
        result = await agent.call_tool("lease_simulator", {"platform": "board", "record": True})
        [lease_id] = listed(worker)
        assert lease_id in result.content[0].text
    assert finished(worker, lease_id)["endReason"] == "released"
    assert colour_of(file_of(worker, lease_id, "screenshot.jpg")) == RED


@pytest.mark.parametrize(
    "xdist", [(), pytest.param(("-p", "xdist.plugin", "-n1"), marks=pytest.mark.outside)]
)
def test_pytest_keeps_the_recordings_of_failures_and_names_them(worker, tmp_path, xdist):
    (tmp_path / "test_it.py").write_text(TESTS)
    flags = "-p", "simlease", "--simlease-record=on-failure", "--junitxml=report.xml", *xdist
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *flags],
        env=worker.env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=120,
    )
    recordings = worker.http("GET", "/v1/artifacts").json["recordings"]
    kept = {each["label"].partition("::")[2]: each["leaseId"] for each in recordings}
    assert sorted(kept) == ["test_always", "test_fails", "test_fails_late"], done.stdout
    for test, lease_id in kept.items():
        assert (f"simlease artifacts get {lease_id}" in done.stdout) == (test != "test_always")
        assert f'"simlease_recording" value="{lease_id}"' in (tmp_path / "report.xml").read_text()


def test_only_the_team_and_operators_reach_a_recording(worker):
    ana, bo, rival = (team_token(worker, team) for team in ("web", "web", "ios"))
    lease, own = recorded(worker, ana), recorded(worker)
    path = f"/v1/artifacts/{lease['recordingId']}"
    assert listed(worker, bo) == [lease["id"]]
    assert listed(worker, worker.token("operator")) == [own["id"], lease["id"]]
    assert file_of(worker, lease["id"], "screenshot.jpg", bo)
    assert listed(worker, rival) == listed(worker, worker.token("agent")) == []
    for token, status in ((rival, 404), (worker.token("viewer"), 403)):
        for method, target in (("GET", path), ("GET", f"{path}/screenshot.jpg"), ("DELETE", path)):
            assert worker.http(method, target, token=token).status == status


def test_an_id_that_is_used_again_has_a_recording_for_each_lease(worker):
    reconfigure(worker, f"{NO_FFMPEG}[lease]\nendedIdRetentionMs = 100\n")
    first = recorded(worker, leaseId="nightly")
    until(lambda: ask(worker, leaseId="nightly", record=True).status == 201)
    until(lambda: worker.http("GET", "/v1/leases/nightly").status == 200)
    until(lambda: not any("step" in device for device in worker.status()["devices"]))
    paint(worker, GREEN)
    release(worker, first)
    assert finished(worker, "nightly")["id"] != first["recordingId"]
    assert colour_of(file_of(worker, "nightly", "screenshot.jpg")) == GREEN
    assert colour_of(file_of(worker, first["recordingId"], "screenshot.jpg")) == RED
    assert len(worker.cli("artifacts", "list", "nightly").json["recordings"]) == 2


def test_a_reload_applies_the_limits_on_size_and_age(worker):
    leases = []
    for _ in range(3):
        lease = take(worker, record=True)
        Image.effect_noise((1000, 1000), 80).save(worker.home / "screen.png", compress_level=0)
        release(worker, lease)
        assert 350_000 < finished(worker, lease["id"])["files"][0]["size"] < 1_000_000
        until(lambda: not any("step" in device for device in worker.status()["devices"]))
        leases.append(lease["id"])
    reconfigure(worker, f'{NO_FFMPEG}maxTotalBytes = "1MiB"\n')
    until(lambda: listed(worker) == leases[2:])
    reconfigure(worker, f'{NO_FFMPEG}retentionMs = "1s"\n')
    until(lambda: not list(worker.home.glob("artifacts.v1/*")))
    until(lambda: worker.events("recording.removed")[-1]["leaseId"] == leases[2])
    assert [each["reason"] for each in worker.events("recording.removed")[-3:]] == [
        "size",
        "size",
        "age",
    ]


@needs_ffmpeg
@pytest.mark.outside
def test_a_recording_goes_on_after_a_crash_and_is_finished_after_another(worker):
    reconfigure(worker, "")
    lease = take(worker, record=True)
    until_a_frame_of(worker, lease, RED)
    worker.crash()
    with (folder_of(worker, lease) / "frames.newer").open("ab") as frames:
        frames.write(b"\xff\xff\0\0" + bytes(20))  # Half a frame.
    paint(worker, GREEN)
    worker.start()
    until_a_frame_of(worker, lease, GREEN)

    hung = worker.script("hung", f"touch {worker.home}/encoding; exec sleep 600")
    reconfigure(worker, f'[artifacts]\nffmpeg = "{hung}"\n')
    release(worker, lease)
    until((worker.home / "encoding").exists)
    worker.crash()
    worker.configure(CONFIG)
    recording = finished(worker.start(), lease["id"])
    assert (recording["endReason"], len(recording["notes"])) == ("released", 1)
    assert "daemon was not running" in recording["notes"][0]
    shown, _ = scenes(file_of(worker, lease["id"], "video.webm"))
    assert [colour for colour, _ in shown] == [RED, GREEN]
    worker.crash()
    assert finished(worker.start(), lease["id"]) == recording


@in_mount_namespace
def test_a_full_disk_costs_the_recording_and_not_the_lease():
    with contextlib.closing(with_screens(Lab())) as lab:
        lab.configure(BOARDS)
        (folder := lab.home / "artifacts.v1").mkdir()
        with make_disk(folder, megabytes=1) as disk:
            disk.fill()
            lease = take(lab.start(), record=True)
            path = f"/v1/artifacts/{lease['id']}"
            assert (
                "nearly full"
                in until(lambda: lab.http("GET", path).json["recording"].get("notes"))[0]
            )
            assert lab.http("POST", f"/v1/leases/{lease['id']}/renew", {}).status == 200
            release(lab, lease)
            assert finished(lab, lease["id"])["files"] == []
            take(lab, record=True, device=lease["udid"])
