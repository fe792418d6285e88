"""`simlease config check`: every problem of a config.toml, and of the files that it names."""

import os
import shutil
import ssl
from collections.abc import Iterator
from importlib.metadata import entry_points

from simlease.config.check import check
from simlease.config.file import file_error, read_file
from simlease.config.home import CONFIG_FILE
from simlease.config.ineffective import ineffective_settings
from simlease.config.keys import Key, Problem, quote
from simlease.config.load import unread_files
from simlease.config.settings import Settings
from simlease.config.store_limits import node_ttl_problem
from simlease.contract.errors import SimleaseError

_STORE_SCHEMES = ("sqlite:/", "postgres://", "postgresql://", "s3://", "gs://", "az://")


def review(home: str, *, gateway: bool) -> list[SimleaseError]:
    """A BAD_CONFIG for each problem, first those that stop the daemon. Starts nothing.

    Raises BAD_CONFIG for a file that cannot be parsed.
    """
    path = os.path.join(home, CONFIG_FILE)
    tables = read_file(path).parse()
    settings, errors, warnings = check(tables)
    problems = [*errors, *filter(None, [node_ttl_problem(settings.gateway, os.environ)]), *warnings]
    if not any(problem.key == ("version",) for problem in errors):
        plugins = {point.name.lower() for point in entry_points(group="simlease.drivers")}
        problems += _unusable_tls_or_store(settings, home)
        problems += () if gateway else _missing_programs(settings, home)
        problems += ineffective_settings(settings, tables, gateway=gateway, plugins=plugins)
    return [problem.error("BAD_CONFIG", path) for problem in problems] + [
        file_error(other, "it is not read", f"Settings go in {path}.")
        for other in unread_files(home)
    ]


def _unusable_tls_or_store(settings: Settings, home: str) -> Iterator[Problem]:
    http, store = settings.http, settings.gateway.store
    if store and not store.strip().lower().startswith(_STORE_SCHEMES):
        fix = "Begin it with sqlite://, postgresql://, s3://, gs:// or az://."
        yield Problem(("gateway", "store"), "is a URL of no known kind", fix)
    if http.enabled and http.tls_cert and http.tls_key:
        files = (_from_home(home, http.tls_cert), _from_home(home, http.tls_key))
        try:
            # With a password given, an encrypted key fails instead of asking for one.
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*files, password="")
        except OSError as error:
            fix = "They name PEM files that match, and the key has no password."
            fault = f"and http.tlsKey cannot be used ({error.strerror})"
            yield Problem(("http", "tlsCert"), fault, fix)


def _missing_programs(settings: Settings, home: str) -> Iterator[Problem]:
    """Only paths are judged. A bare name is looked up in the daemon's PATH, not in ours."""
    programs: dict[Key, str | None] = {
        ("web", "executable"): settings.web.executable if settings.web.enabled else None,
        ("agentDevice", "node"): settings.agent_device.node
        if settings.agent_device.enabled
        else None,
    }
    for name, pool in settings.pools.items():
        programs |= {("pools", name, "tools", t): argv[0] for t, argv in pool.tools.items() if argv}
    fix = "Correct the path, which is relative to config.toml."
    for key, program in programs.items():
        if program and "/" in program and not shutil.which(_from_home(home, program)):
            yield Problem(key, f"names {quote(program)}, which is not an executable file", fix)
    sdk = settings.android.sdk
    if settings.android.enabled and sdk and not os.path.isdir(_from_home(home, sdk)):
        yield Problem(("android", "sdk"), f"names {quote(sdk)}, which is not a folder", fix)


def _from_home(home: str, path: str) -> str:
    return os.path.join(home, os.path.expanduser(path))
