"""Prints the daemon's replies as tables and text."""

import time
from collections import Counter

from simlease.cli.holders import ORIGINS, OWNERS, name_of, origins, owners
from simlease.cli.tables import NOTE, Cell, Styled, line, table
from simlease.client.calls import Json
from simlease.client.wording import describe_wait
from simlease.contract.durations import format_duration

_STYLES = {
    "ready": "green",
    "leased": "cyan",
    "provisioning": "yellow",
    "reclaiming": "yellow",
    "starting": "yellow",
    "warning": "yellow",
    "shutdown": "dim",
    "info": "dim",
    "quarantined": "red",
    "absent": "red",
    "unreachable": "red",
    "crashed": "red",
    "unknown": "yellow",
    "drained": "yellow",
    "error": "red",
    "fixed": "green",
    "connected": "green",
    "connecting": "yellow",
    "disconnected": "red",
}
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
_HELD_BY = {"local": "(a caller on the worker)", "group": "(set aside for a group)"}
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
        line("Gateway: ", _state("connected" if uplink["connected"] else "disconnected"), why)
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


def workers(rows: list[Json]) -> None:
    _list(
        "There are no workers. `token create --role worker` shows how to add one.",
        ("WORKER", "LABEL", "LINK", "LEASES", "PLATFORMS", "TAGS", "VERSION", NOTE),
        [
            (
                w["id"],
                w["label"],
                _state(w["connection"]),
                str(w["leaseCount"]),
                ", ".join(w["platforms"]),
                ", ".join(w.get("tags", ())),
                w.get("version", ""),
                _worker_note(w),
            )
            for w in rows
        ],
        no_wrap=(0, 2),
        essential=4,
    )


def devices(rows: list[Json], state: Json) -> None:
    """The status in `state` has the names of their holders and workers."""
    holders = {lease["id"]: name_of(lease) for lease in state.get("leases", ())}
    labels = {worker["id"]: worker["label"] for worker in state.get("workers", ())}
    _list(
        "There are no devices yet. `simlease catalog` shows what can be leased.",
        ("DEVICE", "PLATFORM", "MODEL", "STATE", "HOLDER", "WORKER", "LEASE", NOTE),
        [
            (
                d["driverDeviceId"] or d["id"],
                d["spec"]["platform"],
                _model(d["spec"] | {"mode": d.get("mode") if "mode" in d["spec"] else None}),
                _state(_device_state(d)),
                holders.get(d.get("leaseId")) or _HELD_BY.get(d.get("heldBy", ""), ""),
                labels.get(d.get("workerId")) or d.get("workerId", ""),
                d.get("leaseId", ""),
                d.get("crashCause")
                or d.get("quarantineCause")
                or d.get("absentReason")
                or _step(d)
                or d.get("modeReason", ""),
            )
            for d in rows
        ],
        no_wrap=(3, 6),
        essential=4,
    )


def leases(rows: list[Json]) -> None:
    _list(
        "There are no leases.",
        ("LEASE", "HOLDER", "HELD", "LEFT", "HOLD LEFT", *OWNERS, "DEVICE", "WORKER", *ORIGINS),
        [
            (
                lease["id"],
                name_of(lease),
                _age(lease["grantedAt"]),
                _span(lease["remainingMs"]) if lease["state"] == "live" else _state(lease["state"]),
                _hold_left(lease),
                *owners(lease),
                lease["udid"],
                lease.get("worker", {}).get("label", ""),
                *origins(lease),
            )
            for lease in rows
        ],
        no_wrap=(0, 2, 3),
        essential=4,
    )


def requests(rows: list[Json]) -> None:
    _list(
        "Nobody is waiting.",
        (
            "PLACE",
            "REQUEST",
            "WAITER",
            "WANTS",
            "WAITED",
            "ESTIMATE",
            *OWNERS,
            "PRIORITY",
            *ORIGINS,
            NOTE,
        ),
        [
            (
                str(r["queuePosition"]) if "queuePosition" in r else _state(r["stage"]),
                r["id"],
                name_of(r),
                _wants(r.get("members") or [r["spec"]]),
                _age(r["createdAt"]),
                _span(round(r["etaSeconds"] * 1000)) if "etaSeconds" in r else "",
                *owners(r),
                str(r.get("priority", "")),
                *origins(r),
                r.get("reason", ""),
            )
            for r in rows
        ],
        no_wrap=(0, 1, 4),
        essential=5,
    )


def rules(rows: list[Json]) -> None:
    table(("RULE",), [(rule["name"],) for rule in rows])


