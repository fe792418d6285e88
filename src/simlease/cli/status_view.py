"""Prints `simlease status`."""

from simlease.cli.tables import NOTE, Cell, Styled, line, table
from simlease.cli.views import devices, leases, model_of, requests, styled_state, workers
from simlease.client.calls import Json
from simlease.client.wording import describe_wait

_SHORTAGES = {
    "capacity": "no room for another device",
    "memory": "the memory budget is used up",
    "memory-pressure": "memory pressure",
    "boot-failed": "a start failed; it is tried again later",
    "unavailable": "no such device is lent",
    "paused": "cleaned up, until its next lease",
}
_UNDER_PRESSURE = {
    "warn": "Idle devices are being stopped.",
    "critical": "Idle devices are being stopped, and no further one is started.",
}
_TOTALS = ("global", "ramBudget")
# A status carries no error code, so a tool that is not installed is known by these words in the
# reason. Any other reason is shown, since it may mean that a driver is broken.
_NOT_INSTALLED = (
    "There is no `xcrun` on the PATH",
    "No Android SDK was found.",
    "No adb was found.",
    "No Chrome or Chromium was found.",
    "agent-device is not installed in",
)


def status(state: Json) -> None:
    daemon = state["daemon"]
    facts = [f"{daemon['mode']} {daemon['health']}", f"pid {daemon['pid']}", daemon.get("url")]
    line(Styled(f"simlease {daemon['version']}", "bold"), *(f", {f}" for f in facts if f))
    if uplink := state.get("uplink"):
        why = f" ({uplink['reason']})" if "reason" in uplink else ""
        line("Gateway: ", styled_state("connected" if uplink["connected"] else "disconnected"), why)
    _capacity(state["capacity"])
    _kept_ready(state.get("warmPool", {}))
    for name, rows, view in (
        *([("Workers", state["workers"], workers)] if "workers" in state else []),
        ("Devices", state["devices"], lambda rows: devices(rows, state)),
        ("Leases", state["leases"], leases),
    ):
        line()
        line(Styled(name, "bold"), "" if rows else ": none")
        if rows:
            view(rows)
    _queue(state["waiting"], state["queueDepth"])
    for install in state.get("installs", ()):
        described = describe_wait(
            {**install, "component": "{platform} {version}".format_map(install)}
        )
        line(
            "Downloading ", described, f" on {install['workerId']}" if "workerId" in install else ""
        )
    if inherited := state.get("inherited"):
        _inherited(inherited)
    _unavailable(state)


def _queue(rows: list[Json], depth: int) -> None:
    """An agent is sent only its own requests, and how many there are in all."""
    if depth > len(rows):
        summary = f": {depth} waiting, {len(rows) or 'none'} of them yours"
    else:
        summary = "" if rows else ": none"
    line()
    line(Styled("Queue", "bold"), summary)
    if rows:
        requests(rows)


def _inherited(inherited: Json) -> None:
    source = "the command that started it" if inherited["onDemand"] else "`daemon run`"
    line()
    line(Styled("Inherited", "bold"), f" from {source}")
    for name, value in inherited["variables"].items():
        line(f"{name} is set" if value is None else f"{name}={value}")
    line(", ".join(f"{name} {value}" for name, value in inherited["process"].items()))


def _unavailable(state: Json) -> None:
    """Tools that are not installed are left to `doctor`, unless there is nothing to lend."""
    can_lend = state["devices"] or state["capacity"].keys() - _TOTALS
    lines = [
        f"{c['name']} is {c['state']}" + (f": {c['reason']}" if "reason" in c else "")
        for c in state["capabilities"]
        if c["state"] != "available"
        and not (can_lend and any(words in c.get("reason", "") for words in _NOT_INSTALLED))
    ]
    for text in ["", *lines] if lines else ():
        line(Styled(text, "dim"))


def _capacity(capacity: Json) -> None:
    rows: list[tuple[Cell, ...]] = [
        (
            name,
            f"{c['running']} of {c['maxRunning']}",
            str(c["warm"]),
            f"{c['used']} of {c['limit']}",
        )
        for name, c in capacity.items()
        if name not in _TOTALS
    ]
    if rows:
        line()
        table(("PLATFORM", "RUNNING", "WARM", "DEVICES"), rows)
    if (ram := capacity.get("ramBudget")) and ram["usedBytes"]:
        line(f"Memory: {ram['usedBytes'] / 2**30:.1f} of {ram['limitBytes'] / 2**30:.1f} GiB")


def _kept_ready(pool: Json) -> None:
    if level := pool.get("memoryPressure"):
        line(Styled(f"Memory pressure: {level}", "yellow"), f". {_UNDER_PRESSURE.get(level, '')}")
    rows: list[tuple[Cell, ...]] = [
        (
            _kind(kind),
            kind["origin"],
            f"{kind['ready']} of {kind['wanted']}",
            str(kind["booting"] or ""),
            _SHORTAGES.get(kind.get("short"), kind.get("short", "")),
        )
        for kind in pool.get("targets", ())
    ]
    if rows:
        line()
        line(Styled("Kept ready", "bold"))
        table(("KIND", "WHY", "READY", "STARTING", NOTE), rows, no_wrap=(1, 2), essential=3)


def _kind(kind: Json) -> str:
    spec = kind["spec"]
    words = [f"{spec['platform']} {model_of(spec)}".strip()]
    words += [f"baseline {spec['baseline']['name']}"] if "baseline" in spec else []
    words += [f"{option['name']}={option['value']}" for option in spec.get("options", ())]
    return ", ".join(words + (["for tokens"] if kind.get("byToken") else []))
