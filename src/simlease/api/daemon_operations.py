"""The operations that are the same whatever service is behind the API."""

import contextlib

from simlease.api.event_pages import read_page
from simlease.api.stats import read_stats, window
from simlease.api.tokens import Tokens
from simlease.api.watch_links import WatchLinks
from simlease.contract import messages as m
from simlease.contract.errors import bad_request
from simlease.contract.journal import Journal
from simlease.contract.records import Caller
from simlease.contract.service import LeaseService
from simlease.contract.stats import ReadStats, Stats
from simlease.system.clocks import wall_ms


class DaemonOperations:
    """One method for each of `DAEMON_OPERATIONS`."""

    def __init__(self, service: LeaseService, journal: Journal, tokens: Tokens) -> None:
        self._service = service
        self._journal = journal
        self.create_token = tokens.create
        self.list_tokens = tokens.listing
        self.revoke_token = tokens.revoke
        self.links = WatchLinks(service.get_lease, journal, tokens)
        self.create_watch_link = self.links.create_watch_link

    async def identity(self, caller: Caller, params: m.Params) -> Caller:
        # This fails if another daemon has taken over, which may have revoked the token since.
        await self._journal.settled()
        return caller

    async def stats(self, caller: Caller, params: ReadStats) -> Stats:
        now = wall_ms()
        start, end = window(params, now)
        status = await self._service.status(caller, m.Params())
        return await read_stats(self._journal, status, start, end, now)

    async def read_events(self, caller: Caller, params: m.ReadEvents) -> m.Events:
        worker_id = params.worker and await self._worker_id(caller, params.worker)
        await self._journal.settled()
        return await read_page(self._journal, params, worker_id, wall_ms())

    async def follow_events(self, caller: Caller, params: m.FollowEvents) -> m.Frames:
        after = self._journal.last_seq if params.after is None else params.after
        yield m.OPEN
        async with contextlib.aclosing(self._journal.follow(after)) as events:
            async for event in events:
                yield m.Frame(event.event, event)

    async def _worker_id(self, caller: Caller, name: str) -> str:
        """A name that is no label is taken for an id, since a removed worker's events are kept."""
        workers = (await self._service.status(caller, m.Params())).workers
        if workers is None:
            raise bad_request("`worker` chooses among a gateway's workers, and this is a worker.")
        named = [worker.id for worker in workers if worker.label == name]
        if len(named) > 1:
            raise bad_request(f"`worker`: {len(named)} workers have that label; give an id.")
        return named[0] if named else name
