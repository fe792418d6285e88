import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simlease.config import schema
from simlease.config.decode import check
from simlease.config.load import load_settings
from simlease.config.settings import Settings
from simlease.contract.errors import SimleaseError

BOARD = '[pools.board]\ndevices = ["b1"]\n'
SAMPLE = f'# Café\n{BOARD}model = "Café"\nreset = """\noff \\\n  --hard\non\n"""\n'


@pytest.fixture
def load(home, file):
    def load(content):
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_settings(home)

    return load


@pytest.fixture
def refusal(load, file):
    def refusal(content):
        with pytest.raises(SimleaseError) as caught:
            load(content)
        assert caught.value.code == "BAD_CONFIG"
        assert caught.value.message.startswith(str(file))
        assert caught.value.hint
        return str(caught.value)

    return refusal


def test_a_missing_file_gives_the_defaults(home):
    assert load_settings(home) == (Settings(), [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(load, encoding, bom, line_end):
    loaded, warnings = load((bom + SAMPLE.replace("\n", line_end)).encode(encoding))
    board = loaded.pools["board"]
    assert (board.model, board.reset, warnings) == ("Café", "off --hard\non\n", [])


def test_files_that_were_joined_on_windows_load(load):
    joined = f'\ufeff{BOARD}\ufeffmodel = "Café"\r\n\x1a'
    assert load(joined)[0].pools["board"].model == "Café"


def test_a_legacy_code_page_is_refused_only_where_it_would_change_a_value(load, refusal):
    assert load(f"# Café\n{BOARD}".encode("cp1252"))[0].pools["board"].devices == ("b1",)
    message = refusal(SAMPLE.encode("cp1252"))
    assert "pools.board.model" in message
    assert "UTF-8" in message


def test_durations_and_sizes_take_units_in_every_table(load):
    loaded, _ = load(
        'lease.maxTtlMs = "1h30m"\ncapacity.memoryBytes = "1.5GiB"\nweb.memoryBytes = "500 MB"\n'
        f'drivers.farm = {{ bootMs = "2s", disk.sizeBytes = "1k", name = "5m" }}\n{BOARD}'
        'resetTimeoutMs = "90s"\nenv.waitMs = "15m"'
    )
    assert loaded.lease.max_ttl_ms == 5_400_000
    assert (loaded.capacity.memory_bytes, loaded.web.memory_bytes) == (3 << 29, 500_000_000)
    assert loaded.drivers == {"farm": {"bootMs": 2000, "disk": {"sizeBytes": 1024}, "name": "5m"}}
    assert loaded.pools["board"].reset_timeout_ms == 90_000
    assert loaded.pools["board"].env == {"waitMs": "15m"}


def test_other_spellings_with_one_meaning_are_taken(load):
    loaded, _ = load(
        'http = { port = "4000", enabled = "False" }\nwarmPool.targets = [{ platform = "GPU" }]\n'
        '[pools.GPU]\ndevices = [0, 1]\nclass = "TV"'
    )
    assert (loaded.http.port, loaded.http.enabled) == (4000, False)
    assert (loaded.pools["gpu"].devices, loaded.pools["gpu"].device_class) == (("0", "1"), "tv")
    assert loaded.warm_pool.targets[0].platform == "gpu"


def test_an_unset_default_ttl_follows_a_lower_maximum(load):
    assert load('lease.maxTtlMs = "5m"')[0].lease.default_ttl_ms == 300_000
    assert load('lease.maxTtlMs = "9h"')[0].lease.default_ttl_ms == 900_000


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("lease.defaultTtlMs = 60", ["lease.defaultTtlMs cannot be 60", "milliseconds"]),
        ('lease.defaultTtlMs = "soon"', ['"soon"', '"15m"']),
        ('lease.defaultTtlMs = "5h"', ["is 5h", "lease.maxTtlMs (4h)"]),
        ('lease.defaultTtlMs = "4h1s"', ["is 4h1s", "lease.maxTtlMs (4h)"]),
        ('capacity.memoryBytes = "lots"', ["capacity.memoryBytes", '"4GiB"']),
        ("http.port = 70000", ["http.port cannot be 70000", "0 to 65535"]),
        ("http.port = true", ["http.port cannot be true"]),
        ("web.maxRunning = 1.5", ["whole number"]),
        ("warmPool.quarantine.retryBackoffMultiplier = nan", ["from 1 to 100"]),
        ('http.host = ""', ["http.host is empty"]),
        ('web.enabled = "maybe"', ["true or false"]),
        ("lease = 5", ["lease cannot be 5", "table"]),
        ("[[warmPool.targets]]\ncount = 1", ["warmPool.targets[0] has no platform"]),
        ('warmPool.targets = [{ platform = "web", osVersion = "^18" }]', ['"^18"', ">=18"]),
        ("version = 2\nlease = 5", ["version is 2", "Upgrade"]),
        (BOARD + 'rest = "x"', ["pools.board.rest", "Did you mean pools.board.reset?"]),
        (BOARD + '[pools.board.env]\nreset = "x"', ["pools.board.env.reset", "wrong table"]),
        (BOARD + 'reset = " "', ["pools.board.reset is empty"]),
        (BOARD + 'reset = "a\\u0000"', ["NUL"]),
        (BOARD + "osVersion = 18.10", ["quotes"]),
        (BOARD + 'class = "toaster"', ['"toaster"', '"phone"']),
        (BOARD + 'create = "x"', ["both devices and create"]),
        (BOARD + "max = 1", ["both devices and max", "maxRunning"]),
        (BOARD + "tools.flash = []", ["pools.board.tools.flash names no program"]),
        (BOARD + 'tools.flash = "./flash"', ["pools.board.tools.flash", "Write a list"]),
        (BOARD + 'env."A=B" = "x"', ['"A=B"', "variable"]),
        (BOARD + BOARD.replace("board", "Board"), ["pools.Board", "only in case"]),
        (BOARD.replace("board", "RamBudget"), ["pools.RamBudget", "another name"]),
        (BOARD.replace("board", '"../up"'), ['"../up"', "letters"]),
        ("[pools.a]", ["pools.a has no devices"]),
        ('pools.a.create = "x"', ["no max"]),
        ("pools.a.devices = []", ["pools.a.devices is empty"]),
        ('pools.a.devices = ["1", 1]', ['"1" more than once']),
        ('pools.a.devices = ["x\\u001b[2J"]', ["x\\u001b[2J", "one line"]),
        ("\n\nlease.maxTtlMs = 15m", ["line 3", "in quotes"]),
        ("http.host = \u201cx\u201d", ["curly quotes"]),
        ("version =\u00a01", ["NO-BREAK SPACE"]),
        ('web.executable = "C:\\Users\\chrome"', ["single quotes"]),
        ("[web]\n[web]", ["line 2", "Keep one"]),
        ('{"lease": {}}', ["JSON"]),
        (b"[web]\n" + "[http]".encode("utf-16-le"), ["UTF-16"]),
        ("[web]".encode("utf-16")[:-1], ["damaged UTF-16"]),
        pytest.param("x = " + "[" * 5000, ["16 levels"], id="deep-list"),
        pytest.param("x." * 50 + "x = 1", ["16 levels"], id="deep-key"),
        pytest.param("version = " + "9" * 5000, ["too long"], id="long-number"),
        pytest.param("#" * 2**21, ["1 MiB"], id="large-file"),
    ],
)
def test_a_fault_is_refused_with_its_place_and_its_fix(refusal, content, words):
    message = refusal(content)
    assert [word for word in words if word not in message] == [], message


