"""`simlease mcp` as a real process, with the official client. Starting one is what takes time."""

import asyncio
import json
import re
import signal
import subprocess
import sys
import urllib.request

import psutil
import pytest
from mcp import Client, StdioServerParameters
from support.fleet import BOARD, lease_ids, pool
from support.lab import OFFLINE_BROWSER, SIMLEASE, json_lines
from support.waiting import eventually, until

from simlease.cli.instructions import TEXT
from simlease.cli.main import COMMANDS, find_command
from simlease.mcp.tools import TOOLS

pytestmark = pytest.mark.outside

WEB = f"[web]\nmaxRunning = 1\n{OFFLINE_BROWSER}\n[capacity]\nmemoryBytes = '4GiB'\n"
FRAGILE = f"""{BOARD}
start = "touch up"
check = "test -e up"
[health]
probeIntervalMs = 100
stableObservations = 1
recoveryBackoffMs = 0
"""


def connect(lab, **options):
    server = StdioServerParameters(command=SIMLEASE, args=["mcp"], env=lab.env, cwd=lab.root)
    return Client(server, read_timeout_seconds=60, **options)


async def use(agent, name, **arguments):
    result = await agent.call_tool(name, arguments)
    assert not result.is_error, result
    [text] = result.content
    assert json.loads(text.text) == result.structured_content
    return result.structured_content


async def refusal(agent, name, **arguments):
    result = await agent.call_tool(name, arguments)
    assert result.is_error, result
    return json.loads(result.content[0].text)


def waiting(lab):
    return lab.http("GET", "/v1/lease-requests").json["requests"]


async def test_an_agent_waits_for_a_device_uses_it_and_gives_it_back(lab):
    lab.configure(f"{BOARD}\n[lease]\nmaxTtlMs = '50s'\ndefaultTtlMs = '50s'")
    async with connect(lab) as agent:
        tools = {tool.name: tool for tool in (await agent.list_tools()).tools}
        assert tools["lease_simulator"].input_schema["required"] == ["platform"]
        for tool in tools.values():
            for field in tool.input_schema["properties"].values():
                assert {"type", "description"} <= set(field)
        [resource] = (await agent.list_resources()).resources
        [text] = (await agent.read_resource(resource.uri)).contents
        assert f"{text.text}\n" == lab.cli("instructions").stdout
        assert await use(agent, "lease_status") == {"held": False}
        assert (await refusal(agent, "screenshot"))["code"] == "NO_LEASE"
        assert (await refusal(agent, "run_on_device", tool="sh"))["code"] == "NO_LEASE"
        for bad, words in [
            ({"except": ["siri"]}, "only for slim iOS"),
            ({"allowDownload": "yes"}, "allowDownload"),
            ({"device": "b1"}, "unknown field `device`"),
            ({"ttlMs": "1m"}, "ttlMs"),
            ({"model": "b1", "class": "tv"}, "cannot go together"),
            ({"idempotencyKey": "a\n"}, "idempotencyKey"),
        ]:
            error = await refusal(agent, "lease_simulator", platform="board", **bad)
            assert error["code"] == "BAD_REQUEST"
            assert words in error["message"]
        assert not (lab.home / "daemon.sock").exists()

        [platform] = (await use(agent, "list_devices"))["platforms"]
        assert (platform["platform"], platform["tools"]) == ("board", ["sh"])
        unknown = await refusal(agent, "lease_device", platform="board", baseline="login")
        assert unknown["code"] == "UNKNOWN_BASELINE"
        other = {"and": [{"platform": "board", "options": {"colour": "red"}}]}
        unknown = await refusal(agent, "lease_device", platform="board", **other)
        assert (unknown["code"], "colour" in unknown["message"]) == ("BAD_REQUEST", True)
        theirs = lab.lease("board")["lease"]["id"]
        assert (await refusal(agent, "release_simulator", leaseId=theirs))["code"] == "FORBIDDEN"
        busy = await refusal(agent, "lease_simulator", platform="board", noWait=True)
        assert busy["code"] == "NO_CAPACITY"

        async def queue(**more):
            told = asyncio.Queue()
            call = agent.call_tool(
                "lease_simulator",
                {"platform": "board", **more},
                progress_callback=lambda _step, _total, message: told.put(message),
            )
            task = asyncio.create_task(call)
            assert "number 1 in the queue" in await asyncio.wait_for(told.get(), 30)
            return task

        first = await queue()
        again = await refusal(agent, "lease_simulator", platform="board")
        assert again["code"] == "REQUESTER_ALREADY_LEASED"
        first.cancel()
        await eventually(lambda: not waiting(lab))
        second = await queue(model="b1", idempotencyKey="k")
        lab.http("DELETE", f"/v1/leases/{theirs}")
        lease = (await second).structured_content["lease"]
        assert re.fullmatch(r"mcp:\d+", lease["requesterId"])
        assert lease["ttlMs"] == 50_000
        same = await use(agent, "lease_simulator", platform="board", model="b1", idempotencyKey="k")
        assert same["lease"]["id"] == lease["id"]
        again = await refusal(agent, "lease_simulator", platform="board")
        assert again["leaseId"] == lease["id"]

        script = r"cat; pwd; printf '\377' >&2; exit 3"
        assert await use(agent, "run_on_device", tool="sh", args=[script], stdin="é\n") == {
            "exitCode": 3,
            "stdout": f"é\n{lab.root}\n",
            "stderr": "\ufffd",
            "truncated": False,
        }
        long = await use(agent, "run_on_device", tool="sh", args=["yes € | head -n 90000; echo x"])
        assert (long["stdout"], long["truncated"]) == ("€\n" * 16_383 + "x\n", True)
        endless = f"echo $$ > {lab.home}/pid; exec sleep 100"
        running = asyncio.create_task(use(agent, "run_on_device", tool="sh", args=[endless]))
        [pid] = await eventually(lambda: lab.lines("pid"))
        running.cancel()
        await eventually(lambda: not psutil.pid_exists(int(pid)))

        released = await use(agent, "release_simulator", leaseId=lease["id"])
        assert released == {"leaseId": lease["id"], "released": True}
        assert lease_ids(lab) == []
        assert await use(agent, "lease_status") == {"held": False}


