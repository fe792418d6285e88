"""Watch links: secrets that open the live view of one lease, and nothing else.

They are stored as a kind of their own and never among the tokens, so no other route, and no older
gateway that shares the store, can take one for a token. Only a secret's SHA-256 is stored.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from urllib.parse import urlencode

from aiohttp import web

from simlease.api.tokens import Tokens, digest_of
from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.journal import Change, Journal
from simlease.contract.records import LOCAL, Caller, Record
from simlease.contract.screens import CreateWatchLink, WatchLink
from simlease.system.clocks import wall_ms

_PREFIX = "slw_"
_KIND = "watch-links.v1"
_LINKS_PER_LEASE = 16
_LIFE_MS = 86_400_000
_PROTOCOL = "bearer."


class _Link(Record, frozen=True):
    digest: str
    principal: str
    """Who made it."""
    request_id: str
    """The lease's. A chosen lease id may be used again, and the link must not open that lease."""
    read_only: bool
    expires_at: int


class _Links(Record, frozen=True):
    links: list[_Link]


class WatchLinks:
    def __init__(
        self,
        get_lease: Callable[[Caller, m.ById], Awaitable[m.OneLease]],
        journal: Journal,
        tokens: Tokens,
    ) -> None:
        self._get_lease = get_lease
        self._journal = journal
        self._tokens = tokens
        self._changing = asyncio.Lock()

    async def create_watch_link(self, caller: Caller, params: CreateWatchLink) -> WatchLink:
        lease = (await self._get_lease(caller, m.ById(params.id))).lease
        secret = f"{_PREFIX}{secrets.token_hex(24)}"
        expires_at = wall_ms() + _LIFE_MS
        link = _Link(
            digest_of(secret), caller.principal, lease.request_id, params.read_only, expires_at
        )
        async with self._changing:
            self._journal.admit()
            links = _Links([*self._stored(lease.id), link][-_LINKS_PER_LEASE:])
            self._journal.commit([Change(_KIND, lease.id, links, _LIFE_MS)])
            await self._journal.settled()
        fragment = {"lease": lease.id, "token": secret}
        if params.read_only:
            fragment["readOnly"] = "1"  # Only so that the page offers no button.
        return WatchLink(f"/console/watch.html#{urlencode(fragment)}", secret)

    async def caller(self, secret: str, lease_id: str) -> Caller:
        """For a route that takes links. A link stands for its maker, or if read-only, a viewer."""
        if not secret.startswith(_PREFIX):
            return self._tokens.caller(secret)
        digest = digest_of(secret)
        link = next((each for each in self._stored(lease_id) if each.digest == digest), None)
        if link is None:
            raise _dead_link()
        lease = (await self._get_lease(self._maker(link), m.ById(lease_id))).lease
        if lease.request_id != link.request_id:
            raise _dead_link()
        return self._maker(link)  # Again, since its token may have been revoked meanwhile.

    def _maker(self, link: _Link) -> Caller:
        is_local = link.principal == LOCAL.principal
        if (maker := LOCAL if is_local else self._tokens.caller_by_id(link.principal)) is None:
            raise _dead_link()
        role = "viewer" if link.read_only else maker.role
        return Caller(maker.principal, f"{maker.name} (watch link)", role, "token", maker.team)

    def _stored(self, lease_id: str) -> list[_Link]:
        # A path may hold bytes that are not UTF-8, which no store can look up.
        stored = self._journal.find(_KIND, lease_id, _Links) if lease_id.isascii() else None
        return [each for each in stored.links if each.expires_at > wall_ms()] if stored else []


def token_protocol(request: web.Request) -> str | None:
    """The WebSocket subprotocol `bearer.SECRET`, if it is offered.

    A page can set no header on a WebSocket, and a secret in the URL would end up in proxies' logs.
    """
    offered = map(str.strip, request.headers.get("Sec-WebSocket-Protocol", "").split(","))
    return next((each for each in offered if each.startswith(_PROTOCOL)), None)


def secret_of(request: web.Request) -> str | None:
    if protocol := token_protocol(request):
        return protocol.removeprefix(_PROTOCOL)
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else None


def _dead_link() -> SimleaseError:
    return SimleaseError(
        "UNAUTHENTICATED",
        "That link is not for this lease, or it has expired, or its token was revoked.",
        hint="`simlease watch` makes a new one.",
    )
