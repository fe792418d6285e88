"""`simlease console`, and the tokens that it makes."""

import contextlib
import sqlite3

import pytest
from support.waiting import until

pytestmark = pytest.mark.outside


def secret_in(result):
    assert result.code == 0, result
    return result.stdout.strip().partition("#token=")[2]


def test_the_browser_is_given_a_link_and_only_the_newest_sign_ins_are_kept(lab):
    lab.start()
    same_label = {"role": "viewer", "label": "console for local"}
    lasting = lab.http("POST", "/v1/tokens", same_label).json["secret"]
    old = [lab.http("POST", "/v1/tokens", same_label | {"ttlMs": "1h"}).json for _ in range(5)]
    browser = lab.script("browser", f'echo "$1" > {lab.home}/opened')

    opened = lab.cli("console", env={"BROWSER": str(browser)})

    page, _, secret = lab.lines("opened")[0].partition("#token=")
    assert (opened.code, page) == (0, f"{lab.url}/")
    assert secret not in opened.stdout + opened.stderr
    assert lab.http("GET", "/v1/identity", token=secret).json["role"] == "operator"
    secrets = [*(made["secret"] for made in old), lasting]
    answers = [lab.http("GET", "/v1/identity", token=each).status for each in secrets]
    assert answers == [401, 200, 200, 200, 200, 200]
    newest = lab.http("GET", "/v1/tokens").json["tokens"][-1]
    assert newest["expiresAt"] - newest["createdAt"] == 12 * 3_600_000


def test_a_token_that_lasts_is_never_put_in_a_link(lab):
    lab.start()
    tokens = {role: lab.token(role) for role in ("operator", "viewer", "agent")}
    ran = {role: lab.cli("console", "--url", lab.url, "--token", tokens[role]) for role in tokens}
    assert secret_in(ran["operator"]).startswith("slk_")
    assert secret_in(ran["operator"]) != tokens["operator"]
    brief = secret_in(lab.cli("console", "--no-open", "--ttl", "5m"))
    made = lab.http("GET", "/v1/tokens", token=brief).json["tokens"][-1]
    assert made["expiresAt"] - made["createdAt"] == 300_000
    assert ran["viewer"].stdout == f"{lab.url}/\n"
    assert ran["agent"].error["code"] == "FORBIDDEN"


def test_a_token_expires_by_itself_and_its_streams_end(lab):
    lab.start()
    secret = lab.http("POST", "/v1/tokens", {"role": "viewer", "ttlMs": "2s"}).json["secret"]
    with contextlib.closing(lab.connect(secret)) as connection:
        connection.request("GET", "/v1/events/stream", None, {"Authorization": f"Bearer {secret}"})
        stream = connection.getresponse()
        assert stream.status == 200
        until(lambda: not connection.sock.recv(4096))
    until(lambda: lab.http("GET", "/v1/identity", token=secret).status == 401)
    assert lab.http("GET", "/v1/tokens").json["tokens"] == []
    with contextlib.closing(sqlite3.connect(lab.home / "simlease.db")) as database:
        [(dropped_at,)] = database.execute("SELECT expires FROM records WHERE kind = 'token'")
    assert dropped_at is not None


def test_without_a_port_the_command_says_how_to_get_one(lab):
    lab.configure("[http]\nenabled = false\n")
    assert "config set http.enabled true" in lab.cli("console").error["hint"]
