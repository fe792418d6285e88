"""A running daemon needs no file of its installation, which may be removed or upgraded."""

import ast
import json
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest
from support.api import take
from support.fleet import Fleet

import simlease

# Once the file `removed` exists, this notes and fails every import and every read of Python's or
# a package's files. Unlike removing a copy of the environment, it covers the standard library too.
REMOVABLE = """
import os, sys
import simlease
home = os.environ["HOME"]
installed = (sys.prefix, sys.base_prefix, os.path.dirname(simlease.__file__))

def refuse(name, error):
    if os.path.exists(home + "/removed"):
        with open(home + "/needed", "a") as needed:
            print(name, file=needed)
        raise error(name)

def watch(event, arguments):
    if event == "open" and str(arguments[0]).startswith(installed):
        refuse(arguments[0], FileNotFoundError)
    elif event == "import":
        refuse(arguments[0], ModuleNotFoundError)
        with open(home + "/imported", "a") as imported:
            print(arguments[0], file=imported)

if "run" in sys.orig_argv:
    sys.addaudithook(watch)
"""
EVERY_DRIVER = """
[pools.board]
devices = ["b1"]
start = "true"
reset = "true"
tools.sh = ["sh", "-c"]
[web]
executable = "/nonexistent"
[ios]
enabled = true
[android]
enabled = true
sdk = "/nonexistent"
"""
READS = "status catalog leases lease-requests devices workers tokens stats events openapi.json"
ENCODINGS = ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")

# Modules whose functions import something that a running daemon may lack, and why that is safe.
SAFE_LATE_IMPORTS = {
    "simlease.authority._open": "It runs at start.",
    "simlease.daemon.tls": "It runs at start, and later only if it did then.",
    "simlease.drivers.loading": "It runs at start, and later only if the files are the same.",
    "simlease.system.identity": "Its imports are for macOS, where they are preloaded.",
}
ONLY_FOR_CLIENTS = (
    "simlease.__main__",
    "simlease.cli",
    "simlease.client",
    "simlease.resident._client",
    "simlease.resident._spawn",
)


@pytest.fixture(scope="module")
def daemons(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "sitecustomize.py").write_text(REMOVABLE)
    fleet = Fleet()
    try:
        fleet.gateway.env["PYTHONPATH"] = str(folder)
        worker = fleet.start().worker("w", EVERY_DRIVER, env={"PYTHONPATH": str(folder)})
        for lab in (worker, fleet.gateway):
            (lab.root / "removed").touch()
        yield {"worker": worker, "gateway": fleet.gateway}
    finally:
        fleet.close()


@pytest.mark.parametrize("kind", ["worker", "gateway"])
def test_every_kind_of_call_works_after_the_installation_is_gone(daemons, kind):
    lab = daemons[kind]
    token = lab.token("agent")
    lease = f"/v1/leases/{take(lab, token)['id']}"
    calls = [("GET", f"/v1/{name}") for name in READS.split()]
    calls += [("GET", path) for path in ("/metrics", "/", "/console/main.js", "/v1/readyz")]
    calls += [("POST", f"{lease}/renew", "{}".encode(encoding)) for encoding in ENCODINGS]
    calls += [
        ("PUT", f"{lease}/files/a/%C3%A9", b"x"),
        ("GET", f"{lease}/files/a/%C3%A9"),
        ("GET", f"{lease}/files"),
        ("DELETE", f"{lease}/files/a"),
        ("POST", f"{lease}/exec", {"tool": "sh", "args": ["printf '\\377'"]}),
        ("DELETE", lease),
        ("POST", "/v1/doctor", {}),
        ("POST", "/v1/cleanup", {}),
    ]
    assert [call for call in calls if lab.http(*call).status >= 300] == []
    assert lab.http("POST", "/v1/lease-requests", {"platform": "board", "ttl": 1}).status == 400
    assert lab.http("POST", "/v1/lease-requests", {"platform": "bored"}).status == 422
    assert lab.http("GET", "/nowhere", headers={"Host": "bücher.test".encode()}).status == 404
    rpc = {"jsonrpc": "2.0", "method": "agent_device.command", "params": {"command": "devices"}}
    assert lab.http("POST", "/v1/agent-device/rpc", json.dumps(rpc), token=token).status == 200
    for each in daemons.values():
        assert not (needed := each.root / "needed").exists(), needed.read_text()


def test_no_function_of_the_daemon_imports_what_was_not_loaded_at_start(daemons):
    """This covers the code that the calls above do not reach."""
    source = Path(simlease.__file__).parent.parent
    for lab in daemons.values():
        loaded = {*(lab.root / "imported").read_text().split(), *sys.builtin_module_names, "os"}
        late = {
            (module, needed)
            for module in loaded - SAFE_LATE_IMPORTS.keys()
            if module.startswith("simlease.") and not module.startswith(ONLY_FOR_CLIENTS)
            for needed in imports_in_functions(source, module)
            if needed not in loaded
        }
        assert late == set()


def imports_in_functions(source, module):
    path = source / f"{module.replace('.', '/')}.py"
    tree = ast.parse(path.read_text() if path.exists() else "")
    for function in ast.walk(tree):
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
            for node in ast.walk(function):
                if isinstance(node, ast.Import):
                    yield from (alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom):
                    name = "." * node.level + (node.module or "")
                    yield resolve_name(name, module.rpartition(".")[0])
