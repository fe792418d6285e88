"""The console in real Chromium, with many workers, devices or events, and with failing devices."""

import contextlib
import itertools
import re

import pytest
from playwright.sync_api import expect
from support.api import ask, take
from support.console import link_to, visit
from support.fleet import pool

pytestmark = pytest.mark.outside


def test_devices_with_the_same_id_on_different_workers_are_kept_apart(page, fleet):
    fleet.start()
    for label in ("mac-1", "mac-2", "mac-3"):
        fleet.worker(label, pool("board", ["b1", "b2"]))
    held = [take(fleet.gateway, requesterId=f"job-{number}") for number in range(6)]
    assert len({lease["deviceId"] for lease in held}) == 2
    held.sort(key=lambda lease: (lease["worker"]["label"], lease["udid"]))
    visit(page, link_to(fleet.gateway))
    lanes = [f"{x['udid']} · {x['worker']['label']}{x['requesterId']}" for x in held]
    expect(page.locator("#timeline li")).to_have_text(lanes)
    expect(page.locator("#devices .holder")).to_have_text([x["requesterId"] for x in held])
    cards = page.locator("#devices li").element_handles()
    ask(fleet.gateway, requesterId="causes a redraw")
    expect(page.locator("#queue li")).to_have_count(1)
    assert all(card.evaluate("node => node.isConnected") for card in cards)


def test_renewals_do_not_crowd_out_the_history(page, lab):
    lab.configure(pool("board"))
    early = take(lab.start(), label="early")
    lab.http("DELETE", f"/v1/leases/{early['id']}")
    path = f"/v1/leases/{take(lab, label='busy')['id']}/renew"
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: 16\r\n\r\n"
    ttls = itertools.count(900_001)  # A renewal that changes the TTL always has an event.
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(contextlib.closing(lab.connect())).sock for _ in range(50)]
        for _ in range(210):
            for each in sockets:
                each.sendall(f'{head}{{"ttlMs":{next(ttls)}}}'.encode())
            assert all(each.recv(65536).startswith(b"HTTP/1.1 200") for each in sockets)
    assert lab.http("GET", "/v1/events?limit=1").json["events"][0]["seq"] > 10_500
    visit(page, link_to(lab))
    expect(page.locator("#ended .name")).to_have_text(["early"])
    expect(page.locator("#timeline .bar")).to_have_text(["early", "busy"])
    expect(page.locator("#events")).to_contain_text("lease.released")


def test_a_thousand_devices_make_a_small_page_and_small_answers(page, lab):
    lab.configure(pool("board", [f"kit-{number}" for number in range(1000)], 'model = "devkit"'))
    take(lab.start(), device="kit-777", label="flashing")
    sizes = []
    page.on("response", lambda reply: sizes.append(int(reply.headers.get("content-length", 0))))
    visit(page, link_to(lab))
    expect(page.locator("#devices .total")).to_have_text("1,000")
    page.get_by_role("button", name="Next page of Devices").click()
    expect(page.locator("#devices .name").first).to_have_text("kit-11")
    assert page.locator("*").count() < 1000
    page.get_by_label("Filter", exact=True).fill("kit-777")
    expect(page.locator("#devices .name")).to_have_text(["kit-777"])
    expect(page.locator("#leases .name")).to_have_text(["flashing"])
    assert max(sizes) < 30_000
    assert not [url for url in page.asked if "/v1/status" in url]


def test_a_crashed_device_says_so_until_it_has_recovered(page, lab):
    hooks = (
        f'start = "test ! -e {lab.home}/broken"\ncheck = "test ! -e {lab.home}/broken"\n'
        "[health]\nprobeIntervalMs = 100\nstableObservations = 1\n"
        "recoveryBackoffMs = 300\nmaxRecoveryAttempts = 1000"
    )
    lab.configure(pool("board", more=hooks))
    take(lab.start(), label="flashing")
    visit(page, link_to(lab))
    (lab.home / "broken").touch()
    expect(page.locator("#devices li .badge")).to_have_text("crashed")
    expect(page.locator("#leases .badge")).to_have_text("crashed")
    assert re.search(r"b1 .* crashed", lab.cli("status").stdout)
    (lab.home / "broken").unlink()
    expect(page.locator("#devices li .badge")).to_have_text("leased")


def test_hanging_screenshots_hold_up_no_other_and_an_old_picture_says_so(page, lab):
    picture, names = lab.home / "screen.png", ["a1", "a2", "a3", "ok"]
    page.screenshot(path=picture, clip={"x": 0, "y": 0, "width": 40, "height": 40})
    hook = lab.script("shot", f'[ "$SIMLEASE_DEVICE" = ok ] || exec sleep 60\ncat {picture}')
    lab.configure(pool("board", names, f'screenshot = "{hook}"'))
    lab.start()
    for name in names:
        take(lab, device=name, requesterId=name)
    page.clock.install()
    visit(page, link_to(lab))
    cards = page.locator("#devices li")
    expect(cards.last.locator("canvas")).to_be_visible()
    # The hanging calls have not timed out yet, or their cards would say `no picture`.
    expect(cards.locator(".picture-note")).to_have_text(["waiting for a picture"] * 3)
    picture.unlink()
    page.clock.fast_forward(6000)
    expect(cards.last.locator(".picture-note")).to_have_text(re.compile(r"picture is \d+s old"))
