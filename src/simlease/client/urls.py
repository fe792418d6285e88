"""Builds the path and query of a call from text that a user gave."""

from simlease.contract.errors import SimleaseError
from simlease.contract.limits import ID_CHARS


def route(template: str, *names: str, **query: str | int | None) -> str:
    """A path in which each `{}` is one segment, whatever the name holds."""
    for name in names:
        # `/leases/` and `/leases/.` may be read as `/leases`, where DELETE ends every lease.
        if not name.strip("."):
            raise SimleaseError("USAGE", f"{name!r} is not an id.")
    for text in (*names, *map(str, query.values())):
        if len(text) > ID_CHARS:
            raise SimleaseError("USAGE", f"{text[:20]!r}... is over {ID_CHARS} characters long.")
    pairs = "&".join(f"{k}={escape(str(v))}" for k, v in query.items() if v is not None)
    return template.format(*map(escape, names)) + (f"?{pairs}" if pairs else "")


def escape(text: str) -> str:
    if text.isascii() and text.replace("_", "").replace("-", "").isalnum():
        return text  # True of most ids, which spares most commands a slow import.
    from urllib.parse import quote

    return quote(text, safe="", errors="surrogateescape")
