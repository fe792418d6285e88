"""Real pytest runs with the plugin, and the examples in the manual."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

import simlease

DOCS = Path(__file__).parents[2] / "docs"

# The other installed plugins take seconds to import. `-p` finds ours by its entry point.
ALONE = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
OURS = ("-p", "simlease")

TOGETHER = """
import os, pathlib, time, pytest

@pytest.mark.parametrize("turn", range(2))
def test_together(device, turn):
    pathlib.Path(f"held-{turn}").write_text(device.name)
    deadline = time.monotonic() + 60
    while len(list(pathlib.Path().glob("held-*"))) < 2:
        assert time.monotonic() < deadline
        time.sleep(0.02)
    assert turn == 0, "on purpose"
"""

FAILURES = """
import subprocess, pytest

def take_away(device):
    subprocess.run(["simlease", "release", device.lease_id], check=True)

def test_lost(device):
    take_away(device)

def test_lost_and_wrong(device):
    take_away(device)
    assert 1 == 2

@pytest.mark.parametrize("odd", ["../" + "x" * 300])
@pytest.mark.device("board")
def test_wrong(device, odd):
    assert 1 == 2

def test_blind(device):
    assert 1 == 2

@pytest.mark.xfail
@pytest.mark.device("board")
def test_expected(device):
    assert 1 == 2

@pytest.mark.device("nothing")
def test_no_driver(device): ...

@pytest.mark.device(colour="red")
def test_misspelt(device): ...
"""

UNRELATED = """
import sys, pytest

@pytest.mark.device("cuda")
def test_theirs(device, request):
    assert (device, request.node.get_closest_marker("device").args) == ("theirs", ("cuda",))
    loaded = {name for name in sys.modules if name.startswith("simlease")}
    assert loaded == {
        "simlease", "simlease._lazy", "simlease._version",
        "simlease.testing", "simlease.testing._plugin",
    }

@pytest.mark.device("cuda")
def test_their_marker_chooses_nothing(simlease_device): ...
"""


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)


def outcomes(folder):
    """From the JUnit file, each test's failures and errors by the test's bare name."""
    cases = {}
    for case in ElementTree.parse(folder / "junit.xml").iter("testcase"):
        found = cases.setdefault(case.get("name").partition("[")[0], [])
        found += [f"{c.tag}: {c.text}" for c in case if c.tag in ("failure", "error")]
    return cases


@pytest.mark.outside
def test_xdist_workers_get_a_browser_each_and_the_manuals_tests_pass(browsers, python, tmp_path):
    # With loadgroup, the first two tests go to different workers.
    (tmp_path / "test_a.py").write_text(TOGETHER)
    for number, code in enumerate(examples("pytest.md")):
        (tmp_path / f"test_manual{number}.py").write_text(code)
    flags = ("-n2", "--dist=loadgroup", "--simlease-platform=web", "--junitxml=junit.xml")
    flags += ("-p", "xdist", *OURS, "--strict-markers", "--show-capture=no")
    done = python(browsers, "-m", "pytest", *flags, env=ALONE)
    assert "1 failed, 5 passed" in done.stdout, done
    assert len({path.read_text() for path in tmp_path.glob("held-*")}) == 2
    [kept] = (tmp_path / "simlease-screenshots").iterdir()
    assert kept.read_bytes().startswith(b"\x89PNG")
    assert str(kept) in done.stdout
    assert f'name="simlease_screenshot" value="{kept}"' in (tmp_path / "junit.xml").read_text()


def test_each_failure_is_reported_once_with_its_cause(local, python, tmp_path):
    (tmp_path / "test_it.py").write_text(FAILURES)
    (tmp_path / "pytest.ini").write_text("[pytest]\nsimlease_platform = solo\n")
    flags = ("--junitxml=junit.xml", "--simlease-screenshots=shots")
    done = python(local, "-m", "pytest", *OURS, *flags, env=ALONE)
    assert "4 failed, 1 xfailed, 2 errors" in done.stdout, done
    [kept] = (tmp_path / "shots").iterdir()
    found = outcomes(tmp_path)
    for name, pattern in {
        "test_lost": r"failure: simlease: Lease \S+ on s1 was lost \(released\)",
        "test_lost_and_wrong": r"failure: .*assert 1 == 2.*was lost \(released\)",
        "test_wrong": f"failure: .*{re.escape(str(kept))}",
        "test_blind": "failure: .*No screenshot of s1",
        "test_no_driver": "error: simlease: .*nothing.*NO_DRIVER",
        "test_misspelt": "error: simlease: .*colour",
    }.items():
        [text] = found[name]
        assert re.match(pattern, text, re.S), text


@pytest.mark.parametrize("module", ["conftest", "their_plugin"])
def test_a_suites_own_fixture_and_marker_win_and_nothing_is_loaded(lab, python, tmp_path, module):
    (tmp_path / "test_it.py").write_text(UNRELATED)
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers = device(name): theirs\n")
    (tmp_path / f"{module}.py").write_text(
        "import pytest\n@pytest.fixture(name='device')\ndef theirs(): return 'theirs'\n"
    )
    earlier = () if module == "conftest" else ("-p", module)
    done = python(lab, "-m", "pytest", *earlier, *OURS, "--strict-markers", env=ALONE)
    assert "1 passed, 1 error" in done.stdout, done
    assert "No platform was chosen. Mark the test with @pytest.mark.simlease_device" in done.stdout
    assert [path.name for path in lab.home.iterdir()] == ["config.toml"]


PASSWORDS = """
import os, pytest, simlease

