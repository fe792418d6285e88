"""The routes under /v1/agent-device."""

from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Protocol

from aiohttp import web

from simlease.agent_device.front import errors, rules
from simlease.agent_device.front.allocate import allocate
from simlease.agent_device.front.entries import Entry
from simlease.agent_device.front.exposed_ports import TokenPorts
from simlease.agent_device.front.keepalive import KeptAliveReply
from simlease.agent_device.front.leases import Leases
from simlease.agent_device.front.replies import forward_reply
from simlease.agent_device.front.rpc import (
    Json,
    Rpc,
    dig,
    dig_list,
    lease_id_of,
    object_at,
    read_rpc,
)
from simlease.agent_device.front.shards import is_sharded, run_sharded
from simlease.agent_device.front.transfers import PREFIX, transfer
from simlease.api.replies import json_reply
from simlease.config.settings import Settings
from simlease.config.urls import parse_url
from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.hosting import HostLink
from simlease.contract.records import Caller
from simlease.contract.service import LeaseService
from simlease.system.ids import new_id

_RPC_PROTOCOL = 2
_INSTANCE_HEADER = "x-agent-device-instance"


class AuthHooks(Protocol):
    """The checks that the API makes on its own routes. `api.app.Api` implements them."""

    def caller(self, request: web.Request) -> Caller: ...

    def refuse_if_stopping(self) -> None: ...

    def revocable(self, caller: Caller) -> AbstractContextManager[None]: ...

    def reading_body(
        self, request: web.Request, caller: Caller
    ) -> AbstractContextManager[None]: ...

    def listing_slot(
        self, request: web.Request, caller: Caller
    ) -> AbstractAsyncContextManager[None]: ...


