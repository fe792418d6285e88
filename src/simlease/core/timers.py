"""Deadlines on the listening clock, at most one for each action and id."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping

from simlease.core.outcome import Moment

Action = Callable[[str, Moment], None]

_SLACK = 64


class Timers:
    def __init__(self) -> None:
        self._due: defaultdict[Action, dict[str, int]] = defaultdict(dict)
        self._heap: list[tuple[int, int, Action, str]] = []
        self._order = itertools.count()
        self._compact_above = _SLACK

    def set(self, action: Action, key: str, due: int) -> None:
        self._due[action][key] = due
        heapq.heappush(self._heap, (due, next(self._order), action, key))
        # Replaced entries stay in the heap, so drop them before they outnumber the rest.
        if len(self._heap) > self._compact_above:
            live = {e[2:]: e for e in self._heap if self._due[e[2]].get(e[3]) == e[0]}
            self._rebuild(list(live.values()))

    def set_all(self, action: Action, dues: Mapping[str, int]) -> None:
        """Set many at once, at a start. They are sorted only when the first one is due."""

        def put_in_order(key: str, now: Moment) -> None:
            entries = zip(dues.values(), self._order, itertools.repeat(action), dues)
            self._rebuild([*self._heap, *entries])

        if dues:
            self._due[action].update(dues)
            self.set(put_in_order, "", min(dues.values()))

    def clear(self, action: Action, key: str) -> None:
        self._due[action].pop(key, None)

    def fire(self, now: Moment) -> None:
        while self._heap and self._heap[0][0] <= now.ms:
            due, _, action, key = heapq.heappop(self._heap)
            if self._due[action].get(key) == due:
                del self._due[action][key]
                action(key, now)

    def _rebuild(self, entries: list[tuple[int, int, Action, str]]) -> None:
        heapq.heapify(entries)
        self._heap, self._compact_above = entries, 2 * len(entries) + _SLACK
