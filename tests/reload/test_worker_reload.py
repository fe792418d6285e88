"""A worker takes new pools and limits while it runs, and refuses a bad file."""

import contextlib
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.api import ask, open_stream, outcome, read_until, take
from support.fleet import lease_ids, pool
from support.lab import Lab
from support.waiting import until

HOOKS = "".join(
    f"{hook} = 'echo {hook} $SIMLEASE_DEVICE $V >> hooks'\n" for hook in ("start", "reset", "stop")
)
LOOKS = "check = 'echo $V >> checks'\nscreenshot = \"printf '\\\\211PNG\\\\r\\\\n\\\\032\\\\n'\"\n"
MANY = "[lease]\nmaxPerRequester = 9\n[health]\nprobeIntervalMs = 100\n"


@pytest.fixture(scope="module")
def shared():
    with contextlib.closing(Lab()) as lab:
        yield lab.start()


@pytest.fixture
def lab(shared, reload):
    yield shared
    shared.http("POST", "/v1/nuke", {})
    reload(shared, "")
    until(lambda: not shared.status()["devices"])
    for name in ("hooks", "checks"):
        (shared.home / name).unlink(missing_ok=True)


def sh(lab, lease, script):
    return lab.http("POST", f"/v1/leases/{lease['id']}/exec", {"tool": "sh", "args": [script]})


def release(lab, lease):
    assert lab.http("DELETE", f"/v1/leases/{lease['id']}").status == 202


def about_config(lab):
    findings = lab.http("POST", "/v1/doctor", {}).json["findings"]
    return " ".join(finding["message"] for finding in findings if finding["kind"] == "config")


def test_an_added_device_serves_the_first_waiter_and_a_running_command_goes_on(lab, reload):
    reload(lab, pool("board") + MANY)
    held = take(lab)
    first, second = (ask(lab, requesterId=name).json["request"] for name in "ab")
    script = f"echo began; until [ -e {lab.home}/go ]; do sleep 0.02; done; echo ended"
    body = json.dumps({"tool": "sh", "args": [script]})
    connection, output = open_stream(lab, "POST", f"/v1/leases/{held['id']}/exec", body)
    with contextlib.closing(connection):
        read_until(output, "began")
        done = lab.cli("config", "set", "pools.board.devices", '["b1", "b2"]')
        assert "Applied pools.board.devices" in done.stderr
        assert outcome(lab, first)["lease"]["udid"] == "b2"
        (lab.home / "go").touch()
        read_until(output, "ended")
    release(lab, held)
    assert outcome(lab, second)["lease"]["udid"] == "b1"


def test_a_removed_device_finishes_its_lease_beside_its_replacement(lab, reload):
    reload(lab, pool("board", ["b1"], HOOKS + "env.V = 'old'") + MANY)
    held = take(lab)
    for_b1, for_any = ask(lab, device="b1").json["request"], ask(lab).json["request"]
    reload(lab, pool("board", ["b2"], HOOKS + "env.V = 'new'") + MANY)
    assert outcome(lab, for_any)["lease"]["udid"] == "b2"
    assert outcome(lab, for_b1)["state"] == "failed"
    assert sh(lab, held, "exit 3").frames[-1] == ("exit", {"exitCode": 3})
    release(lab, held)
    until(lambda: [d["driverDeviceId"] for d in lab.status()["devices"]] == ["b2"])
    assert lab.lines("hooks") == ["start b1 old", "start b2 new", "reset b1 new", "stop b1 new"]
    assert lab.status()["capacity"]["board"]["maxRunning"] == 1


def test_a_limit_on_running_devices_counts_a_removed_one(lab, reload):
    reload(lab, pool("board", ["b1"], "maxRunning = 1") + MANY)
    held = take(lab)
    reload(lab, pool("board", ["b2"], "maxRunning = 1") + MANY)
    waiting = ask(lab).json["request"]
    assert waiting["state"] == "queued"
    release(lab, held)
    assert outcome(lab, waiting)["lease"]["udid"] == "b2"


