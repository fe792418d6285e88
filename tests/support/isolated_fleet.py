"""A gateway that serves TLS, a worker that shares no loopback or files with it, and clients.

    with IsolatedFleet() as fleet:
        fleet.client.cli("run", "--platform", "web", "--", "pytest")

The uplink and each client go through a relay of their own, which is where outages are made.
Nothing changes in this machine's network.
"""

import contextlib
import tomllib
import unittest
from urllib.parse import urlsplit

import tomlkit
from support.browser_clients import chromium
from support.fleet import Fleet
from support.isolated_lab import IsolatedLab, why_unavailable
from support.lab import Lab
from support.relay import Relay
from support.waiting import until

_GATEWAY = {"http": {"port": 0, "tls": True}}
# The browser needs no flag to keep it offline, because the worker has only a loopback.
_WORKER = {"web": {"maxRunning": 2}, "capacity": {"memoryBytes": "4GiB"}}


class IsolatedFleet:
    """Entering it starts it, or raises SkipTest with the reason why this machine cannot.

    The TOML is merged into the defaults, table by table. `shared` lists more paths that the
    worker may see.
    """

    def __init__(self, worker_toml="", *, gateway_toml="", worker_env=None, shared=()):
        self._worker_toml, self._gateway_toml = worker_toml, gateway_toml
        self._worker_env, self._shared = worker_env or {}, shared
        self._stack = contextlib.ExitStack()
        self._clients = []

    def __enter__(self):
        self._skip_if_unavailable()
        try:
            self._start_gateway()
            self._start_worker()
            self.client = self.add_client()
            self.other_client = self.add_client()
        except BaseException:
            self._stack.close()
            raise
        return self

    def __exit__(self, *_):
        self._stack.close()

    def add_client(self, role="agent", *, direct=False):
        """A lab with a new token in `secret`, whose `env` and CLI use the gateway.

        Its `network` is a relay: `reset`, `black_hole`, `stall` and `restore` act on this client
        alone. A benchmark that wants no relay's cost asks for a `direct` client, which has none.
        """
        lab = Lab()
        self._stack.callback(lab.close)
        lab.network = None if direct else self._relay()
        lab.secret = self.gateway.token(role)
        url = self.url if direct else f"https://127.0.0.1:{lab.network.port}"
        lab.env |= {"SIMLEASE_URL": url, "SIMLEASE_TOKEN": lab.secret, "SIMLEASE_PIN": self.pin}
        self._clients.append(lab)
        return lab

    @property
    def gateway_pid(self):
        return self.gateway.daemon.pid

    @property
    def worker_pid(self):
        return self.worker.daemon.pid

    def kill_gateway(self):
        self.gateway.crash()

    def start_gateway(self):
        """Start it on the port that it had. This does not wait for the worker."""
        self.gateway.start()

    def restart_gateway(self):
        """kill -9, start, and wait for the worker."""
        self._fleet.restart(self.worker)

    def cut_uplink(self):
        """Returns once the gateway has noticed. `uplink` is the relay, which has other faults."""
        self._fleet.cut(self.worker)

    def restore_uplink(self):
        self._fleet.restore(self.worker)

    def restart_worker(self, worker_toml=None, *, kill=False):
        """Restart its daemon, with other settings if they are given. Leases and browsers stay."""
        if kill:
            self.worker.crash()
        else:
            stopped = self.worker.cli("daemon", "stop")
            assert stopped.code == 0, stopped
        self._fleet.until_connection(self.worker, "disconnected")
        if worker_toml is not None:
            self._configure_worker(worker_toml)
        self.worker.start()
        self.until_ready()

    def until_ready(self):
        self._fleet.until_ready(self.worker)
        until(lambda: self.worker.status()["daemon"]["health"] == "running")

    def clear(self):
        """End every outage, background job and lease, for the next test that shares the fleet."""
        for lab in (*self._clients, self.worker):
            lab.end_jobs()
        for client in self._clients:
            if client.network:
                client.network.restore()
        for lab in (self.gateway, self.worker):
            try:
                lab.status()
            except OSError:
                lab.start()
        self._fleet.clear(self.worker)

    def _skip_if_unavailable(self):
        if reason := why_unavailable():
            raise unittest.SkipTest(reason)
        if tomllib.loads(self._worker_toml).get("web", {}).get("enabled", True):
            chromium()

    def _start_gateway(self):
        self._fleet = Fleet()
        self._stack.callback(self._fleet.close)
        self._fleet.start(_merged(_GATEWAY, self._gateway_toml))
        self.gateway, self.url = self._fleet.gateway, self._fleet.url
        self.pin = self.gateway.status()["daemon"]["pin"]

    def _start_worker(self):
        self.worker = IsolatedLab(self._shared)
        self._stack.callback(self.worker.close)
        self.worker.env |= self._worker_env
        self.worker.label = "isolated"
        self.uplink = self.worker.relay = self._relay(self.worker.listener)
        self._join_token = self.gateway.token("worker")
        self._configure_worker(self._worker_toml)
        self.worker.start()
        self.until_ready()

    def _configure_worker(self, toml):
        joining = {
            "url": f"https://127.0.0.1:{self.uplink.port}",
            "token": self._join_token,
            "pin": self.pin,
            "label": self.worker.label,
        }
        self.worker.configure(_merged(_WORKER | {"gateway": joining}, toml))

    def _relay(self, listener=None):
        relay = Relay(urlsplit(self.url).port, listener)
        self._stack.callback(relay.close)
        return relay


def _merged(defaults, toml):
    tables = tomllib.loads(toml)
    for name, table in defaults.items():
        tables[name] = table | tables.get(name, {})
    return tomlkit.dumps(tables)
