"""Connections that share one lease, from the first one's arrival until the last has left."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from simlease.cdp.browser import BrowserLease, pages
from simlease.contract.durations import format_duration
from simlease.contract.errors import SimleaseError, bad_request, presentable
from simlease.system.tasks import Tasks, first_of

DEFAULT_TTL_MS = 60_000
DEFAULT_IDLE_MS = 300_000

_IDLE_CHECK_SECONDS = 2
_LONGEST_COMMAND_SECONDS = 600
"""Some commands are never answered, such as those to a page that closes meanwhile."""
_LISTING_SECONDS = 2
_PAGES_NAMED, _URL_CHARS = 5, 300
_UNTOLD_SESSIONS = 1000
_STOP_SECONDS = 3


class Terms(NamedTuple):
    """What a connection asks for."""

    new_lease: Callable[[], BrowserLease]
    name: Hashable | None
    """Connections with the same name share a lease. One with no name has its own."""
    ttl_ms: int
    idle_ms: int
    """0 is never."""
    request: object = None
    """Equal for connections that may share."""


class Session:
    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.lease = terms.new_lease()
        self.granted, self.ended = asyncio.Event(), asyncio.Event()
        self.error: SimleaseError | None = None
        """Why it ended, unless its last connection left."""
        self.connections: list[Callable[[], bool]] = []
        """A function for each connection, which says whether it is still open at both ends."""
        self.unanswered: dict[Hashable, float] = {}
        """When each command that the browser is working on was sent."""
        self._used_at = time.monotonic()

    @property
    def is_open(self) -> bool:
        """Whether a new connection may join. Connections that are cleaning up do not count."""
        return not self.ended.is_set() and any(is_open() for is_open in self.connections)

    def use(self) -> None:
        self._used_at = time.monotonic()

    def end(self, error: SimleaseError | None) -> None:
        if not self.ended.is_set():
            self.error = error
            self.ended.set()

    async def until_idle_and_wanted(self) -> None:
        idle_seconds = self.terms.idle_ms / 1000
        was_wanted = False
        self.use()
        while True:
            await asyncio.sleep(min(idle_seconds, _IDLE_CHECK_SECONDS))
            is_wanted = self._is_idle(idle_seconds) and await self.lease.is_wanted()
            # Twice, so that a request which is just being served takes no browser away.
            if was_wanted and is_wanted and self._is_idle(idle_seconds):
                return
            was_wanted = is_wanted

    def _is_idle(self, seconds: float) -> bool:
        now = time.monotonic()
        is_working = any(now - sent < _LONGEST_COMMAND_SECONDS for sent in self.unanswered.values())
        return not is_working and now - self._used_at >= seconds


class Sessions:
    def __init__(self, on_error: Callable[[SimleaseError], None] = lambda _: None) -> None:
        self._on_error = on_error
        self._running: dict[Session, asyncio.Task[None]] = {}
        """Until each has released its lease."""
        self._by_name: dict[Hashable, Session] = {}
        self._untold: dict[Hashable, SimleaseError] = {}
        """What a session lost while it was idle, for its next connection. The oldest is first."""
        self._sockets: set[asyncio.Future[None]] = set()
        self._tasks = Tasks()
        self._stopped: SimleaseError | None = None

    def live(self, name: Hashable | None) -> Session | None:
        """The session of that name, if it has a browser."""
        session = self._by_name.get(name)
        return session if session and session.granted.is_set() and session.is_open else None

    @contextlib.contextmanager
    def delaying_stop(self) -> Iterator[None]:
        """`stop` waits for the block, in which a client can still be told why it is closed."""
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._sockets.add(done)
        try:
            yield
        finally:
            self._sockets.remove(done)
            done.set_result(None)

    @contextlib.contextmanager
    def join(self, terms: Terms, is_open: Callable[[], bool]) -> Iterator[Session]:
        if self._stopped:
            raise self._stopped
        if untold := self._untold.pop(terms.name, None):
            raise untold
        session = self._by_name.get(terms.name)
        if session is None or not session.is_open:
            session = self._start(terms, former=session)
        elif session.terms.request != terms.request:
            raise bad_request(
                "That session is open with other parameters.",
                "Give the same ones, or another session name.",
            )
        session.connections.append(is_open)
        try:
            yield session
        finally:
            session.connections.remove(is_open)
            if not session.connections:
                session.end(None)

    async def stop(self, reason: SimleaseError, seconds: float = _STOP_SECONDS) -> None:
        """End every session. A lease that cannot be released in time expires after its TTL."""
        self._stopped = reason
        for session in self._running:
            session.end(reason)
        if unfinished := [*self._running.values(), *self._sockets]:
            await asyncio.wait(unfinished, timeout=seconds)
        await self._tasks.close()

    def _start(self, terms: Terms, former: Session | None) -> Session:
        session = Session(terms)
        if terms.name is not None:
            self._by_name[terms.name] = session
        releasing = self._running.get(former) if former else None
        self._running[session] = self._tasks.start(self._run(session, releasing))
        return session

    async def _run(self, session: Session, releasing: asyncio.Task[None] | None) -> None:
        try:
            # Or a requester that may hold only one lease would be refused.
            if releasing:
                await asyncio.wait([releasing])
            try:
                if not session.ended.is_set():
                    await first_of(session.ended.wait(), self._hold(session))
            except Exception as failure:
                session.end(error := presentable(failure))
                self._on_error(error)
            await session.lease.close()
        finally:
            del self._running[session]
            if self._by_name.get(session.terms.name) is session:
                del self._by_name[session.terms.name]

    async def _hold(self, session: Session) -> None:
        await session.lease.acquire()
        session.granted.set()
        idling = [self._give_up_when_idle(session)] if session.terms.idle_ms else []
        await first_of(session.lease.keep(), *idling)

    async def _give_up_when_idle(self, session: Session) -> None:
        await session.until_idle_and_wanted()
        urls = []
        with contextlib.suppress(SimleaseError, TimeoutError):
            async with asyncio.timeout(_LISTING_SECONDS):
                urls = [str(page.get("url")) for page in await pages(session.lease)]
        idle = format_duration(session.terms.idle_ms)
        said = f"The browser was idle for {idle} while another request waited, so it was released."
        # Clients reconnect by themselves and hide why they had to, so the next attempt fails.
        if named := [url[:_URL_CHARS] for url in urls if url != "about:blank"][:_PAGES_NAMED]:
            self._untold[session.terms.name] = SimleaseError(
                "LEASE_ENDED",
                said,
                hint=f"Its cookies and pages are gone: {' '.join(named)} . "
                "Try again to get a new browser, and open them again.",
            )
            if len(self._untold) > _UNTOLD_SESSIONS:
                del self._untold[next(iter(self._untold))]
        raise SimleaseError("LEASE_ENDED", said)
