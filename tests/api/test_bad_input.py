import json

import pytest
from support.api import ask, outcome

PATH = "/v1/lease-requests"
WEB = {"platform": "web"}


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ({"platform": None}, "`platform`: expected str"),
        ({"platform": "x" * 201}, "<= 200"),
        ({"colour": "red"}, "`colour` is not a field"),
        ({"mode": "tiny"}, "`mode`: must be one of full, slim"),
        ({"except": ["siri"]}, "`except` is only for slim iOS simulators"),
        ({"except": ["sirius"]}, "`except[0]`: must be one of apps, connectivity"),
        ({"mode": "full", "physical": True}, "A physical device has no `mode`"),
        ({"class": "fridge"}, "`class`: must be one of"),
        ({"class": "phone", "device": "b1"}, "exclude each other"),
        ({"os": "^18"}, "`os`: '^18' is not a version"),
        ({"ttlMs": 0}, "`ttlMs`: expected int >= 100"),
        ({"ttlMs": True}, "`ttlMs`"),
        ({"ttlMs": 10**30}, "`ttlMs`"),
        ({"ttlMs": "soon"}, "`ttlMs`: 'soon' is not a duration"),
        ({"ttlMs": 5 * 3_600_000}, "over the maximum, 4h"),
        ({"timeoutMs": -1}, "`timeoutMs`"),
        ({"noWait": "yes"}, "`noWait`"),
        ({"leaseId": "../x"}, "`leaseId`: must be 1 to 64"),
        ({"leaseId": "x\n"}, "`leaseId`: must be 1 to 64"),
        ({"label": "a\x1b[2J"}, "`label`: must not contain control"),
        ({"label": "x" * 201}, "<= 200"),
        ({"requesterId": "x" * 257}, "<= 256"),
        ({"count": 0}, "`count`: expected int >= 1"),
        ({"count": 33}, "`count`: expected int <= 32"),
        ({"count": 1.5}, "`count`: expected int, got float"),
        ({"priority": -1001}, "`priority`: expected int >= -1000"),
        ({"priority": "high"}, "`priority`: expected int, got str"),
        ({"and": {"platform": "web"}}, "`and`: expected array"),
        ({"and": ["platform=web"]}, "`and[0]`: expected object"),
        ({"and": [WEB, {}]}, "`and[1].platform` is required"),
        ({"and": [WEB | {"class": "fridge"}]}, "`and[0].class`: must be one of auto,"),
        ({"and": [WEB | {"os": "1\n"}]}, "`and[0].os`: must not contain control"),
        ({"and": [WEB | {"os": 18}]}, "`and[0].os`: expected str"),
        ({"and": [WEB | {"ttlMs": "x"}]}, "`and[0].ttlMs` is not a field here. Fields: platform,"),
        ({"and": [WEB | {"mode": "tiny"}]}, "`and[0].mode`: must be one of"),
        ({"and": [WEB | {"device": "\udc00"}]}, "not JSON"),
        ({"and": [WEB] * 33}, "`and`: expected array of length <= 32"),
        ({"x` - at `$.nothing": 1}, "is not a field here"),
        ({"expose": [{"port": 80}]}, "`expose[0].to` is required"),
        ({"runId": "a/b"}, "`runId`: must be 1 to 128 letters"),
        ({"runId": "a\n"}, "`runId`: must be 1 to 128 letters"),
        ({"requires": ["gpu", "a b"]}, "`requires[1]`: must be 1 to 128 letters"),
        ({"requires": list("abcdefghi")}, "`requires`: expected array of length <= 8"),
        ({"holding": [""]}, "`holding[0]`: expected str of length >= 1"),
        ({"metadata": ["a=b"]}, "`metadata`: must be an object"),
        ({"metadata": {"pr": 12}}, "values are strings"),
        ({"metadata": {"k" * 65: ""}}, "keys of 1 to 64"),
        ({"metadata": {"k": "v" * 257}}, "at most 256"),
        ({"metadata": dict.fromkeys("abcdefghijklmnopq", "")}, "at most 16 keys"),
        ({"metadata": dict.fromkeys("abcdefgh", "v" * 256)}, "2056 characters, over the limit"),
        ({"metadata": {"\ud800": "v"}}, "not JSON"),
        ({"label": "\ud800"}, "not JSON"),
        ({"label": json.loads("[" * 17 + "]" * 17)}, "limit of 16"),
    ],
)
def test_a_bad_field_is_named_and_changes_nothing(api, body, said):
    before = api.http("GET", "/v1/events").json["events"]
    reply = ask(api, **body)
    assert (reply.status, reply.error["code"]) == (400, "BAD_REQUEST")
    assert said in reply.error["message"]
    after = api.http("GET", "/v1/events").json["events"]
    assert not [event for event in after[len(before) :] if event["module"] == "lease"]


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        (b"", 400, "`platform` is required"),
        (b"{", 400, "not JSON"),
        (b"[]", 400, "JSON object"),
        (b"\xff\xfe\xfd", 400, "not JSON"),
        pytest.param(b"[" * 200_000, 400, "limit of 16", id="deep"),
    ],
)
def test_a_bad_body_is_explained(api, body, status, said):
    reply = api.http("POST", PATH, body)
    assert reply.status == status
    assert said in reply.error["message"]


