"""The console in real Chromium, against a real gateway and worker."""

import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect
from support.api import ask, outcome, take
from support.console import link_to, visit
from support.fleet import Fleet, lease_ids, pool
from support.waiting import until

pytestmark = pytest.mark.outside

HOSTILE = '<img src=x onerror="document.title=1"><b>bold</b>' + "W" * 140
TEAMS = "[teams.mobile]\nweight = 2\nmaxLeases = 2\n"


@pytest.fixture(scope="module")
def module_site(browser):
    fleet = Fleet()
    try:
        fleet.start(TEAMS)
        fleet.picture = fleet.gateway.root / "screen.png"
        hooks = f'reset = "true"\nmodel = "devkit"\nscreenshot = "cat {fleet.picture}"'
        fleet.bench = fleet.worker("bench", pool("board", ["b1", "b2"], hooks))
        fleet.link = link_to(fleet.gateway)
        yield fleet
    finally:
        fleet.close()


@pytest.fixture
def site(module_site):
    yield module_site
    module_site.clear(module_site.bench)


def wait_for(site, label, **more):
    return ask(site.gateway, label=label, **{"requesterId": label, **more}).json["request"]


def lease(site, label, **more):
    return take(site.gateway, label=label, **{"requesterId": label, **more})


def release(site, held):
    assert site.gateway.http("DELETE", f"/v1/leases/{held['id']}").status == 202


def find(page, words):
    page.get_by_label("Filter", exact=True).fill(words)


def card(page, name):
    return page.locator("#devices li").filter(has=page.locator(".name", has_text=name))


def tab_to(page, name):
    target = page.get_by_role("button", name=name, exact=True)
    expect(target).to_be_visible()
    for _ in range(60):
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


def test_a_worker_serves_a_console_of_its_own(page, site):
    visit(page, link_to(site.bench, "--read-only"))
    expect(page.locator("#daemon")).to_have_text(re.compile("worker .* viewer"))
    expect(page.locator("#devices .name")).to_have_count(2)
    expect(page.locator(".totals")).to_contain_text(re.compile("Link to the gateway.?Up"))
    held = take(site.bench, label="on the worker")
    expect(page.locator("#leases .name")).to_have_text(["on the worker"])
    site.bench.http("DELETE", f"/v1/leases/{held['id']}")
    expect(page.locator("#ended .name").first).to_have_text("on the worker")


def test_a_viewer_pastes_a_token_gets_no_buttons_and_is_signed_out_by_its_revocation(page, site):
    lease(site, "checkout", count=2)
    wait_for(site, "next")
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
    expect(page.get_by_role("button", name=re.compile("^(Release|Drain|Cancel)"))).to_have_count(0)
    site.gateway.http("DELETE", f"/v1/tokens/{viewer['token']['id']}")
    expect(page.locator("#refusal")).to_contain_text("revoked")
    expect(page.locator("#leases")).to_have_count(0)


def test_leases_the_queue_the_timeline_and_the_feed_follow_the_daemon(page, site):
    visit(page, site.link)
    first = lease(site, "first", ttlMs="10m")
    lease(site, "second")
    wait_for(site, "third")
    expect(page.locator("#leases li").first).to_contain_text(re.compile(r"first.*9m \d\ds left"))
    expect(page.locator("#queue")).to_contain_text("third")
    release(site, first)
    expect(page.locator("#leases .name")).to_have_text(["second", "third"])
    expect(page.locator("#queue li")).to_have_count(0)
    expect(page.get_by_role("img", name=re.compile("^first: .* released"))).to_be_visible()
    expect(page.locator("#ended li").first).to_contain_text(re.compile("first.*on bench.*released"))
    find(page, "lease.released first")
    expect(page.locator("#events li")).to_have_count(1)
    find(page, "worker.connected")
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
    expect(page.locator("#queue .badge")).to_have_text(["priority 7", "group of 2"])
    for shown in ("team mobile · token nightly", "2 × board"):  # noqa: RUF001
        expect(page.locator("#queue")).to_contain_text(shown)
    expect(page.locator("#teams")).to_contain_text("mobile1 of 2 leases · 1 waiting · weight 2")
    find(page, "mobile")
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
    expect(page.locator("#devices li .badge")).to_have_text(["unreachable"] * 2)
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
    page.keyboard.press("Enter")  # "Go back" has the focus.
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
    wait_for(site, f"{HOSTILE}2")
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
    canvas = page.locator("#devices canvas")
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


