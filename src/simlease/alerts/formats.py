"""The body and the headers of an alert."""

import hmac
import html
from typing import Any, NamedTuple

import msgspec

from simlease._version import __version__
from simlease.contract.alerts import Destination
from simlease.contract.durations import format_duration
from simlease.contract.events import Event
from simlease.contract.text import as_one_line

# simlock's names too, so that a receiver that was written for it works unchanged.
_HEADER_PREFIXES = ("X-Simlease", "X-Simlock")
_FIRST_FIELDS = ("worker", "label", "team", "platform", "waitedMs", "reason")
_VALUE_CHARS = 300
_LINE_CHARS = 2_000


class Message(NamedTuple):
    body: bytes
    headers: dict[str, str]


def message_for(
    destination: Destination, event: Event, host: str, worker_label: str | None = None
) -> Message:
    """`host` is the machine that sends it, and `worker_label` names the event's `workerId`."""
    is_slack = destination.format == "slack"
    body = msgspec.json.encode(_for_slack(_line(event, host, worker_label)) if is_slack else event)
    own = {"Event": event.event, "Delivery": as_one_line(event.id)[:200]}
    if destination.secret is not None:
        digest = hmac.digest(destination.secret.encode(), body, "sha256")
        own["Signature"] = f"sha256={digest.hex()}"
    headers = {"Content-Type": "application/json", "User-Agent": f"simlease/{__version__}"}
    for prefix in _HEADER_PREFIXES:
        headers |= {f"{prefix}-{name}": value for name, value in own.items()}
    return Message(body, headers)


def _for_slack(line: str) -> dict[str, Any]:
    """Slack shows the block, and parses nothing in a rich text element of the type `text`.

    The top-level `text` is for notifications. Escaping cannot keep a bare URL there from becoming
    a link, which is why it is not the only copy.
    """
    section = {"type": "rich_text_section", "elements": [{"type": "text", "text": line}]}
    return {
        "text": html.escape(line, quote=False),
        "blocks": [{"type": "rich_text", "elements": [section]}],
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
    }


def _line(event: Event, host: str, worker_label: str | None) -> str:
    fields = {**event.payload, "worker": worker_label}
    names = dict.fromkeys([*_FIRST_FIELDS, *fields])
    shown = [_field(name, fields[name]) for name in names if fields.get(name) is not None]
    return _cut(" | ".join([f"simlease on {host}: {event.event}", *shown]), _LINE_CHARS)


def _field(name: str, value: object) -> str:
    if name.endswith("Ms") and isinstance(value, int) and 0 <= value < 2**53:
        name, value = name.removesuffix("Ms"), format_duration(value)
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return f"{name}: {_cut(text, _VALUE_CHARS)}"


def _cut(text: str, chars: int) -> str:
    text = as_one_line(" ".join(text.splitlines()))
    return text if len(text) <= chars else f"{text[: chars - 1]}…"