class Front:
    def __init__(
        self, service: LeaseService, link: HostLink, auth: AuthHooks, settings: Settings
    ) -> None:
        self._leases = Leases(service, link)
        self._ports = TokenPorts(service, link)
        self._auth = auth
        self._instance = new_id("front")
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        """Switching agent-device off refuses new leases. Those that exist go on."""
        self._leases.reconfigure(
            hold_ms=settings.agent_device.hold_ms, max_ttl_ms=settings.lease.max_ttl_ms
        )
        self._enabled = settings.agent_device.enabled
        public_url = settings.http.public_url
        self._public_url = parse_url(public_url) if public_url else None

    def mount(self, app: web.Application) -> None:
        app.router.add_post(f"{PREFIX}/rpc", self._rpc)
        app.router.add_get(f"{PREFIX}/health", self._health)
        app.router.add_route("*", PREFIX + "/{rest:.*}", self._transfer)

    async def stop(self) -> None:
        await self._leases.stop()

    def expose_to_agent_device(self, caller: Caller, params: m.ExposeToAgentDevice) -> m.Frames:
        """While the stream is open, each new agent-device lease of the token exposes the ports."""
        if not self._enabled:
            refusal = errors.switched_off()
            raise SimleaseError("CAPABILITY_MISSING", f"{refusal.message}.", hint=refusal.hint)
        return self._ports.register(caller, params.ports)

    async def _health(self, request: web.Request) -> web.Response:
        """Always 200: on anything else the CLI hides the reason, and sends nothing more."""
        about = {"service": "simlease", "instanceId": self._instance}
        return json_reply({"ok": True, "rpcProtocolVersion": _RPC_PROTOCOL, **about}, 200, {})

    async def _rpc(self, request: web.Request) -> web.StreamResponse:
        rpc, reply = None, KeptAliveReply(request, self._leases.tasks)
        try:
            caller = self._authorise(request)
            with self._auth.revocable(caller):
                with self._auth.reading_body(request, caller):
                    rpc = await read_rpc(request)
                kind = rpc.kind
                reply.streamed = kind == "command" and rpc.wants_progress
                reply.keep_alive()
                if kind == "command":
                    return await self._command(request, reply, caller, rpc)
                if kind == "heartbeat":
                    return await self._heartbeat(reply, caller, rpc)
                if kind == "release":
                    released = await self._release(caller, rpc)
                    return await reply.end_with(rpc.answer({"released": released}))
                if not (self._enabled or str(rpc.params.get("leaseId")) in self._leases.ids):
                    raise errors.switched_off()
                status, answer = await allocate(self._leases, self._ports, caller, rpc)
                return await reply.end_with(answer, status)
        except Exception as failure:
            if reply.started and isinstance(failure, ConnectionError):
                return reply.abort()
            refusal = errors.refusal_of(failure, rpc.params.get("session") if rpc else None)
            return await _refuse(reply, refusal.status, refusal.as_rpc(rpc.id if rpc else None))
        finally:
            reply.close()

    async def _transfer(self, request: web.Request) -> web.StreamResponse:
        reply = KeptAliveReply(request, self._leases.tasks)
        try:
            caller = self._authorise(request)
            with self._auth.revocable(caller):
                return await transfer(self._leases, request, reply, caller, self._public_url)
        except Exception as failure:
            refusal = errors.refusal_of(failure)
            return await _refuse(reply, refusal.status, refusal.as_plain())
        finally:
            reply.close()

    def _authorise(self, request: web.Request) -> Caller:
        hint = "`simlease agent-device profile` writes a profile that has an agent token."
        try:
            caller = self._auth.caller(request)
        except Exception as failure:
            refusal = errors.refusal_of(failure)
            refusal.hint = f"Set AGENT_DEVICE_DAEMON_AUTH_TOKEN. {hint}"
            raise refusal from None
        if caller.role != "agent":
            raise errors.refused(f"this takes an agent token, not the role {caller.role}", hint)
        if not (self._enabled or self._leases.ids):
            raise errors.switched_off()
        self._auth.refuse_if_stopping()
        return caller

    async def _command(
        self, request: web.Request, reply: KeptAliveReply, caller: Caller, rpc: Rpc
    ) -> web.StreamResponse:
        params = rpc.params
        flags, meta = object_at(params, "flags"), object_at(params, "meta")
        if params.get("command") == "devices":
            if _is_open_of_an_old_cli(request, flags):
                raise errors.too_old()
            async with self._auth.listing_slot(request, caller):
                devices = await self._devices(caller, flags)
            return await reply.end_with(rpc.answer({"devices": devices}))
        if is_sharded(params):
            return await run_sharded(self._leases, reply, caller, rpc)
        lease_id = lease_id_of(meta.get("leaseId") or flags.get("leaseId"))
        entry = await self._leases.find(caller, lease_id)
        rules.check_command(entry, params)
        return await self._relay(reply, entry, rpc)

    async def _heartbeat(
        self, reply: KeptAliveReply, caller: Caller, rpc: Rpc
    ) -> web.StreamResponse:
        entry = await self._leases.find(caller, lease_id_of(rpc.params.get("leaseId")))
        rules.check_key(entry, rpc.params.get("deviceKey"))
        await self._leases.renew(entry, self._leases.ttl(rpc.params.get("ttlMs")))
        return await self._relay(reply, entry, rpc)

    async def _release(self, caller: Caller, rpc: Rpc) -> bool:
        """This is not relayed to the daemon, because ending the lease stops it."""
        lease_id = lease_id_of(rpc.params.get("leaseId"))
        try:
            entry = await self._leases.find(caller, lease_id, download=True)
        except errors.Refusal as refusal:
            if refusal.details["reason"] == "LEASE_ENDED_BY_HOST":
                return False
            raise
        rules.check_key(entry, rpc.params.get("deviceKey"))
        return await self._leases.release(entry)

    async def _devices(self, caller: Caller, flags: Json) -> list[Json]:
        held = await self._leases.held(caller)
        rules.check_no_host_input(flags)
        return [entry.listed() for entry in held if entry.matches(flags)]

    async def _relay(self, reply: KeptAliveReply, entry: Entry, rpc: Rpc) -> web.StreamResponse:
        with self._leases.in_use(entry):
            blob = await self._leases.link.relay(entry.caller, rpc.for_daemon(entry.id), None)
            closing = rpc.params.get("command") == "close" and not entry.retained
            warning = entry.hold_warning if rpc.kind == "command" and not closing else None

            async def on_end(answer: Json) -> None:
                if warning and (data := dig(answer, "result", "data")):
                    data["warnings"] = [*dig_list(data, "warnings"), warning]
                await self._handle_lease_end(entry, closing, answer)

            return await forward_reply(reply, blob, on_end, edits=closing or bool(warning))

    async def _handle_lease_end(self, entry: Entry, closing: bool, reply: Json) -> None:
        """Release the lease if the command was its `close`, or if the daemon reports it ended."""
        data, error = dig(reply, "result", "data"), dig(reply, "error", "data")
        if closing and data:
            # The daemon was told to retain its lease, so it does not report this itself.
            data["endedLeases"] = [{"leaseId": entry.id, "outcome": "released"}]
        ended = dig_list(data, "endedLeases") + dig_list(dig(error, "details"), "endedLeases")
        if any(dig(each).get("leaseId") == entry.id for each in ended):
            downloads = [dig(each).get("artifactId") for each in dig_list(data, "artifacts")]
            downloads.append(dig(error, "diagnosticsRecord").get("requestId"))
            await self._leases.close(entry, [name for name in downloads if isinstance(name, str)])


def _is_open_of_an_old_cli(request: web.Request, flags: Json) -> bool:
    """An old CLI's `open` chooses a device itself, from a list that here is mostly empty.

    No request says which version sent it. An old CLI is one that does not send back the id from
    /health, and its own look-up differs from a user's `devices` in that it has no --session.
    """
    from_a_cli = "daemonBaseUrl" in flags
    return from_a_cli and "session" not in flags and _INSTANCE_HEADER not in request.headers


async def _refuse(reply: KeptAliveReply, status: int, body: Json) -> web.StreamResponse:
    response = await reply.end_with(body, status)
    if status in (429, 503) and not reply.started:
        response.headers["Retry-After"] = "1"
    return response
