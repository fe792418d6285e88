"""Output that only explains a failure is not held whole."""

import psutil
from support.boards import BOARD, with_boards
from support.waiting import until

HOOK = (
    "head -c 70000000 /dev/zero; echo the relay is stuck; touch printed; "
    "until test -e go; do sleep 0.05; done; exit 1"
)


def test_a_hook_that_prints_a_flood_costs_no_memory_and_its_last_words_are_shown(lab):
    with_boards(lab, f"start = '{HOOK}'").start()
    daemon = psutil.Process(lab.daemon.pid)
    before = daemon.memory_info().rss
    lab.spawn("lease", *BOARD, "--detach")
    try:
        until((lab.home / "printed").exists)
        assert daemon.memory_info().rss - before < 20 << 20
    finally:
        (lab.home / "go").touch()
    assert "the relay is stuck" in until(lambda: lab.events("device.quarantined"))[0]["cause"]
