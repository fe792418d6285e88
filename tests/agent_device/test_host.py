"""The host by itself, with a real ledger and the stand-in daemon."""

import asyncio
import contextlib
import hashlib
import json
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from support.agent_device_stand_in import StandIn
from support.waiting import eventually

from simlease.agent_device.host.daemons import AgentDeviceHost
from simlease.agent_device.host.translation import Swapper
from simlease.config.settings import AgentDevice
from simlease.contract.errors import SimleaseError
from simlease.contract.hosting import HostCall, HostedDevice
from simlease.contract.messages import Blob
from simlease.system.ledger import Ledger

LEASE = "ab" * 16
EMULATOR = {"ANDROID_SERIAL": "emulator-5580", "ANDROID_ADB_SERVER_PORT": "5999"}
YEAR_MS = 365 * 86_400_000


class Bench:
    def __init__(self, folder):
        self.home, self.stand_in = folder / "home", StandIn(folder / "agent-device")
        self.node = self.stand_in.folder / "node"
        self.scope = Ledger(self.home / "processes").scope("lease-7")
        self.died = asyncio.Event()
        self.daemon = None

    def host(self, **settings):
        found = {"node": str(self.node), "packages": str(self.stand_in.folder)}
        return AgentDeviceHost(AgentDevice(**found | settings), self.home, lambda: Path("/sdk"))

    def open(self, platform="android", environment=EMULATOR, address=None):
        lease = SimpleNamespace(id=LEASE, fence=7, platform=platform, udid="x", ttl_ms=5_000)
        held = HostedDevice(lease, SimpleNamespace(address=address), environment)
        self.daemon = self.host().open(held, self.scope, self.died.set)

    def start(self, method, path, body=None, **more):
        return self.daemon.call(HostCall(id=LEASE, method=method, path=path, **more), body)

    def start_rpc(self, method, **params):
        params = {"session": "mine", "tenantId": "proxy", "leaseId": LEASE} | params
        rpc = {"jsonrpc": "2.0", "id": 1, "method": f"agent_device.{method}", "params": params}
        return self.start("POST", "/rpc", rpc=rpc)

    def start_command(self, name, flags=(), **meta):
        meta |= {"leaseId": LEASE, "deviceKey": self.key}
        return self.start_rpc("command", command=name, flags=dict(flags), meta=meta, token="theirs")

    async def allocate(self, **params):
        reply = await whole(self.start_rpc("lease.allocate", **params))
        self.key = reply.json["result"]["data"]["lease"]["deviceKey"]
        return reply.json["result"]["data"]["lease"]

    @property
    def started(self):
        [daemon] = self.stand_in.daemons()
        return SimpleNamespace(**daemon)

    def connections(self):
        found = psutil.Process().net_connections()
        return [c.laddr for c in found if c.raddr and c.raddr.port == self.started.httpPort]


@pytest.fixture
async def bench(tmp_path):
    bench = Bench(tmp_path)
    bench.open()
    yield bench
    await bench.daemon.close()


async def whole(reply):
    head, *chunks = [item async for item in reply]
    assert head.whole is None or not chunks
    body = head.whole or b"".join(chunks)
    assert head.size in (None, len(body))
    is_json = head.headers.get("content-type") == "application/json"
    return SimpleNamespace(**head._asdict(), body=body, json=is_json and json.loads(body))


def blob(*chunks):
    async def give():
        for chunk in chunks:
            if isinstance(chunk, Exception):
                raise chunk
            yield chunk

    return Blob(give())


async def test_the_first_calls_share_one_start_even_if_one_of_them_hangs_up(bench):
    assert not bench.home.exists()
    calls = [asyncio.create_task(whole(bench.start("GET", "/health"))) for _ in range(3)]
    await eventually(bench.scope.spawned)
    calls.pop(0).cancel()
    assert [reply.status for reply in await asyncio.gather(*calls)] == [200, 200]
    assert len(bench.stand_in.daemons()) == 1


