"""What the client does about several gateways, and about a device on another machine."""

import socket

import pytest
from support.canned import HANG_UP, LEASE, Canned, refusal, reply

from simlease.client.calls import Client
from simlease.client.remote import RemoteEndpoint
from simlease.client.remote_env import remote_variables
from simlease.client.request import Grant
from simlease.config.edit import set_key
from simlease.config.settings import Http
from simlease.config.view import get
from simlease.contract.errors import SimleaseError
from simlease.daemon import tls

WHO, MAKE = "GET /v1/identity", "POST /v1/tokens"
PIN = f"sha256:{'ab' * 32}"


@pytest.mark.parametrize("code", ["GATEWAY_STANDBY", "DAEMON_STOPPING"])
def test_a_call_moves_past_gateways_that_do_not_serve_and_stays_with_the_one_that_does(code):
    with (
        socket.socket() as closed,
        Canned({WHO: [refusal(code, 503)]}) as standby,
        Canned({WHO: [reply({"name": "ci"})]}) as active,
    ):
        closed.bind(("127.0.0.1", 0))
        urls = f"http://127.0.0.1:{closed.getsockname()[1]}, {standby.url},{active.url}"
        client = Client(RemoteEndpoint(urls, "slk_secret"))
        assert [client.call("GET", "/identity") for _ in range(2)] == [{"name": "ci"}] * 2
    assert (len(standby.seen), len(active.seen)) == (1, 2)


def test_a_call_that_may_have_taken_effect_is_not_sent_to_the_next_gateway():
    replies = {"GET /v1/healthz": [reply({"ok": True})], MAKE: [HANG_UP]}
    with Canned(replies) as first, Canned(replies) as second:
        client = Client(RemoteEndpoint(f"{first.url},{second.url}", "slk_secret"))
        with pytest.raises(SimleaseError, match="Cannot reach"):
            client.call_once("POST", "/tokens", {})
    assert (len(first.asked(MAKE)), second.seen) == (1, [])


def test_a_server_with_another_certificate_never_sees_the_token(tmp_path):
    made = tls.load(Http(tls=True), tmp_path)
    with Canned({WHO: [reply({})]}, tls=made.context) as server:
        with pytest.raises(SimleaseError, match="pinned"):
            Client(RemoteEndpoint(server.url, "slk_wrong", PIN)).call("GET", "/identity")
        Client(RemoteEndpoint(server.url, "slk_right", made.pin)).call("GET", "/identity")
    assert [seen.headers["Authorization"] for seen in server.seen if seen.headers] == [
        "Bearer slk_right"
    ]


def test_plain_http_off_loopback_is_a_choice_that_a_child_inherits():
    endpoint = RemoteEndpoint("http://lab.invalid", "slk_secret", plain_http=True)
    assert endpoint.variables["SIMLEASE_PLAIN_HTTP"] == "1"


@pytest.mark.parametrize(("port", "address"), [(9000, "127.0.0.1:9000"), (None, None)])
def test_a_far_emulator_is_never_mistaken_for_one_of_this_machine(port, address):
    device = {"driverDeviceId": "pixel", "address": "emulator-5554"}
    environment = {"ANDROID_SERIAL": "emulator-5554", "ANDROID_ADB_SERVER_PORT": "5999"}
    variables = remote_variables(Grant(device, environment, LEASE, {}), port)
    assert variables["ANDROID_SERIAL"] == variables["SIMLEASE_DEVICE_ADDRESS"] == address
    assert variables["ANDROID_ADB_SERVER_PORT"] is None


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("gateway.url", "ftp://a", "must start with"),
        ("gateway.url", '["wss://a", "ws://lab.invalid"]', "in the clear"),
        ("gateway.url", "[]", "is empty"),
        ("gateway.url", "wss://me:hunter2@a", "password"),
        ("gateway.pin", "sha256:abc", "malformed"),
        ("gateway.token", "slk_a\nb", "characters"),
        ("http.publicUrl", "lab:4700", "must start with"),
    ],
)
def test_a_setting_with_which_no_safe_link_can_be_made_is_refused(tmp_path, key, value, words):
    with pytest.raises(SimleaseError, match=words) as caught:
        set_key(str(tmp_path), key, value)
    assert "hunter2" not in str(caught.value)


def test_a_gateways_url_needs_a_token_and_its_pin_is_no_secret(tmp_path):
    home = str(tmp_path)
    set_key(home, "gateway.url", "wss://lab.invalid")
    with pytest.raises(SimleaseError, match="no token"):
        get(home, "gateway")
    assert set_key(home, "gateway.token", "slk_secret") == "[redacted]"
    assert set_key(home, "gateway.pin", f'["{PIN}"]') == [PIN]
