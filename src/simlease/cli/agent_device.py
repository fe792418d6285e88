"""`agent-device setup` and `agent-device profile`: prepare a worker, and an agent."""

import fcntl
import json
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress

from simlease.cli import acquire, output
from simlease.cli.invocation import Invocation, usage
from simlease.client.calls import SLOW_WORK, Client, Json
from simlease.config.agent_device import (
    AGENT_DEVICE_VERSION,
    PACKAGES,
    check_packages,
    find_node,
    packages_folder,
)
from simlease.config.urls import split_list
from simlease.contract.errors import SimleaseError

# agent-device has no backend for browsers. It accepts `ios-simulator` with any platform.
_BACKENDS = {"ios": "ios-instance", "android": "android-instance", "web": "ios-simulator"}
_SPECS = [f"{name}@{version}" for name, version in PACKAGES.items()]
_NPM_TIMEOUT_S = 900
_NPM_FILES = {"node_modules", "package.json", "package-lock.json"}


def setup(call: Invocation) -> int:
    from simlease.config.load import load_settings

    call.parse(json=True)
    if call.is_gateway:
        raise usage("A gateway needs no agent-device.", "Run this on each worker.")
    home = call.home()
    settings = load_settings(home)[0].agent_device
    node, folder = find_node(home, settings.node), packages_folder(home, settings.packages)
    acquire.interrupt_on_signals()
    try:
        changed = install(node, folder, output.notice)
    except acquire.Interrupted as interrupted:
        return interrupted.exit_code
    if (daemon := call.daemon()).find().state != "gone":
        # `doctor` makes a running daemon look for agent-device again.
        Client(daemon).call("POST", "/doctor", {}, policy=SLOW_WORK)
    if not settings.enabled:
        output.notice("agentDevice.enabled is false, so this worker does not serve agent-device.")
    fields = {"version": AGENT_DEVICE_VERSION, "node": node, "packages": folder}
    call.report(
        {"status": "installed" if changed else "up-to-date", **fields},
        f"agent-device {AGENT_DEVICE_VERSION} is in {folder}. "
        "Next: simlease agent-device profile agent.json --platform web",
    )
    return 0