async def test_the_server_renews_and_tells_of_a_crash_and_of_a_loss(lab):
    lab.configure(FRAGILE)
    logged = []

    async def on_log(message):
        logged.append(message.data["event"])

    async with connect(lab, mode="legacy", logging_callback=on_log) as agent:
        lease = (await use(agent, "lease_simulator", platform="board", ttlMs=3_000))["lease"]
        (lab.home / "up").unlink()
        await eventually(lambda: logged == ["device_unhealthy", "device_recovered"])
        await eventually(lambda: lab.status()["leases"][0]["ttlDeadline"] > lease["ttlDeadline"])
        status = await use(agent, "lease_status")
        assert (status["held"], status["id"]) == (True, lease["id"])
        assert [notice["event"] for notice in status["notices"]] == logged

        lab.http("DELETE", "/v1/leases")
        await eventually(lambda: logged[-1] == "lease_lost")
        error = await refusal(agent, "run_on_device", tool="sh", args=["true"])
        assert error["code"] == "NO_LEASE"
        assert [(n["event"], n["reason"]) for n in error["notices"]] == [("lease_lost", "killed")]
        assert (await use(agent, "lease_simulator", platform="board"))["lease"]["ttlMs"] == 60_000
    assert lease_ids(lab) == []


@pytest.mark.parametrize(("is_queued", "signum"), [(False, signal.SIGTERM), (True, None)])
def test_it_lets_go_on_exit_and_prints_only_protocol(lab, is_queued, signum):
    lab.configure(BOARD)
    server = lab.spawn("mcp", stdin=subprocess.PIPE, text=True)
    lab.start()
    theirs = [lab.lease("board")["lease"]["id"]] if is_queued else []
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    ask = {"name": "lease_simulator", "arguments": {"platform": "board"}}
    with server.process.stdin as wire:
        for message in [
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": ask},
        ]:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=wire, flush=True)
        until(lambda: waiting(lab) if is_queued else 'driverDeviceId":' in server.stdout)
        if signum:
            server.send(signum)
            server.wait()
    ended = server.wait()
    assert (ended.code, ended.stderr) == (0, "")
    assert (lease_ids(lab), waiting(lab)) == (theirs, [])
    assert [line["jsonrpc"] for line in json_lines(ended.stdout)] == ["2.0"] * ended.stdout.count(
        "\n"
    )


def needs_a_browser(lab):
    until(lambda: lab.status()["daemon"]["health"] == "running")
    [web] = [entry for entry in lab.status()["capabilities"] if entry["name"] == "web"]
    if web["state"] != "available":
        pytest.skip(web["reason"])


def test_the_manuals_example_saves_a_real_browsers_screen(lab, pytestconfig):
    manual = (pytestconfig.rootpath / "docs" / "mcp.md").read_text()
    assert [name for name in TOOLS if f"| `{name}` |" not in manual] == []
    [example] = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    lab.configure(WEB)
    needs_a_browser(lab.start())
    subprocess.run([sys.executable, "-c", example], env=lab.env, cwd=lab.root, check=True)
    assert (lab.root / "screen.png").read_bytes().startswith(b"\x89PNG\r\n")
    assert lease_ids(lab) == []


SITE = """
[pools.site]
devices = ["s1"]
tools.sh = ["sh", "-c"]
start = '''
echo hello > page
: > log
python -u -m http.server 0 --bind 127.0.0.1 >> log 2>&1 &
until url=$(grep -o -m 1 'http://[0-9.:]*' log); do sleep 0.05; done
printf 'SIMLEASE_DEVICE_ADDRESS=%s\\nSITE=%s/page\\n' $url $url > "$SIMLEASE_OUTPUT"
'''
"""


