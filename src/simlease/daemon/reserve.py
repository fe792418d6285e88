"""Keeps room for the daemon's own files, so that it can work on a disk that something else fills.

The database holds a reserve of its own. This adds the spare files for records, room in the log
and the start file, and keeps events from using up the database's free pages.
"""

import asyncio
import contextlib
import logging
import os
from pathlib import Path

from simlease.authority import AuthorityLost, LocalClaim
from simlease.resident import Home
from simlease.system import disk, preallocated

_log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.1
_REFILL_SECONDS = 5
_LOG_BYTES = 1 << 20
_START_FILE_BYTES = 16 << 10
_FEWEST_FREE_PAGES = 192
_EVENTS_DROPPED_AT_ONCE = 500


async def keep_reserve(claim: LocalClaim, home: Home, written: asyncio.Event) -> None:
    """Runs until it is cancelled, the claim has ended, or there is no home on the disk."""
    was_full = False
    try:
        while os.path.isdir(home.directory):
            await asyncio.to_thread(_refill, home)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_REFILL_SECONDS):
                    await _look_after_writes(claim, home, written)
            is_full = disk.is_full(home.directory)
            if is_full and not was_full:
                largest = await asyncio.to_thread(disk.largest_file, home.directory)
                _log.warning("the disk is full; the largest file in the home is %s", largest)
            was_full = is_full
    except AuthorityLost:
        pass  # The daemon is stopping, and reports the cause itself.


async def _look_after_writes(claim: LocalClaim, home: Home, written: asyncio.Event) -> None:
    """Only writes use up free pages, so an idle daemon need not wake to look at the disk."""
    while True:
        written.clear()
        if not disk.can_spare(home.directory):
            await _make_room_for_events(claim, home)
        await written.wait()
        await asyncio.sleep(_LOOK_SECONDS)


def _refill(home: Home) -> None:
    preallocated.refill(Path(home.directory))
    disk.allocate_past_end(home.log, _LOG_BYTES)
    # A client needs this file to start the next daemon, even if no client started this one.
    disk.grow_file(os.path.join(home.directory, f"{home.name}.start"), _START_FILE_BYTES)


async def _make_room_for_events(claim: LocalClaim, home: Home) -> None:
    """Drop the oldest events. Each renewal adds one, so no reserve would last otherwise."""
    if not os.path.isdir(os.path.join(home.directory, preallocated.FOLDER)):
        return  # This disk never had room for a reserve, so having few free pages is normal.
    drop = "DELETE FROM events WHERE seq IN (SELECT seq FROM events ORDER BY seq LIMIT ?)"
    more = "SELECT 1 FROM events LIMIT 1 OFFSET ?"
    while claim.read("PRAGMA freelist_count")[0][0] < _FEWEST_FREE_PAGES and claim.read(
        more, (2 * _EVENTS_DROPPED_AT_ONCE,)
    ):
        await claim.gate.submit([(drop, (_EVENTS_DROPPED_AT_ONCE,))])
