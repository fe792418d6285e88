"""Answers callers about their requests, and notices when a waiter has gone."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from simlease.contract import limits
from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.records import SETTLED_STATES, Caller, LeaseRequest
from simlease.pool.outcome import Moment
from simlease.pool.requests import Requests
from simlease.pool.state import StoredRequest
from simlease.serving.turns import Bell, Turns

_LOOKS_PER_SECOND = 500


class Desk:
    """The request operations of a `LeaseService`."""

    def __init__(
        self,
        turns: Turns[Any],
        requests: Requests,
        view: Callable[[StoredRequest, Moment], LeaseRequest],
    ) -> None:
        self._turns = turns
        self._requests = requests
        self._view = view

    async def submit(self, ask: Callable[[Moment], StoredRequest]) -> m.OneRequest:
        with contextlib.ExitStack() as attending:
            async with self._turns as now:
                request = ask(now)
                attending.enter_context(self._attending(request.id))
                shown = self._view(request, now)
            return m.OneRequest(self._handed_over(shown))

    async def poll(self, caller: Caller, params: m.PollRequest) -> m.OneRequest:
        deadline = self._turns.now().ms + min(params.wait, limits.POLL_SECONDS) * 1000
        with self._visit(caller, params.id) as bell:
            first = shown = await self._look(caller, params.id)
            while shown.state not in SETTLED_STATES and _progress(shown) == _progress(first):
                left = (deadline - self._turns.now().ms) / 1000
                if left <= 0:
                    break
                await bell.wait(min(left, self._interval()))
                shown = await self._look(caller, params.id)
            return m.OneRequest(shown)

    async def watch(self, caller: Caller, params: m.ById) -> m.Frames:
        with self._visit(caller, params.id) as bell:
            last = None
            while True:
                shown = await self._look(caller, params.id)
                if _progress(shown) != last:
                    last = _progress(shown)
                    yield m.Frame(shown.state, shown)
                if shown.state in SETTLED_STATES:
                    return
                await bell.wait(self._interval())

    async def cancel(self, caller: Caller, params: m.ById) -> None:
        async with self._turns as now:
            request = self._find(caller, params.id)
            if not caller.may_change(request.owner):
                raise _not_yours(params.id)
            self._requests.cancel(request, now)

    def _interval(self) -> float:
        """Moving up the queue rings no bell, or every grant would wake every waiter."""
        return max(0.5, len(self._requests.queue) / _LOOKS_PER_SECOND)

    async def _look(self, caller: Caller, request_id: str) -> LeaseRequest:
        async with self._turns as now:
            request = self._find(caller, request_id)
            shown = self._view(request, now)
        return self._handed_over(shown) if caller.principal == request.owner else shown

    def _handed_over(self, shown: LeaseRequest) -> LeaseRequest:
        if shown.state == "granted":
            self._requests.collect(shown.id)
        return shown

    def _find(self, caller: Caller, request_id: str) -> StoredRequest:
        request = self._requests.find(request_id)
        if request is None:
            raise SimleaseError(
                "UNKNOWN_LEASE_REQUEST",
                f"There is no request {request_id}.",
                hint="A settled request is forgotten after lease.requestRetentionMs.",
            )
        if not caller.may_read(request.owner):
            raise _not_yours(request_id)
        return request

    @contextlib.contextmanager
    def _visit(self, caller: Caller, request_id: str) -> Iterator[Bell]:
        """An operator who looks at a request does not stand in for the one who made it."""
        request = self._requests.find(request_id)
        own = request is not None and request.owner == caller.principal
        with (
            self._turns.bell(request_id) as bell,
            self._attending(request_id) if own else contextlib.nullcontext(),
        ):
            yield bell

    @contextlib.contextmanager
    def _attending(self, request_id: str) -> Iterator[None]:
        with self._turns.guard():
            self._requests.arrive(request_id)
        hung_up = True
        try:
            yield
            hung_up = False
        finally:
            hung_up = hung_up and not self._turns.closing
            with self._turns.background() as now:
                self._requests.leave(request_id, now, hung_up=hung_up)


def _progress(request: LeaseRequest) -> tuple[str, int | None]:
    return request.state, request.queue_position


def _not_yours(request_id: str) -> SimleaseError:
    return SimleaseError("FORBIDDEN", f"Request {request_id} was made with another token.")
