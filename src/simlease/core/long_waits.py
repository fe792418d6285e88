"""Emits one event for a request that has waited for `lease.longWaitMs`."""

from collections.abc import Callable, Iterable
from typing import Any

from simlease.core.holders import holder_fields
from simlease.core.outcome import Moment, Outcome
from simlease.core.placement import Wait
from simlease.core.requests import Requests
from simlease.core.state import StoredRequest
from simlease.core.timers import Timers


class LongWaits:
    def __init__(
        self,
        requests: Requests,
        timers: Timers,
        outcome: Outcome[Any],
        why: Callable[[StoredRequest], Wait],
    ) -> None:
        self._requests = requests
        self._timers = timers
        self._outcome = outcome
        self._why = why

    def watch(self, request: StoredRequest) -> None:
        if _is_to_be_reported(request):
            due = request.asked + self._requests.policy.long_wait_ms
            self._timers.set(self._report, request.id, due)

    def watch_all(self, waiting: Iterable[StoredRequest]) -> None:
        """At a start, and when the setting has changed."""
        limit = self._requests.policy.long_wait_ms
        dues = {each.id: each.asked + limit for each in waiting if _is_to_be_reported(each)}
        self._timers.set_all(self._report, dues)

    def forget(self, request_id: str) -> None:
        self._timers.clear(self._report, request_id)

    def _report(self, request_id: str, now: Moment) -> None:
        request = self._requests.by_id[request_id]
        wait = self._why(request)
        self._requests.mark_waited_long(request)
        self._outcome.emit(
            "lease.long-wait-detected",
            **request.event_fields,
            waitedMs=now.ms - request.asked,
            cause=wait.cause,
            reason=wait.reason,
            **holder_fields(request),
        )


def _is_to_be_reported(request: StoredRequest) -> bool:
    """The gateway reports the requests that it has sent to a worker."""
    return not (request.dispatched or request.waited_long)
