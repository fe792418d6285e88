"""Tokens: who a TCP caller is. Only a secret's SHA-256 is ever stored."""

import asyncio
import hashlib
import secrets

from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError, bad_request
from simlease.contract.events import PendingEvent
from simlease.contract.journal import Change, Journal
from simlease.contract.operations import ROLES
from simlease.contract.records import Caller, Record, Token
from simlease.system.clocks import wall_ms
from simlease.system.ids import new_id


class StoredToken(Record, frozen=True):
    token: Token
    digest: str


class _Revocable:
    """Every call enters this, so it is a class: `contextmanager` is several times slower."""

    def __init__(self, calls: set[asyncio.Task[object]], expires_at: int | None) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._task, self._calls, self._expires_at = task, calls, expires_at

    def __enter__(self) -> None:
        self._calls.add(self._task)
        if self._expires_at:
            left = (self._expires_at - wall_ms()) / 1000
            self._expiry = self._task.get_loop().call_later(left, self._task.cancel)

    def __exit__(self, *_: object) -> None:
        self._calls.discard(self._task)
        if self._expires_at:
            self._expiry.cancel()


class Tokens:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._by_digest = {s.digest: s.token for s in journal.load("token", StoredToken)}
        self._calls: dict[str, set[asyncio.Task[object]]] = {}
        self._expiries = {t.id: t.expires_at for t in self._by_digest.values() if t.expires_at}

    def caller(self, secret: str) -> Caller:
        token = self._by_digest.get(digest_of(secret))
        if token is None or _has_expired(token):
            raise SimleaseError(
                "UNAUTHENTICATED",
                "That token is unknown or revoked, or it has expired."
                if secret
                else "This call needs a token.",
                hint="Send `Authorization: Bearer TOKEN`; `simlease token create` makes one.",
            )
        return _caller(token)

    def caller_by_id(self, token_id: str) -> Caller | None:
        token = next((each for each in self._by_digest.values() if each.id == token_id), None)
        return None if token is None or _has_expired(token) else _caller(token)

    def revocable(self, caller: Caller) -> "_Revocable":
        """Cancel the current task if the caller's token is revoked or expires during the block."""
        calls = self._calls.setdefault(caller.principal, set())
        return _Revocable(calls, self._expiries.get(caller.principal))

    async def create(self, caller: Caller, params: m.CreateToken) -> m.NewToken:
        if params.team is not None and params.role not in ROLES["hold"]:
            raise bad_request(
                f"`team` has no effect on the role {params.role}, which leases nothing.",
                "Leave it out, or choose the role agent or operator.",
            )
        self._journal.admit()
        secret = f"slk_{secrets.token_hex(24)}"
        self._forget_expired()
        now = wall_ms()
        token = Token(
            id=new_id("tok"),
            role=params.role,
            label=params.label,
            team=params.team,
            created_at=now,
            expires_at=None if params.ttl_ms is None else now + params.ttl_ms,
        )
        if token.expires_at:
            self._expiries[token.id] = token.expires_at
        stored = StoredToken(token, digest_of(secret))
        self._by_digest[stored.digest] = token
        named = {"tokenLabel": token.label} if token.label else {}
        payload = {"tokenId": token.id, "role": token.role, "team": token.team or token.id, **named}
        event = PendingEvent("token.created", payload)
        self._journal.commit([Change("token", token.id, stored, params.ttl_ms)], [event])
        await self._journal.settled()
        return m.NewToken(secret, token)

    async def listing(self, caller: Caller, params: m.Params) -> m.Tokens:
        self._forget_expired()
        tokens = sorted(self._by_digest.values(), key=lambda token: token.created_at)
        await self._journal.settled()
        return m.Tokens(tokens)

    async def revoke(self, caller: Caller, params: m.ById) -> m.Revoked:
        self._journal.admit()
        digest = next((d for d, token in self._by_digest.items() if token.id == params.id), None)
        if digest is not None:
            del self._by_digest[digest]
            self._expiries.pop(params.id, None)
            event = PendingEvent("token.revoked", {"tokenId": params.id})
            self._journal.commit([Change("token", params.id, None)], [event])
            for task in self._calls.pop(params.id, set()) - {asyncio.current_task()}:
                task.cancel()
        await self._journal.settled()
        return m.Revoked(digest is not None)

    def _forget_expired(self) -> None:
        """The journal drops their records by itself."""
        for digest, token in list(self._by_digest.items()):
            if _has_expired(token):
                del self._by_digest[digest], self._expiries[token.id]
                self._calls.pop(token.id, None)


def _caller(token: Token) -> Caller:
    return Caller(token.id, token.label or token.id, token.role, "token", token.team)


def _has_expired(token: Token) -> bool:
    return token.expires_at is not None and token.expires_at <= wall_ms()


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
