"""What a simulator keeps in its folder, and the absolute paths by which it finds that again.

A boot stores the simulator's own folder in every place that has none yet, and then writes
through every place. So a clone that still names another simulator writes into that one.
"""

import json
import os
import plistlib
import zlib

_PLIST = "Library/Preferences/com.apple.paths.plist"
_JSON = "Library/Caches/paths.json"
_TEXT = "Library/Containers.txt"
_DATABASE = "Library/FrontBoard/applicationState.db"
_LINK = "Media/Current"
_LOGS = "Library/Logs"
_LAUNCH_SERVICES = "var/db/lsd/com.apple.LaunchServices-5019-v2.csstore"
_CONTENTS = "Library/contents.json"


def log_folder(udid):
    return os.path.join(os.environ["HOME"], "Library/Logs/CoreSimulator", udid)


def boot(data, udid):
    """Returns False if a folder that the simulator names is gone."""
    os.makedirs(log_folder(udid), exist_ok=True)
    escaped = json.dumps(data).replace("/", "\\/").encode()
    folders = {
        "plist": _preferences(data),
        "json": json.loads(_stored(data, _JSON, escaped)),
        "text": _stored(data, _TEXT, data.encode()).decode(),
        # No swap of bytes finds the path in this one.
        "lsd": zlib.decompress(_stored(data, _LAUNCH_SERVICES, _pack(data))).decode(),
        "wal": _in_database(data),
        "link": _linked(data, _LINK, data),
        "log": _linked(data, _LOGS, log_folder(udid)),
    }
    if not all(map(os.path.isdir, folders.values())):
        return False
    for place, folder in folders.items():
        _write(os.path.join(folder, f"last-boot.{place}"), udid.encode())
    return True


def clone(source, target):
    """simctl puts the clone's folder in some files, and leaves the rest."""
    import shutil

    shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    if _read(os.path.join(target, _TEXT)) == source.encode():
        _write(os.path.join(target, _TEXT), target.encode())


def defaults(data, changes=None):
    path = os.path.join(_preferences(data), "Library/Preferences/defaults.json")
    found = json.loads(_read(path) or "{}")
    if changes:
        _write(path, json.dumps(found | changes).encode())
    return found


def save_contents(data, device):
    if os.path.isdir(data):
        contents = {key: device[key] for key in ("apps", "migrated")}
        _write(os.path.join(data, _CONTENTS), json.dumps(contents).encode())


def contents(data):
    return json.loads(_read(os.path.join(data, _CONTENTS)) or "{}")


def _pack(data):
    return zlib.compress(data.encode(), 9)


def _preferences(data):
    own = plistlib.dumps({"home": data}, fmt=plistlib.FMT_BINARY)
    return plistlib.loads(_stored(data, _PLIST, own))["home"]


def _in_database(data):
    """The row is left in the write-ahead log, whose checksums a swap of bytes would break."""
    import sqlite3

    path = os.path.join(data, _DATABASE)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    is_new = not os.path.exists(path)
    database = sqlite3.connect(path, isolation_level=None)
    database.executescript("PRAGMA synchronous=OFF; PRAGMA journal_mode=WAL")
    if is_new:
        database.execute("CREATE TABLE state (home)")
        database.execute("INSERT INTO state VALUES (?)", [data])
    [(folder,)] = database.execute("SELECT home FROM state")
    files = {name: _read(name) for name in (path, f"{path}-wal")}
    database.close()
    for name, content in files.items():
        _write(name, content or b"")
    return folder


def _linked(data, name, target):
    if not os.path.islink(path := os.path.join(data, name)):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.symlink(target, path)
    return os.readlink(path)


def _stored(data, name, own):
    if (found := _read(path := os.path.join(data, name))) is None:
        _write(path, own)
    return found or own


def _read(path):
    try:
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return None


def _write(path, content):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(content)
