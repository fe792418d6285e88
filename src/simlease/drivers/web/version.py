"""Finds out which browser an executable is."""

import os
import re
from pathlib import Path

from simlease.config.settings import Web
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Spec
from simlease.drivers.running import run_tool, tail
from simlease.drivers.web.browser import browser_environment
from simlease.drivers.web.confinement import Confinement
from simlease.drivers.web.executable import INSTALL_HINT
from simlease.system.ledger import Scope
from simlease.system.tools import MESSAGE_BYTES


async def read_spec(executable: Path, confinement: Confinement, scope: Scope) -> Spec:
    what = f"`{executable} --version`"
    # Trying the sandbox first saves a second run of the browser when the daemon starts.
    printed = tail(await confinement.version(executable) or await _run(executable, what, scope))
    if not (version := re.search(r"[0-9]+(?:\.[0-9]+){3}", printed)):
        message = f"{what} printed {printed[:80]!r}, which is no version of Chrome."
        raise SimleaseError("NO_DRIVER", message, hint=INSTALL_HINT)
    return Spec("web", "Chromium" if "Chromium" in printed else "Chrome", version[0], False)


async def _run(executable: Path, what: str, scope: Scope) -> bytes:
    try:
        done = await run_tool(
            scope,
            what,
            [str(executable), "--version"],
            timeout_ms=Web().start_timeout_ms,
            env=browser_environment() | {"HOME": os.devnull},
            keep_last=MESSAGE_BYTES,
        )
    except SimleaseError as error:
        raise SimleaseError("NO_DRIVER", error.message, hint=INSTALL_HINT) from error
    return done.stdout