@pytest.mark.parametrize(
    ("platform", "given", "selector", "variables"),
    [
        (
            "android",
            EMULATOR,
            {"serial": "emulator-5580"},
            EMULATOR | {"ANDROID_DEVICE_ALLOWLIST": "emulator-5580", "ANDROID_HOME": "/sdk"},
        ),
        (
            "ios",
            {"SIMLEASE_DEVICE_UDID": "U-1", "SIMLEASE_IOS_DEVICE_SET": "/set"},
            {"udid": "U-1"},
            {"IOS_SIMULATOR_DEVICE_SET": "/set", "IOS_RUNNER_DETACH": "0"},
        ),
        (
            "ios",
            {
                "SIMLEASE_DEVICE_UDID": "U-1",
                "SIMLEASE_IOS_DEVICE_SET": "/Users/me/Library/Developer/CoreSimulator/Devices",
            },
            {"udid": "U-1"},
            {"IOS_SIMULATOR_DEVICE_SET": None},
        ),
        ("ios", {"SIMLEASE_DEVICE_UDID": "PHONE"}, {"udid": "PHONE"}, {}),
        ("web", {}, {}, {"AGENT_BROWSER_CDP": "9333"}),
    ],
)
async def test_a_daemon_is_confined_to_its_device(bench, platform, given, selector, variables):
    bench.open(platform, given, "http://127.0.0.1:9333")
    other = {"serial": "other", "udid": "other", "device": "Other", "osVersion": "1"}
    await bench.allocate(**other)
    steps = [{"command": "snapshot", "flags": other}, {"command": "back"}]
    await whole(bench.start_command("batch", other | {"batchSteps": steps}))

    allocate, batch = (request.params for request in bench.stand_in.received())
    for chosen in (allocate, batch["flags"], *(s["flags"] for s in batch["flags"]["batchSteps"])):
        assert {name: chosen[name] for name in other if name in chosen} == selector
        assert chosen["platform"] == platform
    environment = {
        name.removeprefix("AGENT_DEVICE_"): value
        for name, value in bench.started.environment.items()
    }
    assert {name: environment.get(name) for name in variables} == variables
    policy = json.loads(Path(environment["DAEMON_POLICY"]).read_text())
    assert policy["devices"]["allow"] == [selector or {"udid": "agent-browser-chrome"}]


async def test_a_suite_is_not_filtered_by_a_platform_that_its_caller_did_not_name(bench):
    await bench.allocate()
    await whole(bench.start_command("test"))
    [request] = bench.stand_in.received("test")
    assert request.params["flags"] == {"serial": "emulator-5580", "tenant": LEASE}


async def test_a_daemon_gets_none_of_the_workers_credentials(bench, monkeypatch):
    for name in ("SIMLEASE_TOKEN", "AWS_SECRET_ACCESS_KEY", "AGENT_DEVICE_DAEMON_BASE_URL"):
        monkeypatch.setenv(name, "secret")
    await bench.allocate()
    assert "secret" not in bench.started.environment.values()


async def test_the_daemons_lease_never_expires_but_the_caller_sees_simleases_ttl(bench):
    lease = await bench.allocate(ttlMs=300_000)
    await whole(bench.start_rpc("lease.heartbeat", deviceKey=bench.key, ttlMs=5_000))
    assert [r.params["ttlMs"] > YEAR_MS for r in bench.stand_in.received()] == [True, True]
    assert (lease["expiresAt"] - lease["heartbeatAt"], lease["tenantId"]) == (5_000, "proxy")


async def test_the_token_tenant_and_session_are_the_hosts_own(bench):
    await bench.allocate()
    await whole(bench.start_command("snapshot", {"session": "mine", "tenant": "proxy"}))
    [request] = bench.stand_in.received("snapshot")
    params, token = request.params, bench.started.token
    assert (params["token"], request.headers["authorization"]) == (token, f"Bearer {token}")
    assert (params["meta"]["tenantId"], params["flags"]["tenant"]) == (LEASE, LEASE)
    assert (params["session"], params["flags"]["session"]) == ("s", "s")


