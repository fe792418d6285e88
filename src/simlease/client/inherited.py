"""What a local daemon inherited that changes what its devices do.

The daemon writes it to a private file in its home. A caller compares its own variables with that
file, which needs no request, and tells callers with a token nothing about this machine.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping

from simlease.client.calls import Json
from simlease.client.daemon_variables import GRANTED_NAMES
from simlease.client.endpoint import Endpoint

FILE_NAME = "daemon.inherited"
VERSION = 1

_PROXIES = "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY"
_ANY_PLATFORM = (
    "TZ LANG LANGUAGE LC_ALL LD_LIBRARY_PATH SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS "
    f"{_PROXIES} {_PROXIES.lower()}"
)
_BY_PLATFORM = {
    "web": "PLAYWRIGHT_BROWSERS_PATH FONTCONFIG_FILE FONTCONFIG_PATH",
    "ios": "DEVELOPER_DIR",
    "android": "ANDROID_HOME ANDROID_SDK_ROOT ANDROID_USER_HOME JAVA_HOME",
}
_HOOKS_AND_PLUG_INS = (
    "PATH HOME PYTHONPATH VIRTUAL_ENV LD_PRELOAD DISPLAY SSH_AUTH_SOCK XDG_RUNTIME_DIR "
    "DOCKER_HOST DOCKER_CONTEXT KUBECONFIG CUDA_VISIBLE_DEVICES"
)
_EVERY_LISTED = " ".join([_ANY_PLATFORM, *_BY_PLATFORM.values(), _HOOKS_AND_PLUG_INS]).split()
# A proxy's URL may hold a password. So may any variable that is not listed here.
_SHOWN = frozenset(_EVERY_LISTED) - {*_PROXIES.split(), *_PROXIES.lower().split(), "DOCKER_HOST"}


def describe_variables(used_by_hooks: Mapping[str, list[str]]) -> Json:
    """This process's variables as the file holds them: a value, or a checksum of a secret."""
    names = {*_EVERY_LISTED, *(name for used in used_by_hooks.values() for name in used)}
    return {name: value for name in sorted(names) if (value := _comparable(name)) is not None}


def inherited_by(endpoint: Endpoint) -> Json | None:
    """For `status`. A value that may be secret is None."""
    if (record := _read(endpoint)) is None or not _is_current(record):
        return None
    variables = {k: v if k in _SHOWN else None for k, v in record["variables"].items()}
    return {"onDemand": record["onDemand"], "variables": variables, "process": record["process"]}


def describe_differences(endpoint: Endpoint, platform: str) -> str | None:
    """A notice if the platform's devices get other values than the caller's own.

    A daemon that a supervisor or an operator started was given its values on purpose.
    """
    if not endpoint.is_local or (record := _read(endpoint)) is None or not record["onDemand"]:
        return None
    platform = platform.strip().lower()
    names = _EVERY_LISTED
    if platform in _BY_PLATFORM:
        names = f"{_ANY_PLATFORM} {_BY_PLATFORM[platform]}".split()
    names = [*names, *record["usedByHooks"].get(platform, ())]
    # The pool's `env`, or the device of an enclosing `run`, decides these and not the caller.
    decided = {*record["setByPool"].get(platform, ()), *os.environ.get(GRANTED_NAMES, "").split()}
    theirs = record["variables"]
    differing = sorted({n for n in names if theirs.get(n) != _comparable(n)} - decided)
    if not differing or not _is_current(record):
        return None
    return (
        f"The daemon was started with another {', '.join(differing)} than yours, and its devices "
        "get the daemon's. `simlease status` shows them. To use yours, run "
        "`simlease daemon restart` while no other job is using it."
    )


def _comparable(name: str) -> str | None:
    if not (value := os.environ.get(name)):
        return None
    if name == "PYTHONPATH":  # As the daemon was given it.
        return os.pathsep.join(map(os.path.abspath, value.split(os.pathsep)))
    if name in _SHOWN:
        return value
    from binascii import crc32  # Importing hashlib would slow the CLI's start.

    return f"{crc32(os.fsencode(value)):08x}"


def _read(endpoint: Endpoint) -> Json | None:
    if not endpoint.is_socket:
        return None
    home = os.path.join(endpoint.variables["SIMLEASE_HOME"], "" if endpoint.is_local else "gateway")
    try:
        with open(os.path.join(home, FILE_NAME), "rb") as file:
            record = json.load(file)
    except (OSError, ValueError):
        return None
    return record if isinstance(record, dict) and record.get("version") == VERSION else None


def _is_current(record: Json) -> bool:
    """A daemon that writes no such file leaves its predecessor's in place."""
    from simlease.system.identity import ProcessId

    return ProcessId(*record["daemon"]).is_alive()
