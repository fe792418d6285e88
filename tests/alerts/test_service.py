"""The service on a real journal, with a sender that only takes notes."""

import asyncio

import pytest
from support.waiting import eventually

from simlease.alerts.service import Alerts
from simlease.authority import LocalClaim
from simlease.config.settings import EventLog
from simlease.contract.alerts import AlertSettings, Destination
from simlease.contract.events import PendingEvent
from simlease.storage.schema import MIGRATIONS
from simlease.storage.sqlite_journal import SqliteJournal

OPS = AlertSettings((Destination("ops", "https://hooks.invalid", ("token.*",)),))


class Sender:
    def __init__(self, journal):
        self.journal, self.stored_when_sent, self.is_open = journal, [], False

    def open(self, destination):
        self.is_open = True
        return self

    async def send(self, message):
        self.stored_when_sent.append(len(self.journal.load("alert.v1", dict)))
        return 200

    async def close(self):
        self.is_open = False


@pytest.fixture
async def journal(tmp_path):
    async with await LocalClaim.take(str(tmp_path / "db"), migrations=MIGRATIONS) as claim:
        yield SqliteJournal(claim, EventLog())


def serving(journal, settings):
    sender = Sender(journal)
    alerts = Alerts(journal, settings, lambda *_: None, sender.open)
    alerts.serve(journal)
    return alerts, sender


async def test_with_no_destination_there_is_no_hook_and_no_task(journal):
    tasks = asyncio.all_tasks()
    alerts, sender = serving(journal, AlertSettings())
    assert (journal.on_events, asyncio.all_tasks()) == (None, tasks)
    alerts.reconfigure(OPS)
    await eventually(lambda: sender.is_open)
    alerts.reconfigure(AlertSettings())
    await eventually(lambda: not sender.is_open)
    await journal.settled()
    assert (journal.on_events, journal.rows(but="")) == (None, [])


async def test_an_alert_is_sent_only_once_it_is_stored_and_the_one_before_is_deleted(journal):
    alerts, sender = serving(journal, OPS)
    journal.commit((), [PendingEvent("token.created", {}), PendingEvent("lease.renewed", {})] * 3)
    await eventually(lambda: len(sender.stored_when_sent) == 3)
    await alerts.close()
    assert sender.stored_when_sent == [3, 2, 1]


async def test_a_daemon_that_has_lost_its_authority_sends_nothing(journal):
    _, sender = serving(journal, OPS)
    await eventually(lambda: sender.is_open)
    journal.commit((), [PendingEvent("token.created", {})])
    journal.fence(RuntimeError("another daemon has taken over"))
    await eventually(lambda: not sender.is_open)
    assert sender.stored_when_sent == []