@pytest.mark.parametrize(
    ("devices", "ending"),
    [
        ("devices = ['b1']", ["reset", "stop"]),
        ("max = 1\ncreate = 'true'\ndestroy = 'echo destroy >> hooks'", ["stop", "destroy"]),
    ],
    ids=["fixed", "created"],
)
def test_a_removed_pool_keeps_its_hooks_and_tools_for_its_holder(lab, reload, devices, ending):
    tools = "tools.sh = ['sh', '-c']\nenv.V = 'old'\n"
    reload(lab, f"[pools.gone]\n{devices}\n{tools}{HOOKS}{LOOKS}{MANY}")
    held, waiting = take(lab, platform="gone"), ask(lab, platform="gone").json["request"]
    assert reload(lab, MANY) == ["pools.gone"]
    assert outcome(lab, waiting)["error"]["code"] == "NO_DRIVER"
    assert ask(lab, platform="gone").error["code"] == "NO_DRIVER"
    assert sh(lab, held, 'test "$V" = old').frames[-1] == ("exit", {"exitCode": 0})
    assert lab.http("GET", f"/v1/leases/{held['id']}/screenshot").body.startswith(b"\x89PNG")
    checks = len(lab.lines("checks"))
    until(lambda: len(lab.lines("checks")) > checks + 1)
    release(lab, held)
    until(lambda: not lab.status()["devices"])
    assert [line.split()[0] for line in lab.lines("hooks")] == ["start", *ending]


def test_a_pool_that_comes_back_restarts_its_device_after_the_lease(lab, reload):
    reload(lab, pool("board", more=HOOKS + "env.V = 'old'") + MANY)
    held = take(lab)
    reload(lab, MANY)
    reload(lab, pool("board", more=HOOKS + "env.V = 'new'") + MANY)
    release(lab, held)
    take(lab)
    assert lab.lines("hooks") == ["start b1 old", "reset b1 old", "stop b1 old", "start b1 new"]


def test_limits_timeouts_and_warm_targets_apply_at_once(lab, reload):
    boards = pool("board", ["b1", "b2"], "env.API_TOKEN = 'hush'")
    reload(lab, boards)
    held = take(lab)
    assert ask(lab).error["code"] == "REQUESTER_ALREADY_LEASED"
    more = "[lease]\nmaxPerRequester = 2\ndefaultTtlMs = '7m'\n[exec]\ntimeoutMs = 100\n"
    more += "[agentDevice]\nenabled = false\n[http]\nport = 0\npublicUrl = 'https://a.test'\n"
    changed = reload(
        lab, f"{boards.replace('hush', 'shh')}{more}[[warmPool.targets]]\nplatform = 'board'"
    )
    assert changed == [
        *("agentDevice.enabled", "exec.timeoutMs", "http.publicUrl", "lease.defaultTtlMs"),
        *("lease.maxPerRequester", "pools.board.env.API_TOKEN", "warmPool.targets"),
    ]
    assert lab.events("config.changed")[-1] == {"keys": changed, "needsRestart": []}
    until(lambda: lab.status()["capacity"]["board"]["warm"] == 1)
    assert take(lab)["ttlMs"] == 420_000
    assert b"EXEC_TIMEOUT" in sh(lab, held, "sleep 60").body
    status = lab.status()
    assert status["daemon"]["publicUrl"] == "https://a.test"
    assert "switched off" in status["capabilities"][0]["reason"]
    rpc = {"jsonrpc": "2.0", "method": "agent_device.command", "params": {"command": "devices"}}
    assert (
        b"switched off"
        in lab.http("POST", "/v1/agent-device/rpc", rpc, token=lab.token("agent")).body
    )


