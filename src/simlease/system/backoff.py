"""Exponential backoff. The caller does the waiting, so threads and asyncio tasks share it."""

from collections.abc import Callable


class ExponentialDelay:
    """The delays between attempts, in seconds. Each is `factor` times the last, up to `longest`.

    With `jitter`, such as `random.random`, each is shortened by up to half, so that processes
    that failed together do not retry together.
    """

    def __init__(
        self,
        first: float,
        longest: float,
        *,
        factor: float = 2,
        jitter: Callable[[], float] = lambda: 0,
    ) -> None:
        self.longest = longest
        self._first = self._next = first
        self._factor = factor
        self._jitter = jitter

    def next(self) -> float:
        delay = min(self._next, self.longest)
        self._next = delay * self._factor
        return delay * (1 - self._jitter() / 2)

    def reset(self) -> None:
        self._next = self._first
