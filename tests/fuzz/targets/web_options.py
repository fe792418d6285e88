"""A browser's options: each is refused or yields plain parts, and no password shows."""

import re

from fuzz.harness import Target, as_text

from simlease.contract.errors import SimleaseError
from simlease.contract.records import Option
from simlease.drivers.web.addresses import authority, parse_host
from simlease.drivers.web.options import SPECS, parse_options

PLAIN = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_+/-]*")
HOST = re.compile(r"[a-z0-9_.:-]+")


def parsed(name, text):
    try:
        return getattr(parse_options({name: text}), name)
    except SimleaseError as error:
        assert error.code == "BAD_REQUEST"
        assert name != "proxy" or error.message.startswith("The option proxy is not valid")
        error.message.encode()
        return None


def check(data):
    text = as_text(data)
    if size := parsed("viewport", text):
        assert parsed("viewport", f"{size.width}x{size.height}") == size
    for name in ("locale", "timezone"):
        if value := parsed(name, text):
            assert PLAIN.fullmatch(value)
            assert parsed(name, value) == value
    if proxy := parsed("proxy", text):
        assert HOST.fullmatch(proxy.host)
        shown = parsed("proxy", Option("proxy", text).shown().value)
        assert not (shown and shown.login) or shown.login[1] in (b"***", b"")
        assert str(parsed("proxy", str(proxy))) == str(proxy)
    for origin in parsed("allow", text) or ():
        host, port = origin.host.replace("*.", "a.", 1), origin.port or 1
        assert HOST.fullmatch(host)
        assert origin.admits(parse_host(host), port)
        assert not origin.admits(f"{host}.other-", port) or host.endswith("other-")
        assert parsed("allow", f"http://{authority(host, port)}") == ((False, host, port),)


TARGET = Target(
    check,
    covers=["drivers.web.options", "drivers.web.addresses"],
    seeds=[
        *(spec.example.encode() for spec in SPECS),
        b"socks5://a%40b:p@ss@[::1]:1080/",
        "wss://bücher.example:*, http://127.0.0.1:3000/".encode(),
    ],
    findings=[b"socks5://ana://secret@proxy:1080"],
    words=["://", "*.", ":*", "@", ",", ";", " ", "\n", "[", "]", "%", "x", "_", "https", "socks5"],
)
