"""The suite of examples/web-app, unchanged, on a local browser and on a remote one."""

import json

import pytest
from support import browser_clients, web_app


@pytest.mark.outside
def test_the_suite_passes_on_a_local_browser(lab):
    browser_clients.chromium()
    lab.configure(f"[web]\n{web_app.LOCAL_BROWSER}\n[capacity]\nmemoryBytes = '4GiB'")
    suite = web_app.suite_command(web_app.free_port())
    result = lab.cli("run", "--platform", "web", "--", *suite, timeout=170)
    assert (result.code, web_app.ALL_PASSED in result.stdout) == (0, True), result.stdout


@pytest.mark.outside
def test_the_suite_passes_on_an_isolated_worker_through_two_outages(isolated_fleet):
    port = web_app.free_port()
    isolated_fleet.worker.serve_decoy(port)
    result = web_app.run_through_outages(isolated_fleet, port)
    assert (result.code, web_app.ALL_PASSED in result.stdout) == (0, True), result.stdout
    # The holder is told of a cold start, and of nothing else.
    assert {json.loads(line)["push"] for line in result.stderr.splitlines()} <= {"progress"}
