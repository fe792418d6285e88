"""/v1/cdp: a browser's debugging port that leases a browser for each connection or session."""

from collections.abc import Callable
from urllib.parse import urlencode, urlsplit

from aiohttp import web

from simlease.api.app import HEADERS, Api, Route
from simlease.api.cdp_lease import ServiceLease
from simlease.api.cdp_query import read_query
from simlease.api.replies import NO_SNIFF
from simlease.cdp.endpoint import answer, refuse_web_pages
from simlease.cdp.session import DEFAULT_TTL_MS, Sessions, Terms
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Caller
from simlease.contract.service import LeaseService

_PATH = "/v1/cdp"
_FROM_A_PROXY = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Proto")


class CdpRoutes:
    def __init__(self, service: LeaseService, public_url: Callable[[], str | None]) -> None:
        self._service = service
        self._public_url = public_url
        self._sessions = Sessions()

    def mount(self, api: Api) -> None:
        for path in (_PATH, _PATH + "/{path:.*}"):
            api.add(Route("GET", path, "hold", self._answer, "stream", token_in_query=True))

    async def stop(self) -> None:
        """The connections cannot outlive the daemon, so their leases are released."""
        await self._sessions.stop(SimleaseError("DAEMON_STOPPING", "The daemon is stopping."))

    async def _answer(self, request: web.Request, caller: Caller) -> web.StreamResponse:
        refuse_web_pages(request)
        query = read_query(request)
        terms = Terms(
            lambda: ServiceLease(self._service, caller, query.ask),
            (caller.principal, query.session) if query.session else None,
            query.ask.ttl_ms or DEFAULT_TTL_MS,
            query.idle_ms,
            query,
        )
        # A client opens this URL as it is, so it repeats the query, with a token that came there.
        suffix = f"?{urlencode(list(request.query.items()))}" if request.query else ""
        return await answer(
            request,
            self._sessions,
            terms,
            path=request.path.removeprefix(_PATH),
            socket_url=lambda path: f"{self._socket_base(request)}{_PATH}{path}{suffix}",
            headers={**HEADERS, **NO_SNIFF},
        )

    def _socket_base(self, request: web.Request) -> str:
        """The daemon's address as this client reaches it, which may be through a proxy."""
        public = self._public_url()
        is_proxied = any(name in request.headers for name in _FROM_A_PROXY)
        is_secure = request.secure or request.headers.get("X-Forwarded-Proto") == "https"
        if public and public.startswith("https:") and not request.secure:
            parts = urlsplit(public)  # A proxy ends TLS, and may pass on the host without its port.
            if is_proxied or request.host.lower() in (parts.netloc, parts.hostname):
                return f"wss{public.removeprefix('https').rstrip('/')}"
        return f"{'wss' if is_secure else 'ws'}://{request.host}"
