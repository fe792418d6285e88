#!/usr/bin/env python3
"""Installs what `demo`, `test`, `bench`, `fuzz` or `lowest` needs and lacks. It says so first.

Python packages go in .venv and other tools in .tools. Programs come from apt, for root or with
passwordless sudo, unless SIMLEASE_NO_APT is set. Whatever needs a missing program does without.
An older Python can run this file far enough to hand over to a newer one.
"""

import fcntl
import functools
import hashlib
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
TOOLS = ROOT / ".tools"
LOWEST = TOOLS / "lowest"
LOCK = ROOT / "requirements.lock"
PINNED = ("--constraint", LOCK)
OLDEST_PYTHON = (3, 11)
DEMO_TOOLS = ("playwright", "pytest")
LOWEST_TEST_TOOLS = ("editables", "pytest", "pytest-asyncio", "pytest-timeout", "pytest-xdist")

# program: (Debian's packages, who needs it)
PROGRAMS = {
    "adb": ("adb", "test"),
    "browser": ("chromium chromium-sandbox", "demo test bench"),
    "bwrap": ("bubblewrap", "demo test bench"),
    "chromedriver": ("chromium-driver", "test"),
    "faketime": ("faketime", "test"),
    "ffmpeg": ("ffmpeg", "test bench"),
    "firefox-esr": ("firefox-esr", "test"),
    "git": ("git", "test"),
    "nginx": ("nginx-light", "test"),
    "postgres": ("postgresql", "test bench"),
    "pgbouncer": ("pgbouncer", "test"),
    "tinyproxy": ("tinyproxy-bin", "test"),
    "curl": ("curl", "bench"),
    "wrk": ("wrk", "bench"),
}
# Debian starts these when it installs them. The tests run copies of their own.
SERVICES = {"nginx": "nginx", "pgbouncer": "pgbouncer", "postgres": "postgresql"}

FIND_BROWSER = "from simlease.drivers.web.executable import find_browser; find_browser(None, None)"


def main():
    if sys.argv[1:] not in (["demo"], ["test"], ["bench"], ["fuzz"], ["lowest"]):
        sys.exit("usage: scripts/prepare.py demo|test|bench|fuzz|lowest")
    if sys.version_info < OLDEST_PYTHON:
        hand_over_to_newer_python()
    TOOLS.mkdir(exist_ok=True)
    with open(TOOLS / "prepare.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        make_venv()
        if sys.argv[1] == "lowest":
            install_lowest_versions()
            return
        install_all(sys.argv[1])


def install_all(purpose):
    """apt, pip, micromamba and npm each use one core at most, so they run side by side."""
    programs = [name for name, (_, purposes) in PROGRAMS.items() if purpose in purposes.split()]
    with ThreadPoolExecutor() as beside:
        jobs = [beside.submit(install_programs, [name for name in programs if name != "browser"])]
        install_simlease()
        if purpose in ("test", "bench"):
            jobs.append(beside.submit(install_outside_tools, purpose))
        install_tools(purpose)
        for job in jobs:
            job.result()
    if "browser" in programs:  # Last, because simlease must be installed to look for a browser.
        install_programs(["browser"])


def install_outside_tools(purpose):
    if not (shutil.which("minio") or from_conda("minio", "minio-server")):
        say("found no MinIO and cannot install it, so going on without")
    # Not Debian's package, which would leave a service running.
    if purpose == "bench" and not (shutil.which("etcd") or from_conda("etcd", "etcd")):
        say("found no etcd and cannot install it, so going on without")
    if not succeeds(PYTHON, ROOT / "scripts" / "prepare_agent_device.py"):
        say("going on without agent-device")
    if purpose == "test" and not succeeds(PYTHON, ROOT / "scripts" / "prepare_browser_clients.py"):
        say("going on without Playwright for Node, Puppeteer and Vite")
    if purpose == "bench" and not succeeds(PYTHON, ROOT / "scripts" / "prepare_browserless.py"):
        say("going on without browserless")


def say(text):
    # One write, so that two threads' notices do not share a line.
    print(f"set-up: {text}\n", end="", file=sys.stderr, flush=True)


def succeeds(*argv):
    # Standard output belongs to the script that follows.
    done = subprocess.run(list(map(str, argv)), stdin=subprocess.DEVNULL, stdout=sys.stderr)
    return done.returncode == 0


def hand_over_to_newer_python():
    for minor in range(OLDEST_PYTHON[1], 30):
        python = shutil.which(f"python3.{minor}")
        # A version manager leaves commands for versions that are not switched on.
        if python and subprocess.run([python, "-V"], capture_output=True).returncode == 0:
            os.execv(python, [python, *sys.argv])
    sys.exit(f"simlease needs Python 3.11 or newer on PATH, and this is {sys.version.split()[0]}.")


def make_venv():
    if PYTHON.exists() and list(VENV.glob("lib/*/site-packages/pip")):
        return
    say("making .venv")
    make = [sys.executable, "-m", "venv", VENV]
    if not PYTHON.exists():
        make.append("--clear")  # The Python that it was made from is gone.
    # Debian ships this part of Python separately.
    package = f"python3.{sys.version_info.minor}-venv"
    if not (succeeds(*make) or (apt_install(package) and succeeds(*make))):
        sys.exit(f"Could not make .venv. On Debian or Ubuntu, install {package}.")


def read_pyproject():
    import tomllib

    return tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))


