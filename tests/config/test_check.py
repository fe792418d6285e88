"""`config check` fails on what would be refused, be ignored or never match."""

import json
import re
from pathlib import Path

import pytest

from simlease.cli.main import main
from simlease.config.load import load_settings

BOARD = '[pools.board]\ndevices = ["b1", "b2"]\n'


def warm(fields, rest=BOARD):
    return f"warmPool.targets = [{{ {fields} }}]\n{rest}"


@pytest.fixture
def check(file, home, monkeypatch, capfd):
    """Returns the exit code and the errors."""
    monkeypatch.setenv("SIMLEASE_HOME", home)

    def check(text, *flags):
        path = file.parent / "gateway" / file.name if flags else file
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        code = main([*flags, "config", "check"], serve=None, serve_mcp=None)
        errors = [json.loads(line)["error"] for line in capfd.readouterr().err.splitlines()]
        for error in errors:
            assert (error["code"], error["file"]) == ("BAD_CONFIG", str(path))
            assert error["message"].startswith(f"{path}: {error.get('key', '')}")
            assert error["hint"]
        return code, [error.get("key") for error in errors]

    return check


LOADS_BUT_FAILS_THE_CHECK = [
    ('lease.defaultTTL = "1m"', "lease.defaultTTL"),
    ("lease.endWaitMs = 5", "lease.endWaitMs"),
    ("teams.ci.maxLease = 5", "teams.ci.maxLease"),
    ("teams.ci.maxWaiting = 20000", "teams.ci.maxWaiting"),
    ('gateway.admission.command = ["./admit"]', "gateway.admission.command"),
    ('gateway.admission.command = ["sh admit.sh"]', "gateway.admission.command"),
    ('gateway.admission.timeoutMs = "1s"', "gateway.admission.timeoutMs"),
    ("ios.defaultModels.phone = '[\"A\"]'", "ios.defaultModels.phone"),
    ("capacity.maxRunning = 1\ncapacity.config.maxRunning = 2", "capacity.config.maxRunning"),
    (warm('platform = "wbe"'), "warmPool.targets[0].platform"),
    (warm('platform = "web"', "web.enabled = false"), "warmPool.targets[0].platform"),
    (warm('platform = "web", class = "phone"'), "warmPool.targets[0].class"),
    (warm('platform = "ios", imageTag = "default"'), "warmPool.targets[0].imageTag"),
    (warm('platform = "ios", model = "iPhone 16", class = "tv"'), "warmPool.targets[0].class"),
    (warm('platform = "web", count = 3', "web.maxRunning = 2"), "warmPool.targets[0].count"),
    (warm('platform = "board", model = "b3"'), "warmPool.targets[0].model"),
    (warm('platform = "board", class = "tv"'), "warmPool.targets[0].class"),
    (warm('platform = "board", osVersion = "18"'), "warmPool.targets[0].osVersion"),
    (warm('platform = "board", count = 3'), "warmPool.targets[0].count"),
    ('web.args = ["--user-data-dir=/x"]', "web.args[0]"),
    ('web.args = ["--lang=de", "-remote-debugging-port=9222"]', "web.args[1]"),
    ('web.args = ["--window-size", "1280,720"]', "web.args[1]"),
    ('android.args = ["-port", "5554"]', "android.args[0]"),
    ('android.defaultModels.Phone = "Pixel 8"', "android.defaultModels.Phone"),
    ("android.maxRunning = 50", "android.maxRunning"),
    ("web = { maxRunning = 4, maxDevices = 2 }", "web.maxRunning"),
    ('warmPool.quarantine.retryBackoffMs = "1h"', "warmPool.quarantine.retryBackoffMs"),
    ('web.executable = "./chrome"', "web.executable"),
    ('android.sdk = "sdk"', "android.sdk"),
    ('http = { tlsCert = "a.pem", tlsKey = "b.pem" }', "http.tlsCert"),
    ("drivers.farm.size = 1", "drivers.farm"),
    ("drivers.web.maxRunning = 1", "drivers.web"),
    ('drivers.farm.enabled = "false"', "drivers.farm.enabled"),
    ('gateway.store = "sqlite:///x"', "gateway.store"),
    ('gateway.token = "slk_1"', "gateway.token"),
    (BOARD + "maxRunning = 3", "pools.board.maxRunning"),
    (BOARD + 'resetTimeoutMs = "2m"', "pools.board.resetTimeoutMs"),
    (BOARD + 'env.SIMLEASE_DEVICE = "x"', "pools.board.env.SIMLEASE_DEVICE"),
    (BOARD + 'tools.flash = ["./flash"]', "pools.board.tools.flash"),
]


@pytest.mark.parametrize(("text", "key"), LOADS_BUT_FAILS_THE_CHECK)
def test_a_setting_without_effect_fails_the_check_and_still_loads(check, home, text, key):
    assert check(text) == (2, [key])
    load_settings(home)


@pytest.mark.parametrize(
    ("text", "key"),
    [
        (BOARD, "pools"),
        ('gateway.label = "x"', "gateway.label"),
        ('gateway.nodeTtlMs = "5s"', "gateway.nodeTtlMs"),
        ('gateway.store = "mysql://host/db"', "gateway.store"),
        ('gateway = { store = "gs://bucket/prefix", nodeTtlMs = 2000 }', "gateway.nodeTtlMs"),
    ],
)
def test_a_gateways_file_is_judged_as_a_gateways(check, text, key):
    assert check(text, "--gateway") == (2, [key])


def test_every_problem_is_listed_and_those_that_stop_the_daemon_come_first(check):
    text = 'web.args = ["--user-data-dir=/x"]\nweb.maxRuning = 1\nhttp.port = 70000'
    assert check(text) == (2, ["http.port", "web.maxRuning", "web.args[0]"])
    assert check("[web") == (2, [None])


@pytest.mark.parametrize(
    "text",
    [
        "",
        warm('platform = "Board", model = "B1"'),
        warm('platform = "board", count = 2, osVersion = ">=2"', BOARD + 'osVersion = "2.1"'),
        warm('platform = "android", imageTag = "default", class = "tv"'),
        warm('platform = "web", count = 9', "warmPool.enabled = false"),
        BOARD + 'check = "true"\nresetTimeoutMs = "2m"\ntools.list = ["ls"]',
        "drivers.farm.enabled = false",
        'web = { enabled = false, executable = "./gone" }',
    ],
)
def test_settings_that_work_pass(check, text):
    assert check(text) == (0, [])


def test_the_manuals_example_passes(check, file):
    manual = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()
    (file.parent / "flash").touch(mode=0o700)
    assert check(re.search(r"(?s)```toml\n(.*?)```", manual)[1]) == (0, [])


def test_the_real_command_starts_no_daemon_and_names_a_file_that_is_not_read(lab):
    config = lab.home / "config.toml"
    assert lab.cli("config", "check", "--json").json == {"status": "ok", "file": str(config)}
    config.rename(lab.home / "config.toml.txt")
    done = lab.cli("config", "check")
    assert (done.code, done.error["file"]) == (2, f"{config}.txt")
    assert not (lab.home / "simlease.db").exists()


def test_teams_and_admission_suit_both_roles_and_tags_only_a_worker(check):
    both = 'teams.ci.weight = 3\nlease.maxHoldMs = "1h"\ngateway.admission.command = ["sh"]\n'
    assert check(both + 'tags = ["gpu"]') == check(both, "--gateway") == (0, [])
    assert check(both + 'tags = ["gpu"]', "--gateway") == (2, ["tags"])
