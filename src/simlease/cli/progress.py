"""What a waiter and a holder say on stderr while they wait and hold."""

from __future__ import annotations

import os
import time

from simlease.cli import output
from simlease.client.calls import Json
from simlease.client.wording import (
    CONTROL_NOTICES,
    MAX_HOLD,
    describe_control,
    describe_hold_ending,
    describe_wait,
)

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_BAR_CELLS = 16
_LONG_WAIT_SECONDS = 5
_SHOWN = ("queuePosition", "reason", "cause", "component", "waiting", "percent")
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
    "max-hold": f"has ended. {MAX_HOLD.removesuffix('.')}",
    "unreachable": "was given up, because it could not be renewed for a whole TTL",
}


class Progress:
    """A JSON line for each change, or at a terminal one line that keeps being redrawn."""

    def __init__(self, devices: int = 1) -> None:
        self._devices = devices
        self._request: Json = {}
        self._since = 0.0
        """When the request reached its state."""
        self._updated_at = 0.0
        self._turns = 0
        self._has_named_request = False
        self._is_live = output.is_terminal(output.STDERR) and os.environ.get("TERM") != "dumb"

    def update(self, request: Json) -> None:
        if all(request.get(key) == self._request.get(key) for key in ("state", *_SHOWN)):
            return
        self._updated_at = time.monotonic()
        if request["state"] != self._request.get("state"):
            self._since = self._updated_at
        self._request = request
        if self._is_live:
            self.redraw()
            return
        push = {"push": "progress", "stage": request["state"], "requestId": request["id"]}
        push |= {key: request[key] for key in _SHOWN if key in request}
        if "etaSeconds" in request:
            push["etaMs"] = round(request["etaSeconds"] * 1000)
        output.aside(push, f"{self._describe(request)}  {request['id']}")

    def redraw(self) -> None:
        if not (self._is_live and self._request and _is_in_foreground()):
            return
        request, seconds = dict(self._request), time.monotonic() - self._since
        eta, clock = request.pop("etaSeconds", 0), f"{seconds:.0f}s"
        if request["state"] == "queued":
            # The estimate counts down, and is dropped once it has proved too short.
            if (left := eta - (time.monotonic() - self._updated_at)) > 0:
                request["etaSeconds"] = left
            clock += f"  {request['id']}"
            if seconds >= _LONG_WAIT_SECONDS:
                self._name_request()
        elif eta:
            # Never full: it is an estimate, and the device is not ready yet.
            done = min(int(_BAR_CELLS * seconds / eta), _BAR_CELLS - 1)
            clock = f"{'━' * done}{'─' * (_BAR_CELLS - done)} {clock} of about {max(eta, 1):.0f}s"
        self._turns += 1
        spinner = _SPINNER[self._turns % len(_SPINNER)]
        output.draw_live_line(f"{spinner} {self._describe(request)}  {clock}")

    def _name_request(self) -> None:
        """On a line that stays, since a narrow terminal cuts the live one short."""
        if not self._has_named_request:
            self._has_named_request = True
            reason = f" ({self._request['reason']})" if "reason" in self._request else ""
            command = f"simlease cancel {self._request['id']}"
            output.notice(f"Still queued{reason}. Ctrl-C or `{command}` ends the wait.")

    def _describe(self, request: Json) -> str:
        if request["state"] == "downloading":
            return f"Downloading {describe_wait(request)}"
        if request["state"] != "queued":
            return _STEPS.get(request["state"], str(request["state"]))
        wanted = "a device" if self._devices == 1 else f"{self._devices} devices"
        return ": ".join(filter(None, [f"Waiting for {wanted}", describe_wait(request)]))


def announce(notice: Json) -> None:
    """Pass on something that happened to a held device."""
    details = {key: value for key, value in notice.items() if key != "event"}
    if notice["event"] == "lease_lost":
        ending = _ENDINGS.get(notice.get("reason", ""), "has ended")
        sentence = f"Lease {notice['leaseId']} {ending}. {notice.get('cause', '')}".strip()
    elif notice["event"] == "device_recovered":
        where = f" at {notice['address']}" if "address" in notice else ""
        sentence = f"The device of lease {notice['leaseId']} is running again{where}."
    elif notice["event"] == "device_unhealthy":
        sentence = f"The device of lease {notice['leaseId']} has stopped, and is being restarted."
    elif notice["event"] == "hold_ending":
        sentence = describe_hold_ending(notice)
    elif notice["event"] in CONTROL_NOTICES:
        sentence = describe_control(notice)
    elif notice["event"] == "renewal_refused":
        sentence = f"Lease {notice['leaseId']} could not be renewed; retrying. {notice['cause']}"
    else:
        sentence = notice["event"]
    output.aside({"push": notice["event"].replace("_", "-"), **details}, f"simlease: {sentence}")


def _is_in_foreground() -> bool:
    """A background job must not draw over the prompt."""
    try:
        return os.tcgetpgrp(output.STDERR) == os.getpgrp()
    except OSError:
        return True  # Not our controlling terminal, so there are no jobs to tell apart.
