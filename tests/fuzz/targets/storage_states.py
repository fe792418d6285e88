"""The storageState file that a user uploads."""

import json

import msgspec
from fuzz.harness import Target, scratch

from simlease.contract.errors import SimleaseError
from simlease.drivers.web import baseline_storage_state


def check(data):
    (path := scratch() / "state.json").write_bytes(data)
    try:
        state = baseline_storage_state.read(path)
    except SimleaseError as error:
        assert error.code == "BAD_REQUEST"
        error.message.encode()
        return
    assert all(cookie.domain for cookie in state.cookies)
    assert all(each.origin.startswith(("http://", "https://")) for each in state.origins)
    json.dumps(msgspec.to_builtins(state))  # As it is sent to the browser.


TARGET = Target(
    check,
    covers=["drivers.web.baseline_storage_state:read"],
    seeds=[
        b'{"cookies":[{"name":"a","value":"b","domain":".c.test","path":"/","expires":-1,'
        b'"sameSite":"Lax","partitionKey":"https://d.test"}],"origins":[{"origin":"http://c.test",'
        b'"localStorage":[{"name":"k","value":"v"}],"indexedDB":[{"name":"d","version":1,'
        b'"stores":[{"name":"s","records":[{"key":1,"value":{}}],"indexes":[]}]}]}]}',
        b'[{"name":"a","value":"b","url":"https://c.test:8443/x"}]',
    ],
    words=["null", "\\ud800", "1e999", "NaN", "[", '"opfs":[1],', "file://", "[::1", ":99999"],
)
