"""One tool call, as the thread that does its work sees it."""

from collections.abc import Callable

from simlease.client.calls import Cancelled, Json, do_nothing
from simlease.client.wording import describe_progress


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
        self.progress = f"{describe_progress(request)} [{request['id']}]"
        if "warning" in request:
            self.progress += f" {request['warning']}"
        self._on_progress()
