"""Writes `0.1.0/state/` by running real daemons and killing them. See docs/releases.md.

It needs a Linux user who may make namespaces, PostgreSQL and MinIO.
"""

import contextlib
import os
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
from http.client import HTTPException

from release.homes import RECORDED_BOOT, STATE, save_home, save_store, write_json
from release.surface import RELEASE
from support.fleet import GatewayLab
from support.lab import Lab
from support.stores import SERVERS
from support.waiting import until

import simlease

_HOST = "recorded-host"
_LISTS = ("leases", "devices", "tokens", "events")
_LEASES = '[lease]\ndefaultTtlMs = "1h"\nabandonAfterMs = "1h"\nrequestRetentionMs = "1h"\n'
_POOLS = """
[pools.board]
devices = ["b1"]
reset = "echo $SIMLEASE_DEVICE >> resets"
tools.sh = ["sh", "-c"]

[pools.box]
max = 1
create = "echo COLOUR=green > $SIMLEASE_OUTPUT"
start = "echo $SIMLEASE_DEVICE >> starts; sleep 600 > /dev/null 2>&1 &"
tools.sh = ["sh", "-c"]
"""


def main():
    assert simlease.__version__ == RELEASE.name, f"this is simlease {simlease.__version__}"
    if sys.argv[1:] != ["--inside"]:
        again = [sys.executable, "-m", __spec__.name, "--inside"]
        os.execvp("unshare", ["unshare", "--uts", "--mount", *again])
    _hide_this_machine()
    shutil.rmtree(STATE, ignore_errors=True)
    _record_worker(STATE / "worker")
    _record_fleet(STATE / "fleet")
    for kind, server_class in SERVERS.items():
        with server_class() as server:
            name = server.fresh()
            _record_fleet(STATE / f"fleet_{kind}", (kind, server.url(name), name))
    for path in STATE.rglob("*.*"):
        assert tempfile.gettempdir() not in path.read_text(), f"{path} names a temporary folder"


def _hide_this_machine():
    """Daemons store the host's name and its boot id, so these namespaces get their own."""
    socket.sethostname(_HOST)
    with tempfile.NamedTemporaryFile("w") as file:
        print(RECORDED_BOOT, file=file, flush=True)
        os.chmod(file.name, 0o444)
        subprocess.run(
            ["mount", "--bind", file.name, "/proc/sys/kernel/random/boot_id"], check=True
        )


def _record_worker(folder):
    with contextlib.closing(Lab()) as worker:
        worker.configure(_LEASES + _POOLS)
        _start_after_a_fence(worker)
        expected = _use(worker)
        worker.crash()
        save_home(worker.home, folder / "worker", {})
        write_json(folder / "expected.json", expected)


def _record_fleet(folder, store=None):
    with contextlib.ExitStack() as stack:
        gateway, worker, spare = (
            stack.enter_context(contextlib.closing(lab())) for lab in (GatewayLab, Lab, Lab)
        )
        settings = f'store = "{store[1]}"\nnodeTtlMs = 2000' if store else ""
        gateway.configure(f"{_LEASES}[gateway]\n{settings}\n")
        _start_after_a_fence(gateway)
        url = gateway.url
        _join(gateway, spare, "spare", '[pools.kiosk]\ndevices = ["k1"]\n')
        assert gateway.http("POST", "/v1/workers/spare/drain").status == 200
        spare.crash()
        _join(gateway, worker, "main", _LEASES + _POOLS)
        expected = _use(gateway)
        workers = gateway.http("GET", "/v1/workers").json["workers"]
        expected["workers"] = [{key: w[key] for key in ("id", "label", "drained")} for w in workers]
        gateway.crash()
        worker.crash()
        save_home(gateway.home, folder / "gateway", {"STORE": settings} if store else {})
        save_home(worker.home, folder / "worker", {"GATEWAY": url})
        if store:
            save_store(*store, folder)
        write_json(folder / "expected.json", expected)


def _start_after_a_fence(lab):
    """A daemon that cannot write fences itself, and counts that in `self-fences.v1`."""
    daemon = _start(lab).daemon
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (1, 1))
    with contextlib.suppress(OSError, HTTPException):
        lab.http("POST", "/v1/tokens", {"role": "viewer", "label": "never acknowledged"})
    until(lambda: not daemon.is_alive())
    assert (lab.home / "self-fences.v1").stat().st_size == 1
    _start(lab)


def _start(lab):
    lab.start()
    until(lambda: lab.http("GET", "/v1/readyz").status == 200)
    return lab


def _join(gateway, worker, label, toml):
    joining = f'url = "{gateway.url}"\ntoken = "{gateway.token("worker")}"\nlabel = "{label}"'
    # Where agent-device is missing, the worker reports its own path to the gateway.
    worker.configure(f"{toml}\n[agentDevice]\nenabled = false\n[gateway]\n{joining}\n")
    worker.start()
    until(lambda: any(w["label"] == label and w["platforms"] for w in gateway.status()["workers"]))


def _use(lab):
    """Leave leases, waiters and tokens in every state, and return what the daemon says of them."""
    secrets = {role: lab.token(role) for role in ("agent", "viewer", "operator")}
    revoked = lab.http("POST", "/v1/tokens", {"role": "agent", "label": "revoked"}).json
    assert lab.http("DELETE", f"/v1/tokens/{revoked['token']['id']}").status == 200

    def ask(requester, platform, **more):
        body = {"platform": platform, "requesterId": requester, **more}
        headers = {"Idempotency-Key": f"key-{requester}"}
        reply = lab.http(
            "POST", "/v1/lease-requests", body, token=secrets["agent"], headers=headers
        )
        return reply.json["request"]["id"]

    def lease(requester, platform, **more):
        path = f"/v1/lease-requests/{ask(requester, platform, **more)}?wait=5"
        return until(lambda: lab.http("GET", path).json["request"].get("lease"))["id"]

    ended = {"released": lease("released", "board")}
    path = f"/v1/leases/{ended['released']}"
    assert lab.http("DELETE", path, token=secrets["agent"]).status == 202
    ended["expired"] = lease("expired", "board", ttlMs=1000)
    live = {
        "board": lease("ana", "board", leaseId="job-1"),
        "box": lease("bo", "box", label="Büro"),
    }
    assert lab.http("PUT", "/v1/leases/job-1/files/notes.txt", b"kept").status == 201
    assert lab.http("POST", "/v1/leases/job-1/renew", {}).status == 200
    # Neither the names nor, most likely, the ids are in the order of arrival.
    waiters = [ask(requester, "board") for requester in ("ed", "cy", "flo", "di")]
    cancelled = ask("gus", "board")
    assert lab.http("DELETE", f"/v1/lease-requests/{cancelled}").status == 204
    return {
        "secrets": secrets,
        "revoked_secret": revoked["secret"],
        "live": live,
        "ended": ended,
        "waiters": waiters,
        "cancelled": cancelled,
        **{name: lab.http("GET", f"/v1/{name}").json[name] for name in _LISTS},
    }


if __name__ == "__main__":
    main()
