"""The start file: a client locks it to spawn a server, and a server that fails writes why in it.

With a file, unlike a pipe, the server inherits no descriptor and every waiting client can read it.
Clients fill it before they spawn, so that a server can overwrite it on a full disk.
"""

import contextlib
import json
import os

from ._errors import StartFailed
from ._home import Home

ATTEMPT_VARIABLE = "RESIDENT_ATTEMPT"
FILE_BYTES = 16384
_FIELD_CHARS = 600


def start_file(home: Home) -> str:
    return os.path.join(home.directory, f"{home.name}.start")


def report_failure(home: Home, code: str, cause: str, *, hint: str = "") -> None:
    """Tell the clients that wait for this server why it cannot start, so they stop trying.

    Each raises `StartFailed` with this `code`, `cause` and `hint`, which are cut to one line of
    600 characters. Call it just before exiting. It does nothing if no client ever spawned here.
    """
    fields = {"code": code, "cause": cause, "hint": hint}
    report = {name: one_line(text) for name, text in fields.items()}
    # The id tells this report from an earlier one with the same words.
    text = json.dumps({"version": 1, "id": os.urandom(8).hex(), **report}, ensure_ascii=False)
    with contextlib.suppress(OSError), open(start_file(home), "r+b") as file:
        file.write(text.encode().ljust(FILE_BYTES))


def parse_failure(home: Home, content: bytes) -> StartFailed | None:
    try:
        report = json.loads(content)
        if report["version"] != 1:
            return None
        return StartFailed(report["cause"], log=home.log, code=report["code"], hint=report["hint"])
    except (ValueError, KeyError, TypeError):
        return None


def one_line(text: str) -> str:
    words = " ".join(text.split())[:_FIELD_CHARS]
    return "".join(char if char.isprintable() else "?" for char in words)
