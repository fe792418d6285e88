"""Wait for a condition, under a deadline."""

import asyncio
import inspect
import time

_TIMEOUT = 30.0
_POLL = 0.02


def until(condition, *, timeout=_TIMEOUT):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, _timeout_message(condition, timeout)
        time.sleep(_POLL)
    return value


async def eventually(condition, *, timeout=_TIMEOUT):
    """`until` for async tests; `condition` may be a coroutine function."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        assert time.monotonic() < deadline, _timeout_message(condition, timeout)
        await asyncio.sleep(_POLL)


def _timeout_message(condition, timeout):
    try:
        source = inspect.getsource(condition).strip()
    except (OSError, TypeError):
        source = repr(condition)
    return f"still false after {timeout} s: {source}"
