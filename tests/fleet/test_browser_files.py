"""Unmodified scripts upload to a remote browser and download from it."""

import json
import os
import sys
from pathlib import Path

import pytest
from support import browser_clients
from support.cdp import Cdp, download_script
from support.waiting import until

from simlease.contract import limits

pytestmark = pytest.mark.outside

MODIFIED_MS = 1_600_000_000_123
PAGE = """data:text/html,<input id=files type=file multiple><input id=folder type=file \
webkitdirectory><a id=save download=report.txt href="data:text/plain,far away">Save</a>"""
DESCRIBE = """input => Promise.all([...input.files].map(async file =>
    [file.webkitRelativePath || file.name, await file.text(), file.lastModified]))"""
FILES = [["a.txt", "first", MODIFIED_MS], ["café 100%.txt", "second", MODIFIED_MS]]
FOLDER = [["album/b.txt", "third", MODIFIED_MS], ["album/inner/c.txt", "", MODIFIED_MS]]
CONSTANTS = f"PAGE = {json.dumps(PAGE)}; DESCRIBE = {json.dumps(DESCRIBE)};"

PLAYWRIGHT_PYTHON = f"""
import json, os
from playwright.sync_api import sync_playwright
{CONSTANTS}
with sync_playwright() as playwright:
    browser = playwright.chromium.connect_over_cdp(os.environ["SIMLEASE_DEVICE_ADDRESS"])
    page = browser.new_page()
    page.goto(PAGE)
    page.set_input_files("#files", ["a.txt", "café 100%.txt"])
    page.set_input_files("#folder", "album")
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as("saved/" + download.value.suggested_filename)
    print(json.dumps([page.eval_on_selector(id, DESCRIBE) for id in ("#files", "#folder")]))
"""
PLAYWRIGHT_NODE = f"""
import {{ chromium }} from "playwright-core";
let PAGE, DESCRIBE; {CONSTANTS}
const browser = await chromium.connectOverCDP(process.env.SIMLEASE_DEVICE_ADDRESS);
const page = await browser.contexts()[0].newPage();
await page.goto(PAGE);
await page.setInputFiles("#files", ["a.txt", "café 100%.txt"]);
await page.setInputFiles("#folder", "album");
const [download] = await Promise.all([page.waitForEvent("download"), page.click("#save")]);
await download.saveAs("saved/" + download.suggestedFilename());
const seen = ["#files", "#folder"].map(id => page.$eval(id, eval(DESCRIBE)));
console.log(JSON.stringify(await Promise.all(seen)));
await browser.close();
"""
PUPPETEER = f"""
import fs from "node:fs";
import puppeteer from "puppeteer-core";
let PAGE, DESCRIBE; {CONSTANTS}
const browser = await puppeteer.connect({{ browserURL: process.env.SIMLEASE_DEVICE_ADDRESS }});
const downloadBehavior = {{ policy: "allow", downloadPath: "saved" }};
const page = await (await browser.createBrowserContext({{ downloadBehavior }})).newPage();
await page.goto(PAGE);
await (await page.$("#files")).uploadFile("a.txt", "café 100%.txt");
await (await page.$("#folder")).uploadFile("album");
await page.waitForFunction("folder.files.length");
await page.click("#save");
while (!fs.existsSync("saved/report.txt")) await new Promise(done => setTimeout(done, 20));
const seen = ["#files", "#folder"].map(id => page.$eval(id, eval(DESCRIBE)));
console.log(JSON.stringify(await Promise.all(seen)));
await browser.disconnect();
"""
SELENIUM = f"""
import json
from selenium.webdriver.support.wait import WebDriverWait
{CONSTANTS}
behavior = {{"behavior": "allow", "downloadPath": os.path.abspath("saved")}}
driver.execute_cdp_cmd("Page.setDownloadBehavior", behavior)
driver.get(PAGE)
files, folder = driver.find_elements("tag name", "input")
files.send_keys("\\n".join(map(os.path.abspath, ["a.txt", "café 100%.txt"])))
folder.send_keys(os.path.abspath("album"))
driver.find_element("id", "save").click()
wait = WebDriverWait(driver, 30, 0.02)
wait.until(lambda _: os.path.exists("saved/report.txt") and folder.get_property("value"))
describe = f"return ({{DESCRIBE}})(arguments[0])"
print(json.dumps([driver.execute_script(describe, input) for input in (files, folder)]))
"""
COMMANDS = {
    "playwright-python": lambda _: [sys.executable, "-c", PLAYWRIGHT_PYTHON],
    "playwright-node": lambda folder: browser_clients.node_command(folder, PLAYWRIGHT_NODE),
    "puppeteer": lambda folder: browser_clients.node_command(folder, PUPPETEER),
    "selenium": lambda _: browser_clients.selenium_command(SELENIUM),
}