@pytest.mark.parametrize("meta", [{}, {"requestProgress": "command"}])
async def test_no_reply_shows_the_token(bench, meta):
    await bench.allocate()
    token = bench.started.token
    bench.stand_in.script("snapshot", progress=[token], data={"text": f"x{token}" * 50_000})
    reply = await whole(bench.start_command("snapshot", **meta))
    assert token.encode() not in reply.body
    assert reply.body.count(b"x" + b"*" * len(token)) == 50_000


def test_a_swap_is_made_wherever_the_stream_is_cut():
    text = b'a TOKEN "long name" TOKENTOKEN\nTOK "long name"'
    for size in range(1, len(text)):
        swapper = Swapper([(b"TOKEN", b"*****"), (b'"long name"', b"n")])
        parts = [swapper.feed(text[at : at + size], last=False) for at in range(0, len(text), size)]
        assert b"".join(parts) + swapper.feed(b"", last=True) == b"a ***** n **********\nTOK n"


async def test_an_upload_is_resumed_at_a_path_that_carries_no_token(bench):
    asked = json.dumps({"sha256": "x", "sizeBytes": 6}).encode()
    upload = (await whole(bench.start("POST", "/upload/preflight", blob(asked)))).json["upload"]
    assert upload["url"].startswith("/upload/direct/")
    assert upload["headers"] == {"content-type": "application/octet-stream"}

    half = await whole(bench.start("PUT", upload["url"], blob(b"ab", b"", b"c")))
    assert (half.status, half.headers["x-upload-offset"]) == (308, "3")
    headers = {"Content-Range": "bytes 3-5/6", "authorization": "Bearer theirs", "cookie": "c"}
    rest = await whole(bench.start("PUT", upload["url"], blob(b"def"), headers=headers))
    assert rest.status == 200
    assert "cookie" not in bench.stand_in.received()[-1].headers


async def test_a_large_upload_arrives_whole(bench):
    await bench.allocate()
    chunks = [os.urandom(1 << 20) for _ in range(4)] * 8
    upload_id = (await whole(bench.start("POST", "/upload", blob(*chunks)))).json["uploadId"]
    reply = await whole(bench.start_command("install", uploadedArtifactId=upload_id))
    digest = hashlib.sha256(b"".join(chunks)).hexdigest()
    assert reply.json["result"]["data"]["uploaded"] == {"sizeBytes": 32 << 20, "sha256": digest}


async def test_an_upload_is_read_no_faster_than_the_daemon_takes_it(bench):
    await bench.allocate()
    taken, closed = [], asyncio.Event()

    async def endless():
        try:
            while len(taken) < 1_000:
                taken.append(1)
                yield bytes(1 << 20)
        finally:
            closed.set()

    os.kill(bench.started.pid, signal.SIGSTOP)
    try:
        call = asyncio.create_task(whole(bench.start("POST", "/upload", Blob(endless()))))
        await eventually(lambda: taken)
        assert len(taken) < 32
        call.cancel()
        await asyncio.wait([call])
        assert closed.is_set()
    finally:
        os.kill(bench.started.pid, signal.SIGCONT)


async def test_an_upload_whose_source_fails_is_cut_and_not_completed(bench):
    with pytest.raises(SimleaseError, match="too much"):
        await whole(bench.start("POST", "/upload", blob(b"a", SimleaseError("X", "too much"))))
    await eventually(lambda: not bench.connections())


async def test_a_download_waits_for_its_reader(bench):
    await bench.allocate()
    bench.stand_in.script("screenshot", artifact=64 << 20)
    [artifact] = (await whole(bench.start_command("screenshot"))).json["result"]["data"][
        "artifacts"
    ]
    reply = bench.start("GET", f"/artifacts/{artifact['artifactId']}")
    assert (await anext(reply)).size == 64 << 20
    for _ in range(300):  # Time enough for an eager relay to take it all.
        listed = await whole(bench.start("GET", "/artifacts"))
    assert listed.json["artifacts"]
    sizes = [len(chunk) async for chunk in reply]
    assert (sum(sizes), max(sizes) < 1 << 20) == (64 << 20, True)


