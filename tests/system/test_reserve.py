"""When the daemon looks at how full its disk is."""

import asyncio
from types import SimpleNamespace

from support.waiting import eventually

from simlease.authority import LocalClaim
from simlease.config.settings import EventLog
from simlease.contract.journal import Change
from simlease.daemon import reserve
from simlease.resident import Home
from simlease.storage.schema import MIGRATIONS
from simlease.storage.sqlite_journal import SqliteJournal


async def test_it_looks_after_a_write_and_not_while_idle(tmp_path, monkeypatch):
    looks = []
    disk = SimpleNamespace(can_spare=lambda folder: looks.append(folder) or True)
    monkeypatch.setattr(reserve, "disk", disk)
    monkeypatch.setattr(reserve, "_refill", lambda home: None)
    monkeypatch.setattr(reserve, "_LOOK_SECONDS", 0)
    monkeypatch.setattr(reserve, "_REFILL_SECONDS", 3600)
    async with await LocalClaim.take(tmp_path / "simlease.db", migrations=MIGRATIONS) as claim:
        journal = SqliteJournal(claim, EventLog())
        home = Home(tmp_path)
        keeping = asyncio.create_task(reserve.keep_reserve(claim, home, journal.written))
        await eventually(lambda: looks)
        await claim.gate.submit(())  # As the claim's renewal does.
        assert len(looks) == 1
        journal.commit([Change("counter", "fence", 1)])
        await eventually(lambda: len(looks) == 2)
        keeping.cancel()
        await asyncio.wait([keeping])
