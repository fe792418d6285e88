import asyncio
import re
import signal
import tomllib
from pathlib import Path

import aiohttp
import msgspec
import pytest
from support.waiting import eventually

from simlease.config.settings import Pool
from simlease.drivers import Handle, SimleaseError
from simlease.drivers.scripted import driver as scripted
from simlease.drivers.scripted import hooks
from simlease.system import ledger
from simlease.system.exits import exited
from simlease.system.identity import identify

SERVE = "sleep 300 & echo $! >> pids"


@pytest.fixture
def pool(host):
    async def pool(**keys):
        """A driver, and its first device."""
        if "create" in keys:
            driver = scripted.ScriptedDriver("lab", Pool(max=2, **keys), host)
            return driver, Handle(id="dev_1", spec=(await driver.offer()).kinds[0].spec)
        driver = scripted.ScriptedDriver("lab", Pool(devices=("b1", "b2"), **keys), host)
        return driver, (await driver.offer()).fixed[0]

    return pool


def logging(*hooks):
    return {hook: f'echo "{hook} $SIMLEASE_DEVICE" >> log' for hook in hooks}


def lines(host, name="log"):
    path = host.home / name
    return path.read_text().splitlines() if path.exists() else []


def alive(host):
    return [process for pid in lines(host, "pids") if (process := identify(int(pid)))]


async def crash(host):
    for process in alive(host):
        process.send(signal.SIGKILL)
        await exited(process)


async def test_fixed_devices_have_stable_ids_and_their_names_as_models(host):
    async def offer(name, **keys):
        return await scripted.ScriptedDriver(name, Pool(**keys), host).offer()

    plain = await offer("lab", devices=("b1", "b2"))
    named = await offer("lab", devices=("b2", "b1"), model="esp32")
    other = await offer("other", devices=("b1",))
    assert [kind.spec.model for kind in plain.kinds] == ["b1", "b2"]
    assert [kind.spec.model for kind in named.kinds] == ["esp32"]
    assert plain.fixed[0].id == named.fixed[1].id != other.fixed[0].id


async def test_hooks_get_the_device_and_report_only_through_the_file(pool, host, monkeypatch):
    monkeypatch.setenv("SIMLEASE_TOKEN", "a caller's")
    driver, device = await pool(
        env={"RACK": "7"},
        create='echo "SIMLEASE_DEVICE=$SIMLEASE_DEVICE \\$(x)" > "$SIMLEASE_OUTPUT"',
        start='printf "SIMLEASE_DEVICE_ADDRESS=tcp://a\\r\\n\\nKEY=a=b" > "$SIMLEASE_OUTPUT"',
        reset='echo CHAT=1; test -d "$SIMLEASE_DEVICE_DIR" && echo "$SIMLEASE_POOL $RACK $KEY '
        '$SIMLEASE_DEVICE_ID $SIMLEASE_DEVICE $SIMLEASE_DEVICE_ADDRESS$SIMLEASE_TOKEN" > log',
    )
    device = await driver.reset(await driver.start(await driver.create(device)))
    assert (device.address, device.environment) == ("tcp://a", {"KEY": "a=b"})
    assert lines(host) == ["lab 7 a=b dev_1 lab-1 $(x) tcp://a"]
    assert await driver.inventory() == [device]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (
            {"reset": r"printf 'no \033[31mpower\n' >&2; exit 3"},
            "reset hook of pool lab for b1 exited with code 3: no power$",
        ),
        ({"reset": "sleep 300", "reset_timeout_ms": 100}, "did not finish within 100ms"),
        ({"reset": 'echo oops > "$SIMLEASE_OUTPUT"'}, "line 1 of SIMLEASE_OUTPUT"),
        ({"reset": 'echo SIMLEASE_DEVICE=b2 > "$SIMLEASE_OUTPUT"'}, "reported SIMLEASE_DEVICE"),
        ({"check": "false", "reset_timeout_ms": 200}, "not ready 200ms after its reset. Its check"),
    ],
)
async def test_a_failed_hook_is_named_with_its_cause(pool, host, keys, expected):
    driver, device = await pool(**keys)
    with pytest.raises(SimleaseError, match=expected):
        await driver.reset(device)
    assert host.ledger.names() == []


