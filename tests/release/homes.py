"""Saves homes and shared stores as text files, and puts them back for a test.

Nothing here goes through simlease, so a change in how it stores things cannot change a fixture.
"""

import contextlib
import json
import re
import sqlite3
import subprocess
import time
from urllib.parse import parse_qsl, urlsplit

from release.surface import RELEASE
from support.stores import POSTGRES

STATE = RELEASE / "state"
RECORDED_BOOT = "00000000-0000-0000-0000-000000000001"
"""The boot id under which the fixtures were recorded, so that no pid in them is ever trusted."""

_DATABASE = "simlease.db"
_NOT_SAVED = re.compile(r"simlease\.db.*|daemon\.(log|sock|start)|.*\.(lock|log)")


def save_home(home, folder, placeholders):
    """`placeholders` maps a name to the text of config.toml that differs from run to run."""
    folder.mkdir(parents=True)
    (folder / f"{_DATABASE}.sql").write_text(_dump_sqlite(home / _DATABASE))
    files = {}
    for path in sorted(home.rglob("*")):
        if path.is_dir():
            files[f"{path.relative_to(home)}/"] = None
        elif path.name != "config.toml" and not _NOT_SAVED.fullmatch(path.name):
            files[str(path.relative_to(home))] = path.read_text()
    write_json(folder / "files.json", files)
    config = (home / "config.toml").read_text()
    for name, text in placeholders.items():
        config = config.replace(text, f"@{name}@")
    (folder / "config.toml").write_text(config)


def restore_home(folder, home, **placeholders):
    config = (folder / "config.toml").read_text()
    for name, text in placeholders.items():
        config = config.replace(f"@{name}@", text)
    (home / "config.toml").write_text(config)
    for name, text in json.loads((folder / "files.json").read_text()).items():
        if text is None:
            (home / name).mkdir(mode=0o700)
        else:
            (home / name).touch(mode=0o600)
            (home / name).write_text(text)
    # Events are pruned by this column, so they would vanish as the fixture grows older.
    make_recent = f"UPDATE events SET timestamp = {round(time.time() * 1000)};"
    _load_sqlite(home / _DATABASE, (folder / f"{_DATABASE}.sql").read_text() + make_recent)


def save_store(kind, url, name, folder):
    if kind == "sqlite":
        (folder / "store.sql").write_text(_dump_sqlite(urlsplit(url).path))
    elif kind == "postgres":
        dump = _postgres("pg_dump", url, "--inserts", "--no-owner", f"--table={name}.*")
        statements = re.findall(r"^(?:CREATE|INSERT|ALTER) .*?;\n", dump, re.DOTALL | re.MULTILINE)
        (folder / "store.sql").write_text("".join(statements).replace(f"{name}.", ""))
    else:
        bucket = _bucket(url)
        keys = [entry["path"] for entry in bucket.list().collect()]
        objects = {key: bytes(bucket.get(key).bytes()).decode("latin-1") for key in keys}
        write_json(folder / "store.json", objects)


def restore_store(kind, url, name, folder):
    if kind == "sqlite":
        _load_sqlite(urlsplit(url).path, (folder / "store.sql").read_text())
    elif kind == "postgres":
        script = ["-c", f"SET search_path = {name}", "-f", folder / "store.sql"]
        _postgres("psql", url, "-X", "-v", "ON_ERROR_STOP=1", *script)
    else:
        bucket = _bucket(url)
        for key, text in json.loads((folder / "store.json").read_text()).items():
            bucket.put(key, text.encode("latin-1"))


def write_json(path, value):
    """Each entry of the top level gets one line."""
    lines = [f"{json.dumps(name)}: {json.dumps(each)}" for name, each in value.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _dump_sqlite(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        pragmas = [
            f"PRAGMA {name} = {database.execute(f'PRAGMA {name}').fetchone()[0]};"
            for name in (
                "page_size",
                "auto_vacuum",
                "application_id",
                "user_version",
                "journal_mode",
            )
        ]
        lines = [re.sub(r"X'(\w+)'", _readable_blob, line) for line in database.iterdump()]
    return "\n".join([*pragmas, *lines, ""])


def _readable_blob(match):
    text = bytes.fromhex(match[1]).decode("latin-1")
    is_plain = text.isascii() and text.isprintable() and "'" not in text
    return f"CAST('{text}' AS BLOB)" if is_plain else match[0]


def _load_sqlite(path, script):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def _postgres(program, url, *args):
    argv = [POSTGRES / program, *args, url.partition("?")[0]]
    return subprocess.check_output(argv, env={}, text=True, timeout=60)


def _bucket(url):
    from obstore.store import from_url

    address, _, query = url.partition("?")
    return from_url(address, config=dict(parse_qsl(query)), client_options={"allow_http": True})
