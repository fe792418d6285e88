"""`rotate`: turn a leased device."""

from simlease.cli import output
from simlease.cli.invocation import Invocation
from simlease.cli.which_lease import add_lease_flag, which_lease
from simlease.client.device_calls import rotate_device

_ORIENTATIONS = ("portrait", "portrait_upside_down", "landscape_left", "landscape_right")
_HELP = "landscape_left is a quarter turn anticlockwise from portrait"


def rotate(call: Invocation) -> None:
    call.add("orientation", type=_spelled_with_underscores, choices=_ORIENTATIONS, help=_HELP)
    add_lease_flag(call)
    args = call.parse(json=True)
    lease_id = which_lease(call.client, args.lease)
    output.result(rotate_device(call.client, lease_id, args.orientation))


def _spelled_with_underscores(word: str) -> str:
    """agent-device writes the same names with hyphens."""
    return word.lower().replace("-", "_")
