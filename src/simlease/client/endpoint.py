"""What a client needs to know about where its daemon is."""

from __future__ import annotations

import socket
from collections.abc import Mapping, Sequence
from typing import Protocol

from simlease.contract.errors import SimleaseError


class Address(Protocol):
    """One socket or URL."""

    @property
    def prefix(self) -> str:
        """What comes before `/v1` in a path."""

    @property
    def headers(self) -> Mapping[str, str]: ...

    def connect(self) -> socket.socket:
        """Raises `OSError` if trying again may help, and `SimleaseError` if it cannot."""


class Endpoint(Protocol):
    @property
    def is_local(self) -> bool:
        """A worker's unix socket, so its devices share our files, ports and processes."""

    @property
    def is_socket(self) -> bool:
        """A worker's or a gateway's unix socket, so this client may start the daemon."""

    @property
    def addresses(self) -> Sequence[Address]:
        """In the order in which to try them."""

    @property
    def variables(self) -> Mapping[str, str]:
        """The environment that names this daemon."""

    def demote(self, address: Address) -> None:
        """Try the others before this one, which has just failed."""

    def is_replaced(self, address: Address) -> bool:
        """Whether another address is ready and this one is not. It sends each a health check."""

    def recover_daemon(self, *, even_if_stopped: bool) -> bool:
        """Replace a local daemon that crashed or froze. True if one answers now."""

    def unreachable(self, cause: str) -> SimleaseError: ...
