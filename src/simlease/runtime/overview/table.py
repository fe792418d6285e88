"""A list that stays sorted, counted and filtered while its rows change."""

import asyncio
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from msgspec import Struct

from simlease.contract.overview import Page

T = TypeVar("T")
R = TypeVar("R")

Words = tuple[str, ...]

_SHORTEST_ID_WORD = 6
"""A shorter word, such as the device name `b1`, would turn up by chance in random ids."""
_FILTERS_KEPT = 8
_ROWS_PER_SLICE = 2_000


class Text(Struct, frozen=True, gc=False):
    """What the filter searches in a row."""

    names: str
    ids: str

    @classmethod
    def of(cls, names: Iterable[str | None], ids: Iterable[str | None] = ()) -> "Text":
        return cls(" ".join(filter(None, names)).casefold(), " ".join(filter(None, ids)).casefold())

    def has(self, words: Words) -> bool:
        for word in words:
            if word not in self.names and (len(word) < _SHORTEST_ID_WORD or word not in self.ids):
                return False
        return True


class Entry(Struct, frozen=True, order=True, gc=False):
    """There is one for each row, so the cycle collector is kept from walking them all."""

    order: Any
    key: str
    text: Text
    kind: str | None
    team: str | None


def words_of(text: str) -> Words:
    return tuple(sorted(set(text.casefold().split())))


def page_of(
    found: Sequence[T], total: int, page: int, size: int, row: Callable[[T], R | None]
) -> Page[R]:
    page = min(page, max(len(found) - 1, 0) // size)
    rows = map(row, found[page * size : (page + 1) * size])
    return Page([each for each in rows if each is not None], page, size, len(found), total)


class Table:
    """It holds keys and not rows, so a page is always made from the current records."""

    def __init__(self, page_size: int) -> None:
        self.kinds: Counter[str] = Counter()
        """How many rows there are of each kind, such as a device's state."""
        self.teams: Counter[str] = Counter()
        self.in_order: list[Entry] = []
        self._page_size = page_size
        self._by_key: dict[str, Entry] = {}
        self._matches: dict[Words, list[Entry]] = {}
        """For the latest filters, the most recently used last."""

    def __len__(self) -> int:
        return len(self._by_key)

    def put(
        self, key: str, order: Any, text: Text, kind: str | None = None, team: str | None = None
    ) -> None:
        entry = Entry(order, key, text, kind, team)
        if self._by_key.get(key) == entry:
            return
        self.discard(key)
        self._by_key[key] = entry
        self._count(entry, 1)
        for entries in self._lists_for(entry):
            insort(entries, entry)

    def discard(self, key: str) -> None:
        if (entry := self._by_key.pop(key, None)) is None:
            return
        self._count(entry, -1)
        for entries in self._lists_for(entry):
            del entries[bisect_left(entries, entry)]

    async def search(self, words: Words) -> None:
        """Call it before `page`. Other tasks run meanwhile, and must not change the table."""
        if not words:
            return
        matches = self._matches.pop(words, None)
        if matches is None:
            matches = []
            for first in range(0, len(self.in_order), _ROWS_PER_SLICE):
                some = self.in_order[first : first + _ROWS_PER_SLICE]
                matches += [entry for entry in some if entry.text.has(words)]
                await asyncio.sleep(0)
        self._matches[words] = matches
        if len(self._matches) > _FILTERS_KEPT:
            del self._matches[next(iter(self._matches))]

    def page(self, words: Words, page: int, row: Callable[[str], R | None]) -> Page[R]:
        found = self._matches[words] if words else self.in_order
        return page_of(found, len(self), page, self._page_size, lambda entry: row(entry.key))

    def _count(self, entry: Entry, more: int) -> None:
        for counts, name in ((self.kinds, entry.kind), (self.teams, entry.team)):
            if name is not None:
                counts[name] += more
                if not counts[name]:
                    del counts[name]

    def _lists_for(self, entry: Entry) -> list[list[Entry]]:
        matching = [entries for words, entries in self._matches.items() if entry.text.has(words)]
        return [self.in_order, *matching]
