"""The front's rules, leases and transfers, through a real gateway and worker."""

import contextlib
import hashlib
import re
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support.agent_device_fleet import (
    HostingFleet,
    address_of,
    assert_ended_by_host,
    assert_try_again,
    renewed_at,
)
from support.agent_device_wire import Session
from support.fleet import lease_ids
from support.rig import end_reason, lease_of
from support.waiting import until

pytestmark = pytest.mark.outside

PICKS = "refused: simlease picks the device"
HOLD_MS = 2_500
TEAMS = "[teams.brief]\nmaxHoldMs = '4m'\n[teams.briefer]\nmaxHoldMs = '1s'\n"


@pytest.fixture(scope="module")
def fleet():
    with contextlib.closing(HostingFleet()) as fleet:
        yield fleet.start(f"[agentDevice]\nholdMs = {HOLD_MS}\n{TEAMS}")


@pytest.fixture(scope="module")
def worker(fleet):
    return fleet.host()


@pytest.fixture(scope="module")
def session(fleet, worker):
    """Shared by the tests that leave it open."""
    return fleet.opened(worker)


@pytest.fixture(autouse=True)
def _unscripted(worker, session):
    worker.stand_in.reset()


def start_allocate(session):
    session.rpc("agent_device.lease.allocate", {"leaseId": session.id, "platform": "android"})


def script(text, name="a.ad"):
    return {"entry": name, "files": {name: text}}


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        (["snapshot"], {"serial": "emulator-1"}, PICKS),
        (["snapshot"], {"udid": "another"}, PICKS),
        (["snapshot"], {"device": "Pixel Tablet"}, PICKS),
        (["snapshot"], {"platform": "ios"}, PICKS),
        (["snapshot"], {"target": "tv"}, PICKS),
        (["snapshot"], {"deviceKey": "android:mobile:another"}, PICKS),
        (["snapshot"], {"iosSimulatorDeviceSet": "/sets/a"}, PICKS),
        (["snapshot"], {"androidDeviceAllowlist": "a,b"}, PICKS),
        (["open", "app"], {"saveScript": "/a.ad"}, "refused: saveScript names a path"),
        (["install", "app", "/a.apk"], {}, "refused: the app names a path"),
        (["install_source"], {"installSource": {"kind": "path"}}, "refused: installSource"),
        (["open", " FI\tLE:///a"], {}, "refused: that URL"),
        (["open", "app"], {"launchUrl": "view-source:file:///a"}, "refused: that URL"),
        (["shutdown"], {}, "refused: simlease does not pass on"),
        (["replay"], {"replayScriptSource": script("open app --serial other")}, PICKS),
        (["replay"], {"replayScriptSource": script('open "\\u0066ile:///a"')}, "refused: that URL"),
        (["test"], {"replayScriptSources": [script("env A=fi\nopen ${A}le:a")]}, "refused: that"),
    ],
)
def test_a_refusal_holds_alone_and_in_a_batch(worker, session, command, flags, message):
    assert session.command(*command, flags=flags).refusal["message"].startswith(message)
    steps = [
        {"command": "back"},
        {"command": command[0], "positionals": command[1:], "flags": flags},
    ]
    refusal = session.command("batch", flags={"batchSteps": steps}).refusal
    assert refusal["message"].startswith("refused: ")
    assert refusal["hint"]
    assert worker.stand_in.keys() == []


def test_the_leases_own_device_may_be_named_and_the_token_reaches_no_daemon(worker, session):
    own = {"serial": address_of(worker, session), "device": "pixel_8", "target": "mobile"}
    assert session.command("snapshot", flags=own).data
    source = script('env U=https://a.test\nopen app ${U}/x --relaunch\nfill @e1 "profile: x"')
    assert session.command("replay", flags={"replayScriptSource": source}).data
    assert worker.stand_in.keys() == ["snapshot", "replay"]
    assert session.token not in repr(worker.stand_in.received())


