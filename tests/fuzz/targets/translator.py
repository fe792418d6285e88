"""A worker's translation of whatever a gateway relays, and its edits of whatever a daemon says.

An input's first line is a `HostCall`. The rest is the daemon's reply.
"""

import msgspec
from fuzz.harness import Target, lines_of
from fuzz.hosting import DAEMON_TOKEN, judge_request, translator

from simlease.agent_device.host.translation import Swapper
from simlease.contract.errors import SimleaseError
from simlease.contract.hosting import HostCall
from simlease.uplink.calls import decode


def check(data):
    first, _, reply = data.partition(b"\n")
    for has_body in (False, True):
        host = translator("a1")
        try:
            call = decode(first, HostCall)
            request = host.request(call, has_body=has_body)
        except SimleaseError as error:
            assert error.code in ("BAD_REQUEST", "TOO_LARGE", "PROTOCOL_VERSION_UNSUPPORTED")
            assert msgspec.json.encode(error.to_wire())
            continue
        judge_request("a1", request.data + b"0\r\n\r\n" * has_body)
        edited = request.edit(reply) if request.edit else reply
        shown = Swapper(request.swaps).feed(edited, last=True)
        assert DAEMON_TOKEN.encode() not in shown or DAEMON_TOKEN.encode() in first
        # Nothing that it learned from a reply may weaken its checks of the next request.
        judge_request("a1", host.request(SNAPSHOT, has_body=False).data)


def call(method, path, **more):
    return HostCall(id="a1", method=method, path=path, **more)


def rpc(method, **params):
    return call("POST", "/rpc", rpc={"method": f"agent_device.{method}", "params": params})


SNAPSHOT = rpc("command", command="snapshot")
STEPS = [{"command": "open", "flags": {"serial": "other", "session": "x"}}, 1]
LEASE = {"backend": "b", "heartbeatAt": 1, "runId": "r", "tenantId": "a1"}
UPLOAD = {
    "url": "http://127.0.0.1:1/upload/direct/a",
    "headers": {"authorization": f"Bearer {DAEMON_TOKEN}", "content-type": "a/b"},
}
TARGET = Target(
    check,
    covers=["agent_device.host.translation"],
    seeds=[
        lines_of(rpc("command", command="test", session="a", meta={"udid": "x"}, flags={"a": 1})),
        lines_of(rpc("command", command="batch", flags={"batchSteps": STEPS, "device": "x"})),
        lines_of(rpc("lease.allocate", tenantId="t"), {"result": {"data": {"lease": LEASE}}}),
        lines_of(call("POST", "/upload/preflight"), {"upload": UPLOAD}),
        lines_of(call("PUT", "/upload/direct/a?b=c", headers={"X-Artifact-Name": "a", "B": "c"})),
        lines_of(call("GET", "/sessions/default/requests/r1/diagnostics")),
        lines_of(call("GET", "/artifacts/a"), DAEMON_TOKEN),
    ],
    words=["..", "%2e", "/", "\r\n", "a1%3As%3A", "agent-device.lease.release", "\u212a", "[", "#"],
    findings=[
        lines_of(call("GET", "/artifacts/%2e%2E")),
        lines_of(call("POST", "/upload/preflight"), {"upload": {"url": 1}}),
        lines_of(rpc("lease.allocate")) + b"\n<<<[>>>",
    ],
)
