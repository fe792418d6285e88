"""One contract, on each real store."""

import asyncio
import re

import pytest
from support.android_sdk import free_port
from support.relay import Relay
from support.stores import SERVERS
from support.waiting import eventually

from simlease.authority import (
    Applied,
    BadStoreUrl,
    Rejected,
    StoreUnavailable,
    StoreUnsafe,
    Unknown,
    _node,
    hold_node,
    open_store,
    probe_store,
)
from simlease.authority._store import retry, swap_until_known

pytestmark = pytest.mark.outside


@pytest.fixture(params=SERVERS)
async def pair(request, servers):
    """Two clients of one empty store."""
    server = servers(request.param)
    url = server.url(server.fresh())
    stores = open_store(url), open_store(url)
    yield stores
    for store in stores:
        await store.close()


async def read(store, key="a/k"):
    """MinIO hangs up after it rejects a swap, which can fail the next call."""
    return await retry(lambda: store.get(key), timeout=10, within=30)


async def test_a_lost_race_is_rejected_whatever_numbers_its_error_happens_to_show(pair):
    ours, theirs = pair
    await ours.swap("a/409", b"1", None)
    assert isinstance(await theirs.swap("a/409", b"2", None), Rejected)


async def test_a_swap_applies_only_at_the_version_that_it_names(pair):
    ours, theirs = pair
    assert await ours.get("a/k") is None
    first = await ours.swap("a/k", b"1", None)
    assert await theirs.get("a/k") == (b"1", first.value)
    assert isinstance(await theirs.swap("a/k", b"2", None), Rejected)
    assert await read(theirs) == (b"1", first.value)
    second = await theirs.swap("a/k", b"3", first.value)
    assert isinstance(await ours.swap("a/k", b"4", first.value), Rejected)
    assert await read(ours) == (b"3", second.value)


async def test_of_racing_swaps_exactly_one_applies(pair):
    version = None
    for turn in range(5):
        values = [f"{turn}-{racer}".encode() for racer in range(8)]
        outcomes = await asyncio.gather(
            *(
                swap_until_known(pair[racer % 2], "k", value, version, timeout=10, within=30)
                for racer, value in enumerate(values)
            )
        )
        [(winner, applied)] = [w for w in zip(values, outcomes, strict=True) if w[1] != Rejected()]
        version = applied.value
        assert await read(pair[0], "k") == (winner, version)


async def test_bytes_are_kept_listed_in_order_and_deleted(pair):
    ours, theirs = pair
    value = bytes(range(256)) * 4096
    for key in ("c/x/2", "c/x/1", "c/x0/1", "c/x_/1"):
        await ours.put(key, b"old")
    await ours.put("c/x/1", value)
    assert (await theirs.get("c/x/1")).value == value
    assert await theirs.keys("c/x/") == ["c/x/1", "c/x/2"]
    await theirs.delete(["c/x/1", "c/x/never"])
    assert await ours.keys("c/x/") == ["c/x/2"]
    assert await ours.keys("none/") == []


async def test_the_probe_passes_and_leaves_nothing(pair):
    await probe_store(pair[0])
    assert await pair[1].keys("probes/") == []


async def test_the_key_of_a_probe_that_was_killed_is_cleared_by_the_next_node(pair, monkeypatch):
    monkeypatch.setattr(_node, "_STALE_PROBE_SECONDS", 0.05)
    await pair[1].put("probes/left", b"half done")

    async def is_cleared():
        return not await pair[1].keys("probes/")

    async def holder(lease):
        await eventually(is_cleared)
        return await lease.release()

    await hold_node(pair[0], "next", holder)


async def test_a_store_out_of_reach_is_unknown_for_a_swap_and_unavailable_otherwise(remote):
    store = open_store(remote.url("none", free_port()))
    assert isinstance(await store.swap("k", b"1", None), Unknown)
    with pytest.raises(StoreUnavailable):
        await store.get("k")
    with pytest.raises(StoreUnavailable, match=r"could not be used for 2 s") as failure:
        await probe_store(store, within=2)
    assert "testsecret" not in str(failure.value)
    await store.close()


