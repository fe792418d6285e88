"""What the worker lets through to a browser."""

import json

import pytest
from support.cdp import frames, messages, opened

from simlease.worker.cdp_filter import CdpFilter, DownloadRedirect


def command(method, **params):
    return {"id": 1, "method": method, "params": params}


def nested(inner):
    return command("Target.sendMessageToTarget", message=json.dumps(inner, separators=(",", ":")))


def passed_on(cdp, message):
    """What the browser gets. None if the script gets an error in its place."""
    opened(cdp).from_script(frames(message))
    if cdp.to_browser:
        assert not cdp.to_script
        return messages(cdp.to_browser)[0]
    assert "not confined" in messages(cdp.to_script)[0]["error"]["message"]
    return None


@pytest.mark.parametrize(
    "url",
    [
        *("file:///a", " FILE:///a", "fi\tle:///a", "/a", "view-source:file:///a"),
        *("filesystem:file:///a", "blob:file:///a", "chrome://version", "about:version"),
        *("devtools://devtools", ["file:///a"]),
    ],
)
def test_a_url_that_is_not_the_webs_is_refused(url):
    for method in ("Page.navigate", "Network.loadNetworkResource", "Fetch.continueRequest"):
        assert passed_on(CdpFilter("/lease"), command(method, url=url)) is None
        assert passed_on(CdpFilter("/lease"), nested(nested(command(method, url=url)))) is None


@pytest.mark.parametrize("url", ["", "about:blank", "data:,", "http://a/file:", "HTTPS://a"])
def test_a_web_url_is_passed_on(url):
    for message in (command("Page.navigate", url=url), nested(command("Page.navigate", url=url))):
        assert passed_on(CdpFilter("/lease"), message) == message


def test_unusual_spelling_hides_no_command():
    for text in (
        '{"id":1,"method":"Page.n\\u0061vigate","params":{"url":"file:///a"}}',
        '{"params":{"url":"file:///a"},"id":1,' + " " * 999 + '"method":"Page.navigate"}',
        json.dumps(command("Target.exposeDevToolsProtocol")),
        json.dumps(command("Target.sendMessageToTarget", message="{not json")),
    ):
        assert passed_on(CdpFilter("/lease"), text) is None
    twice = '{"id":1,"method":"Page.navigate","params":{"url":"file:///a","url":"data:,"}}'
    cdp = opened(CdpFilter("/lease"))
    cdp.from_script(frames(twice))
    assert "file:" not in messages(cdp.to_browser, str)[0]


def test_paths_stay_in_the_leases_folder(tmp_path):
    folder = str(tmp_path / "files")
    (tmp_path / "files").mkdir()
    (tmp_path / "files/link").symlink_to(tmp_path)
    inside = f"{folder}/a"
    upload = command("DOM.setFileInputFiles", files=[inside])
    assert passed_on(CdpFilter(folder), upload) == upload
    for path in (f"{folder}/../a", f"{folder}2/a", f"{folder}/link/a", "a", f"{folder}/\ud800", 1):
        upload = command("DOM.setFileInputFiles", files=[inside, path])
        assert passed_on(CdpFilter(folder), upload) is None
        for kind in (CdpFilter, DownloadRedirect):
            for asked, given in [(path, folder), (inside, inside)]:
                behavior = command("Page.setDownloadBehavior", downloadPath=asked)
                assert passed_on(kind(folder), behavior)["params"] == {"downloadPath": given}
