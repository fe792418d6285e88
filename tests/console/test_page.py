"""The console in real Chromium, against a real gateway and worker."""

import json
import re
import shutil
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright
from support.api import take
from support.fleet import Fleet, lease_ids, pool
from support.waiting import until

pytestmark = pytest.mark.outside

HOSTILE = '<img src=x onerror="document.title=1"><b>bold</b>' + "W" * 140
OFFLINE = [
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no Chrome or Chromium is installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def site(browser):
    fleet = Fleet()
    try:
        fleet.start()
        fleet.picture = fleet.gateway.root / "screen.png"
        hooks = f'reset = "true"\nscreenshot = "cat {fleet.picture}"'
        fleet.bench = fleet.worker("bench", pool("board", ["b1", "b2"], hooks))
        fleet.link = fleet.gateway.cli("console", "--no-open").stdout.strip()
        yield fleet
    finally:
        fleet.close()


@pytest.fixture
def page(browser, site):
    """Every test also checks that the page asked no other origin, and broke no rule."""
    context = browser.new_context(viewport={"width": 1280, "height": 900})
    page = context.new_page()
    page.asked, faults = [], []
    context.on("request", lambda request: page.asked.append(request.url))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
    yield page
    context.close()
    site.clear(site.bench)
    assert page.asked
    assert [url for url in page.asked if not url.startswith(f"{site.url}/")] == []
    assert faults == []


def ask(site, label, **more):
    body = {"platform": "board", "label": label, "requesterId": label, **more}
    return site.gateway.http("POST", "/v1/lease-requests", body).json["request"]["id"]


def lease(site, label, **more):
    path = f"/v1/lease-requests/{ask(site, label, **more)}"
    return until(lambda: site.gateway.http("GET", path).json["request"].get("lease"))


def visit(page, url):
    reply = page.goto(url)
    expect(page.locator("#link")).to_have_text("live")
    return reply


def tab_to(page, name):
    target = page.get_by_role("button", name=name, exact=True)
    expect(target).to_be_visible()
    for _ in range(20):
        page.keyboard.press("Tab")
        if target.evaluate("node => node === document.activeElement"):
            return target
    pytest.fail(f"the Tab key never reached {name}")


def test_the_link_signs_in_and_leaves_no_token_in_the_address(page, site):
    reply = visit(page, site.link)
    assert "default-src 'none'" in reply.headers["content-security-policy"]
    assert page.url == f"{site.url}/"
    page.reload()
    expect(page.locator("#workers")).to_contain_text("bench")
    page.get_by_role("button", name="Sign out").click()
    page.reload()
    expect(page.get_by_label("Token")).to_be_focused()


def test_a_worker_serves_a_console_of_its_own(browser, site):
    with browser.new_context() as context:
        page = context.new_page()
        visit(page, site.bench.cli("console", "--no-open", "--read-only").stdout.strip())
        expect(page.locator("#daemon")).to_have_text(re.compile("worker .* viewer"))
        expect(page.locator("#devices .name")).to_have_count(2)
        expect(page.locator(".totals")).to_contain_text(re.compile("Link to the gateway.?Up"))


def test_a_viewer_pastes_a_token_gets_no_buttons_and_is_signed_out_by_its_revocation(page, site):
    lease(site, "checkout")
    viewer = site.gateway.http("POST", "/v1/tokens", {"role": "viewer"}).json
    page.goto(site.url)
    for token, shown in [
        ("slk_wrong", "unknown or revoked"),
        ("slk_é€", "not a token"),
        (site.gateway.token("agent"), "needs a viewer's or an operator's"),
        (viewer["secret"], "Live leases"),
    ]:
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_text(shown).first).to_be_visible()
    expect(page.locator("#leases")).to_contain_text("checkout")
    expect(page.get_by_role("button", name=re.compile("Release|Drain"))).to_have_count(0)
    site.gateway.http("DELETE", f"/v1/tokens/{viewer['token']['id']}")
    expect(page.locator("#refusal")).to_contain_text("revoked")
    expect(page.locator("#leases")).to_have_count(0)


def test_leases_the_queue_the_timeline_and_the_feed_follow_the_daemon(page, site):
    visit(page, site.link)
    first = lease(site, "first", ttlMs="10m")
    lease(site, "second")
    ask(site, "third")
    expect(page.locator("#leases li").first).to_contain_text(re.compile(r"first.*9m \d\ds left"))
    expect(page.locator("#queue")).to_contain_text("third")
    site.gateway.http("DELETE", f"/v1/leases/{first['id']}")
    expect(page.locator("#leases .name")).to_have_text(["second", "third"])
    expect(page.locator("#queue li")).to_have_count(0)
    expect(page.get_by_role("img", name=re.compile("^first: .* released"))).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.type("lease.released first")
    expect(page.locator("#events li")).to_have_count(1)
    page.get_by_label("Filter").fill("worker.connected")
    expect(page.locator("#events li .line.soft").last).to_have_text("bench")


def test_holders_and_waiters_are_shown_and_found_by_team_token_and_label(page, site):
    made = {"role": "agent", "team": "mobile", "label": "nightly"}
    token = site.gateway.http("POST", "/v1/tokens", made).json["secret"]
    lease(site, "plain")
    take(site.gateway, token, requesterId="19993/c7b71ac2", runId="build-812")
    group = {"platform": "board", "count": 2, "priority": 7, "label": "chat"}
    site.gateway.http("POST", "/v1/lease-requests", group, token=token)
    visit(page, site.link)
    expect(page.locator("#leases .name")).to_have_text(["plain", "nightly"])
    expect(page.locator("#leases")).to_contain_text("team mobile · run build-812 · 19993/c7b71ac2")
    expect(page.locator("#queue .name")).to_have_text("chat")
    for shown in ("priority 7 · team mobile · token nightly", "2 × board"):  # noqa: RUF001
        expect(page.locator("#queue")).to_contain_text(shown)
    page.get_by_label("Filter").fill("mobile")
    expect(page.locator("#leases .name")).to_have_text(["nightly"])
    expect(page.locator("#events")).to_contain_text("chat · team mobile")


