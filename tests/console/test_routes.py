"""`GET /overview` and `GET /history`, and what the CLI shows of the same facts."""

import pytest
from release import source
from support.api import ask, take
from support.fleet import Fleet, pool
from support.waiting import until

from simlease.contract.overview import FILTER_CHARS


@pytest.fixture(scope="module")
def module_site():
    fleet = Fleet()
    try:
        fleet.start("[teams.mobile]\nweight = 2\nmaxLeases = 5\n")
        fleet.bench = fleet.worker("bench", pool("board", ["b1", "b2"], 'reset = "true"'))
        yield fleet
    finally:
        fleet.close()


@pytest.fixture
def site(module_site):
    yield module_site
    module_site.clear(module_site.bench)


def read(lab, route, token=None):
    reply = lab.http("GET", f"/v1/{route}", token=token)
    assert reply.status == 200, reply
    return reply.json


def test_an_answer_keeps_its_etag_until_something_changes(site):
    held = take(site.gateway, label="steady")
    until(lambda: b"lease.granted" in site.gateway.http("GET", "/v1/history?filter=steady").body)
    paths = ["/v1/overview", "/v1/history?filter=steady"]
    tags = {path: site.gateway.http("GET", path).headers["ETag"] for path in paths}

    def statuses():
        asked = (site.gateway.http("GET", p, headers={"If-None-Match": tags[p]}) for p in paths)
        return [reply.status for reply in asked]

    assert statuses() == [304, 304]
    site.gateway.http("DELETE", f"/v1/leases/{held['id']}")
    assert statuses() == [200, 200]


def test_a_viewer_is_shown_no_address_and_an_agent_nothing(lab):
    start = """start = '''echo SIMLEASE_DEVICE_ADDRESS=board.test:22 > "$SIMLEASE_OUTPUT"'''"""
    lab.configure(pool("board", more=start))
    assert take(lab.start())["address"] == "board.test:22"
    for route in ("overview", "history"):
        seen = lab.http("GET", f"/v1/{route}", token=lab.token("viewer")).body
        assert b'"b1"' in seen
        assert b"board.test" not in seen
        assert lab.http("GET", f"/v1/{route}", token=lab.token("agent")).status == 403
    assert read(lab, "overview?filter=board.test")["devices"]["found"] == 0


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("devices=-1", "devices"),
        ("rows=9", "rows"),
        ("filter=" + "x" * (FILTER_CHARS + 1), "filter"),
    ],
    ids=["page", "unknown", "filter"],
)
def test_a_bad_parameter_is_named(site, query, named):
    error = site.gateway.http("GET", f"/v1/overview?{query}").error
    assert (error["code"], named in error["message"]) == ("BAD_REQUEST", True)


def test_a_long_queue_is_paged_in_the_order_of_service(site):
    for number in range(12):
        ask(site.gateway, requesterId=f"job-{number}", priority=9 * (number == 11))

    def labels(page):
        return [
            row["requesterId"]
            for row in read(site.gateway, f"overview?queue={page}")["queue"]["rows"]
        ]

    until(lambda: read(site.gateway, "overview")["queue"]["total"] == 10)
    assert labels(0) == ["job-11", *(f"job-{number}" for number in range(2, 9))]
    assert labels(1) == labels(500) == ["job-9", "job-10"]


def test_the_cli_marks_local_drained_unreachable_and_unknown_devices(site):
    def rows():
        lines = site.gateway.cli("status", env={"COLUMNS": "200"}).stdout.splitlines()
        return [" ".join(line.split()) for line in lines if line.startswith(("b1 ", "b2 "))]

    take(site.bench, device="b1")
    site.drain(site.bench)
    until(lambda: "heldBy" in str(site.gateway.status()["devices"]))
    [local, idle] = sorted(rows())
    assert "leased (a caller on the worker) bench" in local
    assert "ready" not in idle
    site.cut(site.bench)
    assert ["unreachable" in row for row in rows()] == [True, True]
    site.restart()
    assert ["unknown" in row for row in rows()] == [True, True]


def test_a_lease_on_a_first_release_worker_is_shown_with_its_label(site, tmp_path):
    if reason := source.why_missing():
        pytest.skip(reason)
    source.extract(tmp_path / "source", "src")
    site.worker("old", pool("relic", ["r1"]), env={"PYTHONPATH": str(tmp_path / "source/src")})
    held = take(site.gateway, platform="relic", label="on-0.1.0")
    [row] = read(site.gateway, "overview?filter=on-0.1.0")["devices"]["rows"]
    assert (row["state"], row["device"]["name"]) == ("leased", "r1")
    site.gateway.http("DELETE", f"/v1/leases/{held['id']}")
    [row] = until(lambda: read(site.gateway, "history?filter=on-0.1.0")["ended"]["rows"])
    assert (row["endReason"], row["device"]["name"]) == ("released", "r1")
