"""What `doctor` says about a destination."""

from collections.abc import Iterator
from typing import Literal

from simlease.alerts.outbox import MAX_WAITING, Outbox
from simlease.contract.durations import format_duration
from simlease.contract.records import Finding

_SLOW_MS = 30_000
_RECENT_MS = 86_400_000


def about_destination(outbox: Outbox, now: int, wall: int) -> Iterator[Finding]:
    counts = outbox.counts
    subject = f"Alert destination {counts.destination}"
    if failure := outbox.failure:
        message = f"{subject} is failing: {failure.cause}."
        if outbox and outbox.retry_at > now:
            pause = format_duration(outbox.retry_at - now)
            message += f" It has {_alerts(len(outbox))} waiting, and the next try is in {pause}."
        elif outbox:
            message += f" It has {_alerts(len(outbox))} waiting."
        hint = f"{failure.fix} Then run `alerts test {counts.destination}` on that daemon."
        yield _finding("warning", message, hint)
    elif (waited := outbox.longest_wait_ms(now)) >= _SLOW_MS:
        message = (
            f"{subject} is slow: it has {_alerts(len(outbox))} waiting, the oldest for "
            f"{format_duration(waited)}."
        )
        yield _finding("warning", message, "List fewer events for it, or have it answer sooner.")
    if counts.dropped_at:
        reasons = {
            f"because more than {MAX_WAITING:,} were waiting": counts.overflowed,
            "because it refused them": counts.refused,
        }
        lost = " and ".join(f"{_alerts(count)} {why}" for why, count in reasons.items() if count)
        ago = max(wall - counts.dropped_at, 0)
        yield _finding(
            "warning" if ago < _RECENT_MS else "info",
            f"{subject} has missed {lost}, the latest {format_duration(ago)} ago.",
            "`events --since` lists the events of that time.",
        )


def about_unknown_destination(outbox: Outbox) -> Iterator[Finding]:
    """For one that is stored and not in the settings, as when a standby's file lacks it."""
    if outbox:
        name = outbox.counts.destination
        yield _finding(
            "warning",
            f"Alert destination {name} has {_alerts(len(outbox))} waiting, but is not in "
            "config.toml.",
            "Add it and run `daemon reload` to send them. A reload without it discards them.",
        )


def _alerts(count: int) -> str:
    return f"{count:,} alert{'' if count == 1 else 's'}"


def _finding(severity: Literal["info", "warning"], message: str, hint: str) -> Finding:
    return Finding(kind="alerts", severity=severity, message=message, hint=hint)
