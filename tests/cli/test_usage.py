"""Bad command lines, and what the CLI does before or without a daemon."""

import json
import os
import subprocess
import sys

import pytest
from support.canned import GRANTED, Canned, reply
from support.lab import SIMLEASE, json_lines

from simlease import __version__
from simlease.cli.main import COMMANDS, main
from simlease.client.choose import default_requester


@pytest.fixture
def cli(lab, monkeypatch, capfd):
    """`main` in this process, since starting one for each bad flag would take too long."""
    for name in list(os.environ):
        monkeypatch.delenv(name)
    for name, value in lab.env.items():
        monkeypatch.setenv(name, value)
    return lambda *argv: (main(list(argv), serve=None, serve_mcp=None), *capfd.readouterr())


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "Name a command"),
        ("leese", "Did you mean `lease`"),
        ("stauts", "Did you mean `status`"),
        ("start", "Did you mean `daemon start`"),
        ("renew", "Did you mean `lease renew`"),
        ("version", "Did you mean `--version`"),
        ("update", "no `update` command"),
        ("baseline save Login", "cannot be the name of a baseline"),
        ("baseline save a --lease l --storage-state f", "name different states"),
        ("baseline save a --storage-state nowhere.json", "Cannot read"),
        ("run --platform web --count 2 --save-baseline a -- true", "saves one device"),
        ("adb --lease a", "Say what adb should do"),
        ("simctl --lease", "--lease"),
        ("files", "put, get, list, delete"),
        ("files delete --lease a ../x", "cannot be a name"),
        ("files put --lease a /no/such/file", "Cannot read '/no/such/file'"),
        ("device add R58M", "--platform"),
        ("daemon", "start, run, stop"),
        ("token make", "create, list, revoke"),
        ("--gateway --url https://a status", "--gateway and --url"),
        ("daemon start --listen 4700", "not HOST:PORT"),
        ("daemon start --listen 127.0.0.1:99999", "not HOST:PORT"),
        ("daemon run --plain-http", "goes with --listen"),
        ("join https://127.0.0.1:1", "needs --token"),
        ("tunnel --port 65536", "not a port"),
        ("worker", "list, drain, undrain, remove"),
        ("worker drain", "WORKER"),
        ("worker update w1", "no `worker update` command"),
        ("status --url https://127.0.0.1:1 --token t --pin abc", "pin"),
        (f"status --url http://127.0.0.1:1 --token t --pin sha256:{'0' * 64}", "needs https"),
        ("lease", "--platform is required"),
        ("lease --platform", "--platform"),
        ("lease --plat web", "--plat"),
        ("lease --platform web --json", "takes no --json"),
        ("lease --platform web --mode tiny", "mode cannot be 'tiny'"),
        ("lease --platform ios --except=a", "category in except cannot be 'a'"),
        ("lease --platform web --except=siri", "only for slim iOS"),
        ("lease --platform ios --mode full --except=siri", "only for slim iOS"),
        ("lease --platform ios --mode slim --physical", "physical device has no mode"),
        ("component install ios 18 --worker a --all-workers", "cannot go together"),
        ("lease --platform web --ttl soon", "--ttl: 'soon' is not a duration"),
        ("lease --platform web --timeout 999d", "--timeout: '999d' is over the limit"),
        ("lease --platform web --class phablet", "--class"),
        ("lease --platform web --class phone --device x", "--device and --class"),
        ("lease --platform web --bind-pid 0", "no process 0"),
        ("lease --platform web --bind-pid 1 --detach", "--bind-pid needs a holder"),
        ("lease renew", "LEASE"),
        ("run --platform web", "Name the command"),
        ("run --platform web --detach -- true", "--detach"),
        ("release", "Name one lease"),
        ("release a --all", "Name one lease"),
        ("release .", "is not an id"),
        ("release --all", "--yes"),
        ("nuke", "--yes"),
        ("doctor --purge-orphans", "--yes"),
        ("exec lse_1", "Name a tool"),
        ("nuke --platform ios", "does not support --platform"),
        ("setup --user --project", "cannot go together"),
        ("setup --mcp --no-mcp", "cannot go together"),
        ("setup --tool vim", "--tool"),
        ("list --leases --devices", "cannot go together"),
        ("cleanup --rule all", "--rule"),
        ("token create", "--role"),
        ("status --local --url https://a", "--local and --url"),
        ("status --tokn=slk_secret", "'--tokn'."),
        ("--url http://127.0.0.1:1 daemon stop", "only on this machine"),
        ("config get lease.nonsense", "lease.nonsense"),
    ],
)
def test_a_bad_command_line_gets_one_error_line_and_starts_nothing(lab, cli, line, words):
    code, stdout, stderr = cli(*line.split())
    error = json.loads(stderr)["error"]
    assert (code, stdout, error["code"]) == (2, "", "USAGE")
    assert words in f"{error['message']} {error.get('hint')}"
    assert os.listdir(lab.home) == ["config.toml"]


