"""What a holder sends to a browser: as raw bytes, and as one CDP message to a line."""

import contextlib
import json
import posixpath

from fuzz.harness import Target, lines_of, pieces
from support.cdp import UPGRADE, frames, messages, opened

from simlease.contract.websocket import Unreadable
from simlease.worker.cdp_filter import CdpFilter, DownloadRedirect, _Refused

FOLDER = "/leases/one"


def passed_on(connection, parts):
    """What reaches the browser, and whether the connection is refused."""
    try:
        for part in parts:
            connection.from_script(part)
    except (Unreadable, _Refused):
        return bytes(connection.to_browser), True
    return bytes(connection.to_browser), False


def as_chromium_reads(text):
    """None for a message that it refuses, as it does one with two methods."""

    def without_repeats(pairs):
        if [key for key, _ in pairs].count("method") > 1:
            raise ValueError
        return dict(pairs)

    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text, object_pairs_hook=without_repeats)


def assert_names_no_other_file(command):
    match command:
        case {"method": "Page.navigate" | "Target.createTarget", "params": {"url": str(url)}}:
            assert not url.strip().lower().startswith(("file:", "chrome:", "view-source:"))
        case {"method": "Browser.setDownloadBehavior", "params": {"downloadPath": path}}:
            assert f"{posixpath.normpath(path)}/".startswith(f"{FOLDER}/")
        case {"method": "DOM.setFileInputFiles", "params": {"files": list(paths)}}:
            assert all(f"{posixpath.normpath(path)}/".startswith(f"{FOLDER}/") for path in paths)
        case {"method": "Target.sendMessageToTarget", "params": {"message": str(inner)}}:
            assert_names_no_other_file(as_chromium_reads(inner))


def check(data):
    whole, cut = (passed_on(CdpFilter(FOLDER), parts) for parts in ([data], pieces(data)))
    assert whole == cut
    passed_on(opened(CdpFilter(FOLDER)), pieces(data))  # It may refuse, but must not crash.
    _, is_refused = passed_on(opened(DownloadRedirect(FOLDER)), pieces(data))
    assert not is_refused

    lines = data.decode(errors="replace").split("\n")[:50]
    sent = b"".join(map(frames, lines))
    output, _ = passed_on(opened(CdpFilter(FOLDER)), pieces(sent))
    for command in messages(output, as_chromium_reads):
        assert_names_no_other_file(command)

    # A confined browser gets every message, and only a download's folder may change.
    output, _ = passed_on(opened(DownloadRedirect(FOLDER)), pieces(sent))
    for line, received in zip(lines, messages(output, str), strict=True):
        assert received == line or "setDownloadBehavior" in received


def command(method, **params):
    return {"id": 1, "method": method, "params": params}


_FILE = command("Page.navigate", url="file:///etc/passwd")
_DRAG = {"files": [], "items": [{"mimeType": "text/uri-list", "data": "http://a/"}]}

TARGET = Target(
    check,
    covers=[
        "contract.websocket:MessageFilter",
        "contract.cdp:decode",
        "contract.cdp:CdpConnection._read_requests",
        "worker.cdp_filter:CdpFilter",
    ],
    seeds=[
        lines_of(command("Page.navigate", url="http://localhost:3000/"), _FILE),
        lines_of(command("Browser.setDownloadBehavior", downloadPath=f"{FOLDER}/../two")),
        lines_of(command("DOM.setFileInputFiles", files=[f"{FOLDER}/a", "/etc/passwd"])),
        lines_of(command("Input.dispatchDragEvent", data=_DRAG), command("Tethering.bind")),
        lines_of(command("Target.sendMessageToTarget", message=json.dumps(_FILE))),
        lines_of({"params": {"url": "file:///", "x": "<<<a>>>"}, "method": "Page.navigate"}),
        lines_of(command("Runtime.evaluate", expression="<<<1+>>>1")),
        b"PUT /json/new?file:///etc HTTP/1.1\r\n\r\n",
        b"GET /json/version HTTP/1.1\r\n<<<A: b\r\n>>>\r\n" + UPGRADE,
        b"\x01\x81\0\0\0\0{\x89\x80\0\0\0\0\x80\x81\0\0\0\0}",
    ],
)
