"""Checks `[[alerts.destinations]]`. No message quotes a URL, since a webhook's URL is a secret."""

import difflib
import re
from collections.abc import Iterator
from typing import get_args
from urllib.parse import urlsplit

from simlease.config.keys import Problem, quote
from simlease.config.redact import redact
from simlease.config.urls import Url, parse_url
from simlease.contract.alerts import MAX_DESTINATIONS, AlertSettings, matches
from simlease.contract.events import EventName

DESTINATIONS = ("alerts", "destinations")

_URL_CHARS = 2_000
_ONLY_ON_A_GATEWAY = ("worker.", "request.")


def server_of(url: str) -> Url:
    """The scheme, host and port of a destination. Raises ValueError, which does not quote it."""
    if not re.fullmatch(f"[!-~]{{1,{_URL_CHARS}}}", url):
        raise ValueError(f"it must be up to {_URL_CHARS} ASCII characters, with no space")
    try:
        parts = urlsplit(url)
    except ValueError:
        raise ValueError("its host is malformed") from None
    return parse_url(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}")


def check_destinations(alerts: AlertSettings) -> Iterator[Problem]:
    """What stops the daemon from starting."""
    if (count := len(alerts.destinations)) > MAX_DESTINATIONS:
        yield Problem(DESTINATIONS, f"has {count} entries", f"Keep at most {MAX_DESTINATIONS}.")
    names = [destination.name for destination in alerts.destinations]
    for place, destination in enumerate(alerts.destinations):
        key = (*DESTINATIONS, place)
        if names.index(destination.name) != place:
            fault = f"is {quote(destination.name)}, as is that of an earlier destination"
            yield Problem((*key, "name"), fault, "Give each a name of its own.")
        if destination.events == ():
            fix = 'List events or patterns, as in ["worker.*"], or leave it out for the default.'
            yield Problem((*key, "events"), "is empty", fix)
        try:
            if server_of(destination.url).is_exposed:
                fix = "Use https. Plain http is only for localhost."
                yield Problem((*key, "url"), "would send alerts in the clear", fix)
        except ValueError as why:
            fix = "Write it as https://HOST/PATH."
            yield Problem((*key, "url"), f"cannot be used: {why}", fix)


def ineffective_destinations(alerts: AlertSettings, *, gateway: bool) -> Iterator[Problem]:
    """What loads, but would never match or would be refused."""
    for place, destination in enumerate(alerts.destinations):
        key = (*DESTINATIONS, place)
        for index, pattern in enumerate(destination.events or ()):
            if found := _never_matches(pattern, gateway=gateway):
                where, (why, fix) = (*key, "events", index), found
                yield Problem(where, f"is {quote(redact(where, pattern))}, which {why}", fix)
        is_slack = destination.url.lower().startswith("https://hooks.slack.com/services/")
        if is_slack and destination.format != "slack":
            fault = "is a Slack webhook, which refuses the generic format"
            yield Problem((*key, "url"), fault, 'Add format = "slack".')


def _never_matches(pattern: str, *, gateway: bool) -> tuple[str, str] | None:
    """Why, and the fix."""
    names = get_args(EventName)
    matched = [name for name in names if matches(pattern, name)]
    if not matched:
        close = [f"{pattern}.*"] if any(name.startswith(f"{pattern}.") for name in names) else []
        close = close or difflib.get_close_matches(pattern[:80].lower(), names, n=1, cutoff=0.8)
        fix = f'Did you mean "{close[0]}"?' if close else "docs/http-api.md lists the events."
        return "matches no event", fix
    if not gateway and all(name.startswith(_ONLY_ON_A_GATEWAY) for name in matched):
        fix = "Move it to the file that `simlease --gateway config` reads, or remove it."
        return "matches only events of a gateway", fix
    return None
