"""The calls that request a lease, wait for the grant, and cancel or release."""

import os
from collections.abc import Callable
from typing import NamedTuple

from simlease.client.calls import OUTAGES, Backoff, Client, Json, RetryPolicy, Tick, do_nothing
from simlease.client.ports import too_old_to_expose
from simlease.client.request_fields import baseline_variable, group_size, too_old_for
from simlease.client.urls import route
from simlease.contract.errors import SimleaseError

UNREACHABLE = "unreachable"
"""The reason for a loss when the holder could not renew. Every other reason is the worker's."""

_WAITER_OUTAGE_MS = 60_000
_RELEASE_POLICY = RetryPolicy(silence_ms=5_000, outage_ms=3_000)
_REMOTE_RELEASE_MS = 30_000
"""Enough for a gateway to restart, or for a silent uplink to be noticed and dialled again."""

_NEWER_FIELDS = {
    "count": "several devices at once (--count)",
    "and": "several devices at once (--and)",
    "priority": "priorities (--priority)",
    "runId": "runs (--run, SIMLEASE_RUN or SIMLOCK_RUN)",
    "metadata": "metadata (--meta)",
    "requires": "required tags (--requires)",
    "mode": "slim and full modes (--mode)",
    "except": "slim simulators (--except)",
    "allowDownload": "downloads (--allow-download)",
    "options": "options (--option)",
    "record": "recordings (--record)",
    "baseline": "baselines (--baseline, SIMLEASE_BASELINE or SIMLOCK_BASELINE)",
}
_UNKNOWN_FIELD = ("is not a field here", "is a simlock field")
"""How release 0.1.0 refuses a field that it does not know, after the field's name."""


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


def loss_notice(lease: Json, reason: str) -> Json:
    """The notice that `lease` has ended."""
    ids = {"leaseId": lease["id"], "deviceId": lease["deviceId"]}
    return {"event": "lease_lost", **ids, "reason": reason}


