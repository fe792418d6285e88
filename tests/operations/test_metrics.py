import re
import sqlite3
import subprocess
from contextlib import closing
from types import SimpleNamespace

from support.api import ask, outcome, scrape, take
from support.waiting import until

from simlease.api.team_metrics import TeamMetrics
from simlease.api.usage import Use


def test_metrics_follow_a_request_through_the_queue_and_count_each_grant_once(daemon):
    before = scrape(daemon)
    lease = take(daemon)
    waiter = ask(daemon).json["request"]
    busy = scrape(daemon)
    assert busy["queue_depth", "board"] == busy["leases", "board", "live"] == 1
    assert busy["capacity", "board"] == busy["utilisation_ratio", "board"] == 1
    daemon.http("GET", f"/v1/lease-requests/{waiter['id']}?wait=0.2")
    daemon.http("DELETE", f"/v1/leases/{lease['id']}")
    daemon.http("DELETE", f"/v1/leases/{outcome(daemon, waiter)['lease']['id']}")

    def grown(*key):
        return scrape(daemon)[key] - before[key]

    until(lambda: grown("leases_ended_total", "released") >= 2)
    assert grown("grant_seconds_count", "board") == grown("queue_wait_seconds_count", "board") == 2
    # The waiter also sat through the reset, which is not the queue.
    assert grown("grant_seconds_sum", "board") > grown("queue_wait_seconds_sum", "board") >= 0.15
    until(lambda: scrape(daemon)["utilisation_ratio", "board"] == 0)


def test_a_gateway_shows_the_leases_of_a_worker_that_is_cut_off_as_unreachable(site):
    take(site.gateway)
    site.cut(site.member)
    cut = scrape(site.gateway)
    assert (cut["leases", "board", "unreachable"], cut["leases", "board", "live"]) == (1, 0)
    assert (cut["workers", "disconnected"], cut["workers", "connected"]) == (1, 0)
    until(lambda: scrape(site.member)["uplink_connected",] == 0)


def test_metrics_are_for_viewers_and_what_callers_write_is_never_a_label(daemon):
    for token, status in (("", 401), (daemon.token("agent"), 403), (daemon.token("viewer"), 200)):
        assert daemon.http("GET", "/metrics", token=token).status == status
    ask(daemon, platform="invented", noWait=True)
    take(daemon, requesterId="invented", label="invented")
    assert b"invented" not in daemon.http("GET", "/metrics").body


def test_a_token_for_each_job_neither_grows_the_metrics_nor_hides_a_team():
    metrics = TeamMetrics()
    jobs = [Use(team=f"tok_{n}", queued_ms=0, waited_ms=1) for n in range(1000)]
    teams = [Use(team=f"t{n}", token_label="ci", queued_ms=0, waited_ms=1) for n in range(1000)]
    for use in jobs + teams:
        metrics.count("lease.granted", use)
    families = {each.name: each for each in metrics.collect(SimpleNamespace(leases=[], waiting=[]))}
    grants = {tuple(s.labels.values()): s.value for s in families["simlease_team_grants"].samples}
    assert (len(grants), sum(grants.values())) == (256 + 128 + 1, 2000)
    assert grants["t0", "(others)"] == grants["(none)", "tok_0"] == 1


def test_a_self_fence_is_still_counted_after_the_restart_and_a_crash_is_not(lab):
    first, fenced = scrape(lab.start()), lab.daemon
    with closing(sqlite3.connect(lab.home / "simlease.db", timeout=30)) as database, database:
        database.execute("UPDATE events SET value = '{' WHERE name = 'daemon.started'")
    assert lab.http("GET", "/v1/events").status == 503
    until(lambda: not fenced.is_alive())
    with closing(sqlite3.connect(lab.home / "simlease.db", timeout=30)) as database, database:
        database.execute("DELETE FROM events")
    lab.start().crash()
    last = scrape(lab.start())
    assert (first["self_fences_total",], last["self_fences_total",]) == (0, 1)
    assert last["epoch",] == first["epoch",] + 2


def test_the_manuals_examples_run_and_it_lists_exactly_the_metrics(site, pytestconfig):
    manual = (pytestconfig.rootpath / "docs" / "operations.md").read_text()
    lab, script = site.member, "".join(re.findall(r"(?s)```sh\n(.*?)```", manual))
    done = subprocess.run(
        ["sh", "-ec", script], env=lab.env, cwd=lab.root, capture_output=True, text=True, timeout=90
    )
    assert done.returncode == 0, done.stderr
    assert (lab.root / "week.csv").read_text().startswith('"group"')
    assert '"openapi"' in (lab.root / "simlease.openapi.json").read_text()
    served = done.stdout + site.gateway.http("GET", "/metrics").body.decode()
    listed = re.findall(r"(?m)^\| `(\w+)` \| (histogram|gauge|counter) ", manual)
    assert set(listed) == set(re.findall(r"# TYPE simlease_(\w+) (\w+)", served))
