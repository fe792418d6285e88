"""Builds what a driver reports to `simlease doctor`."""

from typing import Literal

from simlease.contract.errors import SimleaseError
from simlease.contract.records import Finding

Severity = Literal["info", "warning", "error"]


def finding(platform: str, severity: Severity, message: str, hint: str | None = None) -> Finding:
    return Finding(kind="driver", severity=severity, message=message, hint=hint, platform=platform)


def unavailable(platform: str, error: SimleaseError, *, configured: bool = False) -> Finding:
    """A platform's missing tools are an error only if the settings say where they should be."""
    harmless = error.code == "NO_DRIVER" and not configured
    return finding(platform, "info" if harmless else "error", error.message, error.hint)
