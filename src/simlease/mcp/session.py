"""The one lease that an agent holds through this server. Everything here blocks its thread."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from simlease.client.calls import Client, Json, RetryPolicy
from simlease.client.choose import default_requester
from simlease.client.endpoint import Endpoint
from simlease.client.http import SLICE_SECONDS
from simlease.client.request import release
from simlease.client.session import LeaseSession
from simlease.client.urls import route
from simlease.contract.errors import SimleaseError
from simlease.mcp.call import Call
from simlease.mcp.inputs import LeaseSimulator

_log = logging.getLogger(__name__)


class McpSession:
    def __init__(self, endpoint: Endpoint, on_notice: Callable[[Json], None]) -> None:
        self._endpoint = endpoint
        self._on_notice = on_notice
        requester = default_requester()
        self._requester = f"mcp:{requester}" if requester == str(os.getpid()) else requester
        self._lease: LeaseSession | None = None
        self._wanted: LeaseSimulator | None = None
        """The input of the call that got `_lease`."""
        self._lock = threading.Lock()
        """Held while a lease is acquired or released."""
        self._waiting_call: Call | None = None
        self._is_closed = False

    def client(self) -> Client:
        """A new client starts a stopped daemon, as a new command would. A lease's never does."""
        return Client(self._endpoint)

    def lease(self, call: Call, wanted: LeaseSimulator) -> Json:
        body = wanted.body() | {"requesterId": self._requester}
        with self._locked(call):
            if (lease := self._lease) and not lease.lost:
                if wanted.idempotency_key and wanted == self._wanted:
                    return _describe_grant(lease)
                raise SimleaseError(
                    "REQUESTER_ALREADY_LEASED",
                    f"You already hold lease {lease.lease_id}.",
                    hint="Use that device, or call release_simulator first.",
                    leaseId=lease.lease_id,
                )
            key = wanted.idempotency_key or None
            new = LeaseSession(self.client(), body, _log.warning, idempotency_key=key)
            self._waiting_call = call
            try:
                if self._is_closed:
                    call.cancel()
                call.tick()
                new.acquire(call.report, call.tick)
                new.expose(call.tick, partial(self._on_port_error, new))
                new.open_tunnel(call.tick, partial(self._on_tunnel_error, new))
                new.start(partial(self._on_lease_notice, new))
                self._lease, self._wanted = new, wanted
            except BaseException:
                with suppress(SimleaseError):  # Without renewals it expires anyway.
                    new.release()
                raise
            finally:
                self._waiting_call = None
            call.undo = partial(self._abandon, new)
            return _describe_grant(new)

    def status(self, call: Call) -> Json:
        try:
            with self.using() as lease:
                path, policy = route("/leases/{}", lease.lease_id), RetryPolicy(tick=call.tick)
                record = lease.client.call("GET", path, policy=policy)["lease"]
                return {"held": True, **lease.with_local_address(record)}
        except SimleaseError as error:
            if error.code not in ("NO_LEASE", "LEASE_ENDED"):
                raise
        return {"held": False}

    def release(self, call: Call, lease_id: str) -> Json:
        if (lease := self._lease) and lease.lease_id == lease_id and not lease.lost:
            with self._locked(call):
                self._release(lease)
        else:
            # Agents share a socket or a token, so the daemon would let one end another's lease.
            client = self.client()
            record = client.call("GET", route("/leases/{}", lease_id))["lease"]
            if record["requesterId"] != self._requester:
                raise SimleaseError(
                    "FORBIDDEN",
                    f"Lease {lease_id} is not yours.",
                    hint="lease_status shows the one that you hold.",
                )
            release(client, lease_id)
        return {"leaseId": lease_id, "released": True}

    @contextmanager
    def using(self) -> Iterator[LeaseSession]:
        lease = self._lease
        if lease is None or lease.lost:
            lost = f"Lease {lease.lease_id} was lost ({lease.lost})." if lease else None
            raise SimleaseError(
                "NO_LEASE", lost or "You hold no device.", hint="Call lease_simulator."
            )
        try:
            yield lease
        except SimleaseError as error:
            lease.renewer.lose_if_ended(error)
            raise

    def close(self) -> None:
        """Leave the queue, or release."""
        self._is_closed = True
        if waiting := self._waiting_call:
            waiting.cancel()
        with self._lock:
            if (lease := self._lease) and not lease.lost:
                self._lease = None
                lease.close()

    def _abandon(self, lease: LeaseSession) -> None:
        with self._lock, suppress(SimleaseError):
            if self._lease is lease and not lease.lost:
                self._release(lease)

    def _release(self, lease: LeaseSession) -> None:
        if self._lease is lease:
            self._lease = None
        lease.release()

    def _on_lease_notice(self, lease: LeaseSession, notice: Json) -> None:
        self._on_notice(lease.with_local_address(notice) if "address" in notice else notice)
        if notice["event"] == "lease_lost":
            lease.stop()

    def _on_tunnel_error(self, lease: LeaseSession, error: SimleaseError) -> None:
        notice = {"event": "tunnel_failed", "leaseId": lease.lease_id, "cause": error.message}
        self._on_notice(notice)

    def _on_port_error(self, lease: LeaseSession, error: SimleaseError) -> None:
        notice = {"event": "exposed_port_failed", "leaseId": lease.lease_id, "cause": str(error)}
        self._on_notice(notice)

    @contextmanager
    def _locked(self, call: Call) -> Iterator[None]:
        while not self._lock.acquire(timeout=SLICE_SECONDS):
            call.tick()
            if (waiting := self._waiting_call) and not waiting.is_cancelled:
                raise SimleaseError(
                    "REQUESTER_ALREADY_LEASED",
                    "An earlier lease_simulator call is still waiting.",
                    hint="Wait for its answer, or cancel it.",
                )
        try:
            yield
        finally:
            self._lock.release()


def _describe_grant(lease: LeaseSession) -> Json:
    """The grant, with its addresses and variables as they are on this machine."""
    grant = lease.grant
    if not lease.client.endpoint.is_local:
        grant = grant._replace(
            device=lease.with_local_address(grant.device),
            lease=lease.with_local_address(grant.lease),
            environment={
                k: v for k, v in lease.variables().items() if v and k in grant.environment
            },
        )
    return grant._replace(environment=grant.environment | lease.port_variables)._asdict()
