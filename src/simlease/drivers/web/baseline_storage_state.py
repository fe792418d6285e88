"""Reads the `storageState` files that Playwright writes."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from simlease.contract.errors import SimleaseError
from simlease.contract.records import Record
from simlease.drivers.web.baseline_archive import Cookie, Partition

MAX_BYTES = 32 << 20
MAX_ORIGINS = 200
MAX_COOKIES = 3_000
"""Chromium drops some when it has more."""

_HINT = "Write one with Playwright's `context.storage_state(path=...)`."


class Item(Record, frozen=True):
    name: str
    value: str


class Store(Record, frozen=True):
    name: str
    auto_increment: bool = False
    key_path: str | None = None
    key_path_array: list[str] | None = None
    indexes: list[dict[str, Any]] = []
    records: list[dict[str, Any]] = []


class Database(Record, frozen=True):
    name: str
    version: Annotated[int, msgspec.Meta(ge=1)]
    stores: list[Store]


class Origin(Record, frozen=True):
    origin: str
    local_storage: list[Item] = []
    indexed_db: list[Database] = msgspec.field(default=[], name="indexedDB")


class StorageState(NamedTuple):
    cookies: Sequence[Cookie]
    origins: Sequence[Origin]


class _Cookie(Record, frozen=True):
    name: str
    value: str
    domain: str = ""
    url: str = ""
    path: str = "/"
    expires: Annotated[float, msgspec.Meta(ge=-1, le=253_402_300_799)] | None = None
    """In seconds. The limit is the year 9999, which also catches milliseconds."""
    http_only: bool = False
    secure: bool = False
    same_site: str | None = None
    partition_key: str | Partition | None = None
    has_cross_site_ancestor: bool = msgspec.field(default=True, name="_crHasCrossSiteAncestor")


class _File(Record, frozen=True):
    cookies: Annotated[list[_Cookie], msgspec.Meta(max_length=MAX_COOKIES)] = []
    origins: Annotated[list[Origin], msgspec.Meta(max_length=MAX_ORIGINS)] = []


def read(path: Path) -> StorageState:
    """Blocks. An error never repeats a value, which may be a credential."""
    if path.stat().st_size > MAX_BYTES:
        message = f"A storageState file may have at most {MAX_BYTES >> 20} MiB."
        raise SimleaseError("TOO_LARGE", message, hint="Save the baseline from a lease instead.")
    try:
        tree = json.loads(path.read_bytes(), parse_constant=_refuse_constant)
        if isinstance(tree, list):  # As `context.cookies()` gives them.
            tree = {"cookies": tree}
        file = msgspec.convert(tree, _File)
        if not tree.keys() & {"cookies", "origins"}:
            raise ValueError("it has neither `cookies` nor `origins`")
        cookies = [_cookie(each) for each in file.cookies]
        msgspec.json.encode(cookies)  # A lone surrogate fails here, and not in the browser.
        origins = [_with_plain_origin(each) for each in file.origins]
    except UnicodeError:
        raise _not_a_storage_state("it has text that is not Unicode") from None
    except RecursionError:
        raise _not_a_storage_state("it is nested too deeply") from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise _not_a_storage_state(f"it is not JSON at {where} ({error.msg})") from None
    except ValueError as error:
        raise _not_a_storage_state(str(error)) from None
    _refuse_others(tree, ("cookies", "origins"))
    for each in tree.get("origins", ()):
        _refuse_others(each, ("origin", "localStorage", "indexedDB"))
    return StorageState(cookies, origins)


def origin_of(url: str) -> str | None:
    """None unless it is a web page's address."""
    try:
        parts = urlsplit(url)
        is_web = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return None
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}" if is_web else None


def _cookie(given: _Cookie) -> Cookie:
    url = urlsplit(origin_of(given.url) or "")
    if not (domain := given.domain or url.hostname):
        raise ValueError(f"the cookie {given.name[:80]!r} has no domain")
    same_site = given.same_site.capitalize() if given.same_site else None
    if same_site not in (None, "Strict", "Lax", "None"):
        raise ValueError(f"the sameSite of cookie {given.name[:80]!r} is not Strict, Lax or None")
    secure = given.secure or url.scheme == "https"
    partition = given.partition_key or None
    if isinstance(partition, str):
        partition = Partition(partition, given.has_cross_site_ancestor)
    return Cookie(
        name=given.name,
        value=given.value,
        domain=domain,
        path=given.path,
        expires=None if given.expires == -1 else given.expires,
        http_only=given.http_only,
        secure=secure,
        # Firefox and WebKit report None for a cookie that set nothing. Chromium would drop it.
        same_site=None if same_site == "None" and not secure else same_site,
        partition_key=partition,
    )


def _with_plain_origin(given: Origin) -> Origin:
    if (origin := origin_of(given.origin)) is None:
        raise ValueError(f"the origin {given.origin[:80]!r} is not http:// or https://")
    return msgspec.structs.replace(given, origin=origin)


def _refuse_others(table: dict[str, object], known: Sequence[str]) -> None:
    if other := next((name for name, value in table.items() if value and name not in known), None):
        raise SimleaseError(
            "BAD_REQUEST",
            f"The storageState file has {other[:80]!r}, which a baseline cannot keep.",
            hint="Remove it from the file. A baseline keeps cookies, localStorage and indexedDB.",
        )


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _not_a_storage_state(why: str) -> SimleaseError:
    return SimleaseError("BAD_REQUEST", f"This is not a storageState file: {why}.", hint=_HINT)
