"""Each platform's downloads, called in this process against the stand-ins."""

import pytest
from stand_ins.xcode_tools.downloads import add
from support import android_sdk, xcode

from simlease.config.settings import Android, Ios
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Want
from simlease.drivers import DriverHost
from simlease.drivers.android.driver import EmulatorDriver
from simlease.drivers.download_output import DownloadOutput
from simlease.drivers.ios.simulators import SimulatorDriver
from simlease.system.ledger import Ledger


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("ANDROID_AVD_HOME", "ANDROID_USER_HOME", "ANDROID_SDK_HOME"):
        monkeypatch.delenv(name, raising=False)
    return DriverHost(tmp_path, Ledger(tmp_path / "processes"), lambda device_id: None)


@pytest.fixture
def mac(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", xcode.install(tmp_path / "xcode")["PATH"])
    mac = xcode.Xcode(tmp_path / "xcode")
    yield mac
    assert mac.state["unknown"] == []


@pytest.fixture
def runtimes(mac, host):
    return SimulatorDriver(Ios(), host).components


@pytest.fixture
def sdk(tmp_path):
    android_sdk.install(tmp_path / "android")
    sdk = android_sdk.Sdk(tmp_path / "android")
    yield sdk
    sdk.close()


@pytest.fixture
def images(sdk, host):
    return EmulatorDriver(Android(sdk=str(sdk.root)), host).components


async def install(tools, version, *, accept=False):
    seen = []
    await tools.install(version, seen.append, accept_licenses=accept)
    return seen


async def refusal(work):
    with pytest.raises(SimleaseError) as caught:
        await work
    return caught.value


def test_only_one_plain_version_reaches_a_tool(runtimes, images):
    names = {"18": "18.0", " 18.1 ": "18.1", "18.1.0": "18.1", "18.3.1": "18.3.1"}
    assert {given: runtimes.version_to_install(given) for given in names} == names
    assert [images.version_to_install(given) for given in ("35", "36.1")] == ["35", "36.1"]
    others = ["", "-help", "--licenses", "35;default", "35 x", "$(id)", "35\n36", "../35", "all"]
    for tools in (runtimes, images):
        for version in [*others, ">=25", "25 - 26", "Baklava", "15", "\uff13\uff15"]:
            with pytest.raises(SimleaseError, match="can be downloaded"):
                tools.version_to_install(version)


@pytest.mark.parametrize(
    ("printed", "percent", "said"),
    [
        ("Downloading iOS 17.5 Simulator (21F79): 7.5% (551.5 MB of 7.34 GB)", 7, ""),
        (
            "Downloading iOS 18.1 Simulator (22B81): 63,2\xa0% (5 GB of 8 GB)\rFailed",
            63,
            "Failed\n",
        ),
        ("[====] 100% Computing updates...\r[=   ] 12% Downloading a.zip...\r", 12, ""),
        ("[=== ] 80% Unzipping... a\r[=   ] 3% Downloading b.zip\r", 80, ""),
        ("A fee of 30% applies.\n", None, "A fee of 30% applies.\n"),
    ],
)
def test_progress_is_told_from_what_else_a_tool_prints(printed, percent, said):
    output = DownloadOutput()
    for byte in printed.encode():
        output.feed(bytes([byte]))
    assert (output.percent, output.said().decode()) == (percent, said)


async def test_a_runtime_is_downloaded_only_for_a_model_that_could_run_it(runtimes):
    assert await runtimes.would_serve(Want("ios"), "18.1")
    assert await runtimes.would_serve(Want("ios", "iphone x"), "16.4")
    assert not await runtimes.would_serve(Want("ios", "iPhone 16"), "16.4")
    assert not await runtimes.would_serve(Want("ios", "iPhone 61"), "18.1")
    assert not await runtimes.would_serve(Want("ios", device_class="tv"), "18.1")
    assert not await runtimes.would_serve(Want("ios"), "17.5")


async def test_xcodebuild_is_tried_again_when_its_service_was_not_up(runtimes, mac):
    mac.fault("download", "no-service")
    assert (await install(runtimes, "18.3"))[-1] == 42
    found = (await runtimes.installed())[-1]
    assert (found.version, found.variant, found.size_bytes) == ("18.3.1", "22D8075", 7_340_000_000)


async def test_xcodebuilds_exit_code_is_not_trusted(runtimes, mac):
    mac.fault("download", "lie")
    error = await refusal(install(runtimes, "18.1"))
    assert "exited 0" in error.message
    assert "Recv failure" in error.message
    assert "551.5 MB" not in error.message


async def test_a_runtime_is_gone_when_its_removal_returns(runtimes, mac, monkeypatch):
    monkeypatch.setattr("simlease.drivers.ios.downloads._POLL_SECONDS", 0)
    with mac.edit() as state:
        add(state, "18.1")
        runtime = state["runtimes"][-1]["identifier"]
        mine = {"udid": "1", "name": "My phone", "state": "Shutdown", "runtime": runtime}
        state["sets"]["/Devices"] = {"1": mine}
    found = await runtimes.installed()
    assert [each.foreign_devices for each in found] == [0, 0, 1]
    await runtimes.remove(found[-1])
    assert mac.state["images"] == {}


async def test_a_licence_is_accepted_only_if_the_settings_say_so(images, sdk):
    error = await refusal(install(images, "33"))
    assert error.code == "LICENSE_NOT_ACCEPTED"
    assert "acceptAndroidLicenses" in error.hint
    assert not (sdk.root / "licenses").exists()
    assert set(await install(images, "33", accept=True)) <= {10, 42, 100}
    await install(images, "31")  # It has been accepted now.
    assert {"31", "33"} <= {each.version for each in await images.installed()}


async def test_an_sdkmanager_that_accepts_licences_by_itself_is_not_run(images, sdk):
    (sdk.root / "cmdline-tools/latest/source.properties").write_text("Pkg.Revision=23.0\n")
    assert (await refusal(install(images, "33"))).code == "LICENSE_NOT_ACCEPTED"
    assert not (sdk.root / "licenses").exists()
    await install(images, "33", accept=True)


async def test_an_image_counts_the_users_avds_and_can_be_removed(images, sdk, tmp_path):
    (avds := tmp_path / ".android/avd").mkdir(parents=True)
    (avds / "mine.ini").write_text(f"path={tmp_path}\n")
    folder = f"system-images/android-34/google_apis/{android_sdk.ABI}/"
    (tmp_path / "config.ini").write_text(f"image.sysdir.1 = {folder}\n")
    found = await images.installed()
    assert [each.foreign_devices for each in found] == [1, 0, 0]
    await images.remove(found[1])
    assert await images.installed() == [found[0], found[2]]
    assert await images.would_serve(Want("android", "pixel 8"), "35")
    assert not await images.would_serve(Want("android", "Wear OS Small Round"), "35")
    assert "Failed to find package" in (await refusal(install(images, "99"))).message
