"""`daemon reload`, and the reload that follows a change of config.toml. Neither starts a daemon."""

import time

from simlease.cli import output
from simlease.cli.invocation import Invocation
from simlease.client.calls import SLOW_WORK, Client, Json
from simlease.client.local import LocalEndpoint
from simlease.config.load import load_settings
from simlease.contract.errors import SimleaseError
from simlease.system.clocks import ListeningClock

_START_MS = 30_000
_POLL_SECONDS = 0.05
_KEYS_SHOWN = 20


class CannotReload(SimleaseError):
    """The daemon is release 0.1.0."""


def reload(call: Invocation) -> None:
    call.parse(json=True)
    if (reloaded := reload_daemon(call.daemon())) is None:
        load_settings(call.home())
        sentence = "The daemon is not running. It reads config.toml when it starts."
        call.report({"status": "not-running"}, sentence)
        return
    for warning in reloaded["warnings"]:
        output.notice(warning)
    sentence = f"Applied {_listed(keys)}." if (keys := reloaded["changed"]) else "Nothing to apply."
    call.report({"status": "reloaded", **reloaded}, sentence)
    _name_waiting_keys(call, reloaded)


def apply_saved(call: Invocation) -> None:
    """The key is saved whatever happens here, so a failure is a notice and not an error."""
    try:
        reloaded = reload_daemon(call.daemon())
    except SimleaseError as error:
        output.notice(f"Saved, but not applied: {error.message} {error.hint or ''}".strip())
        return
    if reloaded is not None:
        if reloaded["changed"]:
            output.notice(f"Applied {_listed(reloaded['changed'])} to the running daemon.")
        _name_waiting_keys(call, reloaded)


def reload_daemon(daemon: LocalEndpoint) -> Json | None:
    """None if no daemon is running."""
    clock = ListeningClock()
    # One that is starting may have read the file before it was changed.
    while (state := daemon.find().state) == "starting" and clock.now() < _START_MS:
        time.sleep(_POLL_SECONDS)
    if state in ("gone", "stopping"):
        return None
    policy = SLOW_WORK if state == "serving" else SLOW_WORK._replace(silence_ms=5_000, outage_ms=0)
    try:
        return Client(daemon, may_start_daemon=False).call("POST", "/reload", {}, policy=policy)
    except SimleaseError as error:
        if error.code not in ("UNKNOWN_REQUEST", "GATEWAY_STANDBY"):
            raise
        raise CannotReload(
            "CAPABILITY_MISSING",
            "The daemon is an older simlease, which reads its settings only when it starts.",
            hint=f"Run `{daemon.cli} daemon restart`.",
        ) from None


def _name_waiting_keys(call: Invocation, reloaded: Json) -> None:
    if keys := reloaded["needsRestart"]:
        restart = f"{call.daemon().cli} daemon restart"
        output.notice(f"A restart is needed for {_listed(keys)}: run `{restart}`.")


def _listed(keys: list[str]) -> str:
    more = f" and {len(keys) - _KEYS_SHOWN} more" if len(keys) > _KEYS_SHOWN else ""
    return ", ".join(keys[:_KEYS_SHOWN]) + more
