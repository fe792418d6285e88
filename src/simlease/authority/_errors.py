"""The errors of `simlease.authority`, with a type for each cause."""


class AuthorityError(Exception):
    """`str(error)` names the cause, `hint` the fix, and `code` is stable."""

    code = "AUTHORITY_ERROR"

    def __init__(self, message: str, *, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint


class AuthorityLost(AuthorityError):
    """The write or read is not acknowledged. A write may have been stored all the same."""

    code = "AUTHORITY_LOST"


class BacklogFull(AuthorityError):
    """Too many writes are waiting for the store."""

    code = "BACKLOG_FULL"


class ClaimRejected(AuthorityError):
    """Another holder has the claim, or took it first."""

    code = "CLAIM_REJECTED"


class Superseded(AuthorityError):
    """The record no longer names this holder."""

    code = "SUPERSEDED"


class StorageError(AuthorityError):
    """The store could not be read or written."""

    code = "STORAGE_ERROR"


class DiskFull(StorageError):
    """There is no room for the write. What was acknowledged is intact."""

    code = "DISK_FULL"


class DatabaseDamaged(StorageError):
    """The file is not what was stored: overwritten, cut short, removed or rolled back."""

    code = "DATABASE_DAMAGED"


class DatabaseTooNew(StorageError):
    """A newer version of the program wrote the file. It was not changed."""

    code = "DATABASE_TOO_NEW"


class DatabaseBusy(StorageError):
    """Another process keeps SQLite's lock."""

    code = "DATABASE_BUSY"


class StoreUnavailable(StorageError):
    """A shared store could not be reached, or refused. A write may have been applied."""

    code = "STORE_UNAVAILABLE"


class StoreUnsafe(StorageError):
    """A shared store does not honour conditional writes."""

    code = "STORE_UNSAFE"


class StoreDamaged(StorageError):
    """Something that a cell stored is missing or changed."""

    code = "STORE_DAMAGED"


class StoreTooNew(StorageError):
    """A newer version of this library wrote to the store."""

    code = "STORE_TOO_NEW"


class BadStoreUrl(StorageError):
    """The URL names no store that can be opened."""

    code = "BAD_STORE_URL"


class GateMisuse(RuntimeError):
    """A bug in the caller: a false proof, or a write answered twice or never."""
