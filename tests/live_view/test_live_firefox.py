"""The live view's page in the real Firefox, watching a Chromium through a gateway."""

import subprocess
from pathlib import Path

import pytest
from support.browser_clients import firefox, node_command
from support.live_view import link_for
from support.waiting import until

pytestmark = pytest.mark.outside

OFFLINE_PREFERENCES = Path(__file__).parents[2] / "examples" / "firefox" / "user.js"
SCRIPT = """
import { readFileSync } from "node:fs";
import puppeteer from "puppeteer-core";

const [executablePath, url, preferences] = process.argv.slice(2);
const lines = readFileSync(preferences, "utf8").matchAll(/^user_pref\\((.*)\\);/gm);
const extraPrefsFirefox = Object.fromEntries([...lines].map((line) => JSON.parse(`[${line[1]}]`)));
const browser = await puppeteer.launch({ browser: "firefox", executablePath, extraPrefsFirefox });
try {
  const page = await browser.newPage();
  page.on("pageerror", (error) => console.log(error));
  const until = async (holds) => {
    for (let tries = 0; !(await holds()); tries++) {
      if (tries > 600) throw new Error(`never: ${holds}`);
      await new Promise((done) => setTimeout(done, 50));
    }
  };
  const shows = (text) => page.evaluate((text) => document.body.innerText.includes(text), text);
  await page.goto(url);
  await until(() => shows("Sign in"));
  const pictures = new Set();
  await until(async () => pictures.add(await page.$eval("canvas", (c) => c.toDataURL())).size > 4);
  await page.click(".live-control");
  await until(() => shows("You have control"));
  const field = await page.$eval("canvas", (canvas) => {
    const box = canvas.getBoundingClientRect();
    const scale = Math.min(box.width / canvas.width, box.height / canvas.height);
    const [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
    return [x - 0.2 * canvas.width * scale, y - 0.35 * canvas.height * scale].map(Math.round);
  });
  await page.mouse.click(...field);
  await page.keyboard.type("Fox é");
  // The watched page puts its field's text in its title, which comes back in the row of tabs.
  await until(() => shows("typed Fox é"));
  console.log("done");
} finally {
  await browser.close();
}
"""


def test_firefox_watches_a_moving_page_and_types_into_it(farm, web):
    web.tab.evaluate("move(0); oninput = () => document.title = `typed ${field.value}`; 0")
    arguments = [firefox(), link_for(farm.agent, web.id)[0], OFFLINE_PREFERENCES]
    done = subprocess.run(
        [*node_command(farm.agent.root, SCRIPT), *arguments],
        env=farm.agent.env | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"},
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr
    until(lambda: web.tab.evaluate("field.value") == "Fox é")