def requirements(config):
    return [*config["build-system"]["requires"], *config["project"]["dependencies"]]


def install_simlease():
    config = read_pyproject()
    project, to_install = config["project"], requirements(config)
    pins = LOCK.read_text(encoding="utf-8")
    once(
        VENV / "packages.done",
        [pins, to_install],
        "installing simlease's dependencies in .venv",
        ["install", *PINNED, *to_install, "editables"],
    )
    version = (ROOT / config["tool"]["hatch"]["version"]["path"]).read_text(encoding="utf-8")
    once(
        VENV / "simlease.done",
        [ROOT, version, project["scripts"], project.get("entry-points")],
        "linking this checkout into .venv",
        ["install", "--no-deps", "--no-build-isolation", "--editable", ROOT],
    )


def install_tools(purpose):
    config = read_pyproject()
    project, to_install = config["project"], requirements(config)
    pins = LOCK.read_text(encoding="utf-8")
    if purpose == "fuzz":
        to_fuzz = config["dependency-groups"]["fuzz"]
        notice = "installing atheris in .venv"
        once(VENV / "fuzz.done", [pins, to_fuzz], notice, ["install", *PINNED, *to_fuzz])
    if purpose == "demo":
        notice = "installing the example app's test tools in .venv"
        once(VENV / "demo.done", [pins, DEMO_TOOLS], notice, ["install", *PINNED, *DEMO_TOOLS])
    if purpose in ("demo", "fuzz"):
        return
    extras = [name for names in project.get("optional-dependencies", {}).values() for name in names]
    to_test = [*config["dependency-groups"]["dev"], *extras]
    once(
        VENV / "test-packages.done",
        [pins, to_test],
        "installing the test tools in .venv",
        # The tests import few of these modules, so compiling them all would waste time.
        ["install", "--no-compile", *PINNED, *to_test],
    )
    once(
        TOOLS / "wheels" / "wheels.done",
        [pins, to_install, PYTHON.resolve()],
        "saving wheels in .tools/wheels, so that the packaging tests need no network",
        ["wheel", "--wheel-dir", TOOLS / "wheels", *PINNED, *to_install],
    )


def lowest_versions(config):
    """Every requirement of the build, the package and its extras, pinned at its lower bound."""
    project = config["project"]
    groups = [config["build-system"]["requires"], project["dependencies"]]
    groups += project["optional-dependencies"].values()
    pins = []
    for requirement in (requirement for group in groups for requirement in group):
        pin, found = re.subn(r"^([^;]*?)>=", r"\1==", requirement)
        if not found:
            sys.exit(f"Give {requirement} a lower bound (>=) in pyproject.toml.")
        pins.append(pin)
    return pins


