"""Where no sandbox works, the worker's end of the tunnel keeps a token from the worker's files."""

import json
import urllib.error
import urllib.request

import pytest
from support.cdp import Cdp, download_script
from support.lab import OFFLINE_BROWSER
from wsproto import events

WHY = "because its browsers are not confined."


def test_the_tunnel_refuses_the_workers_files_and_carries_the_holders(lab):
    for tool in ("bwrap", "sandbox-exec"):
        lab.script(tool, "exit 1")
    lab.env["PATH"] = f"{lab.home}:{lab.env['PATH']}"
    lab.configure(f"[web]\nmaxRunning = 1\n{OFFLINE_BROWSER}\n[capacity]\nmemoryBytes = '4GiB'")
    lab.start()
    remote = {"SIMLEASE_URL": lab.url, "SIMLEASE_TOKEN": lab.token("agent")}
    assert lab.cli("lease", "--platform", "web", "--detach", env=remote).code == 0
    address = lab.spawn("tunnel", env=remote).first_json()["address"]
    url = (lab.home / "config.toml").as_uri()

    cdp = Cdp(address)
    page = cdp.new_page("data:text/html,<input type=file>")
    assert page.error("Page.navigate", url=url).endswith(WHY)
    assert cdp.error("Target.createTarget", url=f"view-source:{url}").endswith(WHY)
    inner = json.dumps({"id": 1, "method": "Page.navigate", "params": {"url": url}})
    assert cdp.error("Target.sendMessageToTarget", message=inner).endswith(WHY)
    assert page.evaluate(f"'{'x' * 300_000}'.repeat(2).length") == 600_000

    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="403") as refused:
        direct.open(urllib.request.Request(f"{address}/json/new?{url}", method="PUT"))
    assert refused.value.read().decode().endswith(WHY)

    saved = lab.root / "saved"
    behavior = {"behavior": "allow", "downloadPath": str(saved), "eventsEnabled": True}
    cdp.call("Browser.setDownloadBehavior", **behavior)
    page.evaluate(download_script("note.html", "'there and back'"))
    files = [cdp.end_of_download()["filePath"]]
    found = page.call("Runtime.evaluate", expression="document.querySelector('input')")
    page.call("DOM.setFileInputFiles", objectId=found["result"]["objectId"], files=files)
    assert page.evaluate("document.querySelector('input').files[0].text()") == "there and back"
    data = {"items": [], "files": files, "dragOperationsMask": 1}
    assert page.error("Input.dispatchDragEvent", type="drop", x=9, y=9, data=data).endswith(WHY)

    cdp.send(events.BytesMessage(b"\xd8\x18"))
    while not isinstance(closing := cdp.next_event(), events.CloseConnection):
        pass
    assert (closing.code, closing.reason[-len(WHY) :]) == (1008, WHY)
    cdp.close()
