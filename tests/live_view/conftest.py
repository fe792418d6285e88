from types import SimpleNamespace

import pytest
from PIL import Image
from support.api import take
from support.fleet import Fleet
from support.live_view import PAGE, WEB, Cdp

BOARDS = """
[pools.board]
devices = ["b1", "b2"]
reset = "true"
screenshot = "cat $HOME/screen.png"

[pools.blind]
devices = ["x1"]
reset = "true"
"""


@pytest.fixture(scope="module")
def farm():
    """A gateway, a worker with a browser and some boards, and an agent's token."""
    fleet = Fleet()
    try:
        fleet.start()
        worker = fleet.worker("mac-1", WEB + BOARDS)
        paint(worker, "red")
        yield SimpleNamespace(
            fleet=fleet,
            url=fleet.url,
            gateway=fleet.gateway,
            worker=worker,
            agent=fleet.agent(),
            paint=lambda colour: paint(worker, colour),
        )
    finally:
        fleet.close()


def paint(worker, colour):
    """Change what the boards' screens show."""
    Image.new("RGBA", (64, 48), colour).save(worker.root / "next.png")
    (worker.root / "next.png").replace(worker.root / "screen.png")


@pytest.fixture(scope="module")
def browser_lease(farm):
    return take(farm.gateway, farm.agent.secret, platform="web", label="login-fix")


@pytest.fixture
def web(farm, browser_lease):
    """A leased browser that shows `PAGE`, with its holder's connection as `tab`."""
    (on_worker,) = [x for x in farm.worker.status()["leases"] if x["id"] == browser_lease["id"]]
    with Cdp(on_worker["address"]) as tab:
        tab.show(PAGE)
        yield SimpleNamespace(
            id=browser_lease["id"],
            address=on_worker["address"],
            tab=tab,
            holder=(farm.url, browser_lease["id"], farm.agent.secret),
        )


@pytest.fixture
def board(farm):
    farm.paint("red")
    lease = take(farm.gateway, farm.agent.secret, platform="board", requesterId="ana")
    yield lease["id"]
    farm.gateway.http("DELETE", f"/v1/leases/{lease['id']}")
