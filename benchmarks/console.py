"""The console of a gateway with 10,000 leased devices, beside one with 100 and beside /v1/status.

An update is one release and one grant, and then the two reads by which the page shows them. The
daemon's CPU is counted during those reads, which is when it indexes the changes.
"""

import concurrent.futures
import contextlib
import itertools
import statistics
import threading
import time

from support.api import take
from support.console import checked_page, chromium, chromium_path

from benchmarks.fleet import _fill, _fleet, _raise_file_limit
from benchmarks.harness import Figure, Unavailable, timing

_ROUTES = ("/v1/overview", "/v1/history")
_READ_STATUS = """async token => {
    const began = performance.now();
    await (await fetch("v1/status", {headers: {Authorization: `Bearer ${token}`}})).json();
    return (performance.now() - began) / 1000;
}"""
_SHOWS = "([id, total]) => document.querySelector(`#${id} .total`)?.textContent === total"


def run(quick):
    if not chromium_path():
        raise Unavailable("install Chromium")
    _raise_file_limit()
    few, many = (10, 50) if quick else (10, 1_000)
    small, large = (_measure(workers, 3 if quick else 15) for workers in (few, many))
    for name, at_most in (
        ("first view", 2),
        ("a change until it shows", 2),
        ("a keystroke until it filters", 3),
        ("bytes per update", 2),
        ("daemon CPU per update", 2),
    ):
        yield from (small[name], large[name])
        yield Figure("ratio", large[name].value / small[name].value, "x", at_most=at_most)
    for name, peer, at_most in (
        ("bytes per update", "bytes of /v1/status", 0.01),
        ("daemon CPU per update", "daemon CPU for /v1/status", 0.05),
        ("first view, building the index", "fetching /v1/status", 3),
        ("longest renewal, building the index", "longest renewal, reading /v1/status", 1),
    ):
        yield from (large[name], large[peer])
        # The targets are for the full size, since the cost of /v1/status grows with the fleet.
        ratio = large[name].value / large[peer].value
        yield Figure("ratio", 100 * ratio, "%", at_most=None if quick else 100 * at_most)


def _measure(workers, rounds):
    with _fleet(workers) as fleet:
        leases, _ = _fill(fleet)
        site = _Site(fleet, leases)
        with chromium() as browser:
            in_browser = _in_browser(site, browser, rounds)
        figures = {name: timing(name, seconds) for name, seconds in in_browser.items()}
        update_cpu = site.cpu_to_read(_ROUTES, 20 * rounds)
        status_cpu = site.cpu_to_read(["/v1/status"], rounds)
        for name, value, unit in (
            ("daemon CPU per update", 1000 * update_cpu, "ms"),
            ("daemon CPU for /v1/status", 1000 * status_cpu, "ms"),
            ("bytes per update", site.read(*_ROUTES) / 1000, "kB"),
            ("bytes of /v1/status", site.read("/v1/status") / 1000, "kB"),
        ):
            figures[name] = Figure(name, value, unit)
    return {
        name: Figure(f"{name}, {len(leases):,}", each.value, each.unit, note=each.note)
        for name, each in figures.items()
    }


class _Site:
    def __init__(self, fleet, leases):
        self.fleet, self.lab, self.size = fleet, fleet.lab, len(leases)
        self._renewed, *self._leases = leases
        self._names = (f"bench-{number}-x" for number in itertools.count())

    def release(self):
        assert self.lab.http("DELETE", f"/v1/leases/{self._leases.pop(0)['id']}").status == 202

    def lease(self):
        self._leases.append(take(self.lab, requesterId=next(self._names)))
        return self._leases[-1]

    def read(self, *paths):
        """Returns how many bytes the answers have."""
        replies = [self.lab.http("GET", path) for path in paths]
        assert all(reply.status == 200 for reply in replies)
        return sum(len(reply.body) for reply in replies)

    def cpu_to_read(self, paths, times):
        """The mean, after a change each time. The clock ticks in 10 ms, so it takes many."""
        seconds = 0
        for _ in range(times):
            self.release()
            self.lease()
            before = self.fleet.cpu()
            self.read(*paths)
            seconds += self.fleet.cpu() - before
        return seconds / times

    @contextlib.contextmanager
    def renewing(self):
        """Renews one lease again and again. Afterwards the list has the longest that one took."""
        done, longest = threading.Event(), []

        def renew():
            seconds = []
            while not (seconds and done.wait(0.01)):
                began = time.perf_counter()
                path = f"/v1/leases/{self._renewed['id']}/renew"
                assert self.lab.http("POST", path, {}).status == 200
                seconds.append(time.perf_counter() - began)
            return max(seconds)

        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            renewals = pool.submit(renew)
            try:
                yield longest
            finally:
                done.set()
            longest.append(renewals.result())


def _in_browser(site, browser, rounds):
    """The samples of each timing, in seconds."""
    link, everything = f"{site.fleet.url}/#token={site.fleet.token}", f"{site.size:,}"

    def until_total(page, section, total, after):
        began = time.perf_counter()
        after()
        page.wait_for_function(_SHOWS, arg=[section, total], timeout=120_000)
        return time.perf_counter() - began

    def first_view(page):
        return until_total(page, "leases", everything, lambda: page.goto(link))

    def in_new_tab():
        with checked_page(browser, bypass_csp=True) as page:
            return first_view(page)

    changes, keystrokes = [], []
    with checked_page(browser, bypass_csp=True) as page:  # The policy forbids `wait_for_function`.
        page.goto(f"{site.fleet.url}/console/icon.svg")  # So that its process has started.
        with site.renewing() as while_building:
            cold = first_view(page)
            until_total(page, "timeline", everything, lambda: None)
        with site.renewing() as during_status:
            status = [page.evaluate(_READ_STATUS, site.fleet.token) for _ in range(3)]
        for number in range(rounds):
            time.sleep(0.5 * number / rounds)  # Spread over the page's interval between reads.
            changes.append(until_total(page, "leases", f"{site.size - 1:,}", site.release))
            name = site.lease()["requesterId"]
            until_total(page, "leases", f"0 of {everything}", lambda n=name: _type(page, f"{n}y"))
            erase = lambda: page.keyboard.press("Backspace")  # noqa: E731
            keystrokes.append(until_total(page, "leases", f"1 of {everything}", erase))
            until_total(page, "leases", everything, lambda: _type(page, ""))
    return {
        "first view, building the index": [cold],
        "first view": [in_new_tab() for _ in range(rounds)],
        "fetching /v1/status": [statistics.median(status)],
        "a change until it shows": changes,
        "a keystroke until it filters": keystrokes,
        "longest renewal, building the index": while_building,
        "longest renewal, reading /v1/status": during_status,
    }


def _type(page, text):
    page.locator("#filter").fill(text)
