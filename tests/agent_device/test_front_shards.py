"""The real CLI accepts a sharded `test` that several real daemons ran."""

import contextlib
import json
from pathlib import Path

import pytest
from support import android_sdk, real_agent_device
from support.lab import Lab
from support.real_agent_device import Agent

SCRIPT = "context platform=android\nopen com.example.shard${AD_SHARD_INDEX}\n"


@pytest.mark.outside
def test_the_real_cli_gets_one_suite_with_every_shards_results_and_artifacts():
    with contextlib.closing(Lab()) as lab:
        lab.env |= android_sdk.install(lab.root / "android")
        lab.env["AGENT_DEVICE_ANDROID_SNAPSHOT_HELPER_SESSION"] = "0"
        roomy = "[capacity]\nmaxRunning = 2\nmemoryBytes = 1_000_000_000_000\n"
        lab.configure(real_agent_device.config() + roomy + android_sdk.config())
        token = lab.start().token("agent")
        first, second = (Agent(lab).connect(lab.url, token, "android") for _ in range(2))
        # An open session would keep the test's own sessions off its device.
        apk = real_agent_device.sample_apk()
        for installing in [agent.spawn("install", apk) for agent in (first, second)]:
            assert installing.wait().code == 0, installing.stderr
        for name in "abc":
            (first.home / f"{name}.ad").write_text(SCRIPT)

        printed = first.ok("test", "a.ad", "b.ad", "c.ad", "--shard-split", "2", "--json")
        suite = json.loads(printed)["data"]
        assert (suite["total"], suite["passed"]) == (3, 3)
        shards = {Path(test["file"]).name: test["shardIndex"] for test in suite["tests"]}
        assert shards == {"a.ad": 0, "b.ad": 1, "c.ad": 0}
        assert len({test["deviceId"] for test in suite["tests"]}) == 2
        assert all(any(Path(test["artifactsDir"]).iterdir()) for test in suite["tests"])
        second.ok("open", "com.example.app")
