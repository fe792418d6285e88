"""docs/configuration.md against the structs."""

import re
from pathlib import Path

from simlease.config import schema
from simlease.config.edit import set_key
from simlease.config.keys import dotted
from simlease.config.load import load_settings
from simlease.config.view import get

MANUAL = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()
DEFAULTS = {
    key: default
    for keys, default in re.findall(r"(?m)^\| (`.*?`) \| (.*?) \|", MANUAL.split("## Keys")[1])
    for key in re.findall("`(.*?)`", keys)
}


def test_the_manual_lists_exactly_the_keys_that_exist():
    assert set(DEFAULTS) == set(map(dotted, schema.all_keys()))


def test_the_manual_gives_the_real_defaults(home, file):
    empty = 'pools.NAME.devices = ["a"]\npools.NAME.options.NAME = {}\n[teams.NAME]'
    for key, default in DEFAULTS.items():
        if key.endswith("NAME") or key.startswith(
            ("warmPool.targets", "alerts.destinations", "pools.NAME.devices")
        ):
            continue
        file.write_text(empty)  # One key's default may depend on another key.
        real = get(home, key)
        assert real == (None if default == "unset" else set_key(home, key, default.strip("`"))), key


def test_the_manuals_examples_load_without_a_warning(home, file):
    examples = re.findall(r"(?s)```toml\n(.*?)```", MANUAL)
    assert examples
    for example in examples:
        file.write_text(example)
        assert load_settings(home)[1] == []