def install(node: str, folder: str, say: Callable[[str], None]) -> bool:
    """Returns False if the packages were there already. A failure leaves `folder` as it was."""
    folder = os.path.realpath(folder)
    parent = os.path.dirname(folder)
    try:
        os.makedirs(parent, mode=0o700, exist_ok=True)
        lock = os.open(parent, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with suppress(SimleaseError):
                check_packages(folder)
                return False
            say(f"installing {' and '.join(_SPECS)} with npm")
            _replace(node, folder)
            return True
        finally:
            os.close(lock)
    except OSError as error:
        raise SimleaseError(
            "TOOL_FAILED",
            f"Cannot install agent-device in {folder}: {error.strerror}.",
            hint="Mend that, or name another folder in agentDevice.packages.",
        ) from None


def _replace(node: str, folder: str) -> None:
    if not _is_replaceable(folder):
        raise usage(
            f"{folder} holds other things, which set-up would replace.",
            "Name a folder of its own in agentDevice.packages, or run there: "
            f"npm install --ignore-scripts --save-exact {' '.join(_SPECS)}",
        )
    with tempfile.TemporaryDirectory(prefix=".npm-", dir=os.path.dirname(folder)) as staging:
        new = os.path.join(staging, "new")
        os.mkdir(new)
        _run_npm(node, new)
        try:
            check_packages(new)
        except SimleaseError as error:
            raise _npm_failed(f"npm succeeded, but {error.message}") from None
        with suppress(FileNotFoundError):
            os.rename(folder, os.path.join(staging, "old"))
        os.rename(new, folder)


def _is_replaceable(folder: str) -> bool:
    if not os.path.exists(folder) or not (names := set(os.listdir(folder))):
        return True
    try:
        with open(os.path.join(folder, "package.json"), "rb") as file:
            manifest = json.load(file)
        asked = set(manifest.pop("dependencies"))
        return names <= _NPM_FILES and asked <= set(PACKAGES) and not manifest
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        return False


def _run_npm(node: str, prefix: str) -> None:
    path = os.pathsep.join([os.path.dirname(node), *os.get_exec_path()])
    if not (npm := shutil.which("npm", path=path)):
        message = f"There is no npm beside {node} or on PATH."
        raise SimleaseError("CAPABILITY_MISSING", message, hint="Install npm.")
    argv = [npm, "install", "--prefix", prefix, "--ignore-scripts", "--save-exact"]
    argv += ["--no-audit", "--no-fund", "--no-update-notifier", *_SPECS]
    try:
        done = subprocess.run(
            argv,
            cwd=prefix,
            env=os.environ | {"PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_NPM_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise _npm_failed(f"npm did not finish in {_NPM_TIMEOUT_S} s.") from None
    if done.returncode:
        said = " ".join(done.stdout.decode(errors="replace").split())[-1_000:]
        raise _npm_failed(f"npm exited with {done.returncode}: {said}")


def _npm_failed(message: str) -> SimleaseError:
    hint = "Nothing was changed. Run this again once npm works."
    return SimleaseError("TOOL_FAILED", message, hint=hint)


def profile(call: Invocation) -> None:
    call.add("file", metavar="FILE", help="the file to create; it must not exist")
    call.add("--platform", required=True, type=str.lower, choices=tuple(_BACKENDS))
    call.add(
        "--label",
        metavar="TEXT",
        default="agent-device",
        help="names its token and leases",
    )
    args = call.parse(json=True)
    daemon = call.client.call("GET", "/status")["daemon"]
    url, path = _public_url(call.client, daemon), os.path.abspath(args.file)
    # The file is created first, so that no token is made whose secret cannot be saved.
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError as error:
        raise _unwritable(path, error) from None
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            made = call.client.call_once("POST", "/tokens", {"role": "agent", "label": args.label})
            file.write(json.dumps(_profile(url, made, args.platform), indent=2) + "\n")
    except BaseException as failure:
        os.unlink(path)
        if isinstance(failure, OSError):
            raise _unwritable(path, failure) from None
        raise
    token_id = made["token"]["id"]
    advice, commands = _next_steps(call, daemon, url, path, args.platform, token_id)
    if call.shows_table:
        lines = [f"Wrote {path}. Keep it private: it holds the agent token {token_id}.", *advice]
        output.text("\n".join(map(output.printable, [*lines, "", *(f"  {c}" for c in commands)])))
    else:
        output.result({"file": path, "url": url, "tokenId": token_id, "commands": commands})


def _public_url(client: Client, daemon: Json) -> str:
    url = daemon.get("publicUrl") or daemon.get("url")
    if not client.endpoint.is_socket:
        url = client.endpoint.variables["SIMLEASE_URL"]
    elif not url:
        raise usage(
            "agent-device needs the daemon's TCP port, which is off.",
            "Set http.enabled to true and run `simlease daemon restart`; `doctor` may say more.",
        )
    return split_list(url)[0].rstrip("/")


def _profile(url: str, made: Json, platform: str) -> Json:
    return {
        "daemonBaseUrl": f"{url}/v1/agent-device",
        "daemonAuthToken": made["secret"],
        "daemonTransport": "http",
        "leaseProvider": "proxy",
        "leaseBackend": _BACKENDS[platform],
        "platform": platform,
        "sessionIsolation": "tenant",
        "tenant": "simlease",
        "runId": made["token"]["id"],
    }


def _next_steps(
    call: Invocation, daemon: Json, url: str, path: str, platform: str, token_id: str
) -> tuple[list[str], list[str]]:
    advice = []
    commands = [
        # agent-device needs a session name, and agents on one machine must not share one.
        f"export AGENT_DEVICE_SESSION=agent-{token_id[-8:]}",
        shlex.join(["agent-device", "connect", "--remote-config", path]),
        f"agent-device open {'URL' if platform == 'web' else 'APP'}",
        "agent-device close",
    ]
    if daemon.get("pin") and url.startswith("https:"):
        certificate = "tls-cert.pem"
        if call.client.endpoint.is_socket:
            certificate = os.path.join(call.home(), certificate)
        advice.append(
            f"The {daemon['mode']} made its own certificate. "
            "An agent on another machine needs a copy of tls-cert.pem from its home."
        )
        commands.insert(0, f"export NODE_EXTRA_CA_CERTS={shlex.quote(certificate)}")
    return advice, commands


def _unwritable(path: str, error: OSError) -> SimleaseError:
    return usage(f"Cannot write {path}: {error.strerror}.", "Name a new file.")