PROXY = os.environ["PROXY"]

@pytest.mark.device("board", options={"proxy": PROXY})
def test_marker(device): ...

def test_block():
    with simlease.lease("board", options={"proxy": PROXY}): ...

@pytest.mark.parametrize("proxy", [PROXY])
@pytest.mark.device("board")
def test_label(device, proxy): ...
"""


def test_no_report_or_label_has_a_proxys_password(local, python, tmp_path):
    (tmp_path / "test_it.py").write_text(PASSWORDS)
    proxy = {"PROXY": "http://ana:secret@proxy.test"}
    done = python(local, "-m", "pytest", *OURS, "--tb=long", env=ALONE | proxy)
    assert "1 failed, 1 passed, 1 error" in done.stdout, done
    assert "secret" not in done.stdout + done.stderr
    events = local.http("GET", "/v1/events").body.decode()
    assert ("test_label[http://ana:***@" in events, "secret" in events) == (True, False)


def test_the_manuals_programs_run(browsers, python, tmp_path):
    (tmp_path / "app.bin").write_text("bits")
    web, boards, group, lost = (python(browsers, "-c", code) for code in examples("python.md"))
    assert [(done.code, done.stderr) for done in (web, boards, group, lost)] == [(0, "")] * 4
    assert "webSocketDebuggerUrl" in web.stdout
    assert lost.stdout.endswith("released\n")


def test_a_strict_type_checker_knows_every_public_name(lab, python, tmp_path):
    (tmp_path / "sample.py").write_text(f"""
from typing import assert_type
from simlease import {", ".join(simlease.__all__)}

with lease("web", ttl="90s", timeout=1.5) as device:
    assert_type(device, Device)
    assert_type(device.address, str | None)
    assert_type(device.exec("adb", "shell").stdout, bytes)

with leases("web", count=2, others=[{{"platform": "ios"}}], priority=1) as (first, second, third):
    assert_type(second, Device)

async def main(error: LeaseLost) -> SimleaseError:
    async with lease("web") as device:
        assert_type(device, AsyncDevice)
        assert_type(await device.screenshot(), bytes)
    async with leases("web", count=2) as devices:
        assert_type(devices, tuple[AsyncDevice, ...])
    assert_type(error.reason, str)
    return error

# --strict fails on an ignore that is not needed.
lease("web", colour="red")  # type: ignore[call-arg]
leases("web", colour="red")  # type: ignore[call-arg]
from simlease import nothing  # type: ignore[attr-defined]
""")
    done = python(lab, "-m", "mypy", "--strict", "--cache-dir=/dev/null", "sample.py")
    assert done.code == 0, done
    assert all(getattr(simlease, name) for name in simlease.__all__)
