"""Which lease a command means, when naming it is optional."""

import os

from simlease.cli.invocation import Invocation, usage
from simlease.client.calls import Client, Json
from simlease.client.choose import default_requester
from simlease.client.outer_run import member_ids

_LISTED = 10


def add_lease_flag(call: Invocation) -> None:
    call.add("--lease", metavar="ID", help="default: SIMLEASE_LEASE_ID, or your only lease")


def which_lease(client: Client, named: str | None, platform: str | None = None) -> str:
    if named is not None:
        return named
    if inherited := os.environ.get("SIMLEASE_LEASE_ID"):
        return _member_on(client, platform, inherited) or inherited
    principal = client.call("GET", "/identity")["principal"]
    leases = [
        lease
        for lease in client.call("GET", "/leases")["leases"]
        if lease["ownerId"] == principal and platform in (None, lease["platform"])
    ]
    own = [lease for lease in leases if _is_ours(lease)]
    if len(own) == 1:
        return str(own[0]["id"])
    kind = f"{platform} lease" if platform else "lease"
    if not leases:
        command = f"simlease lease --platform {platform or 'PLATFORM'} --detach"
        raise usage(f"You hold no {kind}.", f"Take one with `{command}`.")
    candidates = own or leases
    listed = ", ".join(
        f"{x['id']} ({x['device']}, {x['requesterId']})" for x in candidates[:_LISTED]
    )
    problem = f"You hold {len(own)} {kind}s" if own else f"Every {kind} is in another's name"
    error = usage(
        f"{problem}: {listed}{', ...' if len(candidates) > _LISTED else ''}.",
        "Name yours with --lease or SIMLEASE_LEASE_ID.",
    )
    error.details["leaseIds"] = [lease["id"] for lease in candidates]
    raise error


def _member_on(client: Client, platform: str | None, first: str) -> str | None:
    """In a `run` with a mixed group, `adb` means its first Android device, wherever that is."""
    members = member_ids()
    if platform is None or len(members) < 2 or members[0] != first:
        return None
    platforms = {each["id"]: each["platform"] for each in client.call("GET", "/leases")["leases"]}
    return next((each for each in members if platforms.get(each) == platform), None)


def _is_ours(lease: Json) -> bool:
    """Agents may share a socket or a token, so the requester's name must match too."""
    holder, me = str(lease["requesterId"]), default_requester()
    if me != str(os.getpid()):
        return holder == me or holder.rpartition("/")[0] == me
    # No variable names us, so any lease taken without a name may be ours. Its requester is a pid
    # or the owner's id. The requester of a `run` is neither.
    return holder.isdigit() or holder == lease["ownerId"]
