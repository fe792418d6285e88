"""The archive and the storageState reader, on files that cannot be trusted."""

import gzip
import json
import os

import pytest

from simlease.contract.errors import SimleaseError
from simlease.drivers.web import baseline_archive as archive
from simlease.drivers.web import baseline_storage_state

COOKIE = {"name": "a", "value": "hunter2", "domain": "a.test"}


def packed(*files, data=b"", version=1):
    listed = [{"path": path, "size": size} for path, size in files]
    listing = json.dumps({"browser": "1", "cookies": [], "files": listed}).encode()
    return b"simlease browser baseline %d\n" % version + gzip.compress(listing + b"\n" + data)


BAD_ARCHIVES = {
    "newer": (packed(version=2), "has format 2, and this worker reads only 1"),
    "other": (b"PK\3\4", "does not begin as"),
    "parent": (packed(("IndexedDB/../../../out", 0)), "no part of a browser's storage"),
    "settings": (packed(("Preferences", 0)), "no part of a browser's storage"),
    "twice": (packed(("IndexedDB/a", 0), ("IndexedDB/a/b", 0)), "a name twice"),
    "huge": (packed(("IndexedDB/a", 2 << 30)), "at most 1 GiB"),
    "many": (packed(*((f"IndexedDB/{n}", 0) for n in range(20_001))), "20,000 files"),
    "short": (packed(("IndexedDB/a", 5), data=b"abc"), "shorter"),
    "long": (packed(data=b"abc"), "more bytes"),
    "cut": (packed()[:-4], "damaged"),
}


@pytest.mark.parametrize("name", BAD_ARCHIVES)
def test_a_bad_archive_is_refused_with_the_cause(tmp_path, name):
    data, words = BAD_ARCHIVES[name]
    (tmp_path / "archive").write_bytes(data)
    with pytest.raises(SimleaseError, match=words):
        archive.unpack(tmp_path / "archive", tmp_path / "profile" / "Default")
    assert set(os.listdir(tmp_path)) <= {"archive", "profile"}


def test_no_link_out_of_the_profile_is_followed(tmp_path):
    outside, profile = tmp_path / "outside", tmp_path / "Default"
    for folder in (outside, profile):
        (folder / "IndexedDB").mkdir(parents=True)
        (folder / "IndexedDB" / "own").write_text("x")
    (profile / "History").touch()
    (profile / "Local Storage").symlink_to(outside)
    (profile / "IndexedDB" / "folder").symlink_to(outside)
    (profile / "IndexedDB" / "file").symlink_to(outside / "IndexedDB" / "own")
    os.mkfifo(profile / "IndexedDB" / "pipe")
    (tmp_path / "Linked").symlink_to(outside)
    assert archive.storage_files(tmp_path, "Default") == [archive.File("IndexedDB/own", 1)]
    assert archive.storage_files(tmp_path, "Linked") == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_storage_state_reads_the_same_in_each_encoding(tmp_path, encoding):
    origin = {"origin": "https://a.test/", "localStorage": [{"name": "n", "value": "Zoë"}]}
    cookie = COOKIE | {"expires": -1, "sameSite": "None"}  # As Firefox reports a plain cookie.
    text = json.dumps({"cookies": [cookie], "origins": [origin]}, indent=2, ensure_ascii=False)
    (tmp_path / "state").write_text(text, encoding=encoding, newline="\r\n")
    cookies, (origin,) = baseline_storage_state.read(tmp_path / "state")
    assert cookies == [archive.Cookie(**COOKIE, path="/")]
    assert (origin.origin, origin.local_storage[0].value) == ("https://a.test", "Zoë")


@pytest.mark.parametrize(
    ("tree", "words"),
    [
        ({"name": "my-app"}, "neither `cookies` nor `origins`"),
        ([COOKIE | {"expires": 1.8e12}], r"cookies\[0\].expires"),
        ([COOKIE | {"domain": ""}], "'a' has no domain"),
        ({"origins": [{"origin": "file:///etc"}]}, "not http"),
        (
            {"origins": [{"origin": "http://a.test", "opfs": [1]}]},
            "'opfs', which a baseline cannot",
        ),
        ({"cookies": [], "credentials": ["hunter2"]}, "'credentials', which a baseline cannot"),
    ],
)
def test_what_cannot_be_imported_is_refused_and_not_dropped(tmp_path, tree, words):
    (tmp_path / "state").write_text(json.dumps(tree))
    with pytest.raises(SimleaseError, match=words) as refused:
        baseline_storage_state.read(tmp_path / "state")
    assert (refused.value.code, "hunter2" in str(refused.value)) == ("BAD_REQUEST", False)
