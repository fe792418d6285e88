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

_GROUPS = ("platform", "worker", "requester")
_COUNTS = ("requests", "granted", "rejected", "expired", "lost")
_TIMES = {"heldMs": "HELD", "waitP50Ms": "WAIT P50", "waitP95Ms": "P95", "waitMaxMs": "MAX"}
_REQUESTERS_SHOWN = 10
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
        rows: list[Json] = reply[f"{group}s"]
        shown = {"platform": [*rows, reply["totals"]], "requester": rows[:_REQUESTERS_SHOWN]}
        cells = [
            [
                row.get("label", row["name"]),
                *(str(row[count]) for count in _COUNTS),
                *(format_duration(row[time]) if time in row else "" for time in _TIMES),
            ]
            for row in shown.get(group, rows)
        ]
        if cells:
            tables.line("")
            tables.table([*map(str.upper, (group, *_COUNTS)), *_TIMES.values()], cells, no_wrap=())
    if len(reply["requesters"]) > _REQUESTERS_SHOWN:
        tables.line("--csv and --json list more requesters.")


def _csv(reply: Json) -> str:
    text = io.StringIO()
    # Text is quoted, since some spreadsheets would split a name at a semicolon.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(["group", "name", "label", *_COUNTS, *_TIMES])
    rows = [("total", reply["totals"])]
    rows += [(group, row) for group in _GROUPS for row in reply[f"{group}s"]]
    rows += [("series", {**point, "name": _iso(point["from"])}) for point in reply["series"]]
    for group, row in rows:
        names = (_as_text(row.get(name, "")) for name in ("name", "label"))
        writer.writerow([group, *names, *(row.get(name) for name in (*_COUNTS, *_TIMES))])
    return text.getvalue()


def _as_text(name: str) -> str:
    """A leading apostrophe keeps a spreadsheet from reading a formula, a number or a date."""
    name = output.printable(name)
    is_word = re.match(r"[^\W\d]", name) and not re.fullmatch(_BOOL_OR_DATE, name.strip())
    return name if is_word or not name else f"'{name}"
