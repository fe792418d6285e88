"""Taking control, and the input of a real browser."""

import asyncio
import json

import pytest
from support.live_view import PAGE, WEB, Control, Live, click, press
from support.waiting import until
from websocket import WebSocketBadStatusException

from simlease.client._python_session import PythonSession
from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Notice
from simlease.mcp.server import _advice
from simlease.worker import control as worker_control
from simlease.worker import first_release

pytestmark = pytest.mark.outside

FIELD = 0.3, 0.15


def refusal_of_control(*holder):
    with pytest.raises(WebSocketBadStatusException) as refused:
        Control(*holder)
    return json.loads(refused.value.resp_body)["error"]


def seen(web, name):
    return web.tab.evaluate(f"seen.filter((each) => each.name == '{name}')")


def test_clicks_keys_and_text_arrive_in_order(web):
    with Control(*web.holder) as control:
        control.send(
            *click(*FIELD),
            *(each for key in "old" for each in press(key)),
            *press("a", modifiers=["meta"]),
            *press("H", modifiers=["shift"]),
            *(each for key in ["é", "x", "Backspace", " "] for each in press(key)),
            {"type": "text", "text": "日本語 🙂 <b>"},
            *press("Home"),
            *press("¿"),
        )
    assert web.tab.evaluate("field.value") == "¿Hé 日本語 🙂 <b>"
    assert [each["key"] for each in seen(web, "keydown") if each["shift"]] == ["H"]


def test_the_wheel_touches_and_double_clicks_arrive(web):
    with Control(*web.holder) as control:
        control.send(*click(0.7, 0.6), *click(0.7, 0.6, clicks=2))
        assert len(seen(web, "dblclick")) == 1
        control.send(*click(*FIELD, "touch"))
        until(lambda: web.tab.evaluate("document.activeElement.id") == "field")
        assert (len(seen(web, "touchstart")), len(seen(web, "touchend"))) == (1, 1)
        control.send({"type": "wheel", "x": 0.5, "y": 0.5, "deltaY": 300})
        until(lambda: web.tab.evaluate("scrollY") == 300)


@pytest.mark.parametrize(
    ("metrics", "html"),
    [
        ({"width": 500, "height": 400, "deviceScaleFactor": 1, "mobile": False}, PAGE),
        ({"width": 2400, "height": 1400, "deviceScaleFactor": 1, "mobile": False}, PAGE),
        (
            {"width": 390, "height": 700, "deviceScaleFactor": 3, "mobile": True},
            PAGE.replace("name=viewport", ""),
        ),
    ],
    ids=["small", "larger than a frame", "a phone that zooms out"],
)
def test_a_click_lands_where_it_was_aimed_in_the_holders_viewport(web, metrics, html):
    web.tab.call("Emulation.setDeviceMetricsOverride", **metrics)
    web.tab.show(html)
    view = "[innerWidth, innerHeight, devicePixelRatio]"
    before = web.tab.evaluate(view)
    with Control(*web.holder) as control:
        control.send(*click(0.75, 0.6))
    (clicked,) = seen(web, "click")
    assert (clicked["x"], clicked["y"]) == pytest.approx((0.75, 0.6), abs=0.01)
    assert web.tab.evaluate(view) == before
    web.tab.call("Emulation.clearDeviceMetricsOverride")


def test_a_dialog_is_shown_and_left_alone_until_the_controller_answers_it(web):
    web.tab.evaluate("onclick = () => window.answer = prompt('Your \\ud800 name?'); 0")
    with Live(*web.holder) as viewer, Control(*web.holder) as control:
        control.send(*click(0.7, 0.6))
        state = viewer.state(lambda state: "dialog" in state.get("browser", {}))
        assert state["browser"]["dialog"]["kind"] == "prompt"
        assert state["browser"]["dialog"]["message"].endswith(" name?")
        control.send({"type": "dialog", "accept": True, "text": "Ana"})
        assert web.tab.evaluate("answer") == "Ana"


def test_the_holder_still_answers_a_dialog_that_a_viewer_saw_before_it_left(web):
    web.tab.call("Page.enable")
    with Live(*web.holder) as viewer:
        viewer.frame()
        web.tab.post("Runtime.evaluate", expression="window.answer = confirm('Sure?')")
        viewer.state(lambda state: "dialog" in state.get("browser", {}))
    with Live(*web.holder) as viewer:
        viewer.state(lambda state: "browser" in state)
    web.tab.call("Page.handleJavaScriptDialog", accept=True)
    assert web.tab.evaluate("answer") is True


def test_keys_reach_neither_the_clipboard_nor_the_browser_around_the_page(web):
    with Control(*web.holder) as control:
        control.send(*click(*FIELD))
        for key in [
            press("v", modifiers=["control"]),
            press("м", keyCode=86, modifiers=["meta"]),
            press("x", keyCode=45, modifiers=["shift"]),
            press("Paste"),
            press("c", modifiers=["control"]),
        ]:
            assert control.refusal(key[0])["code"] == "FORBIDDEN"
        assert control.refusal(click(*FIELD, button="middle")[0])["code"] == "BAD_REQUEST"
        for key in "OTUW":  # Open a file, open a tab, view the source, close the tab.
            control.send(*press(key, code=f"Key{key}", keyCode=ord(key), modifiers=["control"]))
        control.send(*press("F12", code="F12", keyCode=123), *press("k"))
    assert (seen(web, "paste"), web.tab.evaluate("field.value")) == ([], "k")
    assert [x["id"] for x in web.tab.http("list") if x["type"] == "page"] == [web.tab.tab_id]