@pytest.mark.parametrize("line", ['env.API_TOKEN = ["hunter2"]', "env.API_TOKEN = hunter2"])
def test_an_error_does_not_repeat_a_secret(refusal, line):
    assert "hunter2" not in refusal(BOARD + line)


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda path: os.symlink("gone", path)])
def test_something_that_is_not_a_file_is_not_taken_for_an_empty_one(home, file, make):
    make(file)
    with pytest.raises(SimleaseError, match=r"config\.toml: it"):
        load_settings(home)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (
            "lease.default_ttl = 5",
            "lease.default_ttl is not a key. Did you mean lease.defaultTtlMs?",
        ),
        ('[pool.board]\nreset = "x"', "pool is not a key. Did you mean pools?"),
        ("port = 1", "Did you mean http.port?"),
        ("idle.zzz = 1", "The keys there are shutdownAfterMs, deleteAfterMs."),
        ("update.check = false", "update.check is a key of simlock's"),
        ("capacity.strategy = 'fixed'", "Use capacity.maxRunning"),
        ("eventLog.retention = 'long'", 'eventLog.retention cannot be "long"'),
        ("ios.simulator.audio = true", "ios.simulator.audio is a key of simlock's"),
    ],
)
def test_an_unknown_key_outside_a_pool_is_ignored_with_a_warning(load, content, words):
    loaded, [warning] = load(content)
    assert loaded == Settings()
    assert words in warning


def test_simlocks_json_file_is_pointed_out(home, file):
    file.with_suffix(".json").write_text("{}")
    [warning] = load_settings(home)[1]
    assert "config.json is not read" in warning
    file.write_text("")
    assert load_settings(home)[1] == [warning]


def test_loading_does_not_import_the_editor():
    code = "import sys, simlease.config.load; sys.exit('tomlkit' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.dates() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=3,
)


@settings(max_examples=300, deadline=None, database=None)
@given(st.sampled_from(list(schema.all_keys())), st.integers(1, 4), VALUES)
def test_any_value_under_any_key_is_taken_or_refused_on_one_line(key, depth, value):
    for name in reversed(key[:depth]):
        value = {name: value}
    checked = check(value)
    for problem in checked.errors + checked.warnings:
        assert problem.key[0] == key[0]
        assert (problem.message + problem.fix).isprintable()
