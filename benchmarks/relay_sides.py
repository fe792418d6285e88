"""The ways to a real agent-device daemon: its proxy, a gateway with a worker, and two limits."""

import contextlib
import copy
import http.client
import io
import json
import secrets
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from support import real_agent_device
from support.fleet import GatewayLab
from support.lab import OFFLINE_BROWSER
from support.waiting import until

from benchmarks import peers
from benchmarks.harness import Unavailable, private_home
from simlease.system.identity import identify


class Side:
    """A client with one browser lease. `processes` are those between it and the daemon."""

    def __init__(self, name, lab, url, token, pids):
        self.name, self.lab, self.url, self.token = name, lab, url, token
        self.processes = [psutil.Process(pid) for pid in pids]
        self.lease_id = secrets.token_hex(16)
        self._scope = {"runId": "bench", "clientId": "bench", "leaseProvider": "proxy"}
        self._scope |= {"leaseId": self.lease_id, "tenantId": "proxy"}
        ask = {"ttlMs": 600_000, "backend": "ios-simulator", "platform": "web", "session": "bench"}
        reply = self.post("/rpc", _rpc("lease.allocate", self._scope | ask))
        if "result" not in reply:
            raise Unavailable(f"{name} leased no browser: {reply['error']['message']}")
        [announced] = lab.root.rglob("daemon.json")
        self.daemon = json.loads(announced.read_text())

    @property
    def call(self):
        """A command that the daemon itself must answer, and that touches no device."""
        meta = self._scope | {"leaseBackend": "ios-simulator", "sessionIsolation": "tenant"}
        # As the CLI sends them. A worker adds any that are missing, and they cost the daemon time.
        flags = {name: value for name, value in meta.items() if name != "tenantId"}
        flags |= {"tenant": "proxy", "platform": "web", "session": "bench"}
        params = {"session": "bench", "command": "session_list", "positionals": [], "flags": flags}
        return _rpc("command", params | {"token": self.token, "meta": meta})

    @property
    def headers(self):
        return {"Authorization": f"Bearer {self.token}", "X-Agent-Device-Lease-Id": self.lease_id}

    def post(self, path, body):
        url = urlsplit(self.url)
        with contextlib.closing(http.client.HTTPConnection(url.netloc, timeout=120)) as connection:
            headers = self.headers | {"Content-Type": "application/json"}
            connection.request("POST", url.path + path, json.dumps(body), headers)
            return json.load(connection.getresponse())

    def cpu(self):
        return sum(sum(process.cpu_times()[:2]) for process in self.processes)

    def settle(self):
        """The daemon logs each call after answering it, and a backlog would slow the next trial."""
        daemon = psutil.Process(self.daemon["pid"])
        until(lambda: daemon.cpu_percent(0.1) < 15, timeout=120)

    def memory(self):
        """The memory of the largest process, in MiB."""
        return max(process.memory_info().rss for process in self.processes) / 2**20


def _rpc(method, params):
    return {"jsonrpc": "2.0", "id": "1", "method": f"agent_device.{method}", "params": params}


@contextlib.contextmanager
def simlease():
    peers.agent_device()
    gateway = GatewayLab()
    try:
        url = gateway.start().url
        config = f"[web]\nmaxRunning = 1\nmaxDevices = 1\n{OFFLINE_BROWSER}\n"
        config += f"[gateway]\nurl = '{url}'\ntoken = '{gateway.token('worker')}'\n"
        with private_home(config + real_agent_device.config()) as worker:
            worker.start()
            until(lambda: any(view["platforms"] for view in gateway.status()["workers"]))
            base, pids = f"{url}/v1/agent-device", [gateway.daemon.pid, worker.daemon.pid]
            yield Side("gateway and worker", worker, base, gateway.token("agent"), pids)
    finally:
        with contextlib.redirect_stdout(io.StringIO()):  # It prints the daemon's log.
            gateway.close()


@contextlib.contextmanager
def proxy():
    cli, env = peers.agent_device()
    with private_home("") as lab, contextlib.ExitStack() as stack:
        state, token, port = lab.root / "state", secrets.token_hex(24), _free_port()
        argv = [cli, "proxy", "--host", "127.0.0.1", "--port", str(port)]
        argv += ["--daemon-auth-token", token, "--state-dir", state]
        quiet = dict.fromkeys(("stdin", "stdout"), subprocess.DEVNULL)
        process = subprocess.Popen(argv, env=lab.env | env, cwd=lab.root, **quiet)
        stack.callback(_end_daemon, state)
        stack.callback(process.wait)
        stack.callback(process.kill)
        until(lambda: _listens(port))
        url = f"http://127.0.0.1:{port}/agent-device"
        yield Side("agent-device proxy", lab, url, token, [process.pid])


@contextlib.contextmanager
def bare_pipes(side):
    """Two processes that only copy bytes, before `side`'s daemon: the least that two hops cost."""
    with _script("relay_pipe.py", side.daemon["httpPort"]) as inner:
        inner_port = int(inner.stdout.readline())
        with _script("relay_pipe.py", inner_port) as outer:
            yield _before_daemon(side, "two bare pipes", int(outer.stdout.readline()), outer, inner)


@contextlib.contextmanager
def empty_handlers(side):
    """aiohttp's server and WebSocket before `side`'s daemon: the least that our libraries cost."""
    with _script("relay_empty.py", "gateway") as gateway:
        port = int(gateway.stdout.readline())
        with _script("relay_empty.py", "worker", port, side.daemon["httpPort"]) as worker:
            gateway.stdout.readline()
            yield _before_daemon(side, "empty handlers", port, gateway, worker)


@contextlib.contextmanager
def _script(name, *arguments):
    argv = [sys.executable, Path(__file__).with_name(name), *map(str, arguments)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def _before_daemon(side, name, port, *processes):
    other = copy.copy(side)
    other.name, other.processes = name, [psutil.Process(process.pid) for process in processes]
    other.url, other.token = f"http://127.0.0.1:{port}", side.daemon["token"]
    return other


def _end_daemon(state):
    """It outlives the proxy that started it."""
    with contextlib.suppress(FileNotFoundError):
        if daemon := identify(json.loads((state / "daemon.json").read_text())["pid"]):
            daemon.send(signal.SIGTERM)
            until(lambda: not daemon.is_alive())


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
