import contextlib
import copy
import json
from collections import defaultdict

import jsonschema_rs
import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.core import NOT_SET
from schemathesis.specs.openapi import checks
from support.api import open_stream, read_until, take
from support.live_view import Screen
from support.recordings import finished

CHECKS = [
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
ENDLESS = {"watch_lease", "follow_events", "expose_to_agent_device"}
EXAMPLES = 10
REAL = {
    "request_lease": {"platform": "board"},
    "exec": {"tool": "echo"},
    "create_token": {"role": "agent"},
    "renew": {},
    "save_baseline": {"name": "f"},
    "share_baseline": {"shared": True},
}
# Every other one must be seen to succeed, or only its errors would have been checked.
NEVER_SUCCEED = {"attach_process", "tunnel", "add_device", "remove_device"}
NEVER_SUCCEED |= {"rotate", "seed"}  # A scripted pool has neither.
NEVER_SUCCEED |= {"install_component", "remove_component"}  # Nor these.
NEVER_SUCCEED |= {"reload"}  # Like attach_process, it is served on the unix socket only.
NEVER_SUCCEED |= {"cancel_request", "stream", "cdp"}  # The last two need a WebSocket.
NEVER_SUCCEED |= {"live", "control"}  # So do these.
NEVER_SUCCEED |= {"import_baseline"}  # It needs a browser. Its reply is that of save_baseline.
NEVER_SUCCEED |= {"test_alert"}  # It needs a destination.
GATEWAY_ONLY = {"list_workers", "drain", "undrain", "remove_worker"}
# After these the lease is gone, or has a TTL that may be about to run out.
ENDING = {"request_lease", "renew", "release", "release_all", "nuke", "save_baseline", "screen"}
OF_A_RECORDING = {"get_recording", "get_artifact", "delete_recording"}
PARTS = ("path_parameters", "query", "headers", "body", "media_type")

drawn = {}


def inputs(operation, count):
    """Valid and invalid. Drawing is the slow part, so operations that take the same share it."""
    described = operation.definition.raw
    takes = [described.get("parameters"), described.get("requestBody")]
    if any(takes) and str(takes) not in drawn:
        cases = drawn[str(takes)] = []

        @settings(
            max_examples=count,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode]))
        def draw(case):
            parts = PARTS if case.media_type and case.body is not NOT_SET else PARTS[:3]
            cases.append({part: getattr(case, part) for part in parts})

        draw()
    return [copy.deepcopy(parts) for parts in drawn.get(str(takes), [])]


class Fuzzer:
    def __init__(self, lab, session):
        self.lab, self.session = lab, session
        self.url, self.token = lab.url, lab.token("operator")
        self.document = lab.http("GET", "/v1/openapi.json", token=self.token).json
        self.schema = schemathesis.openapi.from_dict(self.document)
        self.seen = defaultdict(set)
        spare = lab.http("POST", "/v1/tokens", {"role": "agent"}).json["token"]
        self.ids = {"tokens": spare["id"], "workers": "w1"}

    def run(self, name, operation):
        if name in OF_A_RECORDING:
            self.record()
        if "leases" not in self.ids:
            lease = take(self.lab, self.token)
            self.ids |= {"leases": lease["id"], "lease-requests": lease["requestId"]}
            self.lab.http("PUT", f"/v1/leases/{lease['id']}/files/f", b"x")
        body = {"body": dict(REAL[name]), "media_type": "application/json"} if name in REAL else {}
        if name == "save_baseline":
            body["body"]["leaseId"] = self.ids["leases"]
        keys = ("id", "name", "platform", "version")
        names = {key: "f" for key in keys if f"{{{key}}}" in operation.path}
        if name == "get_artifact":
            names["name"] = "screenshot.jpg"
        self.send(name, operation.Case(path_parameters=names, **body), real=True)
        for n, parts in enumerate(inputs(operation, EXAMPLES * (3 if name in REAL else 1))):
            self.send(name, operation.Case(**parts), real=n % 2 == 0)
        if name in ENDING:
            self.end_leases()

    def end_leases(self):
        self.lab.http("POST", "/v1/nuke", {})
        self.ids.pop("leases", None)

    def record(self):
        self.end_leases()
        lease_id = take(self.lab, self.token, record=True)["id"]
        with Screen(self.url, lease_id, self.token) as screen:
            screen.frame()
        self.release(lease_id)
        self.ids["artifacts"] = finished(self.lab, lease_id)["id"]

    def release(self, lease_id):
        self.lab.http("DELETE", f"/v1/leases/{lease_id}")

    def send(self, name, case, real):
        if real and "{id}" in case.path:
            case.path_parameters["id"] = self.ids.get(case.path.split("/")[2], "b1")
        if real and isinstance(case.body, dict):
            case.body |= REAL.get(name, {})
        headers = {"Authorization": f"Bearer {self.token}"}

        def on_head(reply, **_):
            if name == "screen" and reply.ok:  # Its body ends only with the lease.
                self.release(self.ids["leases"])

        options = {"timeout": 30, "allow_redirects": False, "hooks": {"response": on_head}}
        reply = case.call(self.url, self.session, headers, **options)
        assert reply.status_code != 500, (case, reply.text)
        case.validate_response(reply, checks=CHECKS)
        self.seen[name].add(reply.status_code)


