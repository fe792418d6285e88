"""A stand-in for Node and agent-device, whose daemons record what they receive.

    stand_in = StandIn(lab.root / "agent-device")
    lab.configure(stand_in.config + android_sdk.config())

A request's `key` is its command (`snapshot`), its method (`lease.heartbeat`) or its path.
"""

import contextlib
import json
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from simlease.config.agent_device import PACKAGES, Installation

PROGRAM = Path(__file__).parents[1] / "stand_ins" / "agent_device_daemon.py"

# Under libfaketime Python's `time.sleep` fails, and `subprocess.run` calls it if a child's output
# ends before the child does. So there, the output is held open a little longer.
_NODE = """#!/bin/sh
case $1 in
    --version) echo v24.0.0; [ -z "$FAKETIME" ] || LD_PRELOAD= sleep 0.5 & ;;
    {daemon}) exec {command} ;;
    *) echo "Cannot find module $1" >&2; exit 1 ;;
esac
"""


@dataclass
class Received:
    pid: int
    method: str
    path: str
    headers: dict
    rpc: dict | None
    authorized: bool

    @property
    def params(self):
        return self.rpc["params"] if self.rpc else {}

    @property
    def key(self):
        if self.rpc is None:
            return self.path
        return self.params.get("command") or self.rpc["method"].partition(".")[2]


class StandIn:
    def __init__(self, folder):
        self.folder = Path(folder)
        for name, version in PACKAGES.items():
            package = self.folder / "node_modules" / name
            package.mkdir(parents=True)
            (package / "package.json").write_text(json.dumps({"name": name, "version": version}))
        node = self.folder / "node"
        daemon = Path(Installation(str(node), str(self.folder)).daemon)
        daemon.parent.mkdir(parents=True)
        daemon.touch()
        command = shlex.join([sys.executable, "-SE", str(PROGRAM), str(self.folder)])
        node.write_text(_NODE.format(daemon=shlex.quote(str(daemon)), command=command))
        node.chmod(0o755)
        self.config = f'[agentDevice]\nnode = "{node}"\npackages = "{self.folder}"\n'
        self.reset()

    def reset(self):
        """Forget every script, and every request so far."""
        self._write({})
        self.forget()

    def forget(self):
        (self.folder / "requests").write_bytes(b"")

    def received(self, key=None):
        requests = [Received(**request) for request in self._read("requests")]
        return [request for request in requests if key in (None, request.key)]

    def keys(self):
        return [request.key for request in self.received()]

    def daemons(self):
        """Every daemon that was ever started: its `pid`, `httpPort`, `token` and `environment`."""
        return self._read("daemons")

    def script(self, key, **how):
        """Set how every daemon answers this command or method. No options restores the default.

        progress: messages to stream first. block: wait until the key is scripted anew.
        flood: stream progress until then, as fast as it is read. plain: never stream.
        error: the `error.data` to fail with. data: more fields. artifact: its size in bytes.
        """
        self._write(self._scripts | {key: how})

    @contextlib.contextmanager
    def blocking(self, key, **how):
        self.script(key, block=True, **how)
        try:
            yield
        finally:
            self.script(key)

    def _write(self, scripts):
        self._scripts = scripts
        (self.folder / "script.draft").write_text(json.dumps(scripts))
        (self.folder / "script.draft").replace(self.folder / "script")

    def _read(self, name):
        path = self.folder / name
        whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in whole_lines]