def test_a_group_is_shown_as_one_and_an_operator_cancels_a_waiter(page, site):
    lease(site, "chat", count=2)
    waiter = wait_for(site, "stale job")
    visit(page, site.link)
    expect(page.locator("#leases .badge")).to_have_text(["group of 2"] * 2)
    page.get_by_role("button", name="Cancel stale job").click()
    expect(page.get_by_role("dialog")).to_contain_text(waiter["id"])
    page.get_by_role("button", name="Cancel request").click()
    expect(page.locator("#queue")).to_contain_text("Nobody is waiting")
    assert outcome(site.gateway, waiter)["state"] == "cancelled"


def test_the_filter_finds_a_row_by_any_word_that_it_shows(page, site):
    lease(site, "one", device="b1")
    lease(site, "two", device="b2")
    wait_for(site, "bob-login-fix", requesterId="48211/0a1b2c3d")
    visit(page, site.link)
    for words, leases, waiters in [
        ("bench leased", ["one", "two"], []),
        ("bob-login", [], ["bob-login-fix"]),
        ("b2", ["two"], []),
        ("has one is BUSY", [], ["bob-login-fix"]),
    ]:
        find(page, words)
        expect(page.locator("#leases .name")).to_have_text(leases)
        expect(page.locator("#queue .name")).to_have_text(waiters)


def test_devices_of_one_model_go_by_their_own_names(page, site):
    lease(site, "flash", device="b2")
    visit(page, site.link)
    expect(page.locator("#devices .name")).to_have_text(["b2", "b1"])
    expect(card(page, "b2")).to_contain_text("bench · devkit")
    expect(page.locator("#leases li")).to_contain_text("b2 on bench")


def test_a_drained_workers_devices_are_marked_and_not_counted_as_ready(page, site):
    release(site, lease(site, "warm-up", count=2))
    visit(page, site.link)
    ready = page.locator(".totals > div", has_text="Ready devices").locator("b")
    expect(ready).to_have_text("1")
    page.get_by_role("button", name="Drain bench").click()
    expect(page.get_by_role("dialog")).to_contain_text("Waiters stay in the queue")
    page.get_by_role("dialog").get_by_role("button", name="Drain").click()
    expect(ready).to_have_text("0")
    expect(page.locator("#devices li .badge")).to_have_text(["leased", "drained", "drained"])


def test_a_device_that_a_caller_on_the_worker_holds_says_so(page, site):
    take(site.bench, device="b1", label="local-debug")
    visit(page, site.link)
    expect(card(page, "b1")).to_contain_text("held locally, by a caller on bench")
    expect(card(page, "b1")).not_to_contain_text("not held")
    expect(page.get_by_role("img", name=re.compile("^local-debug: .* to now"))).to_be_visible()


def test_after_a_restart_what_a_missing_worker_has_is_unknown(page, site):
    held = lease(site, "soak", device="b1", ttlMs="20s")
    site.gateway.http("POST", f"/v1/leases/{held['id']}/renew", {"ttlMs": "30m"})
    site.cut(site.bench)
    site.restart()
    visit(page, site.link)
    expect(page.locator("#unreachable .left")).to_have_text("time left unknown")
    expect(page.locator("#devices li .badge")).to_have_text(["unknown"] * 2)
    expect(card(page, "b1")).to_contain_text("soak")
    site.restore(site.bench)
    expect(page.locator("#leases .left")).to_have_text(re.compile(r"29m \d\ds left"))


def test_an_ended_lease_keeps_its_label_in_a_tab_that_never_saw_it(page, site):
    release(site, lease(site, "overnight-run", requesterId="7731/9f8e7d6c"))
    until(lambda: "overnight-run" in str(site.gateway.events("lease.released")))
    site.restart(site.bench)
    visit(page, site.link)
    expect(page.locator("#ended .name").first).to_have_text("overnight-run")
    expect(page.get_by_role("img", name=re.compile("^overnight-run: "))).to_be_visible()


