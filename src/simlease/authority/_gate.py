"""The gate: no write is acknowledged before it is stored, or after authority has ended.

Writes get consecutive positions. One flush at a time hands the log everything written since
the last one, so concurrent writes share a commit and "durable" is a single position.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import Generic, Protocol, TypeVar

from ._errors import AuthorityError, AuthorityLost, BacklogFull, GateMisuse
from ._proofs import SEAL, Durable, Ending, Fenced, HasEnding, Pending, Released

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)

_BATCHING_PASSES = 6
"""Event loop passes: enough for a reply to go out and the caller's next write to arrive."""


class Log(Protocol[T_contra]):
    """What a gate stores into. Any exception from these methods fences the gate."""

    async def append(self, payloads: Sequence[T_contra]) -> None:
        """Store `payloads` in order, and return only with proof that we were still the owner.

        Calls never overlap. One that is running when the gate is fenced is cancelled.
        """

    def check(self) -> None:
        """Raise if authority is gone. Called for every acknowledgement and read: be quick."""

    async def release(self) -> None:
        """Hand authority back. Called at most once, after the last `append`."""


class Gate(HasEnding, Generic[T]):
    """Orders, stores and answers writes whose payload is a `T`. Belongs to one event loop.

    Most callers need only `admit`, `submit` and `settled`. `write`, `sync`, `ack` and `fail`
    are the same steps taken by hand.
    """

    def __init__(self, log: Log[T], *, max_backlog: int = 10_000) -> None:
        if max_backlog < 1:
            raise ValueError(f"max_backlog must be at least 1, not {max_backlog}")
        self._log = log
        self._max_backlog = max_backlog
        self._loop = asyncio.get_running_loop()
        self._written = 0
        self._durable = 0
        self._unflushed: list[T] = []
        self._unanswered: dict[int, Pending] = {}
        # Submitted writes and syncs share one queue, so that they wake in the order of the calls.
        self._waiting: deque[tuple[int, asyncio.Future[None], bool]] = deque()
        self._last_flush_was_batched = False
        self._flusher: asyncio.Task[None] | None = None
        self._releasing = False
        self._handed_back = False
        super().__init__()

    def admit(self) -> None:
        """Raise `BacklogFull` or `AuthorityLost` if a new request should be turned away.

        Call it before changing memory, while a refusal leaves nothing to undo.
        """
        self._require_open()
        self._require_authority()
        if self._backlog >= self._max_backlog:
            raise BacklogFull(
                f"{self._backlog} writes are waiting to be stored", hint="Try again shortly."
            )

    def submit(self, payload: T) -> asyncio.Future[None]:
        """Queue a write now, and have the gate answer it.

        The futures resolve in write order, or raise `AuthorityLost`; the call itself does not
        raise. Cancelling or dropping the future does not affect the write. `payload` must not
        be changed afterwards.
        """
        try:
            pending = self.write(payload)
        except AuthorityLost as error:
            refused: asyncio.Future[None] = self._loop.create_future()
            _resolve(refused, error)
            return refused
        self._waiting.append((pending.position, pending.outcome, True))
        return pending.outcome

    async def settled(self) -> None:
        """Wait until every earlier write is stored. Raises `AuthorityLost`.

        Take the answer from memory first, then await this, then reply. It does not suspend when
        nothing is pending.
        """
        if self._durable < self._written and self._ending is None:
            reached: asyncio.Future[None] = self._loop.create_future()
            self._waiting.append((self._written, reached, False))
            await reached
        self._require_authority()

    def write(self, payload: T) -> Pending:
        """Queue a write that the caller will answer. Raises `AuthorityLost`.

        The caller's memory may already show the write, so it cannot be merely refused: at twice
        `max_backlog` the gate is fenced instead.
        """
        self._require_open()
        if self._backlog >= 2 * self._max_backlog:
            self.fence(BacklogFull(f"the store fell {self._backlog} writes behind"))
            raise self._lost()
        self._written += 1
        pending = Pending(SEAL, self._written, self._loop.create_future())
        self._unanswered[self._written] = pending
        self._unflushed.append(payload)
        if self._flusher is None:
            self._flusher = self._loop.create_task(self._flush(), name="gate flush")
        return pending

    async def sync(self) -> Durable:
        """A proof that covers every earlier write. Raises `AuthorityLost`."""
        await self.settled()
        return Durable(SEAL, self, self._durable)

    def ack(self, pending: Pending, proof: Durable) -> None:
        """Acknowledge a write. Raises `AuthorityLost`, whatever the proof, once that has ended."""
        self._require_authority()
        if not (isinstance(proof, Durable) and proof.covers(self, pending.position)):
            raise GateMisuse(f"the proof does not cover write {pending.position} of this gate")
        self._answer(pending, None)

    def fail(self, pending: Pending, why: Exception) -> None:
        """Answer a write with `why`. That does not withdraw it from the log.

        Does nothing once the gate is fenced, which failed the write already.
        """
        if not isinstance(self._ending, Fenced):
            self._answer(pending, why)

    def fence(self, cause: Exception) -> Ending:
        """End authority now, and fail every unanswered write in the same step.

        If it has ended already, that ending stands.
        """
        if self._ending is not None:
            return self._ending
        ending = self._end(Fenced(SEAL, cause))
        for pending in self._unanswered.values():
            _resolve(pending.outcome, self._lost())
        for _, future, _ in self._waiting:
            _resolve(future, self._lost())
        self._unanswered.clear()
        self._waiting.clear()
        self._unflushed.clear()
        if self._flusher is not None:
            self._flusher.cancel()
        return ending

    async def release(self) -> Ending:
        """Take no more writes, store those queued, and hand authority back.

        Returns `Fenced` if authority was lost first. If a `write` was left unanswered, it fails,
        the gate is fenced, and `GateMisuse` is raised.
        """
        if self._releasing or self._ending is not None:
            return await self.ended()
        self._releasing = True
        try:
            await self.settled()
            if self._unanswered:
                raise GateMisuse(f"write {next(iter(self._unanswered))} was never answered")
            # From here a successor may be writing, so reads are refused too.
            self._handed_back = True
            await self._log.release()
        except GateMisuse as misuse:
            self.fence(misuse)
            raise
        except Exception as error:
            self.fence(error)
        except asyncio.CancelledError:
            self.fence(AuthorityError("the release was cancelled"))
            raise
        return self._end(Released(SEAL))

    @property
    def _backlog(self) -> int:
        return max(len(self._unanswered), self._written - self._durable)

    async def _flush(self) -> None:
        try:
            while self._unflushed:
                # Writers that have just been answered soon write again. Without this pause they
                # would miss this batch, and there would be twice as many commits.
                for _ in range(_BATCHING_PASSES if self._last_flush_was_batched else 0):
                    await asyncio.sleep(0)
                batch, self._unflushed = self._unflushed, []
                self._last_flush_was_batched = len(batch) > 1
                through = self._written
                await self._log.append(batch)
                # The process may have been frozen and replaced since the log checked its owner.
                self._require_authority()
                self._durable = through
                while self._waiting and self._waiting[0][0] <= through:
                    position, future, submitted = self._waiting.popleft()
                    if submitted:
                        del self._unanswered[position]
                    _resolve(future, None)
        except Exception as error:
            self._flusher = None
            self.fence(error)
        except asyncio.CancelledError:
            self.fence(AuthorityError("the commit was cancelled"))
            raise
        finally:
            self._flusher = None

    def _answer(self, pending: Pending, error: Exception | None) -> None:
        if self._unanswered.get(pending.position) is not pending:
            raise GateMisuse(f"write {pending.position} is answered already, or is another gate's")
        del self._unanswered[pending.position]
        _resolve(pending.outcome, error)

    def _require_open(self) -> None:
        if self._releasing or self._ending is not None:
            raise self._lost()

    def _require_authority(self) -> None:
        if self._handed_back or self._ending is not None:
            raise self._lost()
        try:
            self._log.check()
        except Exception as error:
            self.fence(error)
            raise self._lost() from error

    def _lost(self) -> AuthorityLost:
        if not isinstance(self._ending, Fenced):
            return AuthorityLost("authority was released")
        cause = self._ending.cause
        lost = AuthorityLost(str(cause), hint=getattr(cause, "hint", ""))
        lost.__cause__ = cause
        return lost


def _resolve(future: asyncio.Future[None], error: Exception | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(None)
    else:
        future.set_exception(error)
        # Nobody has to await a write: the owner hears of the failure from `ended`.
        future.exception()
