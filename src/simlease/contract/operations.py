"""The one table of operations. Each is a route under /v1 and a method of the same name."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

from simlease.contract import components as c
from simlease.contract import messages as m
from simlease.contract import overview as o
from simlease.contract import recordings as r
from simlease.contract import screens as s
from simlease.contract.alerts import SendTestAlert, TestAlertSent
from simlease.contract.events import Event
from simlease.contract.records import (
    Caller,
    Catalog,
    Device,
    LeaseFile,
    LeaseRequest,
    Notice,
    RequestState,
    Role,
    Status,
)
from simlease.contract.reload import Reloaded
from simlease.contract.stats import ReadStats, Stats

Access = Literal["read", "hold", "inspect", "operate", "local", "join"]

ROLES: dict[Access, tuple[Role, ...]] = {
    "read": ("agent", "viewer", "operator"),
    "hold": ("agent", "operator"),
    "inspect": ("viewer", "operator"),
    "operate": ("operator",),
    "local": ("operator",),  # And only over the unix socket.
    "join": ("worker",),
}

Cost = Literal["quick", "stream", "download", "listing", "slow"]
"""How a call is scheduled.

- quick: little work and a small reply. It never waits for another call.
- stream: stays open, and is cheap meanwhile. A caller may have only so many.
- download: holds buffers while its caller reads. It is queued, and many run at once.
- listing: the work and the reply grow with what the daemon holds. It is queued.
- slow: waits for a tool, a disk or other machines. Each id has its own queue.
"""

Scope = Literal["daemon", "lease", "workers"]
"""How a gateway answers a call.

