"""`daemon start`, `run`, `restart`, `stop`, `status` and `logs`. Only the first three start one."""

import argparse
import json
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

from simlease.cli import output
from simlease.cli.invocation import Invocation, port_number, usage
from simlease.client.calls import Client, Json, RetryPolicy
from simlease.client.inherited import inherited_by
from simlease.client.local import resident_home
from simlease.contract.errors import SimleaseError

_LOG_LINES = 100
_LOG_TAIL_BYTES = 1 << 20
_LOG_POLL_SECONDS = 0.2


def run(call: Invocation) -> int:
    from simlease.client.daemon_variables import ON_DEMAND
    from simlease.system.pid1 import fork_if_pid_1
    from simlease.system.process_settings import drop_starters_settings, reset_signals

    with _saving_listen_flags(call, offer_json=False):
        pass
    reset_signals()
    # Loading takes a while, and SIGHUP would end the process until the daemon handles it.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    if ON_DEMAND in os.environ:
        drop_starters_settings()
    fork_if_pid_1()
    if call.is_gateway:
        call.daemon().prepare()
    return call.serve(call.home(), call.is_gateway)


def start(call: Invocation) -> None:
    with _saving_listen_flags(call, offer_json=True):
        client = Client(call.daemon(), on_version=call.check_version)
        daemon = client.call("GET", "/status")["daemon"]
    call.report({"status": "running", "pid": daemon["pid"]}, _running(daemon))


def restart(call: Invocation) -> None:
    from simlease.cli.service import installed_manager, restart_service
    from simlease.config.load import load_settings

    call.parse(json=True)
    endpoint = call.daemon()
    load_settings(call.home())  # Bad settings must fail before the daemon is stopped.
    if manager := installed_manager(call.home()):
        restart_service(manager, endpoint)
    elif not (inherited_by(endpoint) or {}).get("onDemand", True):
        # Stopping it would end a container, and a supervisor would lose track of its successor.
        raise usage(
            "This daemon was started with `daemon run`, so what runs it must restart it.",
            "Restart it there. To replace it with one in the background, run "
            f"`{endpoint.cli} daemon stop && {endpoint.cli} daemon start`.",
        )
    else:
        endpoint.stop()
    daemon = Client(endpoint).call("GET", "/status")["daemon"]
    call.report({"status": "running", "pid": daemon["pid"]}, _running(daemon))


def stop(call: Invocation) -> None:
    call.parse(json=True)
    if (stopped := call.daemon().stop()) is None:
        call.report({"status": "not-running"}, "The daemon is not running.")
        return
    how = "did not respond and was killed" if stopped.killed else "has stopped"
    call.report(
        {"status": "stopped", "pid": stopped.pid, "killed": stopped.killed},
        f"The daemon (pid {stopped.pid}) {how}. Devices and leases are kept, "
        "except agent-device's leases, which end.",
    )


def status(call: Invocation) -> None:
    call.parse(json=True)
    endpoint = call.daemon()
    holder = endpoint.find()
    if holder.state == "serving":
        client = Client(endpoint, on_version=call.check_version, may_start_daemon=False)
        state = client.call("GET", "/status", policy=RetryPolicy(10_000, outage_ms=0))
        if inherited := inherited_by(endpoint):
            state["inherited"] = inherited
        call.report({"status": "running", **state}, _running(state["daemon"]))
    elif holder.state == "gone":
        call.report({"status": "not-running"}, "The daemon is not running.")
    elif holder.state == "deaf":
        call.report(
            {"status": "unresponsive", "pid": holder.pid},
            f"The daemon (pid {holder.pid}) does not respond. "
            f"`{endpoint.cli} daemon start` replaces it.",
        )
    else:
        sentence = f"The daemon (pid {holder.pid}) is {holder.state}."
        call.report({"status": holder.state, "pid": holder.pid}, sentence)


def logs(call: Invocation) -> None:
    call.switch("--follow", "keep printing new lines")
    args = call.parse(json=True)
    batches = _read_log(resident_home(call.home()).log)
    lines = next(batches)[-_LOG_LINES:]
    while True:
        if call.wants_json and (lines or not args.follow):
            output.result({"logs": "\n".join(lines)})
        elif lines:
            shown = map(_format_log_line, lines) if output.is_terminal(output.STDOUT) else lines
            output.text("\n".join(shown))
        if not args.follow:
            return
        if not (lines := next(batches)):
            time.sleep(_LOG_POLL_SECONDS)


def _format_log_line(line: str) -> str:
    try:
        entry = json.loads(line)
        first = f"{entry['time']} {entry['level'].upper()} {entry['message']}"
        lines = [first, *entry.get("traceback", "").splitlines()]
    except (ValueError, KeyError, TypeError, AttributeError):
        lines = [line]
    return "\n".join(map(output.printable, lines))


@contextmanager
def _saving_listen_flags(call: Invocation, *, offer_json: bool) -> Iterator[None]:
    """Saves --listen and --plain-http in config.toml, unless the block fails."""
    call.add("--listen", type=_host_and_port, metavar="HOST:PORT", help="listen here, from now on")
    args = call.parse(json=offer_json)
    if args.listen is None:
        if args.plain_http:
            raise usage("--plain-http goes with --listen.", "Or set http.tls to false.")
        yield
        return
    from simlease.config.edit import UNSET, set_keys

    host, port = args.listen
    changes = [("http.enabled", UNSET), ("http.host", host), ("http.port", str(port))]
    changes += [("http.tls", "false")] if args.plain_http else []
    url = None
    if was_running := call.daemon().answers():
        url = Client(call.daemon()).call("GET", "/status")["daemon"].get("url")
    with set_keys(call.home(), changes) as changed:
        yield
    if was_running and (changed or not url or (port and not url.endswith(f":{port}"))):
        output.notice(
            f"The daemon was running already. For --listen to hold, run `{call.restart}`."
        )


def _host_and_port(text: str) -> tuple[str, int]:
    from simlease.config.urls import parse_url

    port = text.rpartition(":")[2]
    try:
        url = parse_url(f"http://{text}")
        if url.prefix or not port.isdigit() or ":" not in text or url.host == "null":
            raise ValueError
    except ValueError:
        fault = f"{text[:60]!r} is not HOST:PORT, as in 0.0.0.0:4700"
        raise argparse.ArgumentTypeError(fault) from None
    return url.host, port_number(port)


def _running(daemon: Json) -> str:
    url = f", {daemon.get('publicUrl', daemon['url'])}" if daemon.get("url") else ""
    return f"The daemon is running (simlease {daemon['version']}, pid {daemon['pid']}{url})."


def _read_log(path: str) -> Iterator[list[str]]:
    """Yields the log's last lines, then each time the new ones. It follows a rotation."""
    inode, offset = None, 0
    while True:
        data = b""
        try:
            with open(path, "rb") as log:
                stat = os.fstat(log.fileno())
                if inode is None:
                    offset = max(0, stat.st_size - _LOG_TAIL_BYTES)
                elif stat.st_ino != inode or stat.st_size < offset:
                    offset = 0
                inode = stat.st_ino
                log.seek(offset)
                data = log.read(_LOG_TAIL_BYTES)
        except FileNotFoundError:
            pass
        except OSError as error:
            raise SimleaseError("INTERNAL", f"Cannot read {path}: {error.strerror}.") from None
        whole = data.rfind(b"\n") + 1 or (len(data) if len(data) == _LOG_TAIL_BYTES else 0)
        offset += whole
        yield [line.decode(errors="replace") for line in data[:whole].splitlines()]
