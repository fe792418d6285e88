"""What a target is, and how one input is checked. Needs no atheris."""

import asyncio
import atexit
import contextlib
import functools
import importlib
import itertools
import logging
import re
import tempfile
import time
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

# Each is a module in targets/ that has a `TARGET`.
NAMES = (
    "frames",
    "link",
    "reports",
    "os_ranges",
    "web_options",
    "durations",
    "android",
    "simctl",
    "devicectl",
    "downloads",
    "hook_reports",
    "process_table",
    "front",
    "translator",
    "swapper",
    "http",
    "websocket",
    "streams",
    "cdp",
    "invitations",
    "config",
    "baseline_archives",
    "storage_states",
    "control_input",
    "group_kinds",
    "cdp_files",
    "cdp_queries",
    "screen_messages",
    "recording_spools",
    "recording_descriptions",
)

OPEN, CLOSE = b"<<<", b">>>"
"""In an input, text between these is repeated many times over. So long inputs stay readable."""

_STRETCH = re.compile(rb"<<<(.{1,200}?)>>>", re.DOTALL)
_STRETCHED_BYTES = 64 << 10
_NOTICEABLE_SECONDS = 0.05
_MOST_SECONDS = 2
_DOUBLED = 2.9
"""Twice the input takes a linear reader 2 times as long, and a quadratic one 4 times."""


class Target(NamedTuple):
    check: Callable[[bytes], None]
    """Raises if the product mishandles the input."""
    covers: Sequence[str]
    """Whose coverage is reported: modules of simlease, or parts of one as `module:name`."""
    seeds: Sequence[bytes]
    words: Sequence[str] = ()
    findings: Sequence[bytes] = ()
    """Inputs that once failed. test_findings.py says what each must give."""


class TooSlow(AssertionError):
    pass


def load(name):
    return importlib.import_module(f"fuzz.targets.{name}").TARGET


def run_timed(check, data, clock=time.thread_time):
    """Runs `check`, and fails if its time grows faster than the size of its input."""

    def timed(data):
        began = clock()
        check(data)
        return clock() - began

    if not is_stretched(data):
        if (seconds := timed(data)) > _MOST_SECONDS:
            raise TooSlow(f"{len(data)} bytes took {seconds:.1f} s")
        return
    check(stretch(data, _STRETCHED_BYTES // 32))
    # Measure three times, because a garbage collection or a busy neighbour can slow any one run.
    for _ in range(3):
        if (whole := timed(stretch(data, _STRETCHED_BYTES))) < _NOTICEABLE_SECONDS:
            return
        # Compare two doublings, because one size may happen to be refused early and the next not.
        half, quarter = (timed(stretch(data, _STRETCHED_BYTES // n)) for n in (2, 4))
        if whole < _DOUBLED * half or half < _DOUBLED * quarter:
            return
        # A linear reader can fail that test if the start of its input costs nothing. Comparing
        # the increases leaves that start out.
        if whole - half < _DOUBLED * (half - quarter):
            return
        if whole > _MOST_SECONDS:
            break
    raise TooSlow(f"4 times the input took {whole / quarter:.0f} times as long, {whole:.2f} s")


def is_stretched(data):
    return _STRETCH.search(data) is not None


def stretch(data, size):
    times = max(1, size // sum(map(len, _STRETCH.findall(data))))
    return _STRETCH.sub(lambda found: found[1] * times, data)


def pieces(data):
    """`data` as a network might cut it up. The same input is always cut in the same places."""
    luck = zlib.crc32(data)
    size = max(1 + luck % 24, len(data) // 64)
    first = 1 + (luck >> 8) % size
    cuts = [0, *range(first, len(data), size), len(data)]
    return [data[start:end] for start, end in itertools.pairwise(cuts) if start < end]


def lines_of(*documents):
    """An input of one JSON document to a line, which is how the mutator finds them."""
    return b"\n".join(map(msgspec.json.encode, documents))


def as_text(data):
    """Decode `data` as Python decodes an argument or an environment variable."""
    return data.decode(errors="surrogateescape")


def run_watched(work):
    """Runs a coroutine, and raises any unexpected exception that the product only logged."""
    watcher = _Watcher(logging.ERROR)
    logging.getLogger().addHandler(watcher)
    try:
        with contextlib.closing(asyncio.new_event_loop()) as loop:
            loop.run_until_complete(work)
            loop.run_until_complete(loop.shutdown_asyncgens())
            assert not asyncio.all_tasks(loop), "a task was left running"
    finally:
        logging.getLogger().removeHandler(watcher)
        for record in watcher.records:
            raise record.exc_info[1] if record.exc_info else AssertionError(record.getMessage())


class _Watcher(logging.Handler):
    def __init__(self, level):
        super().__init__(level)
        self.records = []

    def emit(self, record):
        self.records.append(record)


@functools.cache
def _scratch():
    folder = tempfile.TemporaryDirectory(prefix="simlease-fuzz-")
    atexit.register(folder.cleanup)
    return folder


def scratch():
    """A folder that lasts as long as the process."""
    return Path(_scratch().name)
