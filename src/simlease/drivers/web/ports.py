"""The ports on which browsers, and the daemon's listeners for them, listen.

A browser's rules are fixed at its launch, so it can be kept from the ports of later browsers only
if those are known in advance. They therefore all come from one range.
"""

import contextlib
import random
import socket
from collections.abc import Container

from simlease.contract.errors import SimleaseError

RESERVED = range(29_500, 30_000)
"""Below the ports that Linux and macOS hand out, and those of Kubernetes services."""


def is_free(port: int) -> bool:
    with socket.socket() as probe, contextlib.suppress(OSError):
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind(("127.0.0.1", port))
        return True
    return False


def free_port(avoid: Container[int] = ()) -> int:
    """A free port of the range. One of `avoid` is chosen only if there is no other."""
    shuffled = random.sample(RESERVED, len(RESERVED))
    for port in sorted(shuffled, key=avoid.__contains__):
        if is_free(port):
            return port
    raise no_port()


def no_port() -> SimleaseError:
    return SimleaseError(
        "TOOL_FAILED",
        f"The browser found no free port from {RESERVED[0]} to {RESERVED[-1]} on 127.0.0.1.",
        hint="Lower web.maxRunning, or move the programs that use those ports.",
    )
