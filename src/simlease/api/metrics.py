"""Prometheus metrics. Nothing is counted until a scrape, which reads the status and new events."""

import asyncio
from collections import Counter as Tally
from collections.abc import Iterator
from functools import partial
from typing import get_args

from prometheus_client import Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from simlease.api.team_metrics import TeamMetrics
from simlease.api.usage import ENDINGS, OTHERS, Use, read_uses
from simlease.contract.journal import Journal
from simlease.contract.records import DaemonInfo, EndReason, Status, WaitCause

_PLATFORMS = 64
_SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600)
_REASONS = {"explicit": "released", **{same: same for same in get_args(EndReason)}}
_NOT_PLATFORMS = ("global", "ramBudget")


class Metrics:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        # Counters start at zero in each process. Counted over all events, pruning would lower them.
        self._after = journal.last_seq
        self._reading = asyncio.Lock()
        self._platforms: set[str] = set()
        self._teams = TeamMetrics()
        histogram = partial(Histogram, labelnames=["platform"], registry=None, buckets=_SECONDS)
        self._queue_wait = histogram(
            "simlease_queue_wait_seconds", "From a request until there was room for it."
        )
        self._grant = histogram(
            "simlease_grant_seconds",
            "From a request until its grant: the queue, then any reset or boot.",
        )
        self._rejected = Counter(
            "simlease_requests_rejected",
            "Requests that were refused, failed or cancelled.",
            registry=None,
        )
        self._ended = Counter(
            "simlease_leases_ended", "Leases that ended.", ["reason"], registry=None
        )
        for reason in _REASONS.values():
            self._ended.labels(reason)

    async def scrape(self, status: Status, self_fences: int) -> bytes:
        async with self._reading:
            # First, so that the platforms that exist get their labels before any in an event.
            from_status = [*self._by_platform(status), *_daemon_metrics(status, self_fences)]
            from_status.append(_causes(status))
            async for self._after, page in read_uses(self._journal, self._after):  # noqa: B020
                for event, use in page:
                    self._count(event.event, use)
                    self._teams.count(event.event, use)
            counted = [*self._from_events(), *self._teams.collect(status)]
            return generate_latest(_Collected([*from_status, *counted]))

    def _from_events(self) -> Iterator[Metric]:
        for counted in (self._queue_wait, self._grant, self._rejected, self._ended):
            for metric in counted.collect():
                # `_created` would give the time of the first scrape, not when counting began.
                metric.samples = [s for s in metric.samples if not s.name.endswith("_created")]
                yield metric

    def _count(self, name: str, use: Use) -> None:
        if name == "lease.rejected":
            self._rejected.inc()
        elif name in ENDINGS:
            self._ended.labels(_REASONS.get(use.reason or "", OTHERS)).inc()
        elif use.waits:
            for histogram, ms in zip((self._queue_wait, self._grant), use.waits, strict=True):
                histogram.labels(self._label(use.platform)).observe(ms / 1000)

    def _label(self, platform: str) -> str:
        """Caps the number of labels, because workers can name any number of platforms."""
        if len(self._platforms) < _PLATFORMS:
            self._platforms.add(platform)
        return platform if platform in self._platforms else OTHERS

    def _by_platform(self, status: Status) -> Iterator[Metric]:
        capacity: Tally[str] = Tally()
        for platform, row in status.capacity.items():
            if platform not in _NOT_PLATFORMS:
                capacity[self._label(platform)] += row.get("maxRunning", 0)
        disconnected = {w.id for w in status.workers or () if w.connection != "connected"}
        leased: Tally[str] = Tally()
        for device in status.devices:
            if device.worker_id not in disconnected:
                platform = self._label(device.spec.platform)
                capacity[platform] += device.physical and device.state != "absent"
                leased[platform] += device.state == "leased"
        leases = Tally((self._label(lease.platform), lease.state) for lease in status.leases)
        waiting = Tally(self._label(request.spec.platform) for request in status.waiting)
        platforms = sorted({*self._platforms, *capacity, *waiting, *(name for name, _ in leases)})
        for name, meaning, values in (
            ("capacity", "Devices that can be leased at once.", capacity),
            ("queue_depth", "Requests that are waiting, for room or for a boot.", waiting),
            (
                "utilisation_ratio",
                "Leased devices over capacity.",
                {p: leased[p] / max(capacity[p], leased[p], 1) for p in platforms},
            ),
        ):
            gauge = GaugeMetricFamily(f"simlease_{name}", meaning, labels=["platform"])
            for platform in platforms:
                gauge.add_metric([platform], values[platform])
            yield gauge
        gauge = GaugeMetricFamily("simlease_leases", "Leases held.", labels=["platform", "state"])
        for platform in platforms:
            for state in ("live", "unreachable"):
                gauge.add_metric([platform, state], leases[platform, state])
            # A series that starts at zero lets `rate` see the first grant.
            self._queue_wait.labels(platform)
            self._grant.labels(platform)
        yield gauge


def scrape_standby(daemon: DaemonInfo, self_fences: int) -> bytes:
    return generate_latest(_Collected(_process_metrics(daemon, self_fences, serving=False)))


class _Collected(list[Metric]):
    """Metrics in the form that `generate_latest` takes."""

    def collect(self) -> list[Metric]:
        return self


def _process_metrics(daemon: DaemonInfo, self_fences: int, *, serving: bool) -> Iterator[Metric]:
    info = GaugeMetricFamily("simlease_info", "Always 1.", labels=["mode", "version"])
    info.add_metric([daemon.mode, daemon.version], 1)
    yield info
    yield GaugeMetricFamily("simlease_serving", "0 on a gateway that stands by.", serving)
    yield CounterMetricFamily(
        "simlease_self_fences", "Times that a daemon of this home fenced itself.", self_fences
    )


def _causes(status: Status) -> Metric:
    waiting = Tally(request.cause for request in status.waiting)
    gauge = GaugeMetricFamily("simlease_waiting", "Waiting requests, by cause.", labels=["cause"])
    for cause in get_args(WaitCause):
        gauge.add_metric([cause], waiting[cause])
    return gauge


def _daemon_metrics(status: Status, self_fences: int) -> Iterator[Metric]:
    daemon = status.daemon
    yield from _process_metrics(daemon, self_fences, serving=True)
    yield GaugeMetricFamily("simlease_epoch", "Grows with each start or takeover.", daemon.epoch)
    if status.uplink is not None:
        yield GaugeMetricFamily(
            "simlease_uplink_connected", "1 with a link to the gateway.", status.uplink.connected
        )
    if status.workers is not None:
        links: Tally[str] = Tally(worker.connection for worker in status.workers)
        workers = GaugeMetricFamily("simlease_workers", "Workers known.", labels=["connection"])
        for connection in ("connected", "connecting", "disconnected"):
            workers.add_metric([connection], links[connection])
        yield workers
