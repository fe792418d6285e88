"""The routes, made from the table of operations."""

import contextlib
import functools
import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple, get_args

from aiohttp import web

from simlease._version import __version__
from simlease.api.body import read_chunks
from simlease.api.call_limiter import CallLimiter, Client
from simlease.api.connections import Connection
from simlease.api.console import mount_console
from simlease.api.daemon_operations import DaemonOperations
from simlease.api.params import read_params
from simlease.api.replies import (
    NO_SNIFF,
    PART_BYTES,
    error_reply,
    json_reply,
    stream_blob,
    stream_frames,
    stream_video,
    tagged_reply,
)
from simlease.api.tokens import Tokens
from simlease.api.tunnel import serve_tunnel
from simlease.api.watch_links import secret_of
from simlease.contract import limits
from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.journal import Journal
from simlease.contract.operations import (
    DAEMON_OPERATIONS,
    ROLES,
    SERVICE_OPERATIONS,
    Access,
    Cost,
    Operation,
)
from simlease.contract.records import LOCAL, Caller, Role
from simlease.contract.service import LeaseService


class Route(NamedTuple):
    """An HTTP route that needs a token. Its handler gets the authorised caller."""

    method: str
    path: str
    access: Access
    handler: Callable[[web.Request, Caller], Awaitable[web.StreamResponse]]
    cost: Cost = "quick"
    token_in_query: bool = False
    """It also takes `?token=`, for tools that cannot set a header."""
    watching: bool = False
    """It also takes a watch link, and a token as a WebSocket's subprotocol."""

    def __str__(self) -> str:
        return f"{self.method} {self.path.replace(':.+', '').replace(':.*', '')}"


HEADERS = {"X-Simlease-Version": __version__, "Cache-Control": "no-store"}
_ROLE_HEADERS = {role: {**HEADERS, "X-Simlease-Role": role} for role in get_args(Role)}
_NOT_COUNTED = contextlib.nullcontext()
_SMALL_BODY_BYTES = 4 << 10


