"""A wait for a device that is longer than a client waits for a call."""

import asyncio
import json
import sys
from contextlib import closing

import pytest
from mcp import Client, StdioServerParameters
from support.fleet import BOARD, lease_ids
from support.lab import SIMLEASE
from support.waiting import eventually, until

from simlease.client.local import LocalEndpoint
from simlease.contract.errors import SimleaseError
from simlease.mcp.call import Call
from simlease.mcp.inputs import LeaseSimulator
from simlease.mcp.session import McpSession


def waiting(lab):
    return [each["id"] for each in lab.http("GET", "/v1/lease-requests").json["requests"]]


# The real server, but for the length of its default wait.
HURRIED = """
import sys, simlease.__main__, simlease.mcp.server as server
assert server._ANSWER_MS <= 50_000
server._ANSWER_MS = 500
sys.exit(simlease.__main__.main())
"""


def connect(lab, *flags, program=(SIMLEASE,)):
    command, *args = *program, "mcp", *flags
    server = StdioServerParameters(command=command, args=args, env=lab.env)
    return Client(server, read_timeout_seconds=60)


async def call(agent, name, **arguments):
    return json.loads((await agent.call_tool(name, arguments)).content[0].text)


async def test_a_call_answers_in_time_and_the_next_one_has_its_place(lab):
    lab.configure(BOARD)
    theirs = lab.lease("board")["lease"]["id"]
    ask = {"platform": "board", "idempotencyKey": "k"}
    async with connect(lab, "--answer-within", "300ms") as agent:

        async def queued(**more):
            while "requestId" not in (answer := await call(agent, "lease_device", **ask | more)):
                assert answer["code"] == "STILL_QUEUED", answer
            return answer

        given_up = (await queued())["requestId"]
        assert (await call(agent, "release_device", leaseId=given_up))["released"]
        assert waiting(lab) == []

        first = await queued()  # The key's first request was cancelled.
        assert (first["code"], first["queuePosition"]) == ("STILL_QUEUED", 1)
        assert first["reason"] in first["message"]
        later = lab.http("POST", "/v1/lease-requests", {"platform": "board"}).json["request"]
        assert (await queued(label="reworded"))["requestId"] == first["requestId"]
        assert (await call(agent, "lease_status"))["waiting"]["requestId"] == first["requestId"]

        lab.http("DELETE", f"/v1/leases/{theirs}")
        await eventually(lambda: waiting(lab) == [later["id"]])
        while "lease" not in (grant := await call(agent, "lease_simulator", **ask)):
            assert grant["code"] == "STILL_QUEUED", grant
        assert lease_ids(lab) == [grant["lease"]["id"]]
        assert (await call(agent, "release_device", leaseId=grant["lease"]["id"]))["released"]

        replaced = (await queued())["requestId"]  # And now its lease has ended.
        other = (await queued(idempotencyKey="other"))["requestId"]
        assert waiting(lab) == [other] != [replaced]
    assert waiting(lab) == []


def ask_and_leave(lab, session):
    with pytest.raises(SimleaseError, match="No device yet"):
        session.lease(Call(lambda: None, answer_ms=0), LeaseSimulator("board"))
    until(lambda: status(session) and waiting(lab))  # Asking for the status keeps the request.


def status(session):
    return session.status(Call(lambda: None))


def test_a_place_or_a_device_that_nobody_comes_back_for_is_given_up(lab):
    lab.configure(BOARD)
    theirs = lab.lease("board")["lease"]["id"]
    notices = []
    with closing(McpSession(LocalEndpoint(str(lab.home)), notices.append, 1_500)) as session:
        ask_and_leave(lab, session)
        until(lambda: notices and not waiting(lab))
        ask_and_leave(lab, session)
        lab.http("DELETE", f"/v1/leases/{theirs}")
        until(lambda: len(lab.events("lease.released")) == 2)
        assert [notice["event"] for notice in notices] == ["request_dropped"] * 2


def test_a_device_that_the_agent_has_seen_is_not_given_up_for_another_request(lab):
    lab.configure(BOARD)
    theirs = lab.lease("board")["lease"]["id"]
    with closing(McpSession(LocalEndpoint(str(lab.home)), print)) as session:
        ask_and_leave(lab, session)
        lab.http("DELETE", f"/v1/leases/{theirs}")
        until(lambda: status(session)["held"])
        with pytest.raises(SimleaseError, match="You already hold"):
            session.lease(Call(lambda: None), LeaseSimulator("board", model="b1"))
        assert lease_ids(lab) == [status(session)["id"]]


@pytest.mark.outside
async def test_by_default_only_a_call_without_a_progress_token_is_answered_early(lab):
    lab.configure(BOARD)
    theirs = lab.lease("board")["lease"]["id"]
    hurried = sys.executable, "-c", HURRIED
    async with connect(lab, program=hurried) as patient, connect(lab, program=hurried) as plain:

        async def ignore(*_):
            pass

        ask = "lease_device", {"platform": "board"}
        long = asyncio.create_task(patient.call_tool(*ask, 120, progress_callback=ignore))
        await eventually(lambda: waiting(lab))
        answer = await call(plain, "lease_device", platform="board")
        assert (answer["code"], long.done()) == ("STILL_QUEUED", False)
        lab.http("DELETE", f"/v1/leases/{theirs}")
        assert not (await long).is_error
