"""Shares the daemon's time and memory between callers, so that none can delay another's renewal.

Quick calls never come here. Streams are only counted. Expensive calls wait in queues, from which
one is started at a time: round robin among tokens, then among a token's queues. After each start
the event loop is left free for a moment, in which renewals are read, stored and answered.
"""

import asyncio
import contextlib
import copy
import functools
import math
from collections import Counter, deque
from collections.abc import AsyncIterator, Hashable, Iterator
from typing import NamedTuple

from simlease.contract import limits
from simlease.contract.errors import SimleaseError
from simlease.contract.operations import SERVICE_OPERATIONS, Cost, Operation
from simlease.contract.records import Caller
from simlease.contract.service import LeaseService
from simlease.system.process_settings import descriptor_limit
from simlease.system.tasks import Tasks

# How many calls of one operation may run at once: per principal and target, and per client.
_MAX_RUNNING: dict[Cost, tuple[float, int]] = {
    "listing": (2, 2),
    "slow": (2, 16),
    "download": (math.inf, 64),
}
_UNSENT_BYTES_PER_CLIENT = 16 << 20
_UNSENT_BYTES = 48 << 20
_SHORTEST_PAUSE_SECONDS = 0.001
_LONGEST_PAUSE_SECONDS = 0.05


class Client(NamedTuple):
    """Whose share a call uses. The unix socket has one principal, so processes are told apart."""

    principal: str
    pid: int = 0


class _Call(NamedTuple):
    client: Client
    cost: Cost
    name: str
    target: str

    @property
    def same_target(self) -> Hashable:
        return self.client.principal, self.name, self.target

    @property
    def same_operation(self) -> Hashable:
        return self.client, self.name


