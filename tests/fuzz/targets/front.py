"""The agent-device front, from a request's bytes to what a daemon gets, and back.

An input's first line is the body of `POST /rpc`. The rest is what the daemons answer.
"""

import asyncio
import contextlib
import http.client
import io
import json
import re
from types import SimpleNamespace

from aiohttp import web
from fuzz.harness import Target, lines_of, pieces, run_watched
from fuzz.hosting import DAEMON_TOKEN, LEASES, Hosting

from simlease.agent_device.front.routes import Front
from simlease.config.settings import Settings
from simlease.contract.records import Caller

AGENT = Caller("tok_1", "agent", "agent", "token")
AUTH = SimpleNamespace(
    caller=lambda _: AGENT,
    refuse_if_stopping=lambda: None,
    **dict.fromkeys(
        ("revocable", "reading_body", "listing_slot"), lambda *_: contextlib.nullcontext()
    ),
)
HEAD = b"POST /v1/agent-device/rpc HTTP/1.1\r\nHost: a\r\nConnection: close\r\n"
HOST_PATHS = ("saveScript", "baseline", "stepsFile", "iosSimulatorDeviceSet")


class Wire(asyncio.Transport):
    def __init__(self):
        super().__init__()
        self.written, self.closed = io.BytesIO(), asyncio.Event()
        self.write, self.writelines = self.written.write, self.written.writelines
        self.close = self.abort = self.closed.set
        self.is_closing = self.closed.is_set
        self.pause_reading = self.resume_reading = lambda: None


async def post(hosting, body):
    """The reply's status and body."""
    front, app, wire = Front(hosting, hosting, AUTH, Settings()), web.Application(), Wire()
    front.mount(app)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    protocol = runner.server()
    protocol.connection_made(wire)
    protocol.data_received(b"%bContent-Length: %d\r\n\r\n" % (HEAD, len(body)))
    for piece in pieces(body) if len(body) % 4 == 0 else [body]:
        if not wire.closed.is_set():
            protocol.data_received(piece)
        await asyncio.sleep(0)
    await wire.closed.wait()
    protocol.connection_lost(None)
    await front.stop()
    await runner.cleanup()
    wire.written.seek(0)
    reply = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: wire.written))
    reply.begin()
    return reply.status, reply.read()


def judge_command(platform, params):
    """The rules once more, in their plainest form."""
    command = params["command"].strip().lower()
    assert command not in ("boot", "shutdown")
    assert (params.get("flags") or {}).keys().isdisjoint(HOST_PATHS)
    for url in (params.get("positionals") or ()) if command == "open" else ():
        scheme = re.sub(r"[\0- ]", "", url).lower().removeprefix("view-source:")
        assert not scheme.startswith("file:")
        assert platform != "web" or not scheme.startswith(("chrome:/", "/"))
    for step in (params.get("flags") or {}).get("batchSteps") or ():
        judge_command(platform, step)


def judge_shares(flags, shares):
    scripts = flags.get("replayScriptSources") or []
    dealt = [share["flags"]["replayScriptSources"] for share in shares]
    assert len({share["flags"]["leaseId"] for share in shares}) == len(shares)
    if "shardAll" in flags:
        assert dealt == [scripts] * flags["shardAll"]
    else:
        assert sorted(repr(s) for own in dealt for s in own) == sorted(map(repr, scripts))


async def exchange(data):
    body, _, answer = data.partition(b"\n")
    hosting = Hosting(answer)
    status, reply = await post(hosting, body)
    assert DAEMON_TOKEN.encode() not in reply or DAEMON_TOKEN.encode() in body
    if not hosting.received:
        said = json.loads(reply)
        assert (status == 200) == ("result" in said), said
        assert status == 200 or (status < 500 and said["error"]["data"]["hint"]) or status == 503
        return
    for call, params in hosting.received:
        assert "token" not in call.rpc["params"], "the caller's secret was passed on"
        if call.rpc["method"].endswith("command"):
            judge_command(LEASES[call.id].lease.platform, params)
    asked = json.loads(body)
    if asked["method"].endswith("command") and asked["params"]["command"] == "test":
        flags = asked["params"].get("flags") or {}
        if flags.keys() & {"shardAll", "shardSplit"}:
            judge_shares(flags, [params for _, params in hosting.received])
            assert all(isinstance(json.loads(line), dict) for line in reply.splitlines())


def check(data):
    run_watched(exchange(data))


