"""`alerts test`."""

from simlease.cli.invocation import Invocation
from simlease.client.calls import SLOW_WORK
from simlease.contract.errors import SimleaseError


def test(call: Invocation) -> None:
    call.add("name", metavar="NAME", help="the destination's name in config.toml")
    body = {"name": call.parse(json=True).name}
    try:
        sent = call.client.call_once("POST", "/alerts/test", body, policy=SLOW_WORK)
    except SimleaseError as error:
        if error.code != "UNKNOWN_REQUEST":
            raise
        message = "The daemon is an older simlease, which sends no alerts."
        raise SimleaseError(
            "CAPABILITY_MISSING", message, hint="Upgrade it, and restart it."
        ) from None
    call.report(sent, f"{sent['name']} took the test alert, with HTTP {sent['httpStatus']}.")