def test_long_labels_are_shown_whole(page, site):
    labels = [f"github/acme-storefront/pull-4812/e2e-shard-{number}" for number in (217, 218, 219)]
    for label in labels:
        wait_for(site, label)
    page.set_viewport_size({"width": 375, "height": 700})
    visit(page, site.link)
    expect(page.locator("#devices .holder")).to_have_count(2)
    is_cut = "nodes => nodes.map(node => node.scrollWidth > node.clientWidth)"
    shown = page.locator(":is(#devices, #leases, #queue) .line", has_text="e2e-shard")
    assert shown.evaluate_all(is_cut) == [False] * 5


def test_a_long_cause_of_a_quarantine_is_shown_whole(page, lab):
    cause = "could not open /dev/serial/by-id/usb-devkit-if00-port0: it is held by another program"
    lab.configure(pool("board", ["b1"], f'reset = "test ! -e broken || ! echo {cause} >&2"'))
    lease_id = take(lab.start())["id"]
    (lab.home / "broken").touch()
    lab.http("DELETE", f"/v1/leases/{lease_id}")
    page.set_viewport_size({"width": 375, "height": 700})
    visit(page, link_to(lab))
    shown = page.locator("#devices .line", has_text=cause)
    expect(shown).to_be_visible()
    fits = "node => node.scrollWidth <= node.clientWidth && node.scrollHeight <= node.clientHeight"
    assert shown.evaluate(fits)


def test_a_baseline_is_listed_with_its_version_and_note(page, lab):
    hooks = 'reset = "true"\nrestore = "true"\nsave = "echo x > $SIMLEASE_BASELINE_DIR/state"'
    lab.configure(pool("board", ["b1"], hooks))
    body = {"name": "login", "leaseId": take(lab.start())["id"], "note": "Shop", "shared": True}
    assert lab.http("POST", "/v1/baselines", body).status == 201
    visit(page, link_to(lab))
    for text in ("login", "shared", "version 1", "Shop"):
        expect(page.locator("#baselines li")).to_contain_text(text)


def test_the_slash_key_selects_the_filter_and_the_queue_is_near(page, site):
    lease(site, "pair", count=2)
    wait_for(site, "next")
    page.set_viewport_size({"width": 375, "height": 700})
    visit(page, site.link)
    expect(page.locator("#queue li")).to_be_in_viewport(ratio=1)
    find(page, "pair")
    expect(page.locator("#queue li")).to_have_count(0)
    page.get_by_role("heading", name="Devices").focus()
    page.keyboard.type("/next")
    expect(page.get_by_label("Filter", exact=True)).to_have_value("next")
    expect(page.locator("#queue li")).to_have_count(1)  # The daemon filters, so this takes a call.
    for key in ("Tab", "Tab", "Enter", "Tab"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Cancel next")).to_be_focused()


def test_a_pasted_link_signs_in_and_an_old_link_does_not_sign_out(page, site):
    page.goto(site.url)
    page.get_by_label("Token").fill(site.link)
    page.keyboard.press("Enter")
    expect(page.locator("#link")).to_have_text("live")
    page.goto(f"{site.url}/#token=slk_expired")
    expect(page.locator("#notice")).to_contain_text("still signed in")
    page.reload()
    expect(page.locator("#workers")).to_contain_text("bench")


def test_a_revoked_token_is_never_called_a_lost_daemon(page, site):
    made = site.gateway.http("POST", "/v1/tokens", {"role": "viewer"}).json
    visit(page, f"{site.url}/#token={made['secret']}")
    page.evaluate("""() => new MutationObserver(() => window.wasLost ||= lost.textContent)
        .observe(lost, {childList: true})""")

    def revoke_during_the_call(route):
        site.gateway.http("DELETE", f"/v1/tokens/{made['token']['id']}")
        route.abort()

    page.route("**/v1/overview?*", revoke_during_the_call, times=1)
    expect(page.locator("#refusal")).to_contain_text("revoked")
    assert not page.evaluate("window.wasLost")


def test_clicking_a_leased_device_opens_it_live(page, site):
    page.set_content("<body bgcolor=#00ff00>")
    page.screenshot(path=site.picture, clip={"x": 0, "y": 0, "width": 40, "height": 40})
    lease(site, "stuck at login", device="b1")
    visit(page, site.link)
    page.get_by_role("button", name="Watch stuck at login on b1 on bench").click()
    expect(page.get_by_role("dialog")).to_contain_text("stuck at login")
    page.keyboard.press("Escape")
    expect(page.locator("#devices button.screen")).to_be_focused()
