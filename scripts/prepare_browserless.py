"""The step of prepare.py that installs browserless in .tools, for one benchmark."""

import shutil
import sys

from prepare import ROOT
from prepare_browser_clients import npm_install

from simlease.contract.errors import SimleaseError

sys.path.append(str(ROOT))

from benchmarks.browserless import FOLDER, PACKAGE, VERSION


def keep_only_chromium(folder):
    """It refuses to start with the routes of a browser that is not installed."""
    for name in ("chrome", "edge", "firefox", "webkit"):
        shutil.rmtree(folder / PACKAGE / "build" / "routes" / name)


if __name__ == "__main__" and not FOLDER.exists():
    try:
        npm_install([f"@browserless.io/browserless@{VERSION}"], FOLDER, keep_only_chromium)
    except SimleaseError as error:
        sys.exit(f"set-up: {error.message}")
