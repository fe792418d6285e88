"""PostgreSQL as it is deployed: several hosts, libpq's settings, a pooler, a standby."""

import asyncio
import contextlib
import os
import shlex
import signal
import socket
import sys

import pytest
from release import source
from support.relay import Relay
from support.stores import PgBouncer, opened
from support.waiting import until

from simlease.authority import StoreUnavailable, hold_node, probe_store
from simlease.authority._store import retry

pytestmark = pytest.mark.outside


@pytest.fixture
def postgres(servers, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    return servers("postgres")


@pytest.fixture(params=["direct", "session", "transaction"])
def port(request, postgres):
    """The server's own port, or that of a PgBouncer in this mode."""
    if request.param == "direct":
        yield postgres.port
        return
    if PgBouncer.missing:
        pytest.skip(PgBouncer.missing)
    with PgBouncer(postgres, request.param) as pooler:
        yield pooler.port


@pytest.fixture
def dropping_port():
    """The kernel drops every packet for a listener whose queue is full."""
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as listener,
        socket.create_connection(listener.getsockname(), timeout=30),
    ):
        yield listener.getsockname()[1]


def with_first_host(url, port):
    return url.replace("@", f"@127.0.0.1:{port},")


def keys_in(postgres, schema):
    return postgres.sql(f"SELECT key FROM {schema}.simlease_objects_v1").split()


async def test_the_second_host_is_reached_when_the_first_drops_packets(postgres, dropping_port):
    async with opened(with_first_host(postgres.url(postgres.fresh()), dropping_port)) as store:
        await probe_store(store)


async def test_the_hosts_of_a_service_are_tried_like_those_of_a_url(
    postgres, dropping_port, tmp_path
):
    (tmp_path / ".pg_service.conf").write_text(
        f"[leases]\nhost=127.0.0.1,127.0.0.1\nport={dropping_port},{postgres.port}\nuser=postgres\n"
    )
    async with opened(f"postgresql://?service=leases&search_path={postgres.fresh()}") as store:
        await probe_store(store)


async def test_a_node_keeps_its_lease_when_the_host_in_use_goes_silent(postgres):
    relay = Relay(postgres.port)

    async def holder(lease):
        before = relay.passed
        await lease.renew()
        assert relay.passed > before
        relay.stall()
        await lease.renew()
        return await lease.release()

    with contextlib.closing(relay):
        async with opened(with_first_host(postgres.url(postgres.fresh()), relay.port)) as store:
            await hold_node(store, "node", holder, ttl_ms=6000)


async def test_when_no_host_serves_the_fault_of_each_is_named(postgres, dropping_port):
    url = with_first_host(postgres.url("public"), dropping_port).replace("postgres@", "absent@")
    async with opened(f"{url}&connect_timeout=2") as store:
        with pytest.raises(StoreUnavailable, match=f'{dropping_port} did not answer.*"absent"'):
            await asyncio.wait_for(store.get("k"), 15)


async def test_libpqs_parameters_are_taken_and_obeyed(postgres):
    url = f"{postgres.url(postgres.fresh())}&connect_timeout=9&keepalives=1&gssencmode=disable"
    async with opened(f"{url}&channel_binding=prefer&application_name=east") as store:
        assert await store.get("k") is None
        assert "east" in postgres.sql("SELECT application_name FROM pg_stat_activity").split()
    async with opened(f"{url}&channel_binding=require") as store:
        with pytest.raises(StoreUnavailable, match="channel binding required"):
            await store.get("k")


async def test_pgoptions_is_used_and_the_url_takes_precedence(postgres, monkeypatch):
    by_variable, by_url = postgres.fresh(), postgres.fresh()
    monkeypatch.setenv("PGOPTIONS", f"-c search_path={by_variable}")
    async with opened(postgres.url("").replace("search_path=", "lock_timeout=9s")) as store:
        await store.put("variable", b"")
    async with opened(postgres.url(by_url)) as store:
        await store.put("url", b"")
    assert (keys_in(postgres, by_variable), keys_in(postgres, by_url)) == (["variable"], ["url"])


@pytest.mark.parametrize(
    "url",
    [
        "postgres://postgres@127.0.0.1:{port}?database=postgres&search_path={schema}",
        "postgresql://?host=127.0.0.1:{port}&user=postgres&search_path=absent,+{schema}",
        "postgresql://?host=127.0.0.1&port={port}&user=postgres&options=-c+search_path%3D{schema}",
        "postgresql://postgres:100%@127.0.0.1:{port}/postgres?search_path={schema}#note",
        "postgresql://postgres@127.0.0.1:{port}/postgres?port=1&dbname=x&search_path={schema}",
        "postgresql://postgres@127.0.0.1:{port}?DateStyle=ISO,%20DMY&Search_Path={schema}",
        "postgresql://postgres@127.0.0.1:{port}?target_session_attrs=standby&search_path={schema}",
        "postgresql://postgres@127.0.0.1:{port}?sslmode=&search_path=%22{schema}%22",
    ],
)
async def test_a_url_that_libpq_would_read_otherwise_keeps_its_table(postgres, url):
    schema = postgres.fresh()
    async with opened(url.format(port=postgres.port, schema=schema)) as store:
        await store.put("k", b"")
    assert keys_in(postgres, schema) == ["k"]