@pytest.fixture
def fuzzer(daemon, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with requests.Session() as session:
        session.trust_env = False
        yield Fuzzer(daemon, session)


@pytest.mark.outside
def test_schemathesis_finds_no_500_and_no_reply_that_departs_from_the_document(fuzzer):
    fuzzer.schema.validate()
    for result in fuzzer.schema.get_all_operations():
        operation = result.ok()
        if (name := operation.definition.raw["operationId"]) not in ENDLESS:
            fuzzer.run(name, operation)
    failing = {name for name, statuses in fuzzer.seen.items() if min(statuses) >= 300}
    on_gateway = "workers" in fuzzer.lab.status()
    assert failing <= NEVER_SUCCEED | ({"remove_worker"} if on_gateway else GATEWAY_ONLY)
    assert len(fuzzer.seen) > 35


def test_a_reply_that_departs_from_the_document_is_caught(fuzzer):
    fuzzer.document["components"]["schemas"]["Caller"]["required"].append("absent")
    operation = schemathesis.openapi.from_dict(fuzzer.document)["/v1/identity"]["GET"]
    with pytest.raises(BaseExceptionGroup) as caught:
        fuzzer.run("identity", operation)
    assert "absent" in str(caught.value.exceptions[0])


def test_each_stream_sends_the_events_that_the_document_gives(daemon):
    document = daemon.http("GET", "/v1/openapi.json").json
    lease = take(daemon)

    def check(method, path, name, body=None, then=lambda: None, query=""):
        real = lease["requestId" if "requests" in path else "id"]
        connection, stream = open_stream(daemon, method, path.format(id=real) + query, body)
        with contextlib.closing(connection):
            then()
            read_until(stream, f"event: {name}")
            data = json.loads(stream.readline().removeprefix(b"data: "))
        reply = document["paths"][path][method.lower()]["responses"]["200"]
        events = reply["content"][stream.headers.get_content_type()]["x-events"]
        schema = events.get(name) or events["*"]
        jsonschema_rs.validate({**schema, "components": document["components"]}, data)

    check("GET", "/v1/lease-requests/{id}/events", "granted")
    for name in ("output", "exit"):
        check("POST", "/v1/leases/{id}/exec", name, '{"tool": "echo"}')
    check("GET", "/v1/events/stream", "daemon.started", query="?after=0")
    check(
        "GET",
        "/v1/leases/{id}/events",
        "lease_lost",
        then=lambda: daemon.http("DELETE", f"/v1/leases/{lease['id']}"),
    )