async def test_check_gates_readiness_and_is_the_probe(pool, host):
    driver, device = await pool(check="echo >> log; test $(wc -l < log) -eq 3")
    await driver.start(device)
    assert len(lines(host)) == 3
    assert (await driver.check(device)).state == "stopped"
    for broken in ("sleep 300", "./absent"):
        driver, device = await pool(check=broken, check_timeout_ms=100)
        assert (await driver.check(device)).state == "unknown"


async def test_what_hooks_leave_running_ends_with_the_device(pool, host):
    driver, device = await pool(start=SERVE, reset=SERVE)
    for finish in (driver.stop, driver.destroy):
        await driver.reset(await driver.start(await driver.start(device)))
        assert len(alive(host)) == 2
        await finish(device)
        assert (alive(host), host.ledger.names()) == ([], [])
    assert list(host.folder("lab").iterdir()) == []


async def test_a_device_whose_processes_died_is_stopped_and_comes_back(pool, host):
    driver, device = await pool(start=SERVE, reset="true", stop="false")
    for mend in (driver.start, driver.reset):
        await mend(device)
        assert (await driver.check(device)).state == "running"
        await crash(host)
        assert (await driver.check(device)).state == "stopped"
    await driver.stop(device)


async def test_a_failed_stop_hook_still_ends_the_processes(pool, host):
    driver, device = await pool(start=SERVE, stop="false")
    with pytest.raises(SimleaseError, match="stop hook"):
        await driver.stop(await driver.start(device))
    assert alive(host) == []


async def test_a_started_device_is_stopped_after_a_reboot(pool, monkeypatch):
    driver, device = await pool(start="true")
    assert (await driver.check(await driver.start(device))).state == "running"
    monkeypatch.setattr(scripted, "boot_id", lambda: "another")
    assert (await driver.check(device)).state == "stopped"


async def test_without_a_reset_hook_a_created_device_is_made_again(pool, host):
    driver, device = await pool(**logging("create", "start", "stop", "destroy"))
    device = await driver.reset(await driver.start(await driver.create(device)))
    await driver.destroy(device)
    await driver.destroy(device)
    life = ["create lab-1", "start lab-1", "stop lab-1", "destroy lab-1"]
    assert lines(host) == life * 2
    assert await driver.inventory() == []


async def test_without_a_reset_hook_a_fixed_device_is_stopped_and_started(pool, host):
    driver, device = await pool(**logging("start", "stop"))
    await driver.reset(await driver.start(device))
    assert lines(host) == ["start b1", "stop b1", "start b1"]


async def test_a_device_that_is_what_create_left_running_is_lost_with_it(pool, host):
    driver, device = await pool(create=SERVE, destroy="kill $(tail -n 1 pids)")
    device = await driver.start(await driver.create(device))
    for renew in (driver.reset, driver.start):
        device = await renew(device)
        assert len(alive(host)) == 1
        await driver.stop(device)
    await driver.start(device)
    await crash(host)
    assert (await driver.check(device)).state == "missing"
    await driver.destroy(device)


async def test_a_create_that_was_cut_short_is_destroyed_by_its_reported_name(pool, host):
    create = f'echo SIMLEASE_DEVICE=vm-7 > "$SIMLEASE_OUTPUT"; {SERVE}; wait'
    driver, device = await pool(create=create, **logging("destroy"))
    creating = asyncio.create_task(driver.create(device))
    await eventually(lambda: alive(host))
    creating.cancel()
    await asyncio.wait([creating])
    await driver.destroy(device)
    assert (lines(host), alive(host)) == (["destroy vm-7"], [])


