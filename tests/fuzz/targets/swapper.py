"""A daemon's reply is edited the same however it is split, and no whole line is held back."""

from fuzz.harness import Target, pieces
from fuzz.hosting import DAEMON_TOKEN, translator

from simlease.agent_device.host.translation import Swapper
from simlease.contract.hosting import HostCall

_RPC = {"method": "agent_device.command", "params": {"session": "mine"}}
_CALL = HostCall(id="a1", method="POST", path="/rpc", rpc=_RPC)
SWAPS = translator("a1").request(_CALL, has_body=False).swaps


def check(data):
    whole = Swapper(SWAPS).feed(data, last=True)
    assert DAEMON_TOKEN.encode() not in whole
    assert whole == data or any(old in data for old, _ in SWAPS)
    swapper, fed, passed = Swapper(SWAPS), 0, b""
    for piece in pieces(data):
        fed += piece.count(b"\n")
        passed += swapper.feed(piece, last=False)
        assert passed.count(b"\n") == fed
    assert passed + swapper.feed(b"", last=True) == whole


_OLD = [old for old, _ in SWAPS]
TARGET = Target(
    check,
    covers=["agent_device.host.translation:Swapper"],
    seeds=[*_OLD, b"{" + b",".join(_OLD) + b"}\n" + b"".join(_OLD), b"." * 200],
    words=[text.decode() for old in _OLD for text in (old, old[1:], old[:-1])],
    findings=[
        b'<<<"session":"a1:s>>>"',
    ],
)
