"""The variables that `daemon install` saves for the daemon, in a private file in its home.

They may be secret, and a unit or a plist can be read by other users.
"""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from simlease.contract.errors import SimleaseError

FILE_NAME = "daemon.variables"

_VERSION = 1
_NETWORK = r"(?i:(?:https?|all|no)_proxy)|SSL_CERT_(?:FILE|DIR)|NODE_EXTRA_CA_CERTS"
_BY_STORE = {
    "postgres": r"PG[A-Z_]+|KRB5\w+",
    "s3": r"AWS_\w+",
    "gs": r"GOOGLE_\w+|SERVICE_ACCOUNT",
    "az": r"AZURE_\w+|IDENTITY_(?:ENDPOINT|HEADER)|MSI_ENDPOINT",
}
_PATH_SUFFIXES = (
    *("FILE", "DIR", "PATH", "CERT", "CERTS", "CRL", "SSLKEY", "BUNDLE"),
    *("CREDENTIALS", "SERVICE_ACCOUNT"),
)


def select_variables(environ: Mapping[str, str], store: str | None) -> dict[str, str]:
    """Proxies, trust settings, and the credentials of this kind of store and no other."""
    pattern = _pattern(store)
    selected = {k: v for k, v in environ.items() if v and pattern.fullmatch(k)}
    for name, value in selected.items():
        # The daemon runs in another folder.
        if name.endswith(_PATH_SUFFIXES) and os.path.exists(value):
            selected[name] = os.path.abspath(value)
    return selected


def encode_variables(variables: Mapping[str, str]) -> bytes:
    return json.dumps({"version": _VERSION, "variables": variables}, indent=2).encode()


def apply_saved_variables(home: str, store: str | None, *, replace: bool) -> None:
    """Put them in this process's environment, if the daemon is installed.

    With `replace`, all variables of those kinds are removed first, so that one job's session
    token is not combined with the saved key. Without it, a variable that is already set wins.
    """
    path = Path(home, FILE_NAME)
    try:
        saved = json.loads(path.read_bytes())
        if saved["version"] != _VERSION:
            raise ValueError("it was written by a newer simlease")
        if replace:
            for name in list(filter(_pattern(store).fullmatch, os.environ)):
                del os.environ[name]
        for name, value in saved["variables"].items():
            os.environ.setdefault(name, value)
    except FileNotFoundError:
        return
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise SimleaseError(
            "BAD_CONFIG",
            f"Cannot use {path}: {error}.",
            hint="Run `simlease daemon install` again, or remove the file.",
        ) from None


def _pattern(store: str | None) -> re.Pattern[str]:
    url = (store or "").strip().lower()
    return re.compile("|".join([_NETWORK, *(v for k, v in _BY_STORE.items() if url.startswith(k))]))
