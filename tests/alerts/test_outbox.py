"""What waits for a destination, when it is tried, and how it is written."""

import json

import msgspec
import pytest

from simlease.alerts.findings import about_destination
from simlease.alerts.formats import message_for
from simlease.alerts.outbox import ALERT_KIND, MAX_WAITING, Counts, Failure, Outbox
from simlease.contract.alerts import Destination
from simlease.contract.events import Event

DOWN, REFUSED = Failure("it is down", "Mend it."), Failure("no", "Mend it.", is_refusal=True)


def event(number, **payload):
    return Event(f"evt_{number}", 0, 0, "lease.granted", payload, "lease")


def filled(count):
    outbox = Outbox(Counts("ops"), (), 0)
    for number in range(count):
        outbox.add(event(number), 0, 1)
    return outbox


def pauses(outbox, failures):
    """How long the outbox waits after each failure."""
    now, found = outbox.retry_at, []
    for failure in failures:
        assert outbox.begin_try(now - 1) is None
        assert outbox.begin_try(now)
        outbox.failed(failure, now, 1)
        found.append((outbox.retry_at - now) / 1000)
        now = outbox.retry_at
    return found


def said(outbox, now=0, wall=1):
    return [(each.severity, each.message) for each in about_destination(outbox, now, wall)]


def test_an_outage_is_retried_ever_more_slowly_and_loses_nothing():
    outbox = filled(2)
    assert pauses(outbox, [DOWN] * 100) == [1, 2, 4, 8, 16, 32] + [60] * 94
    assert outbox.begin_try(outbox.retry_at).event.id == "evt_0"
    outbox.delivered()
    assert (said(outbox), pauses(outbox, [DOWN])) == ([], [1])


def test_retry_after_is_obeyed_for_up_to_an_hour():
    asked = [DOWN._replace(retry_after_ms=ms) for ms in (90_000, 1, 10**15)]
    assert pauses(filled(1), asked) == [90, 2, 3600]


def test_the_third_refusal_drops_an_alert_and_the_next_is_tried_at_once():
    outbox = filled(2)
    assert pauses(outbox, [REFUSED, DOWN, REFUSED, REFUSED]) == [1, 2, 4, 0]
    assert outbox.begin_try(outbox.retry_at).event.id == "evt_1"
    outbox.delivered()
    [(severity, message)] = said(outbox)
    assert (severity, "missed 1 alert because it refused" in message) == ("warning", True)
    assert said(outbox, wall=2 * 86_400_000)[0][0] == "info"


@pytest.mark.parametrize(("sending", "first"), [(False, [6, 7]), (True, [1, 7])])
def test_a_full_outbox_drops_the_oldest_that_is_not_being_sent(sending, first):
    outbox, stored = Outbox(Counts("ops"), (), 0), {}
    for number in range(MAX_WAITING + 5):
        stored |= {change[:2]: change.value for change in outbox.add(event(number), 0, 1)}
        if sending:
            outbox.begin_try(0)
    alerts = [value for (kind, _), value in sorted(stored.items()) if value and kind == ALERT_KIND]
    assert len(alerts) == len(outbox) == MAX_WAITING
    for each in (outbox, Outbox(stored["alert-counts.v1", "ops"], alerts, 0)):
        assert "missed 5 alerts because more than 1,000 were waiting" in said(each)[0][1]
        for seq in first:
            assert each.begin_try(0).event.seq == seq
            each.delivered()


def test_a_destination_that_falls_behind_without_failing_is_called_slow():
    assert said(filled(3), now=29_000) == []
    assert "is slow: it has 3 alerts waiting, the oldest for 45s" in said(filled(3), 45_000)[0][1]


def test_a_huge_payload_loses_its_largest_fields_and_says_so():
    outbox = filled(0)
    outbox.add(event(1, output="x" * 100_000, deviceId="dev_1"), 0, 1)
    assert outbox.begin_try(0).event.payload == {"deviceId": "dev_1", "truncated": True}


def test_a_label_stays_text_in_slacks_format():
    label = "<!channel> <@U1> <https://a.example|b> *c* & @here\nhttps://a.example"
    slack = Destination("ops", "https://a.example", format="slack")
    payload = {"workerId": "wrk_1", "label": label, "waitedMs": 300_000, "spec": {"a": 1}}
    body = json.loads(message_for(slack, event(1, **payload), "gw", "mac-3").body)
    line = (
        f"simlease on gw: lease.granted | worker: mac-3 | label: {' '.join(label.split())} | "
        'waited: 5m | workerId: wrk_1 | spec: {"a":1}'
    )
    section = {"type": "rich_text_section", "elements": [{"type": "text", "text": line}]}
    assert body == {
        "text": line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"),
        "blocks": [{"type": "rich_text", "elements": [section]}],
        **dict.fromkeys(["mrkdwn", "unfurl_links", "unfurl_media"], False),
    }
    many = event(1, **{f"field{number}": "y" * 1000 for number in range(20)})
    assert len(msgspec.json.decode(message_for(slack, many, "gw").body)["text"]) == 2000
