"""What a bucket's endpoint, permissions and limits do to a start. All endpoints are on loopback."""

import asyncio
import contextlib
import json
import os
import re
import ssl
import subprocess
from urllib.parse import urlencode

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from support.android_sdk import free_port
from support.stores import opened

from simlease.authority import Rejected, StoreUnavailable, StoreUnsafe, Unknown, probe_store

_KEYS = "region=us-east-1&access_key_id=key&secret_access_key=hunter2"


@pytest.fixture(autouse=True)
def no_inherited_settings(monkeypatch):
    for name in [name for name in os.environ if re.search(r"(?i)^aws_|_proxy$", name)]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT"])
async def test_a_plain_http_endpoint_may_come_from_the_environment(servers, monkeypatch, variable):
    minio = servers("minio")
    endpoint = f"http://127.0.0.1:{minio.port}"
    monkeypatch.setenv(variable, endpoint)
    async with opened(minio.url(minio.fresh()).replace(f"endpoint={endpoint}&", "")) as store:
        await store.put("k", b"1")
        assert (await store.get("k")).value == b"1"


def https_url(port):
    return f"s3://leases/x?endpoint=https://127.0.0.1:{port}&{_KEYS}"


async def failure_at(port):
    async with opened(https_url(port)) as store:
        with pytest.raises(StoreUnavailable) as failure:
            await store.get("k")
    assert "hunter2" not in str(failure.value)
    return str(failure.value)


async def test_a_refused_port_is_named():
    assert (await failure_at(free_port())).startswith("the connection was refused")


async def test_an_endpoint_that_does_not_speak_tls_is_named(servers):
    said = await failure_at(servers("minio").port)
    assert said.startswith("TLS failed, because the server does not speak it")


async def test_an_untrusted_certificate_is_named_and_the_advice_works(tmp_path, monkeypatch):
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    for arguments in (
        f"{make} -subj /CN=authority -keyout ca.key -out ca.pem",
        f"{make} -subj /CN=bucket -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key {leaf}",
    ):
        argv = ["openssl", *arguments.split()]
        await asyncio.to_thread(subprocess.run, argv, cwd=tmp_path, check=True, timeout=30)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")

    async def not_found(reader, writer):
        with contextlib.closing(writer):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")

    async with await asyncio.start_server(not_found, "127.0.0.1", 0, ssl=context) as server:
        port = server.sockets[0].getsockname()[1]
        assert re.match(r"TLS failed.*certificate.*SSL_CERT_FILE", await failure_at(port))
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        async with opened(https_url(port)) as store:
            assert await store.get("k") is None


async def test_the_probe_refuses_credentials_that_may_not_list(store):
    async def denied(prefix):
        raise StoreUnavailable("AccessDenied")

    store.keys = denied
    with pytest.raises(StoreUnavailable, match=r"cannot be listed.*AccessDenied") as failure:
        await probe_store(store, within=2)
    assert "s3:ListBucket" in failure.value.hint


async def test_the_probe_refuses_a_listing_that_lags_and_leaves_nothing(store):
    async def stale(prefix):
        return []

    real, store.keys = store.keys, stale
    with pytest.raises(StoreUnsafe, match="listing left out a key"):
        await probe_store(store)
    assert await real("probes/") == []


def test_a_ttl_that_google_cannot_serve_fails_the_start_and_config_check(gateways):
    account = {"gcs_base_url": f"https://127.0.0.1:{free_port()}", "disable_oauth": True}
    account |= {"client_email": "", "private_key": "", "private_key_id": ""}
    url = f"gs://leases/x?{urlencode({'service_account_key': json.dumps(account)})}"
    lab = gateways.add(url, 2999, start=False)
    started = lab.cli("daemon", "run")
    assert started.code != 0
    assert re.search(r"gateway\.nodeTtlMs.*one write a second", started.stderr)
    checked = lab.cli("config", "check")
    assert checked.code == 2
    assert "one write a second" in checked.stdout + checked.stderr


@pytest.mark.parametrize(("status", "outcome"), [(409, Unknown), (412, Rejected)])
async def test_a_create_that_met_another_write_in_flight_has_no_known_outcome(status, outcome):
    async def answer(request):
        return web.Response(status=status)

    async with RawTestServer(answer, host="127.0.0.1") as server:
        url = f"s3://leases/x?endpoint=http://127.0.0.1:{server.port}&{_KEYS}"
        async with opened(url) as store:
            assert isinstance(await store.swap("k", b"1", None), outcome)
