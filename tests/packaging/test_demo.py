import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.real_agent_device import installation

SCRIPTS = Path(__file__).parents[2] / "scripts"


def demo(lab, *args, script=SCRIPTS / "demo.py"):
    """Run it, and see that it leaves nothing behind and keeps away from the user's own daemon."""
    env = lab.env | {"SIMLEASE_URL": "not a URL"}
    argv = [sys.executable, script, *args]
    done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=170)
    assert lab.processes() == []
    assert os.listdir(lab.env["TMPDIR"]) == []
    assert os.listdir(lab.home) == ["config.toml"]
    return done


def assert_agents_took_turns(done, noun):
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("finds it clean") == 4
    story = [
        "checkout waits its turn",
        "number 2 in the queue",
        "login    is done",
        f"checkout holds {noun} 1, which login had",
        f"billing  holds {noun} 2, which search had",
    ]
    places = [done.stdout.index(line) for line in story]
    assert places == sorted(places)


@pytest.mark.outside
def test_four_agents_share_two_real_browsers_and_one_keeps_its_own_through_outages(lab):
    node = os.path.dirname(installation().node)
    lab.env["PATH"] = os.pathsep.join([lab.env["PATH"], node])
    done = demo(lab)
    if "No browser can run here" in done.stdout:
        pytest.skip(done.stdout.splitlines()[0])
    assert_agents_took_turns(done, "browser")
    cut, restarted = done.stdout.split("is cut", 1)[1].split("A test suite")[0].split("kill -9")
    assert "try again" in cut
    assert "still mine" in restarted
    assert "10 passed" in done.stdout.split("and comes back")[1]


def test_without_a_browser_a_scripted_pool_stands_in(lab):
    done = demo(lab, "--browser", lab.root / "no-chrome")
    assert "no-chrome" in done.stdout.splitlines()[0]
    assert_agents_took_turns(done, "folder")
    assert "is left out. It needs a browser." in done.stdout


def test_the_demo_fails_if_a_device_comes_back_dirty(lab):
    broken = lab.root / "demo.py"
    broken.write_text((SCRIPTS / "demo.py").read_text().replace("rm -rf", "true"))
    for name in ("demo_agent.py", "demo_fleet.py", "demo_remote.py"):
        (lab.root / name).symlink_to(SCRIPTS / name)
    done = demo(lab, "--browser", lab.root / "no-chrome", script=broken)
    assert done.returncode == 1
    assert "checkout found ['login']" in done.stderr
