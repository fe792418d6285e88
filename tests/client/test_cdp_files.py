"""The client's end of a tunnel, beside a worker that is slow or chooses bad names."""

import queue
import threading
from pathlib import Path

import pytest
from support.cdp import frames, messages, opened

from simlease.client.cdp_files import BrowserFiles, FileMover

GUID = "88d5169c-f853-48e4-bcd3-7943ac359907"


class Connection:
    """It also stands in for the lease's files. A transfer of a file named `slow` waits."""

    def __init__(self, folder, behavior):
        self.names, self.errors, self.may_finish = [], [], threading.Event()
        self.actions = queue.SimpleQueue()
        self.shared = BrowserFiles(self, "/lease", self.errors.append)
        self.cdp = opened(FileMover(self.shared, self.actions.put))
        params = {"behavior": behavior, "downloadPath": str(folder), "eventsEnabled": True}
        self.cdp.from_script(frames({"method": "Browser.setDownloadBehavior", "params": params}))
        self.on_worker = messages(self.cdp.to_browser)[0]["params"]["downloadPath"]
        self.cdp.to_browser.clear()

    def listing(self):
        return [{"name": name, "size": 1, "modifiedAt": 1} for name in self.names]

    def fetch(self, file, path):
        assert not file["name"].endswith("slow") or self.may_finish.wait(30)
        Path(path).write_text("!")

    def mirror(self, path, parent):
        assert self.may_finish.wait(30)
        return f"{parent}/copy"

    def complete(self, name):
        path = f"{self.on_worker}/{name}"
        self.names.append(path.removeprefix("/lease/"))
        self.event("downloadProgress", guid=GUID, state="completed", filePath=path)

    def event(self, name, **params):
        event = {"method": f"Browser.{name}", "params": params}
        self.cdp.from_browser(frames(event, from_script=False))

    def next_released(self):
        self.actions.get(timeout=30)()
        return messages(self.cdp.to_script)[-1]["params"]


@pytest.fixture
def connect(tmp_path):
    made = []
    yield lambda behavior: made.append(Connection(tmp_path / "saved", behavior)) or made[-1]
    for connection in made:
        connection.cdp.close()
        connection.shared.downloads.close()


def test_a_slow_transfer_holds_back_only_its_own_message(connect, tmp_path):
    connection, other = connect("allow"), {"id": 2, "method": "Page.reload"}
    upload = {"id": 1, "method": "DOM.setFileInputFiles", "params": {"files": ["slow"]}}
    connection.cdp.from_script(frames(upload) + frames(other))
    assert messages(connection.cdp.to_browser) == [other]
    connection.complete("slow")
    connection.complete("quick")
    assert connection.next_released()["filePath"] == str(tmp_path / "saved/quick")
    assert len(messages(connection.cdp.to_script)) == 1

    connection.may_finish.set()
    connection.next_released()
    assert connection.next_released()["filePath"] == str(tmp_path / "saved/slow")
    assert messages(connection.cdp.to_browser)[1]["params"] == {"files": ["/lease/uploads/copy"]}


@pytest.mark.parametrize(
    ("behavior", "name"),
    [("allow", ".bashrc"), ("allow", ".."), ("allow", "../out"), ("allowAndName", "report.txt")],
)
def test_a_name_that_no_browser_would_choose_writes_nothing(connect, tmp_path, behavior, name):
    connection = connect(behavior)
    connection.complete(name)
    assert "filePath" not in connection.next_released()
    assert not list(tmp_path.iterdir())


def test_a_script_is_given_no_path_in_place_of_a_name(connect):
    connection = connect("allowAndName")
    connection.event("downloadWillBegin", guid="../../.ssh/config", suggestedFilename="a")
    connection.event("downloadWillBegin", guid=GUID, suggestedFilename="../a")
    [event] = messages(connection.cdp.to_script)
    assert event["params"] == {"guid": GUID, "suggestedFilename": "__a"}