def test_unreachable_leases_are_shown_apart_and_a_refused_release_is_explained(page, site):
    lease(site, "soak")
    visit(page, site.link)
    page.get_by_role("button", name="Release soak").click()
    site.cut(site.bench)
    page.get_by_role("dialog").get_by_role("button", name="Release").click()
    expect(page.locator("#failure")).to_contain_text("not connected")
    expect(page.locator("#unreachable")).to_contain_text("soak")
    expect(page.locator("#leases li")).to_have_count(0)
    expect(page.locator("#workers .badge")).to_have_text("disconnected")
    expect(page.locator("#devices .badge")).to_have_text(["unreachable"] * 2)
    site.restore(site.bench)
    expect(page.locator("#leases")).to_contain_text("soak")
    expect(page.locator("#unreachable")).to_have_count(0)


def test_release_and_drain_ask_first_and_work_by_keyboard(page, site):
    stuck = lease(site, "stuck")
    visit(page, site.link)
    button = tab_to(page, "Release stuck")
    other = lease(site, "other")
    expect(page.locator("#leases li")).to_have_count(2)
    expect(button).to_be_focused()

    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text(stuck["id"])
    page.keyboard.press("Enter")  # Cancel has the focus.
    expect(button).to_be_focused()
    assert len(lease_ids(site.gateway)) == 2

    for key in ("Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", name="Live leases")).to_be_focused()
    assert lease_ids(site.gateway) == [other["id"]]

    tab_to(page, "Drain bench")
    for key in ("Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Undrain bench")).to_be_focused()
    assert site.view(site.bench)["drained"]


def test_a_hostile_label_stays_text_and_a_phone_never_scrolls_sideways(page, site):
    lease(site, HOSTILE)
    lease(site, "plain")
    ask(site, f"{HOSTILE}2")
    page.set_viewport_size({"width": 320, "height": 640})
    visit(page, site.link)
    for section in ("devices", "leases", "queue", "timeline", "events"):
        expect(page.locator(f"#{section}")).to_contain_text(HOSTILE)
    page.get_by_role("button", name=f"Release {HOSTILE}").click()
    expect(page.get_by_role("dialog")).to_contain_text(HOSTILE)
    assert page.locator(":is(section, dialog) :is(img, b)").count() == 0
    for selector in ("html", "dialog"):
        assert page.locator(selector).evaluate("node => node.scrollWidth <= node.clientWidth")


def test_a_screen_is_fetched_only_once_it_is_in_view(page, site):
    page.set_content("<body bgcolor=#ff0000>")
    page.screenshot(path=site.picture, clip={"x": 0, "y": 0, "width": 40, "height": 40})
    held = lease(site, "checkout")
    page.set_viewport_size({"width": 375, "height": 200})
    page.clock.install()
    visit(page, site.link)
    page.clock.run_for(2000)
    screenshot = f"{site.url}/v1/leases/{quote(held['id'])}/screenshot"
    assert screenshot not in page.asked
    page.locator(".screen").first.scroll_into_view_if_needed()
    canvas = page.get_by_role("img", name="The screen of")
    expect(canvas).to_be_visible()
    assert screenshot in page.asked
    pixel = canvas.evaluate("node => [...node.getContext('2d').getImageData(9, 9, 1, 1).data]")
    assert pixel == [255, 0, 0, 255]


def test_a_lost_daemon_is_announced_and_found_again(page, site):
    lease(site, "before")
    visit(page, site.link)
    site.gateway.crash()
    try:
        expect(page.get_by_role("alert")).to_contain_text("Lost the daemon")
        expect(page.locator("#leases")).to_contain_text("before")
    finally:
        site.gateway.start()
    site.until_ready(site.bench)
    lease(site, "after")
    expect(page.locator("#leases .name")).to_have_text(["before", "after"])
    expect(page.locator("#lost")).to_be_hidden()


def crowded(status, workers=1000, leases=2000):
    """A real status, with its worker, lease and leased device multiplied."""
    [worker], [held] = status["workers"], status["leases"]
    device = next(each for each in status["devices"] if "leaseId" in each)
    on = [{"workerId": f"w{n % workers}"} for n in range(leases)]
    return status | {
        "workers": [worker | {"id": f"w{n}", "label": f"mac-{n}"} for n in range(workers)],
        "devices": [device | on[n] | {"id": f"d{n}", "leaseId": f"l{n}"} for n in range(leases)],
        "leases": [
            held | on[n] | {"id": f"l{n}", "deviceId": f"d{n}", "label": f"job-{n}"}
            for n in range(leases)
        ],
    }


def test_a_thousand_workers_make_a_small_page_in_which_any_can_be_found(page, site):
    lease(site, "job")
    body = json.dumps(crowded(site.gateway.status()))
    page.route("**/v1/status", lambda route: route.fulfill(body=body))
    visit(page, site.link)
    expect(page.locator("#leases .head")).to_contain_text("2,000")
    assert page.locator("*").count() < 1000
    page.get_by_role("button", name="Next page of Workers").click()
    expect(page.locator("#workers .name").first).to_have_text("mac-10")
    page.get_by_label("Filter").fill("mac-999")
    expect(page.locator("#workers .name")).to_have_text(["mac-999"])
    page.get_by_label("Filter").fill("job-1999")
    expect(page.locator("#leases .name")).to_have_text(["job-1999"])
    page.unroute_all(behavior="ignoreErrors")
