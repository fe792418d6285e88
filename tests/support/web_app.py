"""How tests and benchmarks run the suite of examples/web-app."""

import re
import socket
import sys
from pathlib import Path

from support.waiting import until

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


def run_through_outages(fleet, port, tell=lambda _: None):
    """Run the suite on an `IsolatedFleet`, and break the way to its worker twice meanwhile."""
    flags = "--platform", "web", "--expose", str(port)
    job = fleet.client.spawn("run", *flags, "--", *suite_command(port))

    def until_ended(tests):
        until(lambda: ended() >= tests or not job.running, timeout=120)
        assert job.running, f"the suite ended before its outage: {job.stdout}{job.stderr}"

    def ended():
        return len(re.findall("PASSED|FAILED|ERROR", job.stdout))

    until_ended(3)
    fleet.kill_gateway()
    tell(f"After {ended()} tests the gateway gets kill -9, and is started again.")
    fleet.start_gateway()
    until_ended(6)
    fleet.cut_uplink()
    tell(f"After {ended()} tests the worker's link is cut, and comes back.")
    fleet.restore_uplink()
    return job.wait(150)
