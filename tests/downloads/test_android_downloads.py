"""A worker's checks before it downloads a system image, on a disk that really is too small."""

import contextlib

from support import android_sdk
from support.disks import in_mount_namespace, make_disk
from support.lab import Lab


@in_mount_namespace
def test_an_image_needs_room_on_the_sdks_disk_and_an_accepted_licence():
    def install():
        body = {"platform": "android", "version": "33"}
        return lab.http("POST", "/v1/components/install", body).frames[-1][1]

    with contextlib.closing(Lab()) as lab:
        lab.env |= android_sdk.install(lab.root / "android")
        sdk = android_sdk.Sdk(lab.root / "android")
        lab.configure(android_sdk.config())
        with make_disk(sdk.root / "system-images", megabytes=8):
            lab.start()
            error = install()["error"]
        assert (error["code"], error["freeBytes"]) == ("INSUFFICIENT_DISK_SPACE", 8 << 20)
        assert sdk.calls("--install") == []
        assert install()["error"]["code"] == "LICENSE_NOT_ACCEPTED"
        lab.configure(android_sdk.config("[downloads]\nacceptAndroidLicenses = true"))
        assert lab.http("POST", "/v1/reload").status == 200
        assert install()["outcome"] == "installed"
        assert "33" in lab.http("GET", "/v1/catalog").json["platforms"][0]["runtimes"]
