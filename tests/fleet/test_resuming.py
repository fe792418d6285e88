"""Tunnels, commands and transfers go on through an outage, with no byte lost or repeated."""

import contextlib
import hashlib
import itertools
import os
import signal
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import aiohttp
import psutil
import pytest
from release import source
from support.fleet import BOARD
from support.relay import Relay
from support.waiting import until

COUNT_UNTIL_TOLD = "i=0; while [ ! -e stop ]; do echo $i; i=$((i+1)); sleep 0.01; done; exit 7"


class Site:
    """A board whose port echoes, and its holder behind a relay."""

    def __init__(self, fleet, stack, worker_env=None):
        self.server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), self._echo)
        self.server.daemon_threads = True
        self.open_at_device = []
        threading.Thread(target=self.server.serve_forever, args=(0.02,)).start()
        stack.callback(self.server.server_close)
        stack.callback(self.server.shutdown)
        address = f"127.0.0.1:{self.server.server_address[1]}"
        start = f"start = 'echo SIMLEASE_DEVICE_ADDRESS={address} >$SIMLEASE_OUTPUT'\n"
        self.fleet, self.worker = fleet, fleet.start().worker("mac", BOARD + start, env=worker_env)
        self.network, self.agent = Relay(urlsplit(fleet.url).port), fleet.agent()
        stack.callback(self.network.close)
        self.agent.env["SIMLEASE_URL"] = f"http://127.0.0.1:{self.network.port}"
        self.lease_id = self.agent.lease("board")["lease"]["id"]

    def _echo(self, connection, *_):
        self.open_at_device.append(connection)
        with contextlib.suppress(OSError):
            while block := connection.recv(1 << 16):
                connection.sendall(block)
        self.open_at_device.remove(connection)

    def tunnel(self):
        job = self.agent.spawn("tunnel", self.lease_id)
        connection = socket.create_connection(("127.0.0.1", job.first_json()["port"]), 60)
        connection.sendall(b"?")
        assert connection.recv(1) == b"?"
        return job, connection

    def counting(self):
        job = self.agent.spawn("exec", self.lease_id, "sh", COUNT_UNTIL_TOLD)
        until(lambda: job.stdout)
        return job

    def tools(self):
        return psutil.Process(self.worker.daemon.pid).children()


@pytest.fixture
def site(fleet):
    with contextlib.ExitStack() as stack:
        yield Site(fleet, stack)


def test_all_that_is_under_way_goes_on_through_each_kind_of_outage(site, tmp_path):
    fleet, agent, network = site.fleet, site.agent, site.network
    content = os.urandom(24 << 20)
    (tmp_path / "sent").write_bytes(content)
    assert agent.cli("files", "put", tmp_path / "sent", "first").code == 0
    _, connection = site.tunnel()
    counting, done, sent, echoed = site.counting(), threading.Event(), [], []

    def send():
        for number in itertools.count():
            if done.wait(0.002):
                connection.shutdown(socket.SHUT_WR)
                return
            sent.append(hashlib.sha256(b"%d" % number).digest() * 10)
            connection.sendall(sent[-1])

    def receive():
        while block := connection.recv(1 << 16):
            echoed.append(block)

    def until_all_move():
        before = len(counting.stdout), len(echoed), network.passed + (1 << 20)
        until(lambda: len(counting.stdout) > before[0] and len(echoed) > before[1])
        until(lambda: network.passed > before[2])

    network.rate = 1 << 20  # So that the transfers outlast the outages.
    put = agent.spawn("files", "put", tmp_path / "sent", "second")
    get = agent.spawn("files", "get", "first", tmp_path / "got")
    with connection, ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        stack.callback(done.set)
        tasks = [pool.submit(send), pool.submit(receive)]
        until(lambda: list(site.worker.home.glob("leases/*/incoming/*/part")))
        until(lambda: any(path.stat().st_size for path in tmp_path.glob(".simlease-*/got")))
        for fail, mend in (
            (lambda: fleet.cut(site.worker), site.worker.relay.restore),
            (fleet.gateway.crash, fleet.gateway.start),
            (network.reset, network.restore),
            (network.black_hole, network.restore),
        ):
            fail()
            mend()
            until_all_move()
        assert not (tmp_path / "got").exists(), "the download ended before the outages did"
        network.rate = None
        done.set()
        assert agent.cli("exec", site.lease_id, "sh", "touch stop").code == 0
        for task in tasks:
            task.result(60)
    assert b"".join(echoed) == b"".join(sent)
    counted = counting.wait()
    assert (counted.code, counted.stderr) == (7, "")
    assert counted.stdout.split() == list(map(str, range(len(counted.stdout.split()))))
    assert (put.wait().code, get.wait().code) == (0, 0)
    assert (tmp_path / "got").read_bytes() == content
    [stored] = site.worker.home.glob("leases/*/files/second")
    assert stored.read_bytes() == content


@pytest.mark.parametrize("change", ["lease ended", "token revoked", "worker restarted"])
def test_resuming_checks_the_lease_and_the_token_again(site, change):
    _, connection = site.tunnel()
    counting = site.counting()
    site.network.reset()
    if change == "lease ended":
        assert site.fleet.gateway.cli("release", site.lease_id).code == 0
    elif change == "token revoked":
        owner = site.fleet.gateway.status()["leases"][0]["ownerId"]
        assert site.fleet.gateway.http("DELETE", f"/v1/tokens/{owner}").status == 200
    else:
        site.worker.crash()
        site.worker.start()
    site.network.restore()
    with connection, pytest.raises(ConnectionResetError):
        connection.recv(1)
    expected = {"lease": "LEASE_ENDED", "token": "UNAUTHENTICATED", "worker": "STREAM_CLOSED"}
    assert counting.wait().error["code"] == expected[change.split()[0]]


def test_a_holder_that_stops_ends_its_command_and_connections_at_once(site):
    job, connection = site.tunnel()
    counting = site.counting()
    assert site.tools()
    with connection:
        job.send(signal.SIGTERM)
        counting.send(signal.SIGTERM)
        until(lambda: not site.tools() and not site.open_at_device, timeout=9)


@pytest.mark.parametrize("old", ["gateway", "worker"])
def test_beside_release_0_1_0_an_outage_resets_a_connection_as_it_did(fleet, tmp_path, old):
    if reason := source.why_missing():
        pytest.skip(reason)
    source.extract(tmp_path / "release", "src")
    released = {"PYTHONPATH": str(tmp_path / "release" / "src")}
    fleet.gateway.env |= released if old == "gateway" else {}
    with contextlib.ExitStack() as stack:
        site = Site(fleet, stack, released if old == "worker" else None)
        _, connection = site.tunnel()
        fleet.cut(site.worker)
        with connection, pytest.raises(ConnectionResetError):
            connection.recv(1)


async def test_a_stream_belongs_to_the_token_that_opened_it(site):
    url = f"{site.fleet.url}/v1/leases/{site.lease_id}/streams/mine"

    def as_(secret):
        return {"Authorization": f"Bearer {secret}"}

    async with aiohttp.ClientSession() as http:
        async with http.ws_connect(f"{url}?open=true", headers=as_(site.agent.secret)) as ws:
            assert await ws.receive_bytes(timeout=30)
        for role, status in (("agent", 403), ("operator", 410)):
            with pytest.raises(aiohttp.WSServerHandshakeError) as refused:
                await http.ws_connect(url, headers=as_(site.fleet.gateway.token(role)))
            assert refused.value.status == status
        async with http.ws_connect(url, headers=as_(site.agent.secret)) as ws:
            assert await ws.receive_bytes(timeout=30)
