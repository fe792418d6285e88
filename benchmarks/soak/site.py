"""The store, gateways, workers and agents, the links between them, and their supervisor."""

import contextlib
import itertools
import json
import os
import random
import shutil
import signal
import socket
import ssl
import subprocess
import time
from collections import Counter
from http.client import HTTPException
from pathlib import Path

import psutil
from support import real_agent_device
from support.disks import make_disk
from support.fleet import GatewayLab
from support.lab import OFFLINE_BROWSER, Lab
from support.relay import Relay
from support.waiting import until

from benchmarks import ROOT
from benchmarks.soak import agent, noise, parts
from benchmarks.soak.checks import History
from benchmarks.soak.echo import echo_port
from benchmarks.soak.page import marker_page
from benchmarks.soak.records import (
    BROWSER_WORKER,
    LONGEST_TTL,
    NoteWriter,
    now,
    read_notes,
    read_touches,
)
from benchmarks.soak.versions import CURRENT
from simlease.config.urls import pin_of

NODE_TTL = 2.0
_DEVICE = Path(__file__).with_name("device.sh")
_RESTART_PAUSE = 0.2
_AGENTS_PER_LINK = 8
_BROWSER_TTL = 10
# Idle browsers are soon deleted, so that whatever is left of one at rest is a leak.
_BROWSERS = f"""[web]
maxRunning = 2
spare = 0
{OFFLINE_BROWSER}
[idle]
shutdownAfterMs = 3000
deleteAfterMs = 4000
[warmPool]
learn = false
"""


