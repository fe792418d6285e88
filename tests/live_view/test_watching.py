"""The routes `screen` and `live`, on a worker and through a gateway."""

import contextlib
import signal
import subprocess
from urllib.parse import urlsplit

import psutil
import pytest
from support.api import take
from support.live_view import PAGE, WEB, Cdp, Control, Live, Screen, click, colour, data_url
from support.waiting import until

pytestmark = pytest.mark.outside

RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)


def connections_to_browser(farm, web):
    port = urlsplit(web.address).port
    found = psutil.Process(farm.worker.daemon.pid).net_connections()
    return [x for x in found if x.raddr and x.raddr.port == port and x.status == "ESTABLISHED"]


def test_a_moving_page_is_seen_through_a_gateway_and_its_last_change_arrives(web):
    web.tab.evaluate("move(0)")
    with Screen(*web.holder) as screen:
        content_type = screen.response.headers["Content-Type"]
        assert content_type == "multipart/x-mixed-replace; boundary=frame"
        assert len({screen.frame() for _ in range(10)}) > 5
        web.tab.evaluate("cancelAnimationFrame(moving); document.body.style.background = 'blue'")
        screen.until(BLUE)


def test_ten_viewers_share_one_stream_and_one_capture_which_stops_with_the_last(farm, web):
    web.tab.evaluate("move(0)")
    with contextlib.ExitStack() as stack:
        viewers = [stack.enter_context(Live(*web.holder)) for _ in range(10)]
        for viewer in viewers:
            viewer.frame()
        before = farm.worker.relay.passed
        received = sum(len(viewer.frame()) for _ in range(15) for viewer in viewers)
        assert farm.worker.relay.passed - before < received / 3
        until(lambda: len(connections_to_browser(farm, web)) == 1)
    until(lambda: not connections_to_browser(farm, web))


def test_a_viewer_that_stops_reading_holds_up_nobody_and_then_gets_the_latest(farm, web):
    web.tab.evaluate("move(0)")
    with Live(*web.holder, credits=0) as slow, Live(*web.holder) as quick:
        for _ in range(10):
            quick.frame()
        renewal = farm.gateway.http("POST", f"/v1/leases/{web.id}/renew", token=farm.agent.secret)
        assert renewal.status == 200
        web.tab.evaluate("document.body.style.background = 'blue'")
        quick.frame(BLUE)
        slow.socket.send_binary(b"+")
        assert colour(slow.frame()) == BLUE


def test_a_stalled_uplink_queues_no_frames(farm, web):
    web.tab.evaluate("move(0)")
    with Live(*web.holder) as viewer:
        viewer.frame()
        farm.worker.relay.stall("up")
        try:
            web.tab.evaluate(
                "new Promise((done) => setTimeout(done, 700))"
                ".then(() => document.body.style.background = 'blue')"
                ".then(() => new Promise(requestAnimationFrame))"
            )
        finally:
            farm.worker.relay.restore()
        # Two may be on each of the two links, one is the gateway's latest, and one is the worker's.
        assert BLUE in [colour(viewer.frame()) for _ in range(8)]


def test_a_new_viewer_of_a_still_page_gets_a_frame_and_the_state(web):
    with Live(*web.holder) as first:
        first.frame(WHITE)
        with Live(*web.holder, credits=0) as second:
            state = second.state(lambda state: "browser" in state)
            second.socket.send_binary(b"+")
            assert colour(second.frame()) == WHITE
    assert (state["label"], state["platform"], state["takesInput"]) == ("login-fix", "web", True)
    assert state["remainingMs"] > 0
    (tab,) = state["browser"]["tabs"]
    assert (tab["id"], tab["title"]) == (state["browser"]["shown"], "Sign in")
    assert tab["url"] == data_url(PAGE)[:2000]


def test_the_view_follows_tabs_as_they_are_opened_switched_and_closed(web):
    with Live(*web.holder) as viewer:
        viewer.frame(WHITE)
        with Cdp(web.address, web.tab.http("new", "PUT")["id"]) as second:
            second.show("<title>a &lt;b&gt;</title><body bgcolor=lime>")
            viewer.frame(GREEN)
            viewer.state(lambda x: [t["title"] for t in x["browser"]["tabs"]][1:] == ["a <b>"])
            web.tab.call("Page.bringToFront")
            viewer.frame(WHITE)
            with Control(*web.holder) as control:
                control.send({"type": "tab", "id": second.tab_id})
                viewer.frame(GREEN)
            web.tab.http(f"close/{second.tab_id}")
        viewer.frame(WHITE)
        until(lambda: len([x for x in web.tab.http("list") if x["type"] == "page"]) == 1)


