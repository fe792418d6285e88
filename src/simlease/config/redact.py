"""Keeps secrets out of what `simlease config` prints and out of error messages."""

import re
from typing import Any

from simlease.config.keys import Key

REDACTED = "[redacted]"

_SECRET_PART = "token|secret|passw|passphrase|credential|apikey|authorization|cookie"
_SECRET_WORDS = {"auth", "dsn", "key", "keys", "pass", "pat", "pin", "pw", "pwd", "webhook"}
_PUBLIC = (("gateway", "pin"), ("http", "tlsKey"))
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,200}:)[^\s/]+(?=@)")
_ASSIGNED = re.compile(
    rf"""((?:{_SECRET_PART}|[_-]key)\w{{0,40}}=|bearer )(?!["']?\$)(?:"[^"]*"|'[^']*'|[^\s&"']+)""",
    re.IGNORECASE,
)


def redact(key: Key, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: redact((*key, name), inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [redact(key, inner) for inner in value]
    if value is None or isinstance(value, bool):
        return value
    if _is_secret(key) or _may_be_a_webhook(key, value):
        return REDACTED
    if isinstance(value, str):
        return _ASSIGNED.sub(rf"\1{REDACTED}", _URL_PASSWORD.sub(rf"\1{REDACTED}", value))
    return value


def _may_be_a_webhook(key: Key, value: object) -> bool:
    """Whoever has a webhook's URL can post to it, and any part of the URL may be the secret."""
    if key[:1] != ("alerts",):
        return False
    is_public = not {"name", "events", "format"}.isdisjoint(key[2:])
    return not is_public or "/" in str(value)


def _is_secret(key: Key) -> bool:
    # A pool, a driver or a tool may be called "auth" without being a secret.
    names = key[2:] if key[:1] in (("pools",), ("drivers",)) else key
    if names[:1] == ("tools",) or key[:2] in _PUBLIC:
        return False
    return any(isinstance(name, str) and _looks_secret(name) for name in names)


def _looks_secret(name: str) -> bool:
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
    return bool(words & _SECRET_WORDS or re.search(_SECRET_PART, name, re.IGNORECASE))
