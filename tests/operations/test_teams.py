"""What operators see of two teams on a real worker and gateway, and what an agent does not."""

import json

import pytest
from support.api import ask, scrape, take
from support.waiting import until

from simlease.contract.operations import DAEMON_OPERATIONS, ROLES, SERVICE_OPERATIONS


def token(daemon, team):
    body = {"role": "agent", "team": team, "label": f"{team}-ci"}
    return daemon.http("POST", "/v1/tokens", body).json


def naming(team):
    return {"label": f"{team}-label", "runId": f"{team}-run", "requesterId": f"7/{team}"}


@pytest.fixture
def scene(daemon):
    """The team `hidden` holds the only board and waits for it again. Then `mine` waits too."""
    hidden, mine = token(daemon, "hidden"), token(daemon, "mine")
    daemon.hidden, daemon.mine = hidden, mine["secret"]
    daemon.held = take(daemon, hidden["secret"], **naming("hidden"))
    daemon.ahead = ask(daemon, hidden["secret"], priority=5, **naming("hidden")).json["request"]
    daemon.own = ask(daemon, daemon.mine, **naming("mine")).json["request"]
    return daemon


def rows(text, first):
    """The rows of the table whose first heading is `first`, by heading."""
    table = next(part for part in text.split("\n\n") if f"\n{first} " in f"\n{part}")
    lines = [[cell.strip() for cell in line.split("  ") if cell] for line in table.splitlines()]
    headings, *rest = lines[[line[0] for line in lines].index(first) :]
    return [dict(zip(headings, cells, strict=False)) for cells in rest]


def test_every_view_names_the_team_the_token_and_the_label(scene):
    text = scene.cli("status").stdout
    named = {"TEAM": "hidden", "TOKEN": "hidden-ci", "RUN": "hidden-run"}
    [device], [lease], [first, second] = (rows(text, each) for each in ("DEVICE", "LEASE", "PLACE"))
    assert device["HOLDER"] == lease["HOLDER"] == first["WAITER"] == "hidden-label"
    assert named.items() <= lease.items()
    assert (named | {"PRIORITY": "5", "NOTE": scene.ahead["reason"]}).items() <= first.items()
    assert (second["PLACE"], second["WAITER"]) == ("2", "mine-label")

    busy = scrape(scene)
    assert busy["team_leases", "hidden", "hidden-ci"] == 1
    assert (busy["team_queue_depth", "mine", "mine-ci"], busy["waiting", "busy"]) == (1, 2)
    scene.http("DELETE", "/v1/runs/hidden-run")
    held = ("team_held_seconds_total", "hidden", "hidden-ci")
    until(lambda: scrape(scene)[held] > busy[held])

    stats = scene.cli("stats").stdout
    for group, name in (("TEAM", "hidden"), ("TOKEN", "hidden-ci"), ("LABEL", "hidden-label")):
        [row] = [row for row in rows(stats, group) if row[group] == name]
        assert int(row["REQUESTS"]) > int(row["GRANTED"]) > 0


def test_an_agent_learns_how_many_are_ahead_and_nothing_of_another_team(scene, site):
    secrets = ["hidden", scene.hidden["token"]["id"], scene.held["id"], scene.ahead["id"]]
    assert all(secret.encode() in scene.http("GET", "/v1/status").body for secret in secrets)
    paths = {"/metrics", "/v1/openapi.json", f"/v1/lease-requests/{scene.own['id']}"}
    for operation in (*SERVICE_OPERATIONS, *DAEMON_OPERATIONS):
        theirs = scene.ahead["id"] if "requests" in operation.path else scene.held["id"]
        if operation.method == "GET":
            path = operation.path.format(id=theirs, name="x")
            paths.add(path)
            if "agent" not in ROLES[operation.access] or theirs in path:
                assert scene.http("GET", path, token=scene.mine).status >= 400, path
    replies = {path: scene.http("GET", path, token=scene.mine) for path in paths}
    replies["refusal"] = ask(scene, scene.mine, noWait=True, requesterId="other")
    replies["run"] = scene.http("DELETE", "/v1/runs/hidden-run", token=scene.mine)
    for path, reply in replies.items():
        leaked = [each for each in secrets if each.encode() in reply.body and each not in path]
        assert leaked == [], path
    assert replies["run"].json == {"leaseIds": [], "requestIds": []}

    agent = {"SIMLEASE_URL": scene.url, "SIMLEASE_TOKEN": scene.mine}
    text = site.member.cli("status", env=agent).stdout
    assert "Queue: 2 waiting, 1 of them yours" in text
    assert [row["PLACE"] for row in rows(text, "PLACE")] == ["2"]
    assert "agent in team mine" in site.member.cli("whoami", env=agent).stdout


def test_a_gateway_pages_the_events_of_one_worker(site):
    lease = take(site.gateway, label='"workerId":"gone"')
    until(
        lambda: any(each["leaseId"] == lease["id"] for each in site.gateway.events("lease.granted"))
    )

    def events(query):
        return site.gateway.http("GET", f"/v1/events?{query}").json["events"]

    last = events("worker=w1&limit=1")[0]
    earlier = [each for each in events("") if each["seq"] < last["seq"]]
    its = [each for each in earlier if each["payload"].get("workerId") == lease["workerId"]]
    assert 2 <= len(its) < len(earlier)
    assert events(f"worker={lease['workerId']}&before={last['id']}&limit=2") == its[-2:]
    assert events("worker=gone") == []


def test_a_team_without_a_table_gets_its_token_and_a_notice(lab):
    lab.configure("[teams.mobile]\nweight = 2")
    known, unknown = (
        lab.cli("token", "create", "--role", "agent", "--team", team)
        for team in ("mobile", "Mobile")
    )
    assert (known.json["token"]["team"], known.stderr) == ("mobile", "")
    notice = json.loads(unknown.stderr)["notice"]
    assert unknown.json["secret"]
    assert "no [teams.Mobile] table" in notice
    assert "The file has: mobile." in notice