def test_other_routes_methods_and_bodies_reach_no_daemon(worker, session):
    for path in ("/admin/leases", "/artifacts/..", "/artifacts/%2e%2e", "/rpc", "/upload"):
        assert (session.download(path).status, session.download(path).json["ok"]) == (404, False)
    assert "is not served" in session.rpc("agent_device.install_from_source", {}).refusal["message"]
    for body in (b"", b"[]", b"{", b"\xff", b"[" * 50_000, b'{"jsonrpc":"2.0","method":"a"}'):
        assert session.http("POST", "/rpc", body).refusal["code"] == "INVALID_ARGS"
    deep = {}
    for _ in range(20):
        deep = {"a": deep}
    assert "nested" in session.command("snapshot", flags=deep).refusal["message"]
    assert session.command("type", "a" * (1 << 20)).status == 413
    assert session.command("open", 7).refusal["code"] == "INVALID_ARGS"
    assert "open" in session.command("snapshot", leased=False).refusal["hint"]
    assert worker.stand_in.keys() == []


def test_only_an_agent_token_gets_past_health(fleet):
    for token, status in (("slk_unknown", 401), (fleet.gateway.token("operator"), 403)):
        session = fleet.session(token)
        assert session.http("GET", "/health").json["rpcProtocolVersion"] == 2
        answer = session.allocate()
        assert (answer.status, answer.refusal["code"]) == (status, "UNAUTHORIZED")
        assert session.download("/artifacts/a").json["code"] == "UNAUTHORIZED"


def test_an_allocate_chooses_its_device_and_a_repeated_one_is_reused(fleet, worker):
    session = fleet.session()
    with fleet.granting(worker):
        assert session.allocate(device="Nokia").refusal["code"] == "DEVICE_NOT_FOUND"
        assert session.allocate(osVersion="3").reason == "RUNTIME_MISSING"
        assert session.allocate(serial="emulator-5554").refusal["message"] == PICKS
        assert "--platform" in session.allocate(platform="linux").refusal["hint"]
        asked = {"target": "tv", "osVersion": "34", "imageTag": "android-tv", "ttlMs": 10**10}
        first, again = session.allocate(**asked).data, session.allocate(**asked).data
    assert (first["reused"], again["reused"]) == (False, True)
    lease = lease_of(worker, session.id)
    assert first["lease"]["device"]["model"] == lease["device"] == "Television (1080p)"
    assert (lease["requesterId"], lease["ttlMs"]) == (session.id, 4 * 3_600_000)
    assert [session.release().data["released"] for _ in range(2)] == [True, False]
    assert_ended_by_host(session.allocate())


def test_a_hang_up_cancels_the_wait_or_gives_the_grant_back(fleet, worker):
    queued = fleet.session()
    with fleet.granting(worker), queued.never_reading():
        fleet.cut(worker)
        start_allocate(queued)
        until(lambda: fleet.gateway.status()["queueDepth"] == 1, timeout=10)
    until(lambda: fleet.gateway.status()["queueDepth"] == 0, timeout=10)
    assert [each["reason"] for each in fleet.gateway.events("lease.rejected")][-1] == "cancelled"
    fleet.restore(worker)

    granted = fleet.session()
    with fleet.granting(worker), worker.stand_in.blocking("lease.allocate"):
        with granted.never_reading():
            start_allocate(granted)
            until(lambda: worker.stand_in.received("lease.allocate"))
        assert until(lambda: end_reason(worker, granted.id)) == "released"


def test_an_allocate_that_the_daemon_refuses_keeps_no_device(worker):
    session = Session(worker.url, worker.token("agent"))
    worker.stand_in.script("lease.allocate", error={"code": "DEVICE_IN_USE", "message": "Taken."})
    assert session.allocate().refusal["message"] == "Taken."
    assert until(lambda: end_reason(worker, session.id)) == "released"


def test_a_request_is_held_for_its_worker_but_not_for_ever(fleet, worker, session):
    fleet.cut(worker)
    with ThreadPoolExecutor() as threads:
        session.streamed = None
        held = threads.submit(session.command, "snapshot")
        until(lambda: session.streamed is not None)
        assert fleet.view(worker)["connection"] == "disconnected"
        assert not held.done()
        fleet.restore(worker)
        assert held.result().data
    fleet.cut(worker)
    assert_try_again(session.command("back"))
    fleet.restore(worker)
    assert worker.stand_in.keys() == ["snapshot"]


