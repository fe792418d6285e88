"""The promises, on real browsers."""

import itertools
import json
import signal
import sys
import time
import urllib.request

import psutil
import pytest
from playwright.sync_api import sync_playwright
from support.lab import OFFLINE_BROWSER, json_lines
from support.rig import lease_of, others, states
from support.waiting import until

from simlease.system.identity import identify

pytestmark = pytest.mark.outside

# Notes its turn, and leaves a tab behind for the next holder to find.
VISITOR = """
import json, os, time, urllib.request
def call(path, method="GET"):
    request = urllib.request.Request(os.environ["SIMLEASE_DEVICE_ADDRESS"] + path, method=method)
    return json.load(urllib.request.urlopen(request, timeout=60))
def tabs():
    return [tab["url"] for tab in call("/json/list") if "#" in tab["url"]]
def note(word):
    with open(os.environ["SIMLEASE_HOME"] + "/record", "a") as record:
        print(word, os.environ["SIMLEASE_DEVICE"], os.environ["SIMLEASE_FENCE"], file=record)
note("in")
found = tabs()
call("/json/new?about:blank%23" + os.environ["SIMLEASE_FENCE"], "PUT")
print(json.dumps({"found": found, "left": tabs()}))
note("out")
"""


def with_browsers(lab, count=1, toml=""):
    web = f"[web]\nmaxRunning = {count}\n{OFFLINE_BROWSER}\n"
    lab.configure(f"{web}[capacity]\nmemoryBytes = '4GiB'\n{toml}")
    lab.start()
    until(lambda: lab.status()["daemon"]["health"] == "running")
    [web] = [entry for entry in lab.status()["capabilities"] if entry["name"] == "web"]
    if web["state"] != "available":
        pytest.skip(web["reason"])


@pytest.fixture(scope="module")
def connect():
    with sync_playwright() as playwright:
        yield lambda address: playwright.chromium.connect_over_cdp(address).contexts[0]


def process_of(context):
    listed = context.browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")
    return next(identify(p["id"]) for p in listed["processInfo"] if p["type"] == "browser")


def answers(address):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"{address}/json/version", timeout=30
    ) as reply:
        return "Browser" in json.load(reply)


def test_twenty_runs_over_two_browsers_never_overlap_and_all_finish(lab):
    with_browsers(lab, 2)
    command = [sys.executable, "-S", "-c", VISITOR]
    jobs = [lab.spawn("run", "--platform", "web", "--", *command) for _ in range(20)]

    reports = [job.wait(180).json for job in jobs]

    assert [(report["found"], len(report["left"])) for report in reports] == [([], 1)] * 20
    turns = [line.split() for line in lab.lines("record")]
    devices = {device for _, device, _ in turns}
    assert (len(turns), len(devices)) == (40, 2)
    for device in devices:
        own = [(word, int(fence)) for word, name, fence in turns if name == device]
        fences = sorted({fence for _, fence in own})
        assert own == [(word, fence) for fence, word in itertools.product(fences, ["in", "out"])]


def test_a_cookie_set_by_one_holder_is_not_there_for_the_next(lab, connect):
    with_browsers(lab)
    first = lab.lease("web")
    context = connect(first["device"]["address"])
    cookie = {"name": "who", "value": "first", "url": "http://127.0.0.1"}
    context.add_cookies([cookie | {"expires": time.time() + 3600}])
    assert [cookie["value"] for cookie in context.cookies()] == ["first"]
    browser = process_of(context)

    lab.cli("release", first["lease"]["id"])
    second = lab.lease("web")

    assert second["device"]["id"] == first["device"]["id"]
    assert not browser.is_alive()
    assert connect(second["device"]["address"]).cookies() == []


def test_a_kill_of_the_daemon_keeps_the_lease_the_browser_and_the_page(lab, connect):
    with_browsers(lab, toml="[idle]\nshutdownAfterMs = 0\ndeleteAfterMs = 0\n")
    lease = lab.lease("web")["lease"]
    context = connect(lease["address"])
    context.new_page().evaluate("window.unsaved = 'a long letter'")
    browser = process_of(context)

    lab.crash()
    shot = lab.cli("screenshot", lease["id"], "--output", lab.root / "page.png")

    assert shot.code == 0, shot
    assert (lab.root / "page.png").read_bytes().startswith(b"\x89PNG\r\n\x1a\n")
    kept = lease_of(lab, lease["id"])
    assert (kept["fence"], kept["address"]) == (lease["fence"], lease["address"])
    context = connect(kept["address"])
    assert process_of(context) == browser
    assert "a long letter" in [page.evaluate("window.unsaved") for page in context.pages]
    family = [identify(child.pid) for child in psutil.Process(browser.pid).children(True)]
    temp = (lab.home / "devices" / "web" / lease["deviceId"] / "current" / "tmp").resolve(True)
    assert lab.cli("release", lease["id"]).code == 0
    until(lambda: not states(lab))
    assert not any(process and process.is_alive() for process in [browser, *family])
    assert others(lab) == []
    assert [path for path in lab.root.rglob("*") if lease["deviceId"] in path.name] == []
    assert not temp.exists()


def test_a_killed_browser_is_restarted_under_its_lease_and_the_holder_is_told(lab, connect):
    with_browsers(lab)
    holder = lab.spawn("lease", "--platform", "web")
    lease = holder.first_json()["lease"]

    process_of(connect(lease["address"])).send(signal.SIGKILL)

    until(lambda: "device-recovered" in holder.stderr)
    told = [line for line in json_lines(holder.stderr) if line.get("leaseId") == lease["id"]]
    assert [line["push"] for line in told] == ["device-unhealthy", "device-recovered"]
    assert answers(told[1]["address"])
    assert lease_of(lab, lease["id"])["fence"] == lease["fence"]
    assert holder.running


def test_a_warm_browser_is_kept_ready_and_a_stop_ends_it_but_not_a_leased_one(lab, connect):
    with_browsers(lab, 2, "[[warmPool.targets]]\nplatform = 'web'\ncount = 1\n")
    until(lambda: states(lab) == ["ready"])
    [warm] = lab.status()["devices"]

    lease = lab.lease("web")["lease"]

    assert lease["address"] == warm["address"]
    until(lambda: sorted(states(lab)) == ["leased", "ready"])
    browsers = {d["state"]: process_of(connect(d["address"])) for d in lab.status()["devices"]}
    assert lab.cli("daemon", "stop").code == 0
    assert not browsers["ready"].is_alive()
    assert browsers["leased"].is_alive()
    assert answers(lease["address"])
    assert lease_of(lab.start(), lease["id"])["address"] == lease["address"]
