"""`[[alerts.destinations]]` in config.toml."""

import json
import tomllib
from pathlib import Path
from typing import get_args

import pytest

from simlease.config import edit, view
from simlease.config.lint import lint
from simlease.config.load import load_settings
from simlease.contract.alerts import DEFAULT_EVENTS
from simlease.contract.errors import SimleaseError
from simlease.contract.events import EventName

URL = "https://hostsecret.example/pathsecret?querysecret"


def table(header="alerts.destinations", **keys):
    keys = {"name": "ops", "url": URL, **keys}
    return f"[[{header}]]\n" + "".join(
        f"{k} = {json.dumps(v)}\n" for k, v in keys.items() if v != 0
    )


@pytest.fixture
def home(tmp_path):
    def write(text):
        (tmp_path / "config.toml").write_text(text)
        return str(tmp_path)

    return write


def assert_no_secret(shown):
    assert not any(f"{part}secret" in str(shown) for part in ("host", "path", "query", "own"))


def test_patterns_choose_events_and_the_default_is_trouble(home):
    text = table(events=["worker.drain-*", "lease.expired"]) + table(name="b")
    chosen, default = load_settings(home(text))[0].alerts.destinations
    wanted = ["lease.expired", "worker.drain-started", "worker.drain-ended"]
    assert list(filter(chosen.wants, get_args(EventName))) == wanted
    assert set(filter(default.wants, get_args(EventName))) == set(DEFAULT_EVENTS)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (table(url=URL.replace("https", "http")), "[0].url would send alerts in the clear"),
        (table(url=URL.replace("https", "ftp")), "must start with https://"),
        (table(url=URL.removeprefix("https://")), "must start with https://"),
        (table(url=f"{URL} "), "with no space"),
        (table(url="https://[hostsecret/"), "host is malformed"),
        (table(url=[URL]), "one piece of text"),
        (table(url=0), "has no url"),
        (table(name=URL), "[0].name cannot be"),
        (table(format=URL), '"generic", "slack"'),
        (table(secrte="ownsecret"), "Did you mean alerts.destinations[0].secret?"),
        (table(secret=""), "[0].secret is empty"),
        (table(secret=["ownsecret"]), "one piece of text"),
        (table(events=[]), "[0].events is empty"),
        (table(events="worker.*"), "Write a list"),
        (table() + table(), '[1].name is "ops", as is that of an earlier'),
        ("".join(table(name=f"n{n}") for n in range(17)), "Keep at most 16"),
        (table(secret="ownsecret").replace("[[", "[").replace("]]", "]"), "list of tables"),
        (f'alerts = "{URL}"', "It is a table"),
        (f'alerts.destinations = ["{URL}"]', "It is a table"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_destination_is_refused_by_key_and_without_its_secrets(home, text, expected):
    with pytest.raises(SimleaseError) as refused:
        load_settings(home(text))
    assert expected in str(refused.value)
    assert_no_secret(lint(home(text), gateway=True))
    assert_no_secret(refused.value.to_wire())


def test_check_names_what_would_never_match_or_be_refused(home):
    events = ["worker.drain-*", "device", "lease.expird", "disk.pressure-detected", "*"]
    folder = home(table(events=events, url="https://hooks.slack.com/services/pathsecret"))
    found = [str(each).partition("destinations[0].")[2] for each in lint(folder, gateway=True)]
    assert found == [
        'events[1] is "device", which matches no event. Did you mean "device.*"?',
        'events[2] is "lease.expird", which matches no event. Did you mean "lease.expired"?',
        'events[3] is "disk.pressure-detected", which matches no event. '
        "docs/http-api.md lists the events.",
        'url is a Slack webhook, which refuses the generic format. Add format = "slack".',
    ]
    assert "matches only events of a gateway" in lint(folder, gateway=False)[0].message
    assert lint(home(table()), gateway=False) == []


def test_urls_and_secrets_are_shown_only_when_asked_for(home):
    folder, key = home(""), "alerts.destinations"
    value = [{"name": "ops", "url": URL, "secret": "ownsecret", "events": ["token.*"]}]
    hidden = [value[0] | {"url": "[redacted]", "secret": "[redacted]", "format": "generic"}]
    assert edit.set_key(folder, key, json.dumps(value)) == view.get(folder, key) == hidden
    assert view.get(folder, key, secrets=True)[0]["url"] == URL
    assert_no_secret((view.show(folder), load_settings(folder)))
    with pytest.raises(SimleaseError) as refused:
        edit.set_key(folder, key, f"[{{name = ops, url = {URL}}}]")
    assert_no_secret(refused.value)


def test_simlocks_key_is_honoured_and_a_fault_in_it_stops_no_daemon(home):
    theirs = "gateway.alerts.destinations"
    assert load_settings(home(table(theirs))) == (load_settings(home(table()))[0], [])
    folder = home(table(theirs))
    edit.set_key(folder, theirs, json.dumps([{"name": "new", "url": URL}]))
    assert list(tomllib.loads(Path(folder, "config.toml").read_text())["alerts"]) == [
        "destinations"
    ]
    assert (view.get(folder, theirs)[0]["name"], load_settings(folder)[1]) == ("new", [])
    for bad in ({"url": "http://hostsecret.example"}, {"secrte": "ownsecret"}, {"format": "x"}):
        settings, [warning] = load_settings(home(table(theirs, **bad)))
        assert (settings.alerts.destinations, f"{theirs}[0]" in warning) == ((), True)
        assert_no_secret(warning)