@pytest.fixture
def folder(isolated_fleet, request):
    """A folder with files to upload, which the worker cannot see."""
    folder = isolated_fleet.client.root / request.node.name
    for name, text, modified_ms in FILES + FOLDER:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        os.utime(folder / name, ns=(modified_ms * 1_000_000,) * 2)
    return folder


class Tunnelled:
    """A lease, `simlease tunnel` for it, and a page that is driven through that."""

    def __init__(self, fleet):
        self.fleet, self.client = fleet, fleet.client
        self.lease_id = self.client.lease("web")["lease"]["id"]
        self.tunnel = self.client.spawn("tunnel", self.lease_id)
        self.cdp = Cdp(self.tunnel.first_json()["address"])
        self.page = self.cdp.new_page(PAGE)

    def names(self):
        listing = self.client.cli("files", "list", "--lease", self.lease_id).json
        return [file["name"] for file in listing["files"]]

    def save_in(self, path, **params):
        params = {"behavior": "allow", "eventsEnabled": True} | params
        self.cdp.call("Browser.setDownloadBehavior", downloadPath=str(path), **params)

    def download(self, name, content, page=None):
        """Its last event."""
        (page or self.page).evaluate(download_script(name, content))
        return self.cdp.end_of_download()

    def folder_on_worker(self):
        [path] = self.fleet.worker.home.glob("devices/web/*/current/files/downloads")
        return path.parent


@pytest.fixture
def browser(isolated_fleet):
    browser = Tunnelled(isolated_fleet)
    yield browser
    browser.cdp.close()


@pytest.mark.parametrize("name", COMMANDS)
def test_a_script_uploads_files_and_a_folder_and_downloads(isolated_fleet, folder, name):
    command = COMMANDS[name](folder)
    result = isolated_fleet.client.cli("run", "--platform", "web", "--", *command, cwd=folder)
    assert result.code == 0, result.stderr
    assert [sorted(seen) for seen in json.loads(result.stdout)] == [FILES, FOLDER]
    assert os.listdir(folder / "saved") == ["report.txt"]
    assert (folder / "saved/report.txt").read_text() == "far away"


