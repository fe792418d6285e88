"""How tests and benchmarks run the suite of examples/web-app."""

import socket
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[2] / "examples" / "web-app"
ALL_PASSED = "10 passed"

# For a worker that is not isolated: Chromium may reach nothing but loopback, by either name.
LOCAL_BROWSER = (
    "args = ['--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost']"
)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def suite_command(port):
    """It prints a line as each test ends, and leaves no cache of pytest's in the checkout."""
    # The suite uses no plugin, and loading those of this environment takes seconds.
    variables = [f"APP_PORT={port}", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1"]
    pytest = [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider"]
    return ["env", *variables, *pytest, str(FOLDER)]
