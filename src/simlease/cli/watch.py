"""`simlease watch`: open the live view of one lease."""

from simlease.cli.console import open_page, page_url
from simlease.cli.invocation import Invocation, usage
from simlease.cli.which_lease import which_lease
from simlease.client.request_fields import if_no_route
from simlease.client.urls import route
from simlease.contract.errors import SimleaseError


def watch(call: Invocation) -> None:
    default = "default: SIMLEASE_LEASE_ID, or your only lease"
    call.add("named", nargs="?", metavar="LEASE", help=default)
    call.add("--lease", metavar="ID", help="the same as LEASE")
    call.switch("--no-open", "print the link instead of opening a browser")
    call.switch("--read-only", "make a link that cannot take control")
    args = call.parse()
    if args.named and args.lease:
        raise usage("The lease is named twice.", "Give LEASE or --lease, not both.")
    client = call.client
    lease_id = which_lease(client, args.named or args.lease)
    url = page_url(call, client.call("GET", "/status")["daemon"])
    path = route("/leases/{}/watch-links", lease_id)
    too_old = "That daemon is too old to have a live view."
    with if_no_route(SimleaseError("UNKNOWN_REQUEST", too_old, hint="Upgrade and restart it.")):
        link = client.call("POST", path, {"readOnly": args.read_only})
    open_page(url + link["path"].removeprefix("/"), only_print=args.no_open)