def test_the_picture_goes_on_through_navigations_to_other_processes(web):
    with Live(*web.holder) as viewer:
        for _ in range(3):
            viewer.frame(WHITE)
            with Cdp(web.address, web.tab.http("new", "PUT")["id"]) as second:
                second.show("<body bgcolor=lime>")
                viewer.frame(GREEN)
                web.tab.http(f"close/{second.tab_id}")
        viewer.frame(WHITE)


def test_a_worker_alone_shows_a_browser_and_goes_on_after_it_has_restarted(lab):
    lab.configure(WEB)
    lease = lab.lease("web")["lease"]
    holder = lab.url, lease["id"], lab.token("operator")
    with Live(*holder) as viewer, Control(*holder) as control:
        viewer.frame(WHITE)
        (browser,) = psutil.Process(lab.daemon.pid).children()
        browser.send_signal(signal.SIGKILL)
        viewer.state(lambda state: "problem" in state)
        viewer.state(lambda state: "problem" not in state)
        with Cdp(lab.status()["leases"][0]["address"]) as tab:
            tab.show("<body bgcolor=red onclick=\"bgColor = 'blue'\" style=height:100vh>")
        viewer.frame(RED)
        control.send(*click(0.5, 0.5))
        viewer.frame(BLUE)


def test_a_device_without_a_screencast_gives_its_screenshots_until_the_lease_ends(farm, board):
    holder = farm.url, board, farm.agent.secret
    with Screen(*holder) as screen, Live(*holder) as viewer:
        assert colour(screen.frame()) == RED
        farm.paint("blue")
        screen.until(BLUE)
        (farm.worker.root / "screen.png").write_bytes(b"\x89PNG\r\n\x1a\nnonsense")
        assert "PNG" in viewer.state(lambda state: "problem" in state)["problem"]["message"]
        farm.paint("lime")
        assert viewer.state(lambda state: "problem" not in state)["takesInput"] is False
        farm.gateway.http("DELETE", f"/v1/leases/{board}", token=farm.agent.secret)
        assert viewer.error()["reason"] == "released"
        assert None in (screen.frame() for _ in range(10))


def test_the_holder_operators_and_viewers_may_watch_and_nobody_else(farm, board):
    gateway = farm.gateway
    with Screen(farm.url, board, farm.agent.secret):
        for role in ("operator", "viewer"):
            with Screen(farm.url, board, gateway.token(role)) as screen:
                assert colour(screen.frame()) == RED
        stranger = gateway.http("GET", f"/v1/leases/{board}/screen", token=gateway.token("agent"))
        assert stranger.error["code"] == "UNKNOWN_LEASE"


def test_what_cannot_be_shown_is_refused_with_the_cause(farm, board):
    blind = take(farm.gateway, platform="blind")["id"]
    refused = farm.gateway.http("GET", f"/v1/leases/{blind}/screen")
    assert (refused.status, refused.error["code"]) == (422, "CAPABILITY_MISSING")
    farm.gateway.http("DELETE", f"/v1/leases/{blind}")
    assert farm.gateway.http("GET", f"/v1/leases/{blind}/screen").status == 410
    for fps in ("0", "31", "nan", "x"):
        assert (
            "fps"
            in farm.gateway.http("GET", f"/v1/leases/{board}/screen?fps={fps}").error["message"]
        )


def test_the_catalog_lists_the_abilities(farm):
    platforms = farm.gateway.http("GET", "/v1/catalog").json["platforms"]
    abilities = {each["platform"]: set(each.get("abilities", ())) for each in platforms}
    assert abilities["web"] >= {"screencast", "input"}
    assert not abilities["board"] & {"screencast", "input"}


def test_ffmpeg_reads_the_stream(farm, web):
    web.tab.evaluate("move(0)")
    source = ["-headers", f"Authorization: Bearer {farm.agent.secret}\r\n", "-f", "mpjpeg"]
    source += ["-probesize", "32", "-i", f"{farm.url}/v1/leases/{web.id}/screen"]
    done = subprocess.run(
        ["ffmpeg", "-v", "error", *source, "-frames:v", "5", "-f", "framemd5", "-"],
        env=farm.agent.env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=60,
    )
    sums = {line.split()[-1] for line in done.stdout.splitlines() if not line.startswith("#")}
    assert (done.returncode, len(sums) > 1) == (0, True), done.stderr
