"""What the Python API adds to a `LeaseSession`: `LeaseLost`, logging, and calls on the device."""

from __future__ import annotations

import atexit
import logging
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from subprocess import CompletedProcess

from simlease.client.calls import Client, Json, RetryPolicy, Tick, holder_policy
from simlease.client.device_calls import run_tool, take_screenshot
from simlease.client.files import LeaseFiles
from simlease.client.held_lease import HeldLease
from simlease.client.session import LeaseSession
from simlease.client.wording import (
    CONTROL_NOTICES,
    MAX_HOLD,
    describe_control,
    describe_hold_ending,
    describe_progress,
)
from simlease.contract.errors import SimleaseError

_OUTPUT_BYTES = 256 << 20

_HOW_TO_GROUP = "In Python that is simlease.leases(count=...), and in pytest the `devices` fixture."

log = logging.getLogger("simlease")

_enclosing: ContextVar[tuple[PythonSession, ...]] = ContextVar("simlease", default=())
"""The blocks that this thread or task is inside. Some may have been left since."""
_on_main_thread: list[PythonSession] = []
"""Its `with` blocks, which a new thread does not inherit though the main one usually awaits it."""


class LeaseLost(SimleaseError):
    """The lease ended before its block did, so the device may be someone else's."""

    @property
    def reason(self) -> str:
        """Such as `expired`, `released`, or `unreachable` after a TTL with no renewal."""
        return str(self.details["reason"])