- daemon: by itself.
- lease: it forwards the call to the worker that has the lease `id`, with no code of its own.
- workers: by its own method, which may make the same call on its workers.
"""


class Operation(NamedTuple):
    name: str
    route: str
    access: Access
    params: type[m.Params]
    result: type | None
    """A record, `Frame` for server-sent events, `Blob` for bytes, or None for no body."""
    status: int = 200
    upload: bool = False
    """The body is bytes, which the method gets as a third argument."""
    upgrade: bool = False
    """Over HTTP, the bytes travel in both directions on a WebSocket."""
    cost: Cost = "quick"
    scope: Scope = "daemon"
    media_type: str = m.BYTES
    """The type of a `Blob` result. A gateway uses this, whatever its worker says."""
    resumable: bool = False
    """It can also be called over a stream, which outlives an outage."""
    watching: bool = False
    """It is part of the live view, so a watch link to the lease `id` may stand for a token."""
    errors: Sequence[int] = ()
    """For OpenAPI: the error statuses beyond those that every route of its shape can answer."""
    events: Mapping[str, type] = {}
    """For OpenAPI: the type of each event's data in a `Frame` result, by the event's name."""
    created_id: Callable[[Any], str] | None = None
    """Finds the id of what was created in the result, for the `Location` header."""

    @property
    def method(self) -> str:
        return self.route.split()[0]

    @property
    def path(self) -> str:
        return "/v1" + self.route.split()[1]


def _with_scope(scope: Scope, *operations: Operation) -> list[Operation]:
    return [operation._replace(scope=scope) for operation in operations]


_quick = partial(Operation, cost="quick")
_stream = partial(Operation, cost="stream")
_download = partial(Operation, cost="download")
_listing = partial(Operation, cost="listing")
_slow = partial(Operation, cost="slow")

_REQUEST_EVENTS = dict.fromkeys(get_args(RequestState), LeaseRequest)
_LEASE_EVENTS = dict.fromkeys(get_args(Notice.__annotations__["event"]), Notice)

# The formatter would give each argument of a long row its own line.
# fmt: off
_OF_THE_DAEMON = _with_scope(
    "daemon",
    _listing("status", "GET /status", "read", m.Params, Status),
    _listing("overview", "GET /overview", "inspect", o.ReadOverview, o.Overview),
    _listing("history", "GET /history", "inspect", o.ReadHistory, o.History),
    _listing("catalog", "GET /catalog", "read", m.ByPlatform, Catalog, errors=[422]),
    _quick("request_lease", "POST /lease-requests", "hold", m.AskForLease, m.OneRequest, 201,
           errors=[409, 410, 422], created_id=lambda result: result.request.id),
    _listing("list_requests", "GET /lease-requests", "inspect", m.Params, m.Requests),
    _stream("poll_request", "GET /lease-requests/{id}", "read", m.PollRequest, m.OneRequest),
    _stream("watch_request", "GET /lease-requests/{id}/events", "read", m.ById, m.Frame,
            events=_REQUEST_EVENTS),
    _quick("cancel_request", "DELETE /lease-requests/{id}", "hold", m.ById, None, 204,
           errors=[409]),
    _listing("list_leases", "GET /leases", "read", m.Params, m.Leases),
    _slow("release_all", "DELETE /leases", "operate", m.Params, m.ReleasedAll),
    _slow("release_run", "DELETE /runs/{id}", "hold", m.ByRun, m.ReleasedRun),
    _listing("list_baselines", "GET /baselines", "read", m.Params, m.Baselines),
    _slow("save_baseline", "POST /baselines", "hold", m.SaveBaseline, m.OneBaseline, 201,
          errors=[404, 409, 410, 413, 422, 502]),
    _slow("import_baseline", "PUT /baselines/{name}", "hold", m.ImportBaseline, m.OneBaseline, 201,
          True, errors=[409, 413, 422, 502]),
    _quick("share_baseline", "POST /baselines/{name}", "hold", m.ShareBaseline, m.OneBaseline,
           errors=[422]),
    _quick("remove_baseline", "DELETE /baselines/{name}", "hold", m.ByBaseline, m.RemovedBaseline,
           errors=[409, 422]),
    _quick("attach_process", "POST /leases/{id}/processes", "local", m.AttachProcess, None, 204,
           errors=[501]),
    _listing("list_devices", "GET /devices", "inspect", m.Params, m.Devices),
    _quick("drain", "POST /workers/{id}/drain", "operate", m.ById, m.Drained, errors=[501]),
    _quick("undrain", "DELETE /workers/{id}/drain", "operate", m.ById, m.Drained, errors=[501]),
    _quick("remove_worker", "DELETE /workers/{id}", "operate", m.ById, m.Removed,
           errors=[409, 501]),
    _slow("nuke", "POST /nuke", "operate", m.Nuke, m.Nuked),
)
_OF_ONE_LEASE = _with_scope(
    "lease",
    _quick("get_lease", "GET /leases/{id}", "read", m.ById, m.OneLease),
    _quick("renew", "POST /leases/{id}/renew", "hold", m.Renew, m.Renewed),
    _stream("watch_lease", "GET /leases/{id}/events", "read", m.ById, m.Frame,
            events=_LEASE_EVENTS),
    _quick("release", "DELETE /leases/{id}", "hold", m.ById, m.Released, 202),
    _stream("exec", "POST /leases/{id}/exec", "hold", m.Exec, m.Frame,
            errors=[409, 422, 504], events={"output": m.Output, "exit": m.Exit}, resumable=True),
    _slow("screenshot", "GET /leases/{id}/screenshot", "hold", m.ById, m.Blob,
          media_type="image/png", errors=[409, 422]),
    _stream("screen", "GET /leases/{id}/screen", "read", s.WatchScreen, m.Blob,
            media_type=s.MULTIPART, watching=True, errors=[409, 422]),
    _stream("live", "GET /leases/{id}/live", "read", s.WatchScreen, m.Blob, 101, True, True,
            watching=True, errors=[409]),
    _stream("control", "GET /leases/{id}/control", "hold", m.ById, m.Blob, 101, True, True,
            watching=True, errors=[409, 422]),
    _stream("tunnel", "GET /leases/{id}/tunnel", "hold", m.ById, m.Blob, 101, True, True,
            errors=[409, 422], resumable=True),
    _stream("stream", "GET /leases/{id}/streams/{name}", "hold", m.AttachStream, m.Blob, 101, True,
            True, errors=[409]),
    _slow("expose", "POST /leases/{id}/exposed-ports", "hold", m.Expose, m.Exposed,
          errors=[409, 422]),
    _slow("rotate", "POST /leases/{id}/rotate", "hold", m.Rotate, m.Rotated,
          errors=[409, 422, 502]),
    _listing("list_files", "GET /leases/{id}/files", "hold", m.ById, m.Files),
    _stream("put_file", "PUT /leases/{id}/files/{name}", "hold", m.PutFile, LeaseFile, 201, True,
            errors=[413, 422], resumable=True),
    _download("get_file", "GET /leases/{id}/files/{name}", "hold", m.ByFile, m.Blob,
              resumable=True),
    _slow("delete_file", "DELETE /leases/{id}/files/{name}", "hold", m.ByFile, None, 204),
)
_OF_ALL_WORKERS = _with_scope(
    "workers",
    _slow("add_device", "POST /devices", "operate", m.Enrol, Device, 201,
          errors=[404, 409, 422, 501, 502]),
    _slow("remove_device", "DELETE /devices/{id}", "operate", m.ById, Device,
          errors=[409, 422, 501, 502]),
    _listing("list_workers", "GET /workers", "inspect", m.Params, m.Workers, errors=[501]),
    _slow("seed", "POST /seeds", "operate", m.Seed, m.Seeded, errors=[404, 422, 502]),
    _slow("doctor", "POST /doctor", "operate", m.Diagnose, m.Findings),
    _slow("list_components", "GET /components", "read", m.ByPlatform, c.Components,
          errors=[422, 502]),
    _stream("install_component", "POST /components/install", "operate", c.InstallComponent,
            m.Frame, errors=[404, 409, 422, 501],
            events={"progress": c.InstallProgress, "result": c.InstallResult}),
    _slow("remove_component", "DELETE /components/{platform}/{version}", "operate",
          c.RemoveComponent, c.RemovedComponent, errors=[404, 409, 422, 501, 502]),
    _slow("cleanup", "POST /cleanup", "operate", m.CleanUp, m.CleanedUp),
    _slow("forget_learned", "DELETE /warm-pool/learned", "operate", m.ForgetLearned, m.Forgotten),
    _slow("list_recordings", "GET /artifacts", "hold", r.ListRecordings, r.Recordings),
    _stream("get_recording", "GET /artifacts/{id}", "hold", r.GetRecording, r.OneRecording,
            errors=[422, 502]),
    _download("get_artifact", "GET /artifacts/{id}/{name}", "hold", m.ByFile, m.Blob,
              errors=[409, 422, 502]),
    _slow("delete_recording", "DELETE /artifacts/{id}", "hold", m.ById, None, 204,
          errors=[409, 422, 502]),
)

SERVICE_OPERATIONS = (*_OF_THE_DAEMON, *_OF_ONE_LEASE, *_OF_ALL_WORKERS)
"""Answered by a `LeaseService`."""

DAEMON_OPERATIONS = (
    _quick("identity", "GET /identity", "read", m.Params, Caller),
    _quick("create_token", "POST /tokens", "operate", m.CreateToken, m.NewToken, 201),
    _listing("list_tokens", "GET /tokens", "operate", m.Params, m.Tokens),
    _quick("revoke_token", "DELETE /tokens/{id}", "operate", m.ById, m.Revoked),
    _slow("create_watch_link", "POST /leases/{id}/watch-links", "hold", s.CreateWatchLink,
          s.WatchLink, 201),
    _listing("stats", "GET /stats", "inspect", ReadStats, Stats),
    _listing("read_events", "GET /events", "inspect", m.ReadEvents, m.Events),
    _stream("follow_events", "GET /events/stream", "inspect", m.FollowEvents, m.Frame,
            events={"*": Event}),
)
"""Answered by the API itself, in the same way whatever service is behind it."""

AGENT_DEVICE_OPERATIONS = (
    _stream("expose_to_agent_device", "POST /agent-device-ports", "hold", m.ExposeToAgentDevice,
            m.Frame, errors=[409, 422], events={"leases": m.LeaseIds}),
)
"""Answered by the agent-device front. Its other routes speak agent-device's protocol."""

ALERT_OPERATIONS = (
    _slow("test_alert", "POST /alerts/test", "operate", SendTestAlert, TestAlertSent,
          errors=[404, 502]),
)
"""Answered by the daemon's own alerts. A gateway does not forward them."""

SETTINGS_OPERATIONS = (_slow("reload", "POST /reload", "local", m.Params, Reloaded),)
"""Answered by the daemon's process, also while it stands by."""
# fmt: on
