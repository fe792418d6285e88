"""`expose`: ports of this machine for one lease, or for each lease of an agent-device profile."""

from __future__ import annotations

import json
import os
from contextlib import ExitStack, closing

from simlease.cli import acquire, output
from simlease.cli.invocation import Invocation, usage
from simlease.cli.lease_end import serve_until_lease_ends
from simlease.cli.which_lease import add_lease_flag
from simlease.client.calls import Client, Json, holder_policy
from simlease.client.expose import Ports, PortServer, expose_ports
from simlease.client.ports import parse_ports, ports_on_wire
from simlease.client.profile_ports import ProfilePorts

_FRONT_PATH = "/v1/agent-device"
_PROFILE_BYTES = 1 << 20


def expose(call: Invocation) -> int:
    call.add(
        "ports",
        metavar="PORT[:MINE]",
        nargs="+",
        help="the device reaches this machine's port MINE as localhost:PORT",
    )
    add_lease_flag(call)
    call.add("--profile", metavar="FILE", help="serve every lease of this agent-device profile")
    args = call.parse()
    ports = parse_ports(args.ports)
    if args.profile is None:
        return _serve_lease(call.client, args.lease, ports)
    for flag in ("lease", "url", "token", "local", "gateway"):
        if getattr(args, flag) not in (None, False):
            raise usage(f"--profile and --{flag} cannot go together.", "Pass one of them.")
    url, token = _read_profile(args.profile)
    return _serve_profile(call.client_at(url, token, ca_file=_agent_device_ca_file()), ports)


def _serve_lease(client: Client, named: str | None, ports: Ports) -> int:
    def start(lease: Json, stack: ExitStack) -> None:
        environment = expose_ports(client, lease["id"], ports, holder_policy(lease))["environment"]
        if not client.endpoint.is_local:
            server = PortServer(client, lease, ports, lambda error: output.notice(str(error)))
            stack.callback(server.close, wait=True)
            server.start()
        output.result(
            {"leaseId": lease["id"], "ports": ports_on_wire(ports), "environment": environment}
        )

    return serve_until_lease_ends(client, named, start)


def _serve_profile(client: Client, ports: Ports) -> int:
    def on_ready(lease_ids: list[str]) -> None:
        output.result({"leaseIds": lease_ids, "ports": ports_on_wire(ports)})

    try:
        acquire.interrupt_on_signals()
        with closing(ProfilePorts(client, ports, output.notice)) as profile_ports:
            profile_ports.serve(on_ready)
    except acquire.Interrupted:
        return 0


def _read_profile(path: str) -> tuple[str, str]:
    """The daemon's URL and the token."""
    hint = "`simlease agent-device profile FILE --platform web` writes one."
    try:
        with open(path, "rb") as file:
            profile = json.loads(file.read(_PROFILE_BYTES))
    except OSError as error:
        raise usage(f"Cannot read the profile {path}: {error.strerror}.", hint) from None
    except (ValueError, RecursionError):
        profile = None
    match profile:
        case {"daemonBaseUrl": str(url), "daemonAuthToken": str(token)}:
            base, found, rest = url.rpartition(_FRONT_PATH)
            if found and rest in ("", "/"):
                return base, token
    raise usage(
        f"{path} is not a profile: it must be JSON with a daemonAuthToken, and a daemonBaseUrl "
        f"that ends in {_FRONT_PATH}.",
        hint,
    )


def _agent_device_ca_file() -> str | None:
    """A profile has no pin, so this trusts what the agent-device CLI has been told to trust."""
    path = os.environ.get("NODE_EXTRA_CA_CERTS")
    return path if path and os.path.isfile(path) else None  # Node ignores a missing file too.
