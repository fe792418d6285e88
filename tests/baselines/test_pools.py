"""Baselines and options of scripted pools, through the CLI."""

import pytest
from support.lab import Lab

from simlease.config.load import load_settings
from simlease.contract.driver import Setup
from simlease.contract.records import Option
from simlease.drivers import DriverHost, Handle, SimleaseError
from simlease.drivers.scripted.driver import ScriptedDriver
from simlease.system.ledger import Ledger

VM = """
[pools.vm]
max = 1
create = 'cd "$SIMLEASE_DEVICE_DIR"; touch disk; echo "DISK=$PWD/disk" > "$SIMLEASE_OUTPUT"'
save = 'if [ -s "$DISK" ]; then cp "$DISK" "$SIMLEASE_BASELINE_DIR"; fi'
restore = 'cp "$SIMLEASE_BASELINE_DIR/disk" "$DISK"'
options.size = { choices = ["small", "large"], default = "small", description = "How big" }
options.host-name = {}
"""
HOOKS = "".join(
    f"{hook} = 'echo {hook} $SIMLEASE_OPTION_SIZE >> hooks{more}'\n"
    for hook, more in {
        **dict.fromkeys(("start", "stop", "reset", "save"), ""),
        "restore": '; echo TOKEN=secret > "$SIMLEASE_OUTPUT"',
    }.items()
)
FIXED = 'devices = ["b1"]\n'
CREATED = "max = 1\ncreate = 'echo create $SIMLEASE_OPTION_SIZE >> hooks'\n"


@pytest.fixture(scope="module")
def lab():
    lab = Lab()
    lab.configure(VM)
    yield lab
    lab.close()


def run(lab, script, *flags):
    return lab.cli("run", "--platform", "vm", *flags, "--", "sh", "-c", script)


def test_a_baseline_is_saved_used_shared_and_removed(lab):
    failed = run(lab, 'echo one > "$DISK"; exit 3', "--save-baseline", "app")
    assert (failed.code, lab.http("GET", "/v1/baselines").json) == (3, {"baselines": []})
    saved = run(lab, 'echo one > "$DISK"', "--save-baseline", "app")
    assert (saved.code, "Saved version 1" in saved.stderr) == (0, True), saved
    assert "lease_lost" not in saved.stderr
    inside = run(lab, 'cat "$DISK"; simlease baseline save app', "--baseline", "app")
    assert (inside.stdout, "--save-baseline app" in inside.error["hint"]) == ("one\n", True)

    lease = lab.lease("vm")
    empty = lab.cli("baseline", "save", "app").error
    assert (empty["code"], "wrote nothing" in empty["message"]) == ("BASELINE_SAVE_FAILED", True)
    with open(lease["environment"]["DISK"], "w") as disk:
        disk.write("two")
    flags = "--lease", lease["lease"]["id"], "--note", "Zoë's", "--shared", "--json"
    again = lab.cli("baseline", "save", "app", *flags).json["baseline"]
    assert (again["version"], again["note"], again["shared"]) == (2, "Zoë's", True)
    assert lab.cli("baseline", "share", f"{again['team']}/app", "--off").code == 0
    assert lab.cli("baseline", "list").json == {"baselines": [again | {"shared": False}]}
    assert "--yes" in lab.cli("baseline", "remove", "app").error["hint"]
    assert lab.cli("baseline", "remove", "app", "--yes", "--worker", "any").code == 0
    assert run(lab, "true", "--baseline", "app").error["code"] == "UNKNOWN_BASELINE"


def test_options_reach_the_command_as_text(lab):
    text = "$(touch run); 'a' \"b\""
    script = 'echo "$SIMLEASE_OPTION_SIZE/${SIMLEASE_OPTION_HOST_NAME-unset}"'
    assert run(lab, script, "--option", f"host-name={text}").stdout == f"small/{text}\n"
    assert run(lab, script, "--option", "size=large").stdout == "large/unset\n"
    assert "small" in str(run(lab, "true", "--option", "size=huge").error)


def pool_of(home, table):
    (home / "config.toml").write_text(f"[pools.p]\n{table}")
    return load_settings(str(home))[0].pools["p"]


@pytest.mark.parametrize(
    ("kind", "first", "changed"),
    [
        (FIXED, "start s, reset s, restore s", "stop s, start l, reset l"),
        (CREATED, "create s, start s, restore s", "stop s, create l, start l"),
    ],
)
async def test_the_hooks_that_a_restore_and_new_options_run(tmp_path, kind, first, changed):
    pool = pool_of(tmp_path, kind + HOOKS + "options.size.default = 's'")
    driver = ScriptedDriver("p", pool, DriverHost(tmp_path, Ledger(tmp_path / "ledger"), print))

    def hooks():
        lines = (tmp_path / "hooks").read_text().splitlines()
        (tmp_path / "hooks").unlink()
        return ", ".join(lines)

    offer = await driver.offer()
    new = Handle(id="dev_1", spec=offer.kinds[0].spec)
    device = await driver.restore(
        offer.fixed[0] if offer.fixed else await driver.create(new), tmp_path
    )
    assert (hooks(), device.environment["TOKEN"]) == (first, "secret")
    device = await driver.restore(device, tmp_path)
    assert hooks() == "reset s, restore s"
    device = await driver.restore(await driver.stop(device), tmp_path)
    assert hooks() == "stop s, start s, reset s, restore s"
    device = await driver.reset(device)
    assert (hooks(), device.environment) == ("reset s", {"SIMLEASE_OPTION_SIZE": "s"})
    setup = Setup(options=(Option("size", "l"),))
    await driver.reset(Handle(id=device.id, spec=device.spec, name=device.name, setup=setup))
    assert hooks() == changed


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("save = 'true'", "only one of save and restore"),
        ("save = 'true'\nrestore = 'true'", "restore but no reset"),
        ("options.a-b = {}\noptions.A_b = {}", "the same variable as a-b"),
        ("options.'a b' = {}", "cannot be the name of an option"),
        ("options.a = { choices = ['x'], default = 'y' }", "not among its choices"),
        ("[pools.p.options.a]\nreset = 'true'", "reset"),
    ],
)
def test_a_pool_that_cannot_work_is_refused(tmp_path, table, words):
    with pytest.raises(SimleaseError, match=words):
        pool_of(tmp_path, FIXED + table)
