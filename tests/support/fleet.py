"""A real gateway and real workers as processes, each worker behind a relay of its own."""

import contextlib
from urllib.parse import urlsplit

from support.lab import Lab
from support.relay import Relay
from support.waiting import until

BOARD = """
[pools.board]
devices = ["b1"]
reset = "true"
tools.sh = ["sh", "-c"]
"""


class GatewayLab(Lab):
    """A lab whose daemon is a gateway. Its CLI gets --gateway, and its port outlives a restart."""

    def __init__(self):
        super().__init__()
        self.home = self.home / "gateway"
        self.home.mkdir(mode=0o700)
        self.configure("")

    def cli(self, *args, **options):
        return super().cli("--gateway", *args, **options)

    def spawn(self, *args, **options):
        return super().spawn("--gateway", *args, **options)


class Fleet:
    def __init__(self):
        self._stack = contextlib.ExitStack()
        self.gateway = self._lab(GatewayLab())

    def start(self, toml=""):
        self.gateway.configure(toml)
        self.url = self.gateway.start().url
        return self

    def worker(self, label, toml=BOARD, *, env=None, wait=True):
        """A started lab, with `relay` between it and the gateway."""
        lab = self.machine(label)
        lab.env |= env or {}
        lab.configure(f"{toml}\n{lab.joining}")
        lab.start()
        if wait:
            self.until_ready(lab)
        return lab

    def machine(self, label, *, token=None, port=None):
        """A worker that is yet to be started, with `joining` for its config.toml."""
        relay = Relay(port or urlsplit(self.url).port)
        self._stack.callback(relay.close)
        lab = self._lab(Lab())
        lab.relay, lab.label, lab.join_token = relay, label, token or self.gateway.token("worker")
        lab.joining = (
            f'[gateway]\nurl = "ws://127.0.0.1:{relay.port}"\n'
            f'token = "{lab.join_token}"\nlabel = "{label}"\n'
        )
        return lab

    def until_ready(self, *workers):
        """Wait until the workers are connected and the gateway knows their platforms."""
        for worker in workers:
            self.until_connection(worker, "connected")
            until(lambda: self.view(worker)["platforms"])  # noqa: B023

    def agent(self, role="agent"):
        """A lab with no daemon of its own, whose CLI calls the gateway with `secret`."""
        lab = self._lab(Lab())
        lab.secret = self.gateway.token(role)
        lab.env |= {"SIMLEASE_URL": self.url, "SIMLEASE_TOKEN": lab.secret}
        return lab

    def view(self, worker):
        """The gateway's record of a worker, or {}."""
        workers = self.gateway.http("GET", "/v1/workers").json["workers"]
        return next((view for view in workers if view["label"] == worker.label), {})

    def until_connection(self, worker, state):
        until(lambda: self.view(worker).get("connection") == state)

    def cut(self, worker):
        worker.relay.cut()
        self.until_connection(worker, "disconnected")

    def restore(self, worker):
        worker.relay.restore()
        self.until_connection(worker, "connected")

    def restart(self, *workers):
        """Kill the gateway and start it again, then wait for these workers."""
        self.gateway.crash()
        self.gateway.start()
        self.until_ready(*workers)

    def drain(self, worker, drained=True):
        method = "POST" if drained else "DELETE"
        assert self.gateway.http(method, f"/v1/workers/{worker.label}/drain").status == 200

    def clear(self, *workers):
        """Reconnect, undrain and empty a fleet that several tests share."""
        for worker in workers:
            self.restore(worker)
        assert self.gateway.http("POST", "/v1/nuke", {}).status == 200
        for worker in workers:
            assert worker.http("DELETE", "/v1/leases").status == 200
            self.drain(worker, False)
        for lab in (*workers, self.gateway):
            until(lambda: _at_rest(lab.status()))  # noqa: B023

    def close(self):
        self._stack.close()

    def _lab(self, lab):
        self._stack.callback(lab.close)
        return lab


def pool(name, devices=("b1",), more=""):
    return f"[pools.{name}]\ndevices = {list(devices)}\ntools.sh = ['sh', '-c']\n{more}\n"


def lease_ids(lab):
    return sorted(lease["id"] for lease in lab.status()["leases"])


def assert_unreachable(reply):
    assert (reply.status, reply.error["code"]) == (503, "WORKER_UNREACHABLE")
    assert int(reply.headers["Retry-After"]) > 0


def _at_rest(status):
    return all(d["state"] in ("ready", "shutdown") and "step" not in d for d in status["devices"])
