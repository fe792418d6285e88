import pytest
from support.fleet import Fleet
from support.lab import OFFLINE_BROWSER
from support.waiting import until


@pytest.fixture(scope="module")
def module_fleet():
    fleet = Fleet()
    try:
        fleet.start()
        fleet.host = fleet.worker("host", f"[web]\nmaxRunning = 2\n{OFFLINE_BROWSER}\n")
        fleet.client = fleet.agent()
        yield fleet
    finally:
        fleet.close()


@pytest.fixture
def browsers(module_fleet):
    """A gateway, its worker `host` with two browsers, and `client`. No lease may be left."""
    yield module_fleet
    try:
        for lab in (module_fleet.gateway, module_fleet.host):
            until(lambda: not ((status := lab.status())["leases"] or status["waiting"]))  # noqa: B023
    finally:
        module_fleet.client.end_jobs()
        module_fleet.host.end_jobs()
        module_fleet.host.http("DELETE", "/v1/leases")
