"""examples/firefox with the real Firefox, on a worker that has no network but its loopback."""

import re
from pathlib import Path

import pytest
from support.browser_clients import firefox, node_command
from support.isolated_fleet import IsolatedFleet

pytestmark = pytest.mark.outside

EXAMPLE = Path(__file__).parents[2] / "examples" / "firefox"


def test_one_script_drives_firefox_through_a_gateway_and_on_the_worker():
    firefox()
    script = (EXAMPLE / "check.mjs").read_text()
    config = (EXAMPLE / "config.toml").read_text() + "[web]\nenabled = false\n"
    run = ("run", "--platform", "firefox", "--")
    with IsolatedFleet(config) as fleet:
        client, worker = fleet.client, fleet.worker
        (worker.home / "user.js").write_text((EXAMPLE / "user.js").read_text())
        node, path = node_command(worker.root, script)
        jobs = [
            client.spawn(*run, *node_command(client.root, script)),
            worker.spawn(*run, node, worker.inside(path)),
        ]
        for done in (job.wait(120) for job in jobs):
            assert done.code == 0, done
            assert re.fullmatch(r"firefox/[\d.]+ clicked\n", done.stdout)
