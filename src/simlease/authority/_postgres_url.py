"""Reads a PostgreSQL URL into libpq's connection parameters.

libpq's own parser is not used, because it refuses a server setting in the query, such as
`?search_path=leases`, and lets the query override the host. Either would move an existing store.
"""

import configparser
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote, urlsplit

from ._errors import BadStoreUrl

_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[^]]+)\]|(?P<name>/.*|[^:@]+))(?::(?P<port>\d*))?")
_SOCKET_FILE = re.compile(r"(.*)/\.s\.PGSQL\.(\d+)")
# The libpq in psycopg's wheel knows one socket folder, which need not be this system's.
_DEFAULT_HOSTS = "/run/postgresql,/var/run/postgresql,/tmp,/private/tmp,localhost"
# Short enough that the start-up probe can report what each of several hosts did.
_CONNECT_TIMEOUT_SECONDS = "5"


@dataclass(frozen=True, slots=True)
class PostgresUrl:
    parameters: dict[str, str]
    search_path: str | None
    """Not among the parameters, because PgBouncer refuses a connection that asks for one."""


def parse_url(url: str, keywords: Collection[str], environ: Mapping[str, str]) -> PostgresUrl:
    """`keywords` are the parameters that libpq knows. Any other name is a server setting."""
    try:
        given = _given(url, environ)
    except (ValueError, configparser.Error):
        # Its message quotes the piece that it could not read, which may be of the password.
        raise BadStoreUrl(
            "the PostgreSQL URL, or a PG* variable, is malformed",
            hint="Check its port and options, and percent-encode the password.",
        ) from None
    search_path = given.pop("search_path", None)
    given.pop("synchronous_commit", None)  # Every write turns it on for itself.
    parameters = {name: value for name, value in given.items() if name in keywords}
    if settings := [f"{name}={value}" for name, value in given.items() if name not in keywords]:
        options = parameters.get("options", environ.get("PGOPTIONS", ""))
        escaped = (re.sub(r"([\s\\])", r"\\\1", setting) for setting in settings)
        parameters["options"] = " -c ".join([options, *escaped]).lstrip()
    if "sslmode" in parameters:
        parameters["sslmode"] = parameters["sslmode"].replace("_", "-")
    if not environ.get("PGCONNECT_TIMEOUT"):
        parameters.setdefault("connect_timeout", _CONNECT_TIMEOUT_SECONDS)
    # A standby could name an owner that has been replaced.
    if parameters.get("target_session_attrs") != "read-write":
        parameters["target_session_attrs"] = "primary"
    parameters.setdefault("fallback_application_name", "simlease")
    parameters["client_encoding"] = "UTF8"
    return PostgresUrl(parameters, search_path)


def _given(url: str, environ: Mapping[str, str]) -> dict[str, str]:
    """Everything that the URL says. What precedes the query takes precedence over it."""
    parts = urlsplit(url)
    given = dict(parse_qsl(parts.query, strict_parsing=True))
    if "database" in given:
        given.setdefault("dbname", given.pop("database"))
    given = _service(given.get("service") or environ.get("PGSERVICE"), environ) | given
    login, _, hosts = (parts.netloc if "@" in parts.netloc else f"@{parts.netloc}").partition("@")
    user, _, password = login.partition(":")
    before_query = {"user": user, "password": password, "dbname": parts.path[1:]}
    given |= {name: unquote(value) for name, value in before_query.items() if value}
    default_ports = environ.get("PGPORT") or "5432"
    if hosts:
        given |= _addresses(hosts, default_ports, quoted=True)
    elif "host" in given:
        given |= _addresses(given["host"], given.get("port", default_ports))
    elif not ({"service", "hostaddr"} & given.keys() or {"PGSERVICE", "PGHOSTADDR"} & {*environ}):
        hosts = environ.get("PGHOST") or _DEFAULT_HOSTS
        given |= _addresses(hosts, given.get("port", default_ports))
    return given


def _service(name: str | None, environ: Mapping[str, str]) -> dict[str, str]:
    """The entry in the user's service file, so that its hosts are tried like those of a URL."""
    if not name:
        return {}
    services = configparser.ConfigParser(interpolation=None, strict=False)
    services.read(environ.get("PGSERVICEFILE") or os.path.expanduser("~/.pg_service.conf"))
    return dict(services[name]) if name in services else {}


def _addresses(listed: str, default_ports: str, *, quoted: bool = False) -> dict[str, str]:
    """libpq's `host` and `port` for a list such as `a:5433,[::1],/run/postgresql`."""
    addresses, defaults = listed.split(","), default_ports.split(",")
    if len(defaults) == 1:
        defaults *= len(addresses)
    hosts, ports = [], []
    for address, default in zip(addresses, defaults, strict=True):
        if not (match := _ADDRESS.fullmatch(address)):
            # Without brackets, only a whole IPv6 address has several colons.
            if quoted or address.count(":") < 2:
                raise ValueError("not a host and a port")
            host, port = address, default
        else:
            host, port = match["ipv6"] or match["name"], match["port"] or default
        host = unquote(host) if quoted else host
        if socket_file := _SOCKET_FILE.fullmatch(host):
            host, port = socket_file.groups()
        if not 0 < int(port) < 65_536:
            raise ValueError("the port is out of range")
        hosts.append(host)
        ports.append(port)
    return {"host": ",".join(hosts), "port": ",".join(ports)}
