"""Real programs that drive a browser or serve an app, which scripts/prepare.py installs.

Whatever finds one raises SkipTest when it is absent.
"""

import functools
import importlib.util
import json
import shutil
import sys
import unittest
from pathlib import Path

from support.real_agent_device import NODE, TOOLS

from simlease.config.agent_device import find_node
from simlease.contract.errors import SimleaseError
from simlease.drivers.web.executable import find_browser

NPM_FOLDER = TOOLS / "browser-clients"
NPM_VERSIONS = {
    "playwright-core": "1.66.1",
    "puppeteer-core": "26.3.0",
    "vite": "8.4.6",
    "@playwright/test": "1.66.1",
    "@playwright/mcp": "0.0.86",
    "chrome-devtools-mcp": "1.13.0",
}
MCP_ENV = {
    "CHROME_DEVTOOLS_MCP_NO_USAGE_STATISTICS": "1",
    "CHROME_DEVTOOLS_MCP_NO_UPDATE_CHECKS": "1",
}

# With the driver's path given, Selenium Manager does not run. If it ever does, it stays offline.
_SELENIUM_PRELUDE = """
import os, urllib.parse
os.environ.update(SE_OFFLINE="true", SE_AVOID_STATS="true")
from selenium import webdriver
options = webdriver.ChromeOptions()
options.debugger_address = urllib.parse.urlsplit(os.environ["SIMLEASE_DEVICE_ADDRESS"]).netloc
driver = webdriver.Chrome(options, webdriver.ChromeService({chromedriver!r}))
try:
    exec(compile({script!r}, "script", "exec"))
finally:
    driver.service.stop()
"""


def missing_npm_packages():
    return [name for name, version in NPM_VERSIONS.items() if _installed_version(name) != version]


@functools.cache
def node():
    try:
        return find_node(str(TOOLS), str(NODE) if NODE.exists() else None)
    except SimleaseError:
        raise _absent("A recent Node") from None


def chromium():
    try:
        return find_browser(None, None)
    except SimleaseError as error:
        raise unittest.SkipTest(error.message) from None


def firefox():
    return _program("firefox-esr")


def chromedriver():
    return _program("chromedriver")


def node_command(folder, script, name="script.mjs"):
    """Write an ES module into `folder`, and return the command that runs it.

    It can import each of NPM_VERSIONS by name.
    """
    path = _node_project(folder) / name
    path.write_text(script)
    return [node(), str(path)]


def vite_command(folder, port):
    """The command that serves `folder` with Vite's dev server on 127.0.0.1."""
    vite = _node_project(folder) / "node_modules/vite/bin/vite.js"
    address = ["--host", "127.0.0.1", "--port", str(port), "--strictPort"]
    return [node(), str(vite), str(folder), *address]


def playwright_mcp_command():
    return _package_command("@playwright/mcp")


def devtools_mcp_command():
    """Run it with MCP_ENV."""
    return [
        *_package_command("chrome-devtools-mcp"),
        "--no-usage-statistics",
        "--no-performance-crux",
    ]


def selenium_command(script):
    """The command that runs Python code with `driver` attached to SIMLEASE_DEVICE_ADDRESS."""
    if not importlib.util.find_spec("selenium"):
        raise _absent("Selenium")
    program = _SELENIUM_PRELUDE.format(chromedriver=chromedriver(), script=script)
    return [sys.executable, "-c", program]


def _package_command(name):
    if name in missing_npm_packages():
        raise _absent(name)
    folder = NPM_FOLDER / "node_modules" / name
    programs = json.loads((folder / "package.json").read_bytes())["bin"]
    return [node(), str(folder / next(iter(programs.values())))]


def _node_project(folder):
    if missing := missing_npm_packages():
        raise _absent(missing[0])
    # A link for each package, because Vite keeps a cache in node_modules that must not be shared.
    modules = Path(folder, "node_modules")
    modules.mkdir(parents=True, exist_ok=True)
    for name in NPM_VERSIONS:
        if not (modules / name).exists():
            (modules / name).parent.mkdir(exist_ok=True)
            (modules / name).symlink_to(NPM_FOLDER / "node_modules" / name)
    return Path(folder)


def _installed_version(name):
    manifest = NPM_FOLDER / "node_modules" / name / "package.json"
    return json.loads(manifest.read_bytes())["version"] if manifest.exists() else None


def _program(name):
    if not (path := shutil.which(name)):
        raise _absent(name)
    return path


def _absent(what):
    return unittest.SkipTest(f"{what} is not installed. scripts/test installs it.")
