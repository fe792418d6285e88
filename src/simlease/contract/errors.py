"""Every error code, with its HTTP status and its category, which gives the CLI's exit code."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from simlease.contract.limits import too_deep

EXIT_LEASE_LOST = 14

Category = Literal[
    "failed",
    "invalid",
    "timeout",
    "busy",
    "unavailable",
    "conflict",
    "not-admitted",
    "not-runnable",
    "not-found",
]
"""`busy` may succeed on a retry. `unavailable` means that this machine lacks what was asked for."""

_EXIT_CODES: Mapping[Category, int] = {
    "failed": 1,
    "invalid": 2,
    "timeout": 10,
    "busy": 11,
    "unavailable": 12,
    "conflict": 13,
    "not-admitted": 16,
    "not-runnable": 126,
    "not-found": 127,
}

CODES: Mapping[str, tuple[int, Category]] = {
    "INTERNAL": (500, "failed"),
    "UNAUTHENTICATED": (401, "failed"),
    "FORBIDDEN": (403, "failed"),
    "UNKNOWN_LEASE": (404, "failed"),
    "UNKNOWN_LEASE_REQUEST": (404, "failed"),
    "UNKNOWN_FILE": (404, "failed"),
    "UNKNOWN_RECORDING": (404, "failed"),
    "REQUEST_NOT_CANCELLABLE": (409, "failed"),
    "REQUEST_CANCELLED": (409, "failed"),
    "PROVISION_FAILED": (500, "failed"),
    "TOOL_FAILED": (502, "failed"),
    "STORE_FAILED": (503, "failed"),
    "WORKER_UNREACHABLE": (503, "failed"),
    "REMOTE_UNREACHABLE": (503, "failed"),
    "DAEMON_STOPPING": (503, "failed"),
    "GATEWAY_STANDBY": (503, "failed"),
    "DAEMON_STARTUP_FAILED": (503, "failed"),
    "DAEMON_CONNECTION_LOST": (503, "failed"),
    "PROTOCOL_VERSION_UNSUPPORTED": (502, "failed"),
    "USAGE": (400, "invalid"),
    "WORKER_CONNECTED": (409, "invalid"),
    "UNSUPPORTED_IN_GATEWAY_MODE": (501, "invalid"),
    "UNSUPPORTED_IN_WORKER_MODE": (501, "invalid"),
    "BAD_CONFIG": (400, "invalid"),
    "BAD_REQUEST": (400, "invalid"),
    "UNKNOWN_REQUEST": (404, "invalid"),
    "TOO_LARGE": (413, "invalid"),
    "UNSUPPORTED_MEDIA_TYPE": (415, "invalid"),
    "IDEMPOTENCY_CONFLICT": (409, "invalid"),
    "PASSTHROUGH_REFUSED": (422, "invalid"),
    "UNKNOWN_PASSTHROUGH_TOOL": (422, "invalid"),
    "QUEUE_TIMEOUT": (500, "timeout"),
    "EXEC_TIMEOUT": (504, "timeout"),
    "DOWNLOAD_TIMEOUT": (504, "timeout"),
    "NO_CAPACITY": (503, "busy"),
    "DEVICE_BUSY": (409, "busy"),
    "COMPONENT_BUSY": (409, "busy"),
    "RECORDING_UNFINISHED": (409, "busy"),
    "TOO_MANY_REQUESTS": (429, "busy"),
    "NO_DRIVER": (422, "unavailable"),
    "UNKNOWN_MODEL": (422, "unavailable"),
    "RUNTIME_MISSING": (422, "unavailable"),
    "MODE_UNAVAILABLE": (422, "unavailable"),
    "CAPABILITY_MISSING": (422, "unavailable"),
    "INSUFFICIENT_DISK_SPACE": (422, "unavailable"),
    "DOWNLOADS_DISABLED": (403, "unavailable"),
    "LICENSE_NOT_ACCEPTED": (422, "unavailable"),
    "COMPONENT_NOT_OWNED": (409, "unavailable"),
    "COMPONENT_IN_USE": (409, "unavailable"),
    "DEVICE_NOT_ENROLLABLE": (422, "unavailable"),
    "UNKNOWN_WORKER": (404, "unavailable"),
    "UNKNOWN_DEVICE": (404, "unavailable"),
    "REQUESTER_ALREADY_LEASED": (409, "conflict"),
    "LEASE_ID_TAKEN": (409, "conflict"),
    "PORT_IN_USE": (409, "conflict"),
    "STREAM_CLOSED": (410, "failed"),
    "LEASE_ENDED": (410, "conflict"),
    "ADMISSION_DENIED": (403, "not-admitted"),
    "ADMISSION_FAILED": (503, "not-admitted"),
    "UNKNOWN_BASELINE": (422, "unavailable"),
    "BASELINE_STALE": (422, "unavailable"),
    "BASELINE_MISMATCH": (400, "invalid"),
    "BASELINE_IN_USE": (409, "conflict"),
    "BASELINE_SAVE_FAILED": (502, "failed"),
    "ROTATION_UNSUPPORTED": (422, "unavailable"),
    "GROUP_TOO_LARGE": (422, "unavailable"),
    "UNKNOWN_ALERT_DESTINATION": (404, "unavailable"),
    "ALERT_SEND_FAILED": (502, "failed"),
    "COMMAND_NOT_RUNNABLE": (400, "not-runnable"),
    "COMMAND_NOT_FOUND": (400, "not-found"),
}


class SimleaseError(Exception):
    """A failure with a stable `code` for programs, and a message and a hint for people."""

    def __init__(self, code: str, message: str, *, hint: str | None = None, **details: Any) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.hint = hint
        self.details = details

    def __str__(self) -> str:
        return f"{self.message} {self.hint}" if self.hint else self.message

    @property
    def status(self) -> int:
        return CODES.get(self.code, CODES["INTERNAL"])[0]

    @property
    def category(self) -> Category:
        return CODES.get(self.code, CODES["INTERNAL"])[1]

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.category]

    def to_wire(self) -> dict[str, Any]:
        hint = {"hint": self.hint} if self.hint else {}
        return {"code": self.code, "message": self.message, **hint, **self.details}

    @classmethod
    def from_wire(cls, wire: Mapping[str, Any]) -> Self:
        error = cls(str(wire.get("code", "INTERNAL")), str(wire.get("message", "")))
        error.hint = wire.get("hint")
        error.details = {k: v for k, v in wire.items() if k not in ("code", "message", "hint")}
        return error

    @classmethod
    def from_peer(cls, wire: Mapping[str, Any]) -> Self:
        """`from_wire` for an error from another machine, which may be malformed."""
        if too_deep(wire) or not isinstance(wire.get("hint", ""), str):
            return cls("INTERNAL", "A worker answered with an error that cannot be read.")
        return cls.from_wire(wire)


def presentable(failure: Exception) -> SimleaseError:
    """The error to show a caller. An unexpected exception is logged, and shown as INTERNAL."""
    if isinstance(failure, SimleaseError):
        return failure
    import logging  # Only a daemon gets here, and the CLI must start fast.

    logging.getLogger(__name__).error("a call failed unexpectedly", exc_info=failure)
    return SimleaseError(
        "INTERNAL",
        f"simlease failed unexpectedly ({type(failure).__name__}).",
        hint="`simlease daemon logs` has the details.",
    )


def bad_request(message: str, hint: str | None = None) -> SimleaseError:
    return SimleaseError("BAD_REQUEST", message, hint=hint)


def cannot_rotate(why: str, hint: str | None = None) -> SimleaseError:
    return SimleaseError("ROTATION_UNSUPPORTED", why, hint=hint)


def lease_ended(lease_id: str, reason: str | None) -> SimleaseError:
    return SimleaseError(
        "LEASE_ENDED",
        f"Lease {lease_id} has ended{f' ({reason})' if reason else ''}.",
        hint="Stop using its device, and ask for a new lease.",
        leaseId=lease_id,
        reason=reason,
    )


def unknown_lease(lease_id: str) -> SimleaseError:
    return SimleaseError(
        "UNKNOWN_LEASE",
        f"There is no lease {lease_id}.",
        hint="`simlease list --leases` shows the live ones.",
    )


def lease_of_another(lease_id: str) -> SimleaseError:
    return SimleaseError("FORBIDDEN", f"Lease {lease_id} is held with another token.")


def id_in_use(lease_id: str) -> SimleaseError:
    hint = "Choose another, or leave it out."
    return SimleaseError("LEASE_ID_TAKEN", f"The lease id {lease_id} is in use.", hint=hint)


def id_was_used(lease_id: str, reason: str | None) -> SimleaseError:
    error = lease_ended(lease_id, reason)
    error.hint = "Choose a new id: the former holder may still be using that one."
    return error


def worker_unreachable(worker_id: str | None = None) -> SimleaseError:
    return SimleaseError(
        "WORKER_UNREACHABLE",
        "The worker holding this device is not connected to the gateway.",
        hint="That ends no lease; try again.",
        **({"workerId": worker_id} if worker_id else {}),
    )