def test_progress_arrives_as_it_is_made_and_a_running_command_renews(worker, session):
    assert session.heartbeat(ttlMs=3_000).data
    with ThreadPoolExecutor() as threads, worker.stand_in.blocking("wait", progress=["one"]):
        running = threads.submit(session.command, "wait", stream=True)
        until(lambda: b"one" in session.streamed)
        for _ in range(2):
            renewed = renewed_at(worker, session)
            until(lambda: renewed_at(worker, session) > renewed)  # noqa: B023
    assert (running.result().progress, running.result().data["command"]) == (["one"], "wait")
    assert session.heartbeat().data


def test_the_open_of_an_old_cli_is_told_that_it_is_too_old(fleet):
    session = fleet.session()
    # What `open` sends first in agent-device 0.21.5, which then says "No devices found".
    flags = {"daemonBaseUrl": fleet.url, "leaseProvider": "proxy", "platform": "android"}
    params = {"session": "work", "command": "devices", "positionals": [], "flags": flags}
    look_up = {"jsonrpc": "2.0", "id": "1", "method": "agent_device.command", "params": params}
    refusal = session.http("POST", "/rpc", look_up).refusal
    assert "too old" in refusal["message"]
    assert "npm install -g agent-device@" in refusal["hint"]

    current = {"x-agent-device-instance": session.http("GET", "/health").json["instanceId"]}
    assert session.http("POST", "/rpc", look_up, current).data == {"devices": []}
    assert session.devices(daemonBaseUrl=fleet.url).data == {"devices": []}


def test_an_upload_is_resumed_at_the_public_address(worker, session):
    content = b"0123456789" * 1000
    preflight = session.preflight(content)
    assert worker.stand_in.daemons()[0]["token"].encode() not in preflight.body
    cut = session.put(preflight, content[:4000])
    assert (cut.status, cut.headers["x-upload-offset"]) == (308, "4000")
    rest = {"content-range": "bytes 4000-9999/10000"}
    assert session.put(preflight, content[4000:], rest).status == 200
    uploaded = {"uploadedArtifactId": session.finalize(preflight).json["uploadId"]}
    installed = session.command("install", "app", "app.apk", meta=uploaded).data
    assert installed["uploaded"]["sha256"] == hashlib.sha256(content).hexdigest()

    asked = {"sha256": "a", "sizeBytes": 1}
    proxy = {"x-forwarded-proto": "https", "x-forwarded-host": "devices.test"}
    url = session.file_call("POST", "/upload/preflight", asked, proxy).json["upload"]["url"]
    assert url.startswith("https://devices.test/v1/agent-device/upload/direct/")
    huge = session.file_call("POST", "/upload/preflight", asked | {"sizeBytes": (2 << 30) + 1})
    assert (huge.status, huge.json["error"]) == (413, "The body is over the limit of 2 GiB.")


def test_large_transfers_and_replies_pass_in_bounded_memory(fleet, worker, session):
    size, gateway = 128 << 20, psutil.Process(fleet.gateway.daemon.pid)
    before = peak = gateway.memory_info().rss

    def content():
        nonlocal peak
        for _ in range(size >> 20):
            peak = max(peak, gateway.memory_info().rss)
            yield bytes(1 << 20)

    uploaded = {
        "uploadedArtifactId": session.file_call("POST", "/upload", content()).json["uploadId"]
    }
    worker.stand_in.script("install", artifact=size)
    data = session.command("install", meta=uploaded).data
    assert data["uploaded"]["sizeBytes"] == size
    download = session.download(f"/artifacts/{data['artifacts'][0]['artifactId']}")
    assert (len(download.body), download.headers["content-type"]) == (size, "image/png")
    assert max(peak, gateway.memory_info().rss) - before < size // 2

    worker.stand_in.script("snapshot", data={"nodes": "n" * (9 << 20)})
    for stream in (False, True):
        assert len(session.command("snapshot", stream=stream).data["nodes"]) == 9 << 20


