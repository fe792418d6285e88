"""`artifacts list`, `get` and `remove`, and what `run --record` does at its end."""

import time
from argparse import Namespace

from simlease.cli import output
from simlease.cli.invocation import Invocation
from simlease.client import recordings
from simlease.client.calls import Json
from simlease.client.session import LeaseSession
from simlease.client.wording import rounded_duration
from simlease.contract.errors import SimleaseError

_NAMED = "a lease's id, for its latest recording, or a recording's id"
_DEFAULT_LIMIT = 200


def listing(call: Invocation) -> None:
    call.add("id", metavar="LEASE", nargs="?", help="only this lease's recordings")
    text = f"the latest so many, up to 1000 (default: {_DEFAULT_LIMIT})"
    call.add("--limit", type=int, default=_DEFAULT_LIMIT, metavar="N", help=text)
    args = call.parse(json=True)
    reply = recordings.list_recordings(call.client, args.id, args.limit)
    call.show(reply, _show_table)
    if len(reply["recordings"]) == args.limit:
        output.notice(f"These are the latest {args.limit}. Name a lease, or raise --limit.")
    for error in reply.get("errors", ()):
        output.notice(f"One worker's recordings are missing. {error['message']}")


def get(call: Invocation) -> None:
    call.add("id", metavar="LEASE", help=_NAMED)
    call.add("folder", metavar="FOLDER", help="where to save the files; it is made if need be")
    call.switch("--overwrite", "replace files of the same names")
    args = call.parse(json=True)
    recording = recordings.save_recording(
        call.client,
        args.id,
        args.folder,
        overwrite=args.overwrite,
        on_encoding=lambda: output.notice("Waiting for the video to be encoded."),
    )
    call.show({"recording": recording}, lambda _: _show_paths(recording))
    for note in recording.get("notes", ()):
        output.notice(note)


def remove(call: Invocation) -> None:
    call.add("id", metavar="LEASE", help=_NAMED)
    args = call.parse(json=True)
    recording = recordings.delete_recording(call.client, args.id)
    ids = {"recordingId": recording["id"], "leaseId": recording["leaseId"]}
    call.report(ids, f"Removed the recording of lease {recording['leaseId']}.")


def after_run(args: Namespace, session: LeaseSession, *, succeeded: bool) -> None:
    """Discard the recordings of a success if that was asked for, or say how to get them."""
    daemon = ["--gateway"] * args.gateway + ["--local"] * args.local
    # A token does not belong in a log, so the flags are named and not repeated.
    flags = " with the same --url and --token" if args.url or args.token else ""
    for member in session.members:
        if succeeded and args.record == "on-failure":
            try:
                recordings.discard(session.client, member.grant.lease["recordingId"])
                continue
            except SimleaseError as error:
                output.notice(f"The recording could not be discarded. {error.message}")
        command = recordings.command_to_get(member.lease_id, *daemon)
        output.notice(f"To get the recording, run `{command}`{flags}.")


def _show_paths(recording: Json) -> None:
    for file in recording["files"]:
        output.text(output.printable(file["path"]))


def _show_table(reply: Json) -> None:
    from rich.filesize import decimal

    from simlease.cli.tables import NOTE, line, table

    if not reply["recordings"]:
        line("There are no recordings. `simlease run --record` makes one.")
        return
    lease_ids = [each["leaseId"] for each in reply["recordings"]]
    rows = [
        (
            each["leaseId"],
            time.strftime("%Y-%m-%d %H:%M", time.localtime(each["startedAt"] / 1000)),
            rounded_duration(each["endedAt"] - each["startedAt"]) if "endedAt" in each else "",
            each.get("endReason", "ended") if each["state"] == "finished" else each["state"],
            each.get("label", ""),
            each["platform"],
            each["team"],
            decimal(sum(file["size"] for file in each["files"])) if each["files"] else "",
            each["id"] if lease_ids.count(each["leaseId"]) > 1 else "",
            " ".join(each.get("notes", ())),
        )
        for each in reply["recordings"]
    ]
    headings = ("LEASE", "STARTED", "LENGTH", "STATE", "LABEL", "PLATFORM", "TEAM", "SIZE")
    table((*headings, "RECORDING", NOTE), rows, essential=4)
