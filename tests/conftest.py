import gc
import os
import signal

import pytest
from support.fleet import Fleet
from support.isolated_fleet import IsolatedFleet
from support.lab import Lab

# Each of these has a test that runs for many seconds. Started last, it would keep one of xdist's
# workers busy while the others have nothing left to do.
_RUN_FIRST = (
    "tests/simulation/test_seeds.py",
    "tests/pool/test_machine.py",
    "tests/gateway/test_fleet_model.py",
    "tests/packaging/test_soak.py",
)


def pytest_configure():
    gc.set_threshold(10_000)  # The default of 700 makes the model tests collect far too often.
    # Under nohup or a shell's `&` these are ignored, and every child would inherit that.
    # A handler is not inherited.
    for signum in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(signum) == signal.SIG_IGN:
            signal.signal(signum, lambda *_: None)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(_RUN_FIRST))


def pytest_collection_finish():
    gc.freeze()  # The imported modules stay, so the garbage collector need not scan them again.


@pytest.fixture
def lab():
    lab = Lab()
    yield lab
    lab.close()


@pytest.fixture
def fleet():
    """Call `fleet.start()`, then add workers and agents."""
    fleet = Fleet()
    yield fleet
    fleet.close()


@pytest.fixture(scope="module")
def module_isolated_fleet(request):
    """One for a whole module, whose WORKER_TOML, if it has one, is added to the worker's config."""
    with IsolatedFleet(getattr(request.module, "WORKER_TOML", "")) as fleet:
        yield fleet


@pytest.fixture
def isolated_fleet(module_isolated_fleet):
    """The module's fleet, with no outage and no lease left from an earlier test."""
    yield module_isolated_fleet
    module_isolated_fleet.clear()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))


def _forbid_skip(report):
    """In CI a skip is a failure: it would hide a program that the set-up did not install."""
    if report.skipped and os.environ.get("SIMLEASE_TEST_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"skips are forbidden here: {report.longrepr}"
    return report
