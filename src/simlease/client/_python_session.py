"""What the Python API adds to a `LeaseSession`: `LeaseLost`, logging, and calls on the device."""

from __future__ import annotations

import atexit
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from subprocess import CompletedProcess

from simlease.client.calls import Client, Json, RetryPolicy, Tick
from simlease.client.device_calls import run_tool, take_screenshot
from simlease.client.files import LeaseFiles
from simlease.client.request import Grant
from simlease.client.session import LeaseSession
from simlease.contract.errors import SimleaseError

_OUTPUT_BYTES = 256 << 20

log = logging.getLogger("simlease")


class LeaseLost(SimleaseError):
    """The lease ended before its block did, so the device may be someone else's."""

    @property
    def reason(self) -> str:
        """Such as `expired`, `released`, or `unreachable` after a TTL with no renewal."""
        return str(self.details["reason"])


class PythonSession:
    """However `open` ends, `close` undoes it. A `tick` may raise to end the call that it is in."""

    grant: Grant
    variables: dict[str, str]

    def __init__(self, client: Client, body: Json) -> None:
        self.lost: LeaseLost | None = None
        self._client = client
        self._session = LeaseSession(client, body, log.warning)
        self._is_closed = False
        self._pid = os.getpid()

    def open(self, tick: Tick) -> None:
        # For a block that is never left, as in an event loop that was abandoned.
        atexit.register(self.close)
        self._session.acquire(_log_progress, tick)
        self.grant = self._session.grant
        self._session.start(self._on_notice)
        with self._using(tick) as policy:
            self._session.expose(policy.tick)
            self._session.open_tunnel(policy.tick)
        self.variables = self._session.variables()

    def close(self) -> None:
        """Cancel or release. Afterwards `lost` says whether the lease lasted until now."""
        # A forked child unwinds its parent's blocks, but the lease is still the parent's.
        if os.getpid() != self._pid:
            return
        self._is_closed = True
        if reason := self._session.close():
            self.lost = self.lost or self._loss(reason)
        atexit.unregister(self.close)

    def raise_if_lost(self) -> None:
        if self.lost:
            # A copy, since one exception raised in many places would mix up their tracebacks.
            raise LeaseLost.from_wire(self.lost.to_wire()) from None

    def check(self, tick: Tick) -> None:
        # A renewal always reaches the worker, whereas a gateway answers a read from its index.
        with self._using(tick) as policy:
            self._session.renewer.renew(policy)

    def screenshot(self, tick: Tick) -> bytes:
        with self._using(tick) as policy:
            return self._client.retry(
                lambda: take_screenshot(self._client, self._session.lease_id, policy), policy
            )

    def upload(self, path: str, tick: Tick) -> str:
        self.check(tick)
        if not os.path.exists(path):
            raise SimleaseError("USAGE", f"There is no file or folder {path!r}.")
        if self._client.endpoint.is_local:
            return os.path.abspath(path)
        name = f"upload-{os.urandom(6).hex()}/{os.path.basename(os.path.abspath(path))}"
        with self._using(tick) as policy:
            LeaseFiles(self._client, self.grant.lease["id"], policy).upload(path, name)
        return name

    def execute(
        self, tool: str, args: Sequence[str | os.PathLike[str]], tick: Tick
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
        self.check(tick)
        with self._using(tick) as policy:
            code = run_tool(self._client, self._session.lease_id, body, collect, policy)
        if code != 0:
            self.check(tick)  # The end of a lease kills its tools.
        return CompletedProcess([tool, *words], code, bytes(out), bytes(err))

    @contextmanager
    def _using(self, tick: Tick) -> Iterator[RetryPolicy]:
        """Around a call about the lease, so that the lease's end comes out as `LeaseLost`."""

        def while_held() -> None:
            tick()
            self.raise_if_lost()
            if self._is_closed:
                raise SimleaseError(
                    "USAGE",
                    f"Lease {self.grant.lease['id']} was given back when its block ended.",
                    hint="Use the device inside the `with` block.",
                )

        while_held()
        try:
            # The renewer gives up after one TTL, which ends the wait through the tick.
            yield RetryPolicy(
                outage_ms=2 * self.grant.lease["ttlMs"], tick=while_held, is_holder=True
            )
        except LeaseLost:
            raise
        except SimleaseError as error:
            self._session.renewer.lose_if_ended(error)
            self.raise_if_lost()
            raise

    def _on_notice(self, notice: Json) -> None:
        if notice["event"] == "lease_lost":
            self.lost = self._loss(notice.get("reason") or "unknown", notice.get("cause", ""))
        elif notice["event"] == "renewal_refused":
            log.warning("Lease %s could not be renewed. %s", notice["leaseId"], notice["cause"])
        else:
            log.info("Lease %s: %s", self.grant.lease["id"], notice["event"])

    def _loss(self, reason: str, cause: str = "") -> LeaseLost:
        lease_id, name = self.grant.lease["id"], self.grant.device["driverDeviceId"]
        return LeaseLost(
            "LEASE_ENDED",
            f"Lease {lease_id} on {name} was lost ({reason}). {cause}".strip(),
            hint="Stop using the device, and ask for a new lease.",
            leaseId=lease_id,
            reason=reason,
        )


def _log_progress(request: Json) -> None:
    log.info("Waiting for a device: %s", request.get("reason") or request["state"])
