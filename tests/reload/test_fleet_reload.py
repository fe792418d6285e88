"""Reloads on a gateway, on its workers and on a standby."""

import contextlib
import functools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.api import ask, outcome, take
from support.cdp import Cdp
from support.fleet import BOARD, lease_ids, pool
from support.gateways import Gateways
from support.lab import OFFLINE_BROWSER
from support.waiting import until

HOLD = """printf '{"address": "%s"}\\n' "$SIMLEASE_DEVICE_ADDRESS"; exec sleep 600"""


def browsers(agent):
    args = OFFLINE_BROWSER.replace("']", f"', '--user-agent={agent}']")
    return f"[web]\nmaxRunning = 2\nmemoryBytes = 1024\n{args}\n"


@contextlib.contextmanager
def site(folder):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@pytest.mark.outside
def test_a_browser_keeps_its_connection_and_its_settings_through_reloads(fleet, reload, tmp_path):
    warm = "[[warmPool.targets]]\nplatform = 'web'\n"
    worker, client = fleet.start().worker("one", warm + browsers("old")), fleet.agent()

    def connect(*flags):
        job = client.spawn("run", "--platform", "web", *flags, "--", "sh", "-c", HOLD)
        return job, contextlib.closing(Cdp(job.first_json()["address"]))

    (tmp_path / "word").write_text("hello")
    with site(tmp_path) as port:
        job, connection = connect("--expose", str(port))
        with connection as cdp:
            page = cdp.new_page(f"http://127.0.0.1:{port}/")
            until(lambda: worker.status()["capacity"]["web"]["warm"] == 1)
            old = {device["id"] for device in worker.status()["devices"]}

            worker.configure(f"{browsers('old')}executable = './typo'\n{worker.joining}")
            assert "typo" in worker.http("POST", "/v1/reload", {}).error["message"]
            reload(worker, browsers("new") + worker.joining)
            reload(fleet.gateway, "[teams.ci]\nweight = 3")
            with connect()[1] as second:
                assert second.call("Browser.getVersion")["userAgent"] == "new"

            reload(worker, worker.joining)  # Browsers are now switched off.
            assert page.evaluate("navigator.userAgent") == "old"
            assert page.evaluate("fetch('/word').then(reply => reply.text())") == "hello"
    assert (job.running, worker.relay.connections, len(lease_ids(worker))) == (True, 1, 2)
    assert len(old & {device["id"] for device in worker.status()["devices"]}) == 1
    fleet.gateway.http("DELETE", "/v1/leases")
    until(lambda: not worker.status()["devices"])


def test_joining_pools_tags_admission_teams_and_leaving_need_no_restart(fleet, reload):
    gateway, worker = fleet.start().gateway, fleet.machine("one")
    worker.configure(BOARD)
    daemon = worker.start().daemon
    joined = worker.cli("join", fleet.url, "--token", worker.join_token, "--label", "one")
    assert joined.code == 0, joined
    fleet.until_ready(worker)
    held, waiting = take(gateway), ask(gateway, requesterId="b").json["request"]

    file = worker.home / "config.toml"
    text = file.read_text().replace('["b1"]', '["b1", "b2"]')
    reload(worker, f"tags = ['gpu']\n{text}\n{pool('extra', ['e1', 'e2'])}")
    assert outcome(gateway, waiting)["lease"]["udid"] == "b2"
    until(lambda: "extra" in fleet.view(worker)["platforms"])
    take(gateway, platform="extra", requires=["gpu"], requesterId="c")

    gateway.script("admit", """echo '{"deny": "not today"}'""")
    assert gateway.cli("config", "set", "gateway.admission.command", '["./admit"]').code == 0
    assert ask(gateway, platform="extra", requesterId="d").error["code"] == "ADMISSION_DENIED"
    reload(gateway, "[teams.local]\nmaxLeases = 3")
    limited = ask(gateway, platform="extra", requesterId="d").json["request"]
    assert limited["cause"] == "team-limit"
    reload(gateway, "")
    assert outcome(gateway, limited)["state"] == "granted"
    assert gateway.events("worker.disconnected") == []

    worker.label = "renamed"
    assert worker.cli("config", "set", "gateway.label", worker.label).code == 0
    fleet.until_ready(worker)
    assert gateway.http("POST", f"/v1/leases/{held['id']}/renew", {}).status == 200

    assert worker.cli("leave").code == 0
    fleet.until_connection(worker, "disconnected")
    assert ("uplink" in worker.status(), daemon.is_alive()) == (False, True)
    assert held["id"] in lease_ids(worker)


def test_a_standby_takes_over_with_the_settings_that_it_reloaded(tmp_path):
    with contextlib.closing(Gateways()) as gateways:
        store = f"sqlite://{tmp_path}/shared.db"
        first, second = gateways.add(store), gateways.add(store)
        assert "Applied" in second.cli("config", "set", "lease.maxTtlMs", "1m").stderr
        waiting = second.cli("config", "set", "gateway.nodeTtlMs", "3s").stderr
        assert "simlease --gateway daemon restart" in waiting
        assert first.cli("daemon", "stop").code == 0
        gateways.until_serving(second)
        assert "1m" in ask(second, ttlMs=120_000).error["message"]
        [event] = second.events("config.changed")
        assert "lease.maxTtlMs" in event["keys"]
