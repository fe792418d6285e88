"""The metrics by team and token. A request's own label is free text, so no metric has it."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from simlease.api.usage import ENDINGS, NONE, OTHERS, Use
from simlease.contract.records import Status

_TEAMS = 128
_TOKENS = 256

_Labels = tuple[str, str]
"""A team and a token."""


class TeamMetrics:
    def __init__(self) -> None:
        self._teams: set[str] = set()
        self._series: set[_Labels] = set()
        self._grants: Counter[_Labels] = Counter()
        self._waited_ms: Counter[_Labels] = Counter()
        self._held_ms: Counter[_Labels] = Counter()

    def count(self, event: str, use: Use) -> None:
        if event in ENDINGS:
            self._held_ms[self._labels(use)] += use.held_ms
        elif use.waits:
            self._grants[self._labels(use)] += 1
            self._waited_ms[self._labels(use)] += use.waits[1]

    def collect(self, status: Status) -> Iterator[Metric]:
        leases = Counter(self._labels(Use.of(lease)) for lease in status.leases)
        waiting = Counter(self._labels(Use.of(request)) for request in status.waiting)
        gauge, counter = GaugeMetricFamily, CounterMetricFamily
        for family, name, meaning, values, unit in (
            (gauge, "leases", "Leases held.", leases, 1),
            (gauge, "queue_depth", "Requests that are waiting.", waiting, 1),
            (counter, "grants", "Leases granted.", self._grants, 1),
            (counter, "wait_seconds", "The waits for those grants.", self._waited_ms, 1000),
            (counter, "held_seconds", "Device time of leases that ended.", self._held_ms, 1000),
        ):
            metric = family(f"simlease_team_{name}", meaning, labels=["team", "token"])
            for labels in sorted(self._series):
                metric.add_metric(labels, values[labels] / unit)
            yield metric

    def _labels(self, use: Use) -> _Labels:
        """Teams have their own cap, so that a new token for each job cannot crowd them out."""
        team = NONE if use.is_own_team else use.team
        if len(self._teams) < _TEAMS:
            self._teams.add(team)
        labels = (team if team in self._teams else OTHERS), use.token
        if labels not in self._series and len(self._series) >= _TOKENS:
            labels = labels[0], OTHERS
        self._series.add(labels)
        return labels
