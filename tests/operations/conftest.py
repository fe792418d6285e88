import pytest
from PIL import Image
from support.fleet import Fleet
from support.waiting import until

LIMITS = "[lease]\nmaxPerRequester = 100\n"
# The only tool is harmless whatever arguments it is given.
POOL = """
[pools.board]
devices = ["b1"]
reset = "true"
save = 'touch "$SIMLEASE_BASELINE_DIR/state"'
restore = "true"
screenshot = "cat screen.png"
tools.echo = ["echo"]
"""


@pytest.fixture(scope="session")
def shared_fleet():
    fleet = Fleet()
    try:
        fleet.member = fleet.start(LIMITS).worker("w1", LIMITS + POOL)
        Image.new("RGB", (8, 8)).save(fleet.member.home / "screen.png")
        yield fleet
    finally:
        fleet.close()


@pytest.fixture
def site(shared_fleet):
    """A gateway, and one worker, `member`, with one free board."""
    yield shared_fleet
    shared_fleet.member.http("POST", "/v1/nuke", {})
    shared_fleet.clear(shared_fleet.member)
    # Events are relayed in batches, and a late one would count in the next test.
    until(lambda: endings(shared_fleet.gateway) == endings(shared_fleet.member))


def endings(lab):
    return len(lab.events("lease.released")) + len(lab.events("lease.expired"))


@pytest.fixture(params=["worker", "gateway"])
def daemon(request, site):
    return site.member if request.param == "worker" else site.gateway
