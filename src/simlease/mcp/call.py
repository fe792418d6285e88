"""One tool call, as the thread that does its work sees it."""

from collections.abc import Callable

from simlease.client.calls import Cancelled, Json, do_nothing


class Call:
    def __init__(self, on_progress: Callable[[], object]) -> None:
        self.is_cancelled = False
        self.progress = "working"
        self.undo: Callable[[], None] = do_nothing
        """Run if the call was cancelled after its work was done, since the agent got no result."""
        self._on_progress = on_progress

    def cancel(self) -> None:
        self.is_cancelled = True

    def tick(self) -> None:
        if self.is_cancelled:
            raise Cancelled

    def report(self, request: Json) -> None:
        self.tick()
        self.progress = request["state"]
        if "queuePosition" in request:
            self.progress += f": number {request['queuePosition']} in the queue"
        if "etaSeconds" in request:
            self.progress += f", about {max(request['etaSeconds'], 1):.0f} s"
        if "reason" in request:
            self.progress += f" ({request['reason']})"
        self._on_progress()
