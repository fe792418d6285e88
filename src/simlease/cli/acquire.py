"""What `lease` and `run` share: the wait for devices, signals, and giving them back."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable

from simlease.cli import output
from simlease.cli.invocation import usage
from simlease.cli.progress import Progress, announce
from simlease.client.calls import Json
from simlease.client.session import LeaseSession
from simlease.contract.errors import EXIT_LEASE_LOST, SimleaseError
from simlease.system.clocks import elapsed_ms

_QUIET_RELEASE_MS = 4_000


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
    progress = Progress(session.size)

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
    for member in session.members:
        if reason := member.grant.device.get("modeReason"):
            name = member.grant.device["driverDeviceId"]
            output.notice(f"{name} is full, not slim: {reason.rstrip('.')}.")


def connect_devices(session: LeaseSession, *steps: Callable[[], None]) -> bool:
    """Run steps such as `session.expose`. Says so and returns False if a lease was lost."""
    try:
        for step in steps:
            step()
    except SimleaseError:
        if session.loss is None:
            raise
        announce(session.loss)
        return False
    return True


def release_the_rest(session: LeaseSession) -> int:
    """After one lease was lost. Returns the exit code."""
    session.forget_lost()
    close(session)
    return EXIT_LEASE_LOST


def close(session: LeaseSession) -> Json | None:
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
