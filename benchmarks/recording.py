"""The app suite of `remote` through a TLS gateway, with and without `--record`."""

import re
import shutil
import statistics

from support.recordings import finished, listed, names_of

from benchmarks.harness import Figure, Unavailable, interleave, side_by_side, timing
from benchmarks.remote import one_remote_browser, time_suite

_FILES = {"video.webm", "screenshot.jpg"}


def run(quick):
    if not shutil.which("ffmpeg"):
        raise Unavailable("ffmpeg is not installed")
    with one_remote_browser() as (fleet, client):
        encoder_seconds = _time_each_encoding(fleet.worker)
        recordings = []

        def recorded():
            seconds = time_suite(client, fleet.worker, "--record")
            # The encoding must not slow the next trial, which may be the other side's.
            recordings.append(finished(fleet.worker, listed(fleet.worker)[0]))
            assert set(names_of(recordings[-1])) >= _FILES, recordings[-1]
            assert "notes" not in recordings[-1], recordings[-1]
            return seconds

        with_it, without = interleave(
            1 if quick else 7, recorded, lambda: time_suite(client, fleet.worker), warm_up=not quick
        )
        yield from side_by_side(
            timing("ten tests with --record", with_it),
            timing("the same tests without it", without),
            at_most=1.15,
        )
        yield Figure("CPU of the encoding afterwards", statistics.median(encoder_seconds()), "s")
        sizes = [sum(file["size"] for file in each["files"]) for each in recordings]
        yield Figure("size of a recording", statistics.median(sizes) / 1000, "kB")


def _time_each_encoding(worker):
    """Have the worker run ffmpeg from a shell that notes its CPU time. Returns the reader."""
    script = worker.script("timed-ffmpeg", f'{shutil.which("ffmpeg")} "$@" && times >> "$0.times"')
    assert worker.cli("config", "set", "artifacts.ffmpeg", worker.inside(script)).code == 0

    def read():
        children = worker.lines("timed-ffmpeg.times")[1::2]  # As in `0m0.61s 0m0.04s`.
        parts = [re.findall(r"(\d+)m([\d.]+)s", line) for line in children]
        return [sum(60 * int(minutes) + float(seconds) for minutes, seconds in p) for p in parts]

    return read