@pytest.mark.parametrize("overtaken", [False, True])
async def test_a_swap_whose_reply_is_lost_is_settled_by_reading_back(remote, overtaken):
    name, relay = remote.fresh(), Relay(remote.port)
    direct, cut_off = open_store(remote.url(name)), open_store(remote.url(name, relay.port))
    try:
        version = (await cut_off.swap("k", b"0", None)).value
        version = (await cut_off.swap("k", b"1", version)).value
        relay.stall("down")
        swap = asyncio.create_task(
            swap_until_known(cut_off, "k", b"2", version, timeout=30, within=60)
        )

        async def landed():
            found = await direct.get("k")
            return found.value == b"2" and found

        version = (await eventually(landed)).version
        if overtaken:
            await direct.swap("k", b"theirs", version)
        relay.cut()
        relay.restore()
        assert await swap == (Rejected() if overtaken else Applied(version))
    finally:
        await direct.close()
        await cut_off.close()
        relay.close()


async def test_a_swap_that_lands_after_its_read_back_is_still_ours(store):
    real, late = store.swap, []

    async def swap(*arguments):
        if not late:
            late.append(arguments)
            return Unknown("timed out")
        await real(*late[0])
        return await real(*arguments)

    store.swap = swap
    outcome = await swap_until_known(store, "k", b"1", None, timeout=10, within=30)
    assert outcome == Applied((await store.get("k")).version)


@pytest.mark.parametrize(
    ("ignored", "said"), [("create", "a second creation"), ("update", "a stale version")]
)
async def test_the_probe_refuses_a_store_that_ignores_a_condition(store, ignored, said):
    real = store.swap

    async def swap(key, value, version):
        if (version is None) == (ignored == "create"):
            found = await store.get(key)
            version = found and found.version
        return await real(key, value, version)

    store.swap = swap
    with pytest.raises(StoreUnsafe, match=said):
        await probe_store(store)


@pytest.mark.parametrize("url", ["", "redis://u:hunter2@x", "sqlite://", "sqlite://x", "s3://["])
def test_a_url_that_names_no_store_is_refused_and_not_repeated(url):
    with pytest.raises(BadStoreUrl) as refusal:
        open_store(url)
    assert "hunter2" not in f"{refusal.value} {refusal.value.hint}"


@pytest.mark.parametrize(
    ("kind", "old", "new", "said"),
    [
        ("minio", "//leases", "//absent", "NoSuchBucket"),
        ("minio", "testsecret", "hunter2", "SignatureDoesNotMatch"),
        ("minio", "http://(.*)testkey", r"http://u:hunter2@\1other", "InvalidAccessKeyId"),
        ("minio", "testkey", "hunter2%0A", "line break"),
        ("postgres", "postgres@", "absent:hunter2@", 'role "absent" does not exist'),
        ("postgres", "$", "&password=a&hunter2", "percent-encode"),
        ("postgres", "postgres@", "127.0.0.1:hunter2/x@", "percent-encode"),
        ("postgres", r":\d+/", ":99999/", "its port"),
    ],
)
async def test_a_wrong_address_or_credential_is_named_with_no_secret(servers, kind, old, new, said):
    store = open_store(re.sub(old, new, servers(kind).url("public")))
    with pytest.raises((StoreUnavailable, BadStoreUrl)) as failure:
        await probe_store(store, within=1)
    await store.close()
    message = f"{failure.value} {failure.value.hint}"
    assert said in message
    assert not re.search("hunter2|testsecret|xml", message)


async def test_the_probe_of_a_slow_store_has_one_deadline(store):
    real = store.swap

    async def slow(key, value, version):
        await asyncio.sleep(0.25)
        return await real(key, value, version)

    async def hang(_):
        await asyncio.Future()

    store.swap, store.delete = slow, hang
    with pytest.raises(StoreUnavailable, match="too slow"):
        await probe_store(store, within=0.9)