class CallLimiter:
    def __init__(self) -> None:
        # Below the limit on connections, so that a client at this limit can still renew.
        self._max_open = descriptor_limit() * 5 // 8
        self._open: Counter[Hashable] = Counter()
        self._waiting: Counter[Hashable] = Counter()
        self._running: Counter[Hashable] = Counter()
        self._body_bytes: Counter[Hashable] = Counter()
        self._unsent_bytes: Counter[Hashable] = Counter()
        """By client, by principal, and in all under None."""
        self._queues: dict[str, dict[_Call, deque[asyncio.Future[None]]]] = {}
        """By principal, then by call. Both levels are in round-robin order."""
        self._tasks = Tasks()
        self._starting = False

    @contextlib.asynccontextmanager
    async def slot(
        self, client: Client, cost: Cost, name: str, target: str = ""
    ) -> AsyncIterator[None]:
        """Wait until the call may run, and count it meanwhile. `target` is the id it names."""
        # Listings use the daemon's own CPU, so they share one queue whichever lease they name.
        call = _Call(client, cost, name, "" if cost == "listing" else target)
        if self._open[client] >= self._max_open:
            raise _too_many(f"{self._max_open} calls open")
        if cost == "stream":
            if self._open[call] >= limits.IDENTICAL_STREAMS:
                raise _too_many(f"{limits.IDENTICAL_STREAMS} calls open that are like this one")
            with _counted(self._open, 1, client, call):
                yield
            return
        with _counted(self._open, 1, client):
            await self._wait(call)
            try:
                yield
            finally:
                self._finish(call)

    def receiving(self, client: Client, size: int) -> contextlib.AbstractContextManager[None]:
        """Count a JSON body while it arrives. Queueing it would use the memory all the same."""
        if self._body_bytes[client] + size > limits.ARRIVING_BODIES_BYTES:
            raise _too_many(f"{limits.ARRIVING_BODIES_BYTES >> 20} MiB of JSON bodies on their way")
        return _counted(self._body_bytes, size, client)

    @contextlib.contextmanager
    def sending(self, client: Client, size: int) -> Iterator[None]:
        """Count a reply until it is sent. A client with much unread starts no new call."""
        try:
            with _counted(self._unsent_bytes, size, client, client.principal, None):
                yield
        finally:
            self._start_waiting_calls()

    async def _wait(self, call: _Call) -> None:
        if self._waiting[call.client] >= limits.WAITING_CALLS:
            raise _too_many(f"{limits.WAITING_CALLS} expensive calls waiting")
        started = asyncio.get_running_loop().create_future()
        queue = self._queues.setdefault(call.client.principal, {}).setdefault(call, deque())
        queue.append(started)
        self._start_waiting_calls()
        try:
            with _counted(self._waiting, 1, call.client):
                async with asyncio.timeout(limits.QUEUED_CALL_SECONDS):
                    # Shielded, so that a future is done only if its call was counted as running.
                    await asyncio.shield(started)
        except BaseException as error:
            if started.done():
                self._finish(call)
            else:
                queue.remove(started)
                self._forget_if_empty(call)
            if isinstance(error, TimeoutError):
                raise _too_many(
                    f"calls that kept this one waiting {limits.QUEUED_CALL_SECONDS} s"
                ) from None
            raise

    def _finish(self, call: _Call) -> None:
        _add(self._running, -1, call.same_target, call.same_operation)
        self._start_waiting_calls()

    def _start_waiting_calls(self) -> None:
        if self._queues and not self._starting:
            self._starting = True
            self._tasks.start(self._start_one_by_one())

    async def _start_one_by_one(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            while call := self._next():
                began = loop.time()
                self._start(call)
                # The call resumes in the second pass of the loop from here, and has done its
                # work by the third. Other work then gets half as long as that took.
                for _ in range(3):
                    await asyncio.sleep(0)
                if (pause := (loop.time() - began) / 2) >= _SHORTEST_PAUSE_SECONDS:
                    await asyncio.sleep(min(pause, _LONGEST_PAUSE_SECONDS))
        finally:
            self._starting = False

    def _next(self) -> _Call | None:
        calls = (call for queues in self._queues.values() for call in queues)
        return next(filter(self._may_start, calls), None)

    def _may_start(self, call: _Call) -> bool:
        per_target, per_operation = _MAX_RUNNING[call.cost]
        unsent = self._unsent_bytes
        # When memory is short, only clients that have read all their replies get another.
        allowed = _UNSENT_BYTES_PER_CLIENT if unsent[None] < _UNSENT_BYTES else 0
        return (
            self._running[call.same_target] < per_target
            and self._running[call.same_operation] < per_operation
            and unsent[call.client] <= allowed
            and unsent[call.client.principal] < _UNSENT_BYTES
        )

    def _start(self, call: _Call) -> None:
        # Putting them back moves the principal and the queue to the end of the order.
        queues = self._queues[call.client.principal] = self._queues.pop(call.client.principal)
        queue = queues[call] = queues.pop(call)
        queue.popleft().set_result(None)
        _add(self._running, 1, call.same_target, call.same_operation)
        self._forget_if_empty(call)

    def _forget_if_empty(self, call: _Call) -> None:
        queues = self._queues[call.client.principal]
        if not queues[call]:
            del queues[call]
        if not queues:
            del self._queues[call.client.principal]


def limited(service: LeaseService) -> LeaseService:
    """The service for calls from a gateway, in which the expensive ones are queued."""
    limiter, queued = CallLimiter(), copy.copy(service)

    async def call(operation: Operation, caller: Caller, params: object) -> object:
        client, target = Client(caller.principal), getattr(params, "id", "")
        async with limiter.slot(client, operation.cost, operation.name, target):
            return await getattr(service, operation.name)(caller, params)

    for operation in SERVICE_OPERATIONS:
        if operation.cost in ("listing", "slow"):
            setattr(queued, operation.name, functools.partial(call, operation))
    return queued


@contextlib.contextmanager
def _counted(counts: Counter[Hashable], amount: int, *keys: Hashable) -> Iterator[None]:
    _add(counts, amount, *keys)
    try:
        yield
    finally:
        _add(counts, -amount, *keys)


def _add(counts: Counter[Hashable], amount: int, *keys: Hashable) -> None:
    for key in keys:
        counts[key] += amount
        if not counts[key]:
            del counts[key]


def _too_many(what: str) -> SimleaseError:
    return SimleaseError(
        "TOO_MANY_REQUESTS",
        f"This caller is at the limit: it has {what}.",
        hint="Make fewer calls at once, read their replies, and try again.",
    )
