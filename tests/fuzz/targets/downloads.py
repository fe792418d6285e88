"""What xcodebuild and sdkmanager print while they download, and `simctl runtime list`."""

import contextlib

from fuzz.harness import Target, pieces

from simlease.drivers.download_output import DownloadOutput
from simlease.drivers.ios.downloads import parse_disk_images
from simlease.system.tools import MESSAGE_BYTES


def check(data):
    whole, piecewise = DownloadOutput(), DownloadOutput()
    whole.feed(data)
    last = 0
    for piece in pieces(data):
        piecewise.feed(piece)
        assert last <= (last := piecewise.percent or 0) <= 100
    assert (piecewise.percent, piecewise.said()) == (whole.percent, whole.said())
    assert len(whole.said()) <= MESSAGE_BYTES
    assert whole.percent is None or b"%" in data
    with contextlib.suppress(ValueError):
        for image in parse_disk_images(data):
            assert set(image.identifier.upper()) <= set("0123456789ABCDEF-")


TARGET = Target(
    check,
    covers=["drivers.download_output:DownloadOutput", "drivers.ios.downloads:parse_disk_images"],
    seeds=[
        b"Finding content...\nDownloading iOS 17.5 Simulator (21F79): 7.5% (551.5 MB of 7.34 GB)\r",
        b"[=====  ] 100% Computing updates...\r[==     ] 33% Downloading x86_64-35_r08.zip...\r",
        b"Accept? (y/N): Skipping following packages as the license is not accepted:\r\n",
        b'{\n"a": {"identifier": "2FC4D5E0-B561-4984-BD4B-7C8459F587EA", "sizeBytes": 7}}',
    ],
    words=["Downloading ", ": ", "%", "999", "\r", "\n", "[= ] ", " Unzipping", '"all"', "{"],
)
