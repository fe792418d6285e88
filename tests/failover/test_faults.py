"""Real processes under a stream of writes, on real stores, judged by what each one printed."""

import json
import shutil
import signal
import sys

import pytest
from support import cell_writer
from support.lab import Background
from support.stores import SheddingRelay
from support.waiting import until

from simlease.system.clocks import elapsed_ms

pytestmark = pytest.mark.outside

TTL_MS = 3_000


class Node(Background):
    def said(self, event):
        lines = self.stdout.split("\n")[:-1]
        return [line for line in map(json.loads, lines) if line["event"] == event]

    def until_more_acks(self, count=12):
        goal = len(self.said("ack")) + count
        until(lambda: len(self.said("ack")) >= goal or not self.running)
        assert self.running, self.stdout[-300:] + self.stderr


@pytest.fixture
def start(remote, tmp_path):
    """Starts a node behind a relay of its own. Afterwards, all that the nodes said is judged."""
    name, nodes = remote.fresh(), []

    def start():
        relay, node = SheddingRelay(remote), f"n{len(nodes)}"
        argv = [sys.executable, cell_writer.__file__, remote.url(name, relay.port), node]
        (home := tmp_path / f"{node}-home").mkdir()
        nodes.append(Node([*argv, str(TTL_MS)], tmp_path / node, cwd=home, env={"HOME": home}))
        nodes[-1].relay, nodes[-1].home = relay, home
        until(lambda: nodes[-1].said("standby"))
        return nodes[-1]

    start.nodes = nodes
    yield start
    for node in nodes:
        node.process.kill()
        node.process.wait()
        node.relay.close()


def judge(nodes):
    owners = [(owner["epoch"], owner["notes"]) for node in nodes for owner in node.said("owner")]
    assert len({epoch for epoch, _ in owners}) == len(owners), "an epoch had two writers"
    acks = [ack for node in nodes for ack in node.said("ack")]
    for epoch, notes in owners:
        assert len(set(notes)) == len(notes), "a write was replayed twice"
        lost = {ack["note"] for ack in acks if ack["epoch"] < epoch} - set(notes)
        assert not lost, f"acknowledged, and missing at epoch {epoch}"


def test_no_fault_loses_an_acknowledged_write_or_acknowledges_after_a_fence(start):
    owner = start()
    owner.until_more_acks()

    def hand_over(fault):
        nonlocal owner
        former, owner = owner, start()
        fault(former)
        owner.until_more_acks()
        return former

    for lost in ("down", "up"):  # Lost replies, then throttling.
        owner.relay.direction, owner.relay.shed, owner.relay.delay = lost, 0, 0.002
        until(lambda: owner.relay.shed >= 10 or not owner.running)
        owner.until_more_acks()
    owner.relay.direction, owner.relay.delay = None, 0

    killed = hand_over(lambda node: (node.send(signal.SIGKILL), shutil.rmtree(node.home)))
    assert killed.wait().code == -signal.SIGKILL

    frozen = hand_over(lambda node: node.send(signal.SIGSTOP))
    thawed_at = elapsed_ms()
    frozen.send(signal.SIGCONT)
    assert frozen.wait().code == 3
    assert max(ack["at"] for ack in frozen.said("ack")) < thawed_at

    cut_off = hand_over(lambda node: node.relay.stall())
    assert cut_off.wait().code == 3
    assert "not renewed within" in cut_off.said("ended")[0]["how"]
    assert cut_off.said("ack")[-1]["at"] < owner.said("ack")[0]["at"]

    assert hand_over(lambda node: node.send(signal.SIGTERM)).wait().code == 0
    assert owner.said("owner")[0]["epoch"] == 5
    judge(start.nodes)


class Said:
    def __init__(self, **events):
        self.said = lambda event: events.get(event, [])


@pytest.mark.parametrize(
    ("successor", "caught"),
    [
        ({"epoch": 2, "notes": []}, "missing"),
        ({"epoch": 1, "notes": ["x"]}, "two writers"),
        ({"epoch": 2, "notes": ["x", "x"]}, "twice"),
    ],
)
def test_the_judge_can_fail(successor, caught):
    first = Said(owner=[{"epoch": 1, "notes": []}], ack=[{"epoch": 1, "note": "x"}])
    with pytest.raises(AssertionError, match=caught):
        judge([first, Said(owner=[successor])])
