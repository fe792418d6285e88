"""Prints the daemon's replies as tables and text."""

import time
from collections import Counter

from simlease.cli.holders import ORIGINS, OWNERS, name_of, origins, owners
from simlease.cli.tables import NOTE, Cell, Styled, line, table
from simlease.client.calls import Json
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
_HELD_BY = {"local": "(a caller on the worker)", "group": "(set aside for a group)"}


def workers(rows: list[Json]) -> None:
    _list(
        "There are no workers. `token create --role worker` shows how to add one.",
        ("WORKER", "LABEL", "LINK", "LEASES", "PLATFORMS", "TAGS", "VERSION", NOTE),
        [
            (
                w["id"],
                w["label"],
                styled_state(w["connection"]),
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
                model_of(d["spec"] | {"mode": d.get("mode") if "mode" in d["spec"] else None}),
                styled_state(_device_state(d)),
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
                _span(lease["remainingMs"])
                if lease["state"] == "live"
                else styled_state(lease["state"]),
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
                str(r["queuePosition"]) if "queuePosition" in r else styled_state(r["stage"]),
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
        cells.append((styled_state(state), finding["message"]))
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


def styled_state(state: str) -> Styled:
    return Styled(state, _STYLES.get(state, ""))


def _can_be_slim(platform: Json, model: str) -> bool:
    runtimes = set(platform["modelRuntimes"].get(model, ())) & set(platform.get("slimRuntimes", ()))
    return bool(runtimes) and platform["modelClasses"].get(model) in ("phone", "tablet")


def model_of(spec: Json) -> str:
    words = (spec.get(key) for key in ("model", "class", "osVersion", "imageTag", "mode"))
    return " ".join(word for word in words if word and word != spec["platform"])


def _wants(members: list[Json]) -> str:
    """As in `2 x web + ios 18 with gpu`."""
    kinds = Counter(f"{spec['platform']} {model_of(spec)}".strip() for spec in members)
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
