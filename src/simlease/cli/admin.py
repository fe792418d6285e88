"""An operator's commands: `token`, `doctor`, `cleanup` and `nuke`."""

from simlease.cli import output, views
from simlease.cli.inspect import CLEANUP_RULES
from simlease.cli.invitation import invitation
from simlease.cli.invocation import Invocation, duration, usage
from simlease.cli.leases import report_sweep
from simlease.client.calls import OUTAGES, SLOW_WORK, Json
from simlease.client.urls import route
from simlease.contract.errors import SimleaseError, bad_request

_DEEP_FLAGS = {
    "platform": ("NAME", "ios, android, web, or a pool's or a plug-in's name"),
    "device": ("MODEL", "a model or a fixed device (default: as for a lease)"),
    "report": ("FILE", "where the report goes (default: simlease-doctor-NAME.json)"),
    "plant": ("CMD", "a shell command that stores $SIMLEASE_MARK on a pool's device"),
    "read": ("CMD", "a shell command that prints that marker, if there is one"),
    "timeout": ("DURATION", "the limit for each step (default: 20m)"),
}


def create_token(call: Invocation) -> None:
    roles = ("agent", "viewer", "operator", "worker")
    meaning = "agents lease, viewers read, operators administer, and workers join a gateway"
    call.add("--role", required=True, type=str.lower, choices=roles, help=meaning)
    call.add("--label", metavar="TEXT", help="who or what it is for")
    call.add("--team", metavar="NAME", help="whose share and limits apply (default: its own team)")
    args = call.parse()
    body = {"role": args.role, "label": args.label, "team": args.team}
    # This comes first because a failure after the token is made would lose its secret.
    daemon = call.client.call("GET", "/status")["daemon"]
    made = _create(call, {name: value for name, value in body.items() if value is not None})
    setup = invitation(daemon, call.client.endpoint, args.role, made["secret"])
    output.result(made | ({"setup": setup[1]} if setup else {}))
    if setup and output.is_terminal(output.STDERR):
        output.aside({}, "", setup[0], "", f"  {setup[1]}")
    if args.team is not None and call.client.endpoint.is_socket:
        _notice_unknown_team(call.home(), args.team)


def _create(call: Invocation, body: Json) -> Json:
    try:
        return call.client.call_once("POST", "/tokens", body)
    except SimleaseError as error:
        if error.code == "BAD_REQUEST" and error.message.startswith("`team` is not a field"):
            raise bad_request(
                "That daemon is too old to know teams, so no token was made.",
                "Upgrade and restart it, or leave --team out.",
            ) from None
        raise


def _notice_unknown_team(home: str, team: str) -> None:
    """Only a local daemon's teams are known, from its config.toml."""
    from simlease.config.load import load_settings

    try:
        teams = load_settings(home)[0].teams
    except SimleaseError:  # The token is made. `config check` and `doctor` report a bad file.
        return
    if team not in teams:
        known = f" The file has: {', '.join(sorted(teams)[:20])}." if teams else ""
        output.notice(
            f"config.toml has no [teams.{team}] table, so that team has no limits and no share "
            f"of its own.{known}"
        )


def list_tokens(call: Invocation) -> None:
    call.parse(json=True)
    call.show(call.client.call("GET", "/tokens"), views.tokens)


def revoke_token(call: Invocation) -> None:
    call.add("id", metavar="TOKEN_ID", help="as `token list` shows it")
    args = call.parse()
    output.result(call.client.call_once("DELETE", route("/tokens/{}", args.id)))


def doctor(call: Invocation) -> int:
    call.switch("--fix", "repair what can be repaired safely")
    call.switch("--purge-orphans", "delete devices that simlease made but no longer tracks")
    call.switch("--yes", "do not ask before --purge-orphans")
    call.switch("--deep", "take a new device through its whole life, and write a report")
    for flag, (metavar, meaning) in _DEEP_FLAGS.items():
        kind = duration if flag == "timeout" else str
        call.add(f"--{flag}", metavar=metavar, type=kind, help=f"with --deep: {meaning}")
    args = call.parse(json=True)
    if args.deep:
        from simlease.cli.deep_doctor import deep_doctor  # It imports the drivers.

        return deep_doctor(call, args)
    if given := [flag for flag in _DEEP_FLAGS if getattr(args, flag) is not None]:
        raise usage(f"--{given[0]} needs --deep.", "Add --deep, or leave it out.")
    if args.purge_orphans:
        call.confirm("Delete the orphaned devices?")
    findings, exit_code = diagnose(call, {"fix": args.fix, "purgeOrphans": args.purge_orphans})
    call.show({"findings": findings}, views.findings)
    return exit_code


def diagnose(call: Invocation, body: Json) -> tuple[list[Json], int]:
    """The findings and an exit code. A daemon that cannot be reached is a finding too."""
    client = call.client
    try:
        return client.call("POST", "/doctor", body, policy=SLOW_WORK)["findings"], 0
    except SimleaseError as error:
        if client.has_connected and error.code not in OUTAGES:
            raise
        findings = [_finding("daemon-unavailable", error)]
        if client.endpoint.is_socket and error.code != "BAD_CONFIG":
            findings += _check_config(call.home())
        return findings, error.exit_code


def cleanup(call: Invocation) -> None:
    call.switch("--dry-run", "only say what would be done")
    call.add("--rule", choices=CLEANUP_RULES, help="apply only this rule")
    args = call.parse(json=True)
    body = {"dryRun": args.dry_run} | ({"rule": args.rule} if args.rule else {})
    reply = call.client.call_once("POST", "/cleanup", body, policy=SLOW_WORK)
    call.show(reply["actions"], lambda actions: views.cleanup(actions, args.dry_run))
    raise_worker_errors(reply)


def nuke(call: Invocation) -> None:
    call.switch("--delete-devices", "also delete the devices that simlease made")
    call.switch("--yes", "do not ask first")
    call.refuse("--platform")
    args = call.parse()
    call.confirm(f"End every lease{' and delete every device' if args.delete_devices else ''}?")
    body = {"deleteDevices": args.delete_devices}
    reply = call.client.call_once("POST", "/nuke", body, policy=SLOW_WORK)
    report_sweep(reply)
    raise_worker_errors(reply)


def raise_worker_errors(reply: Json) -> None:
    if errors := reply.get("errors"):
        causes = " ".join(error["message"] for error in errors[:10])
        raise SimleaseError(
            "TOOL_FAILED",
            f"This was not done on {len(errors)} of the workers. {causes}",
            hint="`simlease --gateway doctor` says what is wrong with them.",
            workerIds=[error["workerId"] for error in errors],
        )


def _check_config(home: str) -> list[Json]:
    from simlease.config.load import load_settings

    try:
        warnings = load_settings(home)[1]
    except SimleaseError as error:
        return [_finding("config", error)]
    return [{"kind": "config", "severity": "warning", "message": text} for text in warnings]


def _finding(kind: str, error: SimleaseError) -> Json:
    return {"kind": kind, "severity": "error", **error.to_wire()}
