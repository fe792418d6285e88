"""Devices to record, and ways to look at what was recorded."""

import io
import json
import os
import shutil
import subprocess

import pytest
from PIL import Image
from support.waiting import until

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)
# A reset turns the screen blue, so blue is what only the next holder may see.
BOARDS = """
[pools.board]
devices = ["b1", "b2"]
screenshot = "cat screen.png"
reset = "cp blue.png next.$$ && mv next.$$ screen.png"
tools.sh = ["sh", "-c"]
"""

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")


def with_screens(lab):
    """Give the lab's `BOARDS` their pictures."""
    Image.new("RGB", (64, 48), BLUE).save(lab.home / "blue.png")
    paint(lab, RED)
    return lab


def paint(lab, colour, size=(64, 48)):
    Image.new("RGB", size, colour).save(lab.home / "painted.png")
    os.replace(lab.home / "painted.png", lab.home / "screen.png")


def team_token(lab, team):
    return lab.http("POST", "/v1/tokens", {"role": "agent", "team": team}).json["secret"]


def colour_of(picture):
    """Of its middle, with each channel rounded to all or nothing."""
    with Image.open(io.BytesIO(picture)) as image:
        middle = image.convert("RGB").getpixel((image.width // 2, image.height // 2))
    return tuple(255 * (channel > 127) for channel in middle)


def folder_of(worker, lease):
    return worker.home / "artifacts.v1" / lease["recordingId"].rpartition(".")[2]


def until_a_frame_of(worker, lease, colour):
    """Wait until the last frame on the worker's disk has that colour."""
    path, start = folder_of(worker, lease) / "frames.newer", b"\xff\xd8\xff"

    def last_frame():
        data = path.read_bytes() if path.exists() else b""
        return data.endswith(b"\xff\xd9") and start + data.rpartition(start)[2]

    until(lambda: (frame := last_frame()) and colour_of(frame) == colour)


def finished(lab, named, token=None):
    def current():
        reply = lab.http("GET", f"/v1/artifacts/{named}?wait=5", token=token)
        assert reply.status == 200, reply
        return reply.json["recording"]["state"] == "finished" and reply.json["recording"]

    return until(current, timeout=60)


def file_of(lab, named, name, token=None):
    reply = lab.http("GET", f"/v1/artifacts/{named}/{name}", token=token)
    assert reply.status == 200, reply
    return reply.body


def entries_of(lab, named, name):
    return [json.loads(line) for line in file_of(lab, named, name).splitlines()]


def names_of(recording):
    return [file["name"] for file in recording["files"]]


def listed(lab, token=None):
    reply = lab.http("GET", "/v1/artifacts", token=token)
    return [each["leaseId"] for each in reply.json["recordings"]]


def scenes(video):
    """Each colour that a video shows, with the second at which it begins; and the video's facts."""

    def run(*argv):
        return subprocess.run(argv, input=video, capture_output=True, check=True).stdout

    shown = "frame=pts_time:format=duration:stream=width,height"
    facts = json.loads(run("ffprobe", "-v", "error", "-of", "json", "-show_entries", shown, "-"))
    middle = "format=rgb24,crop=1:1", "-enc_time_base", "1:1000", "-fps_mode", "passthrough"
    pixels = run("ffmpeg", "-v", "error", "-i", "-", "-vf", *middle, "-f", "rawvideo", "-")
    found = []
    for number, frame in enumerate(facts["frames"]):
        colour = tuple(255 * (channel > 127) for channel in pixels[3 * number : 3 * number + 3])
        if not found or found[-1][0] != colour:
            found.append((colour, float(frame["pts_time"])))
    return found, facts["format"] | facts["streams"][0]
