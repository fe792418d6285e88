from pathlib import Path

import pytest
from support.xcode import Xcode, install

from simlease.config.settings import Ios
from simlease.drivers.ios.phones import IphoneDriver
from simlease.drivers.ios.simulators import SimulatorDriver

# The recorded outputs are other people's, so they are kept beside the checkout.
_SAMPLES = Path(__file__).parents[4] / "shared" / "tool-outputs"

collect_ignore = [] if _SAMPLES.is_dir() else ["test_samples.py"]


@pytest.fixture
def sample():
    return lambda name: (_SAMPLES / name).read_bytes()


@pytest.fixture
def xcode(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", install(tmp_path / "xcode")["PATH"])
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    xcode = Xcode(tmp_path / "xcode")
    yield xcode
    assert xcode.state["unknown"] == []


@pytest.fixture
async def make(xcode, host):
    """Builds a driver with the given settings, as a new daemon would."""
    drivers = []

    def make(*, physical=False, **settings):
        drivers.append((IphoneDriver if physical else SimulatorDriver)(Ios(**settings), host))
        return drivers[-1]

    yield make
    for driver in drivers:
        await driver.close()
