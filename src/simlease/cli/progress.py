"""What a waiter and a holder say on stderr while they wait and hold."""

from __future__ import annotations

import os
import time

from simlease.cli import output
from simlease.client.calls import Json

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_BAR_CELLS = 16
_STEPS = {
    "provisioning": "Creating a device",
    "booting": "Booting the device",
    "reclaiming": "Resetting the device",
}
_ENDINGS = {
    "released": "was released from elsewhere",
    "expired": "expired",
    "killed": "was ended by an operator",
    "device-lost": "ended because its device was lost",
    "unreachable": "was given up, because it could not be renewed for a whole TTL",
}


class Progress:
    """A JSON line for each change, or at a terminal one line that keeps being redrawn."""

    def __init__(self) -> None:
        self._shown: Json | None = None
        self._since = 0.0
        self._turns = 0
        self._is_live = output.is_terminal(output.STDERR) and os.environ.get("TERM") != "dumb"

    def update(self, request: Json) -> None:
        push = {"push": "progress", "stage": request["state"]}
        push |= {key: request[key] for key in ("queuePosition", "reason") if key in request}
        shown = self._shown or {}
        if push == {key: value for key, value in shown.items() if key != "etaMs"}:
            return
        if "etaSeconds" in request:
            push["etaMs"] = round(request["etaSeconds"] * 1000)
        if push["stage"] != shown.get("stage"):
            self._since = time.monotonic()
        self._shown = push
        if self._is_live:
            self.redraw()
        else:
            output.aside(push, _describe(push))

    def redraw(self) -> None:
        if not (self._is_live and self._shown and _is_in_foreground()):
            return
        seconds = time.monotonic() - self._since
        clock = f"{seconds:.0f}s"
        if eta := self._shown.get("etaMs", 0) / 1000:
            # Never full: it is an estimate, and the device is not ready yet.
            done = min(int(_BAR_CELLS * seconds / eta), _BAR_CELLS - 1)
            clock = f"{'━' * done}{'─' * (_BAR_CELLS - done)} {clock} of about {max(eta, 1):.0f}s"
        self._turns += 1
        spinner = _SPINNER[self._turns % len(_SPINNER)]
        output.draw_live_line(f"{spinner} {_describe(self._shown)}  {clock}")


def announce(notice: Json) -> None:
    """Pass on something that happened to a held device."""
    details = {key: value for key, value in notice.items() if key != "event"}
    if notice["event"] == "lease_lost":
        ending = _ENDINGS.get(notice.get("reason", ""), "has ended")
        sentence = f"Lease {notice['leaseId']} {ending}. {notice.get('cause', '')}".strip()
    elif notice["event"] == "device_recovered":
        where = f" at {notice['address']}" if "address" in notice else ""
        sentence = f"The device is running again{where}."
    elif notice["event"] == "device_unhealthy":
        sentence = "The device has stopped. It is being restarted under the same lease."
    elif notice["event"] == "renewal_refused":
        sentence = f"Lease {notice['leaseId']} could not be renewed; retrying. {notice['cause']}"
    else:
        sentence = notice["event"]
    output.aside({"push": notice["event"].replace("_", "-"), **details}, f"simlease: {sentence}")


def _describe(push: Json) -> str:
    if push["stage"] != "queued":
        return _STEPS.get(push["stage"], str(push["stage"]))
    place = f": number {push['queuePosition']} in the queue" if "queuePosition" in push else ""
    return f"Waiting for a device{place}" + (f" ({push['reason']})" if "reason" in push else "")


def _is_in_foreground() -> bool:
    """A background job must not draw over the prompt."""
    try:
        return os.tcgetpgrp(output.STDERR) == os.getpgrp()
    except OSError:
        return True  # Not our controlling terminal, so there are no jobs to tell apart.
