"""Names whoever holds a lease or waits for one. The web console does the same."""

import re

from simlease.client.calls import Json

OWNERS = ("TEAM", "TOKEN")
ORIGINS = ("RUN", "REQUESTER")

# A pid, an agent's session or an id, which a client uses when nobody chose a name.
_GENERATED = r"\d+(/.*)?|[\w-]+:.*|(tok|lse)_.*|[0-9a-f]{16,}|local"


def name_of(row: Json) -> str:
    """The most telling name that a person gave."""
    requester: str = row["requesterId"]
    chosen = "" if re.fullmatch(_GENERATED, requester) else requester
    names = (row.get("label", ""), chosen, row.get("tokenLabel", ""), _team(row))
    return next((name for name in names if name.strip()), requester)


def owners(row: Json) -> tuple[str, str]:
    """The cells under `OWNERS`. A token without a label is shown by its id, if that is known."""
    ids = (name for key in ("ownerId", "team") if (name := row.get(key, "")).startswith("tok_"))
    return _team(row), row.get("tokenLabel") or next(ids, "")


def origins(row: Json) -> tuple[str, str]:
    """The cells under `ORIGINS`. The requester is left out where another cell has it."""
    requester = row["requesterId"]
    is_shown = requester in (name_of(row), *owners(row))
    return row.get("runId", ""), "" if is_shown else requester


def _team(row: Json) -> str:
    """Empty for a team that only stands for a token or the socket."""
    team: str = row.get("team", "")
    return "" if team == "local" or team.startswith("tok_") else team