class Api:
    def __init__(
        self, service: LeaseService, journal: Journal, stopping: Callable[[], bool]
    ) -> None:
        self._tokens = Tokens(journal)
        self.revocable = self._tokens.revocable
        self.app = web.Application()
        self._journal = journal
        self._stopping = stopping
        self._limiter = CallLimiter()
        self.app.router.add_get("/v1/healthz", self._healthz)
        self.app.router.add_get("/v1/readyz", self._readyz)
        mount_console(self.app, HEADERS)
        own = DaemonOperations(service, journal, self._tokens)
        self._links = own.links
        self.add_operations(service, SERVICE_OPERATIONS)
        self.add_operations(own, DAEMON_OPERATIONS)
        # aiohttp tries this catch-all last. A middleware would do the same, but slow every call.
        self.app.router.add_route("*", r"/{path:[\s\S]*}", _unknown_route)

    def caller(self, request: web.Request, *, token_in_query: bool = False) -> Caller:
        # A token narrows what a local caller may do, so a script can be tried as an agent.
        header = request.headers.get("Authorization")
        if token_in_query and "token" in request.query:
            header = f"Bearer {request.query['token']}"
        if header is None and is_local(request):
            return LOCAL
        scheme, _, secret = (header or "").partition(" ")
        caller = None
        try:
            caller = self._tokens.caller(secret.strip() if scheme.lower() == "bearer" else "")
            return caller
        finally:
            _connection(request).identify(caller.principal if caller else None)

    async def _watcher(self, request: web.Request) -> Caller:
        if (secret := secret_of(request)) is None:
            return self.caller(request)
        caller = None
        try:
            caller = await self._links.caller(secret, request.match_info["id"])
            return caller
        finally:
            _connection(request).identify(caller.principal if caller else None)

    def reading_body(
        self, request: web.Request, caller: Caller
    ) -> contextlib.AbstractContextManager[None]:
        """Count a JSON body against its caller's limit while the block reads it."""
        if request.content.is_eof() or request.method != "POST":
            return _NOT_COUNTED
        # A body of unknown or compressed size may turn out as large as the limit allows.
        size = None if "Content-Encoding" in request.headers else request.content_length
        if size is not None and not _SMALL_BODY_BYTES < size <= limits.BODY_BYTES:
            # A small body may be a renewal, which is never refused. An oversized one is not read.
            return _NOT_COUNTED
        return self._limiter.receiving(_client(request, caller), size or limits.BODY_BYTES)

    def listing_slot(
        self, request: web.Request, caller: Caller
    ) -> contextlib.AbstractAsyncContextManager[None]:
        """Queue a listing on a route that was not added with `add`."""
        return self._limiter.slot(_client(request, caller), "listing", request.path)

    def refuse_if_stopping(self) -> None:
        if self._stopping():
            self._journal.admit()  # If a failed write is the cause, this raises the better error.
            raise SimleaseError("DAEMON_STOPPING", "The daemon is stopping.", hint="Try again.")

    async def _healthz(self, request: web.Request) -> web.Response:
        return health_reply(stopping=self._stopping())

    async def _readyz(self, request: web.Request) -> web.Response:
        """Unlike healthz, it is 503 on a standby, and as soon as authority is lost."""
        try:
            self.refuse_if_stopping()
            await self._journal.settled()
        except SimleaseError as error:
            return error_reply(error, HEADERS)
        return json_reply(m.Ok(True), 200, HEADERS)

    def add_operations(self, target: object, operations: Iterable[Operation]) -> None:
        """Each is answered by `target`'s method of the same name."""
        for operation in operations:
            path = operation.path.replace("{name}", "{name:.+}")
            handler = functools.partial(
                self._call_operation, operation, getattr(target, operation.name)
            )
            route = Route(operation.method, path, operation.access, handler, operation.cost)
            self.add(route._replace(watching=operation.watching))

    def add(self, route: Route) -> None:
        name = str(route)

        async def handle(request: web.Request) -> web.StreamResponse:
            headers = HEADERS
            try:
                if route.watching:
                    caller = await self._watcher(request)
                else:
                    caller = self.caller(request, token_in_query=route.token_in_query)
                headers = _ROLE_HEADERS[caller.role]
                _authorise(caller, route)
                self.refuse_if_stopping()
                with self.revocable(caller):
                    if route.cost == "quick":
                        return await route.handler(request, caller)
                    return await self._handle_limited(route, name, request, caller)
            except Exception as error:
                return error_reply(error, headers)

        self.app.router.add_route(route.method, route.path, handle)

    async def _handle_limited(
        self, route: Route, name: str, request: web.Request, caller: Caller
    ) -> web.StreamResponse:
        client = _client(request, caller)
        async with self._limiter.slot(client, route.cost, name, request.match_info.get("id", "")):
            self.refuse_if_stopping()
            reply = await route.handler(request, caller)
        body = reply.body if isinstance(reply, web.Response) else None
        if not isinstance(body, bytes) or len(body) <= PART_BYTES:
            return reply
        with self._limiter.sending(client, len(body)):
            blob, timeout = m.Blob.of(body), limits.UNREAD_REPLY_SECONDS
            return await stream_blob(
                request, blob, reply.status, reply.headers, write_timeout=timeout
            )

    async def _call_operation(
        self, operation: Operation, method: Callable[..., Any], request: web.Request, caller: Caller
    ) -> web.StreamResponse:
        headers = _ROLE_HEADERS[caller.role]
        with self.reading_body(request, caller):
            call = functools.partial(method, caller, await read_params(operation, request))
        if operation.result is m.Frame:
            return await stream_frames(request, call(), headers)
        if operation.upgrade:
            return await serve_tunnel(request, call, headers)
        if operation.upload:
            result = await call(m.Blob(read_chunks(request, None), request.content_length))
        else:
            result = await call()
        if operation.result is m.Blob:
            # A download may be read at any pace, but a slow call holds a slot that others wait for.
            timeout = limits.UNREAD_REPLY_SECONDS if operation.cost == "slow" else None
            headers = {**headers, "Content-Type": result.media_type, **NO_SNIFF}
            if operation.watching:
                return await stream_video(request, result, headers)
            return await stream_blob(request, result, 200, headers, write_timeout=timeout)
        if request.method == "GET":
            return tagged_reply(request, result, headers)
        if operation.created_id:
            headers = {**headers, "Location": f"{operation.path}/{operation.created_id(result)}"}
        return json_reply(result, operation.status, headers)


def health_reply(*, stopping: bool) -> web.Response:
    return json_reply(m.Ok(not stopping), 503 if stopping else 200, HEADERS)


def is_local(request: web.Request) -> bool:
    return _connection(request).is_local


def _connection(request: web.Request) -> Connection:
    assert isinstance(request.protocol, Connection)
    return request.protocol


def _client(request: web.Request, caller: Caller) -> Client:
    return Client(caller.principal, _connection(request).pid if caller is LOCAL else 0)


def _authorise(caller: Caller, route: Route) -> None:
    if route.access == "local" and caller.via != "socket":
        raise SimleaseError("FORBIDDEN", f"{route} is served on the unix socket only.")
    if caller.role not in ROLES[route.access]:
        raise SimleaseError(
            "FORBIDDEN",
            f"The role {caller.role} may not {route}.",
            hint=f"Use a token with the role {' or '.join(ROLES[route.access])}.",
        )


async def _unknown_route(request: web.Request) -> web.Response:
    methods: set[str] = set()
    for resource in request.app.router.resources():
        if resource is not request.match_info.route.resource:
            methods |= (await resource.resolve(request))[1]
    allowed = ",".join(sorted(methods))
    path = re.sub(r"[^ -~]", "?", request.raw_path.partition("?")[0][:100])
    path = re.sub(r"(sl[kw]_)\w+", r"\1...", path)  # As in /v1/cdp&token=, with & in place of ?.
    error = SimleaseError(
        "UNKNOWN_REQUEST",
        f"There is no route {request.method} {path}.",
        hint=f"That path takes {allowed}." if allowed else "The routes are under /v1.",
    )
    reply = error_reply(error, {**HEADERS, **({"Allow": allowed} if allowed else {})})
    reply.set_status(405 if allowed else 404)
    return reply
