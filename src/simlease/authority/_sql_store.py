"""What the SQLite and PostgreSQL stores share: a table of keys, values and random versions."""

import os
from abc import ABC, abstractmethod
from typing import Any

from ._errors import StoreUnavailable
from ._store import Applied, Rejected, Unknown, Versioned


class SqlStore(ABC):
    """In a statement, `{table}` stands for the table and `?` for an argument."""

    _INSERT_OR_REPLACE: str
    _INSERT_IF_ABSENT: str

    async def get(self, key: str) -> Versioned | None:
        rows = await self._fetch("SELECT value, version FROM {table} WHERE key = ?", key)
        return Versioned(*rows[0]) if rows else None

    async def put(self, key: str, value: bytes) -> None:
        await self._write(self._INSERT_OR_REPLACE, key, value, os.urandom(8).hex())

    async def swap(
        self, key: str, value: bytes, version: str | None
    ) -> Applied[str] | Rejected | Unknown:
        new = os.urandom(8).hex()
        try:
            if version is None:
                changed = await self._write(self._INSERT_IF_ABSENT, key, value, new)
            else:
                sql = "UPDATE {table} SET value = ?, version = ? WHERE key = ? AND version = ?"
                changed = await self._write(sql, value, new, key, version)
        except StoreUnavailable as error:
            return Unknown(str(error))
        return Applied(new) if changed else Rejected()

    async def keys(self, prefix: str) -> list[str]:
        sql = "SELECT key FROM {table} WHERE key >= ? AND key < ? ORDER BY key"
        after = prefix[:-1] + "0"  # The character after the slash.
        return [row[0] for row in await self._fetch(sql, prefix, after)]

    @abstractmethod
    async def _fetch(self, sql: str, *arguments: object) -> list[Any]: ...

    @abstractmethod
    async def _write(self, sql: str, *arguments: object) -> bool:
        """Returns whether a row was changed."""
