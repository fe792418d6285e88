"""Serves `lease.allocate`: takes a simlease lease and then one on its daemon, or neither."""

import asyncio
import contextlib
from typing import Any

import msgspec

from simlease.agent_device.front import errors, rules
from simlease.agent_device.front.entries import Entry
from simlease.agent_device.front.exposed_ports import TokenPorts
from simlease.agent_device.front.leases import Leases
from simlease.agent_device.front.replies import read_whole
from simlease.agent_device.front.rpc import Json, Rpc, dig, lease_id_of, parsed
from simlease.contract import limits
from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.hosting import AskForHostedLease, Ended, Live, Unreachable
from simlease.contract.records import SETTLED_STATES, Caller, LeaseRequest

_WAIT_MS = 330_000
_PLATFORMS = ("ios", "android", "web")
_BACKENDS = {"ios-simulator": "ios", "ios-instance": "ios", "android-instance": "android"}
_CLASSES = {"mobile": "phone", "tv": "tv", "desktop": "desktop"}

_RequestTask = asyncio.Task[m.OneRequest]


async def allocate(leases: Leases, ports: TokenPorts, caller: Caller, rpc: Rpc) -> tuple[int, Json]:
    """The reply's status and body."""
    if rpc.params.get("leaseId") is None:
        raise errors.too_old()
    lease_id = lease_id_of(rpc.params["leaseId"])
    rules.check_no_host_input(rpc.params)
    key = caller.principal, lease_id
    while True:
        lease_status = await leases.link.lease_status(caller, lease_id)
        if (earlier := leases.allocating.get(key)) is None:
            break
        try:
            async with asyncio.timeout(_WAIT_MS / 1000):
                await earlier.wait()
        except TimeoutError:
            raise errors.unreachable() from None
    if isinstance(lease_status, Live | Ended):
        return await _reuse(leases, await leases.find(caller, lease_id), rpc)
    # A gateway that has just started reports every unknown id as unreachable, so ask anyway.
    ask = _lease_request(lease_id, rpc.params, leases.ttl(rpc.params.get("ttlMs")))
    ask = msgspec.structs.replace(ask, expose=ports.of(caller), label=caller.token_label)
    leases.allocating[key] = asyncio.Event()
    # In a task, so that a hang-up cannot lose the request's id.
    requesting = leases.tasks.start(leases.service.request_lease(caller, ask), awaited=True)
    answered = False
    try:
        status, reply = await _grant(leases, ports, caller, rpc, ask, requesting)
        answered = "result" in reply
        return status, reply
    except SimleaseError as error:
        taken = error.code in ("LEASE_ID_TAKEN", "REQUESTER_ALREADY_LEASED")
        if taken and isinstance(lease_status, Unreachable):
            raise errors.unreachable() from None
        raise
    finally:
        if answered:
            leases.allocating.pop(key).set()
        else:
            undoing = leases.tasks.start(_undo(leases, caller, lease_id, requesting))
            undoing.add_done_callback(lambda _: leases.allocating.pop(key).set())


def _lease_request(lease_id: str, params: Json, ttl_ms: int | None) -> AskForHostedLease:
    platform = params.get("platform") or _BACKENDS.get(str(params.get("backend")))
    platform = "ios" if platform == "apple" else platform
    if platform not in _PLATFORMS:
        raise errors.refused(
            "simlease lends ios, android and web devices to agent-device",
            "Give one of them as --platform.",
        )
    target, device = params.get("target"), params.get("device")
    if target is not None and str(target) not in _CLASSES:
        raise errors.invalid(f"--target must be one of {', '.join(_CLASSES)}.")
    serial = params.get("serial") or params.get("udid")
    # Only an enrolled phone has a serial before it is leased.
    if params.get("deviceKey") is not None or (serial and not params.get("physical")):
        raise errors.foreign_device()
    device = serial or device
    by_class = target is not None and device is None and platform != "web"
    fields = {
        "platform": platform,
        "device": device,
        "class": _CLASSES[str(target)] if by_class else None,
        "os": params.get("osVersion"),
        "imageTag": params.get("imageTag"),
        "physical": params.get("physical") or False,
        "ttlMs": ttl_ms,
        "timeoutMs": _WAIT_MS,
        "leaseId": lease_id,
        "requesterId": lease_id,
    }
    try:
        return msgspec.convert(fields, AskForHostedLease)
    except msgspec.ValidationError as error:
        raise errors.invalid(f"The allocate cannot be read: {error}.") from None


