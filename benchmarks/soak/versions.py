"""The two versions of simlease that a mixed soak runs: this checkout, and the first release."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from release import source

import simlease
from benchmarks import ROOT
from benchmarks.harness import Unavailable


class Version(NamedTuple):
    number: str
    python: Path
    packages: Path
    """The folder that holds the `simlease` package."""
    checkout: Path
    """Agents use simlease's internals, so each version runs the agent of its own checkout."""

    @property
    def command(self):
        return self.python.with_name("simlease")

    def environment(self, lab):
        return {
            "PATH": os.pathsep.join([str(self.python.parent), lab.env["PATH"]]),
            "PYTHONPATH": os.pathsep.join([str(self.packages), str(self.checkout)]),
        }


CURRENT = Version(
    simlease.__version__, Path(sys.executable), Path(simlease.__file__).parents[1], ROOT
)


def install_release():
    """The release, in an environment of its own, since its dependencies are not this version's."""
    folder = ROOT / ".tools" / f"simlease-{source.VERSION}"
    checkout, python, done = folder / "source", folder / "venv/bin/python", folder / "done"
    folder.parent.mkdir(exist_ok=True)
    with open(folder.parent / "prepare.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done.exists() and python.exists()):
            if reason := source.why_missing():
                raise Unavailable(reason)
            print(f"set-up: installing simlease {source.VERSION} in {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            source.extract(checkout)
            _set_up(sys.executable, "-m", "venv", folder / "venv")
            pip = [python, "-m", "pip", "--quiet", "--disable-pip-version-check", "install"]
            _set_up(
                *pip, "--constraint", checkout / "requirements.lock", f"{checkout}[postgres,s3]"
            )
            done.touch()
    return Version(source.VERSION, python, checkout / "src", checkout)


def _set_up(*argv):
    if subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode:
        raise Unavailable(f"simlease {source.VERSION} could not be installed, for the reason above")
