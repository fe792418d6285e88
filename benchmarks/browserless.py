"""browserless, which scripts/prepare.py installs for `bench`, on loopback with our Chromium."""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import tomllib
from pathlib import Path
from urllib.parse import urlencode

from support.browser_clients import node
from support.lab import OFFLINE_BROWSER
from support.real_agent_device import TOOLS
from support.waiting import until

from benchmarks.harness import Unavailable
from simlease.drivers.web.executable import find_browser

VERSION = "2.42.0"
FOLDER = TOOLS / f"browserless-{VERSION}"
PACKAGE = Path("node_modules/@browserless.io/browserless")


@contextlib.contextmanager
def serving(lab):
    """The URL at which each connection gets a new browser, one at a time."""
    if not (FOLDER / PACKAGE).is_dir():
        raise Unavailable("browserless is not installed. scripts/bench installs it.")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    token, log = secrets.token_hex(16), lab.root / "browserless.log"
    # It reports only to URLs that its variables name, and this environment has none.
    env = lab.env | {"HOST": "127.0.0.1", "PORT": str(port), "TOKEN": token, "DEBUG": "-*"}
    env |= {"CONCURRENT": "1", "PLAYWRIGHT_BROWSERS_PATH": str(lab.root / "playwright")}
    _link_chromium(env)
    with log.open("wb") as output:
        process = subprocess.Popen(
            [node(), PACKAGE / "build/index.js"],
            cwd=FOLDER,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        until(lambda: process.poll() is not None or _listens(port))
        if process.poll() is not None:
            raise Unavailable(f"browserless did not start: {log.read_text()[-500:]}")
        launch = json.dumps({"args": tomllib.loads(OFFLINE_BROWSER)["args"]})
        yield f"ws://127.0.0.1:{port}/chromium?{urlencode({'token': token, 'launch': launch})}"
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(10)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _link_chromium(env):
    """It runs whatever is at the path of Playwright's own Chromium."""
    script = "require('playwright-core').chromium.executablePath()"
    printed = subprocess.check_output([node(), "-p", script], cwd=FOLDER, env=env)
    link = Path(printed.decode().strip())
    link.parent.mkdir(parents=True)
    link.symlink_to(find_browser(None, None))


def _listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
