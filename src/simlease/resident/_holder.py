"""Looking at the claim's holder, and stopping it, without starting anything."""

import signal
import time
from dataclasses import dataclass
from typing import Literal

from simlease.authority import StorageError as StorageError  # The package exports it.
from simlease.authority import read_claim
from simlease.system.identity import ProcessId

from ._errors import ResidentError
from ._hello import hello
from ._home import Home

_KILL_SECONDS = 10.0
_POLL_SECONDS = 0.005


@dataclass(frozen=True, slots=True)
class Holder:
    """The server that has the claim. When it is `gone`, pid and epoch are the last one's, or 0.

    `starting` has a valid claim and no socket, which is also how the last moments of a stop look.
    `deaf` is alive, but leaves the hello unanswered or has neither a socket nor a valid claim.
    """

    state: Literal["serving", "starting", "stopping", "deaf", "gone"]
    pid: int
    epoch: int
    released: bool = False
    """Whether one that is `gone` handed its claim back, rather than crashing or being fenced."""


@dataclass(frozen=True, slots=True)
class Stopped:
    pid: int
    killed: bool
    """Whether it took SIGKILL."""


def find_holder(home: Home) -> Holder:
    """Takes at most the hello's 500 ms. Raises `StorageError` if the claim cannot be read."""
    answer = hello(home)
    record = read_claim(home.database)
    if record is None:
        return Holder("gone", 0, 0)
    pid, epoch = record.process.pid, record.epoch
    if answer != "serving" and not record.has_holder():
        return Holder("gone", pid, epoch, record.released)
    if answer == "absent":
        return Holder("starting" if record.is_valid() else "deaf", pid, epoch)
    return Holder(answer, pid, epoch)


def stop(home: Home, *, grace: float = 10.0) -> Stopped | None:
    """End the claim's holder and wait until it is gone. Returns None if there is none.

    It gets SIGTERM and SIGCONT, then SIGKILL after `grace` seconds. Only the very process that the
    claim records is signalled. Raises `StorageError` if the claim cannot be read.
    """
    record = read_claim(home.database)
    if record is None or record.released or not record.process.send(signal.SIGTERM):
        return None
    process = record.process
    process.send(signal.SIGCONT)
    if _exits_within(process, grace):
        return Stopped(process.pid, killed=False)
    kill(process)
    return Stopped(process.pid, killed=True)


def kill(process: ProcessId) -> None:
    process.send(signal.SIGKILL)
    if not _exits_within(process, _KILL_SECONDS):
        raise ResidentError(
            f"pid {process.pid} is still there {_KILL_SECONDS:g} s after SIGKILL",
            hint="It is stuck in the kernel. Check for a disk or mount that does not answer.",
        )


def _exits_within(process: ProcessId, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while process.is_alive():
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True
