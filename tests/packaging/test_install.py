"""simlease as a user gets it: installed by pip, away from this checkout."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support.lab import OFFLINE_BROWSER

from scripts.prepare import lowest_versions

ROOT = Path(__file__).parents[2]
WHEELS = ROOT / ".tools" / "wheels"

ASK_THE_BROWSER = """
import os, urllib.parse, urllib.request
address = urllib.parse.urlsplit(os.environ["SIMLEASE_DEVICE_ADDRESS"]).netloc
print(urllib.request.urlopen(f"http://{address}/json/version").read().decode())
"""


def run(lab, *argv):
    env = lab.env | {"PIP_CONFIG_FILE": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    done = subprocess.run(argv, env=env, cwd=lab.root, capture_output=True, text=True, timeout=150)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def built_wheel(lab):
    pip = [sys.executable, "-m", "pip", "wheel", "--no-index", "--no-build-isolation"]
    run(lab, *pip, "--no-deps", ROOT)
    [wheel] = lab.root.glob("simlease-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert "simlease/py.typed" in archive.namelist()
        assert any(name.endswith("/LICENSE") for name in archive.namelist())
    return wheel


def git_url(lab):
    """The files as they are now, committed or not, less what .gitignore leaves out."""
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    repository = lab.root / "simlease.git"
    run(lab, "git", "init", "--bare", repository)
    git = ["git", "-C", ROOT, f"--git-dir={repository}", f"--work-tree={ROOT}"]
    run(lab, *git, "add", "--all")
    run(lab, *git, "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "All")
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
@pytest.mark.outside
def test_an_installed_copy_lends_a_real_browser(lab, source):
    if not (WHEELS / "wheels.done").exists():
        pytest.skip("no wheels to install from; scripts/test saves them")
    venv = lab.root / "venv"
    run(lab, sys.executable, "-m", "venv", "--without-pip", venv)
    python, simlease = venv / "bin" / "python", venv / "bin" / "simlease"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]
    run(lab, *pip, "--no-index", "--find-links", WHEELS, source(lab))
    assert str(venv) in run(lab, python, "-c", "import simlease; print(simlease.__file__)")

    lab.configure(f"[web]\n{OFFLINE_BROWSER}")
    if '"web"' not in run(lab, simlease, "catalog", "--json"):
        pytest.skip("no Chrome or Chromium is installed")
    answer = run(lab, simlease, "run", "--platform", "web", "--", python, "-c", ASK_THE_BROWSER)
    assert "webSocketDebuggerUrl" in answer
    assert any(str(python) in process.cmdline() for process in lab.processes())


def test_the_lock_pins_all_that_the_project_asks_for_and_names_no_host():
    config = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project, lock = config["project"], (ROOT / "requirements.lock").read_text()
    pins = re.findall(r"(?m)^([\w.-]+)==(\S+)", lock)
    groups = [project["dependencies"], config["build-system"]["requires"]]
    groups += [*config["dependency-groups"].values()]
    groups += [*project.get("optional-dependencies", {}).values()]
    for wanted in (Requirement(line) for group in groups for line in group):
        versions = [version for name, version in pins if name == canonicalize_name(wanted.name)]
        assert list(wanted.specifier.filter(versions)), f"run scripts/lock to pin {wanted}"
    assert not re.search(r"://|^-", lock, re.MULTILINE)


def test_the_lowest_versions_are_the_lower_bounds_of_every_requirement():
    config = {
        "build-system": {"requires": ["a>=1"]},
        "project": {
            "dependencies": ["b>=2.1; python_version >= '3.12'"],
            "optional-dependencies": {"extra": ["c[binary]>=3,<4"]},
        },
    }
    assert lowest_versions(config) == [
        "a==1",
        "b==2.1; python_version >= '3.12'",
        "c[binary]==3,<4",
    ]
    config["project"]["dependencies"] = ["b; python_version >= '3.12'"]
    with pytest.raises(SystemExit, match="lower bound"):
        lowest_versions(config)
