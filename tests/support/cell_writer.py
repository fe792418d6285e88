"""A node that writes to one cell continuously, and prints every acknowledgement.

python cell_writer.py URL NODE TTL_MS
"""

import asyncio
import itertools
import json
import os
import signal
import sys

from simlease.authority import (
    AuthorityLost,
    Committed,
    Fenced,
    Reached,
    hold_node,
    open_store,
)
from simlease.system.clocks import elapsed_ms

WRITERS = 4


class Notes:
    def __init__(self):
        self.notes = []

    def restore(self, snapshot):
        self.notes = json.loads(snapshot)

    def apply(self, payload):
        self.notes.append(payload.decode())

    def snapshot(self):
        return json.dumps(self.notes).encode()


def add(cell, note):
    """Returns a future for the acknowledgement."""
    cell.state.notes.append(note)
    return cell.gate.submit(note.encode())


def say(event, **fields):
    print(json.dumps({"event": event, **fields}), flush=True)


async def keep_writing(lease, cell, numbers, stopping):
    while not stopping.is_set():
        note = f"{lease.node}-{cell.epoch}-{next(numbers)}"
        if not isinstance(write := cell.write(note.encode()), Committed):
            return
        cell.state.notes.append(note)
        if not isinstance(sync := await cell.sync(), Reached):
            return
        at = elapsed_ms()  # Read first, so that a freeze after the write cannot make it late.
        try:
            cell.ack(write.pending, sync.proof, lease)
        except AuthorityLost:
            return
        say("ack", epoch=cell.epoch, note=note, at=at)
        await asyncio.sleep(0.005)


async def hold(lease):
    say("standby")
    try:
        cell = await lease.stand_by("notes", Notes)
    except AuthorityLost as lost:
        return lease.fence(lost)
    stopping, numbers = asyncio.Event(), itertools.count()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    say("owner", epoch=cell.epoch, notes=cell.state.notes)
    await asyncio.gather(*(keep_writing(lease, cell, numbers, stopping) for _ in range(WRITERS)))
    if isinstance(cell.gate.ending, Fenced):
        return lease.fence(cell.gate.ending.cause)
    return await lease.release()


async def main(url, node, ttl_ms):
    store = open_store(url)
    ending = await hold_node(store, node, hold, ttl_ms=int(ttl_ms))
    await store.close()
    say("ended", how=repr(ending))
    return 3 if isinstance(ending, Fenced) else 0


if __name__ == "__main__":
    os._exit(asyncio.run(main(*sys.argv[1:])))  # As docs/authority.md advises with a bucket.
