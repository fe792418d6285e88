"""Frames a second, the time from a key to its frame, and the worker's cost of ten viewers.

A browser's page is watched through a gateway, over the routes that the live view's page uses. The
peer is a client that reads the same browser's CDP screencast directly, with the same JPEG settings.
"""

import base64
import contextlib
import io
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
from support.api import take
from support.fleet import Fleet
from support.live_view import PAGE, WEB, Cdp, Control, Live, colour, press

from benchmarks.harness import Figure, Unavailable, interleave, side_by_side, timing

VIEWERS = 10
PAUSE_SECONDS = 0.15
"""Between keys, as a quick typist's."""


class Direct(Cdp):
    def __init__(self, address):
        super().__init__(address)
        self.post("Page.startScreencast", format="jpeg", quality=70, maxWidth=1920, maxHeight=1920)

    def frame(self, wanted=None):
        while True:
            message = json.loads(self.socket.recv())
            if message.get("method") == "Page.screencastFrame":
                self.post("Page.screencastFrameAck", sessionId=message["params"]["sessionId"])
                jpeg = base64.b64decode(message["params"]["data"])
                if wanted is None or colour(jpeg) == wanted:
                    return jpeg


def run(quick):
    rounds, seconds, keys = (1, 1, 4) if quick else (5, 4, 10)
    with running_fleet() as (fleet, worker):
        if "web" not in fleet.view(worker)["platforms"]:
            raise Unavailable("no browser can be leased: install Chrome or Chromium")
        token = fleet.gateway.token("agent")
        holder = fleet.url, take(fleet.gateway, token, platform="web")["id"], token
        address, daemon = worker.status()["leases"][0]["address"], psutil.Process(worker.daemon.pid)

        def watching(count, connect):
            return lambda: watch(connect, count, seconds, daemon)

        with Cdp(address) as tab:
            tab.show(PAGE)
            tab.evaluate("move(0)")
            one, ten, direct, direct_ten = interleave(
                rounds,
                watching(1, lambda: Live(*holder)),
                watching(VIEWERS, lambda: Live(*holder)),
                watching(1, lambda: Direct(address)),
                watching(VIEWERS, lambda: Direct(address)),
                warm_up=not quick,
            )
            yield Figure("frames a second, through a gateway", median(one, 0), at_least=15)
            yield Figure("frames a second, slowest of ten viewers", median(ten, 0), at_least=15)
            yield Figure("frames a second, CDP directly", median(direct, 0), note="not limited")
            yield from side_by_side(
                Figure("worker's CPU, ten viewers", median(ten, 1), "%"),
                Figure("worker's CPU, one viewer", median(one, 1), "%"),
                at_most=1.3,
            )
            yield from side_by_side(
                Figure("worker's CPU, ten CDP screencasts", median(direct_ten, 1), "%"),
                Figure("worker's CPU, one CDP screencast", median(direct, 1), "%"),
                at_most=None,
            )

            tab.evaluate("cancelAnimationFrame(moving)")
            ours, theirs = interleave(
                rounds,
                lambda: type_through_gateway(holder, tab, keys),
                lambda: type_directly(address, tab, keys),
            )
            yield from side_by_side(
                timing("key to its frame, through a gateway", flat(ours), at_most=200),
                timing("key to its frame, CDP directly", flat(theirs)),
                at_most=None,
            )


@contextlib.contextmanager
def running_fleet():
    fleet = Fleet()
    try:
        fleet.start()
        yield fleet, fleet.worker("bench", WEB)
    finally:
        with contextlib.redirect_stdout(io.StringIO()):  # It prints the daemons' logs.
            fleet.close()


def watch(connect, count, seconds, daemon):
    """The slowest viewer's frames a second, and the worker's percent of one core."""

    def frames_until(viewer, end):
        frames = 0
        while time.perf_counter() < end:
            viewer.frame()
            frames += 1
        return frames

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(count) as threads:
        viewers = [stack.enter_context(connect()) for _ in range(count)]
        # First use up the frames that came while the others were connecting.
        list(threads.map(frames_until, viewers, [time.perf_counter() + 0.5] * count))
        used, began = cpu_seconds(daemon), time.perf_counter()
        slowest = min(threads.map(frames_until, viewers, [began + seconds] * count))
        took = time.perf_counter() - began
        return slowest / took, 100 * (cpu_seconds(daemon) - used) / took


def cpu_seconds(daemon):
    """Of the daemon and its browser."""
    total = 0
    for process in (daemon, *daemon.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def type_through_gateway(holder, tab, keys):
    with Live(*holder) as viewer, Control(*holder) as control:
        return time_keys(viewer, lambda: control.post(*press("a")), tab, keys)


def type_directly(address, tab, keys):
    def type_a():
        viewer.post("Input.dispatchKeyEvent", type="keyDown", key="a", text="a")
        viewer.post("Input.dispatchKeyEvent", type="keyUp", key="a")

    with Direct(address) as viewer:
        return time_keys(viewer, type_a, tab, keys)


def time_keys(viewer, type_a, tab, keys):
    """Each key turns the page from white to black or back, so its frame cannot be mistaken."""
    is_dark, seconds = tab.evaluate("dark"), []
    viewer.frame()
    for _ in range(keys):
        time.sleep(PAUSE_SECONDS)
        is_dark, began = not is_dark, time.perf_counter()
        type_a()
        viewer.frame((0, 0, 0) if is_dark else (255, 255, 255))
        seconds.append(time.perf_counter() - began)
    return seconds


def median(samples, index):
    return statistics.median(sample[index] for sample in samples)


def flat(rounds):
    return [sample for samples in rounds for sample in samples]
