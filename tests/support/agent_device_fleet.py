"""A real gateway whose workers lend stand-in Android devices to stand-in agent-device daemons."""

import contextlib

from support import android_sdk
from support.agent_device_stand_in import StandIn
from support.agent_device_wire import Session
from support.clocks import faked_time_of_day
from support.fleet import Fleet
from support.rig import lease_of
from support.waiting import until

TRY_AGAIN = (
    "agent-device is not available on this simlease: "
    "the worker holding this device is not connected to the gateway; try again"
)
CLOCKS = {"ahead": "+1h", "behind": "-1h"}


class HostingFleet(Fleet):
    """Workers start when first asked for, and are drained except while they grant a lease."""

    def __init__(self):
        super().__init__()
        self._hosts = {}

    def host(self, label="first"):
        """A worker, with its `stand_in`. The labels in CLOCKS have a wrong time of day."""
        if label not in self._hosts:
            self._hosts[label] = self._start_host(label)
        return self._hosts[label]

    def session(self, token=None, **options):
        return Session(self.url, token or self.gateway.token("agent"), **options)

    def opened(self, worker, token=None, **params):
        """A session with a lease on `worker`. The requests that set it up are forgotten."""
        session = self.session(token)
        with self.granting(worker):
            assert session.allocate(**params).data["lease"]["leaseId"] == session.id
        assert session.command("open", "app").data
        worker.stand_in.forget()
        return session

    @contextlib.contextmanager
    def granting(self, worker):
        self.drain(worker, False)
        yield
        self.drain(worker)

    def restart_alone(self):
        """Kill the gateway and start it again, with every worker kept away."""
        self.gateway.crash()
        for worker in self._hosts.values():
            worker.relay.cut()
        self.gateway.start()

    def reconnect_unread(self, worker):
        """The link opens, and the worker's first report is held back until `restore`."""
        worker.relay.stall_after_handshake = True
        worker.relay.restore()
        self.until_connection(worker, "connecting")
        # The gateway says "connecting" before its welcome has reached the worker, which reports
        # only once it is welcomed. A test that held back the welcome would wait for ever.
        until(lambda: worker.status()["uplink"]["connected"])

    def rest(self):
        for worker in self._hosts.values():
            worker.stand_in.reset()
            assert worker.http("DELETE", "/v1/leases").status == 200
            worker.relay.restore()
        for worker in self._hosts.values():
            self.until_ready(worker)
            self.drain(worker)
        until(lambda: not self.gateway.status()["leases"])

    def _start_host(self, label):
        faked = faked_time_of_day(FAKETIME=CLOCKS[label]) if label in CLOCKS else {}
        worker = self.machine(label)
        worker.stand_in = StandIn(worker.root / "agent-device")
        worker.env |= android_sdk.install(worker.root / "android")
        android_sdk.Sdk(worker.root / "android").add_image("34", "android-tv")
        android = android_sdk.config().replace("maxRunning = 2", "maxRunning = 5")
        roomy = "[capacity]\nmaxRunning = 5\nmemoryBytes = 1_000_000_000_000\n"
        worker.configure(worker.stand_in.config + android + roomy + worker.joining)
        self._stack.callback(_stop, worker)
        if faked:
            worker.spawn("daemon", "run", env=faked)
        else:
            worker.start()
        self.until_ready(worker)
        self.drain(worker)
        return worker


def assert_try_again(answer):
    """Check an RPC's refusal. In a stream the status is 200, because it was sent earlier."""
    assert answer.status == (200 if answer.is_stream else 503), answer
    assert (answer.refusal["message"], answer.reason) == (TRY_AGAIN, "WORKER_UNREACHABLE")


def assert_try_again_plainly(answer):
    assert (answer.status, answer.json["ok"], answer.json["error"]) == (503, False, TRY_AGAIN)
    assert "details" not in answer.json


def assert_ended_by_host(answer):
    assert (answer.refusal["code"], answer.reason) == ("UNAUTHORIZED", "LEASE_ENDED_BY_HOST")


def assert_heartbeat_renews(session, worker):
    before = renewed_at(worker, session), len(worker.stand_in.received("lease.heartbeat"))
    assert session.heartbeat().data["lease"]["leaseId"] == session.id
    assert renewed_at(worker, session) > before[0]
    arrived = worker.stand_in.received("lease.heartbeat")[before[1] :]
    assert [request.params["leaseId"] for request in arrived] == [session.id]


def assert_command_arrives(session, worker):
    before = len(worker.stand_in.received("snapshot"))
    assert session.command("snapshot").data["command"] == "snapshot"
    arrived = worker.stand_in.received("snapshot")[before:]
    assert [request.params["meta"]["leaseId"] for request in arrived] == [session.id]


def renewed_at(worker, session):
    return lease_of(worker, session.id)["lastRenewedAt"]


def address_of(worker, session):
    device_id = lease_of(worker, session.id)["deviceId"]
    return next(d["address"] for d in worker.status()["devices"] if d["id"] == device_id)


def listed(session):
    return sorted(device["id"] for device in session.devices().data["devices"])


def _stop(worker):
    worker.http("POST", "/v1/nuke", {"deleteDevices": True})
    worker.cli("daemon", "stop")
    android_sdk.Sdk(worker.root / "android").close()
