from pathlib import Path

import pytest
from support import android_sdk

from simlease.config.settings import Android
from simlease.drivers.android.driver import EmulatorDriver

# The recorded outputs are not part of the project.
if not (Path(__file__).parents[4] / "shared" / "tool-outputs").is_dir():
    collect_ignore = ["test_android_samples.py"]


@pytest.fixture
def sdk(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("ANDROID_SDK_ROOT", raising=False)
    # It must be dropped, or it would win over the port that the driver chose.
    monkeypatch.setenv("ADB_SERVER_SOCKET", f"localfilesystem:{tmp_path}/nothing")
    for name, value in android_sdk.install(tmp_path / "android").items():
        monkeypatch.setenv(name, value)
    sdk = android_sdk.Sdk(tmp_path / "android")
    yield sdk
    sdk.close()


@pytest.fixture
async def make(sdk, host):
    drivers = []

    def make(**settings):
        drivers.append(EmulatorDriver(Android(**settings), host))
        return drivers[-1]

    yield make
    for driver in drivers:
        await driver.close()


@pytest.fixture
def adb(host, make):
    async def adb(device, *args):
        command = make().command(device, "adb", args, confine_to=None)
        scope = host.ledger.scope("holder")
        return await scope.run(command.argv, timeout_ms=30_000, env=command.env)

    return adb