class Supervised:
    """A process that is started again whenever it ends, as under systemd.

    It runs `argv(version)`, so a change of `version` takes effect at its next start.
    """

    def __init__(self, name, lab, version, argv, output, **env):
        self.name, self.lab, self.version = name, lab, version
        self.process = None
        self.held_down = False
        self.is_killable = True
        self.started = 0
        self.book = None
        """Where its starts are recorded, if they matter to a check."""
        self.exits = Counter()
        self._argv, self._output, self._env = argv, output, env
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
            life = str(self.exits.total())
            argv = [str(word).replace("{life}", life) for word in self._argv(self.version)]
            with self._output.open("a") as output:
                self.process = subprocess.Popen(
                    argv,
                    env=self.lab.env | self.version.environment(self.lab) | self._env,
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
    def __init__(self, stack, records, versions, upgrade_from=None):
        """`stack` ends all that is started here. Members of each role take `versions` in turn.

        With `upgrade_from`, every daemon starts as that version instead.
        """
        self.versions, self._upgrade_from = versions, upgrade_from
        self.neighbours = []
        self.store_is_down = False
        self.gateways, self.workers, self.agents = [], [], []
        self.agent_links = []
        """For each group of agents, a relay to each gateway."""
        self.records = records
        self._stack = stack
        self._labs = []

    @property
    def members(self):
        return [*self.gateways, *self.workers, *self.agents, *self.neighbours]

    @property
    def devices(self):
        return [device for worker in self.workers for device in worker.devices]

    def start(self, server, shape, seed):
        self.store, store = server, server.fresh()
        self.store_url = server.url(store)
        self._has_tls = parts.TLS in shape.parts
        if self._upgrade_from:
            (self.records / parts.UPGRADING).touch()
        for name, version in self._with_versions(("g1", "g2")):
            self._add_gateway(name, version, server, store)
        self.agents_lab = self._lab(Lab)
        if self._has_tls:
            self._pin_gateways()
        for name, version in self._with_versions(("w1", "w2", "w3")):
            self._add_board_worker(name, version, shape)
        listed = {*self.devices}
        self._operate(lambda lab: listed <= {d["driverDeviceId"] for d in lab.status()["devices"]})
        self.agents_lab.env["SIMLEASE_TOKEN"] = self._token("agent")
        # The first group has no relay, so it meets refused connections too.
        self.agents_lab.env["SIMLEASE_URL"] = urls = self._urls("http", self.gateways)
        for number, version in self._with_versions(range(shape.agents)):
            if number % _AGENTS_PER_LINK == 2:
                self.agent_links.append(self._links_to_gateways())
                urls = self._urls("http", self.agent_links[-1])
            style = agent.STYLES[number % len(agent.STYLES)]
            if style == "groups" and len(self.versions) > 1:
                style = "calls"  # A 0.1.0 gateway refuses a group.
            elif number == agent.STYLES.index("groups") and self._upgrade_from:
                style = "long_leases"
            env = {"SIMLEASE_URL": urls, "KEPT_DEVICES": " ".join(self.kept_devices)}
            member = self._add_agent(agent.__name__, style, version, seed, shape.ttls, **env)
            member.is_killable = number % 3 > 0
        if shape.parts & {parts.BROWSERS, parts.AGENT_DEVICE}:
            self._add_browsers(shape, seed, urls)
        if parts.NOISE in shape.parts:
            argv = [CURRENT.python, "-m", noise.__name__, self.records]
            env = {"SIMLEASE_TOKEN": self._token("agent")}
            self.neighbours.append(
                self._member(noise.NAME, self.agents_lab, CURRENT, lambda _: argv, **env)
            )

    @property
    def kept_devices(self):
        """One agent keeps these for the whole of an upgrade."""
        return [worker.devices[0] for worker in self.workers if worker.devices]

    @property
    def daemons_of_kept_devices(self):
        return [*self.gateways, *(worker for worker in self.workers if worker.devices)]

    def supervise(self):
        if not self.store_is_down:
            self.store.restart()
        for member in self.members:
            member.supervise()

    def pause(self, seconds):
        self.supervise()
        time.sleep(seconds)

    def history(self):
        return History(read_notes(self.records), read_touches(self.records))

    def outputs(self):
        """What each process has printed or logged."""
        paths = {path.name: path for path in self.records.glob("*.output")}
        for member in (*self.gateways, *self.workers):
            logs = member.lab.home.glob("daemon.log*")
            paths |= {f"{member.name}.{path.name}": path for path in logs}
        return {name: path.read_text(errors="replace") for name, path in paths.items()}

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
            f"[http]\nport = {port}\ntls = {json.dumps(self._has_tls)}\n"
            f"[lease]\ndefaultTtlMs = {LONGEST_TTL * 1000}\nmaxTtlMs = {LONGEST_TTL * 1000}\n"
            f"[gateway]\nnodeTtlMs = {round(NODE_TTL * 1000)}\n"
            f'store = "{server.url(store, link.port)}"\n'
        )
        gateway = self._daemon(name, lab, version, "--gateway")
        gateway.port, gateway.store_link = port, link
        self.gateways.append(gateway)

    def _pin_gateways(self):
        paths = [gateway.lab.home / "tls-cert.pem" for gateway in self.gateways]
        self.wait_for(lambda: all(path.exists() for path in paths))
        for gateway, path in zip(self.gateways, paths, strict=True):
            gateway.pin = pin_of(ssl.PEM_cert_to_DER_cert(path.read_text()))
        # For agent-device's CLI and the noisy token, which check no pin.
        (trusted := self.records / "gateways.pem").write_text("".join(map(Path.read_text, paths)))
        pins = ",".join(gateway.pin for gateway in self.gateways)
        self.agents_lab.env |= {"SIMLEASE_PIN": pins, "CERTIFICATES": str(trusted)}

    def _add_board_worker(self, name, version, shape):
        devices = [f"{name}d{number + 1}" for number in range(shape.devices_each)]
        for device in devices:
            self._stack.enter_context(echo_port(self.records, device))
        hooks = "".join(
            f"{hook} = 'exec \"$DEVICE\" {hook}'\n" for hook in ("start", "stop", "reset")
        )
        lab = self._lab(Lab)
        disk = self._stack.enter_context(make_disk(lab.home, megabytes=96))
        pools = (
            f"[pools.{agent.PLATFORM}]\ndevices = {devices}\n{hooks}"
            f"tools.use = [{json.dumps(str(_DEVICE))}]\n"
            f"env.DEVICE = {json.dumps(str(_DEVICE))}\n"
            f"env.RECORDS = {json.dumps(str(self.records))}\n"
            f"[warmPool.quarantine]\nretryBackoffMs = {shape.repair_ms}\n"
        )
        if parts.NOISE in shape.parts and not self.workers:
            pools += noise.POOL
        self._add_worker(name, lab, version, pools, devices, disk)

    def _add_browsers(self, shape, seed, urls):
        """On a worker of their own, whose disk is never filled, since Chromium would crash."""
        has_cli = parts.AGENT_DEVICE in shape.parts
        toml = _BROWSERS + (real_agent_device.config() if has_cli else "")
        self._add_worker(BROWSER_WORKER, self._lab(Lab), CURRENT, toml, [], None)
        self._operate(lambda lab: lab.http("GET", "/v1/catalog").body.count(b'"web"'))
        env = {
            "SIMLEASE_URL": urls,
            "MARKER_PAGE": self._stack.enter_context(marker_page()),
            "PYTHONPATH": os.pathsep.join(map(str, [CURRENT.packages, ROOT, ROOT / "tests"])),
        }
        module = f"{__package__}.browser_agent"
        if parts.BROWSERS in shape.parts:
            self._add_agent(module, "browser", CURRENT, seed, [_BROWSER_TTL], **env)
        if has_cli:
            member = self._add_agent(module, "agent_device", CURRENT, seed, [LONGEST_TTL], **env)
            member.is_killable = False  # Its lease would keep a browser for the longest TTL.

    def _add_worker(self, name, lab, version, toml, devices, disk):
        links = self._links_to_gateways()
        pins = f"pin = {[gateway.pin for gateway in self.gateways]}\n" if self._has_tls else ""
        lab.configure(
            f"{toml}[gateway]\nurl = {self._urls('ws', links).split(',')}\n{pins}"
            f'token = "{self._token("worker")}"\nlabel = "{name}"\n[http]\nenabled = false\n'
        )
        worker = self._daemon(name, lab, version)
        worker.devices, worker.links, worker.disk = devices, links, disk
        worker.book = NoteWriter(self.records / f"{name}.notes", name)
        self.workers.append(worker)

    def _add_agent(self, module, style, version, seed, ttls, **env):
        name = f"a{len(self.agents) + 1:02}"
        argv = [version.python, "-m", module, name, style, self.records]
        argv += [f"{seed}/{name}/{{life}}", *ttls]
        self.agents.append(self._member(name, self.agents_lab, version, lambda _: argv, **env))
        return self.agents[-1]

    def _daemon(self, name, lab, version, *flags):
        def argv(version):
            return [version.command, *flags, "daemon", "run"]

        return self._member(name, lab, self._upgrade_from or version, argv)

    def _urls(self, scheme, listeners):
        scheme += "s" * self._has_tls
        return ",".join(f"{scheme}://127.0.0.1:{listener.port}" for listener in listeners)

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
