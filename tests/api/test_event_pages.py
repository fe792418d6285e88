"""Paging through the event history, and asking again for what has not changed."""

from urllib.parse import urlencode

import pytest
from support.api import take
from support.lab import Lab


@pytest.fixture(scope="module")
def busy():
    """A daemon whose history is longer than one stretch of a search."""
    lab = Lab()
    lab.configure("[pools.board]\ndevices = ['b1']")
    try:
        lease = take(lab.start())
        for number in range(600):  # A renewal that changes the TTL always has an event.
            lab.http("POST", f"/v1/leases/{lease['id']}/renew", {"ttlMs": 900_001 + number})
        yield lab
    finally:
        lab.close()


def page(lab, **query):
    reply = lab.http("GET", f"/v1/events?{urlencode(query)}").json
    return reply["events"], reply.get("more", False)


@pytest.mark.parametrize("key", ["id", "seq"])
def test_pages_read_backwards_have_each_event_once(busy, key):
    everything, _ = page(busy)
    seen, more = page(busy, limit=7)
    assert seen == everything[-7:]
    while more:
        older, more = page(busy, limit=230, before=seen[0][key])
        seen = older + seen
    assert seen == everything
    assert page(busy, before=seen[0][key]) == ([], False)


def test_limit_goes_with_after_and_since(busy):
    everything, _ = page(busy)
    assert page(busy, after=0, limit=2) == (everything[:2], True)
    assert page(busy, after=499, limit=3) == (everything[499:502], True)
    assert page(busy, after=3, before=everything[6]["id"]) == (everything[3:6], False)
    assert page(busy, after=len(everything) - 2, limit=2) == (everything[-2:], False)
    assert len(page(busy, before=10**30)[0]) == 500


def test_a_reply_that_has_not_changed_is_304(api):
    first = api.http("GET", "/v1/tokens")
    tag = first.headers["ETag"]
    assert first.headers["Cache-Control"] == "no-store"
    for known in (tag, f"W/{tag}", f'"other", {tag}', "*"):
        again = api.http("GET", "/v1/tokens", headers={"If-None-Match": known})
        assert (again.status, again.body, again.headers["ETag"]) == (304, b"", tag)
    refused = api.http(
        "GET", "/v1/tokens", token=api.token("agent"), headers={"If-None-Match": "*"}
    )
    assert (refused.status, refused.headers["Cache-Control"]) == (403, "no-store")
    for known in (tag, "garbage", '"\xff'):
        changed = api.http("GET", "/v1/tokens", headers={"If-None-Match": known})
        assert (changed.status, changed.headers["ETag"] == tag) == (200, False)
