import json
import os
import re
from pathlib import Path

from support.api import take
from support.waiting import until

MANUAL = (Path(__file__).parents[2] / "docs/logs.md").read_text()


def test_the_log_is_json_lines_like_the_manuals_even_for_hostile_text(lab):
    lab.configure('"one\\ntwo" = 1')
    lab.start().cli("daemon", "stop")
    lines = [json.loads(line) for line in lab.lines("daemon.log")]
    example = json.loads(re.search(r"```json\n(.*)\n", MANUAL)[1])
    assert [line["level"] for line in lines] == ["warning", "info", "info"]
    assert lines[-1] == example | {"time": lines[-1]["time"], "pid": lines[-1]["pid"]}


def test_a_full_log_is_rotated_and_standard_error_follows_it(lab):
    (lab.home / "daemon.log").write_text("x" * (8 << 20))
    for number in (1, 2, 3):
        (lab.home / f"daemon.log.{number}").write_text(str(number))
    lab.start()
    kept = [path.read_text()[0] for path in sorted(lab.home.glob("daemon.log*"))]
    assert kept == ["{", "x", "1", "2"]
    if os.path.exists("/proc/self/fd"):
        assert os.path.samefile(f"/proc/{lab.daemon.pid}/fd/2", lab.home / "daemon.log")


def test_event_history_is_bounded(lab):
    lab.configure('[eventLog]\nmaxEvents = 5\n[pools.board]\ndevices = ["b1"]')
    lease = take(lab.start())
    for number in range(20):  # A renewal that changes the TTL always has an event.
        lab.http("POST", f"/v1/leases/{lease['id']}/renew", {"ttlMs": 900_001 + number})
    until(lambda: len(lab.http("GET", "/v1/events").json["events"]) == 5)
    assert lab.http("GET", "/v1/events").json["events"][0]["seq"] > 15
