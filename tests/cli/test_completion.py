import os
import re
import subprocess
from contextlib import suppress

import pytest

from simlease.cli.main import COMMANDS, main


@pytest.fixture
def cli(lab, monkeypatch, capfd):
    for name in ("HOME", "SIMLEASE_HOME"):
        monkeypatch.setenv(name, lab.env[name])

    def run(*argv):
        with suppress(SystemExit):  # After --help.
            assert main(list(argv), serve=None, serve_mcp=None) == 0
        return capfd.readouterr().out

    yield run
    assert os.listdir(lab.home) == ["config.toml"]


def test_every_command_is_offered_with_the_flags_of_its_help(cli):
    for name in COMMANDS:
        *group, last = name.split()
        line = " ".join(["simlease", *group, ""])
        assert last in cli("completion", "bash", "--line", line).split()
        flags = re.findall(r"^  (?:-\w(?: \w+)?, )?(--[\w-]+)", cli(*name.split(), "--help"), re.M)
        offered = cli("completion", "bash", "--line", f"simlease {name} --").split()
        assert sorted(offered) == sorted(flags), name


def test_offers_depend_on_what_is_already_on_the_line(cli):
    for line, offers in {
        "--url http://a:1 --token lease rel": ["release"],
        "lease ": ["renew"],
        "lease --detach ": [],
        "lease --class t": ["tablet", "tv"],
        "lease --label 'a b' --class=ta": ["tablet"],
        "lease --label 'a --": [],
        "lease --label --": [],
        "setup --tool c": ["claude-code", "codex"],
        "token create --te": ["--team"],
        "list --r": ["--requests", "--rules"],
        "completion ": ["bash", "zsh", "fish"],
        "run --platform web -- --": [],
        "run npm --": [],
        "exec L --std": ["--stdin"],
        "exec L sh --": [],
        "adb -d --": [],
        "nonsense --": [],
    }.items():
        assert cli("completion", "bash", "--line", f"simlease {line}").split() == offers, line


def test_zsh_and_fish_are_given_descriptions(cli):
    summary = COMMANDS["release"][2]
    assert cli("completion", "zsh", "--line", "simlease rel") == f"release:{summary}\n"
    assert cli("completion", "fish", "--line", "simlease rel") == f"release\t{summary}\n"


def test_tab_completes_in_a_real_bash(lab):
    (lab.root / "build.apk").touch()
    typed = [
        'eval "$(simlease completion bash)"',
        # Ctrl-A and `echo` show the line in place of running it.
        "simlease --url http://a:1 dae\tsto\t\x01echo ",
        "simlease lease --class=ta\t--det\t\x01echo ",
        "simlease files put bui\t\x01echo ",
    ]
    bash = subprocess.run(
        ["bash", "--norc", "-i"],
        input="\n".join([*typed, ""]),
        env=lab.env | {"TERM": "dumb"},
        cwd=lab.root,
        capture_output=True,
        text=True,
        start_new_session=True,
        timeout=60,
    )
    assert bash.stdout.splitlines() == [
        "simlease --url http://a:1 daemon stop",
        "simlease lease --class=tablet --detach",
        "simlease files put build.apk",
    ]
    assert not (lab.home / "daemon.log").exists()