def test_bad_input_is_refused_and_control_goes_on(web):
    with Control(*web.holder) as control:
        for bad, named in [
            ({"type": "navigate", "url": "about:version"}, "navigate"),
            ({"type": "mouse", "action": "down", "x": 2, "y": 0}, "$.x"),
            ({"type": "key", "action": "down", "key": "a", "commands": ["paste"]}, "commands"),
            ({"type": "text", "text": "a" * 10_001}, "10000"),
            ({"type": "tab", "id": "nothing"}, "not open"),
        ]:
            assert named in control.refusal(bad)["message"]
        control.send(*press("a"))


def test_one_has_control_at_a_time_and_the_holder_is_told(farm, web):
    gateway, renew = farm.gateway, f"/v1/leases/{web.id}/renew"
    token = gateway.http("POST", "/v1/tokens", {"role": "operator", "label": "Bo"}).json["secret"]
    assert refusal_of_control(farm.url, web.id, gateway.token("viewer"))["code"] == "FORBIDDEN"
    assert refusal_of_control(farm.url, web.id, gateway.token("agent"))["code"] == "FORBIDDEN"
    with Live(*web.holder) as viewer:
        viewer.state(lambda state: "controller" not in state)
        gateway.http("POST", renew, token=farm.agent.secret)
        with Control(farm.url, web.id, token) as control:
            viewer.state(lambda state: state.get("controller") == "Bo")
            assert refusal_of_control(*web.holder)["message"] == "Bo has control of this device."
            control.send(click(0.7, 0.6)[0], press("Shift")[0])
            control.socket.shutdown()  # As when its page is gone.
            viewer.state(lambda state: "controller" not in state)
    assert (len(seen(web, "mouseup")), len(seen(web, "keyup"))) == (1, 1)
    notices = gateway.http("POST", renew, token=farm.agent.secret).json["notices"]
    assert [(x["event"], x["controller"]) for x in notices] == [
        ("control_taken", "Bo"),
        ("control_returned", "Bo"),
    ]
    for name in ("lease.control-taken", "lease.control-returned"):
        until(lambda name=name: [x["controller"] for x in gateway.events(name)].count("Bo") == 1)


def test_python_and_mcp_say_who_has_control(caplog):
    notice = {"event": "control_taken", "leaseId": "job", "controller": "Bo"}
    PythonSession._on_notice(None, notice)
    assert [(x.levelname, x.message) for x in caplog.records] == [("WARNING", _advice(notice))]
    assert _advice(notice).startswith("Bo has taken control of the device of lease job.")


async def test_an_old_gateway_is_sent_no_notice_that_would_fail_a_renewal():
    async def renew(caller, params):
        events = ("control_taken", "device_recovered", "control_returned")
        return m.Renewed("job", "", [Notice(event, "job", "dev_1") for event in events], None)

    renewed = await first_release.handlers(lambda name: renew)("renew")(None, m.Renew("job"))
    assert [notice.event for notice in renewed.notices] == ["device_recovered"]


async def test_control_lapses_when_the_controller_is_silent(monkeypatch):
    async def silence():
        yield b'{"type":"ping"}\n'
        await asyncio.Event().wait()

    monkeypatch.setattr(worker_control, "_SILENCE_SECONDS", 0.01)
    with pytest.raises(SimleaseError, match="Control has lapsed"):
        await worker_control._pass_on(silence(), None, asyncio.Queue())


def test_a_device_that_takes_no_input_says_so(farm, board):
    error = refusal_of_control(farm.url, board, farm.agent.secret)
    assert error["code"] == "CAPABILITY_MISSING"
    assert "no way to send input to board devices" in error["message"]


def test_run_says_who_has_control_and_it_ends_with_the_daemon_and_with_the_lease(lab):
    lab.configure(WEB)
    job = lab.spawn("run", "--platform", "web", "--", "sleep", "100")
    (lease,) = until(lambda: (lab.home / "daemon.sock").exists() and lab.status()["leases"])
    token = lab.http("POST", "/v1/tokens", {"role": "operator", "label": "Bo"}).json["secret"]
    with Control(lab.url, lease["id"], token):
        until(lambda: "control-taken" in job.stderr or "Bo has taken control" in job.stderr)
        lab.crash()
    until(lambda: "control-returned" in job.stderr or "Bo has returned control" in job.stderr)
    with Control(lab.url, lease["id"], token) as control:
        lab.http("DELETE", f"/v1/leases/{lease['id']}")
        assert control.socket.recv_data(control_frame=True)[1][2:] == b"LEASE_ENDED"
