"""The server's half: holding the claim, and keeping a socket in place while it does."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Self

from simlease.authority import AuthorityLost, Ending, LocalClaim, Statement

from ._errors import UnusableHome
from ._home import DRAFT_NAME_BYTES, Home
from ._takeover import Beginning, take_over

_TICKS_PER_TTL = 5
_BACKLOG = 1024


class Server:
    """The one server of a `Home`. Get it from `start`, and end it with `close` or `async with`.

    Load state through `claim`, then `listen`, then `wait`; shut down while the claim still takes
    writes; and read `ending` after closing.
    """

    claim: LocalClaim
    beginning: Beginning

    def __init__(self, home: Home, claim: LocalClaim, beginning: Beginning, tick: float) -> None:
        self.claim = claim
        self.beginning = beginning
        self._home = home
        self._tick = tick
        self._bound: tuple[str, tuple[int, int, int] | None] | None = None
        self._stopping = asyncio.Event()
        self._tasks = [asyncio.create_task(self._stop_when_ended(), name="resident ending")]

    @classmethod
    async def start(
        cls,
        home: Home,
        *,
        migrations: Sequence[str] = (),
        stamp: Callable[[], Iterable[Statement]] | None = None,
        kill_frozen: bool = False,
        ttl_ms: int = 5_000,
        max_backlog: int = 10_000,
    ) -> Self:
        """Win the claim. Raises `AlreadyRunning`, `UnusableHome` or a `StorageError`.

        A holder that neither answers nor renews is replaced once its claim has expired, so never
        block the event loop for `ttl_ms`. With `kill_frozen` it is killed first; without, one that
        froze inside a write raises `DatabaseBusy`. The other options are `LocalClaim.take`'s.
        """
        home.prepare()

        def take(after_epoch: int) -> Awaitable[LocalClaim]:
            return LocalClaim.take(
                home.database,
                migrations=migrations,
                stamp=stamp,
                ttl_ms=ttl_ms,
                max_backlog=max_backlog,
                after_epoch=after_epoch,
            )

        claim, beginning = await take_over(
            home, take, schema=len(migrations), kill_frozen=kill_frozen
        )
        return cls(home, claim, beginning, ttl_ms / _TICKS_PER_TTL / 1000)

    async def listen(self, serve: Callable[[socket.socket], Awaitable[object]]) -> None:
        """Bind the socket and await `serve(sock)`, which starts accepting and returns.

        If the socket file is removed or replaced, `serve` gets a new socket within a tick (a fifth
        of the TTL). The application closes each socket that it was given. Raises `UnusableHome`
        or `AuthorityLost`; a failure to listen again later ends authority.
        """
        if self._bound is not None:
            raise RuntimeError("this server is listening already")
        await self._bind(serve)
        self._tasks.append(asyncio.create_task(self._keep_bound(serve), name="resident socket"))

    def stop(self) -> None:
        """Begin to stop: `wait` returns, and the claim is no longer renewed. Call it on SIGTERM.

        Writes go on until `close`, but a starter may replace a server that takes longer than the
        TTL to get there.
        """
        self._stopping.set()
        self.claim.stop_renewing()

    @property
    def stopping(self) -> bool:
        """Whether the hello should be answered with 503."""
        return self._stopping.is_set() or self.ending is not None

    async def wait(self) -> None:
        """Return when `stop` is called or authority is lost."""
        await self._stopping.wait()

    @property
    def ending(self) -> Ending | None:
        """`Released`, or `Fenced` with its cause; None while the claim is held."""
        return self.claim.gate.ending

    async def close(self) -> Ending:
        """Remove the socket file if it is the one this server bound, and release the claim."""
        self.stop()
        for task in self._tasks:
            task.cancel()
        try:
            await asyncio.wait(self._tasks)
            # Before the release, after which a successor may bind at any moment.
            if self._bound is not None and self._is_in_place():
                with contextlib.suppress(OSError):
                    os.unlink(self._bound[0])
        finally:
            ending = await self.claim.release()
        return ending

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _stop_when_ended(self) -> None:
        await self.claim.gate.ended()
        self.stop()

    async def _keep_bound(self, serve: Callable[[socket.socket], Awaitable[object]]) -> None:
        try:
            while True:
                await asyncio.sleep(self._tick)
                if not self.stopping and not self._is_in_place():
                    await self._bind(serve)
        except AuthorityLost:
            pass
        except Exception as error:
            # A server that renews but cannot be reached would keep every other out.
            self.claim.gate.fence(error)

    async def _bind(self, serve: Callable[[socket.socket], Awaitable[object]]) -> None:
        # A successful commit proves that we hold the claim, and so may replace the socket.
        await self.claim.gate.submit(())
        path = self._home.socket
        # Renaming leaves no moment with a socket that refuses or is open to others. It also hides
        # the path from event loops, which would unlink it on closing even if it is a successor's.
        draft = os.path.join(os.path.dirname(path), f".{os.urandom(8).hex()}"[:DRAFT_NAME_BYTES])
        sock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        with contextlib.ExitStack() as undo:
            undo.enter_context(sock)
            try:
                sock.bind(draft)
                os.chmod(draft, 0o600)
                sock.listen(_BACKLOG)
                identity = _identity(draft)
                os.rename(draft, path)
            except OSError as error:
                with contextlib.suppress(OSError):
                    os.unlink(draft)
                raise UnusableHome(
                    f"cannot listen on {path}: {error.strerror}",
                    hint="Remove what is at that path, or choose a directory on a local disk.",
                ) from error
            self._bound = (path, identity)
            sock.setblocking(False)
            await serve(sock)
            undo.pop_all()

    def _is_in_place(self) -> bool:
        return self._bound is not None and _identity(self._bound[0]) == self._bound[1]


def _identity(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    # With the time, because a successor's socket may be given the same inode number.
    return status.st_dev, status.st_ino, status.st_mtime_ns
