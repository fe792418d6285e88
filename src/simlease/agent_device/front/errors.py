"""Failures, with agent-device's error codes and in its reply formats."""

import re
from typing import Any

from simlease.api.body import BodyError
from simlease.config.agent_device import AGENT_DEVICE_VERSION
from simlease.contract.errors import presentable

_NOT_AVAILABLE = "agent-device is not available on this simlease: "
_RPC_FAILED = -32000
_CODES = {
    "UNAUTHENTICATED": "UNAUTHORIZED",
    "FORBIDDEN": "UNAUTHORIZED",
    "BAD_REQUEST": "INVALID_ARGS",
    "TOO_LARGE": "INVALID_ARGS",
    "NO_DRIVER": "DEVICE_NOT_FOUND",
    "UNKNOWN_MODEL": "DEVICE_NOT_FOUND",
    "RUNTIME_MISSING": "DEVICE_NOT_FOUND",
    "NO_CAPACITY": "DEVICE_IN_USE",
    "QUEUE_TIMEOUT": "DEVICE_IN_USE",
}
_PLAIN_WORD = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:@-]{0,127}")


class Refusal(Exception):
    """It always has a hint, because the ones that the CLI would fill in mislead."""

    def __init__(self, status: int, code: str, message: str, hint: str, **details: Any) -> None:
        super().__init__(message)
        self.status, self.code, self.message, self.hint = status, code, message, hint
        self.details = details

    def data(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "message": self.message,
            "hint": self.hint,
            "retriable": self.status in (429, 503),
            "details": self.details,
        }

    def as_rpc(self, rpc_id: object) -> dict[str, Any]:
        error = {"code": _RPC_FAILED, "message": self.message, "data": self.data()}
        return {"jsonrpc": "2.0", "id": rpc_id, "error": error}

    def as_plain(self) -> dict[str, Any]:
        return {"ok": False, "error": self.message, "code": self.code}


class _NoLease(Refusal):
    """The CLI keeps sending this lease's id until it reconnects, so the hint says how to."""

    def __init__(self, status: int, message: str, reason: str, advice: str = "") -> None:
        hint = advice + _reconnect_hint(None)
        super().__init__(status, "UNAUTHORIZED", message, hint, reason=reason)
        self.advice = advice


def _reconnect_hint(session: object) -> str:
    """No request names the caller's profile, so the hint's command asks the CLI for it."""
    named = isinstance(session, str) and _PLAIN_WORD.fullmatch(session)
    flag = f" --session {session}" if named else ""
    profile = f"agent-device connection status{flag} | sed -n 's/^remoteConfig=//p'"
    return (
        f'Run `agent-device connect --force --no-login{flag} --remote-config "$({profile})"`. '
        "Then repeat your `agent-device open`, which gets a new device."
    )


def refusal_of(failure: Exception, session: object = None) -> Refusal:
    """`session` is the one that the request names, for a hint's commands."""
    refusal = failure if isinstance(failure, Refusal) else _translated(failure)
    if isinstance(refusal, _NoLease):
        refusal.hint = refusal.advice + _reconnect_hint(session)
    return refusal


def _translated(failure: Exception) -> Refusal:
    error = presentable(failure)
    if isinstance(error, BodyError):
        return invalid(error.message, error.status)
    if error.code == "WORKER_UNREACHABLE":
        return unreachable()
    if error.code == "LEASE_ENDED":
        return ended(str(error.details.get("leaseId")), error.details.get("reason"))
    message = _NOT_AVAILABLE * (error.code == "CAPABILITY_MISSING") + error.message
    hint = error.hint or "`simlease status` shows the leases and the queue."
    code = _CODES.get(error.code, "COMMAND_FAILED")
    return Refusal(error.status, code, message, hint, reason=error.code)


def unreachable() -> Refusal:
    return Refusal(
        503,
        "COMMAND_FAILED",
        f"{_NOT_AVAILABLE}the worker holding this device is not connected to the gateway; "
        "try again",
        "That ends no lease. Wait a few seconds, and do not disconnect. "
        "A command that was under way may have run.",
        reason="WORKER_UNREACHABLE",
    )


def switched_off() -> Refusal:
    hint = "Its operator can run `simlease config set agentDevice.enabled true`."
    message = f"{_NOT_AVAILABLE}it is switched off"
    return Refusal(422, "COMMAND_FAILED", message, hint, reason="CAPABILITY_MISSING")


def ended(lease_id: str, why: str | None) -> Refusal:
    """Never LEASE_NOT_FOUND, on which the CLI would silently continue on a blank device."""
    message = f"simlease ended lease {lease_id}{f' ({why})' if why else ''}; its device is gone"
    advice = "It was held for as long as maxHoldMs allows. " if why == "max-hold" else ""
    return _NoLease(401, message, "LEASE_ENDED_BY_HOST", advice)


def not_yours(lease_id: str) -> Refusal:
    message = f"refused: lease {lease_id} is not one of yours on this gateway"
    return _NoLease(403, message, "REFUSED")


def worker_overdue(lease_id: str) -> Refusal:
    """The same refusal as for another caller's lease. Only the hint differs."""
    advice = (
        "Its worker has not returned since the gateway restarted, so the lease may still be live: "
        "it works again if the worker returns within its TTL. To give it up instead: "
    )
    return _NoLease(403, not_yours(lease_id).message, "REFUSED", advice)


def too_old() -> Refusal:
    message = f"This agent-device is too old for simlease, which needs {AGENT_DEVICE_VERSION}."
    hint = f"Run `npm install -g agent-device@{AGENT_DEVICE_VERSION}`."
    return Refusal(400, "INVALID_ARGS", message, hint, reason="BAD_REQUEST")


def foreign_device() -> Refusal:
    return refused(
        "simlease picks the device",
        "Choose one on the first `open`, with --platform, --device, --os or --target. "
        "For another, run `agent-device close` first, or connect another session.",
    )


def refused(what: str, hint: str, status: int = 403) -> Refusal:
    return Refusal(status, "UNAUTHORIZED", f"refused: {what}", hint, reason="REFUSED")


def invalid(message: str, status: int = 400) -> Refusal:
    hint = "Use the agent-device CLI, in the version that `simlease agent-device setup` installs."
    return Refusal(status, "INVALID_ARGS", message, hint, reason="BAD_REQUEST")
