"""The program that turns a simulator, against a stand-in Objective-C runtime with a C ABI."""

import ctypes
import sys
from types import SimpleNamespace

import pytest
from support import xcode

from simlease.config.settings import Ios
from simlease.drivers import Handle, SimleaseError, Spec
from simlease.drivers.ios import orientation_event
from simlease.drivers.ios.simulators import SimulatorDriver

WORD = ctypes.c_size_t
UDID, PORT = "5B59FD8E-0000-4000-8000-000000000001", 0x1A03


class Runtime:
    """An object is a string, or a dict of its methods. Its pointer is its place in `objects`."""

    def __init__(self):
        self.objects, self.sent, self.lacks = [None], [], set()
        device = {"lookup:error:": lambda name: PORT * (self.at(name) == "PurpleWorkspacePort")}
        devices = {"objectForKey:": lambda key: self.new(device) * (self.at(key) == UDID)}
        private = {"devicesByUDID": lambda _: self.new(devices)}
        service = {
            "deviceSetWithPath:error:": lambda path: self.new(private) * (self.at(path) == "/set")
        }
        classes = {
            "NSString": {"stringWithUTF8String:": self.string},
            "NSUUID": {"alloc": lambda _: self.new({"initWithUUIDString:": lambda text: text})},
            "SimServiceContext": {
                "sharedServiceContextForDeveloperDir:error:": lambda _: self.new(service)
            },
        }
        self.library = SimpleNamespace(
            objc_getClass=function(lambda name: self.new(classes[self.at(self.string(name))]), 1),
            sel_registerName=function(self.string, 1),
            objc_msgSend=function(self.send, 3),
            mach_msg_send=function(self.receive, 1),
        )

    def at(self, pointer):
        return self.objects[pointer]

    def new(self, value):
        self.objects.append(value)
        return len(self.objects) - 1

    def string(self, pointer):
        return self.new(ctypes.string_at(pointer).decode())

    def send(self, target, selector, argument):
        if self.at(selector) == "respondsToSelector:":
            return self.at(argument) in self.at(target).keys() - self.lacks
        return self.at(target)[self.at(selector)](argument)

    def receive(self, pointer):
        words = memoryview(ctypes.string_at(pointer, 108)).cast("I")
        self.sent.append({4 * place: word for place, word in enumerate(words) if word})
        return 0


def function(body, arguments):
    kinds = [ctypes.c_void_p] if arguments == 1 else [WORD] * arguments
    return ctypes.CFUNCTYPE(WORD, *kinds)(body)


def test_the_event_has_the_layout_that_idb_documents(monkeypatch, capsys):
    runtime = Runtime()
    monkeypatch.setattr(ctypes, "CDLL", lambda _: runtime.library)
    assert orientation_event.main("/Xcode", "/set", UDID, "3") == 0
    event = {0: 0x13, 4: 108, 8: PORT, 0x14: 0x7B, 0x18: 0x20032, 0x48: 4, 0x4C: 3}
    assert runtime.sent == [event]

    assert orientation_event.main("/Xcode", "/set", "other", "3") == 1
    assert "no simulator other" in capsys.readouterr().err
    assert orientation_event.main("/Xcode", "/elsewhere", UDID, "3") == 1
    runtime.lacks.add("lookup:error:")
    assert orientation_event.main("/Xcode", "/set", UDID, "3") == orientation_event.UNSUPPORTED
    assert runtime.sent == [event]


@pytest.mark.skipif(sys.platform == "darwin", reason="a Mac has the real framework")
@pytest.mark.parametrize(
    ("model", "why"), [("Apple TV", "does not turn"), ("iPhone 16", "cannot be loaded")]
)
async def test_what_cannot_be_turned_says_why(host, tmp_path, monkeypatch, model, why):
    monkeypatch.setenv("PATH", xcode.install(tmp_path / "rotation")["PATH"])
    device = Handle(id="dev_1", name=UDID, spec=Spec("ios", model, "18.4", False))
    with pytest.raises(SimleaseError, match=why) as refusal:
        await SimulatorDriver(Ios(), host).rotate(device, "landscape_left")
    assert refusal.value.code == "ROTATION_UNSUPPORTED"
