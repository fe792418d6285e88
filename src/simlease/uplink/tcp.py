"""What a link asks of the kernel about its TCP connection."""

import contextlib
import socket
import sys
from typing import Any

_UNSENT_BYTES = 128 << 10
# The socket option, and where its result counts received bytes: `tcpi_rxbytes` of
# TCP_CONNECTION_INFO on macOS, and `tcpi_bytes_received` of TCP_INFO on Linux.
_INFO, _OFFSET = (0x106, 88) if sys.platform == "darwin" else (11, 128)


def limit_unsent(tcp: Any) -> None:
    """Bulk data then waits in the outbox, where urgent frames can pass it."""
    with contextlib.suppress(OSError, AttributeError):
        tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)


def bytes_received(tcp: Any) -> int:
    """The total so far, including any message that has partly arrived. 0 if it is unknown."""
    try:
        info = tcp.getsockopt(socket.IPPROTO_TCP, _INFO, _OFFSET + 8)
    except (OSError, AttributeError, ValueError):
        return 0
    return int.from_bytes(info[_OFFSET:], sys.byteorder)
