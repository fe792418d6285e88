"""The database's migrations. Version N is the first N of them; a released one never changes."""

MIGRATIONS = (
    """
    CREATE TABLE records (
        kind TEXT NOT NULL,
        key TEXT NOT NULL,
        value BLOB NOT NULL,  -- JSON
        expires INTEGER,      -- A reading of the listening clock.
        PRIMARY KEY (kind, key)
    ) WITHOUT ROWID;
    CREATE INDEX records_by_expiry ON records (expires) WHERE expires IS NOT NULL;

    CREATE TABLE events (
        seq INTEGER PRIMARY KEY,
        timestamp INTEGER NOT NULL,
        name TEXT NOT NULL,
        value BLOB NOT NULL  -- JSON
    );
    CREATE INDEX events_by_time ON events (timestamp);

    CREATE TABLE counters (listening_ms INTEGER NOT NULL, last_seq INTEGER NOT NULL);
    INSERT INTO counters VALUES (0, 0);
    """,
)
