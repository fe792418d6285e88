"""Names and labels may hold any character that stays on one line."""

import json

import pytest

from simlease.cli.output import printable
from simlease.config.edit import set_key
from simlease.contract.errors import SimleaseError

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
