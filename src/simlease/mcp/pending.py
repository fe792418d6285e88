"""A request for a lease that outlasts the tool call that made it.

Most clients give a call 60 s, and a queue may take longer. So a call that runs out of time answers
STILL_QUEUED, the request keeps its place, and the next call goes on waiting for it.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from simlease.client.calls import Cancelled, Json
from simlease.client.http import SLICE_SECONDS
from simlease.client.wording import describe_progress, rounded_duration
from simlease.contract.errors import SimleaseError
from simlease.mcp.call import Call

_SHOWN = ("state", "queuePosition", "etaSeconds", "reason", "component", "percent")


class PendingRequest:
    """Runs `acquire` in a thread. With no call for `keep_ms`, that is cancelled or undone."""

    def __init__(
        self, acquire: Callable[[Call], Json], keep_ms: int, on_notice: Callable[[Json], None]
    ) -> None:
        self.caller: Call | None = None
        """The call that waits for it now."""
        self.is_over = False
        """It was dropped, or a call has returned its outcome."""
        self._keep_ms = keep_ms
        self._on_notice = on_notice
        self._is_in_use = False
        self._changed = threading.Event()
        self._work = Call(self._changed.set)
        self._outcome: Future[Json] = Future()
        self._timer: threading.Timer | None = None
        self._lock = threading.RLock()
        self._thread = threading.Thread(target=self._run, args=[acquire], daemon=True)
        self._thread.start()

    @property
    def is_granted(self) -> bool:
        return self._outcome.done() and self._outcome.exception() is None

    @property
    def is_waiting(self) -> bool:
        return not self._outcome.done()

    def describe(self) -> Json:
        request = self._work.request or {"state": "queued"}
        named = {"requestId": request["id"]} if "id" in request else {}
        return named | {name: request[name] for name in _SHOWN if name in request}

    def attach(self, call: Call) -> bool:
        """Call it before `wait`. False if that is too late."""
        with self._lock:
            if self.is_over or self.caller:
                return False
            self._stop_timer()
            self.caller = call
            return True

    def wait(self, call: Call) -> Json:
        try:
            while not self._outcome.done():
                call.tick()
                if (request := self._work.request) and request is not call.request:
                    call.report(request)
                if call.is_out_of_time():
                    raise self._detach()
                self._changed.wait(SLICE_SECONDS)
                self._changed.clear()
        except Cancelled:
            self.drop()
            raise
        call.undo = self._undo
        self.is_over = True
        return self._outcome.result()

    def keep_waiting(self) -> None:
        """The agent has asked about the request, so `keep_ms` starts over."""
        with self._lock:
            if self._timer:
                self._start_timer()

    def keep_device(self) -> None:
        """The agent uses the device, so it knows that it has one."""
        with self._lock:
            self._is_in_use = True
            self._stop_timer()

    def drop(self) -> None:
        """Leave the queue, or give back a device of which the agent has not heard."""
        with self._lock:
            self._stop_timer()
            if not self.is_over:
                self._work.cancel()
                self._thread.join()
                self._undo()
                self.is_over = True

    def _undo(self) -> None:
        if not self._is_in_use:
            self._work.undo()

    def _run(self, acquire: Callable[[Call], Json]) -> None:
        try:
            self._outcome.set_result(acquire(self._work))
        except BaseException as error:
            self._outcome.set_exception(error)
        self._changed.set()

    def _detach(self) -> SimleaseError:
        with self._lock:
            self.caller = None
            self._start_timer()
        shown = self.describe()
        return SimleaseError(
            "STILL_QUEUED",
            f"No device yet. The request is {describe_progress(shown)}.",
            hint="Nothing has failed. Call again with the same input within "
            f"{rounded_duration(self._keep_ms)} to keep your place. "
            "To give up, pass requestId to release_device as leaseId.",
            **shown,
        )

    def _start_timer(self) -> None:
        self._stop_timer()
        self._timer = threading.Timer(self._keep_ms / 1000, self._expire)
        self._timer.daemon = True
        self._timer.start()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def _expire(self) -> None:
        with self._lock:
            if self._timer is not threading.current_thread():
                return  # A call came while this thread waited for the lock.
            waited = rounded_duration(self._keep_ms)
            message = f"No call came for {waited}, so your request for a device was given up."
            self._on_notice({"event": "request_dropped", "message": message})
            self.drop()
