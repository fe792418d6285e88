"""How a starting server gets the claim, or learns that another server has it.

The hello and the watching only decide whether to try. The claim's own transaction decides who
wins, and it is made conditional on the epoch that was watched.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from simlease.authority import ClaimRecord, ClaimRejected, DatabaseBusy, LocalClaim, read_claim
from simlease.system.clocks import ListeningClock

from ._errors import AlreadyRunning
from ._hello import hello
from ._holder import kill
from ._home import Home
from ._start_file import ATTEMPT_VARIABLE

# After the machine sleeps every claim has expired, so always give the holder time for 3 renewals.
_WATCHED_SHARE_OF_TTL = 0.6
_TIMEOUT_MS = 20_000
_POLL_SECONDS = 0.02


@dataclass(frozen=True, slots=True)
class Beginning:
    """How a server got its claim.

    - `first`: nobody had it before.
    - `released`: the predecessor handed it back.
    - `dead`: the predecessor's process was gone.
    - `killed`: the predecessor was frozen, and this server killed it.
    - `superseded`: the predecessor was frozen, and is still there.

    After the last three, what the predecessor started may still be running.
    """

    kind: Literal["first", "released", "dead", "killed", "superseded"]
    predecessor_pid: int | None
    attempt: int
    """Which of its client's attempts this is: above 1 for a respawn, 0 if no client spawned it."""


async def take_over(
    home: Home, take: Callable[[int], Awaitable[LocalClaim]], *, schema: int, kill_frozen: bool
) -> tuple[LocalClaim, Beginning]:
    attempt = os.environ.pop(ATTEMPT_VARIABLE, "")
    clock = ListeningClock(max_gap_ms=5_000)
    killed: ClaimRecord | None = None
    while True:
        record = await _wait_until_replaceable(home, clock)
        frozen = record if record is not None and record.has_holder() else None
        if frozen and kill_frozen and frozen.process.pid != os.getpid():
            # `max_schema` raises before we kill a holder whose database is too new for us.
            if await asyncio.to_thread(read_claim, home.database, max_schema=schema) != frozen:
                continue
            await asyncio.to_thread(kill, frozen.process)
            killed, frozen = frozen, None
        try:
            claim = await take(record.epoch if record else 0)
        except ClaimRejected:
            continue
        except DatabaseBusy as busy:
            if frozen and await asyncio.to_thread(read_claim, home.database) == frozen:
                raise DatabaseBusy(
                    f"pid {frozen.process.pid} is frozen, and {home.database} is locked",
                    hint=f"Resume or end pid {frozen.process.pid}.",
                ) from busy
            if clock.now() >= _TIMEOUT_MS:
                raise
            await asyncio.sleep(_POLL_SECONDS)
        else:
            return claim, _beginning(claim.predecessor, killed, attempt)


async def _wait_until_replaceable(home: Home, clock: ListeningClock) -> ClaimRecord | None:
    """Return a record that may be replaced, or raise `AlreadyRunning`."""
    watched: ClaimRecord | None = None
    since = began = clock.now()
    stopping: int | None = None
    while True:
        asked = clock.now()
        answer = await asyncio.to_thread(hello, home)
        # Read after the hello, in which time another starter may have taken over.
        try:
            record = await asyncio.to_thread(read_claim, home.database)
        except DatabaseBusy:
            # A predecessor that is closing the file locks out even readers.
            if clock.now() - began >= _TIMEOUT_MS:
                raise
            await asyncio.sleep(_POLL_SECONDS)
            continue
        if record is None or record.released:
            return record
        if answer == "serving":
            raise AlreadyRunning(record.process.pid, record.epoch)
        if not record.has_holder():
            return record
        if answer == "stopping":
            # Remembered, because its last renewal may show only after its socket has gone.
            stopping = record.epoch
        if watched is None or watched.epoch != record.epoch:
            watched, since = record, clock.now()
        elif record.renewals != watched.renewals:
            if stopping != record.epoch or clock.now() - began >= _TIMEOUT_MS:
                raise AlreadyRunning(record.process.pid, record.epoch)
            watched, since = record, clock.now()
        elif asked - since >= record.ttl_ms * _WATCHED_SHARE_OF_TTL and not record.is_valid():
            return record
        await asyncio.sleep(_POLL_SECONDS)


def _beginning(previous: ClaimRecord | None, killed: ClaimRecord | None, attempt: str) -> Beginning:
    number = int(attempt) if attempt.isdecimal() else 0
    if previous is None:
        return Beginning("first", None, number)
    pid = previous.process.pid
    if previous.released:
        return Beginning("released", pid, number)
    if killed is not None and killed.epoch == previous.epoch:
        return Beginning("killed", pid, number)
    return Beginning("superseded" if previous.process.is_alive() else "dead", pid, number)