def catalog(reply: Json) -> None:
    _list(
        "There is nothing to lease. `simlease doctor` says why.",
        ("PLATFORM", "MODEL", "CLASS", "OS", "IMAGE TAGS", "TOOLS", "ABILITIES"),
        [
            (
                Styled(p["platform"], "cyan"),
                model,
                p["modelClasses"].get(model, ""),
                ", ".join(filter(None, p["modelRuntimes"].get(model, ()))),
                ", ".join(sorted({image["tag"] for image in p.get("images", ())})),
                ", ".join(p.get("tools", ())),
                ", ".join(p.get("abilities", []) + ["slim"] * _can_be_slim(p, model)),
            )
            for p in reply["platforms"]
            for model in p["models"]
        ],
    )
    options: list[tuple[str | Styled, ...]] = [
        (
            Styled(p["platform"], "cyan"),
            option["name"],
            ", ".join(option.get("choices", ())) or option.get("example") or "",
            option.get("description", ""),
        )
        for p in reply["platforms"]
        for option in p.get("options", ())
    ]
    if options:
        line()
        _list("", ("PLATFORM", "OPTION", "CHOICES OR EXAMPLE", "MEANING"), options)
    if any(
        p["platform"] == "web" and "confined" not in p.get("abilities", ())
        for p in reply["platforms"]
    ):
        line()
        line(Styled("Browsers are not confined", "yellow"), ": a token may reach a worker's files.")
        line("Install bubblewrap on Linux. On each worker, `simlease doctor` says what it lacks.")
    if phones := reply.get("physicalDevices"):
        line()
        devices(phones, {})


def identity(caller: Json) -> None:
    via = "the unix socket" if caller["via"] == "socket" else f"token {caller['principal']}"
    team = f" in team {caller['team']}" if "team" in caller else ""
    line(Styled(caller["name"], "bold"), f": {caller['role']}{team}, through {via}")


def tokens(reply: Json) -> None:
    _list(
        "There are no tokens. `simlease token create --role agent` makes one.",
        ("TOKEN", "ROLE", "AGE", "TEAM", "LABEL"),
        [
            (t["id"], t["role"], _age(t["createdAt"]), t.get("team", ""), t.get("label", ""))
            for t in reply["tokens"]
        ],
    )


def findings(reply: Json) -> None:
    cells: list[tuple[Cell, Cell]] = []
    for finding in reply["findings"]:
        state = "fixed" if finding.get("fixed") else finding["severity"]
        cells.append((_state(state), finding["message"]))
        if hint := finding.get("hint"):
            cells.append(("", Styled(hint, "bold")))
    if cells:
        table(("", ""), cells)
    if all(f["severity"] == "info" or f.get("fixed") for f in reply["findings"]):
        line(Styled("No problems found.", "green"))


def cleanup(rows: list[Json], dry_run: bool) -> None:
    _list(
        "There is nothing to clean up.",
        ("DEVICE", "WOULD DO" if dry_run else "DID", "RULE", "REASON"),
        [(a["target"], a["action"], a["rule"], a["reason"]) for a in rows],
    )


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
    words = [f"{spec['platform']} {_model(spec)}".strip()]
    words += [f"baseline {spec['baseline']['name']}"] if "baseline" in spec else []
    words += [f"{option['name']}={option['value']}" for option in spec.get("options", ())]
    return ", ".join(words + (["for tokens"] if kind.get("byToken") else []))


def _list(
    nothing: str,
    headings: tuple[str, ...],
    rows: list[tuple[Cell, ...]],
    no_wrap: tuple[int, ...] = (0,),
    essential: int | None = None,
) -> None:
    if rows:
        table(headings, rows, no_wrap=no_wrap, essential=essential)
    else:
        line(nothing)


def _state(state: str) -> Styled:
    return Styled(state, _STYLES.get(state, ""))


def _can_be_slim(platform: Json, model: str) -> bool:
    runtimes = set(platform["modelRuntimes"].get(model, ())) & set(platform.get("slimRuntimes", ()))
    return bool(runtimes) and platform["modelClasses"].get(model) in ("phone", "tablet")


def _model(spec: Json) -> str:
    words = (spec.get(key) for key in ("model", "class", "osVersion", "imageTag", "mode"))
    return " ".join(word for word in words if word and word != spec["platform"])


def _wants(members: list[Json]) -> str:
    """As in `2 x web + ios 18 with gpu`."""
    kinds = Counter(f"{spec['platform']} {_model(spec)}".strip() for spec in members)
    text = " + ".join(kind if count == 1 else f"{count} x {kind}" for kind, count in kinds.items())
    required = ", ".join(members[0].get("requires", ()))
    return f"{text} with {required}" if required else text


def _hold_left(lease: Json) -> str:
    if "holdRemainingMs" not in lease:
        return ""
    return "unknown" if lease.get("timeLeftUnknown") else _span(lease["holdRemainingMs"])


def _worker_note(worker: Json) -> str:
    notes = ["drained"] if worker["drained"] else []
    if worker["connection"] == "disconnected":
        notes.append(f"last seen {_age(worker['lastSeenAt'])} ago")
    return ", ".join(notes)


def _device_state(device: Json) -> str:
    """`ready` and `leased` only for a device that can be granted, or used by its holder."""
    state: str = device["state"]
    if device.get("unreachable") and state != "unknown":
        return "unreachable"
    if "crashCause" in device:
        return "crashed"
    return "drained" if device.get("drained") and state == "ready" else state


def _step(device: Json) -> str:
    if "step" not in device:
        return ""
    return f"{device['step']}, {_span(device.get('transitionAgeMs', 0))} so far"


def _age(epoch_ms: int) -> str:
    return _span(round(time.time() * 1000) - epoch_ms)


def _span(ms: int) -> str:
    return format_duration(ms) if ms >= 1_000 else "0s"