class PythonSession:
    """However `open` ends, `close` undoes it. A `tick` may raise to end the call that it is in."""

    def __init__(self, client: Client, body: Json, *, is_async: bool) -> None:
        """Call it on the thread or in the task that enters the block."""
        self.lost: LeaseLost | None = None
        self._client = client
        self._is_closed = False
        self._pid = os.getpid()
        self._session = LeaseSession(client, body, log.warning, holding=self._held_meanwhile())
        _enclosing.set((*_still_open(_enclosing.get()), self))
        if not is_async and threading.current_thread() is threading.main_thread():
            _on_main_thread[:] = [*_still_open(_on_main_thread), self]

    @property
    def members(self) -> list[HeldLease]:
        return self._session.members

    def open(self, tick: Tick) -> None:
        # For a block that is never left, as in an event loop that was abandoned.
        atexit.register(self.close)
        self._session.acquire(_log_progress, tick, _log_warning)
        self._session.start(self._on_notice)
        with self._using(None, tick) as policy:
            self._session.expose(policy.tick)
            self._session.open_tunnels(policy.tick)

    def close(self) -> None:
        """Cancel or release. Afterwards `lost` says whether every lease lasted until now."""
        # A forked child unwinds its parent's blocks, but the lease is still the parent's.
        if os.getpid() != self._pid:
            return
        self._is_closed = True
        if loss := self._session.close():
            self.lost = self.lost or self._loss(loss)
        atexit.unregister(self.close)

    def raise_if_lost(self) -> None:
        if self.lost:
            # A copy, since one exception raised in many places would mix up their tracebacks.
            raise LeaseLost.from_wire(self.lost.to_wire()) from None

    def check(self, member: HeldLease, tick: Tick) -> None:
        # A renewal always reaches the worker, whereas a gateway answers a read from its index.
        with self._using(member, tick) as policy:
            member.renewer.renew(policy)

    def screenshot(self, member: HeldLease, tick: Tick) -> bytes:
        with self._using(member, tick) as policy:
            return self._client.retry(
                lambda: take_screenshot(self._client, member.lease_id, policy), policy
            )

    def upload(self, member: HeldLease, path: str, tick: Tick) -> str:
        self.check(member, tick)
        if not os.path.exists(path):
            raise SimleaseError("USAGE", f"There is no file or folder {path!r}.")
        if self._client.endpoint.is_local:
            return os.path.abspath(path)
        name = f"upload-{os.urandom(6).hex()}/{os.path.basename(os.path.abspath(path))}"
        with self._using(member, tick) as policy:
            LeaseFiles(self._client, member.lease_id, policy).upload(path, name)
        return name

    def execute(
        self, member: HeldLease, tool: str, args: Sequence[str | os.PathLike[str]], tick: Tick
    ) -> CompletedProcess[bytes]:
        words = [os.fspath(arg) for arg in args]
        body = {"tool": tool, "args": words}
        out, err = bytearray(), bytearray()

        def collect(stream: str, chunk: bytes) -> None:
            (err if stream == "stderr" else out).extend(chunk)
            if len(out) + len(err) > _OUTPUT_BYTES:
                raise SimleaseError(
                    "TOO_LARGE",
                    f"The tool was stopped after printing {_OUTPUT_BYTES >> 20} MiB.",
                    hint="`simlease exec` streams any amount.",
                )

        # A tool cannot be started twice, so an outage is waited out beforehand.
        self.check(member, tick)
        with self._using(member, tick) as policy:
            code = run_tool(self._client, member.lease_id, body, collect, policy)
        if code != 0:
            self.check(member, tick)  # The end of a lease kills its tools.
        return CompletedProcess([tool, *words], code, bytes(out), bytes(err))

    def _held_meanwhile(self) -> list[str]:
        """The leases that stay held while this block waits.

        Those of other tasks and threads do not count: they go on, so waiting for them is no
        deadlock.
        """
        return [
            member.lease_id
            for block in dict.fromkeys(_still_open([*_enclosing.get(), *_on_main_thread]))
            if block._client.endpoint.variables == self._client.endpoint.variables
            for member in block.members
        ]

    @contextmanager
    def _using(self, member: HeldLease | None, tick: Tick) -> Iterator[RetryPolicy]:
        """Around a call about a lease, so that the end of any member comes out as `LeaseLost`.

        `member` is None for a step of the whole session, which records a loss by itself.
        """
        lease = (member or self.members[0]).grant.lease

        def while_held() -> None:
            tick()
            self.raise_if_lost()
            if self._is_closed:
                raise SimleaseError(
                    "USAGE",
                    f"Lease {lease['id']} was given back when its block ended.",
                    hint="Use the device inside the `with` block.",
                )

        while_held()
        try:
            # The renewer gives up after one TTL, which ends the wait through the tick.
            yield holder_policy(lease, while_held)
        except LeaseLost:
            raise
        except SimleaseError as error:
            if member:
                member.renewer.lose_if_ended(error)
            self.raise_if_lost()
            raise

    def _on_notice(self, notice: Json) -> None:
        if notice["event"] == "lease_lost":
            self.lost = self.lost or self._loss(notice)
        elif notice["event"] == "hold_ending":
            _log_warning("hold_ending", describe_hold_ending(notice))
        elif notice["event"] in CONTROL_NOTICES:
            log.warning("%s", describe_control(notice))
        elif notice["event"] == "renewal_refused":
            log.warning("Lease %s could not be renewed. %s", notice["leaseId"], notice["cause"])
        else:
            log.info("Lease %s: %s", notice["leaseId"], notice["event"])

    def _loss(self, notice: Json) -> LeaseLost:
        member = self._session.member(notice["leaseId"]) or self.members[0]
        name, reason = member.grant.device["driverDeviceId"], notice.get("reason") or "unknown"
        cause = MAX_HOLD if reason == "max-hold" else notice.get("cause", "")
        hint = "Stop using the device, and ask for a new lease."
        return LeaseLost(
            "LEASE_ENDED",
            f"Lease {member.lease_id} on {name} was lost ({reason}). {cause}".strip(),
            hint=hint if len(self.members) == 1 else "Leave the block, and ask for a new group.",
            leaseId=member.lease_id,
            reason=reason,
        )


def _still_open(blocks: Sequence[PythonSession]) -> list[PythonSession]:
    return [block for block in blocks if not block._is_closed]


def _log_progress(request: Json) -> None:
    log.info("Request %s is %s", request["id"], describe_progress(request))


def _log_warning(kind: str, sentence: str) -> None:
    """The pytest plugin prints a record with `simlease_warning` at once, past its capture."""
    text = f"{sentence} {_HOW_TO_GROUP}" if kind == "deadlock" else sentence
    log.warning("%s", text, extra={"simlease_warning": kind})
