"""A driver plug-in written against release 0.1.0 still loads and lends its devices."""

import shutil
import subprocess
import sys

import pytest
from release.surface import RELEASE


@pytest.fixture
def cabinet(lab):
    """A lab in which the plug-in is installed as a package, and has one device."""
    packages = lab.root / "packages"
    metadata = packages / "simlease_cabinet-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text(
        "Metadata-Version: 2.1\nName: simlease-cabinet\nVersion: 1\n"
    )
    (metadata / "entry_points.txt").write_text(
        "[simlease.drivers]\ncabinet = simlease_cabinet:CabinetDriver\n"
    )
    shutil.copy(RELEASE / "simlease_cabinet.py", packages)
    lab.env["PYTHONPATH"] = str(packages)
    lab.configure("[drivers.cabinet]\ndrawers = 1")
    return lab


def test_its_device_is_lent_kept_over_a_crash_and_reset_for_the_next_holder(cabinet):
    first = cabinet.lease("cabinet", "--device", "small", "--os", ">=2")
    lease_id = first["lease"]["id"]
    assert cabinet.cli("exec", lease_id, "append", "socks").code == 0
    assert cabinet.cli("exec", lease_id, "open").error["code"] == "UNKNOWN_PASSTHROUGH_TOOL"
    assert "The cabinet is unlocked." in cabinet.cli("doctor").stdout

    cabinet.crash()
    assert cabinet.cli("exec", lease_id, "read").stdout == "socks\n"
    picture = cabinet.http("GET", f"/v1/leases/{lease_id}/screenshot")
    assert picture.body.startswith(b"\x89PNG")
    assert cabinet.cli("release", lease_id).code == 0

    script = 'kill -0 "$DRAWER_PID" && cat "$SIMLEASE_DEVICE_ADDRESS" && echo "$SIMLEASE_DEVICE"'
    second = cabinet.cli("run", "--platform", "cabinet", "--", "sh", "-c", script)
    assert (second.code, second.stdout) == (0, first["device"]["driverDeviceId"] + "\n"), second


def test_it_passes_the_conformance_suite(cabinet):
    argv = [sys.executable, "-m", "simlease.testing", "--platform", "cabinet"]
    done = subprocess.run(argv, env=cabinet.env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done
    assert "PASSED" in done.stdout
