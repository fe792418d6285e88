"""What real SDKs and emulators do, as other projects have measured it."""

import asyncio
import shutil
import subprocess

import psutil
import pytest
from support.android_sdk import boot, free_port

from simlease.agent_device.host.confinement import Confinement
from simlease.agent_device.host.folder import DaemonFolder
from simlease.config.settings import Android
from simlease.drivers import SimleaseError, Spec
from simlease.drivers.android.phones import AndroidPhoneDriver

TOKEN = ".emulator_console_auth_token"


async def test_api_36_boots_because_the_gpu_is_switched_on(sdk, make, host):
    sdk.add_image("36", "google_apis")
    spec = Spec("android", "Pixel 8", "36", False, "google_apis")
    await boot(make(boot_timeout_ms=20_000), spec=spec)
    config = next(host.home.rglob("config.ini")).read_text().splitlines()
    assert [line for line in config if "gpu.enabled" in line] == ["hw.gpu.enabled=yes"]
    assert sdk.calls(" -gpu ")


async def test_a_snapshot_is_saved_on_the_hosts_gpu(sdk, make):
    driver = make(gpu="host")
    await driver.reset(await boot(driver))
    assert len(sdk.calls("-wipe-data")) == 1


@pytest.mark.parametrize(
    ("system", "settings", "flags"),
    [
        ("darwin", {}, "-gpu host -feature -Vulkan"),
        ("linux", {}, "-gpu auto"),
        ("linux", {"headless": False}, "-gpu auto -feature -Vulkan"),
        ("darwin", {"gpu": "swiftshader_indirect"}, "-gpu swiftshader_indirect"),
        ("linux", {"args": ("-gpu", "host")}, "-feature -Vulkan"),
        ("darwin", {"args": ("-feature", "Vulkan")}, "-gpu host"),
    ],
)
def test_the_gpu_mode_suits_the_machine_and_yields_to_the_settings(system, settings, flags):
    from simlease.drivers.android.graphics import gpu_flags

    assert gpu_flags(Android(**settings), system) == flags.split()


async def test_android_studio_alone_is_one_named_step_from_working(
    sdk, make, tmp_path, monkeypatch
):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    sdk.fail("no-java-on-path")
    java = tmp_path / "Applications/Android Studio.app/Contents/jbr/Contents/Home/bin/java"
    java.parent.mkdir(parents=True)
    java.touch(0o755)
    tools = (sdk.root / "cmdline-tools").rename(tmp_path / "not yet installed")
    driver = make()
    with pytest.raises(SimleaseError, match="no cmdline-tools") as raised:
        await driver.offer()
    tools.rename(sdk.root / "cmdline-tools")
    assert (await driver.offer()).kinds
    assert "SDK Manager" in raised.value.hint


def test_java_home_is_kept_unless_it_is_too_old(tmp_path, monkeypatch):
    from simlease.drivers.android.java import java_variables

    own, studio = tmp_path / "jdk", tmp_path / "android-studio/jbr"
    for home in (own, studio):
        (home / "bin").mkdir(parents=True)
        (home / "bin/java").touch(0o755)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("JAVA_HOME", str(own))
    for version, chosen in {"21.0.4": own, "1.8.0_392": studio, "11.0.2": studio}.items():
        (own / "release").write_text(f'JAVA_VERSION="{version}"\n')
        assert java_variables() == {"JAVA_HOME": str(chosen)}


@pytest.fixture(params=["stand-in", "real"])
def emu(request, sdk):
    """Runs `adb emu`, which needs no server when it is given a serial."""
    program = sdk.adb if request.param == "stand-in" else shutil.which("adb")
    if not program:
        pytest.skip("adb is not installed")

    def emu(device, home, *words):
        argv, env = [program, "-s", device.name, "emu", *words], {"HOME": str(home)}
        env |= device.environment
        return subprocess.run(argv, env=env, capture_output=True, check=True, timeout=30).stdout

    return emu


async def test_agent_devices_adb_gets_past_the_consoles_token(sdk, make, emu, tmp_path):
    device = await boot(make())
    assert b"KO" in emu(device, tmp_path / "another home", "geo", "fix", "1", "2")
    folder = DaemonFolder(tmp_path / "daemon")
    selectors = {"platform": "android", "serial": device.name}
    home = folder.make(Confinement("t", selectors, {}, {}), "packages")["HOME"]
    said = emu(device, home, "geo", "fix", "13.4", "52.5")
    folder.remove()
    with sdk.world as state:
        assert (said, state["emulators"][device.name].get("place")) == (b"OK\r\n", ["13.4", "52.5"])
    assert (tmp_path / TOKEN).read_text()


async def test_an_empty_token_file_does_not_stop_emulators(sdk, make, emu, tmp_path):
    (tmp_path / TOKEN).touch()
    driver = make()
    device = await driver.reset(await boot(driver))
    assert len(sdk.calls("-wipe-data")) == 1
    assert emu(device, tmp_path, "avd", "name") == b""


async def test_a_console_that_refuses_the_token_is_named_without_the_token(tmp_path, sdk):
    from simlease.drivers.android import console

    async def refuse(reader, writer):
        writer.write(b"Android Console: Authentication required\r\nOK\r\n")
        await reader.readline()
        writer.write(b"KO: authentication token does not match\r\n")
        writer.close()

    (tmp_path / TOKEN).write_text("s3cret\n")
    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        with pytest.raises(SimleaseError, match="token does not match") as raised:
            await console.ask(server.sockets[0].getsockname()[1], "ping", timeout_ms=30_000)
    assert "s3cret" not in str(raised.value)


async def test_the_users_own_crash_dumps_are_left_alone(sdk, make, host):
    (dump := sdk.state / "crashes/mine.dmp").parent.mkdir()
    dump.touch()
    device = await boot(make())
    assert dump.exists()
    environment = psutil.Process(sdk.emulator_pid(device.name)).environ()
    assert environment["ANDROID_EMU_CRASH_REPORTING_DATABASE"].startswith(str(host.home))


async def test_the_snapshot_is_of_a_device_that_has_settled_if_it_ever_does(sdk, make, adb):
    driver = make()
    device = await driver.reset(await boot(driver))
    assert (await adb(device, "shell", "getprop stand_in.work_after_boot")).stdout == b"done\n"
    sdk.fail("never-idle")
    await driver.reset(await boot(driver, "dev_2"))
    assert len(sdk.calls("-wipe-data")) == 2


async def test_a_phone_that_would_ask_again_after_each_lease_is_refused_at_once(sdk, host):
    sdk.plug("PHONE1")
    with sdk.world as state:
        state["phones"]["PHONE1"]["allowed-once"] = True
    with pytest.raises(SimleaseError, match="Always allow"):
        await AndroidPhoneDriver(Android(phone_adb_port=free_port()), host).enrol("dev_1", "PHONE1")