class LeaseRequest:
    """One request for a lease or a group. However `wait` ends, `withdraw` undoes it.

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
        self.latest: Json | None = None
        """The request as the daemon last showed it."""
        self.grants: list[Grant] = []
        """Set by `wait`: one for each device, in the order asked for."""
        self._client = client
        self._has_default_ttl = default_ttl_ms is not None and "ttlMs" not in body
        self._body = {**body, "ttlMs": default_ttl_ms} if self._has_default_ttl else dict(body)
        if self._body.get("count") == 1:
            del self._body["count"]  # So that a 0.1.0 daemon can serve it.
        self._given_key = key
        self._key = key or os.urandom(16).hex()
        self._awaits_reply = False
        self._needs_no_release: set[str] = set()

    def wait(self, on_progress: Callable[[Json], None], tick: Tick = do_nothing) -> Grant:
        """Returns the first of `grants`. Until then, `on_progress` gets each change of state."""
        # The daemon enforces the timeout, but cannot during an outage.
        outage_ms = min(_WAITER_OUTAGE_MS, self._body.get("timeoutMs", _WAITER_OUTAGE_MS))
        policy = RetryPolicy(outage_ms=outage_ms, tick=tick, busy_ms=outage_ms)
        try:
            request = self._submit(policy)
            if not _is_settled(request):
                on_progress(request)
                request = self._follow(request, on_progress, policy)
            self.grants = _grants(request, group_size(self._body))
        except SimleaseError as error:
            _name_baseline_variable(error, self._body)
            raise
        return self.grants[0]

    def withdraw(self, tick: Tick = do_nothing) -> None:
        """`give_back`, which raises its first error."""
        for error in self.give_back(tick).values():
            raise error

    def give_back(self, tick: Tick = do_nothing) -> dict[str | None, SimleaseError]:
        """Cancel the request, or release each lease that it was granted.

        Returns the errors by lease id. That of a failed cancel is under None.
        """
        lease = (self.latest or {}).get("lease", {})
        policy = _release_policy(self._client, lease.get("ttlMs"))
        policy = policy._replace(tick=tick, is_holder=True)
        try:
            lease_ids = self._cancel(policy)
        except SimleaseError as error:
            return {None: error}
        errors: dict[str | None, SimleaseError] = {}
        for lease_id in lease_ids:
            if lease_id in self._needs_no_release:
                continue
            try:
                release(self._client, lease_id, policy)
                self.forget(lease_id)
            except SimleaseError as error:
                errors[lease_id] = error
                if error.code in OUTAGES:  # One outage is waited out once, not for each member.
                    policy = policy._replace(outage_ms=0)
        return errors

    def forget(self, lease_id: str) -> None:
        """`give_back` will not release this lease."""
        self._needs_no_release.add(lease_id)

    def _cancel(self, policy: RetryPolicy) -> list[str]:
        """Returns the leases to release, if it is too late to cancel."""
        if self.latest is None and self._awaits_reply:
            self._post(policy)  # The same idempotency key returns the request, if it arrived.
        if (request := self.latest) is None or request["state"] == "cancelled":
            return []
        if request["state"] == "failed":
            # If one member of a group ended before the grant was read, the others are still ours.
            error = request.get("error", {})
            return error.get("leaseIds", []) if error.get("code") == "LEASE_ENDED" else []
        if "lease" in request:
            return [member["lease"]["id"] for member in _members(request)]
        try:
            self._client.call("DELETE", route("/lease-requests/{}", request["id"]), policy=policy)
        except SimleaseError as error:
            if error.code != "REQUEST_NOT_CANCELLABLE":
                raise
            lease_ids = error.details.get("leaseIds") or [error.details.get("leaseId")]
            return [each for each in lease_ids if each]
        return []

    def _submit(self, policy: RetryPolicy) -> Json:
        while True:
            try:
                request = self._post(policy)
                if not (self._given_key and _is_settled(request) and "lease" not in request):
                    return request
                # The key names an earlier request that has ended, and would do so for ever.
                self._given_key = self.latest = None
            except SimleaseError as error:
                if error.code != "BAD_REQUEST" or not self._amend(error):
                    raise
            self._key = self._given_key or os.urandom(16).hex()

    def _amend(self, refusal: SimleaseError) -> bool:
        """Change what was refused, if the caller did not ask for it. Returns whether it did."""
        if self._has_default_ttl and (highest := refusal.details.get("maxTtlMs")):
            self._body["ttlMs"], self._has_default_ttl = highest, False
            return True
        field, _, problem = refusal.message.removeprefix("`").partition("` ")
        if field not in self._body or not problem.startswith(_UNKNOWN_FIELD):
            return False
        if field == "expose":
            raise too_old_to_expose() from None
        if field in _NEWER_FIELDS:
            raise too_old_for(_NEWER_FIELDS[field]) from None
        if field == "holding":
            del self._body["holding"]
        return field == "holding"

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
        self.latest = request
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
                    self.latest = request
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


def _name_baseline_variable(error: SimleaseError, body: Json) -> None:
    """Someone who passed no baseline would not know where it came from."""
    variable = baseline_variable()
    if (
        variable
        and "BASELINE" in error.code
        and os.environ[variable].strip() == body.get("baseline")
    ):
        error.hint = f"{variable} names this baseline. {error.hint or ''}".strip()


def _is_settled(request: Json) -> bool:
    return request["state"] in ("granted", "failed", "cancelled")


def _members(request: Json) -> list[Json]:
    return request.get("members") or [request]


def _grants(request: Json, wanted: int) -> list[Grant]:
    if "lease" in request:
        if len(members := _members(request)) != wanted:
            raise SimleaseError(
                "INTERNAL",
                f"Request {request['id']} asked for {wanted} devices and was granted "
                f"{len(members)}, so none is kept.",
                hint="Upgrade the daemon or gateway to this version of simlease, and ask again.",
            )
        return [
            Grant(m["device"], m.get("environment", {}), m["lease"], m.get("timing", {}))
            for m in members
        ]
    if "error" in request:
        raise SimleaseError.from_wire(request["error"])
    if request["state"] == "granted":
        raise SimleaseError(
            "LEASE_ENDED",
            f"Request {request['id']} was granted, but the lease ended before the grant arrived.",
            hint="Ask again.",
        )
    raise SimleaseError(
        "REQUEST_CANCELLED",
        f"Request {request['id']} was cancelled from elsewhere, as by `simlease cancel`.",
        hint="Ask again if you still need a device.",
        requestId=request["id"],
    )
