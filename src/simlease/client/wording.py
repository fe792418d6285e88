"""Sentences and their parts that the CLI, Python and MCP share."""

from simlease.client.calls import Json

CONTROL_NOTICES = ("control_taken", "control_returned")
MAX_HOLD = "It was held for as long as maxHoldMs allows, and renewing does not extend that."


def describe_wait(request: Json) -> str:
    """As in `number 3 in the queue, 2 ahead, about 4m (every device is leased)`."""
    if "component" in request:
        done = f", {request['percent']}%" if "percent" in request else ""
        after = ", after another download" if request.get("waiting") else ""
        return f"{request['component']}{done}{after}"
    parts = []
    if position := request.get("queuePosition"):
        parts.append(f"number {position} in the queue")
        if position > 1:
            parts.append(f"{position - 1} ahead")
    if "etaSeconds" in request:
        parts.append(f"about {rounded_duration(request['etaSeconds'] * 1000)}")
    reason = f" ({request['reason']})" if "reason" in request else ""
    return f"{', '.join(parts)}{reason}".strip()


def describe_progress(request: Json) -> str:
    """The request's state, and what is known of its wait."""
    return ": ".join(filter(None, [request["state"], describe_wait(request)]))


def describe_hold_ending(notice: Json) -> str:
    return (
        f"Lease {notice['leaseId']} ends in {rounded_duration(notice.get('remainingMs', 0))}, "
        "when it reaches maxHoldMs. Renewing does not extend it, so save what you need."
    )


def describe_control(notice: Json) -> str:
    who, lease = notice.get("controller", "Somebody"), notice["leaseId"]
    if notice["event"] == "control_taken":
        return (
            f"{who} has taken control of the device of lease {lease}. "
            "It is still yours, but its screen may change until control is returned."
        )
    return f"{who} has returned control of the device of lease {lease}. Look at its screen again."


def rounded_duration(ms: float) -> str:
    from simlease.contract.durations import format_duration

    return format_duration(max(round(ms / 1000), 1) * 1000)