def test_downloads_arrive_as_from_a_local_browser_and_end_with_the_lease(browser, folder):
    browser.page.evaluate(download_script("default.txt", "'zero'"))
    until(lambda: "default.txt" in browser.names())
    browser.save_in("/tmp/\udcff")  # This tunnel passes on a path that it cannot use.
    browser.download("redirected.txt", "'zero'")
    assert browser.names() == ["default.txt", "redirected.txt"]

    saved = folder / "new/saved"
    browser.save_in(saved)
    event = browser.download("report.txt", "'one'")
    assert (event["state"], event["filePath"]) == ("completed", str(saved / "report.txt"))
    assert (saved / "report.txt").read_text() == "one"

    browser.download("report.txt", "'two'")
    assert (saved / "report.txt").read_text() == "two"

    (saved / "link.txt").symlink_to(folder / "a.txt")
    browser.download("link.txt", "'new'")
    assert [(saved / "link.txt").read_text(), (folder / "a.txt").read_text()] == ["new", "first"]

    assert Path(browser.download("../.profile", "'x'")["filePath"]).parent == saved

    (saved / "taken.txt").mkdir()
    event = browser.download("taken.txt", "'x'")
    assert (event["state"], event.get("filePath")) == ("canceled", None)
    assert "Could not save the download" in browser.tunnel.stderr
    assert not list(saved.glob("*.crdownload"))

    context = browser.cdp.call("Target.createBrowserContext")
    browser.save_in(folder / "other", behavior="allowAndName", **context)
    event = browser.download("report.txt", "'three'", browser.cdp.new_page(PAGE, **context))
    assert (folder / "other" / event["guid"]).read_text() == "three"
    assert (saved / "report.txt").read_text() == "two"

    # With this command, and a page whose events are not enabled, a script hears of nothing.
    browser.page.call("Page.setDownloadBehavior", behavior="allow", downloadPath=str(folder))
    browser.cdp.call("Browser.setDownloadBehavior", behavior="deny", **context)
    browser.page.evaluate(download_script("polled.txt", "'four'"))
    until((folder / "polled.txt").exists)
    assert (folder / "polled.txt").read_text() == "four"

    assert {"report.txt", "polled.txt", event["guid"]} < {Path(n).name for n in browser.names()}
    home = browser.fleet.worker.home
    assert list(home.glob("devices/web/*/*/files/downloads/*/polled.txt"))
    assert browser.client.cli("release", browser.lease_id).code == 0
    until(lambda: not any("polled.txt" in names for _, _, names in os.walk(home)))


def test_files_are_dragged_and_only_the_script_chooses_them(browser, folder):
    page = browser.page
    page.evaluate("""
        ondragenter = ondragover = event => event.preventDefault();
        dropped = new Promise(done => ondrop = event => {
            event.preventDefault();
            done(event.dataTransfer.files[0].text());
        }); 0""")
    data = {"items": [], "files": [str(folder / "a.txt")], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        page.call("Input.dispatchDragEvent", type=kind, x=99, y=99, data=data)
    assert page.evaluate("dropped") == "first"

    os.mkfifo(folder / "pipe")
    for path, cause in [("absent.txt", "No such file"), ("pipe", "neither a file nor a folder")]:
        error = page.error("DOM.setFileInputFiles", nodeId=1, files=[str(folder / path)])
        assert f"Could not upload '{path}'" in error
        assert cause in error
        assert cause in browser.tunnel.stderr

    page.call("Input.setInterceptDrags", enabled=True)
    data["files"] = [str(folder / "album/b.txt")]
    error = page.error("Input.dispatchDragEvent", type="dragEnter", x=99, y=99, data=data)
    assert "intercepted drags" in error
    assert [Path(name).name for name in browser.names()] == ["a.txt"]


def test_a_large_download_outlives_an_outage_and_meets_the_limits(browser, folder):
    size = 30_000_000
    browser.save_in(folder)
    browser.page.evaluate(download_script("large.bin", f"new Uint8Array({size}).fill(7)"))
    until(lambda: {".crdownload", ".bin"} & {path.suffix for path in folder.iterdir()})
    browser.client.network.reset()
    browser.client.network.restore()
    assert browser.cdp.end_of_download()["state"] == "completed"
    assert (folder / "large.bin").read_bytes() == b"\7" * size

    on_worker = browser.folder_on_worker()
    for name, length in [("1", limits.FILE_BYTES), ("2", limits.FILE_BYTES - size - 10)]:
        (on_worker / name).touch()
        os.truncate(on_worker / name, length)
    assert browser.download("last.txt", "'more than ten bytes'")["state"] == "canceled"
    until(lambda: "at most 50000 files and 4 GiB" in browser.tunnel.stderr)
    assert [Path(name).name for name in browser.names()] == ["1", "2", "large.bin"]

    assert browser.fleet.worker.cli("nuke", "--yes").code == 0
    home = browser.fleet.worker.home
    until(lambda: not any("large.bin" in names for _, _, names in os.walk(home)))
