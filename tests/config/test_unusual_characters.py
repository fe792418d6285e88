"""Names and labels may hold any character that stays on one line."""

import json

import pytest

from simlease.cli.output import printable
from simlease.cli.service import _Systemd
from simlease.config.edit import set_key
from simlease.contract.errors import SimleaseError
from simlease.drivers.android.passthrough import _check_console

# A no-break space, the narrow one in macOS's times, an ideographic one, and two joiners.
ON_ONE_LINE = ["Lab\u00a0Mac", "9\u202fAM", "会議\u3000室", "می\u200cرود", "👩\u200d💻"]


@pytest.mark.parametrize("text", ON_ONE_LINE)
def test_text_on_one_line_is_a_label_a_device_and_a_key_and_is_shown_as_it_is(home, text):
    assert set_key(home, "gateway.label", text) == text
    devices = json.dumps([text], ensure_ascii=False)
    assert set_key(home, "pools.board.devices", devices) == [text]
    assert set_key(home, f'drivers.farm."{text}"', "1") == 1
    assert printable(text) == text


@pytest.mark.parametrize("text", ["a\tb", "a\x1b[2J", "a\x9bb", "a\u2028b", "a\u202eb"])
def test_a_control_character_is_refused_by_that_name_and_never_reaches_a_terminal(home, text):
    with pytest.raises(SimleaseError, match="control character"):
        set_key(home, "gateway.label", text)
    assert printable(text).isascii()
    assert printable(text).isprintable()


def test_an_emulators_console_takes_a_message_with_a_no_break_space():
    _check_console(["sms", "send", "555", "9\u00a0AM"], None)
    with pytest.raises(SimleaseError, match="one line"):
        _check_console(["sms", "send", "555", "hi\nkill"], None)


def test_a_systemd_unit_takes_a_home_with_a_no_break_space():
    log = "/home/a\u00a0b/daemon.log"
    assert log.encode() in _Systemd("simlease").define(("simlease",), {}, log)


def test_a_gateway_shows_a_workers_label_whole(fleet):
    fleet.start()
    worker = fleet.worker("Lab\u00a0Mac")
    assert fleet.view(worker)["label"] == "Lab\u00a0Mac"
