"""When Python's cycle collector may run in a daemon."""

import contextlib
import gc
from collections.abc import Iterator

_YOUNG_OBJECTS = 10_000
"""More objects than one commit's calls allocate in all, so that few survive a collection."""


def collect_less_often() -> None:
    gc.set_threshold(_YOUNG_OBJECTS)


@contextlib.contextmanager
def collection_paused() -> Iterator[None]:
    """For loading, which makes many objects and no garbage."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
