"""`tunnel`: a leased device's port on this machine, until the lease ends."""

from __future__ import annotations

from contextlib import closing

from simlease.cli import acquire, output
from simlease.cli.invocation import Invocation, port_number
from simlease.cli.progress import announce
from simlease.cli.which_lease import which_lease
from simlease.client.afar import tunnelled
from simlease.client.calls import OUTAGES, Client, Json, Outage, Patience, route
from simlease.client.holding import UNREACHABLE, loss
from simlease.client.tunnel import Tunnel, probe
from simlease.contract.errors import EXIT_LEASE_LOST, SimleaseError


def tunnel(call: Invocation) -> int:
    call.add("lease", metavar="LEASE", nargs="?", help="default: SIMLEASE_LEASE_ID, or your only")
    call.add("--port", type=port_number, default=0, help="on 127.0.0.1 (default: a free one)")
    args = call.parse()
    client = call.client
    lease = client.call("GET", route("/leases/{}", which_lease(client, args.lease)))["lease"]
    try:
        acquire.interrupt_on_signals()
        with Tunnel(client, lease, report_trouble, args.port) as opened:
            probe(client, lease)
            address = tunnelled(lease.get("address"), opened.port)
            output.result({"leaseId": lease["id"], "address": address, "port": opened.port})
            ending = _until_it_ends(client, lease)
    except acquire.Interrupted:
        return 0
    announce(ending)
    return EXIT_LEASE_LOST


def report_trouble(error: SimleaseError) -> None:
    output.notice(f"A connection through the tunnel failed. {error.message}")


def _until_it_ends(client: Client, lease: Json) -> Json:
    """The notice of the lease's end. After a TTL out of reach its holder gives up, so we do."""
    path = route("/leases/{}/events", lease["id"])
    outage = Outage(client, Patience(outage_ms=lease["ttlMs"], is_holder=True))
    try:
        while True:
            try:
                with closing(client.frames("GET", path)) as frames:
                    for name, notice in frames:
                        outage.end()
                        if name == "lease_lost":
                            return notice
                raise client.endpoint.unreachable("it closed the connection")
            except SimleaseError as error:
                if error.code != "TOO_MANY_REQUESTS":  # The client has waited already.
                    outage.ride_out(error)
    except SimleaseError as error:
        if error.code in ("LEASE_ENDED", "UNKNOWN_LEASE"):
            return loss(lease, error.details.get("reason") or "unknown")
        if error.code in OUTAGES:
            return loss(lease, UNREACHABLE) | {"cause": error.message}
        raise
