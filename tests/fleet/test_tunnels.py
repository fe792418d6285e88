"""A device's port on its holder's machine, through a real gateway."""

import contextlib
import hashlib
import os
import signal
import socket
import socketserver
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import psutil
import pytest
from support.fleet import BOARD
from support.lab import OFFLINE_BROWSER, json_lines
from support.waiting import until

VISITOR = """
import os
from playwright.sync_api import sync_playwright
with sync_playwright() as playwright:
    browser = playwright.chromium.connect_over_cdp(os.environ["SIMLEASE_DEVICE_ADDRESS"])
    page = browser.contexts[0].new_page()
    page.set_content("<h1>far away</h1>")
    print(page.inner_text("h1"), len(page.evaluate("'x'.repeat(3e6)")), page.screenshot()[1:4])
print(os.environ["SIMLEASE_DEVICE_ADDRESS"])
"""


@pytest.fixture
def board(tmp_path):
    """The config of a board whose port echoes, and after the end of input says `bye`."""

    class Echo(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                while block := self.request.recv(1 << 16):
                    self.request.sendall(block)
                self.request.sendall(b"bye")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        address = f"127.0.0.1:{server.server_address[1]}"
        report = tmp_path / "report"
        report.write_text(
            f"SIMLEASE_DEVICE_ADDRESS={address}\nCONSOLE=telnet://{address}/a\n"
            "DEBUGGER=localhost:3333\nCOLOUR=red\n"
        )
        yield f"{BOARD}start = 'cat {report} >$SIMLEASE_OUTPUT'\n"
        server.shutdown()


def connect(job):
    return socket.create_connection(("127.0.0.1", job.first_json()["port"]), 30)


def echoes(connection):
    connection.sendall(b"?")
    return connection.recv(1) == b"?"


def tls_agent(fleet):
    """A gateway that serves TLS, and the flags with which a worker and an agent trust it."""
    fleet.start("[http]\nport = 0\ntls = true\n")
    pin = fleet.gateway.status()["daemon"]["pin"]
    agent = fleet.agent()
    agent.env["SIMLEASE_PIN"] = pin
    return agent, ("join", fleet.url, "--token", fleet.gateway.token("worker"), "--pin", pin)


@pytest.mark.outside
def test_playwright_drives_a_workers_browser_with_the_script_that_it_uses_locally(fleet, lab):
    agent, join = tls_agent(fleet)
    lab.configure(f"[web]\nmaxRunning = 1\n{OFFLINE_BROWSER}\n[capacity]\nmemoryBytes = '4GiB'")
    assert lab.cli(*join).code == 0
    until(lambda: lab.status()["daemon"]["health"] == "running")
    [web] = [entry for entry in lab.status()["capabilities"] if entry["name"] == "web"]
    if web["state"] != "available":
        pytest.skip(web["reason"])
    job = agent.spawn("run", "--platform", "web", "--", sys.executable, "-c", VISITOR)
    [lease] = until(lambda: lab.status()["leases"])
    done = job.wait()
    assert done.code == 0, done
    seen, address = done.stdout.splitlines()
    assert seen == "far away 3000000 b'PNG'"
    assert address != lease["address"]


def test_bytes_arrive_whole_over_tls_and_a_slow_reader_holds_the_writer_back(fleet, lab, board):
    agent, join = tls_agent(fleet)
    lab.configure(board)
    assert lab.cli(*join).code == 0
    agent.lease("board")
    job = agent.spawn("tunnel")
    block, sent, digest = os.urandom(1 << 20), 0, hashlib.sha256()
    with connect(job) as connection, ThreadPoolExecutor() as pool:
        connection.settimeout(1)
        with contextlib.suppress(TimeoutError):
            while sent < 1 << 30:
                count = connection.send(block)
                digest.update(block[:count])
                sent += count
        assert sent < 1 << 28
        assert psutil.Process(job.pid).memory_info().rss < 64 << 20
        connection.settimeout(30)
        with connection.makefile("rb") as answer:
            echoed = pool.submit(hashlib.file_digest, answer, "sha256")
            connection.shutdown(socket.SHUT_WR)
            digest.update(b"bye")
            assert echoed.result().digest() == digest.digest()
    job.send(signal.SIGTERM)
    assert (job.wait().code, job.stderr) == (0, "")


def test_a_tunnel_carries_100_connections_beside_a_command_and_the_next_one_waits(fleet, board):
    fleet.start().worker("mac", board)
    agent = fleet.agent()
    lease_id = agent.lease("board")["lease"]["id"]
    job = agent.spawn("tunnel")
    with contextlib.ExitStack() as stack:
        connections = []
        for _ in range(100):
            connections.append(stack.enter_context(connect(job)))
            assert echoes(connections[-1])
        command = {"tool": "sh", "args": ["true"]}
        ran = fleet.gateway.http("POST", f"/v1/leases/{lease_id}/exec", command)
        assert ran.frames[-1][0] == "exit"
        waiting = stack.enter_context(connect(job))
        connections[0].close()
        assert echoes(waiting)


async def test_a_message_may_have_exactly_one_mebibyte_and_no_more(lab, board):
    lab.configure(board)
    url = f"{lab.start().url}/v1/leases/{lab.lease('board')['lease']['id']}/tunnel"
    headers = {"Authorization": f"Bearer {lab.token('operator')}"}
    async with aiohttp.ClientSession(headers=headers) as session, session.ws_connect(url) as ws:
        message, echo = os.urandom(1 << 20), b""
        await ws.send_bytes(message)
        while len(echo) < len(message):
            echo += await ws.receive_bytes(timeout=30)
        assert echo == message
        with contextlib.suppress(ConnectionError):
            await ws.send_bytes(message + b"!")
        assert (await ws.receive(timeout=30)).type != aiohttp.WSMsgType.BINARY


def test_a_tunnel_outlives_outages_and_ends_with_its_lease(fleet, board):
    mac, agent = fleet.start().worker("mac", board), fleet.agent()
    lease_id = agent.lease("board")["lease"]["id"]
    job = agent.spawn("tunnel", lease_id)
    for fail, mend in (
        (lambda: fleet.cut(mac), mac.relay.restore),
        (fleet.gateway.crash, fleet.gateway.start),
    ):
        with connect(job) as old:
            assert echoes(old)
            fail()
            with connect(job) as patient:
                mend()
                assert echoes(patient)
            assert echoes(old)
    agent.cli("release", lease_id)
    assert job.wait().code == 14
    assert json_lines(job.stderr)[-1]["reason"] == "released"


def test_the_worker_closes_a_frozen_holders_tunnel_before_the_next_holder_starts(fleet, board):
    mac, agent = fleet.start().worker("mac", board), fleet.agent()
    grant = agent.lease("board")
    job = agent.spawn("tunnel")
    device_port = int(grant["device"]["address"].partition(":")[2])

    def at_the_device():
        connections = psutil.Process(mac.daemon.pid).net_connections()
        return [each for each in connections if each.raddr and each.raddr.port == device_port]

    with connect(job) as connection:
        assert echoes(connection)
        job.send(signal.SIGSTOP)
        assert at_the_device()
        fleet.gateway.cli("release", grant["lease"]["id"])
        assert mac.lease("board")["lease"]["fence"] > grant["lease"]["fence"]
        assert at_the_device() == []
        job.send(signal.SIGCONT)
        with pytest.raises(ConnectionResetError):
            connection.recv(1)
    assert job.wait().code == 14


def test_run_gives_its_command_only_variables_that_hold_on_its_own_machine(fleet, board):
    plain = "[pools.plain]\ndevices = ['p1']\n"
    mac, agent = fleet.start().worker("mac", board + plain), fleet.agent()
    script = "echo $SIMLEASE_DEVICE_ADDRESS $CONSOLE $COLOUR ${DEBUGGER-none}"
    done = agent.cli("run", "--platform", "board", "--", "sh", "-c", script)
    address, *rest = done.stdout.split()
    assert rest == [f"telnet://{address}/a", "red", "none"]
    assert address not in [device.get("address") for device in mac.status()["devices"]]
    assert "DEBUGGER" in done.stderr
    assert agent.cli("run", "--platform", "plain", "--", "sh", "-c", script).stdout == "none\n"
    agent.lease("plain")
    assert agent.cli("tunnel").error["code"] == "CAPABILITY_MISSING"
