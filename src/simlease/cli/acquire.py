"""What `lease` and `run` share: the flags that describe a device, and the wait for one."""

from __future__ import annotations

import os
import signal
from argparse import Namespace
from collections.abc import Callable

from simlease.cli import output
from simlease.cli.invocation import Invocation, duration, usage
from simlease.cli.progress import Progress, announce
from simlease.client.calls import Json
from simlease.client.ports import parse_ports, ports_on_wire
from simlease.client.session import LeaseSession
from simlease.contract.errors import SimleaseError
from simlease.system.clocks import elapsed_ms

_CLASSES = ("phone", "tablet", "watch", "tv", "vision", "auto", "desktop")
_QUIET_RELEASE_MS = 4_000


def add_request_flags(call: Invocation) -> None:
    call.add("--platform", help="required: web, or another that `simlease catalog` lists")
    call.add("--device", metavar="MODEL", help="a model that the catalog lists")
    call.add(
        "--class",
        dest="device_class",
        type=str.lower,
        choices=_CLASSES,
        metavar="CLASS",
        help=", ".join(_CLASSES),
    )
    call.add("--os", metavar="RANGE", help="18.1, '>=18 <26' or '18 - 26' (default: the newest)")
    call.add("--image-tag", metavar="TAG", help="an Android system image's tag")
    call.switch("--physical", "ask for an enrolled phone")
    call.add(
        "--ttl",
        type=duration,
        help="how long the lease lasts without a renewal, as in 90s; a bare number is milliseconds",
    )
    call.add("--timeout", type=duration, help="how long to wait for a device (default: no limit)")
    call.switch("--no-wait", "fail instead of joining the queue")
    call.add("--agent-id", metavar="NAME", help="the requester, which holds one lease at a time")
    call.add("--lease-id", metavar="ID", help="choose the lease's id")
    call.add("--label", metavar="TEXT", help="a note to show with the lease")
    call.add(
        "--expose",
        action="append",
        default=[],
        metavar="PORT[:MINE]",
        help="let the device reach this machine's port MINE as localhost:PORT; repeatable",
    )
    call.add("--bind-pid", type=int, metavar="PID", help="release the lease when this process ends")
    call.refuse("--mode", "--allow-download", "--baseline", "--except", "--run", "--meta")


def request_body(args: Namespace, default_requester: str) -> Json:
    if not args.platform:
        raise usage("--platform is required.", "`simlease catalog` lists the platforms.")
    if args.device is not None and args.device_class is not None:
        raise usage("--device and --class cannot go together.", "Pass one of them.")
    body = {
        "platform": args.platform,
        "device": args.device,
        "class": args.device_class,
        "os": args.os,
        "imageTag": args.image_tag,
        "physical": args.physical or None,
        "ttlMs": args.ttl,
        "timeoutMs": args.timeout,
        "noWait": args.no_wait or None,
        "leaseId": args.lease_id,
        "requesterId": default_requester if args.agent_id is None else args.agent_id,
        "label": args.label,
        "expose": ports_on_wire(parse_ports(args.expose)) or None,
    }
    return {key: value for key, value in body.items() if value is not None}


class Interrupted(BaseException):
    """A signal arrived, or the owner process has ended, which counts as SIGHUP."""

    def __init__(self, signum: int) -> None:
        self.exit_code = 128 + signum


def watch_owner(pid: int | None) -> Callable[[], bool]:
    """A test for whether `pid`, or else our parent, has ended."""
    if pid is None:
        parent = os.getppid()
        return lambda: os.getppid() != parent
    from simlease.system.identity import identify

    if (process := identify(pid)) is None:
        raise usage(f"--bind-pid: there is no process {pid}.")
    return lambda: not process.is_alive()


def interrupt_on_signals() -> None:
    """The first signal raises `Interrupted`. A second one ends the process at once."""

    def interrupt(signum: int, _: object) -> None:
        for each in caught:
            signal.signal(each, signal.SIG_DFL)
        raise Interrupted(signum)

    caught = [signal.SIGINT, signal.SIGTERM, *([] if is_under_nohup() else [signal.SIGHUP])]
    for each in caught:
        signal.signal(each, interrupt)


def is_under_nohup() -> bool:
    return signal.getsignal(signal.SIGHUP) == signal.SIG_IGN


def wait_for_grant(session: LeaseSession, owner_is_gone: Callable[[], bool]) -> None:
    """From here on, a signal raises `Interrupted`."""
    interrupt_on_signals()
    progress = Progress()

    def check_owner() -> None:
        if owner_is_gone():
            raise Interrupted(signal.SIGHUP)

    def tick() -> None:
        check_owner()
        progress.redraw()

    try:
        session.acquire(progress.update, tick)
    finally:
        output.erase_live_line()
    check_owner()


def connect_device(session: LeaseSession, *steps: Callable[[], None]) -> bool:
    """Run steps such as `session.expose`. Says so and returns False if the lease was lost."""
    try:
        for step in steps:
            step()
    except SimleaseError as error:
        if (reason := session.client.end_reason(error)) is None:
            raise
        from simlease.client.renewer import loss_notice

        announce(loss_notice(session.grant.lease, reason))
        return False
    return True


def close(session: LeaseSession) -> str | None:
    """`session.close`, with a notice if it is slow and a way out by signal."""
    began, has_warned = elapsed_ms(), False

    def tick() -> None:
        nonlocal has_warned
        if elapsed_ms() - began < _QUIET_RELEASE_MS:
            return
        # `run` blocks its signals, so look for a pending one: its sender does not want to wait.
        if signal.sigpending() & {signal.SIGINT, signal.SIGTERM}:
            raise SimleaseError("REMOTE_UNREACHABLE", "A signal ended the attempts.")
        if not has_warned:
            has_warned = True
            output.notice("Still trying to give the device back.")

    try:
        return session.close(tick)
    except Interrupted:
        return close(session)  # Only once, since the next signal is fatal.
