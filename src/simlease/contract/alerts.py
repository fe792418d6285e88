"""Alerts: the `[alerts]` table of config.toml, and what `alerts test` takes and answers."""

from fnmatch import fnmatchcase
from typing import Literal

from simlease.contract.events import Event
from simlease.contract.messages import Name, Params
from simlease.contract.policy import PlainName, Table
from simlease.contract.records import Record

MAX_DESTINATIONS = 16

DEFAULT_EVENTS = (
    "worker.disconnected",
    "device.quarantine-abandoned",
    "device.quarantine-stranded",
    "device.recovery-failed",
    "component.install-failed",
    "lease.long-wait-detected",
)
"""Trouble that simlease cannot mend by itself."""

_GATEWAY_STOPS = "the gateway is stopping"


class Destination(Table, frozen=True, forbid_unknown_fields=True):
    """An unknown key is an error here, because a misspelt `secret` would leave alerts unsigned."""

    name: PlainName
    url: str
    events: tuple[str, ...] | None = None
    """Names or patterns. If unset, `DEFAULT_EVENTS`."""
    format: Literal["generic", "slack"] = "generic"
    secret: str | None = None

    def __repr__(self) -> str:
        return f"Destination({self.name!r})"  # The URL and the secret must reach no log.

    def wants(self, event: str) -> bool:
        return any(matches(pattern, event) for pattern in self.events or DEFAULT_EVENTS)

    def skips(self, event: Event) -> bool:
        """By default, stopping a gateway does not raise an alert for each of its workers."""
        return self.events is None and event.payload.get("reason") == _GATEWAY_STOPS


class AlertSettings(Table, frozen=True):
    destinations: tuple[Destination, ...] = ()


class SendTestAlert(Params, frozen=True):
    name: Name


class TestAlertSent(Record, frozen=True):
    name: str
    event_id: str
    http_status: int


def matches(pattern: str, event: str) -> bool:
    return fnmatchcase(event, pattern)