def install_lowest_versions():
    """Makes .tools/lowest, an environment with the oldest packages that pyproject.toml allows."""
    config = read_pyproject()
    pins = lowest_versions(config)
    python = LOWEST / "bin" / "python"
    if not (python.exists() or succeeds(PYTHON, "-m", "venv", "--clear", "--without-pip", LOWEST)):
        sys.exit("Could not make .tools/lowest.")
    # What the tests themselves import stays at the locked version.
    locked = LOCK.read_text(encoding="utf-8").splitlines()
    tools = [line for line in locked if line.partition("==")[0] in LOWEST_TEST_TOOLS]
    install = ["--python", python, "install"]
    notice = "installing the lowest allowed versions in .tools/lowest"
    once(LOWEST / "packages.done", [pins, tools], notice, [*install, *pins, *tools])
    once(
        LOWEST / "simlease.done",
        [ROOT, config],
        "linking this checkout into .tools/lowest",
        [*install, "--no-deps", "--no-build-isolation", "--editable", ROOT],
    )


def once(stamp, inputs, notice, pip_args):
    """Run pip, unless it has succeeded before with the same inputs."""
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()
    if stamp.exists() and stamp.read_text() == digest:
        return
    say(notice)
    if not succeeds(PYTHON, "-m", "pip", "--quiet", "--disable-pip-version-check", *pip_args):
        sys.exit("pip failed, for the reason above. Run this again once that is mended.")
    stamp.write_text(digest)


def install_programs(programs):
    missing = [name for name in programs if not is_installed(name)]
    if sys.platform != "linux" and "bwrap" in missing:
        missing.remove("bwrap")
    # Ubuntu's Chromium is a snap, which cannot use simlease's profile folders.
    useless = ("browser", "chromedriver") if is_ubuntu() else ()
    wanted = [name for name in missing if name not in useless]
    # One call is faster, but installs nothing if this system lacks any one of the packages.
    if wanted and not apt_install_programs(wanted) and len(wanted) > 1:
        for name in wanted:
            apt_install_programs([name])
    for name in missing:
        if not is_installed(name):
            say(f"found no {name} and cannot install it, so going on without")


def apt_install_programs(programs):
    packages = " ".join(PROGRAMS[name][0] for name in programs)
    return apt_install(packages, [SERVICES[name] for name in programs if name in SERVICES])


def is_installed(program):
    if program == "browser":
        return subprocess.run([PYTHON, "-c", FIND_BROWSER], capture_output=True).returncode == 0
    if program == "postgres":
        return bool(
            shutil.which("initdb") or list(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        )
    return bool(shutil.which(program) or shutil.which(program, path="/usr/sbin"))


def from_conda(program, package):
    """Whether .tools/PROGRAM/bin has it, after installing it there with micromamba if need be."""
    prefix = TOOLS / program
    if (prefix / "bin" / program).exists():
        return True
    if not shutil.which("micromamba"):
        return False
    say(f"installing {package} from conda-forge in .tools/{program}")
    create = ["micromamba", "create", "--yes", "--quiet", "--prefix", prefix]
    if succeeds(*create, "--override-channels", "--channel", "conda-forge", package):
        return True
    shutil.rmtree(prefix, ignore_errors=True)
    return False


def is_ubuntu():
    release = Path("/etc/os-release")
    return release.exists() and "ID=ubuntu" in release.read_text().split()


@functools.lru_cache  # Once is enough.
def update_apt(*apt):
    succeeds(*apt, "update")  # One unreachable source fails this, and need not stop the install.


def apt_install(packages, services=()):
    """`services` come with the packages, and are left stopped and disabled."""
    as_root = [] if os.geteuid() == 0 else ["sudo", "-n"]
    if os.environ.get("SIMLEASE_NO_APT") or not shutil.which("apt-get"):
        return False
    if as_root and not (shutil.which("sudo") and succeeds(*as_root, "true")):
        return False
    say(f"installing {packages} with apt")
    apt = [*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    apt += ["-o", "DPkg::Lock::Timeout=120", "-o", "Dpkg::Use-Pty=0"]
    update_apt(*apt)
    if not succeeds(*apt, "install", "--no-install-recommends", *packages.split()):
        return False
    for service in services:
        say(f"stopping and disabling the {service} service that came with it")
        sbin = [*as_root, "env", "PATH=/usr/sbin:/usr/bin:/sbin:/bin"]
        succeeds(*sbin, "invoke-rc.d", service, "stop")
        succeeds(*sbin, "update-rc.d", service, "disable")
    return True


if __name__ == "__main__":
    main()
