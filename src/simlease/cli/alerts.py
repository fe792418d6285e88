"""`alerts test`."""

from simlease.cli.invocation import Invocation
from simlease.client.calls import SLOW_WORK
from simlease.client.request_fields import if_no_route, too_old_for


def test(call: Invocation) -> None:
    call.add("name", metavar="NAME", help="the destination's name in config.toml")
    body = {"name": call.parse(json=True).name}
    with if_no_route(too_old_for("alerts")):
        sent = call.client.call_once("POST", "/alerts/test", body, policy=SLOW_WORK)
    call.report(sent, f"{sent['name']} took the test alert, with HTTP {sent['httpStatus']}.")
