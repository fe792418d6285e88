"""`tunnel`: a leased device's port on this machine, until the lease ends."""

from __future__ import annotations

from contextlib import ExitStack

from simlease.cli import output
from simlease.cli.invocation import Invocation, port_number
from simlease.cli.lease_end import serve_until_lease_ends
from simlease.client.calls import Json
from simlease.client.remote_env import tunnelled
from simlease.client.tunnel import Tunnel, describe_tunnel_error, probe
from simlease.contract.errors import SimleaseError


def tunnel(call: Invocation) -> int:
    call.add(
        "lease", metavar="LEASE", nargs="?", help="default: SIMLEASE_LEASE_ID, or your only lease"
    )
    call.add("--port", type=port_number, default=0, help="on 127.0.0.1 (default: a free one)")
    args = call.parse()
    client = call.client

    def start(lease: Json, stack: ExitStack) -> None:
        opened = Tunnel(client, lease, _report_error, args.port)
        stack.callback(opened.close, wait=True)
        opened.start()
        probe(client, lease)
        address = tunnelled(lease.get("address"), opened.port)
        output.result({"leaseId": lease["id"], "address": address, "port": opened.port})

    return serve_until_lease_ends(client, args.lease, start)


def _report_error(error: SimleaseError) -> None:
    output.notice(describe_tunnel_error(error))
