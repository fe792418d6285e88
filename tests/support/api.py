"""Leasing over plain HTTP, as a script with curl would."""

from prometheus_client.parser import text_string_to_metric_families as parse
from support.waiting import until


def ask(lab, token=None, key=None, **body):
    headers = {"Idempotency-Key": key} if key else {}
    body = {"platform": "board", **body}
    return lab.http("POST", "/v1/lease-requests", body, token=token, headers=headers)


def outcome(lab, request, token=None):
    """Wait until the request is granted, failed or cancelled, and return it."""

    def settled():
        path = f"/v1/lease-requests/{request['id']}?wait=5"
        current = lab.http("GET", path, token=token).json["request"]
        return current["state"] in ("granted", "failed", "cancelled") and current

    return until(settled)


def take(lab, token=None, **body):
    reply = ask(lab, token, **body)
    assert reply.status == 201, reply
    request = outcome(lab, reply.json["request"], token)
    assert request["state"] == "granted", request
    return request["lease"]


def expose(lab, lease, port, to, token=None):
    body = {"ports": [{"port": port, "to": to}]}
    return lab.http("POST", f"/v1/leases/{lease['id']}/exposed-ports", body, token=token)


def open_stream(lab, method, path, body=None, token=None):
    """A response that is still being written. Close its connection to hang up."""
    connection = lab.connect(token)
    connection.request(method, path, body, {"Authorization": f"Bearer {token}"} if token else {})
    return connection, connection.getresponse()


def read_until(response, text):
    """The lines of a stream up to the first that holds `text`."""
    lines = []
    for line in response:
        lines.append(line.decode())
        if text in lines[-1]:
            return lines
    raise AssertionError(f"the stream ended without {text!r}: {lines}")


def scrape(lab):
    reply = lab.http("GET", "/metrics")
    assert reply.status == 200, reply
    return {
        (sample.name.removeprefix("simlease_"), *sample.labels.values()): sample.value
        for family in parse(reply.body.decode())
        for sample in family.samples
    }
