"""What the environment says of the leases of an enclosing `run`, or of `lease --export-env`."""

from __future__ import annotations

import itertools
import os
from contextlib import suppress

from simlease.client.choose import choose_endpoint
from simlease.client.daemon_variables import GRANTED_NAMES
from simlease.client.endpoint import Endpoint
from simlease.contract.errors import SimleaseError
from simlease.contract.limits import ID_CHARS

OUTER_LEASES = "SIMLEASE_RUN_OUTER_LEASES"
"""A `run` inside another replaces SIMLEASE_LEASE_ID, and lists the outer leases in this."""


def member_ids() -> list[str]:
    """The leases of the closest `run`, if that has a group."""
    numbered = (os.environ.get(f"SIMLEASE_LEASE_ID_{number}", "") for number in itertools.count(1))
    return list(itertools.takewhile(bool, numbered))


def outer_lease_ids(endpoint: Endpoint) -> list[str]:
    """The leases that every enclosing `run` holds on the daemon at `endpoint`."""
    ids = [os.environ.get("SIMLEASE_LEASE_ID", ""), *member_ids()]
    ids += os.environ.get(OUTER_LEASES, "").split()
    ids = [each for each in ids if 0 < len(each) <= ID_CHARS and each.isprintable()]
    with suppress(SimleaseError):  # The environment's URL may be wrong, and overridden by a flag.
        if ids and choose_endpoint(None, None).variables == endpoint.variables:
            return list(dict.fromkeys(ids))
    return []


def numbered_variables() -> list[str]:
    """The names that an outer group set. Left in place, they would pass for an inner one's."""
    granted = os.environ.get(GRANTED_NAMES, "").split()
    found = []
    for name in os.environ:
        number = name.rpartition("_")[2]
        is_ours = name.startswith(("SIMLEASE_", "SIMLOCK_"))
        came_with_member = name in granted and f"SIMLEASE_LEASE_ID_{number}" in os.environ
        if number.isdecimal() and (is_ours or came_with_member):
            found.append(name)
    return found
