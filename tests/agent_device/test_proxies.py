"""The front behind a real nginx that serves it under a path, and gives up on a silent call."""

import contextlib
import http.client
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import real_agent_device
from support.agent_device_fleet import HostingFleet
from support.agent_device_wire import Session
from support.android_sdk import free_port
from support.fleet import lease_ids
from support.nginx import needs_nginx, running_nginx
from support.real_agent_device import Agent
from support.relay import Relay
from support.waiting import until

pytestmark = [pytest.mark.outside, needs_nginx]

PROXY_TIMEOUT_S = 8
DEVICES = 5
PREFLIGHT = {"sha256": "a", "sizeBytes": 1}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """`fleet.public` is the proxy's URL. Any other path is another application's."""
    folder, port = tmp_path_factory.mktemp("nginx"), free_port()
    with (
        contextlib.closing(HostingFleet()) as fleet,
        socket.create_server(("127.0.0.1", 0)) as silent,
    ):
        fleet.port, fleet.public = port, f"http://127.0.0.1:{port}/devices"
        fleet.other_log = folder / "other.log"
        fleet.start(f'[http]\nport = 0\npublicUrl = "{fleet.public}"\n')
        timeout = f"proxy_read_timeout {PROXY_TIMEOUT_S}s;"
        locations = f"""
            location / {{ access_log {fleet.other_log}; return 404; }}
            location /silent {{ proxy_pass http://127.0.0.1:{silent.getsockname()[1]}; {timeout} }}
            location /devices/ {{
                rewrite ^/devices(.*) $1 break;
                proxy_set_header X-Forwarded-Host $http_host;
        """

        def edit(site):
            site = site.replace("proxy_read_timeout 4h;", timeout)
            return site.replace("location / {", locations)

        with running_nginx("gateway.conf", folder, fleet.url, port=port, edit=edit):
            yield fleet


@pytest.fixture(scope="module")
def worker(fleet):
    return fleet.host()


def until_the_proxy_gives_up_on_a_silent_call(fleet):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", fleet.port, timeout=60)) as to:
        to.request("GET", "/silent")
        assert to.getresponse().status == 504


def behind_the_proxy(fleet, session):
    copy = Session(fleet.public, session.token, lease_id=session.id)
    copy.device_key = session.device_key
    return copy


def test_an_upload_and_its_token_stay_under_the_path_of_the_public_url(fleet, worker):
    agent = Agent(fleet.gateway).connect(fleet.public, fleet.gateway.token("agent"), "android")
    worker.stand_in.script("install", data={"app": "a", "appPath": "a", "platform": "android"})
    with fleet.granting(worker):
        agent.ok("install", real_agent_device.sample_apk())
    assert fleet.other_log.read_text() == ""
    assert any(key.startswith("/upload/direct/") for key in worker.stand_in.keys())  # noqa: SIM118
    agent.ok("disconnect")


def test_an_upload_is_given_no_url_that_is_a_guess(fleet, worker):
    session = fleet.opened(worker)

    def preflight(host):
        return session.file_call("POST", "/upload/preflight", PREFLIGHT, {"x-forwarded-host": host})

    # nginx's $host has no port.
    assert preflight("127.0.0.1").json["upload"]["url"].startswith(f"{fleet.public}/v1/")
    for host in ("another.test", "127.0.0.1:1"):
        refused = preflight(host)
        assert (refused.status, session.token.encode() in refused.body) == (404, False)
    assert session.upload().json["uploadId"]
    assert session.release().data["released"]


def test_a_health_check_that_takes_3_s_fails_the_command_and_costs_no_lease(fleet, worker):
    with contextlib.closing(Relay(fleet.port)) as network:
        url = f"http://127.0.0.1:{network.port}/devices"
        agent = Agent(fleet.gateway).connect(url, fleet.gateway.token("agent"), "android")
        with fleet.granting(worker):
            agent.ok("open", "com.example.app")
        worker.stand_in.forget()
        network.stall("down")
        assert "Remote daemon is unavailable" in agent.run("back").stderr
        network.restore()
        assert worker.stand_in.keys() == []
        agent.ok("back")
        assert worker.stand_in.keys() == ["lease.heartbeat", "back"]


def test_slow_calls_outlast_the_proxys_timeout(fleet, worker):
    stand_in, direct = worker.stand_in, fleet.opened(worker)
    waiting, queued = (
        Agent(fleet.gateway).connect(fleet.public, fleet.gateway.token("agent"), "android")
        for _ in range(2)
    )
    fleet.drain(worker, False)
    waiting.ok("open", "com.example.app")
    for _ in range(DEVICES - len(lease_ids(worker))):
        worker.lease("android")
    stand_in.forget()
    failure = {"code": "COMMAND_FAILED", "message": "No such element."}
    with (
        ThreadPoolExecutor() as threads,
        stand_in.blocking("back"),
        stand_in.blocking("home", error=failure, plain=True),
        stand_in.blocking("/upload"),
    ):
        opening, streamed = queued.spawn("open", "com.example.app"), waiting.spawn("back")
        plain = threads.submit(behind_the_proxy(fleet, direct).command, "back")
        failing = threads.submit(behind_the_proxy(fleet, direct).command, "home", stream=True)
        uploading = threads.submit(behind_the_proxy(fleet, direct).upload)
        until(lambda: len(stand_in.received("back")) == 2 and stand_in.received("home"))
        until(lambda: stand_in.received("/upload"))
        until(lambda: fleet.gateway.status()["queueDepth"] == 1)
        until_the_proxy_gives_up_on_a_silent_call(fleet)

    assert failing.result().refusal["message"] == "No such element."
    assert uploading.result().json["uploadId"]
    assert plain.result().data["command"] == "back"
    assert streamed.wait().code == 0, streamed.stderr
    assert direct.release().data["released"]
    assert opening.wait().code == 0, opening.stderr
