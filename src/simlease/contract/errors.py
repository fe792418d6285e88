"""Every error code, with its HTTP status and the CLI's exit code."""

from collections.abc import Mapping
from typing import Any, Self

from simlease.contract.limits import too_deep

EXIT_LEASE_LOST = 14

CODES: Mapping[str, tuple[int, int]] = {
    "INTERNAL": (500, 1),
    "UNAUTHENTICATED": (401, 1),
    "FORBIDDEN": (403, 1),
    "UNKNOWN_LEASE": (404, 1),
    "UNKNOWN_LEASE_REQUEST": (404, 1),
    "UNKNOWN_FILE": (404, 1),
    "REQUEST_NOT_CANCELLABLE": (409, 1),
    "REQUEST_CANCELLED": (409, 1),
    "PROVISION_FAILED": (500, 1),
    "TOOL_FAILED": (502, 1),
    "STORE_FAILED": (503, 1),
    "WORKER_UNREACHABLE": (503, 1),
    "REMOTE_UNREACHABLE": (503, 1),
    "DAEMON_STOPPING": (503, 1),
    "GATEWAY_STANDBY": (503, 1),
    "DAEMON_STARTUP_FAILED": (503, 1),
    "DAEMON_CONNECTION_LOST": (503, 1),
    "PROTOCOL_VERSION_UNSUPPORTED": (502, 1),
    "USAGE": (400, 2),
    "WORKER_CONNECTED": (409, 2),
    "UNSUPPORTED_IN_GATEWAY_MODE": (501, 2),
    "UNSUPPORTED_IN_WORKER_MODE": (501, 2),
    "BAD_CONFIG": (400, 2),
    "BAD_REQUEST": (400, 2),
    "UNKNOWN_REQUEST": (404, 2),
    "TOO_LARGE": (413, 2),
    "UNSUPPORTED_MEDIA_TYPE": (415, 2),
    "IDEMPOTENCY_CONFLICT": (409, 2),
    "PASSTHROUGH_REFUSED": (422, 2),
    "UNKNOWN_PASSTHROUGH_TOOL": (422, 2),
    "QUEUE_TIMEOUT": (500, 10),
    "EXEC_TIMEOUT": (504, 10),
    "NO_CAPACITY": (503, 11),
    "DEVICE_BUSY": (409, 11),
    "TOO_MANY_REQUESTS": (429, 11),
    "NO_DRIVER": (422, 12),
    "UNKNOWN_MODEL": (422, 12),
    "RUNTIME_MISSING": (422, 12),
    "CAPABILITY_MISSING": (422, 12),
    "INSUFFICIENT_DISK_SPACE": (422, 12),
    "DEVICE_NOT_ENROLLABLE": (422, 12),
    "UNKNOWN_WORKER": (404, 12),
    "UNKNOWN_DEVICE": (404, 12),
    "REQUESTER_ALREADY_LEASED": (409, 13),
    "LEASE_ID_TAKEN": (409, 13),
    "LEASE_ENDED": (410, 13),
    "COMMAND_NOT_RUNNABLE": (400, 126),
    "COMMAND_NOT_FOUND": (400, 127),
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
    def exit_code(self) -> int:
        return CODES.get(self.code, CODES["INTERNAL"])[1]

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
        """`from_wire` for what another machine said, which is passed on only if it is sound."""
        if too_deep(wire) or not isinstance(wire.get("hint", ""), str):
            return cls("INTERNAL", "A worker answered with an error that cannot be read.")
        return cls.from_wire(wire)


def presentable(failure: Exception) -> SimleaseError:
    """What a caller is told. Anything unforeseen is logged instead."""
    if isinstance(failure, SimleaseError):
        return failure
    import logging  # Only a daemon gets here, and the CLI must start fast.

    logging.getLogger(__name__).error("a call failed unexpectedly", exc_info=failure)
    return SimleaseError(
        "INTERNAL",
        f"simlease failed unexpectedly ({type(failure).__name__}).",
        hint="`simlease daemon logs` has the details.",
    )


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
