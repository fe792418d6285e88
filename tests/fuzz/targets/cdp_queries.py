"""The query of /v1/cdp: it is refused with no token shown, or read as it was written."""

import string
from types import SimpleNamespace
from urllib.parse import quote, urlencode

import msgspec
from fuzz.harness import Target
from yarl import URL

from simlease.api.cdp_query import read_query
from simlease.contract.errors import SimleaseError

SECRET = "slk_s3cr3t"


def pairs_of(text):
    """As aiohttp reads a request's target."""
    return URL.build(path="/v1/cdp", query_string=text, encoded=True).query


def read(text):
    try:
        return read_query(SimpleNamespace(query=pairs_of(text)))
    except SimleaseError as error:
        assert error.code == "BAD_REQUEST"
        assert SECRET.encode() not in msgspec.json.encode(error.to_wire())
        return None


def check(data):
    text = quote(data, string.punctuation)  # The HTTP parser refuses any other byte.
    # With no & before it, the token lands in whatever name or value came last.
    if query := read(f"{text}?token={SECRET}"):
        assert SECRET not in repr(query)
    if not (query := read(text)):
        return
    given = pairs_of(text)
    msgspec.json.encode(query.ask)  # It will be stored.
    assert (query.session, query.ask.label) == (given.get("session"), given.get("label"))
    assert query.session or not query.idle_ms
    assert (query.ask.count, query.ask.lease_id) == (1, None)
    # /json/version repeats the query in its URL, which must lead to the same session.
    assert read(urlencode(list(given.items()))) == query


TARGET = Target(
    check,
    covers=["api.cdp_query"],
    seeds=[
        b"",
        b"token=slk_a&session=one&idle=30s&ttl=90s&timeoutMs=5000&label=a+b%C3%A9",
        b"option=viewport%3D390x844&option=locale=de&meta=a=b&requires=gpu,eu&requires=x",
        b"platform=web&class=desktop&os=%3E%3D18&baseline=a&priority=-3&no-wait&record",
        b"run=a&agent-id=b&device=c&expose=3000",
        b"<<<requires=a&>>>",
    ],
    findings=[b"option=a%20b=c"],
    words=[
        "&",
        "=",
        "%00",
        "%ff",
        "%ed%a0%80",
        "session=",
        "idle=",
        "ttl=",
        "meta=",
        "true",
        "1e9",
    ],
)
