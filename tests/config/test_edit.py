import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from simlease.config.edit import set_key
from simlease.config.load import load_settings
from simlease.config.view import get
from simlease.contract.errors import SimleaseError

SAMPLE = """# Café
[lease]
maxTtlMs = "1h"  # why

[pools.Board]
devices = ["b1"]
reset = '''
off
on'''
"""


@pytest.mark.parametrize(
    ("bom", "encoding", "line_end"),
    [
        ("", "utf-8", "\n"),
        ("\ufeff", "utf-8", "\r\n"),
        ("\ufeff", "utf-16-le", "\r\n"),
        ("", "cp1252", "\n"),
    ],
)
def test_only_the_value_changes(home, file, bom, encoding, line_end):
    def saved(text):
        return (bom + text.replace("\n", line_end)).encode(encoding)

    file.write_bytes(saved(SAMPLE))
    assert set_key(home, "lease.maxTtlMs", "2h") == 7_200_000
    assert file.read_bytes() == saved(SAMPLE.replace("1h", "2h"))
    assert file.stat().st_mode & 0o777 == 0o600


def test_a_missing_home_is_made_private(tmp_path):
    home = tmp_path / "new"
    assert set_key(str(home), "web.enabled", "false") is False
    assert home.stat().st_mode & 0o777 == 0o700
    assert (home / "config.toml").read_text() == "[web]\nenabled = false\n"


@pytest.mark.parametrize(
    ("key", "text", "words"),
    [
        ("lease.maxTtl", "1h", "Did you mean lease.maxTtlMs?"),
        ("lease.maxTtlMs", "soon", '"soon"'),
        ("lease.defaultTtlMs", "2h", "lease.maxTtlMs (1h)"),
        ("lease", "{ maxTtl = 5 }", "lease.maxTtl is not a key"),
        ("http.port", "1\nversion = 2", "http.port cannot be"),
        ("update.check", "false", "simlock's"),
        ("version", "2", "version is 2"),
        ("pools.board.rest", "x", "pools.Board.reset?"),
        ("pools.board.create", "x", "both devices and create"),
        ("pools.board.devices", "b1,b2", "Write a list"),
        ("pools.board.devices", '["b1", null]', "cannot be null"),
        ("pools.web.reset", "x", "another name"),
        ("drivers.farm.x", "[" * 40 + "]" * 40, "too deeply"),
        pytest.param("pools.board.stop", "x" * 2**20, "1 MiB", id="too-long"),
    ],
)
def test_a_refusal_changes_nothing(home, file, key, text, words):
    file.write_text(SAMPLE)
    with pytest.raises(SimleaseError) as caught:
        set_key(home, key, text)
    assert caught.value.code == "USAGE"
    assert words in str(caught.value)
    assert file.read_text() == SAMPLE


@pytest.mark.parametrize("content", ["[lease", "version = 2"])
def test_a_file_that_is_not_understood_is_left_alone(home, file, content):
    file.write_text(content)
    with pytest.raises(SimleaseError) as caught:
        set_key(home, "http.port", "1")
    assert (caught.value.code, file.read_text()) == ("BAD_CONFIG", content)


def test_several_faults_can_be_repaired_one_at_a_time(home, file):
    file.write_text('http.port = -1\nidle = 5\n[pools.a]\ndevices = ["a"]\nrest = "x"\n')
    with pytest.raises(SimleaseError, match=r"http\.port cannot be -1"):
        set_key(home, "http.port", "-1")
    set_key(home, "http.port", "1")
    set_key(home, "pools.a.rest", "null")
    set_key(home, "idle.deleteAfterMs", "0")
    loaded, warnings = load_settings(home)
    assert (loaded.http.port, loaded.idle.delete_after_ms, warnings) == (1, 0, [])


def test_a_pool_can_be_built_key_by_key(home):
    set_key(home, "pools.vm.reset", "true")
    set_key(home, "pools.VM.create", '"./my vm" new')
    assert set_key(home, "pools.vm.env.API_KEY", "hunter2") == "[redacted]"
    set_key(home, 'pools.vm.tools."a.b"', '["ssh", "-T"]')
    set_key(home, "pools.vm.osVersion", "18.10")
    set_key(home, "pools.vm.max", "2")
    vm = load_settings(home)[0].pools["vm"]
    assert (vm.reset, vm.create, vm.max, vm.os_version) == ("true", '"./my vm" new', 2, "18.10")
    assert (vm.env, vm.tools) == ({"API_KEY": "hunter2"}, {"a.b": ("ssh", "-T")})


@pytest.mark.parametrize(
    "content",
    [
        'pools.a.devices = ["a"]\nhttp.port = 1',
        'pools = { a = { devices = ["a"] } }\nhttp = { port = 1 }',
        '[pools]\na.devices = ["a"]\nb.devices = ["b"]\n[http]\nport = 1',
        '[pools.a]\ndevices = ["a"]\ntools.x = ["x"]\n[http]\nport = 1\n[pools.b]\ndevices = ["b"]',
        '[pools.a]\ndevices = ["a"]\n[http]\nport = 1\n[pools.a.tools]\nx = ["x"]',
    ],
)
def test_every_way_of_laying_out_tables_can_be_edited(home, file, content):
    file.write_text(content)
    changes = {
        "pools.a.env.X": ("1", "1"),
        "pools.a.reset": ("r", "r"),
        "pools.a.tools.y": ('["y"]', ["y"]),
        "pools.c.devices": ('["c"]', ["c"]),
        "warmPool.quarantine.maxRetries": ("9", 9),
        "warmPool.enabled": ("false", False),
        "version": ("1", 1),
        "http.port": ("null", None),
    }
    for key, (text, _) in changes.items():
        set_key(home, key, text)
    assert {key: get(home, key) for key in changes} == {k: v for k, (_, v) in changes.items()}
    assert get(home, "pools.a.devices") == ["a"]


def test_a_list_of_tables_is_taken_as_json(home):
    [target] = set_key(home, "warmPool.targets", '[{"platform": "web", "count": 2, "model": null}]')
    assert (target["platform"], target["count"]) == ("web", 2)


def test_writers_that_race_lose_no_key(home):
    set_key(home, "pools.a.devices", '["a"]')
    names = [f"V{n}" for n in range(16)]
    with ThreadPoolExecutor(8) as writers:
        list(writers.map(lambda name: set_key(home, f"pools.a.env.{name}", "1"), names))
    assert set(get(home, "pools.a.env")) == set(names)


def test_a_linked_file_stays_linked(home, file):
    target = file.with_name("dotfile")
    target.write_text("")
    file.symlink_to(target)
    set_key(home, "http.port", "1")
    assert file.is_symlink()
    assert "port = 1" in target.read_text()


def test_a_write_that_fails_keeps_the_old_file(home, file, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    file.write_text(SAMPLE)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(SimleaseError, match="No space left"):
        set_key(home, "http.port", "1")
    assert file.read_text() == SAMPLE
    assert sorted(os.listdir(home)) == [".config.lock", "config.toml"]
