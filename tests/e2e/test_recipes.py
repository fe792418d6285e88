"""The commands of examples/recipes/README.md, with the real tools."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from support import browser_clients, login_site
from support.lab import SIMLEASE
from support.waiting import eventually
from support.web_app import LOCAL_BROWSER, free_port

RECIPES = Path(__file__).resolve().parents[2] / "examples" / "recipes"
STAND_IN = Path(__file__).parents[1] / "stand_ins" / "coding_agent"
WEB = f"[web]\nmaxRunning = 2\n{LOCAL_BROWSER}\n[capacity]\nmemoryBytes = '8GiB'"

pytestmark = pytest.mark.outside

# Shows which browser each worker has. No test can pass until both workers have started one.
WHICH_BROWSER = """
import fs from "node:fs";
import { expect, test } from "./fixtures.mjs";

for (const turn of [0, 1]) {
  test(`turn ${turn}`, async ({ browser }, { parallelIndex }) => {
    const { targetInfos } = await (await browser.newBrowserCDPSession()).send("Target.getTargets");
    fs.writeFileSync(`worker-${parallelIndex}`, targetInfos.map((t) => t.targetId).join(" "));
    const other = `worker-${1 - parallelIndex}`;
    await expect.poll(() => fs.existsSync(other), { timeout: 25_000 }).toBe(true);
  });
}
"""


def install(lab):
    """Copies the recipes to where the lab's commands run, with npm's packages and no network."""
    if missing := browser_clients.missing_npm_packages():
        pytest.skip(f"{missing[0]} is not installed. scripts/test installs it.")
    folder = lab.root / "recipes"
    shutil.copytree(RECIPES, folder)
    (folder / "node_modules").symlink_to(browser_clients.NPM_FOLDER / "node_modules")
    (folder / "package.json").write_text("{}")
    lab.env["PATH"] = f"{os.path.dirname(browser_clients.node())}:{lab.env['PATH']}"
    lab.env |= {"npm_config_offline": "true", "npm_config_update_notifier": "false"}
    return folder


def command(heading):
    section = (RECIPES / "README.md").read_text().split(f"\n## {heading}\n")[1]
    return re.search(r"```sh\nsimlease (.*)\n```", section)[1]


def test_each_worker_of_playwright_test_has_a_browser_on_another_machine(isolated_fleet):
    client, port = isolated_fleet.client, str(free_port())
    folder = install(client) / "playwright-test"
    (folder / "browsers.spec.mjs").write_text(WHICH_BROWSER)
    words = shlex.split(command("Playwright Test").replace("3000", port))
    done = client.cli(*words, env={"APP_PORT": port}, cwd=folder, timeout=150)
    assert (done.code, "4 passed" in done.stdout) == (0, True), done
    first, second = (set(path.read_text().split()) for path in folder.glob("worker-*"))
    assert first
    assert first.isdisjoint(second)
    assert isolated_fleet.worker.status()["leases"] == []


def test_the_recipes_run_on_this_machines_browsers(lab):
    browser_clients.chromium()
    browser_clients.chromedriver()
    lab.configure(WEB)
    folder, port = install(lab), str(free_port())
    lab.env |= {"SE_OFFLINE": "true", "SE_AVOID_STATS": "true", "APP_PORT": port}
    words = shlex.split(command("Playwright Test").replace("3000", port))
    done = lab.cli(*words, cwd=folder / "playwright-test")
    assert (done.code, "2 passed" in done.stdout) == (0, True), done
    with login_site.serving() as port:
        login_site.save_login(lab, port)
        for tool in ("Puppeteer", "Selenium"):
            words = command(tool).replace("https://example.com", f"http://localhost:{port}").split()
            done = lab.cli(*words, env={"SIMLEASE_BASELINE": "login"}, cwd=folder)
            assert (done.code, done.stdout) == (0, "cookie:ana storage:ana 900x700\n"), done


async def test_the_server_that_setup_registers_drives_a_leased_browser(lab):
    browser_clients.chromium()
    lab.configure(WEB)
    folder = install(lab)
    (lab.root / "bin").mkdir()
    shutil.copy(STAND_IN, lab.root / "bin" / "claude")
    lab.env["PATH"] = f"{lab.root / 'bin'}:{lab.env['PATH']}"
    done = lab.cli("setup", "--tool", "claude-code", "--browser-mcp", "--json")
    assert json.loads(done.stdout)["tools"][0]["browserMcp"] == {"status": "added"}
    [(name, entry)] = json.loads((RECIPES / "mcp.json").read_text())["mcpServers"].items()
    registered = ["mcp", "add", "--scope", "user", name, "--", SIMLEASE, *entry["args"]]
    assert (lab.root / "claude.calls").read_text().split() == registered

    server = StdioServerParameters(**entry, env=lab.env, cwd=folder)
    with login_site.serving() as port:
        async with Client(server, read_timeout_seconds=90) as agent:
            assert "browser_navigate" in [tool.name for tool in (await agent.list_tools()).tools]
            assert lab.status()["leases"] == []
            result = await agent.call_tool("browser_navigate", {"url": f"http://localhost:{port}"})
            assert "cookie: storage:" in result.content[0].text
            assert len(lab.status()["leases"]) == 1
    await eventually(lambda: lab.status()["leases"] == [])


def test_the_workflow_fits_githubs_schema_and_runs_the_first_recipe(tmp_path):
    def check(text):
        (tmp_path / "job.yml").write_text(text)
        flags = "--builtin-schema", "vendor.github-workflows", tmp_path / "job.yml"
        argv = [sys.executable, "-m", "check_jsonschema", *flags]
        return subprocess.run(argv, env={"HOME": tmp_path}, capture_output=True, text=True)

    workflow = (RECIPES / "github-actions.yml").read_text()
    assert (done := check(workflow)).returncode == 0, done
    assert "Schema validation errors" in check(workflow.replace("runs-on", "run-on")).stdout
    assert command("Playwright Test") in " ".join(workflow.split()).replace(" --timeout 10m", "")
