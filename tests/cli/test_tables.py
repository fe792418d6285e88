"""How holders and waiters are named, and how their tables fit a narrow terminal."""

import re
import time

import pytest
from rich.cells import cell_len

from simlease.cli import output, tables, views
from simlease.cli.holders import name_of

WHO = {"requesterId": "19993/c7b71ac2", "team": "mobile", "tokenLabel": "ci", "runId": "build-812"}
WEB, IOS = {"platform": "web"}, {"platform": "ios", "osVersion": "18"}
REASON = "every worker that has one is drained"


def lease(**more):
    return {
        "id": "wrk_0123456789abcdef0123.lse_0123456789abcdef0123",
        "state": "live",
        "udid": "5B1F2C3D-0000-4000-8000-0123456789AB",
        "grantedAt": round(time.time() * 1000) - 3_600_000,
        "remainingMs": 45_000,
        "holdRemainingMs": 600_000,
        "worker": {"label": "mac-3"},
        **WHO,
        **more,
    }


def request(**more):
    return {
        "id": "req_0123456789abcdef0123",
        "queuePosition": 1,
        "spec": WEB,
        "members": [WEB, WEB, IOS],
        "createdAt": round(time.time() * 1000) - 3_600_000,
        "etaSeconds": 90.4,
        "priority": -5,
        "reason": REASON,
        **WHO,
        **more,
    }


@pytest.fixture
def screen(monkeypatch, capfd):
    def show(view, rows, columns):
        monkeypatch.setattr(output, "is_terminal", lambda _: columns is not None)
        monkeypatch.setenv("COLUMNS", str(columns))
        tables._console.cache_clear()
        view(rows)
        return re.sub(r"\x1b\[[0-9;]*m", "", capfd.readouterr().out)

    yield show
    tables._console.cache_clear()


@pytest.mark.parametrize(
    ("row", "name"),
    [
        (WHO | {"label": "login", "requesterId": "ana"}, "login"),
        (WHO | {"label": " ", "requesterId": "ana/c7b71ac2"}, "ana/c7b71ac2"),
        (WHO, "ci"),
        (WHO | {"requesterId": "claude-code:7f3a"}, "ci"),
        ({"requesterId": "tok_1", "team": "mobile"}, "mobile"),
        ({"requesterId": "19993", "team": "tok_1"}, "19993"),
        ({"requesterId": "19993", "team": "local"}, "19993"),
        ({"requesterId": "19993"}, "19993"),
    ],
)
def test_a_holder_goes_by_the_most_telling_name(row, name):
    assert name_of(row) == name


@pytest.mark.parametrize("columns", [56, 80, 100])
def test_what_does_not_fit_goes_under_its_own_row_with_no_word_broken(screen, columns):
    labels = ["a label long enough to take two lines of a narrow terminal", "[b]試験[/]"]
    for view, make, facts in (
        (views.leases, lease, ["10m", "mac-3", lease()["udid"]]),
        (views.requests, request, ["1m30s", "priority -5", REASON]),
    ):
        rows = [make(label=label, runId=f"run-{n}") for n, label in enumerate(labels)]
        text = screen(view, rows, columns)
        assert max(map(cell_len, text.splitlines())) <= columns
        _, *shown = text.split(rows[0]["id"])
        for row, part in zip(rows, shown, strict=True):
            expected = [*row["label"].split(), f"run {row['runId']}", "mobile", "ci", *facts]
            assert [fact for fact in expected if fact not in part] == [], text


@pytest.mark.parametrize("columns", [None, 250])
def test_a_pipe_or_a_wide_terminal_gets_a_line_for_each_row(screen, columns):
    wanted = request(members=[WEB | {"requires": ["gpu"]}, WEB, IOS])
    headings, row = (
        re.split(r"  +", line.strip())
        for line in screen(views.requests, [wanted], columns).splitlines()
    )
    assert dict(zip(headings, row, strict=True)) == {
        "PLACE": "1",
        "REQUEST": wanted["id"],
        "WAITER": "ci",
        "WANTS": "2 x web + ios 18 with gpu",
        "WAITED": "1h",
        "ESTIMATE": "1m30s",
        "TEAM": "mobile",
        "TOKEN": "ci",
        "PRIORITY": "-5",
        "RUN": "build-812",
        "REQUESTER": "19993/c7b71ac2",
        "NOTE": REASON,
    }


def test_workers_show_their_tags_and_tokens_their_team(screen):
    worker = {"id": "w", "label": "mac", "connection": "connected", "drained": False}
    worker |= {"leaseCount": 0, "platforms": ["ios"], "tags": ["gpu", "m2"]}
    assert screen(views.workers, [worker], None).splitlines()[1].endswith("gpu, m2")
    token = {"id": "t", "role": "agent", "createdAt": 0, "team": "mobile", "label": "ci"}
    assert screen(views.tokens, {"tokens": [token]}, None).split()[-2:] == ["mobile", "ci"]
