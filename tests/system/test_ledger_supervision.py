"""Nobody awaits the task that watches a device's process, so its failure must reach the daemon."""

import os

from support.waiting import eventually

from simlease.system import ledger, tasks


async def test_a_failure_while_recording_a_devices_exit_is_reported(tmp_path, monkeypatch):
    async def broken_scan(*_):
        raise RuntimeError("no thread to scan with")

    failures = []
    tasks.on_task_failure(failures.append)
    monkeypatch.setattr(ledger, "refresh_members", broken_scan)
    scope = ledger.Ledger(tmp_path / "ledger").scope("dev_1")
    await scope.spawn(["true"], env={"PATH": os.environ["PATH"]}, log=tmp_path / "log")
    try:
        await eventually(lambda: failures)
    finally:
        await scope.end(grace_ms=0)
    assert "no thread to scan with" in str(failures[0])
