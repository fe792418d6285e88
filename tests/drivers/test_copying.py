"""The copy of a device's files that simulators and emulators share."""

import os

import pytest

from simlease.drivers import SimleaseError, copying


async def test_a_copy_that_cannot_share_blocks_is_made_again_in_full(host, tmp_path, monkeypatch):
    monkeypatch.setattr(copying, "_OPTIONS", (["--no-such-option"], ["-pRP"]))
    source, target, scope = tmp_path / "source", tmp_path / "target", host.ledger.scope("toy")
    for folder in (source, target):
        folder.mkdir()
        (folder / f"{folder.name}.img").write_text(folder.name)
    os.utime(source / "source.img", (1_000, 1_000))
    (source / "link").symlink_to("nowhere")

    await copying.copy_tree(source, target, scope, 30_000)
    assert sorted(os.listdir(target)) == ["link", "source.img"]
    assert (target / "source.img").stat().st_mtime == 1_000
    assert os.readlink(target / "link") == "nowhere"

    with pytest.raises(SimleaseError, match=r"`cp` exited with code 1: .*missing"):
        await copying.copy_tree(tmp_path / "missing", target, scope, 30_000)
