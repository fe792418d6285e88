"""`seed` and `rotate` on a worker, through a gateway and from MCP."""

import contextlib

from mcp import Client, StdioServerParameters
from support import turning_toy
from support.fleet import BOARD, Fleet
from support.lab import SIMLEASE
from support.saving_toy import disk


async def test_seed_and_rotate_reach_the_driver_by_every_way_in():
    with contextlib.closing(Fleet()) as fleet:
        gateway = fleet.start().gateway
        one, two = (fleet.machine(label) for label in ("one", "two"))
        turning_toy.install(one, BOARD + one.joining).start()
        turning_toy.install(two, two.joining).start()
        fleet.until_ready(one, two)

        assert one.cli("seed", "toy", "toy", "--json").json["outcome"] == "settled"
        assert "was ready already" in one.cli("seed", "toy", "Toy", "--os", "1").stdout
        seeded = gateway.cli("seed", "toy", "Toy", "--json").json
        assert (seeded["sourceId"], seeded["outcome"]) == ("Toy-1", "settled")
        assert {each["workerId"]: each["outcome"] for each in seeded["workers"]} == {
            fleet.view(one)["id"]: "already-settled",
            fleet.view(two)["id"]: "settled",
        }
        (two.home / "fail").touch()
        assert "two: The toy broke." in gateway.cli("seed", "toy", "Toy").error["message"]
        for body, code in (
            ({"platform": "toy", "device": "Other"}, "UNKNOWN_MODEL"),
            ({"platform": "toy", "device": "Toy", "os": "2"}, "RUNTIME_MISSING"),
            ({"platform": "board", "device": "b1"}, "CAPABILITY_MISSING"),
            ({"platform": "nothing", "device": "Toy"}, "NO_DRIVER"),
        ):
            for daemon in (one, gateway):
                assert daemon.http("POST", "/v1/seeds", body).error["code"] == code

        agent = fleet.agent()
        assert agent.cli("seed", "toy", "Toy").error["code"] == "FORBIDDEN"
        lease = agent.lease("toy")["lease"]
        turned = agent.cli("rotate", "Landscape-Left").json
        assert turned == {"leaseId": lease["id"], "orientation": "landscape_left"}
        assert disk(lease).read_text() == "landscape_left"
        path, body = f"/v1/leases/{lease['id']}/rotate", {"orientation": "portrait"}
        assert gateway.http("POST", path, body, token=gateway.token("agent")).status in (403, 404)
        assert gateway.http("POST", path, {"orientation": "up"}).error["code"] == "BAD_REQUEST"
        refused = one.cli("rotate", "portrait", "--lease", one.lease("board")["lease"]["id"])
        assert (refused.code, refused.error["code"]) == (12, "ROTATION_UNSUPPORTED")

        async with Client(
            StdioServerParameters(command=SIMLEASE, args=["mcp"], env=one.env)
        ) as mcp:
            held = (await mcp.call_tool("lease_device", {"platform": "toy"})).structured_content
            assert not (await mcp.call_tool("rotate_device", body)).is_error
            assert disk(held["device"]).read_text() == "portrait"
