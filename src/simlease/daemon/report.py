"""What the daemon says about itself: in `status`, in `doctor`, and in events as it starts."""

import asyncio
import datetime
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from simlease._version import __version__
from simlease.authority import StorageError, Store, check_database, probe_store
from simlease.contract.durations import format_duration
from simlease.contract.events import Event, PendingEvent
from simlease.contract.journal import Journal
from simlease.contract.records import DaemonInfo, Finding
from simlease.daemon.tls import OperatorCertificate
from simlease.resident import Beginning
from simlease.system.clocks import wall_ms

_RECENT_MS = 86_400_000
_NOTABLE = ("daemon.woke", "daemon.took-over", "daemon.respawned")
_TAKEOVER_REASONS = {
    "dead": "had died",
    "killed": "was frozen and was killed",
    "superseded": "was frozen",
}


def starting_events(beginning: Beginning, epoch: int) -> list[PendingEvent]:
    events = [
        PendingEvent("daemon.started", {"pid": os.getpid(), "epoch": epoch, "version": __version__})
    ]
    if beginning.kind in _TAKEOVER_REASONS:
        payload = {"previousPid": beginning.predecessor_pid, "reason": beginning.kind}
        events.append(PendingEvent("daemon.took-over", payload))
    if beginning.attempt > 1:
        events.append(PendingEvent("daemon.respawned", {"attempt": beginning.attempt}))
    return events


@dataclass
class Report:
    mode: Literal["worker", "gateway"]
    epoch: int
    """The claim's epoch, or the cell's on a gateway that serves from a shared store."""
    journal: Journal
    database: str
    config_findings: Callable[[], Awaitable[list[Finding]]]
    alert_findings: Callable[[], list[Finding]] = list
    url: str | None = None
    public_url: str | None = None
    pin: str | None = None
    certificate: OperatorCertificate | None = None
    standby: bool = False
    store: Store | None = None

    def describe(self) -> DaemonInfo:
        return DaemonInfo(
            health="standby" if self.standby else "running",
            mode=self.mode,
            version=__version__,
            pid=os.getpid(),
            epoch=self.epoch,
            url=self.url,
            public_url=self.public_url,
            pin=self.pin,
        )

    async def findings(self) -> list[Finding]:
        findings = await self.config_findings() + self.alert_findings()
        try:
            await asyncio.to_thread(check_database, self.database)
        except StorageError as error:
            findings.append(
                Finding(kind="database", severity="error", message=f"{error}.", hint=error.hint)
            )
        if self.certificate is not None:
            findings += self.certificate.findings(datetime.datetime.now(datetime.UTC))
        if self.store is not None:
            findings.append(await _probe(self.store, standby=self.standby))
        recent = self.journal.history(since=wall_ms() - _RECENT_MS, names=_NOTABLE, limit=10_000)
        for name in _NOTABLE:
            if events := [event for event in recent if event.event == name]:
                findings.append(_summarise(events))
        return findings


async def _probe(store: Store, *, standby: bool) -> Finding:
    try:
        await probe_store(store)
    except StorageError as error:
        return Finding(kind="store", severity="error", message=f"{error}.", hint=error.hint)
    role = "is standing by" if standby else "is the one that serves"
    message = f"The shared store honours conditional writes, and this gateway {role}."
    return Finding(kind="store", severity="info", message=message)


def _summarise(events: list[Event]) -> Finding:
    last = events[-1]
    if last.event == "daemon.woke":
        gap = format_duration(last.payload["gapMs"])
        kind, what = "wake", f"woke after {gap} asleep or frozen, which counted against no lease"
    elif last.event == "daemon.took-over":
        pid, reason = last.payload["previousPid"], _TAKEOVER_REASONS[last.payload["reason"]]
        kind, what = "takeover", f"took over from pid {pid}, which {reason}"
    else:
        kind, what = "respawn", f"came up only at attempt {last.payload['attempt']}"
    ago = format_duration(max(wall_ms() - last.timestamp, 0))
    often = f" That makes {len(events)} in a day." if len(events) > 1 else ""
    return Finding(kind=kind, severity="info", message=f"{ago} ago the daemon {what}.{often}")