def test_every_command_has_help_and_a_row_in_the_manual(cli, capfd, pytestconfig):
    manual = (pytestconfig.rootpath / "docs" / "cli.md").read_text()
    overview = cli("--help")[1]
    for name in COMMANDS:
        with pytest.raises(SystemExit, match="0"):
            cli(*name.split(), "--help")
        text = capfd.readouterr().out
        assert f"usage: simlease {name}" in text
        assert f"  {name} " in overview
        assert f"| `{name}" in manual
        flags = {word for word in text.split() if word.startswith("--") and word[-1].isalpha()}
        assert [flag for flag in flags if flag not in manual] == []
    assert cli("--version") == (0, f"simlease {__version__}\n", "")


@pytest.mark.parametrize(("mode", "code"), [(None, 127), (0o644, 126)])
def test_a_command_that_cannot_run_is_refused_before_it_queues(lab, cli, mode, code):
    if mode:
        lab.script("job", "true").chmod(mode)
    assert cli("run", "--platform", "web", "--", str(lab.home / "job"))[0] == code
    assert not (lab.home / "simlease.db").exists()


def test_config_is_read_and_changed_without_a_daemon(lab, cli):
    changed = json.loads(cli("config", "set", "lease.defaultTtlMs", "90s")[1])
    assert changed == {"key": "lease.defaultTtlMs", "value": 90_000}
    assert cli("config", "get", "lease.defaultTtlMs") == (0, "90000\n", "")
    assert cli("config", "set", "lease.defaultTtlMs", "soon")[0] == 2
    assert json.loads(cli("config")[1])["lease"]["defaultTtlMs"] == 90_000
    lab.configure("[leese]\nx = 1")
    assert "leese" in json.loads(cli("config")[2])["notice"]
    assert not (lab.home / "simlease.db").exists()


def test_the_requester_comes_from_the_first_variable_that_is_set(cli, monkeypatch):
    assert default_requester() == str(os.getpid())
    for name, requester in (
        ("PI_SESSION_ID", "pi:x"),
        ("CODEX_SESSION_ID", "codex:x"),
        ("CLAUDE_CODE_SESSION_ID", "claude-code:x"),
        ("SIMLOCK_AGENT_ID", "old"),
        ("SIMLEASE_AGENT_ID", "new"),
    ):
        monkeypatch.setenv(name, requester.rpartition(":")[2])
        assert default_requester() == requester


def granting(lab, **options):
    replies = {"POST /v1/lease-requests": [reply({"request": GRANTED}, 201, **options)]}
    return Canned(replies, path=lab.home / "daemon.sock")


def test_a_warm_detached_lease_is_one_round_trip_and_imports_nothing_heavy(lab):
    def imported(code):
        argv = [sys.executable, "-c", f"import sys; {code}; print(*sys.modules, file=sys.stderr)"]
        argv += ["lease", "--platform", "board", "--detach", "--ttl", "90s"]
        done = subprocess.run(argv, env=lab.env, capture_output=True, text=True, check=True)
        return {name for name in done.stderr.split() if not name.startswith("_")}

    floor = imported("import argparse, contextlib, gc, json, locale, signal, socket, typing")
    with granting(lab) as server:
        extra = imported("from simlease.__main__ import main; assert main() == 0") - floor
    assert [name for name in extra if not name.startswith("simlease")] == []
    parts = {name.split(".")[1] for name in extra if "." in name}
    packages = {"cli", "client", "config", "contract", "resident", "system"}
    assert parts == {"__main__", "_lazy", "_version", *packages}
    assert len(server.seen) == 1


def test_each_flag_reaches_the_request(lab):
    flags = (
        "--platform iOS --class Tablet --os >=18 --image-tag t --physical --ttl 90s --timeout 2m"
    )
    flags += " --no-wait --agent-id ana --lease-id mine --label note --detach"
    with granting(lab) as server:
        assert lab.cli("--local", "lease", *flags.split(), env={"SIMLEASE_URL": "x"}).code == 0
    assert json.loads(server.seen[0].body) == {
        "platform": "iOS",
        "class": "tablet",
        "os": ">=18",
        "imageTag": "t",
        "physical": True,
        "ttlMs": 90_000,
        "timeoutMs": 120_000,
        "noWait": True,
        "requesterId": "ana",
        "leaseId": "mine",
        "label": "note",
    }


def test_a_daemon_of_another_version_is_reported_with_the_command_that_restarts_it(lab):
    with granting(lab, version="0.0.1"):
        leased = lab.cli("lease", "--platform", "board", "--detach")
    (line,) = json_lines(leased.stderr)
    assert leased.json["lease"]["id"] == "lse_1"
    assert "0.0.1" in line["notice"]
    assert "simlease daemon restart" in line["notice"]


def test_output_to_a_closed_stream_goes_nowhere_else(lab):
    line = f"exec {SIMLEASE} lease --platform board --detach <&- >&- 2>&-"
    with granting(lab):
        assert subprocess.run(["sh", "-c", line], env=lab.env).returncode == 0


def test_help_with_a_command_is_that_commands_help(cli, capfd):
    assert cli("help", "token") == cli("token", "--help")
    with pytest.raises(SystemExit):
        cli("help", "lease", "renew")
    assert capfd.readouterr().out.startswith("usage: simlease lease renew")
