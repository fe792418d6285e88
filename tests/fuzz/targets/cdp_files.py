"""What a worker's browser sends to a holder's end of the tunnel, where it may name local files."""

import json
from types import SimpleNamespace

from fuzz.harness import Target, lines_of, pieces
from support.cdp import ACCEPTED, UPGRADE, frames, messages, opened

from simlease.client.cdp_files import FileMover
from simlease.contract.cdp import decode


def mover():
    downloads = SimpleNamespace(
        when_saved=lambda _, then: then(True), local_path=lambda _: "/mine/saved"
    )
    return FileMover(SimpleNamespace(downloads=downloads), lambda action: action())


def received(connection, parts):
    for part in parts:
        connection.from_browser(part)
    connection.close()
    return bytes(connection.to_script)


def check(data):
    for parts in ([data], pieces(data)):
        (connection := mover()).from_script(UPGRADE)
        assert data.startswith(received(connection, parts)) or b"download" in data

    lines = data.decode(errors="replace").split("\n")[:50]
    sent = b"".join(frames(line, from_script=False) for line in lines)
    output = messages(received(opened(mover()), pieces(sent)), str)
    # All but the events of downloads arrives unchanged and in order.
    assert [x for x in output if "download" not in x] == [x for x in lines if "download" not in x]
    for text in output:
        if (event := decode(text)) and event["method"] in FileMover.events:
            is_forged = text in lines and not starts_with_method(text, event["method"])
            if not is_forged:  # docs/remote.md states this limit.
                assert_names_no_other_file(event["params"])


def starts_with_method(text, method):
    """As each of Chromium's events does."""
    return text.replace(" ", "").startswith(f'{{"method":"{method}"')


def assert_names_no_other_file(params):
    """Scripts make paths of these."""
    for name in (str(params.get("guid")), str(params.get("suggestedFilename"))):
        assert "/" not in name
        assert not name.startswith(".")
    if params.get("state") == "completed":
        assert params["filePath"] == "/mine/saved"


def event(name, **params):
    guid = "0b5e8c1e-3c1f-4a7e-9d55-0123456789ab"
    return {"method": name, "params": {"guid": guid, **params}}


_BEGINS = event("Browser.downloadWillBegin", suggestedFilename="../a/b")

TARGET = Target(
    check,
    covers=[
        "client.cdp_files:FileMover.on_event",
        "client.cdp_files:FileMover._end_download",
        "contract.cdp:CdpConnection._read_responses",
    ],
    seeds=[
        lines_of({"id": 1, "result": {}}, _BEGINS, event("Page.downloadWillBegin", guid="../x")),
        lines_of(event("Browser.downloadProgress", state="completed", filePath="/leases/one/a")),
        lines_of(event("Page.downloadProgress", state="canceled"), {"method": "a", "b": "<<<a>>>"}),
        b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}HTTP/1.1 404 Not Found\r\n\r\n",
        ACCEPTED + frames(json.dumps(_BEGINS), from_script=False),
    ],
    words=["../", "/", '"sessionId"'],
)