async def test_calls_share_a_connection_until_a_caller_hangs_up(bench):
    await bench.allocate()
    before = bench.connections()
    with bench.stand_in.blocking("wait", progress=["waiting"]):
        async with contextlib.aclosing(bench.start_command("wait", requestProgress="x")) as reply:
            assert (await anext(reply)).status == 200
            assert b"waiting" in await anext(reply)
            assert len(before) == 1
            assert bench.connections() == before
        await eventually(lambda: not bench.connections())
    assert (await whole(bench.start_command("snapshot"))).json["result"]["ok"]
    assert bench.stand_in.keys() == ["lease.allocate", "wait", "snapshot"]


async def test_a_request_whose_connection_drops_is_not_sent_again(bench):
    await bench.allocate()
    bench.stand_in.script("click", error={})  # With no message, the handler fails unanswered.
    with pytest.raises(SimleaseError, match="may have run") as raised:
        await whole(bench.start_command("click"))
    assert (raised.value.code, bench.died.is_set()) == ("TOOL_FAILED", False)
    assert len(bench.stand_in.received("click")) == 1


@pytest.mark.parametrize(
    "call",
    [
        {"method": "GET", "path": "/admin/leases"},
        {"method": "GET", "path": "/artifacts/.."},
        {"method": "GET", "path": "/artifacts/a HTTP/1.1\r\n"},
        {"method": "POST", "path": "/rpc"},
        {"method": "POST", "path": "/rpc", "rpc": {"method": "agent_device.install_from_source"}},
        {"method": "POST", "path": "/upload", "headers": {"x-artifact-filename": "a\r\nb: c"}},
    ],
)
async def test_a_request_outside_the_protocol_reaches_no_daemon(bench, call):
    with pytest.raises(SimleaseError) as raised:
        await whole(bench.start(**call))
    assert (raised.value.code, bench.stand_in.received()) == ("BAD_REQUEST", [])


async def test_a_daemon_that_dies_is_reported_with_no_call_running(bench):
    await bench.allocate()
    os.kill(bench.started.pid, signal.SIGKILL)
    await eventually(bench.died.is_set)


async def test_a_daemon_that_will_not_start_is_explained_by_its_log(bench):
    bench.node.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && exec echo v24.0.0\necho "bad policy" >&2; exit 1\n'
    )
    with pytest.raises(SimleaseError, match=r"exited as it started.*bad policy") as raised:
        await bench.allocate()
    assert raised.value.code == "TOOL_FAILED"


@pytest.mark.parametrize("crashed", [False, True])
async def test_nothing_of_a_daemon_is_left(bench, crashed):
    await bench.allocate()
    tmp = bench.started.environment["TMPDIR"]
    assert os.path.isdir(tmp)
    if crashed:
        await bench.host().sweep(lambda fence: bench.scope.end(grace_ms=0))
    else:
        await bench.daemon.close()
        assert not bench.died.is_set()
    assert not bench.scope.spawned()
    assert not os.path.lexists(tmp)
    assert not list((bench.home / "hosted").iterdir())


async def test_a_process_that_cannot_be_ended_keeps_only_its_own_folder_from_the_sweep(bench):
    for fence in "123":
        (bench.home / "hosted" / fence).mkdir(parents=True)

    async def end_processes(fence):
        if fence == 2:
            raise TimeoutError("process 77 would not die")

    await bench.host().sweep(end_processes)
    assert [path.name for path in (bench.home / "hosted").iterdir()] == ["2"]


@pytest.mark.parametrize(
    ("settings", "fix"), [({"enabled": False}, "enabled true"), ({"packages": None}, "setup")]
)
async def test_a_host_that_cannot_run_agent_device_gives_the_fix(bench, settings, fix):
    with pytest.raises(SimleaseError, match=fix) as raised:
        await bench.host(**settings).check()
    assert raised.value.code == "CAPABILITY_MISSING"
