"""The operations that are the same whatever service is behind the API."""

import contextlib

from simlease.api.params import read_duration
from simlease.api.stats import read_stats, window
from simlease.api.tokens import Tokens
from simlease.contract import limits
from simlease.contract import messages as m
from simlease.contract.journal import Journal
from simlease.contract.records import Caller
from simlease.contract.service import LeaseService
from simlease.system.clocks import wall_ms


class DaemonOperations:
    """One method for each of `DAEMON_OPERATIONS`."""

    def __init__(self, service: LeaseService, journal: Journal, tokens: Tokens) -> None:
        self._service = service
        self._journal = journal
        self.create_token = tokens.create
        self.list_tokens = tokens.listing
        self.revoke_token = tokens.revoke

    async def identity(self, caller: Caller, params: m.Params) -> Caller:
        # This fails if another daemon has taken over, which may have revoked the token since.
        await self._journal.settled()
        return caller

    async def stats(self, caller: Caller, params: m.ReadStats) -> m.Stats:
        now = wall_ms()
        start, end = window(params, now)
        status = await self._service.status(caller, m.Params())
        return await read_stats(self._journal, status, start, end, now)

    async def read_events(self, caller: Caller, params: m.ReadEvents) -> m.Events:
        since = wall_ms() - read_duration("since", params.since)
        await self._journal.settled()
        page = limits.EVENTS_PER_PAGE
        events = self._journal.history(since=since, after=params.after, limit=page + 1)
        return m.Events(events[:page], more=len(events) > page)

    async def follow_events(self, caller: Caller, params: m.FollowEvents) -> m.Frames:
        after = self._journal.last_seq if params.after is None else params.after
        yield m.OPEN
        async with contextlib.aclosing(self._journal.follow(after)) as events:
            async for event in events:
                yield m.Frame(event.event, event)
