"""A host link with four live leases, whose daemons are stand-ins behind real translators."""

import json
from types import SimpleNamespace
from urllib.parse import urlsplit

import httptools
import msgspec
from fuzz.harness import pieces

from simlease.agent_device.host.confinement import confine
from simlease.agent_device.host.translation import Swapper, Translator
from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.hosting import Ended, HostCall, HostedDevice, Live
from simlease.contract.records import Device, Lease, Spec

DAEMON_TOKEN = "d87b2149bca201149e812a2fe66e6cd4"
FAILURE = b'{"jsonrpc":"2.0","id":1,"error":{"data":{"code":"COMMAND_FAILED"}}}'
OTHER_DEVICES = ("device", "iosSimulatorDeviceSet", "androidDeviceAllowlist")


def live(name, platform):
    times = dict.fromkeys(("granted_at", "last_renewed_at", "ttl_deadline", "fence"), 1)
    lease = Lease(
        **dict.fromkeys(("id", "request_id", "requester_id", "owner_id", "device_id"), name),
        **dict.fromkeys(("os", "created_at", "expires_at"), ""),
        **times,
        state="live",
        id_chosen_by_requester=True,
        platform=platform,
        device=f"Model {name}",
        udid=f"at-{name}",
        data_plane=None,
        ttl_ms=900_000,
        remaining_ms=900_000,
    )
    spec = Spec(platform, lease.device, "1", False)
    device = Device(id=name, driver_device_id=name, spec=spec, state="leased", physical=False)
    return Live(lease, device, hosted=True)


LEASES = {
    name: live(name, platform)
    for name, platform in {"a1": "android", "a2": "android", "i1": "ios", "w1": "web"}.items()
}


def translator(lease_id):
    live = LEASES[lease_id]
    return Translator(confine(HostedDevice(live.lease, live.device, {})), 1, DAEMON_TOKEN, 900_000)


class Received:
    """One request, as llhttp reads it. That is the parser in a real daemon too."""

    def __init__(self, data):
        self.url, self.headers, self.body, self.count = b"", [], b"", 0
        httptools.HttpRequestParser(self).feed_data(data)
        assert self.count == 1, "it is not one request"

    def on_url(self, url):
        self.url += url

    def on_header(self, name, value):
        self.headers.append((name.decode(), value.decode()))

    def on_body(self, body):
        self.body += body

    def on_message_complete(self):
        self.count += 1


def judge_request(lease_id, data):
    """A daemon is asked one thing, as its own tenant and about its own device. Returns params."""
    received, lease = Received(data), LEASES[lease_id].lease
    own = [value for name, value in received.headers if name.startswith(("x-agent", "auth"))]
    assert own == [f"Bearer {DAEMON_TOKEN}", DAEMON_TOKEN, lease_id]
    path = urlsplit(received.url.decode()).path
    # Node's URL takes %2e for a dot.
    assert not {".", ".."} & set(path.lower().replace("%2e", ".").split("/")), "it leaves its route"
    if path != "/rpc":
        return None
    rpc = json.loads(received.body)
    params = rpc["params"]
    assert (params["token"], params["session"]) == (DAEMON_TOKEN, "s")
    if not rpc["method"].endswith("command"):
        assert params["tenantId"] == lease_id
        return params
    assert params["meta"]["tenantId"] == params["flags"]["tenant"] == lease_id
    steps = params["flags"].get("batchSteps")
    for each in [params, *(steps if isinstance(steps, list) else ())]:
        if isinstance(each, dict):
            flags = each["flags"]
            assert flags.keys().isdisjoint(OTHER_DEVICES)
            assert {flags.get("serial"), flags.get("udid")} <= {None, lease.udid}
            assert flags.get("platform", lease.platform) == lease.platform
    return params


class Hosting:
    """Both the lease service and the host link. Every daemon but i1's answers with `reply`."""

    def __init__(self, reply):
        self.reply, self.received = reply, []

    async def lease_status(self, caller, lease_id):
        return LEASES.get(lease_id) or (Ended("expired") if lease_id == "old" else "foreign")

    async def held(self, caller):
        return LEASES

    async def confirm(self, caller, lease_id, *, retained):
        pass

    def is_retained(self, lease_id):
        return False

    async def closed(self, lease_id):
        pass

    async def request_lease(self, caller, ask):
        raise SimleaseError("NO_CAPACITY", "Every device is taken.")

    async def renew(self, caller, params):
        return SimpleNamespace(lease=LEASES[params.id].lease)

    async def release(self, caller, params):
        return m.Released(True, LEASES[params.id].device)

    async def relay(self, caller, call, body):
        call = msgspec.json.decode(msgspec.json.encode(call), type=HostCall)  # The uplink.
        request = translator(call.id).request(call, has_body=False)
        self.received.append((call, judge_request(call.id, request.data)))
        reply = FAILURE if call.id == "i1" else self.reply
        reply = request.edit(reply) if request.edit else reply
        reply = Swapper(request.swaps).feed(reply, last=True)

        async def chunks():
            for piece in pieces(reply):
                yield piece

        kind = "application/x-ndjson" if b"\n" in reply else "application/json"
        return m.Blob(chunks(), headers={"content-type": kind})
