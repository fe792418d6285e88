"""A browser's baseline, which may come from another worker."""

import gzip
import shutil

from fuzz.harness import Target, scratch

from simlease.contract.errors import SimleaseError
from simlease.drivers.web import baseline_archive

TITLE = b"simlease browser baseline "


def check(data):
    # Compressing it here lets a mutation reach the listing, and not just break the checksum.
    archive = data if data.startswith(TITLE) else TITLE + b"1\n" + gzip.compress(data, 1)
    root = scratch() / "baseline"
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir()
    (root / "archive").write_bytes(archive)
    profile = root / "a" / "b" / "Default"
    try:
        contents = baseline_archive.unpack(root / "archive", profile)
    except SimleaseError:
        contents = None
    written = {path for path in root.rglob("*") if path.is_file()} - {root / "archive"}
    assert all(profile in path.parents for path in written)
    if contents:
        listed = sorted(contents.files, key=lambda file: file.path)
        assert baseline_archive.storage_files(profile.parent, "Default") == listed
        assert len(written) == len(listed)


SEED = (
    b'{"browser":"1.0","cookies":[{"name":"a","value":"b","domain":"c","path":"/"}],"files":'
    b'[{"path":"IndexedDB/a/b","size":2},{"path":"Local Storage/leveldb/1.log","size":1}]}\nabc'
)
TARGET = Target(
    check,
    covers=["drivers.web.baseline_archive:unpack"],
    seeds=[SEED, TITLE + b"1\n" + gzip.compress(SEED, mtime=0), TITLE + b"2\n"],
    words=["../", "/", "./", "\\u0000", "WebStorage/1/IndexedDB/", "LocalStorage", "-1", "9" * 12],
)
