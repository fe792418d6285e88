"""The calls that request a lease, wait for the grant, and cancel or release."""

import os
from collections.abc import Callable
from typing import NamedTuple

from simlease.client.calls import Backoff, Client, Json, RetryPolicy, Tick, do_nothing
from simlease.client.urls import route
from simlease.contract.errors import SimleaseError

UNREACHABLE = "unreachable"
"""The reason for a loss when the holder could not renew. Every other reason is the worker's."""

_WAITER_OUTAGE_MS = 60_000
_RELEASE_POLICY = RetryPolicy(silence_ms=5_000, outage_ms=3_000)
_REMOTE_RELEASE_MS = 30_000
"""Enough for a gateway to restart, or for a silent uplink to be noticed and dialled again."""


class Grant(NamedTuple):
    device: Json
    environment: dict[str, str]
    lease: Json
    timing: Json

    def variables(self) -> dict[str, str]:
        """What a command needs in its environment to use the device."""
        address = self.device.get("address")
        return {
            **self.environment,
            "SIMLEASE_LEASE_ID": self.lease["id"],
            "SIMLEASE_DEVICE": self.device["driverDeviceId"],
            **({"SIMLEASE_DEVICE_ADDRESS": address} if address else {}),
            "SIMLEASE_FENCE": str(self.lease["fence"]),
        }


class LeaseRequest:
    """One request for a lease. However `wait` ends, `withdraw` undoes it.

    `default_ttl_ms` is used if `body` has no TTL, and is lowered to the daemon's `maxTtlMs`.
    """

    def __init__(
        self,
        client: Client,
        body: Json,
        *,
        default_ttl_ms: int | None = None,
        key: str | None = None,
    ) -> None:
        self._client = client
        self._has_default_ttl = default_ttl_ms is not None and "ttlMs" not in body
        self._body = {**body, "ttlMs": default_ttl_ms} if self._has_default_ttl else body
        self._given_key = key
        self._key = key or os.urandom(16).hex()
        self._awaits_reply = False
        self._request: Json | None = None

    def wait(self, on_progress: Callable[[Json], None], tick: Tick = do_nothing) -> Grant:
        """`on_progress` gets the request each time it changes before it is granted or fails."""
        # The daemon enforces the timeout, but cannot during an outage.
        outage_ms = min(_WAITER_OUTAGE_MS, self._body.get("timeoutMs", _WAITER_OUTAGE_MS))
        policy = RetryPolicy(outage_ms=outage_ms, tick=tick, busy_ms=outage_ms)
        request = self._submit(policy)
        if not _is_settled(request):
            on_progress(request)
            request = self._follow(request, on_progress, policy)
        return _grant(request)

    def withdraw(self, tick: Tick = do_nothing) -> None:
        """Cancel the request, or release the lease that it was granted."""
        lease = (self._request or {}).get("lease", {})
        policy = _release_policy(self._client, lease.get("ttlMs"))
        policy = policy._replace(tick=tick, is_holder=True)
        if self._request is None and self._awaits_reply:
            self._post(policy)  # The same idempotency key returns the request, if it arrived.
        if self._request is None or self._request["state"] in ("failed", "cancelled"):
            return
        try:
            path = route("/lease-requests/{}", self._request["id"])
            if "lease" not in self._request:
                self._client.call("DELETE", path, policy=policy)
                return
            lease_id = self._request["lease"]["id"]
        except SimleaseError as error:
            if error.code != "REQUEST_NOT_CANCELLABLE":
                raise
            lease_id = error.details.get("leaseId")
        if lease_id:
            release(self._client, lease_id, policy)

    def _submit(self, policy: RetryPolicy) -> Json:
        try:
            return self._post(policy)
        except SimleaseError as error:
            highest = error.details.get("maxTtlMs")
            if not (self._has_default_ttl and error.code == "BAD_REQUEST" and highest):
                raise
        self._body = {**self._body, "ttlMs": highest}
        self._key = self._given_key or os.urandom(16).hex()
        return self._post(policy)

    def _post(self, policy: RetryPolicy) -> Json:
        def on_send() -> None:
            self._awaits_reply = True

        try:
            request: Json = self._client.call(
                "POST",
                "/lease-requests",
                self._body,
                headers={"Idempotency-Key": self._key},
                policy=policy,
                on_send=on_send,
            )["request"]
        except SimleaseError:
            self._awaits_reply = False  # Refused or unreachable: a repeat would fail too.
            raise
        self._request = request
        return request

    def _follow(
        self, request: Json, on_progress: Callable[[Json], None], policy: RetryPolicy
    ) -> Json:
        path = route("/lease-requests/{}/events", request["id"])
        backoff = Backoff(self._client, policy)
        with self._client.follow(path, policy, backoff.wait_or_raise) as frames:
            for name, request in frames:
                if name:
                    backoff.reset()
                    self._request = request
                    if _is_settled(request):
                        break
                    on_progress(request)
        return request


def release(client: Client, lease_id: str, policy: RetryPolicy | None = None) -> None:
    """Raises LEASE_ENDED if something else had ended the lease."""
    client.call(
        "DELETE",
        route("/leases/{}", lease_id),
        policy=policy or _release_policy(client, None),
        already_done=lambda error: error.details.get("reason") == "released",
    )


def _release_policy(client: Client, ttl_ms: int | None) -> RetryPolicy:
    if client.endpoint.is_local:
        return _RELEASE_POLICY
    # After a TTL the worker has freed the device by itself.
    useful_ms = max(ttl_ms or _REMOTE_RELEASE_MS, _RELEASE_POLICY.outage_ms)
    return _RELEASE_POLICY._replace(outage_ms=min(useful_ms, _REMOTE_RELEASE_MS))


def _is_settled(request: Json) -> bool:
    return request["state"] in ("granted", "failed", "cancelled")


def _grant(request: Json) -> Grant:
    if "lease" in request:
        environment, timing = request.get("environment", {}), request.get("timing", {})
        return Grant(request["device"], environment, request["lease"], timing)
    if "error" in request:
        raise SimleaseError.from_wire(request["error"])
    if request["state"] == "granted":
        raise SimleaseError(
            "LEASE_ENDED",
            f"Request {request['id']} was granted, but the lease ended before the grant arrived.",
            hint="Ask again.",
        )
    raise SimleaseError(
        "REQUEST_CANCELLED", f"Request {request['id']} was cancelled.", hint="Ask again."
    )
