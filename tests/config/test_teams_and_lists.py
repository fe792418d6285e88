"""Teams, tags and admission; lists given to `config set`; and simlock's names for our keys."""

import json
import tomllib

import pytest

from simlease.cli.main import main
from simlease.config.edit import set_key
from simlease.config.load import load_settings
from simlease.config.simlock_keys import ALIASES
from simlease.config.view import get
from simlease.contract.errors import SimleaseError


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("teams.ci.weight", "2.5", 2.5),
        ('teams."web.ui".maxPriority', "-5", -5),
        ("teams.ci.maxHoldMs", "2h", 7_200_000),
        ("tags", '["gpu", "lab-2"]', ("gpu", "lab-2")),
        ("gateway.admission.command", '["./admit", "-x"]', ("./admit", "-x")),
        ("ios.defaultModels.phone", '["A","B"]', ("A", "B")),
        ("android.defaultModels.phone", "['A', 'B']", ("A", "B")),
        ("ios.defaultModels.phone", "iPhone 16", "iPhone 16"),
        ("pools.p.check", '[ "$READY" ]', '[ "$READY" ]'),
        ("pools.p.check", "[[ -e a,b ]]", "[[ -e a,b ]]"),
        ("pools.p.reset", "{ a; b; }", "{ a; b; }"),
        ("pools.p.env.OPTIONS", '{"a": 1}', '{"a": 1}'),
        ("drivers.vm.host", "[::1]:80", "[::1]:80"),
    ],
)
def test_a_value_is_stored_as_it_was_meant(home, file, key, text, value):
    file.write_text('[pools.p]\ndevices = ["a"]\n')
    assert set_key(home, key, text) == get(home, key) == _as_shown(value)


def _as_shown(value):
    return list(value) if isinstance(value, tuple) else value


@pytest.mark.parametrize(
    ("key", "text", "words"),
    [
        ("web.executable", '["a", "b"]', "not a list or a table"),
        ("gateway.label", '{"a": 1}', "not a list or a table"),
        ("pools.p.reset", '["./reset"]', "not a list or a table"),
        ("pools.p.model", "[A,B]", "not a list or a table"),
        ("ios.defaultModels.phone", '{phone = "A"}', "not a list or a table"),
        ("ios.defaultModels.phone", "[A,B]", "Quote each item"),
        ("android.defaultModels.phone", '["A"', "Quote each item"),
        ("drivers.vm.images", "[a,b]", "Quote each item"),
        ("gateway.admission.command", "./admit --strict", "List the program and its arguments"),
        ("gateway.admission.command", '[""]', "names no program"),
        ('teams."my team".weight', "2", "cannot be the name of a team"),
        ("teams.ci.wieght", "2", "Did you mean teams.ci.weight?"),
        ("tags", '["has space"]', "1 to 128 of the letters"),
        ("tags", "gpu", "Write a list"),
        ("lease.maxPerRequester.ios", "2", "one number, for all platforms"),
        ("eventBuffer.capacity", "1000", "a key of simlock's"),
    ],
)
def test_a_value_that_would_be_misread_is_refused_with_the_fix(home, file, key, text, words):
    with pytest.raises(SimleaseError) as refused:
        set_key(home, key, text)
    assert (refused.value.code, words in str(refused.value)) == ("USAGE", True), refused.value
    assert not file.exists()


# The destinations of alerts are shown redacted, and tests/alerts has that key.
@pytest.mark.parametrize("theirs", [key for key in ALIASES if "alerts" not in key], ids=".".join)
def test_simlocks_name_for_a_key_is_read_and_set_writes_ours(home, file, theirs):
    ours, theirs = ".".join(ALIASES[theirs]), ".".join(theirs)
    first, second = {
        "android.headless": (False, True),
        "ios.deviceRoot": ("/a", "/b"),
        "ios.deviceSet": ("default", "private"),
    }.get(ours, (2000, 3000))
    file.write_text(f"{theirs} = {json.dumps(first)}\n")
    assert (get(home, ours), get(home, theirs), load_settings(home)[1]) == (first, first, [])
    assert set_key(home, theirs, json.dumps(second).strip('"')) == second
    table, name = ours.split(".")
    assert tomllib.loads(file.read_text())[table][name] == second
    assert load_settings(home)[1] == []


def test_secrets_are_shown_only_on_request_and_set_starts_no_daemon(home, file, monkeypatch, capfd):
    monkeypatch.setenv("SIMLEASE_HOME", home)

    def config(*args):
        assert main(["config", *args], serve=None, serve_mcp=None) == 0
        return capfd.readouterr()

    file.with_suffix(".json").write_text("{}")
    assert "config.json is not read" in config("set", "gateway.token", "slk_hush").err
    assert "slk_hush" not in config().out + config("get", "gateway.token").out
    assert json.loads(config("--show-secrets").out)["gateway"]["token"] == "slk_hush"
    assert json.loads(config("get", "gateway.token", "--show-secrets").out) == "slk_hush"
    assert "stored as text" in config("set", "pools.p.env.LIST", '["a"]').err
    assert not list(file.parent.glob("*.db"))