def test_a_bad_file_changes_nothing_and_says_why(lab, reload):
    reload(lab, pool("board"))
    held, events = take(lab), len(lab.events("config.changed"))
    lab.configure(pool("other") + "[lease]\nmaxWaiting = 0")
    refused = lab.cli("daemon", "reload")
    assert (refused.code, refused.error["key"]) == (2, "lease.maxWaiting")
    assert "not applied: " in lab.cli("config", "set", "lease.maxTtlMs", "1h").stderr
    lab.configure("[pools")
    lab.daemon.send(signal.SIGHUP)
    until(
        lambda: any("not applied" in x and "not valid TOML" in x for x in lab.lines("daemon.log"))
    )
    assert "not valid TOML" in about_config(lab)
    assert (lease_ids(lab), len(lab.events("config.changed"))) == ([held["id"]], events)
    assert ask(lab, platform="other", requesterId="b").error["code"] == "NO_DRIVER"

    lab.configure(pool("board") + pool("other"))
    assert "not applied: pools.other" in about_config(lab)
    lab.daemon.send(signal.SIGHUP)
    until(lambda: len(lab.events("config.changed")) > events)
    take(lab, platform="other", requesterId="b")
    assert about_config(lab) == ""


def test_reloads_that_arrive_together_apply_a_change_once(lab):
    before = len(lab.events("config.changed"))
    lab.configure(pool("board"))
    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(lambda _: lab.http("POST", "/v1/reload", {}), range(8)))
    assert {reply.status for reply in replies} == {200}
    assert [event["keys"] for event in lab.events("config.changed")[before:]] == [["pools.board"]]
    assert lab.http("POST", "/v1/reload", {}, token=lab.token("operator")).status == 403


@pytest.mark.parametrize(
    ("left", "code"),
    [("tags = ['gpu']\n", "NO_DRIVER"), (pool("board"), "CAPABILITY_MISSING")],
    ids=["pool", "tag"],
)
def test_what_is_removed_while_a_request_awaits_admission_fails_it(lab, reload, left, code):
    script = "echo asked >> hooks; until grep -q go hooks; do sleep 0.02; done; echo {}"
    admission = f"[gateway.admission]\ncommand = ['sh', '-c', '{script}']\ntimeoutMs = '1m'\n"
    reload(lab, "tags = ['gpu']\n" + pool("board") + admission)
    with ThreadPoolExecutor(1) as threads:
        reply = threads.submit(ask, lab, requires=["gpu"])
        until(lambda: lab.lines("hooks"))
        reload(lab, left + admission)
        (lab.home / "hooks").write_text("go")
        assert reply.result().error["code"] == code


def test_a_waiter_fails_when_the_tag_that_it_requires_is_removed(lab, reload):
    reload(lab, "tags = ['gpu', 'lab']\n" + pool("board") + MANY)
    held = take(lab)
    for_gpu, for_lab = (ask(lab, requires=[tag]).json["request"] for tag in ("gpu", "lab"))
    reload(lab, "tags = ['lab']\n" + pool("board") + MANY)
    release(lab, held)
    assert outcome(lab, for_gpu)["error"]["capabilities"] == ["gpu"]
    assert outcome(lab, for_lab)["state"] == "granted"


def test_a_device_that_restarts_with_new_settings_takes_those_of_a_later_reload(lab, reload):
    gate = "start = 'echo start $V >> hooks; while [ $V = 2 -a ! -e checks ]; do sleep 0.02; done'"

    def replace_pool(version):
        reload(lab, "")
        reload(lab, pool("board", more=f"{gate}\nenv.V = '{version}'"))

    replace_pool(1)
    held = take(lab)
    replace_pool(2)
    release(lab, held)
    until(lambda: "start 2" in lab.lines("hooks"))
    replace_pool(3)
    (lab.home / "checks").touch()
    assert sh(lab, take(lab), 'test "$V" = 3').frames[-1] == ("exit", {"exitCode": 0})
    assert lab.lines("hooks")[-2:] == ["start 2", "start 3"]


def test_a_device_whose_hooks_a_restart_lost_is_reset_before_it_is_lent_again(lab, reload):
    reload(lab, pool("board", more=HOOKS))
    held = take(lab)
    reload(lab, "")
    lab.crash()
    release(lab.start(), held)
    until(lambda: lab.status()["devices"][0]["state"] == "absent")
    assert lab.lines("hooks") == ["start b1"]
    reload(lab, pool("board", more=HOOKS))
    take(lab)
    assert lab.lines("hooks")[-1] == "reset b1"
