"""The text of `metrics`. Its names and labels are public, and docs/cli.md lists them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CollectorRegistry, CounterMetricFamily, GaugeMetricFamily, Metric

from .._pools import parse
from .._store.tallies import ALL_TIME, MOST_NAMES, OTHER, Tally
from .._text import printable

_PREFIX = "opencode_permits_"
# The name, the topic, the label for a tally's reason, and the help.
_COUNTERS = [
    ("wait_seconds", "pool", None, "Time for which the pool held work up."),
    ("waits", "ending", "ending", "Waits in which the pool held work up."),
    ("refusals", "refusal", "meaning", "Model requests that failed."),
    ("retries", "retry", None, "Model requests that were sent again after a refusal."),
    ("reclaims", "reclaim", "reason", "Leases that their holders did not release."),
]
_GAUGES = {
    "used": "Permits in use.",
    "waiting": "Waiters that claim the pool.",
    "limit": "Permits that the pool has, if it has a limit.",
}


@dataclass(eq=False)
class _Collector:
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def exposition(totals: list[Tally], pools: list[dict[str, Any]] | None) -> bytes:
    """`pools` are those of `lease.list`, or None if no sidecar answers."""
    up = GaugeMetricFamily(f"{_PREFIX}sidecar_up", "1 if a sidecar answers.", pools is not None)
    registry = CollectorRegistry()
    registry.register(_Collector([*_counters(totals), up, *_gauges(pools or [])]))
    return generate_latest(registry)


def _counters(totals: list[Tally]) -> Iterator[Metric]:
    for name, topic, label, help in _COUNTERS:
        labels = ["pool", label] if label else ["pool"]
        samples = (
            (
                (each.name, each.reason)[: len(labels)],
                each.seconds if topic == "pool" else each.times,
            )
            for each in totals
            if each.topic == topic
        )
        yield _filled(CounterMetricFamily(_PREFIX + name, help, labels=labels), samples)


def _gauges(pools: list[dict[str, Any]]) -> Iterator[Metric]:
    busiest_first = sorted(pools, key=lambda pool: (-pool["waiting"], pool["name"]))
    families = list(dict.fromkeys(parse(pool["name"]).family for pool in busiest_first))
    named = set(families[: MOST_NAMES[ALL_TIME]])
    for field, help in _GAUGES.items():
        samples = []
        for pool in pools:
            family = family if (family := parse(pool["name"]).family) in named else OTHER
            # The limits of several pools add up to nothing that anyone has set.
            if field != "limit" or (pool["limit"] and family == pool["name"]):
                samples.append(((family,), pool[field]))
        yield _filled(GaugeMetricFamily(f"{_PREFIX}pool_{field}", help, labels=["pool"]), samples)


def _filled(
    metric: CounterMetricFamily | GaugeMetricFamily, samples: Iterable[tuple[Iterable[str], float]]
) -> Metric:
    """Samples with the same labels are added up, since a collector refuses a file that has two."""
    sums: dict[tuple[str, ...], float] = defaultdict(float)
    for labels, value in samples:
        sums[tuple(map(printable, labels))] += value
    for labels, value in sorted(sums.items()):
        metric.add_metric(labels, value)
    return metric