async def test_through_a_gateway_the_address_is_a_tunnel(fleet):
    worker = fleet.start().worker("w1", SITE)

    def fetch(url):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
            return page.read()

    async with connect(fleet.agent()) as agent:
        grant = await use(agent, "lease_simulator", platform="site")
        address = grant["device"]["address"]
        assert address != worker.status()["leases"][0]["address"]
        assert address == grant["lease"]["address"] == (await use(agent, "lease_status"))["address"]
        assert grant["environment"]["SITE"] == f"{address}/page"
        assert fetch(f"{address}/page") == b"hello\n"
        ran = await use(agent, "run_on_device", tool="sh", args=["echo $SIMLEASE_DEVICE"])
        assert ran["stdout"] == "s1\n"
    assert lease_ids(worker) == []


def test_every_command_flag_and_tool_in_the_instructions_exists(lab):
    quoted = re.findall(r"`([^`]+)`", TEXT)
    commands = [text.split()[1:] for text in quoted if text.startswith("simlease ")]
    assert len(commands) > 5
    for words in commands:
        name, rest = find_command(words)
        assert name in COMMANDS
        if flags := {word for word in rest if re.fullmatch(r"--[\w-]+", word)}:
            assert flags <= set(lab.cli(*name.split(), "--help").stdout.split())
    assert {text for text in quoted if re.fullmatch(r"\w+_\w+", text)} - {"lease_lost"} < set(TOOLS)


async def test_an_agent_holds_a_group_uses_each_member_and_loses_all_with_one(lab):
    limits = "[teams.local]\nmaxPriority = 1\n"
    lab.configure(pool("board", ["b1", "b2"]) + pool("rack", ["r1"]) + limits)
    async with connect(lab) as agent:
        assert "$ref" not in str([tool.input_schema for tool in (await agent.list_tools()).tools])
        bad = await refusal(agent, "lease_simulator", platform="board", runId="a b")
        assert (bad["code"], "run id" in bad["message"]) == ("BAD_REQUEST", True)
        wanted = {"platform": "board", "count": 2, "and": [{"platform": "rack", "model": None}]}
        more = {"label": "call", "runId": "r", "priority": 5, "metadata": {"a": "b"}}
        grant = await use(agent, "lease_simulator", **wanted, **more)
        assert [notice["event"] for notice in grant["notices"]] == ["priority_lowered"]
        assert (grant["lease"]["label"], grant["lease"]["runId"]) == ("call", "r")
        ids = [member["lease"]["id"] for member in grant["members"]]
        assert [each["id"] for each in (await use(agent, "lease_status"))["members"]] == ids
        echo = {"tool": "sh", "args": ["printf $SIMLEASE_LEASE_ID"]}
        assert (await use(agent, "run_on_device", **echo))["stdout"] == ids[0]
        assert (await use(agent, "run_on_device", leaseId=ids[2], **echo))["stdout"] == ids[2]
        assert (await refusal(agent, "screenshot", leaseId="other"))["code"] == "NO_LEASE"
        assert (await use(agent, "release_simulator", leaseId=ids[1]))["leaseIds"] == ids
        assert lease_ids(lab) == []

        last = (await use(agent, "lease_simulator", **wanted))["members"][2]["lease"]["id"]
        lab.http("DELETE", f"/v1/leases/{last}")
        await eventually(lambda: not lease_ids(lab))
        [notice] = (await refusal(agent, "screenshot"))["notices"]
        assert (notice["leaseId"], "released too" in notice["message"]) == (last, True)


async def test_an_agent_is_told_of_a_deadlock_and_of_max_hold(lab):
    lab.configure(f"{BOARD}\n[teams.local]\nmaxHoldMs = '1h'")
    lab.env["SIMLEASE_LEASE_ID"] = outer = lab.lease("board")["lease"]["id"]
    logged = []

    async def on_log(message):
        logged.append(message.data)

    async with connect(lab, mode="legacy", logging_callback=on_log) as agent:
        leasing = asyncio.create_task(use(agent, "lease_simulator", platform="board"))
        [deadlock] = await eventually(lambda: logged)
        assert (deadlock["event"], "--count" in deadlock["message"]) == ("deadlock", True)
        assert lab.cli("config", "set", "teams.local.maxHoldMs", "2s").code == 0
        lab.http("DELETE", f"/v1/leases/{outer}")
        await leasing
        await eventually(lambda: logged[-1]["event"] == "lease_lost")
        assert [each["event"] for each in logged[1:]] == ["hold_ending", "lease_lost"]
        assert ["maxHoldMs" in each["message"] for each in logged[1:]] == [True, True]
