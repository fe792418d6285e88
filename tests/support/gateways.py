"""Real gateways that share one store."""

import contextlib
import json

from support.fleet import BOARD, GatewayLab
from support.lab import Lab
from support.waiting import until


class Gateways:
    def __init__(self):
        self.all = []
        self._stack = contextlib.ExitStack()

    def add(self, store, ttl_ms=2000, *, start=True):
        lab = self.lab(GatewayLab)
        self.all.append(lab)
        lab.configure(f'[gateway]\nstore = "{store}"\nnodeTtlMs = {ttl_ms}\n' if store else "")
        return self.run(lab) if start else lab

    def run(self, lab):
        """Run the gateway in the foreground, so that `lab.job` has its exit code."""
        lab.job = lab.spawn("daemon", "run")
        until(lambda: not lab.job.running or _answers(lab, "healthz"))
        assert lab.job.running, lab.job.stderr
        lab.address = lab.url
        return lab

    def until_serving(self, lab):
        until(lambda: _answers(lab, "readyz"))

    def worker(self, gateway, toml=BOARD, *, urls=None, label="one"):
        lab = self.lab(Lab)
        urls = json.dumps(urls or [each.address for each in self.all])
        token = gateway.token("worker")
        lab.configure(f'{toml}\n[gateway]\nurl = {urls}\ntoken = "{token}"\nlabel = "{label}"\n')
        lab.start()
        self.until_linked(gateway, label)
        return lab

    def until_linked(self, gateway, label="one"):
        def linked():
            workers = [w for w in gateway.status()["workers"] if w["label"] == label]
            return workers and workers[0]["connection"] == "connected" and workers[0]["platforms"]

        until(linked)

    def agent(self, gateway):
        lab = self.lab(Lab)
        lab.secret = gateway.token("agent")
        urls = ",".join(each.address for each in self.all)
        lab.env |= {"SIMLEASE_URL": urls, "SIMLEASE_TOKEN": lab.secret}
        return lab

    def lab(self, kind):
        lab = kind()
        self._stack.callback(lab.close)
        return lab

    def close(self):
        self._stack.close()


def _answers(lab, route):
    with contextlib.suppress(OSError):
        return lab.http("GET", f"/v1/{route}").status == 200
