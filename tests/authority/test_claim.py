import asyncio
import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys

import pytest
from support.waiting import eventually

from simlease.authority import (
    AuthorityLost,
    ClaimRejected,
    DatabaseDamaged,
    DatabaseTooNew,
    DiskFull,
    LocalClaim,
    Released,
    StorageError,
    Superseded,
    check_database,
    read_claim,
)

NOTES = "CREATE TABLE notes (text TEXT UNIQUE)"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "odd ?#% näme" / "state.db"


def take(path, migrations=(NOTES,), **options):
    return LocalClaim.take(path, migrations=migrations, **options)


def note(text):
    return [("INSERT INTO notes VALUES (?)", (text,))]


def sql(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


async def lapse(claim, path):
    claim.stop_renewing()
    await claim.gate.settled()
    await eventually(lambda: not read_claim(path).is_valid())


async def fill(path, rows=200):
    async with await take(path) as claim:
        await asyncio.gather(*(claim.gate.submit(note(f"{n:0500}")) for n in range(rows)))


def crash_after(path, program):
    """Run `program` in a holder that then dies without closing anything."""
    source = (
        "import asyncio, os, sys\nfrom simlease.authority import *\nasync def main():\n"
        f" claim = await LocalClaim.take(sys.argv[1], migrations=[{NOTES!r}], ttl_ms=600_000)\n"
        + "".join(f" {line}\n" for line in program)
        + " sys.stdout.flush(); os._exit(0)\nasyncio.run(main())"
    )
    return subprocess.check_output([sys.executable, "-c", source, path], text=True, timeout=60)


async def test_a_successor_finds_what_was_acknowledged(path):
    assert read_claim(path) is None
    first = await take(path)
    await first.gate.submit(note("a"))
    assert isinstance(await first.release(), Released)
    async with await take(path) as second:
        assert (first.epoch, first.predecessor) == (1, None)
        assert (second.epoch, second.predecessor.released) == (2, True)
        assert second.read("SELECT * FROM notes") == [("a",)]
    assert path.stat().st_mode & 0o777 == 0o600


async def test_of_many_racing_takers_one_wins(path):
    results = await asyncio.gather(*(take(path) for _ in range(8)), return_exceptions=True)
    [winner] = [result for result in results if not isinstance(result, ClaimRejected)]
    await winner.release()
    left = ["state.db", "state.db-reserve", "state.db-wal", "state.db-witness"]
    assert sorted(os.listdir(path.parent)) == left


async def test_a_take_that_watched_an_older_epoch_is_rejected(path):
    await fill(path, 1)
    with pytest.raises(ClaimRejected):
        await take(path, after_epoch=0)


async def test_a_crashed_holder_is_replaced_at_once_and_loses_nothing(path):
    crash_after(path, [f"await claim.gate.submit({note('a')})"])
    async with await take(path) as claim:
        assert not claim.predecessor.released
        assert claim.read("SELECT * FROM notes") == [("a",)]


async def test_a_holder_whose_pid_is_now_another_process_is_replaced_at_once(path):
    crash_after(path, [])
    sql(path, f"UPDATE authority_claim SET pid = {os.getpid()}")
    async with await take(path) as claim:
        assert claim.epoch == 2


async def test_an_expired_claim_is_rearmed(path):
    async with await take(path, ttl_ms=500) as claim:
        sql(path, "UPDATE authority_claim SET expires_ms = 0")
        await eventually(lambda: read_claim(path).is_valid())
        await claim.gate.submit(note("a"))
        assert read_claim(path).epoch == 1


async def test_an_expired_holder_carries_on_until_somebody_takes_over(path):
    async with await take(path, ttl_ms=50) as old:
        await lapse(old, path)
        await old.gate.submit(note("a"))
        async with await take(path) as new:
            with pytest.raises(AuthorityLost):
                await old.gate.settled()
            assert isinstance((await old.release()).cause, Superseded)
            await new.gate.submit(note("b"))
            assert new.read("SELECT * FROM notes") == [("a",), ("b",)]


@pytest.mark.parametrize("field", ["epoch", "server_id", "token_hash", "pid", "started"])
async def test_a_write_is_refused_when_any_part_of_the_identity_differs(path, field):
    async with await take(path) as claim:
        sql(path, f"UPDATE authority_claim SET {field} = 7")
        with pytest.raises(AuthorityLost, match="no longer names"):
            await claim.gate.submit(note("a"))
    assert sql(path, "SELECT * FROM notes") == []
    assert not read_claim(path).released


async def test_the_stamp_goes_into_every_commit_renewal_and_release(path):
    reading = "commit"

    def stamp():
        asyncio.get_running_loop()
        return [("INSERT OR IGNORE INTO notes VALUES (?)", (reading,))]

    async with await take(path, stamp=stamp, ttl_ms=500) as claim:
        await claim.gate.submit(())
        assert claim.read("SELECT * FROM notes") == [("commit",)]
        reading = "renewal"
        await eventually(lambda: ("renewal",) in claim.read("SELECT * FROM notes"))
        claim.stop_renewing()
        reading = "release"
    assert ("release",) in sql(path, "SELECT * FROM notes")


async def test_only_new_migrations_run_and_only_for_the_winner(path):
    second = """CREATE TABLE log (text); -- a comment; with a semicolon
        CREATE TRIGGER copy AFTER INSERT ON notes BEGIN INSERT INTO log VALUES ('a;b'); END;"""
    async with await take(path):
        with pytest.raises(ClaimRejected):
            await take(path, [NOTES, second])
        assert sql(path, "PRAGMA user_version") == [(1,)]
    async with await take(path, [NOTES, second]) as claim:
        await claim.gate.submit(note("a"))
        assert claim.read("SELECT * FROM log") == [("a;b",)]


@pytest.mark.parametrize("fault", ["nonsense", "COMMIT"])
async def test_a_failed_migration_changes_nothing(path, fault):
    await fill(path, 1)
    with pytest.raises(StorageError):
        await take(path, [NOTES, "DELETE FROM notes", f"DROP TABLE notes; {fault}"])
    async with await take(path) as claim:
        assert (claim.epoch, claim.read("SELECT count(*) FROM notes")) == (2, [(1,)])


@pytest.mark.parametrize(
    "change", ["PRAGMA user_version = 2", "UPDATE authority_claim SET format = 2"]
)
async def test_a_newer_database_is_refused_untouched(path, change):
    await fill(path, 1)
    sql(path, change)
    before = path.read_bytes()
    with pytest.raises(DatabaseTooNew, match="is 2, and this one knows 1"):
        await take(path)
    assert path.read_bytes() == before


def overwrite(path, offset):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(b"\xa5" * 4096)


def foreign(path):
    path.unlink()
    sql(path, "CREATE TABLE other (x)")


DAMAGE = {
    "garbage": lambda path: path.write_bytes(b"not a database" * 999),
    "emptied": lambda path: os.truncate(path, 0),
    "halved": lambda path: os.truncate(path, path.stat().st_size // 2),
    "deleted": os.unlink,
    "bad header": lambda path: overwrite(path, 0),
    "bad page": lambda path: overwrite(path, 2 * 4096),
    "another program's": foreign,
    "no claim row": lambda path: sql(path, "DELETE FROM authority_claim"),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
async def test_a_damaged_database_is_refused_and_the_hint_mends_it(path, damage):
    await fill(path)
    damage(path)
    before = path.exists() and path.read_bytes()
    with pytest.raises(DatabaseDamaged) as error:
        await take(path)
    assert (path.exists() and path.read_bytes()) == before
    assert f"Move {path} and {path}-* away" in error.value.hint
    for file in path.parent.glob("state.db*"):
        file.unlink()
    await fill(path, 1)


@pytest.mark.parametrize("half", ["", "-wal"])
async def test_losing_either_half_after_a_crash_is_not_taken_for_an_empty_state(path, half):
    crash_after(path, [f"await claim.gate.submit({note('a')})"])
    os.unlink(f"{path}{half}")
    with pytest.raises(DatabaseDamaged):
        await take(path)


async def test_a_backup_is_accepted_once_the_side_files_are_gone(path, tmp_path):
    await fill(path, 1)
    sql(path, f"VACUUM INTO '{tmp_path}/backup'")
    await fill(path, 0)
    shutil.copy(tmp_path / "backup", path)
    with pytest.raises(DatabaseDamaged, match="older"):
        await take(path)
    os.unlink(f"{path}-witness")
    async with await take(path) as claim:
        assert claim.read("SELECT count(*) FROM notes") == [(1,)]


async def test_damage_in_a_large_database_is_raised_by_the_read_that_meets_it(path):
    await fill(path, 4000)
    check_database(path)
    overwrite(path, 2 * 4096)
    with pytest.raises(DatabaseDamaged):
        check_database(path)
    async with await take(path) as claim:
        with pytest.raises(DatabaseDamaged):
            claim.read("SELECT rowid, text FROM notes NOT INDEXED")
        assert isinstance(claim.gate.ending.cause, DatabaseDamaged)


async def test_a_write_to_a_database_that_was_removed_is_not_acknowledged(path):
    async with await take(path) as claim:
        shutil.rmtree(path.parent)
        with pytest.raises(AuthorityLost, match="removed"):
            await claim.gate.submit(note("a"))


async def test_a_full_database_ends_authority_and_keeps_what_was_acknowledged(path):
    async with await take(path) as claim:
        await claim.gate.submit([*note("kept"), ("PRAGMA max_page_count = 8", ())])
        with pytest.raises(AuthorityLost, match="is full"):
            await claim.gate.submit([*note("half"), *note("x" * 3_000_000)])
        assert isinstance(claim.gate.ending.cause, DiskFull)
        assert f"The largest file in its folder is {path}-wal" in claim.gate.ending.cause.hint
    assert sql(path, "SELECT * FROM notes") == [("kept",)]


async def test_an_unexpected_failure_of_a_renewal_ends_authority(path, monkeypatch):
    async with await LocalClaim.take(path, ttl_ms=50) as claim:
        monkeypatch.setattr(claim.gate, "submit", lambda _: 1 / 0)
        await eventually(lambda: claim.gate.ending, timeout=5)
        assert isinstance(claim.gate.ending.cause, ZeroDivisionError)


async def test_a_clean_stop_leaves_everything_in_the_database_file_itself(path, tmp_path):
    await fill(path, 3)
    shutil.copy(path, tmp_path / "copy")
    assert sql(tmp_path / "copy", "SELECT count(*) FROM notes") == [(3,)]


async def test_a_write_that_the_system_refuses_ends_authority_and_harms_nothing(path):
    printed = crash_after(
        path,
        [
            f"await claim.gate.submit({note('kept')})",
            "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (99_000, 99_000))",
            "claim.gate.submit([('INSERT INTO notes VALUES (zeroblob(200000))', ())])",
            "print((await claim.gate.ended()).cause.hint)",
        ],
    )
    assert "disk has room" in printed
    async with await take(path) as claim:
        assert claim.read("SELECT * FROM notes") == [("kept",)]


@pytest.mark.parametrize("value", ["kept", "\ud800", 2**64, object()])
async def test_a_statement_that_fails_ends_authority_and_stores_none_of_its_write(path, value):
    async with await take(path) as claim:
        await claim.gate.submit(note("kept"))
        claim.gate.submit([*note("half"), *note(value)])
        assert isinstance((await claim.gate.ended()).cause, StorageError)
    assert sql(path, "SELECT * FROM notes") == [("kept",)]


async def test_reading_cannot_write_past_the_gate(path):
    async with await take(path) as claim:
        with pytest.raises(StorageError):
            claim.read("INSERT INTO notes VALUES ('a')")
        assert claim.read("SELECT * FROM notes") == []


async def test_commits_are_synced_to_a_write_ahead_log(path):
    async with await take(path) as claim:
        await claim.gate.submit([("INSERT INTO notes SELECT * FROM pragma_synchronous", ())])
        assert claim.read("SELECT * FROM notes, pragma_journal_mode") == [("2", "wal")]
