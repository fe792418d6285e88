"""Finds simlock's variables that have no effect here, so that nobody relies on one unawares."""

import os

_HONOURED = ("URL", "TOKEN", "AGENT_ID", "RUN", "BASELINE")
_SET_BY_GRANTS = ("SIMLOCK_IOS_DEVICE_SET", "SIMLOCK_DEVICE_UDID")
_ADVICE = {
    "SIMLOCK_HOME": "Set SIMLEASE_HOME, to a folder that simlock does not use.",
    "SIMLOCK_ADMIN_TOKEN": "The local socket needs no token; with a URL, set SIMLEASE_TOKEN.",
}

_reported: set[str] = set()


def describe_ignored_variables() -> str | None:
    """A notice that names each such variable, once in a process. It never has their values."""
    names = sorted(
        name
        for name in os.environ
        if name.startswith("SIMLOCK_")
        and os.environ[name]
        and name.removeprefix("SIMLOCK_") not in _HONOURED
        and not name.startswith(_SET_BY_GRANTS)
        and name not in _reported
    )
    if not names:
        return None
    _reported.update(names)
    advice = [_ADVICE[name] for name in names if name in _ADVICE]
    verb = "is" if len(names) == 1 else "are"
    return " ".join([f"{', '.join(names)} {verb} set, and ignored by simlease.", *advice])
