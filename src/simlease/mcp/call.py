"""One tool call, as the thread that does its work sees it."""

from collections.abc import Callable

from simlease.client.calls import Cancelled, Json, do_nothing
from simlease.client.wording import describe_progress
from simlease.system.clocks import elapsed_ms


class Call:
    def __init__(self, on_progress: Callable[[], object], answer_ms: int | None = None) -> None:
        """`answer_ms` is how long the call may wait for a device before it has to answer."""
        self.request: Json | None = None
        """The request that it waits for, as last reported."""
        self.is_cancelled = False
        self.progress = "working"
        self.undo: Callable[[], None] = do_nothing
        """Run if the call was cancelled after its work was done, since the agent got no result."""
        self._on_progress = on_progress
        self._deadline = None if answer_ms is None else elapsed_ms() + answer_ms

    def is_out_of_time(self) -> bool:
        return self._deadline is not None and elapsed_ms() >= self._deadline

    def cancel(self) -> None:
        self.is_cancelled = True

    def tick(self) -> None:
        if self.is_cancelled:
            raise Cancelled

    def report(self, request: Json) -> None:
        self.tick()
        self.request = request
        self.progress = f"{describe_progress(request)} [{request['id']}]"
        if "warning" in request:
            self.progress += f" {request['warning']}"
        self._on_progress()