def test_an_oversized_body_is_refused_before_it_is_sent(api):
    reply = api.http("POST", PATH, headers={"Content-Length": str(2**20 + 1)})
    assert (reply.status, reply.error["code"]) == (413, "TOO_LARGE")
    assert "1 MiB" in reply.error["message"]


def test_an_oversized_body_of_unstated_length_is_refused(api):
    assert api.http("POST", PATH, iter([b" " * 2**19] * 3)).status == 413


def test_another_media_type_is_refused(api):
    assert api.http("POST", PATH, b"{}", headers={"Content-Type": "text/xml"}).status == 415


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_body_as_windows_or_a_person_writes_it_works(api, encoding):
    text = '{\r\n"platform": " Board ", "ttlMs": 90000.0, "os": null, "label": "é\'; --"\r\n}'
    lease = outcome(api, api.http("POST", PATH, text.encode(encoding)).json["request"])["lease"]
    assert (lease["platform"], lease["ttlMs"], lease["label"]) == ("board", 90_000, "é'; --")


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/v1/nothing", 404),
        ("PUT", "/v1/status", 405),
        ("GET", "/v1/leases/%ff%00", 400),
        ("GET", f"/v1/leases/{'x' * 201}", 400),
        ("GET", "/v1/events?since=yesterday", 400),
        ("GET", f"/v1/events?after={2**64}", 400),
        ("GET", "/v1/events?limit=0", 400),
        ("GET", "/v1/events?limit=501", 400),
        ("GET", "/v1/events?before=evt_none", 400),
        ("GET", "/v1/events?worker=w1", 400),
        ("DELETE", "/v1/runs/a%20b", 400),
        ("GET", "/v1/lease-requests/x?wait=nan", 400),
        ("GET", "/v1/lease-requests/x?id=y", 400),
        ("POST", "/v1/nuke?deleteDevices=true", 400),
    ],
)
def test_a_bad_url_gets_a_json_error(api, method, path, status):
    reply = api.http(method, path)
    assert reply.status == status
    assert reply.error["message"]


def test_a_key_that_is_not_text_is_refused(api):
    assert "idempotencyKey" in ask(api, key=b"\xff").error["message"]


def test_an_item_of_and_may_be_spelt_as_freely_as_the_request(api):
    other = {"platform": "none", "class": " Phone", "count": 1.0}
    assert ask(api, **{"and": [other]}).error["code"] == "NO_DRIVER"


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ({"role": "agent", "team": "my team"}, "`team`: must be 1 to 128 letters"),
        ({"role": "viewer", "team": "web"}, "no effect on the role viewer"),
    ],
)
def test_a_team_that_a_token_cannot_have_is_refused(api, body, said):
    assert said in api.http("POST", "/v1/tokens", body).error["message"]
