"""The step of prepare.py that installs Playwright for Node, Puppeteer and Vite in .tools."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from prepare import ROOT, say, succeeds
from prepare_agent_device import node

from simlease.contract.errors import SimleaseError

sys.path.append(str(ROOT / "tests"))

from support.browser_clients import NPM_FOLDER, NPM_VERSIONS, missing_npm_packages

# The "-core" packages bring no browser, and no package may run a script that could fetch one.
NPM_FLAGS = (
    "--ignore-scripts",
    "--save-exact",
    "--no-package-lock",
    "--no-audit",
    "--no-fund",
    "--no-update-notifier",
    "--loglevel=error",
)


def npm_install(specs, folder, adjust=lambda folder: None):
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(node()), *os.get_exec_path()])
    if not shutil.which("npm"):
        sys.exit("set-up: There is no npm.")
    say(f"installing {', '.join(specs)} with npm")
    # Moved into place at the end, so that an interrupted install does not pass for a whole one.
    with tempfile.TemporaryDirectory(prefix=".npm-", dir=folder.parent) as staging:
        new = Path(staging, "new")
        new.mkdir()
        if not succeeds("npm", "install", "--prefix", new, *NPM_FLAGS, *specs):
            sys.exit("set-up: npm failed, for the reason above.")
        # npm writes this lock file in any case. It names the registry that this machine used.
        (new / "node_modules" / ".package-lock.json").unlink(missing_ok=True)
        adjust(new)
        shutil.rmtree(folder, ignore_errors=True)
        new.rename(folder)


if __name__ == "__main__" and missing_npm_packages():
    try:
        npm_install([f"{name}@{version}" for name, version in NPM_VERSIONS.items()], NPM_FOLDER)
    except SimleaseError as error:
        sys.exit(f"set-up: {error.message}")