def rpc(method, **params):
    params["token"] = "slk_secret"
    return {"jsonrpc": "2.0", "id": 1, "method": f"agent_device.{method}", "params": params}


def command(name, *words, lease="a1", meta=(), **flags):
    meta = {"leaseId": lease, **dict(meta)}
    return rpc("command", command=name, positionals=words, flags=flags, meta=meta, session="mine")


def script(text):
    return {"entry": "a.ad", "files": {"a.ad": text}}


def answer(**data):
    return {"jsonrpc": "2.0", "id": 1, "result": {"ok": True, "data": data}}


def progress(**event):
    return {"type": "progress", "event": event}


SCRIPT = (
    'env U="https://a.test"\nopen ${U:-a} --launch-url b.test --serial at-a1\npush a "{\\u0041}"'
)
SUITE = answer(
    total=1,
    passed=1,
    durationMs=1.5,
    artifactsDir="a",
    tests=[{"file": "a.ad", "status": "failed"}],
    artifacts=[{"artifactId": "x"}],
)
SCRIPTS = [script("open a"), script("open b"), script("open c")]
LEASE = answer(lease={"leaseId": "a1", "backend": "b", "heartbeatAt": 1, "deviceKey": "k"})
SOURCE = {"kind": "url", "url": "https://a.test/a.apk"}
LONG_VARIABLE = "env U=<<<a>>>" + "".join(f"\nopen ${{U}}{number}" for number in range(99))
TARGET = Target(
    check,
    covers=[f"agent_device.front.{name}" for name in ("rpc", "rules", "shards", "entries")],
    seeds=[
        lines_of(command("open", "https://a.test", lease="w1"), answer(session="w1:s")),
        lines_of(command("snapshot", device="model_a1", deviceKey="k", target="mobile"), answer()),
        lines_of(command("close"), answer(artifacts=[{"artifactId": "x"}])),
        lines_of(command("install", meta={"uploadedArtifactId": "u"}, installSource=SOURCE)),
        lines_of(command("batch", batchSteps=[{"command": "open", "input": {"url": "a://b"}}])),
        lines_of(command("batch", batchSteps=[{"command": "a", "runtime": {"launchUrl": "a"}}])),
        lines_of(command("replay", replayScriptSource=script(SCRIPT), replayEnv=["U=${V}"])),
        lines_of(command("replay", replayScriptSource=script(SCRIPT), replayShellEnv={"V": "a"})),
        lines_of(command("push", "app", "{}", installSource={"kind": "path"})),
        lines_of(command("replay", replayScriptSource=script("open ${A}\ninstall a b\nboot"))),
        lines_of(command("replay", replayScriptSource=script("env A=${B}\nopen ${A}${B:-c}"))),
        lines_of(command("devices", platform="apple")),
        lines_of(command("test", shardAll=2, device="at-a1, at-a2"), SUITE),
        lines_of(command("test", shardSplit=3, replayScriptSources=SCRIPTS), SUITE),
        lines_of(
            command("test", shardSplit=2, replayScriptSources=SCRIPTS, meta={"requestProgress": 1}),
            progress(type="replay-test-suite", total=1, skipped=0),
            progress(type="replay-test", index=1, total=1),
            {"type": "response", "response": SUITE},
            {},
        ),
        lines_of(rpc("lease.allocate", leaseId="new", platform="ios", target="tv", ttlMs=1000)),
        lines_of(rpc("lease.allocate", leaseId="a1", backend="android-instance"), LEASE),
        lines_of(rpc("lease.heartbeat", leaseId="a1", deviceKey="k", ttlMs=1000), LEASE),
        lines_of(rpc("lease.release", leaseId="old")),
    ],
    words=[
        *("boot", "push", "install", "open", "test", "path", "file:", "view-source:", "chrome://"),
        *("${U}", "${U:-", "${AD_X}", "\nenv U=", "\nopen ", '"', "\\", "--device ", "\t", "["),
        *("udid", "serial", "source", "osVersion", "physical", "error", "endedLeases", *HOST_PATHS),
    ],
    findings=[
        lines_of(command("replay", replayScriptSource=script("open <<<${a:->>>"))),
        lines_of(command("replay", replayScriptSource=script(LONG_VARIABLE))),
        lines_of(
            command("test", shardAll=1, meta={"requestProgress": 1}),
            progress(type="replay-test-suite", skipped="1"),
            {},
        ),
    ],
)
