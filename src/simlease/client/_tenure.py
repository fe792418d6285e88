"""One lease inside a Python program, from the request to the release. Every call blocks."""

from __future__ import annotations

import atexit
import binascii
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from subprocess import CompletedProcess

from simlease.client.afar import variables_afar
from simlease.client.asking import HELD_TTL_MS, Ask, Grant
from simlease.client.calls import SLOW_WORK, Client, Json, Outage, Patience, Tick, route
from simlease.client.files import LeaseFiles
from simlease.client.holding import UNREACHABLE, Holder
from simlease.client.inherited import describe_differences
from simlease.client.tunnel import tunnel_to
from simlease.contract.errors import SimleaseError

_OUTPUT_BYTES = 256 << 20

log = logging.getLogger("simlease")


class LeaseLost(SimleaseError):
    """The lease ended before its block did, so the device may be someone else's."""

    @property
    def reason(self) -> str:
        """Such as `expired`, `released`, or `unreachable` after a TTL with no renewal."""
        return str(self.details["reason"])


class Tenure:
    """However `open` ends, `close` undoes it. A `tick` may raise to end the call that it is in."""

    grant: Grant
    variables: dict[str, str]
    _holder: Holder

    def __init__(self, client: Client, body: Json) -> None:
        self.lost: LeaseLost | None = None
        self._client = client
        self._ask = Ask(client, body, default_ttl_ms=HELD_TTL_MS)
        self._platform = body["platform"]
        self._threads = ExitStack()
        self._is_held = self._is_closed = False
        self._pid = os.getpid()

    def open(self, tick: Tick) -> None:
        # For a block that is never left, as in an event loop that was abandoned.
        atexit.register(self.close)
        try:
            self.grant = self._ask.wait(_log_progress, tick)
        finally:
            if notice := describe_differences(self._client.endpoint, self._platform):
                log.warning("%s", notice)
        self._holder = Holder(self._client, self.grant.lease, self._on_notice)
        self._threads.enter_context(self._holder)
        self._is_held = True
        self.variables = self.grant.variables()
        if not self._ask.is_local:
            afar = variables_afar(self.grant, self._open_tunnel(tick))
            self.variables = {name: value for name, value in afar.items() if value is not None}

    def close(self) -> None:
        """Cancel or release. Afterwards `lost` says whether the lease lasted until now."""
        # A forked child unwinds its parent's blocks, but the lease is still the parent's.
        if os.getpid() != self._pid:
            return
        self._is_closed = True
        self._threads.close()
        was_in_time = self._is_held and self._holder.is_within_ttl
        try:
            self._ask.withdraw()
        except SimleaseError as error:
            reason = self._ending(error)
            if reason is None:
                log.warning("Could not give the device back; it will be freed in time. %s", error)
            # Within the TTL, a lease can only have expired while its release was on the way.
            if self._is_held and not (was_in_time and reason in (None, "expired")):
                self.lost = self.lost or self._loss(reason or UNREACHABLE)
        atexit.unregister(self.close)

    def raise_if_lost(self) -> None:
        if self.lost:
            # A copy, since one exception raised in many places would mix up their tracebacks.
            raise LeaseLost.from_wire(self.lost.to_wire()) from None

    def check(self, tick: Tick) -> None:
        # A renewal, because only the worker answers that, and only the worker knows.
        with self._using(tick) as patience:
            self._holder.renew(patience)

    def screenshot(self, tick: Tick) -> bytes:
        with self._using(tick) as patience:
            patience = patience._replace(silence_ms=SLOW_WORK.silence_ms)
            path, outage = self._route("screenshot"), Outage(self._client, patience)
            while True:
                try:
                    with self._client.open("GET", path, patience=patience) as reply:
                        return reply.read()
                except SimleaseError as error:
                    outage.ride_out(error)

    def upload(self, path: str, tick: Tick) -> str:
        self.check(tick)
        if not os.path.exists(path):
            raise SimleaseError("USAGE", f"There is no file or folder {path!r}.")
        if self._ask.is_local:
            return os.path.abspath(path)
        name = f"upload-{os.urandom(6).hex()}/{os.path.basename(os.path.abspath(path))}"
        with self._using(tick):
            LeaseFiles(self._client, self.grant.lease["id"]).upload(path, name)
        return name

    def execute(
        self, tool: str, args: Sequence[str | os.PathLike[str]], tick: Tick
    ) -> CompletedProcess[bytes]:
        body: Json = {"tool": tool, "args": [os.fspath(arg) for arg in args]}
        if self._ask.is_local:
            with suppress(FileNotFoundError):  # From a deleted folder no relative path can work.
                body["cwd"] = os.getcwd()
        # A tool cannot be started twice, so an outage is waited out beforehand.
        self.check(tick)
        with self._using(tick) as patience:
            done = self._collect(body, patience)
        if done.returncode != 0:
            self.check(tick)  # The end of a lease kills its tools.
        return done

    def _collect(self, body: Json, patience: Patience) -> CompletedProcess[bytes]:
        out, err = bytearray(), bytearray()
        frames = self._client.frames("POST", self._route("exec"), body, patience=patience)
        with closing(frames):
            for name, data in frames:
                if name == "exit":
                    argv = [body["tool"], *body["args"]]
                    return CompletedProcess(argv, data["exitCode"], bytes(out), bytes(err))
                patience.tick()
                if name == "output":
                    decode = binascii.a2b_base64 if data.get("encoding") == "base64" else str.encode
                    (err if data["stream"] == "stderr" else out).extend(decode(data["chunk"]))
                if len(out) + len(err) > _OUTPUT_BYTES:
                    raise SimleaseError(
                        "TOO_LARGE",
                        f"The tool was stopped after printing {_OUTPUT_BYTES >> 20} MiB.",
                        hint="`simlease exec` streams any amount.",
                    )
        raise self._client.endpoint.unreachable("it closed the connection before the tool ended")

    def _open_tunnel(self, tick: Tick) -> int | None:
        with self._using(tick) as patience:
            tunnel = tunnel_to(self._client, self.grant, _log_trouble, patience.tick)
        return self._threads.enter_context(tunnel).port if tunnel else None

    @contextmanager
    def _using(self, tick: Tick) -> Iterator[Patience]:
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
            # The holder gives up after one TTL, which ends the wait through the tick.
            yield Patience(outage_ms=2 * self.grant.lease["ttlMs"], tick=while_held, is_holder=True)
        except LeaseLost:
            raise
        except SimleaseError as error:
            if reason := self._ending(error):
                self._holder.lose(reason)
            self.raise_if_lost()
            raise

    def _ending(self, error: SimleaseError) -> str | None:
        # A gateway may not have heard from the worker yet. A local daemon is the worker.
        if error.code == "LEASE_ENDED" or (error.code == "UNKNOWN_LEASE" and self._ask.is_local):
            return error.details.get("reason") or "unknown"
        return None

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

    def _route(self, action: str) -> str:
        return route(f"/leases/{{}}/{action}", self.grant.lease["id"])


def _log_progress(request: Json) -> None:
    log.info("Waiting for a device: %s", request.get("reason") or request["state"])


def _log_trouble(error: SimleaseError) -> None:
    log.warning("A connection through the tunnel failed. %s", error.message)
