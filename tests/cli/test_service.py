"""`daemon install` and `uninstall`, with stand-ins as the only service managers on PATH."""

import os
import plistlib
import shlex
import sys
from pathlib import Path

from support.boards import BOARD, with_boards

SYSTEMCTL = """
echo "$*" >> "$SIMLEASE_HOME/calls"
case "$*" in
  "--user daemon-reload") ;;
  "--user enable --now "* | "--user disable --now "*)
    test -z "$REFUSE" || { echo "$REFUSE" >&2; exit 1; }
    test -f "$HOME/.config/systemd/user/$4" ;;
  *) exit 64 ;;
esac
"""
LAUNCHCTL = """
echo "$1" >> "$SIMLEASE_HOME/calls"
loaded="$SIMLEASE_HOME/loaded"
case "$1 $2" in
  "print gui/"*/*) test -s "$loaded" ;;
  "print gui/"*) ;;
  "bootstrap gui/"*) test -f "$3" && ! test -s "$loaded" && echo yes > "$loaded" ;;
  "bootout gui/"*/*) test -s "$loaded" && : > "$loaded" ;;
  *) exit 64 ;;
esac
"""
# As the real one: the service is listed for a while after bootout, and bootstrap fails until it
# has gone, and once more.
SLOW_LAUNCHCTL = """
state="$SIMLEASE_HOME/state"; now=gone; test -f "$state" && read now < "$state"
case "$1 $2 $now" in
  "print gui/"*/*" loaded") ;;
  "print gui/"*/*" leaving") echo almost > "$state" ;;
  "print gui/"*/*" almost") echo busy > "$state" ;;
  "print gui/"*/*) exit 113 ;;
  "print gui/"*) ;;
  "bootout "*" loaded") echo leaving > "$state" ;;
  "bootstrap "*" gone") echo loaded > "$state" ;;
  "bootstrap "*)
    test $now = busy && echo gone > "$state"
    echo "Bootstrap failed: 5: Input/output error" >&2; exit 5 ;;
  *) exit 64 ;;
esac
"""
DAEMON = [sys.executable, "-P", "-m", "simlease", "daemon", "run"]


def daemon(lab, verb, **env):
    return lab.cli("daemon", verb, "--json", env={"PATH": str(lab.home), **env})


def test_a_systemd_unit_takes_over_from_a_daemon_that_was_started_on_demand(lab):
    lab.script("systemctl", SYSTEMCTL)
    on_demand = lab.start().daemon
    odd = '/o p/100%"\nExecStartPre=x'
    unit = Path(daemon(lab, "install", JAVA_HOME=odd, SIMLEASE_TOKEN="slk_x").json["path"])
    lines = unit.read_text().splitlines()
    assert shlex.split(next(x for x in lines if x.startswith("ExecStart="))[10:]) == DAEMON
    assert {
        "KillMode=process",
        f'Environment="SIMLEASE_HOME={lab.home}"',
        r'Environment="JAVA_HOME=/o p/100%%\x22\x0aExecStartPre=x"',
    } <= set(lines)
    assert "slk_x" not in unit.read_text()
    assert lab.lines("calls")[-1] == f"--user enable --now {unit.name}"
    assert not on_demand.is_alive()

    assert daemon(lab, "uninstall").json["status"] == "uninstalled"
    assert (f"--user disable --now {unit.name}" in lab.lines("calls"), unit.exists()) == (
        True,
        False,
    )
    assert daemon(lab, "uninstall").json == {"status": "not-installed"}


def test_a_launchd_agent_is_installed_replaced_and_removed(lab):
    lab.script("launchctl", LAUNCHCTL)
    assert daemon(lab, "install").code == 0
    path = Path(daemon(lab, "install").json["path"])
    agent = plistlib.loads(path.read_bytes())
    assert path == lab.root / "Library" / "LaunchAgents" / f"{agent['Label']}.plist"
    assert (agent["ProgramArguments"], agent["AbandonProcessGroup"]) == (DAEMON, True)
    assert agent["EnvironmentVariables"]["SIMLEASE_HOME"] == str(lab.home)

    assert daemon(lab, "uninstall").code == 0
    changes = [call for call in lab.lines("calls") if call != "print"]
    assert (changes, path.exists()) == (["bootstrap", "bootout"] * 2, False)


def test_a_reinstall_waits_until_launchd_has_let_go_of_the_old_service(lab):
    lab.script("launchctl", SLOW_LAUNCHCTL)
    for _ in range(2):
        assert daemon(lab, "install").json["status"] == "installed"
    assert lab.lines("state") == ["loaded"]


def test_install_explains_a_service_that_macos_keeps_from_its_gateway(lab):
    site = Path(__file__).parents[1] / "stand_ins" / "local_network_privacy"
    start = f"PYTHONPATH={shlex.quote(str(site))} {shlex.join(DAEMON)} >/dev/null 2>&1 &"
    lab.script("launchctl", f'test "$1" != bootstrap || {{ {start} }}\n{LAUNCHCTL}')
    lab.configure("[gateway]\nurl = 'ws://127.0.0.1:9'\ntoken = 'slk_x'")
    installed = daemon(lab, "install")
    assert "Privacy & Security > Local Network" in installed.stderr
    assert installed.json["uplink"]["connected"] is False
    assert "errno 65" in lab.status()["uplink"]["reason"]


def test_an_install_that_fails_says_why_and_leaves_no_unit(lab):
    assert daemon(lab, "install").error["code"] == "CAPABILITY_MISSING"
    lab.script("systemctl", SYSTEMCTL)
    assert "unit is masked" in daemon(lab, "install", REFUSE="unit is masked").error["message"]
    lab.configure("[lease]\nmaxWaiting = 0")
    assert daemon(lab, "install").error["code"] == "BAD_CONFIG"
    assert os.listdir(lab.root / ".config" / "systemd" / "user") == []


def test_credentials_and_trust_settings_reach_the_service_through_a_private_file(lab):
    lab.script("systemctl", SYSTEMCTL)
    # Only a gateway opens the store, so nothing is dialled.
    with_boards(lab, "[gateway]\nstore = 'postgresql://127.0.0.1:9/db'")
    (lab.root / "ca.pem").touch()
    given = {"PGPASSWORD": "hush", "PGSSLROOTCERT": "ca.pem", "https_proxy": "http://hush@[::1]:9"}
    installed = daemon(lab, "install", **given, AWS_SECRET_ACCESS_KEY="unrelated")
    assert "hush" not in Path(installed.json["path"]).read_text() + installed.stdout

    # A client that finds no daemon starts one, which must not mix in that client's credentials.
    lease = lab.cli("lease", *BOARD, "--detach", env={"PGUSER": "a-jobs"}).json["lease"]
    script = "echo $PGPASSWORD $PGSSLROOTCERT $https_proxy $PGUSER $AWS_SECRET_ACCESS_KEY"
    seen = lab.cli("exec", lease["id"], "sh", script).stdout.split()
    assert seen == ["hush", str(lab.root / "ca.pem"), given["https_proxy"]]
    saved = lab.home / "daemon.variables"
    assert saved.stat().st_mode & 0o777 == 0o600

    assert daemon(lab, "install", PGPASSWORD="new", REFUSE="unit is masked").code != 0
    assert "hush" in saved.read_text()
    assert daemon(lab, "uninstall").code == 0
    assert not saved.exists()


def test_stop_says_that_agent_devices_leases_end(lab):
    assert "except agent-device's" in lab.start().cli("daemon", "stop").stdout
