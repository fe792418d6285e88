"""The isolated fleet is isolated and its outages are real, as tests of remote devices assume."""

import contextlib
import json
import socket
import sys
import urllib.request
from pathlib import Path

import pytest
from support.isolated_lab import DECOY_TEXT
from support.relay import Relay

FETCH = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1], timeout=10).read().decode())"


def browser_at(port):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/json/version", timeout=30) as reply:
        return json.load(reply)["webSocketDebuggerUrl"]


def test_the_worker_shares_neither_loopback_nor_files_with_a_client(isolated_fleet, tmp_path):
    worker, client = isolated_fleet.worker, isolated_fleet.client
    with socket.create_server(("127.0.0.1", 0)) as ours:
        port = ours.getsockname()[1]
        fetch = [sys.executable, "-S", "-c", FETCH, f"http://127.0.0.1:{port}"]
        assert "Connection refused" in worker.run(*fetch).stderr
        worker.serve_decoy(port)
        assert worker.run(*fetch).stdout.strip() == DECOY_TEXT

    for path in (tmp_path, client.root, worker.root, __file__):
        assert worker.run("test", "-e", path).code == 1, path
    assert not Path(worker.env["SIMLEASE_HOME"]).exists()
    written = client.root / "written"
    assert worker.run("sh", "-c", f"mkdir {client.root} && echo there >{written}").code == 0
    assert (written.exists(), worker.file(written).read_text()) == (False, "there\n")

    confined = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    assert worker.run(*confined, "true").code == 0


def test_a_tunnel_reaches_the_same_browser_after_each_outage(isolated_fleet):
    fleet, client = isolated_fleet, isolated_fleet.client
    lease = client.lease("web")["lease"]["id"]
    port = client.spawn("tunnel", lease).first_json()["port"]
    browser = browser_at(port)
    assert fleet.other_client.cli("release", lease).error["code"] == "FORBIDDEN"

    pids = {fleet.gateway_pid, fleet.worker_pid}
    fleet.restart_gateway()
    fleet.cut_uplink()
    fleet.restore_uplink()
    fleet.restart_worker()
    client.network.reset()
    client.network.restore()

    assert pids.isdisjoint({fleet.gateway_pid, fleet.worker_pid})
    assert browser_at(port) == browser


def test_a_relay_resets_or_silently_loses_its_connections():
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        relay = stack.enter_context(contextlib.closing(Relay(server.getsockname()[1])))

        def connect():
            near = stack.enter_context(socket.create_connection(("127.0.0.1", relay.port), 30))
            far = stack.enter_context(server.accept()[0])
            near.sendall(b"?")
            assert far.recv(1) == b"?"
            return near, far

        near, far = connect()
        relay.black_hole()
        near.sendall(b"lost")
        near.close()
        relay.restore()
        ends = connect()
        with pytest.raises(BlockingIOError):
            far.recv(1, socket.MSG_DONTWAIT)

        relay.reset()
        for end in ends:
            with pytest.raises(ConnectionResetError):
                end.recv(1)
