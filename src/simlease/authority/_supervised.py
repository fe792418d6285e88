"""Background tasks whose unexpected failure ends their holder's authority."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from ._errors import AuthorityError

_log = logging.getLogger(__name__)

Fence = Callable[[Exception], object]


def start_supervised(
    name: str, work: Callable[[], Awaitable[None]], fence: Fence
) -> asyncio.Task[None]:
    """`work` handles the failures that it expects. Any other exception calls `fence`."""

    async def run() -> None:
        try:
            await work()
        except Exception as error:
            failure = AuthorityError(f"the {name} failed: {error!r}")
            failure.__cause__ = error
            fence(failure)
            _log.exception("the %s failed", name)

    return asyncio.create_task(run(), name=name)
