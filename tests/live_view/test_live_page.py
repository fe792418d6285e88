"""The live view's page in real Chromium, watching another one through a gateway."""

import re

import pytest
from playwright.sync_api import expect
from support import console
from support.console import checked_page, link_to, visit
from support.live_view import Live, link_for
from support.waiting import until

pytestmark = pytest.mark.outside

browser, page = console.browser, console.page

PIXEL = """(canvas) => [...canvas.getContext("2d").getImageData(canvas.width * 0.9,
    canvas.height * 0.9, 1, 1).data].slice(0, 3).map((each) => 255 * (each > 127))"""


def open_link(page, farm, lease_id, *flags):
    page.goto(link_for(farm.agent, lease_id, *flags)[0])
    expect(page.locator(".live-link")).to_have_text("live")
    expect(page.get_by_role("img", name="The device's screen")).to_be_visible()


def on_picture(page, x, y):
    """Where a position on the picture is in the page."""
    canvas = page.locator("canvas")
    box, (width, height) = canvas.bounding_box(), canvas.evaluate("(c) => [c.width, c.height]")
    scale = min(box["width"] / width, box["height"] / height)
    return (
        box["x"] + box["width"] / 2 + (x - 0.5) * width * scale,
        box["y"] + box["height"] / 2 + (y - 0.5) * height * scale,
    )


def take_control(page):
    page.get_by_role("button", name="Take control").press("Enter")
    expect(page.get_by_text("You have control")).to_be_visible()


def test_a_person_watches_a_moving_page_and_types_into_it(farm, web, page):
    web.tab.evaluate("move(0)")
    open_link(page, farm, web.id)
    assert "slw_" not in page.url
    expect(page.get_by_role("heading")).to_have_text("login-fix")
    expect(page.locator(".live-about")).to_contain_text(re.compile(r"held by .* \d+m \d+s left"))
    expect(page.locator(".live-tabs [aria-current=true]")).to_have_text("Sign in")
    expect(page.locator(".live-address")).to_contain_text("data:text/html")
    canvas, pictures = page.locator("canvas"), set()
    until(lambda: pictures.add(canvas.evaluate("(c) => c.toDataURL()")) or len(pictures) > 4)
    web.tab.evaluate("cancelAnimationFrame(moving)")

    page.mouse.click(*on_picture(page, 0.8, 0.8))  # This one must not arrive.
    take_control(page)
    page.mouse.click(*on_picture(page, 0.3, 0.15))
    page.keyboard.press("a")
    until(lambda: canvas.evaluate(PIXEL) == [0, 0, 0])
    page.keyboard.type("na Ünï")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("navigator.clipboard.writeText(' pasted 日本')")
    page.keyboard.press("Control+v")
    page.keyboard.press("Backspace")
    until(lambda: web.tab.evaluate("field.value") == "ana Ünï pasted 日")
    assert web.tab.evaluate("seen.filter((each) => each.name == 'click').length") == 1
    page.mouse.wheel(0, 200)
    until(lambda: web.tab.evaluate("scrollY") == 200)

    web.tab.evaluate("setTimeout(() => window.answer = confirm('<b>Sure?</b>'))")
    expect(page.get_by_role("alert")).to_contain_text("<b>Sure?</b>")
    page.get_by_role("button", name="OK").click()
    assert web.tab.evaluate("answer") is True

    page.keyboard.press("Shift+Escape")
    expect(page.get_by_role("button", name="Return control")).to_be_focused()
    page.reload()
    expect(page.get_by_text("You are watching")).to_be_visible()


def test_the_console_opens_the_view_and_escape_closes_it_only_without_control(farm, web, page):
    visit(page, link_to(farm.gateway))
    device = page.get_by_role("button", name=re.compile("^Watch login-fix on"))
    device.click()
    expect(page.locator("dialog.live")).to_contain_text(re.compile(r"Chrom\w+ \w{4} on mac-1"))
    take_control(page)
    for key in ("/", "Escape"):
        page.keyboard.press(key)
    keys = "seen.filter((each) => each.name == 'keydown').map((each) => each.key)"
    until(lambda: web.tab.evaluate(keys) == ["/", "Escape"])
    page.keyboard.press("Shift+Escape")
    page.keyboard.press("Escape")
    expect(page.locator("dialog.live")).to_have_count(0)
    with Live(*web.holder) as viewer:
        viewer.state(lambda state: "controller" not in state)


def test_on_a_phone_a_tap_arrives_and_nothing_overflows(farm, web, browser):
    phone = {"viewport": {"width": 375, "height": 667}, "has_touch": True, "is_mobile": True}
    with checked_page(browser, **phone) as page:
        open_link(page, farm, web.id)
        take_control(page)
        page.touchscreen.tap(*on_picture(page, 0.3, 0.15))
        until(lambda: web.tab.evaluate("document.activeElement.id") == "field")
        page.get_by_role("button", name="Keyboard").tap()
        page.keyboard.insert_text("hello")
        until(lambda: web.tab.evaluate("field.value") == "hello")
        assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_the_page_says_when_the_picture_is_stale_the_link_is_down_and_the_lease_has_ended(
    farm, board, page
):
    open_link(page, farm, board)
    expect(page.get_by_text("This device takes no input")).to_be_visible()
    expect(page.get_by_role("button")).to_have_count(0)
    link = page.locator(".live-link")
    (farm.worker.root / "screen.png").unlink()
    expect(link).to_have_text("stale")
    expect(page.get_by_text("This picture is from before")).to_be_visible()
    farm.paint("blue")
    expect(link).to_have_text("live")

    farm.fleet.cut(farm.worker)
    try:
        expect(link).to_have_text("reconnecting")
        expect(page.get_by_role("alert")).to_contain_text("not connected to the gateway")
        farm.paint("lime")
    finally:
        farm.fleet.restore(farm.worker)
    expect(link).to_have_text("live")
    until(lambda: page.locator("canvas").evaluate(PIXEL) == [0, 255, 0])

    farm.gateway.http("DELETE", f"/v1/leases/{board}")
    expect(page.get_by_role("alert")).to_have_text("The lease has ended. An operator ended it.")
    page.reload()
    expect(link).to_have_text("ended")


def test_a_read_only_link_offers_no_control_and_a_wrong_one_says_why(farm, web, page):
    open_link(page, farm, web.id, "--read-only")
    expect(page.get_by_text("You can watch, but not take control")).to_be_visible()
    expect(page.get_by_role("button")).to_have_count(0)
    page.goto(f"{page.url}#lease={web.id}&token=slw_wrong")
    expect(page.get_by_role("alert")).to_contain_text("`simlease watch` makes a new one")