async def _grant(
    leases: Leases,
    ports: TokenPorts,
    caller: Caller,
    rpc: Rpc,
    ask: AskForHostedLease,
    requesting: _RequestTask,
) -> tuple[int, Json]:
    request = await _wait_for_answer(leases, caller, requesting)
    if request.error is not None:
        raise SimleaseError.from_wire(request.error)
    if request.state == "cancelled":
        hint = "Run `agent-device open` again."
        raise SimleaseError("REQUEST_CANCELLED", "The wait for a device was cancelled.", hint=hint)
    lease_id = rpc.params["leaseId"]
    granted = await leases.lease_status(caller, lease_id)
    if isinstance(granted, Unreachable):
        raise errors.unreachable()
    if not isinstance(granted, Live):
        raise errors.ended(lease_id, granted.reason if isinstance(granted, Ended) else None)
    entry = Entry(lease_id, caller, granted, asked_for=ask.device)
    if entry.platform != "web" and rpc.params.get("target") not in (None, entry.target):
        raise errors.refused(
            f"{granted.lease.device} is a {entry.target} device", "Leave out --target."
        )
    with leases.in_use(entry):
        await ports.expose(caller, lease_id)
        status, reply = await _allocate_on_daemon(leases, entry, rpc)
    if "result" in reply:
        await leases.link.confirm(caller, lease_id, retained=entry.retained)
        leases.add(entry)
    return status, reply


async def _wait_for_answer(
    leases: Leases, caller: Caller, requesting: _RequestTask
) -> LeaseRequest:
    try:
        async with asyncio.timeout(_WAIT_MS / 1000):
            request = (await asyncio.shield(requesting)).request
            while request.state not in SETTLED_STATES:
                poll = m.PollRequest(request.id, limits.POLL_SECONDS)
                request = (await leases.service.poll_request(caller, poll)).request
            return request
    except TimeoutError:
        message = f"No device was ready within {_WAIT_MS // 1000} s."
        raise SimleaseError("QUEUE_TIMEOUT", message, hint="Run `open` again.") from None


async def _reuse(leases: Leases, entry: Entry, rpc: Rpc) -> tuple[int, Json]:
    rules.check_selectors(entry, rpc.params)
    await leases.renew(entry, leases.ttl(rpc.params.get("ttlMs")))
    status, reply = await _allocate_on_daemon(leases, entry, rpc)
    await leases.link.confirm(entry.caller, entry.id, retained=entry.retained)
    dig(reply, "result", "data")["reused"] = True
    return status, reply


async def _allocate_on_daemon(leases: Leases, entry: Entry, rpc: Rpc) -> tuple[int, Json]:
    # Or the first script of a `test` would end the daemon's lease, by closing its own session.
    params = {**rpc.params, "platform": entry.platform, "retainOnClose": True}
    entry.retained = rpc.params.get("retainOnClose") is True
    if entry.platform != "web":
        params["target"] = entry.target
    blob = await leases.link.relay(entry.caller, rpc.for_daemon(entry.id, params), None)
    reply = parsed(await read_whole(blob))
    if not (lease := dig(reply, "result", "data", "lease")):
        if "error" not in reply:
            raise SimleaseError("TOOL_FAILED", "agent-device did not answer the allocate.")
        return blob.status, {"jsonrpc": "2.0", "id": rpc.id, "error": reply["error"]}
    spec = entry.live.device.spec
    device: dict[str, Any] = {"model": spec.model, "osVersion": spec.os_version}
    device |= {"physical": spec.physical} | ({"imageTag": spec.image_tag} if spec.image_tag else {})
    lease["device"] = device
    entry.device_key = lease.get("deviceKey")
    return blob.status, reply


async def _undo(leases: Leases, caller: Caller, lease_id: str, requesting: _RequestTask) -> None:
    await asyncio.wait([requesting])
    if requesting.cancelled() or requesting.exception():
        return  # No request was made, and the allocate reports why.
    request = requesting.result().request
    with contextlib.suppress(SimleaseError):
        try:
            await leases.service.cancel_request(caller, m.ById(request.id))
        except SimleaseError as error:
            if error.code != "REQUEST_NOT_CANCELLABLE":
                raise
            await leases.link.abandon(caller, lease_id)
            # A hang-up may have come just after `confirm`, which `abandon` cannot take back.
            if lease_id in await leases.link.held(caller):
                await leases.release_eventually(caller, lease_id)