def test_close_releases_before_it_answers_also_in_a_stream_that_fails(fleet, worker):
    plain, failing = fleet.opened(worker), fleet.opened(worker)
    assert plain.command("close").data["endedLeases"]
    assert end_reason(worker, plain.id) == "released"

    error = {"code": "SESSION_NOT_FOUND", "message": "No session."}
    worker.stand_in.script("close", error=error)
    assert failing.command("close", stream=True).refusal["code"] == "SESSION_NOT_FOUND"
    assert failing.id in lease_ids(worker)
    error["details"] = {"endedLeases": [{"leaseId": failing.id}]}
    worker.stand_in.script("close", error=error, progress=["closing"])
    assert failing.command("close", stream=True).progress == ["closing"]
    assert end_reason(worker, failing.id) == "released"
    assert "agent-device connect --force" in failing.heartbeat().refusal["hint"]


def test_after_close_only_its_artifacts_are_served_and_not_for_long(fleet, worker):
    prompt, slow = fleet.opened(worker), fleet.opened(worker)
    worker.stand_in.script("close", artifact=10)
    assert slow.command("close").data["artifacts"]
    [artifact] = prompt.command("close").data["artifacts"]
    assert_ended_by_host(prompt.command("snapshot"))
    assert prompt.upload().status == 401
    assert prompt.download(f"/artifacts/{artifact['artifactId']}").body == b"a" * 10
    assert until(lambda: end_reason(worker, prompt.id)) == "released"
    assert slow.id in lease_ids(worker)
    assert until(lambda: end_reason(worker, slow.id)) == "released"


def test_a_sharded_test_deals_its_scripts_among_the_tokens_devices(fleet, worker, session):
    second = fleet.opened(worker, session.token)
    addresses = [address_of(worker, each) for each in (second, session)]
    scripts = [script("back", f"{n}.ad") for n in range(3)]
    artifacts = second.command("screenshot").data["artifacts"]
    worker.stand_in.script("test", data={"tests": [{"status": "passed"}], "artifacts": artifacts})

    def run(**flags):
        return session.command(
            "test", ".", flags={"replayScriptSources": scripts, **flags}, stream=True
        )

    assert run(shardAll=3).refusal["code"] == "DEVICE_NOT_FOUND"
    assert run(shardAll=1, device="emulator-1").refusal["message"] == PICKS
    suite = run(shardSplit=2, device=",".join(addresses)).data
    shares = {
        each.params["flags"]["serial"]: each.params for each in worker.stand_in.received("test")
    }
    assert [shares[a]["flags"]["replayScriptSources"] for a in addresses] == [
        scripts[::2],
        scripts[1:2],
    ]
    assert [shares[a]["meta"]["deviceKey"] for a in addresses] == [
        second.device_key,
        session.device_key,
    ]
    assert (suite["passed"], [test["deviceId"] for test in suite["tests"]]) == (2, addresses)
    paths = [f"/artifacts/{artifact['artifactId']}" for artifact in suite["artifacts"]]
    assert fleet.session().download(paths[0]).status == 403
    assert [session.download(path).status for path in paths] == [200, 404]
    assert second.release().data["released"]


def token_of(fleet, team):
    asked = {"role": "agent", "label": "checkout agent", "team": team}
    return fleet.gateway.http("POST", "/v1/tokens", asked).json["secret"]


def test_a_lease_has_its_tokens_label_and_its_replies_warn_of_max_hold(fleet, worker, session):
    limited = fleet.opened(worker, token_of(fleet, "brief"))
    assert lease_of(worker, limited.id)["label"] == "checkout agent"
    for stream in (False, True):
        [warning] = limited.command("snapshot", stream=stream).data["warnings"]
        assert re.search("ends this lease in [34]m", warning)
    assert "warnings" not in session.command("snapshot").data
    assert limited.release().data["released"]


def test_the_end_by_max_hold_is_explained(fleet, worker):
    limited = fleet.session(token_of(fleet, "briefer"))
    with fleet.granting(worker):
        limited.allocate()
    until(lambda: limited.id not in lease_ids(fleet.gateway))
    ended = limited.command("snapshot")
    assert_ended_by_host(ended)
    assert "(max-hold)" in ended.refusal["message"]
    assert ended.refusal["hint"].startswith("It was held for as long as maxHoldMs allows.")
