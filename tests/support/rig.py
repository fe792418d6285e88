"""Scripted devices and holders that write what they do, in order, to one file.

A running command or a blocked hook writes a line every 20 ms, so the file shows any overlap.
"""

import http.client
import json

from support.boards import process_in
from support.waiting import until

from simlease.system.identity import identify

CONNECTION_ERRORS = (OSError, http.client.HTTPException)

_HOOK = """
echo "begin $1 $SIMLEASE_DEVICE" >> record
for name in $1 $1-$SIMLEASE_DEVICE; do
    if [ -e fail-$name ]; then echo "the relay is stuck" >&2; exit 7; fi
done
if rm block-$1 2>/dev/null; then
    trap '' TERM
    echo $$ > blocked
    for _ in $(seq 3000); do [ -e go ] && break; echo "blocked $1" >> record; sleep 0.02; done
fi
case $1 in
    create) mkdir "made/$SIMLEASE_DEVICE" ;;
    destroy) rm -rf "made/$SIMLEASE_DEVICE" ;;
esac
echo "end $1 $SIMLEASE_DEVICE" >> record
"""

_BUSY = """
[ "$2" = stubborn ] && trap '' TERM
cd "$(dirname "$0")"
echo $$ > "$1.pid"
for _ in $(seq 3000); do [ -e "$1.done" ] && exit; echo "$1" >> record; sleep 0.02; done
exit 1
"""


class Rig:
    """The pool `board`: a fixed list of `devices`, or up to `created` that hooks make."""

    def __init__(self, lab, toml="", *, devices=("b1",), created=0):
        self.lab = lab
        (lab.home / "made").mkdir()
        lab.script("hook", _HOOK)
        self.busy = lab.script("busy", _BUSY)
        hooks = ["start", "reset", "stop", *(["create", "destroy"] if created else [])]
        lines = [
            "[pools.board]",
            f"max = {created}" if created else f"devices = {list(devices)}",
            *(f"{hook} = 'exec ./hook {hook}'" for hook in hooks),
            "tools.busy = ['./busy']",
            toml,
        ]
        lab.configure("\n".join(lines))

    @property
    def record(self):
        return self.lab.lines("record")

    @property
    def made(self):
        return sorted(path.name for path in (self.lab.home / "made").iterdir())

    def after(self, line):
        """What was recorded after the first `line`."""
        record = self.record
        return record[record.index(line) + 1 :]

    def touch(self, name):
        (self.lab.home / name).touch()

    def remove(self, name):
        (self.lab.home / name).unlink()

    def process(self, name):
        """The process that wrote its pid to the file `name`, once it has."""
        return process_in(self.lab.home / name)

    def run(self, name, *flags, stubborn=False, **options):
        """A `simlease run` whose command records `name` until the file NAME.done is there."""
        command = [self.busy, name, *(["stubborn"] if stubborn else [])]
        flags = "--platform", "board", "--agent-id", name, *flags
        return self.lab.spawn("run", *flags, "--", *command, **options)

    def visit(self, name):
        """A `simlease run` whose command records `name` and its device, once."""
        command = f'echo "{name} $SIMLEASE_DEVICE" >> {self.lab.home}/record'
        flags = "--platform", "board", "--agent-id", name
        return self.lab.spawn("run", *flags, "--", "sh", "-c", command)

    def take(self, name, *flags):
        return self.lab.lease("board", "--agent-id", name, *flags)["lease"]


def lease_of(lab, lease_id):
    return lab.http("GET", f"/v1/leases/{lease_id}").json["lease"]


def end_reason(lab, lease_id):
    """Why the lease ended, or None while it is live."""
    reply = lab.http("GET", f"/v1/leases/{lease_id}")
    return None if reply.status == 200 else reply.error["reason"]


def waiters(lab):
    return [request["requesterId"] for request in lab.status()["waiting"]]


def until_waiting(lab, *names):
    until(lambda: waiters(lab) == list(names))


def states(lab):
    return [device["state"] for device in lab.status()["devices"]]


def findings(lab):
    report = json.loads(lab.cli("doctor", "--json").stdout)
    return {finding["kind"]: finding["message"] for finding in report["findings"]}


def complaints(lab):
    """The lines of the daemon's log above the info level."""
    return [line for line in lab.lines("daemon.log") if '"level": "info"' not in line]


def others(lab):
    """Every process of the lab but the daemon."""
    daemon = lab.daemon.pid
    return list(filter(None, (identify(p.pid) for p in lab.processes() if p.pid != daemon)))
