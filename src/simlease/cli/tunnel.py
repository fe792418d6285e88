"""`tunnel`: a leased device's port on this machine, until the lease ends."""

from __future__ import annotations

from contextlib import ExitStack

from simlease.cli import acquire, output
from simlease.cli.invocation import Invocation, port_number
from simlease.cli.progress import announce
from simlease.cli.which_lease import which_lease
from simlease.client.calls import DEFAULT_POLICY, OUTAGES, Backoff, Client, Json, RetryPolicy, route
from simlease.client.remote_env import tunnelled
from simlease.client.renewer import loss_notice
from simlease.client.request import UNREACHABLE
from simlease.client.tunnel import Tunnel, describe_tunnel_error, probe
from simlease.contract.errors import EXIT_LEASE_LOST, SimleaseError


def tunnel(call: Invocation) -> int:
    call.add(
        "lease", metavar="LEASE", nargs="?", help="default: SIMLEASE_LEASE_ID, or your only lease"
    )
    call.add("--port", type=port_number, default=0, help="on 127.0.0.1 (default: a free one)")
    args = call.parse()
    client = call.client
    lease = client.call("GET", route("/leases/{}", which_lease(client, args.lease)))["lease"]
    try:
        acquire.interrupt_on_signals()
        opened = Tunnel(client, lease, _report_error, args.port)
        with ExitStack() as stack:
            stack.callback(opened.close, wait=True)
            opened.start()
            probe(client, lease)
            address = tunnelled(lease.get("address"), opened.port)
            output.result({"leaseId": lease["id"], "address": address, "port": opened.port})
            ending = _wait_for_end(client, lease)
    except acquire.Interrupted:
        return 0
    announce(ending)
    return EXIT_LEASE_LOST


def _report_error(error: SimleaseError) -> None:
    output.notice(describe_tunnel_error(error))


def _wait_for_end(client: Client, lease: Json) -> Json:
    """The notice of the lease's end. Like a holder, it gives up after an outage of one TTL."""
    path = route("/leases/{}/events", lease["id"])
    backoff = Backoff(client, RetryPolicy(outage_ms=lease["ttlMs"], is_holder=True))

    def on_error(error: SimleaseError) -> None:
        if error.code != "TOO_MANY_REQUESTS":  # The client has waited already.
            backoff.wait_or_raise(error)

    try:
        with client.follow(path, DEFAULT_POLICY, on_error) as frames:
            while (frame := next(frames))[0] != "lease_lost":
                backoff.reset()
            return frame[1]
    except SimleaseError as error:
        # After the backoff's whole TTL, a gateway's UNKNOWN_LEASE is final too.
        if error.code in ("LEASE_ENDED", "UNKNOWN_LEASE"):
            return loss_notice(lease, client.end_reason(error) or "unknown")
        if error.code in OUTAGES:
            return loss_notice(lease, UNREACHABLE) | {"cause": error.message}
        raise
