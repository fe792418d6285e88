"""A device or a daemon that does not answer."""

import contextlib
import signal

import psutil
from support.lab import OFFLINE_BROWSER
from support.waiting import until

from simlease.system.clocks import ListeningClock


def test_a_frozen_idle_browser_is_passed_over_for_a_free_slot(lab):
    lab.configure(
        f"[web]\nmaxRunning = 2\n{OFFLINE_BROWSER}\n[health]\nprobeIntervalMs = 100\n"
        "[capacity]\nmemoryBytes = '4GiB'\n[[warmPool.targets]]\nplatform = 'web'\n"
        "[pools.timer]\ndevices = ['t1']\n"
    )
    lab.start()
    [warm] = until(lambda: [d for d in lab.status()["devices"] if d["state"] == "ready"])
    browser = lab.processes()
    browser.remove(psutil.Process(lab.daemon.pid))
    send(browser, signal.SIGSTOP)
    try:
        # Nothing shows that a check is overdue, so a lease measures the time on the daemon's clock.
        lab.lease("timer", "--ttl", "1500ms")
        until(lambda: not lab.status()["leases"])
        assert lab.lease("web")["device"]["id"] != warm["id"]
    finally:
        send(browser, signal.SIGCONT)


def send(processes, signum):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(signum)


def test_a_device_whose_check_hook_hangs_is_not_granted(lab):
    lab.script("check", '[ ! -e "$SIMLEASE_HOME/hang" ] || exec sleep 60')
    lab.configure(
        "[pools.board]\ndevices = ['b1']\ncheck = './check'\ntimeoutMs = 1000\n"
        "[[warmPool.targets]]\nplatform = 'board'\n"
    )
    lab.start()
    until(lambda: [d for d in lab.status()["devices"] if d["state"] == "ready"])
    (lab.home / "hang").touch()
    asking = lab.spawn("lease", "--platform", "board", "--detach")
    until(lambda: lab.events("device.quarantined") or not asking.running)
    assert not lab.status()["leases"]


def test_the_listening_clock_stands_still_while_the_daemon_is_too_busy_to_answer():
    ms = 0
    clock = ListeningClock(source=lambda: ms)
    clock.mark_responsive()
    for _ in range(100):
        ms += 100
        clock.now()
    assert clock.now() == 500
    clock.mark_responsive()
    ms += 250
    assert clock.now() == 750
