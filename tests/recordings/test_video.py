"""What the real ffmpeg makes of frames, and what the real Firefox makes of that."""

import io
import json
import subprocess
from pathlib import Path

import pytest
from PIL import Image
from support.browser_clients import firefox, node_command
from support.recordings import BLUE, GREEN, RED, needs_ffmpeg, scenes

from simlease.contract.policy import ArtifactPolicy
from simlease.system.ledger import Ledger
from simlease.worker.recording import video
from simlease.worker.recording.spool import FrameSpool, frame_record
from simlease.worker.recording.store import share_of

pytestmark = [needs_ffmpeg, pytest.mark.outside]

OFFLINE_PREFERENCES = Path(__file__).parents[2] / "examples" / "firefox" / "user.js"
SEEK = """
import { readFileSync } from "node:fs";
import puppeteer from "puppeteer-core";

const [executablePath, file, preferences] = process.argv.slice(2);
const lines = readFileSync(preferences, "utf8").matchAll(/^user_pref\\((.*)\\);/gm);
const extraPrefsFirefox = Object.fromEntries([...lines].map((line) => JSON.parse(`[${line[1]}]`)));
const browser = await puppeteer.launch({ browser: "firefox", executablePath, extraPrefsFirefox });
try {
  const seen = await (await browser.newPage()).evaluate(async (bytes) => {
    const video = document.body.appendChild(document.createElement("video"));
    const next = (event) => new Promise((done, fail) => {
      video[event] = done;
      video.onerror = fail;
    });
    video.src = URL.createObjectURL(new Blob([new Uint8Array(bytes)], { type: "video/webm" }));
    await next("onloadeddata");
    const canvas = document.createElement("canvas").getContext("2d");
    const colours = [];
    for (const second of [300, 0.5, 30, 599.8]) {
      video.currentTime = second;
      await next("onseeked");
      canvas.drawImage(video, 0, 0, 9, 9);
      const middle = [...canvas.getImageData(4, 4, 1, 1).data.slice(0, 3)];
      colours.push(middle.map((channel) => 255 * (channel > 127)));
    }
    video.muted = true;
    await Promise.all([next("onended"), video.play()]);
    return [Math.round(video.duration), colours];
  }, [...readFileSync(file)]);
  console.log(JSON.stringify(seen));
} finally {
  await browser.close();
}
"""


async def encode(folder, pictures, ends_at, policy):
    """Returns whether all of it fitted."""
    spool = FrameSpool(folder)
    for at, picture in pictures.items():
        picture.save(jpeg := io.BytesIO(), "JPEG")
        spool.append([frame_record(at, jpeg.getvalue())], 1 << 30)
    scope = Ledger(folder / "processes").scope("video")
    return await video.encode(scope, folder, video.read_frames(spool), ends_at, policy)


async def test_firefox_seeks_in_long_still_stretches_of_any_size(lab):
    pictures = {
        500: Image.new("RGB", (320, 100), RED),
        1_730: Image.new("RGB", (101, 301), GREEN),
        60_500: Image.new("RGB", (50, 50), BLUE),
    }
    assert await encode(lab.root, pictures, 600_500, ArtifactPolicy())
    made = lab.root / "video.webm"
    assert scenes(made.read_bytes())[0] == [(RED, 0), (GREEN, 1.23), (BLUE, 60)]
    done = subprocess.run(  # noqa: ASYNC221
        [*node_command(lab.root, SEEK), firefox(), made, OFFLINE_PREFERENCES],
        env=lab.env | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"},
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [600, [list(each) for each in (BLUE, RED, GREEN, BLUE)]]


async def test_a_video_is_cut_short_at_its_share_of_the_limit(tmp_path):
    policy = ArtifactPolicy(max_bytes=1 << 20)
    pictures = {250 * number: Image.effect_noise((200, 200), 80) for number in range(40)}
    assert not await encode(tmp_path, pictures, 10_000, policy)
    made = (tmp_path / "video.webm").read_bytes()
    assert len(made) <= share_of("video.webm", policy)
    assert 0 < float(scenes(made)[1]["duration"]) < 10
