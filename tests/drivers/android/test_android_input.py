import subprocess
from types import SimpleNamespace

import pytest
from support.android_sdk import free_port

from simlease.config.settings import Android
from simlease.drivers import InputDriver, Key, Mouse, SimleaseError, Text, Touch, Wheel
from simlease.drivers.android.input import Inputs
from simlease.drivers.android.phones import AndroidPhoneDriver


class Shell:
    """Runs each line in a real shell, in which `input` prints its arguments."""

    def __init__(self, folder):
        self.commands, self._folder = [], folder

    async def run(self, _, line):
        self.commands.append(self._arguments(line))
        return SimpleNamespace(stdout=b"", stderr=b"")

    def _arguments(self, line):
        script = f"input() {{ printf '%s\\0' \"$@\"; }}; {line}"
        printed = subprocess.check_output(["sh", "-c", script], cwd=self._folder, text=True)
        return printed.split("\0")[:-1]

    async def connect(self):
        return self

    async def screenshot(self):
        return png(1001, 2001)


def png(width, height):
    return bytes(16) + width.to_bytes(4) + height.to_bytes(4)


@pytest.fixture
async def phone(tmp_path):
    shell, inputs = Shell(tmp_path), Inputs()
    async with inputs.control("dev_1", shell.connect) as send:
        yield SimpleNamespace(send=send, commands=shell.commands, inputs=inputs)


@pytest.mark.parametrize(
    "text",
    ["a b", 'it\'s "$HOME" `echo x`; echo y > z & \\ * #', "100%s %%s % s%", "-d", "x" * 450],
)
async def test_text_stays_text_in_the_devices_shell(phone, text, tmp_path):
    await phone.send(Text(text))
    assert "".join(typed.replace("%s", " ") for _, typed in phone.commands) == text
    assert not list(tmp_path.iterdir())


async def test_text_that_android_cannot_type_is_refused_whole(phone):
    with pytest.raises(SimleaseError, match="cannot type 'é'"):
        await phone.send(Text("a\ncafé"))
    assert phone.commands == []


async def test_keys_become_key_events(phone):
    for event in [
        Key("down", "Shift"),
        Key("down", "A", modifiers=("shift",)),
        Key("up", "A"),
        Key("down", "GoBack"),
        Key("down", "a", modifiers=("meta",)),
        Text("\r\n"),
    ]:
        await phone.send(event)
    assert [" ".join(words) for words in phone.commands] == [
        "text A",
        "keyevent KEYCODE_BACK",
        "keycombination KEYCODE_CTRL_LEFT KEYCODE_A",
        "keyevent KEYCODE_ENTER",
    ]


async def test_gestures_are_in_the_pixels_of_the_latest_screenshot(phone):
    for event in [
        *(Mouse(action, 0.5, 0.25) for action in ("move", "down", "up")),
        *(Touch("down", 0, 0), Touch("move", 0.5, 0.5), Touch("up", 1, 1)),
        Wheel(0.5, 0.5, delta_y=4),
    ]:
        await phone.send(event)
    phone.inputs.seen("dev_1", png(2001, 1001))
    await phone.send(Wheel(0.5, 0.5, delta_y=200))
    assert [" ".join(words[:5]) for words in phone.commands] == [
        "tap 500 500",
        "swipe 0 0 1000 2000",
        "swipe 1000 500 1000 250",
    ]
    with pytest.raises(SimleaseError, match="one finger"):
        await phone.send(Touch("down", 0, 0, finger=1))


async def test_both_drivers_take_input_and_a_phones_goes_through_its_adb(sdk, host, make):
    sdk.plug("P")
    driver = AndroidPhoneDriver(Android(phone_adb_port=free_port()), host)
    assert isinstance(make(), InputDriver)
    device, _ = await driver.enrol("dev_1", "P")
    async with driver.control(device) as send:
        await send(Text("hi there"))
    (call,) = sdk.calls("input text")
    assert call.endswith("-s P shell input text hi%sthere")