async def test_a_failed_destroy_keeps_the_device_for_another_try(pool):
    driver, device = await pool(create="true", destroy="false")
    device = await driver.start(await driver.create(device))
    for _ in range(2):
        with pytest.raises(SimleaseError, match="destroy hook"):
            await driver.destroy(device)
    assert await driver.inventory() == [device]


async def test_tools_come_from_the_home_and_take_arguments_as_they_are(pool, host, tmp_path):
    driver, device = await pool(tools={"flash": ("./python", "./flash.py", "-v")})
    command = driver.command(device, "flash", ["$(x); y", "./a"], confine_to=tmp_path)
    assert command.argv == [f"{host.home}/python", f"{host.home}/flash.py", "-v", "$(x); y", "./a"]
    assert command.env["SIMLEASE_DEVICE"] == "b1"
    for tool, args, code in [
        ("flash", ["../x"], "PASSTHROUGH_REFUSED"),
        ("sh", [], "UNKNOWN_PASSTHROUGH_TOOL"),
    ]:
        with pytest.raises(SimleaseError) as refusal:
            driver.command(device, tool, args, confine_to=tmp_path)
        assert refusal.value.code == code
    assert [finding.severity for finding in await driver.diagnose()] == ["error"]


async def test_a_screenshot_is_the_png_that_the_hook_prints(pool):
    driver, device = await pool(screenshot=r"printf '\211PNG\r\n\032\nrest'")
    assert await driver.screenshot(device) == b"\x89PNG\r\n\x1a\nrest"
    for keys, expected in [({"screenshot": "echo hi"}, "no PNG"), ({}, "cannot take")]:
        driver, device = await pool(**keys)
        with pytest.raises(SimleaseError, match=expected):
            await driver.screenshot(device)


async def test_the_manuals_server_pool_gives_each_holder_a_new_server(host):
    manual = (Path(__file__).parents[2] / "docs/drivers.md").read_text()
    table = tomllib.loads(re.search(r"\[pools\.files\].*?(?=```)", manual, re.DOTALL)[0])
    driver = scripted.ScriptedDriver("files", msgspec.convert(table["pools"]["files"], Pool), host)
    spec = (await driver.offer()).kinds[0].spec
    device = await driver.start(await driver.create(Handle(id="dev_1", spec=spec)))
    (host.folder("files") / "dev_1/scratch/www/mine").touch()
    for status in (200, 404):
        async with aiohttp.request("GET", f"{device.address}/mine") as reply:
            assert reply.status == status
        device = await driver.reset(device)
    await driver.destroy(device)
    assert host.ledger.names() == []


async def test_other_tasks_run_between_the_launches_of_a_pools_hooks(host, monkeypatch):
    names = tuple(f"b{n}" for n in range(10))
    wait_for_all = "echo >> log; until [ $(wc -l < log) = 10 ]; do sleep .05; done"
    driver = scripted.ScriptedDriver("lab", Pool(devices=names, start=wait_for_all), host)
    launches, launch, loop = [], ledger.launch, asyncio.get_running_loop()

    def noting_launch(*args):
        launches.append("launch")
        loop.call_soon(launches.append, "other work")
        return launch(*args)

    monkeypatch.setattr(ledger, "launch", noting_launch)
    await asyncio.gather(*map(driver.start, (await driver.offer()).fixed))
    assert launches == ["launch", "other work"] * 10


async def test_a_pool_runs_no_more_hooks_than_its_descriptors_allow(pool, host, monkeypatch):
    monkeypatch.setattr(hooks, "descriptor_limit", lambda: 8)
    driver, _ = await pool(start="echo begin >> log; sleep .1; echo end >> log")
    await asyncio.gather(*map(driver.start, (await driver.offer()).fixed))
    assert lines(host) == ["begin", "end"] * 2
