"""Launches a browser, and waits until it answers."""

import asyncio
import contextlib
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from simlease.contract.durations import format_duration
from simlease.contract.errors import SimleaseError
from simlease.drivers.running import tail
from simlease.drivers.web import devtools
from simlease.drivers.web.options import Options
from simlease.drivers.web.profile import Profile
from simlease.drivers.web.sandbox import Writable
from simlease.system.identity import ProcessId
from simlease.system.ledger import Scope

_POLL_S = 0.003
_LOG_BYTES = 256 << 10
_FLAGS = (
    "--headless=new",
    "--no-first-run",
    "--no-default-browser-check",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-default-apps",
    "--disable-sync",
    "--disable-breakpad",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--mute-audio",
    # The address bar's popups are never shown, but take over half of a launch's CPU time.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup",
    # The user's keychain would be shared by every holder, and may prompt.
    "--password-store=basic",
    "--use-mock-keychain",
)
# A holder can read the browser's environment, so it gets only what it needs.
_INHERITED = re.compile(
    r"PATH|USER|LOGNAME|TZ|LANG|LANGUAGE|LC_\w+|LD_LIBRARY_PATH|FONTCONFIG_\w+|SSL_CERT_\w+"
    r"|XDG_DATA_DIRS|CHROME_DEVEL_SANDBOX|_SIMLEASE_TAG_\w+|(?i:(?:https?|all|no)_proxy)"
)
_LISTENING = re.compile(rb"DevTools listening on (ws://127\.0\.0\.1:([0-9]{1,5})/\S+)\s")
_PORT_TAKEN = re.compile(rb"Cannot start http server|DevTools listening on ws://\[")
_NO_SANDBOX = re.compile(
    rb"No usable sandbox|SUID sandbox helper|Failed to move to new namespace|zygote_host_impl"
)


class Browser(NamedTuple):
    process: ProcessId
    port: int

    @property
    def address(self) -> str:
        return f"http://127.0.0.1:{self.port}"


class PortTaken(Exception):
    """The browser runs, but could not listen where it was told to."""


def browser_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}


def find_running(scope: Scope, profile: Profile) -> Browser | None:
    """The browser that this daemon or a former one launched, if it got as far as listening."""
    processes = scope.spawned()
    listening = _LISTENING.search(_read_log(profile)) if processes else None
    return Browser(processes[0], int(listening[2])) if listening else None


async def launch(
    scope: Scope,
    profile: Profile,
    executable: Path,
    args: Sequence[str],
    options: Options,
    *,
    port: int,
    timeout_ms: int,
    confine: Callable[[Path, Writable], list[str]] | None,
) -> Browser:
    """If this fails, the caller ends the scope."""
    temp_folder = profile.prepare()
    # Not the profile's whole folder, because the daemon trusts its log and its record.
    writable = Writable((profile.user_data, profile.home, profile.files, temp_folder), temp_folder)
    temp, home = str(temp_folder), str(profile.home)
    env = browser_environment() | {"HOME": home, "TMPDIR": temp}
    # On macOS, Chromium ignores HOME and TMPDIR and reads these.
    env |= {"CFFIXED_USER_HOME": home, "MAC_CHROMIUM_TMPDIR": temp}
    if options.timezone:
        env["TZ"] = options.timezone
    if options.locale:
        # The language of the browser's own texts, such as a form's errors, if it is installed.
        env["LANGUAGE"] = options.locale.replace("-", "_")
        languages = dict.fromkeys([options.locale, options.locale.partition("-")[0]])
        args = [*args, f"--lang={options.locale}", f"--accept-lang={','.join(languages)}"]
    argv = [
        *(confine(executable, writable) if confine else [str(executable)]),
        *_FLAGS,
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        *args,
        # These come last, so that web.args cannot make two devices share a profile or a port.
        f"--user-data-dir={profile.user_data}",
        f"--remote-debugging-port={port}",
        "about:blank",
    ]
    process = await scope.spawn(argv, env=env, cwd=profile.home, log=profile.log)
    try:
        async with asyncio.timeout(timeout_ms / 1000):
            # Read the log, because the DevToolsActivePort file is written only for port 0.
            while not (listening := _LISTENING.search(log := _read_log(profile))):
                if _PORT_TAKEN.search(log):
                    raise PortTaken
                if not process.is_alive():
                    raise _failure(executable, "exited as it started", profile)
                await asyncio.sleep(_POLL_S)
            await devtools.await_first_page(listening[1].decode())
    except TimeoutError:
        outcome = f"did not answer within {format_duration(timeout_ms)} (web.startTimeoutMs)"
        raise _failure(executable, outcome, profile) from None
    except devtools.DevToolsError as error:
        raise _failure(executable, f"failed as it started ({error})", profile) from error
    return Browser(process, int(listening[2]))


def _read_log(profile: Profile) -> bytes:
    with contextlib.suppress(FileNotFoundError), profile.log.open("rb") as log:
        return log.read(_LOG_BYTES)
    return b""


def _failure(executable: Path, outcome: str, profile: Profile) -> SimleaseError:
    log = _read_log(profile)
    if _NO_SANDBOX.search(log) and os.geteuid() != 0:
        return SimleaseError(
            "TOOL_FAILED",
            f"{executable} could not start its sandbox.",
            hint="Install Google Chrome's package or Debian's chromium-sandbox, or allow "
            "unprivileged user namespaces. Where every page is trusted, set web.args to "
            '["--no-sandbox"].',
        )
    printed = tail(log)
    return SimleaseError(
        "TOOL_FAILED", f"{executable} {outcome}{': ' if printed else '.'}{printed}"
    )
