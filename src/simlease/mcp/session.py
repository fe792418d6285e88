"""The one lease or group that an agent holds through this server. Every call here blocks."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from simlease.client.calls import Client, Json, RetryPolicy
from simlease.client.choose import default_requester
from simlease.client.endpoint import Endpoint
from simlease.client.held_lease import HeldLease
from simlease.client.http import SLICE_SECONDS
from simlease.client.request import release
from simlease.client.session import LeaseSession
from simlease.client.urls import route
from simlease.client.wording import MAX_HOLD
from simlease.contract.errors import SimleaseError
from simlease.mcp.call import Call
from simlease.mcp.inputs import LeaseSimulator
from simlease.mcp.pending import PendingRequest

_log = logging.getLogger(__name__)


class McpSession:
    def __init__(
        self, endpoint: Endpoint, on_notice: Callable[[Json], None], keep_ms: int = 60_000
    ) -> None:
        """`keep_ms` is how long a request keeps its place, or its device, between two calls."""
        self._keep_ms = keep_ms
        self._pending: PendingRequest | None = None
        self._pending_input: LeaseSimulator | None = None
        self._pending_lock = threading.Lock()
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
        with self._pending_lock:
            pending = self._pending
            if (
                pending
                and not pending.is_over
                and pending.caller
                and not pending.caller.is_cancelled
            ):
                raise SimleaseError(
                    "REQUESTER_ALREADY_LEASED",
                    "An earlier call is still waiting for a device.",
                    hint="Wait for its answer, or cancel it.",
                )
            if not (pending and self._continues(pending, wanted) and pending.attach(call)):
                if pending:
                    pending.drop()
                acquire = partial(self._acquire, wanted, body)
                pending = PendingRequest(acquire, self._keep_ms, self._on_notice)
                pending.attach(call)
                self._pending, self._pending_input = pending, wanted
        return pending.wait(call)

    def status(self, call: Call) -> Json:
        def read(member: HeldLease) -> Json:
            with self.using(member.lease_id):
                path, policy = route("/leases/{}", member.lease_id), RetryPolicy(tick=call.tick)
                record = member.client.call("GET", path, policy=policy)["lease"]
                return member.with_local_address(record)

        try:
            lease = self._held()
            records = [read(member) for member in lease.members]
            return {"held": True, **records[0], **({"members": records} if lease.is_group else {})}
        except SimleaseError as error:
            if error.code not in ("NO_LEASE", "LEASE_ENDED"):
                raise
        if (pending := self._pending) and pending.is_waiting:
            pending.keep_waiting()
            return {"held": False, "waiting": pending.describe()}
        return {"held": False}

    def release(self, call: Call, lease_id: str) -> Json:
        released: Json = {"leaseId": lease_id, "released": True}
        pending = self._pending
        if pending and not pending.is_over and pending.describe().get("requestId") == lease_id:
            pending.drop()
            if lease := self._lease:  # The agent has used it, so `drop` left it.
                self._abandon(lease)
        elif (lease := self._lease) and lease.member(lease_id) and not lease.loss:
            with self._locked(call):
                self._release(lease)
            if lease.is_group:
                released["leaseIds"] = [member.lease_id for member in lease.members]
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
        return released

    @contextmanager
    def using(self, lease_id: str | None) -> Iterator[HeldLease]:
        """The member of that id, or else the first."""
        lease = self._held()
        if (member := lease.member(lease_id) if lease_id else lease.members[0]) is None:
            ids = ", ".join(each.lease_id for each in lease.members)
            raise SimleaseError(
                "NO_LEASE", f"You do not hold lease {lease_id}.", hint=f"You hold {ids}."
            )
        try:
            yield member
        except SimleaseError as error:
            member.renewer.lose_if_ended(error)
            raise

    def close(self) -> None:
        """Leave the queue, or release."""
        self._is_closed = True
        if waiting := self._waiting_call:
            waiting.cancel()
        with self._lock:
            lease, self._lease = self._lease, None
            if lease and lease.loss:
                self._release_the_rest(lease)
            elif lease:
                lease.close()

    def _continues(self, pending: PendingRequest, wanted: LeaseSimulator) -> bool:
        if pending.is_granted and (self._lease is None or self._lease.loss):
            return False
        return self._pending_input is not None and wanted.asks_the_same(self._pending_input)

    def _acquire(self, wanted: LeaseSimulator, body: Json, call: Call) -> Json:
        with self._locked(call):
            if (lease := self._lease) and not lease.loss:
                if wanted.idempotency_key and wanted == self._wanted:
                    return _describe_grants(lease)
                ids = [member.lease_id for member in lease.members]
                raise SimleaseError(
                    "REQUESTER_ALREADY_LEASED",
                    f"You already hold lease {', '.join(ids)}.",
                    hint="Use that device, or call release_device first. "
                    "For several devices, ask for all at once with `count` or `and`.",
                    leaseId=ids[0],
                    existingLeaseId=ids[0],
                )
            if lease:
                self._release_the_rest(lease)
            key = wanted.idempotency_key or None
            new = LeaseSession(self.client(), body, _log.warning, idempotency_key=key)
            self._waiting_call = call
            try:
                if self._is_closed:
                    call.cancel()
                call.tick()
                new.acquire(call.report, call.tick, self._on_warning)
                new.expose(call.tick, self._on_port_error)
                new.open_tunnels(call.tick, self._on_tunnel_error)
                new.start(partial(self._on_lease_notice, new))
                self._lease, self._wanted = new, wanted
            except BaseException:
                with suppress(SimleaseError):  # Without renewals it expires anyway.
                    new.release()
                raise
            finally:
                self._waiting_call = None
            call.undo = partial(self._abandon, new)
            return _describe_grants(new)

    def _held(self) -> LeaseSession:
        lease = self._lease
        if lease and not lease.loss:
            if self._pending:
                self._pending.keep_device()
            return lease
        message = "You hold no device."
        if lease and lease.loss:
            reason = lease.loss.get("reason", "unknown")
            message = f"Lease {lease.loss['leaseId']} was lost ({reason})."
            message += f" {MAX_HOLD}" if reason == "max-hold" else ""
        raise SimleaseError("NO_LEASE", message, hint="Call lease_device.")

    def _abandon(self, lease: LeaseSession) -> None:
        with self._lock, suppress(SimleaseError):
            if self._lease is lease and not lease.loss:
                self._release(lease)

    def _release(self, lease: LeaseSession) -> None:
        if self._lease is lease:
            self._lease = None
        lease.release()

    def _release_the_rest(self, lease: LeaseSession) -> None:
        """After a loss. Call it with the lock held; a second call finds nothing left to do."""
        lease.forget_lost()
        lease.close()

    def _on_lease_notice(self, lease: LeaseSession, notice: Json) -> None:
        def clean_up() -> None:
            with self._lock:
                self._release_the_rest(lease)

        if "address" in notice and (member := lease.member(notice["leaseId"])):
            notice = member.with_local_address(notice)
        if notice is lease.loss:
            if lease.size > 1:
                notice = notice | {"message": "Your other devices are released too."}
            # `close` and the next `lease` do the same, so nothing has to wait for this thread.
            threading.Thread(target=clean_up, daemon=True).start()
        self._on_notice(notice)

    def _on_warning(self, event: str, sentence: str) -> None:
        self._on_notice({"event": event, "message": sentence})

    def _on_tunnel_error(self, member: HeldLease, error: SimleaseError) -> None:
        notice = {"event": "tunnel_failed", "leaseId": member.lease_id, "cause": error.message}
        self._on_notice(notice)

    def _on_port_error(self, member: HeldLease, error: SimleaseError) -> None:
        notice = {"event": "exposed_port_failed", "leaseId": member.lease_id, "cause": str(error)}
        self._on_notice(notice)

    @contextmanager
    def _locked(self, call: Call) -> Iterator[None]:
        while not self._lock.acquire(timeout=SLICE_SECONDS):
            call.tick()
        try:
            yield
        finally:
            self._lock.release()


def _describe_grants(lease: LeaseSession) -> Json:
    grants = [_describe_grant(member) for member in lease.members]
    return grants[0] | ({"members": grants} if lease.is_group else {})


def _describe_grant(lease: HeldLease) -> Json:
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