async def test_a_server_setting_in_the_url_reaches_the_server(postgres):
    async with opened(f"{postgres.url(postgres.fresh())}&role=pg_monitor") as store:
        with pytest.raises(StoreUnavailable, match="no schema has been selected"):
            await store.put("k", b"")


async def test_two_stores_on_one_port_keep_apart_and_leave_no_setting_behind(postgres, port):
    async def use(schema):
        async with opened(postgres.url(schema, port)) as store:
            await store.put(f"k/{schema}", b"")
            await probe_store(store)
            # Enough repeats that a driver would prepare the statement.
            for _ in range(10):
                listings = await asyncio.gather(*(store.keys("k/") for _ in range(3)))
                assert listings == [[f"k/{schema}"]] * 3

    await asyncio.gather(use(postgres.fresh()), use(postgres.fresh()))
    assert postgres.sql("SHOW search_path", port) == '"$user", public'


@contextlib.contextmanager
def standby_away(postgres):
    """With commits that do not wait by default, so that only the store's own setting waits."""

    def reload(expected):
        postgres.sql("SELECT pg_reload_conf()")
        until(lambda: postgres.sql("SHOW synchronous_standby_names") == expected)
        postgres.sql("CHECKPOINT")  # It is the checkpointer that puts the setting into effect.

    try:
        postgres.sql("ALTER SYSTEM SET synchronous_commit = local")
        postgres.sql("ALTER SYSTEM SET synchronous_standby_names = away")
        reload("away")
        yield
    finally:
        postgres.sql("ALTER SYSTEM RESET ALL")
        reload("")


async def test_starts_while_a_standby_is_away_leave_one_backend_and_show_no_write(postgres, port):
    schema = postgres.fresh()
    url = postgres.url(schema, port)
    waiting = "FROM pg_stat_activity WHERE wait_event IN ('SyncRep', 'transactionid')"
    async with opened(url) as store:
        assert await store.get("k") is None
        with standby_away(postgres):
            write = asyncio.create_task(store.put("k", b""))
            overdue = f"SELECT 1 {waiting} AND query_start < now() - interval '1 second'"
            await asyncio.to_thread(until, lambda: postgres.sql(overdue))
            write.cancel()
            await asyncio.wait([write])
            for _ in range(2):
                async with opened(url) as restarted:
                    with pytest.raises(StoreUnavailable):
                        await probe_store(restarted, within=0.5)
            assert postgres.sql(f"SELECT count(*) {waiting}") == "1"
            assert keys_in(postgres, schema) == []
            with pytest.raises(StoreUnavailable, match="waiting for a synchronous standby"):
                await store.get("k")
        until(lambda: keys_in(postgres, schema) == ["k"])
        await retry(lambda: store.put("after", b""), timeout=10, within=30)


def test_gateways_of_this_version_and_the_last_take_over_from_each_other(
    postgres, gateways, tmp_path
):
    if reason := source.why_missing():
        pytest.skip(reason)
    source.extract(tmp_path / "release", "src")
    url = postgres.url(postgres.fresh())
    old = gateways.add(url, 60_000, start=False)
    old.env["PYTHONPATH"] = str(tmp_path / "release" / "src")
    gateways.run(old)
    new = gateways.add(url, 60_000)
    assert old.status()["daemon"]["version"] == source.VERSION
    tokens = []
    for serving, standby in ((old, new), (new, old)):
        tokens.append(serving.token("agent"))
        serving.job.send(signal.SIGTERM)
        assert serving.job.wait().code == 0
        gateways.until_serving(standby)
        for token in tokens:
            assert standby.http("GET", "/v1/identity", token=token).status == 200
        if serving is old:
            gateways.run(old)


def test_a_gateway_without_psycopg_names_the_command_that_installs_it(postgres, gateways):
    lab = gateways.add(postgres.url(postgres.fresh()), start=False)
    (lab.root / "psycopg.py").write_text("raise ModuleNotFoundError(name='psycopg')")
    lab.env["PYTHONPATH"] = str(lab.root)
    ended = lab.cli("daemon", "run", timeout=20)
    assert ended.code != 0
    assert shlex.quote(sys.executable) in ended.stderr
    assert "pip install" in ended.stderr
    assert "'psycopg[binary]'" in ended.stderr
