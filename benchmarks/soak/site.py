"""The store, gateways, workers and agents, the links between them, and their supervisor."""

import contextlib
import itertools
import json
import os
import random
import shutil
import signal
import socket
import subprocess
from collections import Counter
from http.client import HTTPException
from pathlib import Path

import psutil
from support.disks import make_disk
from support.fleet import GatewayLab
from support.lab import Lab
from support.relay import Relay
from support.waiting import until

from benchmarks.soak import agent
from benchmarks.soak.echo import echo_port
from benchmarks.soak.records import NoteWriter, now
from benchmarks.soak.versions import CURRENT

NODE_TTL = 2.0
_DEVICE = Path(__file__).with_name("device.sh")
_RESTART_PAUSE = 0.2
_AGENTS_PER_LINK = 8


class Supervised:
    """A process that is started again whenever it ends, as under systemd."""

    def __init__(self, name, lab, version, argv, output, **env):
        self.name, self.lab, self.version = name, lab, version
        self.process = None
        self.held_down = False
        self.started = 0
        self.book = None
        """Where its starts are recorded, if they matter to a check."""
        self.exits = Counter()
        self._argv, self._output, self._env = argv, output, version.environment(lab) | env
        self._due = 0

    @property
    def pid(self):
        return self.process and self.process.pid

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def supervise(self):
        if self.process is not None and not self.running:
            self.exits[self.process.returncode] += 1
            self.process, self._due = None, now() + _RESTART_PAUSE
        if self.process is None and not self.held_down and now() >= self._due:
            # An agent's seed must differ after each restart.
            argv = [str(word).replace("{life}", str(self.exits.total())) for word in self._argv]
            with self._output.open("a") as output:
                self.process = subprocess.Popen(
                    argv,
                    env=self.lab.env | self._env,
                    cwd=self.lab.root,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            self.started = now()
            if self.book:
                self.book.write("started")


class Site:
    def __init__(self, stack, records, versions):
        """`stack` ends all that is started here. Members of each role take `versions` in turn."""
        self.versions = versions
        self.gateways, self.workers, self.agents = [], [], []
        self.agent_links = []
        """For each group of agents, a relay to each gateway."""
        self.records = records
        self._stack = stack
        self._labs = []

    @property
    def members(self):
        return [*self.gateways, *self.workers, *self.agents]

    @property
    def devices(self):
        return [device for worker in self.workers for device in worker.devices]

    def start(self, server, shape, seed):
        store = server.fresh()
        self.store_url = server.url(store)
        for name, version in self._with_versions(("g1", "g2")):
            self._add_gateway(name, version, server, store)
        for name, version in self._with_versions(("w1", "w2", "w3")):
            self._add_worker(name, version, self._token("worker"), shape)
        self._operate(lambda lab: len(lab.status()["devices"]) == len(self.devices))
        self.agents_lab = lab = self._lab(Lab)
        lab.env |= {"SIMLEASE_TOKEN": self._token("agent")}
        # The first group has no relay, so it meets refused connections too.
        lab.env["SIMLEASE_URL"] = urls = _urls("http", self.gateways)
        for number, version in self._with_versions(range(shape.agents)):
            if number % _AGENTS_PER_LINK == 2:
                self.agent_links.append(self._links_to_gateways())
                urls = _urls("http", self.agent_links[-1])
            name, style = f"a{number + 1:02}", agent.STYLES[number % len(agent.STYLES)]
            if style == "groups" and len(self.versions) > 1:
                style = "calls"  # A 0.1.0 gateway refuses a group.
            argv = [version.python, "-m", agent.__name__, name, style, self.records]
            argv += [f"{seed}/{name}/{{life}}", *shape.ttls]
            self.agents.append(self._member(name, lab, version, argv, SIMLEASE_URL=urls))

    def supervise(self):
        for member in self.members:
            member.supervise()

    def wait_for(self, condition, timeout=90):
        def tended():
            self.supervise()
            return condition()

        return until(tended, timeout=timeout)

    def serving(self):
        for gateway in self.gateways:
            with contextlib.suppress(OSError, HTTPException):
                if gateway.lab.http("GET", "/v1/readyz").status == 200:
                    return gateway
        return None

    def hand_over(self):
        """Have the standby serve in place of the gateway that serves now."""
        former = self.wait_for(self.serving)
        former.held_down = True
        former.process.terminate()
        self.wait_for(lambda: not former.running and self.serving())
        former.held_down = False

    def is_whole(self):
        """One gateway serves with every worker linked, and the other stands by."""
        with contextlib.suppress(OSError, HTTPException, KeyError):
            statuses = [gateway.lab.status() for gateway in self.gateways]
            links = [w["connection"] for status in statuses for w in status.get("workers") or ()]
            return links == ["connected"] * len(self.workers)
        return False

    def by_role(self):
        """Gateways are keyed by role and version, since a standby has fewer descriptors open."""
        serving = self.serving()
        roles = {
            f"{'serving gateway' if g is serving else 'standby'} of {g.version.number}": g
            for g in self.gateways
        }
        return roles | {member.name: member for member in (*self.workers, *self.agents)}

    def folders(self):
        """Everywhere that simlease may write: each home, and the HOME and TMPDIR around it."""
        daemons = {member.name: member.lab.root for member in (*self.gateways, *self.workers)}
        return daemons | {"agents": self.agents_lab.root}

    def processes(self):
        """All that was started here, and children that nobody has reaped."""
        found = {process for lab in self._labs for process in lab.processes()}
        for process in list(found):
            with contextlib.suppress(psutil.Error):
                found.update(process.children())
        return found

    def _with_versions(self, members):
        return zip(members, itertools.cycle(self.versions))

    def _operate(self, call):
        """On a busy machine a gateway may fence itself even now."""

        def attempt():
            with contextlib.suppress(OSError, HTTPException, KeyError):
                return (gateway := self.serving()) and call(gateway.lab)

        return self.wait_for(attempt)

    def _token(self, role):
        return self._operate(lambda lab: lab.token(role))

    def _add_gateway(self, name, version, server, store):
        lab, link, port = self._lab(GatewayLab), self._relay(server.port), _quiet_port()
        lab.configure(
            f"[http]\nport = {port}\n[gateway]\nnodeTtlMs = {round(NODE_TTL * 1000)}\n"
            f'store = "{server.url(store, link.port)}"\n'
        )
        gateway = self._member(name, lab, version, [version.command, "--gateway", "daemon", "run"])
        gateway.port, gateway.store_link = port, link
        self.gateways.append(gateway)

    def _add_worker(self, name, version, token, shape):
        lab, links = self._lab(Lab), self._links_to_gateways()
        disk = self._stack.enter_context(make_disk(lab.home, megabytes=96))
        devices = [f"{name}d{number + 1}" for number in range(shape.devices_each)]
        for device in devices:
            self._stack.enter_context(echo_port(self.records, device))
        hooks = "".join(
            f"{hook} = 'exec \"$DEVICE\" {hook}'\n" for hook in ("start", "stop", "reset")
        )
        lab.configure(
            f"[pools.{agent.PLATFORM}]\ndevices = {devices}\n{hooks}"
            f"tools.use = [{json.dumps(str(_DEVICE))}]\n"
            f"env.DEVICE = {json.dumps(str(_DEVICE))}\n"
            f"env.RECORDS = {json.dumps(str(self.records))}\n"
            f"[warmPool.quarantine]\nretryBackoffMs = {shape.repair_ms}\n"
            f"[gateway]\nurl = {_urls('ws', links).split(',')}\n"
            f'token = "{token}"\nlabel = "{name}"\n[http]\nenabled = false\n'
        )
        worker = self._member(name, lab, version, [version.command, "daemon", "run"])
        worker.devices, worker.links, worker.disk = devices, links, disk
        worker.book = NoteWriter(self.records / f"{name}.notes", name)
        self.workers.append(worker)

    def _member(self, name, lab, version, argv, **env):
        member = Supervised(name, lab, version, argv, self.records / f"{name}.output", **env)
        self._stack.callback(_end, member)
        return member

    def _lab(self, kind):
        lab = kind()
        self._stack.callback(_clear, lab)
        lab.env |= CURRENT.environment(lab)
        self._labs.append(lab)
        return lab

    def _links_to_gateways(self):
        return [self._relay(gateway.port) for gateway in self.gateways]

    def _relay(self, port):
        return self._stack.enter_context(contextlib.closing(Relay(port)))


def _urls(scheme, listeners):
    return ",".join(f"{scheme}://127.0.0.1:{listener.port}" for listener in listeners)


def _quiet_port():
    """A port below the ephemeral range, so that nothing takes it while its gateway is down."""
    while True:
        port = random.randrange(20_000, 32_000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def _end(member):
    if member.running:
        os.killpg(member.pid, signal.SIGKILL)
        member.process.wait()


def _clear(lab):
    """Clean up without `Lab.close`, which needs a working daemon."""

    def none_left():
        for process in (left := lab.processes()):
            with contextlib.suppress(psutil.Error):
                process.kill()
        return not left

    until(none_left)
    shutil.rmtree(lab.root)
