import asyncio
import types

import pytest

from simlease.authority import LocalClaim
from simlease.config.settings import EventLog
from simlease.contract.events import PendingEvent
from simlease.storage import sqlite_journal
from simlease.storage.schema import MIGRATIONS


class Enough(Exception):
    pass


async def test_pruning_keeps_up_with_more_than_a_batch_of_events_in_each_round(
    tmp_path, monkeypatch
):
    async with await LocalClaim.take(tmp_path / "db", migrations=MIGRATIONS) as claim:
        journal = sqlite_journal.SqliteJournal(claim, EventLog(max_events=100))

        async def add_thirty_a_second(seconds):
            await journal.settled()
            if journal.last_seq > 2_000:
                raise Enough
            journal.commit((), [PendingEvent("lease.renewed", {})] * round(30 * seconds))
            await journal.settled()

        no_waiting = types.SimpleNamespace(**{**vars(asyncio), "sleep": add_thirty_a_second})
        monkeypatch.setattr(sqlite_journal, "asyncio", no_waiting)
        monkeypatch.setattr(sqlite_journal, "_PRUNE_ROWS", 100)
        with pytest.raises(Enough):
            await journal.keep_pruning()
        assert len(journal.history(limit=10_000)) == 100
