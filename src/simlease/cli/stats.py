"""`stats`: who used what, and how long they waited."""

import argparse
import csv
import io
import re
from datetime import UTC, datetime

from simlease.cli import output, tables
from simlease.cli.invocation import Invocation, duration, usage
from simlease.client.calls import Json
from simlease.client.urls import route
from simlease.contract.durations import format_duration

_GROUPS = ("platform", "worker", "team", "token", "label", "requester")
_COUNTS = ("requests", "granted", "rejected", "expired", "lost")
_TROUBLES = {"rejected": "REJECTED", "expired": "EXPIRED", "lost": "LOST", "maxHold": "MAX-HOLD"}
_TIMES = {"heldMs": "HELD", "waitP50Ms": "WAIT P50", "waitP95Ms": "P95", "waitMaxMs": "MAX"}
_ROWS_SHOWN = {"token": 10, "label": 10, "requester": 10}
_UNINFORMATIVE = {"local", "(none)", "(unknown)"}
_BOOL_OR_DATE = r"(?i)true|false|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[\W\d]+"


def stats(call: Invocation) -> None:
    call.add("--since", type=duration, help="how far back to start (default: 24h)")
    call.add("--from", dest="start", type=_parse_time, help="when to start, as in 2026-03-01T09:00")
    call.add("--to", dest="end", type=_parse_time, help="when to end (default: now)")
    call.switch("--csv", "print CSV")
    args = call.parse(json=True)
    if args.csv and call.wants_json:
        raise usage("--csv and --json cannot go together.", "Pass one of them.")
    if args.since is not None and args.start is not None:
        raise usage("--since and --from cannot go together.", "Pass one of them.")
    query = {"since": args.since, "from": args.start, "to": args.end}
    reply = call.client.call("GET", route("/stats", **query))
    if call.wants_json:
        output.result(reply)
        return
    if args.csv:
        output.write(output.STDOUT, _csv(reply).encode())
    else:
        _show(reply)
    if reply["window"]["partial"]:
        output.notice(
            f"The event history starts at {_iso(reply['window']['historyFrom'])}, so any earlier "
            "use is missing. eventLog.retentionMs and eventLog.maxEvents say how much is kept."
        )


def _parse_time(text: str) -> int:
    """An ISO date or time, which is local unless it has an offset, or epoch milliseconds."""
    try:
        if text.isascii() and text.isdigit() and len(text) > 10:
            return int(text)
        return round(datetime.fromisoformat(text.strip().upper()).timestamp() * 1000)
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(
            f"{text[:40]!r} is not a time; write 2026-03-01, 2026-03-01T09:00Z or epoch ms"
        ) from None


def _iso(ms: int) -> str:
    return datetime.fromtimestamp(ms // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _show(reply: Json) -> None:
    tables.line(f"From {_iso(reply['window']['from'])} to {_iso(reply['window']['to'])}")
    for group in _GROUPS:
        rows: list[Json] = reply.get(f"{group}s", [])  # An older daemon has fewer groups.
        if group == "platform":
            rows = [*rows, reply["totals"]]
        elif all(row["name"] in _UNINFORMATIVE for row in rows):
            continue
        shown = rows[: _ROWS_SHOWN.get(group)]
        tables.line("")
        _table(group, shown)
        if len(rows) > len(shown):
            tables.line(f"--csv and --json list more {group}s.")


def _table(group: str, rows: list[Json]) -> None:
    """A kind of trouble that no row has is left out, which leaves room for the names."""
    troubles = [name for name in _TROUBLES if any(row.get(name) for row in rows)]
    headings = [group.upper(), "REQUESTS", "GRANTED", *_TIMES.values()]
    cells = [
        [
            str(row.get("label", row["name"])),
            str(row["requests"]),
            str(row["granted"]),
            *(format_duration(row[time]) if time in row else "" for time in _TIMES),
            *(str(row[name] or "") for name in troubles),
        ]
        for row in rows
    ]
    named = [_TROUBLES[name] for name in troubles]
    tables.table([*headings, *named], cells, no_wrap=range(1, 7), essential=len(headings))


def _csv(reply: Json) -> str:
    text = io.StringIO()
    # Text is quoted, since some spreadsheets would split a name at a semicolon.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    numbers = (*_COUNTS, *_TIMES, "maxHold")  # A new column goes last, so that none moves.
    writer.writerow(["group", "name", "label", *numbers])
    rows = [("total", reply["totals"])]
    rows += [(group, row) for group in _GROUPS for row in reply.get(f"{group}s", ())]
    rows += [("series", {**point, "name": _iso(point["from"])}) for point in reply["series"]]
    for group, row in rows:
        names = (_as_text(row.get(name, "")) for name in ("name", "label"))
        writer.writerow([group, *names, *(row.get(name) for name in numbers)])
    return text.getvalue()


def _as_text(name: str) -> str:
    """A leading apostrophe keeps a spreadsheet from reading a formula, a number or a date."""
    name = output.printable(name)
    is_word = re.match(r"[^\W\d]", name) and not re.fullmatch(_BOOL_OR_DATE, name.strip())
    return name if is_word or not name else f"'{name}"
