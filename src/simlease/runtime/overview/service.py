"""The operations `overview` and `history`, for a worker and a gateway alike."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from simlease.contract.journal import Journal
from simlease.contract.overview import History, Overview, ReadHistory, ReadOverview
from simlease.contract.records import Caller, Uplink
from simlease.contract.service import DaemonReport
from simlease.core.scheduler import Scheduler
from simlease.runtime.engine import Engine
from simlease.runtime.overview.changes import OnDemand
from simlease.runtime.overview.current import CurrentIndex
from simlease.runtime.overview.past import PastIndex
from simlease.runtime.overview.rows import Records
from simlease.runtime.overview.table import words_of


class OverviewService:
    """Only viewers and operators may call it. No row has a device's address."""

    def __init__(
        self,
        engine: Engine[Any],
        scheduler: Scheduler[Any, Any],
        records: Records,
        journal: Journal,
        daemon: DaemonReport,
        uplink: Callable[[], Uplink | None] = lambda: None,
    ) -> None:
        self._engine = engine
        self._daemon = daemon
        self._uplink = uplink
        self._current = OnDemand(engine, lambda: CurrentIndex(records, scheduler))
        self._past = OnDemand(engine, lambda: PastIndex(records, journal))

    async def overview(self, caller: Caller, params: ReadOverview) -> Overview:
        words = words_of(params.filter)
        async with self._current.reading() as index:
            await index.search(words)
            index.recheck_queue()
            async with self._current.current(index) as now:
                shown = index.read(caller, params, words, self._daemon.describe(), now)
                return replace(shown, uplink=self._uplink())

    async def history(self, caller: Caller, params: ReadHistory) -> History:
        words = words_of(params.filter)
        async with self._past.reading() as index:
            await index.search(words)
            await index.read_log(self._engine.now())
            async with self._past.current(index) as now:
                return index.read(params, words, now)
