"""The daemon's TCP port."""

import socket

from simlease.api.connections import BACKLOG
from simlease.config.settings import Http
from simlease.config.urls import authority, parse_url
from simlease.contract.errors import SimleaseError
from simlease.contract.journal import Change, Journal
from simlease.daemon.tls import host_addresses, is_wanted

GATEWAY_PORT = 4700
WORKER_PORT = 4701


def bind(settings: Http, journal: Journal, *, gateway: bool) -> socket.socket:
    """A port that was not set is kept from one start to the next, so that URLs stay valid."""
    kept = journal.find("daemon", "port", int)
    if settings.port:
        ports = [settings.port]
    elif gateway and settings.port is None:
        ports = [GATEWAY_PORT]  # Workers and agents were given its URL, so no other will do.
    else:
        usual = [WORKER_PORT] if settings.port is None else []
        ports = [*([kept] if kept else []), *usual, 0]
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    for port in ports:
        try:
            sock = socket.create_server((settings.host, port), family=family, backlog=BACKLOG)
        except OSError as error:
            cause = (error.strerror or str(error)).partition(" (while attempting")[0]
        else:
            if not settings.port and sock.getsockname()[1] != kept:
                journal.commit([Change("daemon", "port", sock.getsockname()[1])])
            return sock
    raise SimleaseError(
        "DAEMON_STARTUP_FAILED",
        f"Cannot listen on {settings.host}:{ports[0]}: {cause}.",
        hint="Free that port, or change http.host or http.port in config.toml.",
    )


def url_of(sock: socket.socket, settings: Http) -> str:
    """For callers on this machine."""
    host, port = sock.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return _url(settings, host, port)


def public_url_of(sock: socket.socket, settings: Http) -> str | None:
    """For other machines, if that is another URL."""
    if settings.public_url:
        return str(parse_url(settings.public_url))
    bound, port = sock.getsockname()[:2]
    host = settings.host
    if bound in ("0.0.0.0", "::"):
        usable = (address for address in host_addresses() if (":" in address) == (":" in bound))
        host = next(usable, socket.gethostname())
    return None if host == bound else _url(settings, host, port)


def _url(settings: Http, host: str, port: int) -> str:
    return f"{'https' if is_wanted(settings) else 'http'}://{authority(host, port)}"
